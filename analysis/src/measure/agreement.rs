//! How well a model's estimates for kernels agree with their timings.

use std::time::Instant;

use alignsim_engine::timing::TimingError;
use alignsim_models::Processor;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::kernels::{Family, Kernel, Replayable};

/// A placement is slow if it is timed at this many times its loop's best, and fast within `FAST` times.
const SLOW: f64 = 1.25;
const FAST: f64 = 1.08;
/// A model calls it slow from this many times the best on.
const CALLED_SLOW: f64 = 1.12;
/// A simpler kernel still shows a disagreement if it keeps this part of it.
const KEPT: f64 = 0.75;
/// How many simpler kernels are timed together.
const BATCH: usize = 24;

/// Kernels that were timed, ready to be estimated on any model.
pub struct Suite {
    cases: Vec<Case>,
}

struct Case {
    kernel: Kernel,
    replayable: Replayable,
    /// Its place in the list that it came from.
    number: usize,
    timed: f64,
}

/// One kernel on a CPU and on a model, in cycles an iteration.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The number of its loop, which its other placements share.
    pub number: usize,
    /// What the loop is mainly about.
    pub family: Family,
    /// Where it starts in a line.
    pub offset: u64,
    /// On the CPU.
    pub timed: f64,
    /// On the model.
    pub estimated: f64,
    /// The kernel.
    #[serde(skip)]
    pub kernel: Kernel,
}

/// The sum of some outcomes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Agreement {
    /// How many there are.
    pub kernels: usize,
    /// The mean error of the estimates, as a fraction.
    pub error: f64,
    /// The mean error of a placement's cycles over the mean of its loop's.
    pub placement_error: f64,
    /// Placements timed at 1.25 times their loop's best or more.
    pub slow: usize,
    /// Those of them estimated at 1.12 times or more.
    pub found: usize,
    /// Placements timed within 1.08 times their loop's best.
    pub fast: usize,
    /// Those of them estimated at 1.12 times or more.
    pub false_alarms: usize,
}

impl Suite {
    /// Pairs generated kernels with their cycles, and leaves out those that have none.
    pub fn new(kernels: &[Kernel], cycles: &[Option<f64>]) -> Self {
        let case = |(index, (kernel, timed)): (usize, (&Kernel, &Option<f64>))| {
            let (number, timed) = (index / Kernel::PLACEMENTS, timed.filter(|&cycles| cycles > 0.0)?);
            Some(Case { kernel: kernel.clone(), replayable: kernel.replayable(), number, timed })
        };
        Self { cases: kernels.par_iter().zip(cycles).enumerate().filter_map(case).collect() }
    }

    /// How many kernels it has.
    pub fn kernels(&self) -> usize {
        self.cases.len()
    }

    /// Estimates each kernel.
    pub fn compare(&self, processor: &Processor) -> Result<Vec<Outcome>, TimingError> {
        let outcome = |Case { kernel, replayable, number, timed }: &Case| {
            let (family, offset, estimated) = (kernel.family(), kernel.offset(), replayable.cycles(processor)?);
            Ok(Outcome { number: *number, family, offset, timed: *timed, estimated, kernel: kernel.clone() })
        };
        self.cases.par_iter().map(outcome).collect()
    }
}

impl Outcome {
    /// The estimate's error, as a fraction of the timing.
    pub fn error(&self) -> f64 {
        self.estimated / self.timed - 1.0
    }

    /// The same as a logarithm, so that twice too much and half too little weigh alike.
    pub fn disagreement(&self) -> f64 {
        (self.estimated / self.timed).ln()
    }

    /// The simplest kernel found that disagrees in the same direction, and nearly as much, by the `deadline`.
    ///
    /// `time` gives the cycles of an iteration of each of some kernels on the CPU.
    pub fn reduce<E: From<TimingError>>(
        &self,
        processor: &Processor,
        deadline: Instant,
        mut time: impl FnMut(&[Kernel]) -> Result<Vec<Option<f64>>, E>,
    ) -> Result<Self, E> {
        let mut simplest = self.clone();
        'simplifying: loop {
            for kernels in simplest.kernel.simpler().chunks(BATCH).take_while(|_| Instant::now() < deadline) {
                let outcomes = Suite::new(kernels, &time(kernels)?).compare(processor)?;
                if let Some(kept) = outcomes.into_iter().find(|own| own.disagreement() / self.disagreement() >= KEPT) {
                    simplest = Self { number: self.number, ..kept };
                    continue 'simplifying;
                }
            }
            return Ok(simplest);
        }
    }
}

impl Agreement {
    /// Sums up outcomes, in which the placements of a loop are neighbours.
    pub fn of<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> Self {
        let mut sum = Self::default();
        for (_, placements) in &outcomes.into_iter().chunk_by(|outcome| outcome.number) {
            let (timed, estimated): (Vec<f64>, Vec<f64>) = placements.map(|own| (own.timed, own.estimated)).unzip();
            let [best_timed, best_estimated] =
                [&timed, &estimated].map(|all| all.iter().copied().fold(f64::MAX, f64::min));
            let scale = timed.iter().sum::<f64>() / estimated.iter().sum::<f64>();
            for (timed, estimated) in timed.into_iter().zip(estimated) {
                let (is_slow, is_fast) = (timed >= SLOW * best_timed, timed <= FAST * best_timed);
                let is_called_slow = estimated >= CALLED_SLOW * best_estimated;
                sum.kernels += 1;
                sum.error += (estimated / timed - 1.0).abs();
                sum.placement_error += (scale * estimated / timed - 1.0).abs();
                sum.slow += usize::from(is_slow);
                sum.found += usize::from(is_slow && is_called_slow);
                sum.fast += usize::from(is_fast);
                sum.false_alarms += usize::from(is_fast && is_called_slow);
            }
        }
        let kernels = sum.kernels.max(1) as f64;
        Self { error: sum.error / kernels, placement_error: sum.placement_error / kernels, ..sum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hand_worked_agreement() {
        let kernel = Kernel::generate(0, 1).remove(0);
        let outcome = |(number, timed, estimated)| Outcome {
            number,
            family: Family::Tiny,
            offset: 0,
            timed,
            estimated,
            kernel: kernel.clone(),
        };
        // The first loop is estimated at twice its cycles throughout. The second's slow place is taken for the fast one.
        let outcomes = [(0, 1.0, 2.0), (0, 2.0, 4.0), (1, 1.0, 2.0), (1, 2.0, 1.0)].map(outcome);
        let expected =
            Agreement { kernels: 4, error: 0.875, placement_error: 0.375, slow: 2, found: 1, fast: 2, false_alarms: 1 };
        assert_eq!(Agreement::of(&outcomes), expected);
    }

    #[test]
    fn a_disagreement_is_reduced_to_the_mechanism_behind_it() {
        // A stand-in for a CPU, on which calls are far dearer than the model thinks.
        let mut description = alignsim_models::Description::built_in("zen3").unwrap();
        let model = description.processor().unwrap();
        description.set("frontend.call_bubbles=9").unwrap();
        let cpu = description.processor().unwrap();
        let time = |kernels: &[Kernel]| kernels.iter().map(|own| own.replayable().cycles(&cpu).map(Some)).collect();
        let kernels: Vec<_> = Kernel::generate(3, 7).into_iter().step_by(Kernel::PLACEMENTS).collect();
        let timed: Result<Vec<_>, TimingError> = time(&kernels);
        let outcomes = Suite::new(&kernels, &timed.unwrap()).compare(&model).unwrap();
        let worst = outcomes.iter().min_by(|one, other| one.error().total_cmp(&other.error())).unwrap();
        assert_eq!(worst.reduce(&model, Instant::now(), time).unwrap().kernel, worst.kernel);
        let tomorrow = Instant::now() + std::time::Duration::from_secs(24 * 60 * 60);
        let listing = worst.reduce(&model, tomorrow, time).unwrap().kernel.listing();
        assert_eq!(worst.family, Family::Calls);
        let mnemonics: Vec<_> = listing.iter().filter_map(|line| line.split_whitespace().nth(1)).collect();
        assert_eq!(mnemonics, ["call", "sub", "jne", "ret", "ret"]);
    }
}
