//! Timed runs of several variants of a program, compared with the first and with a prediction.
//!
//! Each round runs every variant once, in a new random order. A variant is compared with the first within each round,
//! so that whatever slows the machine for a while cancels. A run beside a busy hyperthread is left out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;
use serde::Serialize;

use super::interval::{Interval, samples_needed};

/// The chance that any interval of a comparison misses its true value.
pub(super) const RISK: f64 = 0.05;
/// The core is taken to be idle in one run in so many at least, and is idle within this share of those runs' load.
const IDLE_ONE_IN: usize = 20;
const NEARLY_IDLE: f64 = 0.04;
const MOST_ROUNDS: usize = 2000;
/// The warm-up, which also tells how long a round takes, has this many rounds or this part of the time.
const MOST_WARMING_ROUNDS: u32 = 16;
const WARMING_ONE_IN: u32 = 50;
/// A prediction agrees if it is off by no more than this share of the measured change.
const AGREEMENT: f64 = 0.25;

/// What one run used.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// From start to exit.
    pub wall: Duration,
    /// Processor time.
    pub cpu: Duration,
    /// Hardware counters, by the names that a replay uses.
    pub counters: Vec<(&'static str, u64)>,
}

/// What runs are compared by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The hardware's count of cycles in user mode.
    Cycles,
    /// Seconds of processor time.
    Cpu,
    /// Seconds from start to exit.
    Wall,
}

/// How long and how finely to measure.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How many rounds. Without a number, as many as fit in `duration`.
    pub rounds: Option<usize>,
    /// About how long to go on.
    pub duration: Duration,
    /// The smallest change that matters, as a fraction.
    pub resolution: f64,
    /// Whether to compare by the wall clock, instead of by cycles or processor time.
    pub by_wall: bool,
}

/// How a variant compares with the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is the first.
    Baseline,
    /// Surely within the resolution.
    Same,
    /// Surely faster.
    Faster,
    /// Surely slower.
    Slower,
    /// It may be the same, and it may differ by more than the resolution.
    TooNoisy,
}

/// The timings of all variants.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The unit of each `time`.
    pub clock: Clock,
    /// How often each variant ran, a warm-up aside.
    pub rounds: usize,
    /// The smallest change that matters.
    pub resolution: f64,
    /// The model behind the predictions, if there are any.
    pub model: Option<String>,
    /// The variants, the baseline first.
    pub variants: Vec<Timing>,
}

/// A comparison, and how much of it the core's other hyperthread left alone.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The timings.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// How often a variant ran, the warm-up aside.
    pub runs: usize,
    /// How many of those runs had the core to themselves, if that was watched.
    pub quiet_runs: Option<usize>,
    /// Whether the figures are from the quiet runs alone, as they are unless those were too few to settle them.
    pub only_quiet: bool,
}

/// The timing of one variant.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// Its command or offset.
    pub name: String,
    /// What a run takes.
    pub time: Interval,
    /// (variant − baseline) / baseline.
    pub change: Interval,
    /// What that amounts to.
    pub verdict: Verdict,
    /// The median of each hardware counter.
    pub counters: BTreeMap<&'static str, f64>,
    /// The model's estimate of its cycles.
    pub predicted_cycles: Option<u64>,
    /// The model's estimate of `change`.
    pub predicted_change: Option<f64>,
    /// Whether that fits the measurement; unknown when it is too noisy to tell.
    pub agrees: Option<bool>,
}

impl Sample {
    fn counter(&self, name: &str) -> Option<f64> {
        self.counters.iter().find(|counter| counter.0 == name).map(|counter| counter.1 as f64)
    }

    fn by(&self, clock: Clock) -> f64 {
        match clock {
            Clock::Cycles => self.counter("cycles").unwrap_or(1.0),
            Clock::Cpu => self.cpu.max(Duration::from_micros(1)).as_secs_f64(),
            Clock::Wall => self.wall.max(Duration::from_micros(1)).as_secs_f64(),
        }
    }
}

impl Comparison {
    /// Times the variants with these names. `run` runs the one of a given index once, and `progress` is told how many
    /// rounds of how many are done.
    pub fn measure<E>(
        names: &[String],
        plan: Plan,
        mut run: impl FnMut(usize) -> Result<Sample, E>,
        progress: impl FnMut(u64, u64),
    ) -> Result<Self, E> {
        Ok(Measurement::take(names, plan, |index| Ok((run(index)?, None)), progress)?.comparison)
    }

    /// `samples` has each variant's run in each round, unless that is left out.
    fn of(names: &[String], samples: &[Vec<Option<Sample>>], plan: Plan) -> Self {
        let has_cycles = samples.iter().flatten().flatten().all(|sample| sample.counter("cycles").is_some());
        let clock = match (plan.by_wall, has_cycles) {
            (true, _) => Clock::Wall,
            (false, true) => Clock::Cycles,
            (false, false) => Clock::Cpu,
        };
        let risk = risk_of_each(names.len());
        let timing = |(index, (name, own)): (usize, (&String, &Vec<Option<Sample>>))| {
            let pairs = own.iter().zip(&samples[0]).filter_map(|(own, baseline)| own.as_ref().zip(baseline.as_ref()));
            let changes: Vec<_> = pairs.map(|(own, baseline)| own.by(clock) / baseline.by(clock) - 1.0).collect();
            let change = Interval::of(changes.iter().copied(), risk);
            let verdict = match index {
                0 => Verdict::Baseline,
                _ if changes.len() < samples_needed(risk) => Verdict::TooNoisy,
                _ => verdict(change, plan.resolution),
            };
            let own: Vec<_> = own.iter().flatten().collect();
            let median = |name| Interval::of(own.iter().filter_map(|sample| sample.counter(name)), RISK).median;
            Timing {
                name: name.clone(),
                time: Interval::of(own.iter().map(|sample| sample.by(clock)), RISK),
                change,
                verdict,
                counters: own[0].counters.iter().map(|&(name, _)| (name, median(name))).collect(),
                predicted_cycles: None,
                predicted_change: None,
                agrees: None,
            }
        };
        let variants = names.iter().zip(samples).enumerate().map(timing).collect();
        Self { clock, rounds: samples[0].len(), resolution: plan.resolution, model: None, variants }
    }

    /// The mean width of the intervals of the changes.
    fn mean_width(&self) -> f64 {
        let widths = self.variants[1..].iter().map(|timing| timing.change.high - timing.change.low);
        widths.sum::<f64>() / (self.variants.len() - 1).max(1) as f64
    }

    /// Sets a model's estimate of each variant's cycles beside its timing.
    pub fn add_prediction(&mut self, model: &str, cycles: &[u64]) {
        self.model = Some(model.to_owned());
        for (timing, &own) in self.variants.iter_mut().zip(cycles) {
            let predicted = own as f64 / cycles[0].max(1) as f64 - 1.0;
            let Interval { median, low, high } = timing.change;
            let slack = self.resolution.max(AGREEMENT * median.abs());
            let fits = (low - slack..=high + slack).contains(&predicted);
            timing.agrees = match timing.verdict {
                Verdict::Baseline => None,
                Verdict::TooNoisy if fits => None,
                _ => Some(fits),
            };
            (timing.predicted_cycles, timing.predicted_change) = (Some(own), Some(predicted));
        }
    }
}

impl Measurement {
    /// The least rounds that a plan without a number gets.
    pub const FEWEST_ROUNDS: usize = 15;

    /// Like [`Comparison::measure`]. With each sample, `run` may give the load on the core around it: any figure that
    /// is least while the other hyperthread is idle.
    pub fn take<E>(
        names: &[String],
        plan: Plan,
        mut run: impl FnMut(usize) -> Result<(Sample, Option<f64>), E>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Self, E> {
        // The number of rounds is fixed before any that counts, since stopping at a pleasing result would bias it.
        let began = Instant::now();
        let mut warm_up = Duration::ZERO;
        let mut warming_rounds = 0;
        let most_warming = if plan.rounds.is_some() { Duration::ZERO } else { plan.duration / WARMING_ONE_IN };
        while warming_rounds == 0 || warming_rounds < MOST_WARMING_ROUNDS && warm_up < most_warming {
            warm_up += (0..names.len()).map(|index| Ok(run(index)?.0.wall)).sum::<Result<Duration, E>>()?;
            warming_rounds += 1;
        }
        let fitting = plan.duration.div_duration_f64(warm_up.max(began.elapsed()) / warming_rounds) as usize;
        let needed = samples_needed(risk_of_each(names.len()));
        let rounds = plan.rounds.unwrap_or(fitting.clamp(needed.max(Self::FEWEST_ROUNDS), MOST_ROUNDS)).max(1);

        let mut runs = vec![Vec::new(); names.len()];
        let mut order: Vec<usize> = (0..names.len()).collect();
        let mut rng = Pcg64::seed_from_u64(1);
        for round in 0..rounds {
            progress(round as u64, rounds as u64);
            order.shuffle(&mut rng);
            for &index in &order {
                runs[index].push(run(index)?);
            }
        }

        let loads: Vec<f64> = runs.iter().flatten().filter_map(|(_, load)| *load).sorted_by(f64::total_cmp).collect();
        let most_load = loads.get(loads.len() / IDLE_ONE_IN).map(|idle| idle * (1.0 + NEARLY_IDLE));
        let is_quiet = |(_, load): &(Sample, Option<f64>)| most_load.is_some() && *load <= most_load;
        let quiet_rounds =
            |own: &Vec<_>| own.iter().zip(&runs[0]).filter(|(own, first)| is_quiet(own) && is_quiet(first)).count();
        let compare = |only_quiet: bool| {
            let kept =
                |own: &Vec<_>| own.iter().map(|run| (is_quiet(run) || !only_quiet).then(|| run.0.clone())).collect();
            Comparison::of(names, &runs.iter().map(kept).collect_vec(), plan)
        };
        let of_all = compare(false);
        // Quiet runs are the truer ones, but a few of them say less than many others do.
        let of_quiet = runs.iter().all(|own| quiet_rounds(own) >= 2 * needed).then(|| compare(true));
        let of_quiet = of_quiet.filter(|quiet| quiet.mean_width() <= of_all.mean_width().max(plan.resolution));
        Ok(Self {
            only_quiet: of_quiet.is_some(),
            comparison: of_quiet.unwrap_or(of_all),
            runs: rounds * names.len(),
            quiet_runs: most_load.map(|_| runs.iter().flatten().filter(|run| is_quiet(run)).count()),
        })
    }
}

/// Bonferroni's correction: among 64 offsets, three would otherwise seem to differ by chance.
pub(super) fn risk_of_each(variants: usize) -> f64 {
    RISK / variants.saturating_sub(1).max(1) as f64
}

pub(super) fn verdict(Interval { median, low, high }: Interval, resolution: f64) -> Verdict {
    if low >= -resolution && high <= resolution {
        Verdict::Same
    } else if low > 0.0 && median > resolution {
        Verdict::Slower
    } else if high < 0.0 && median < -resolution {
        Verdict::Faster
    } else {
        Verdict::TooNoisy
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    /// Variants with these true costs, on a machine that halves its speed midway and jitters by `noise`.
    fn compare(costs: &[f64], noise: f64, rounds: usize) -> Comparison {
        let names: Vec<String> = costs.iter().map(f64::to_string).collect();
        let plan = Plan { rounds: Some(rounds), duration: Duration::ZERO, resolution: 0.02, by_wall: false };
        let (mut rng, mut runs) = (Pcg64::seed_from_u64(7), 0);
        let run = |index: usize| {
            runs += 1;
            let drift = if runs > rounds * costs.len() / 2 { 2.0 } else { 1.0 };
            let time = Duration::from_secs_f64(costs[index] * drift * (1.0 + noise * rng.random::<f64>()));
            Ok::<_, ()>(Sample { wall: time, cpu: time, counters: Vec::new() })
        };
        Comparison::measure(&names, plan, run, |_, _| {}).unwrap()
    }

    fn verdicts(comparison: &Comparison) -> Vec<Verdict> {
        comparison.variants[1..].iter().map(|timing| timing.verdict).collect()
    }

    #[test]
    fn small_changes_show_through_a_drift_far_larger() {
        let comparison = compare(&[1.0, 1.05, 0.95, 1.0], 0.02, 31);
        assert_eq!(verdicts(&comparison), [Verdict::Slower, Verdict::Faster, Verdict::Same]);
        assert!((comparison.variants[1].change.median - 0.05).abs() < 0.01);
    }

    #[test]
    fn one_percent_shows_once_the_runs_beside_a_busy_hyperthread_are_left_out() {
        let plan = Plan { rounds: Some(100), duration: Duration::ZERO, resolution: 0.005, by_wall: false };
        let take = |is_watched: bool| {
            let mut rng = Pcg64::seed_from_u64(7);
            let run = |index: usize| {
                let crowding = if rng.random_bool(0.55) { rng.random_range(1.1..1.7) } else { 1.0 };
                let cpu = Duration::from_secs_f64([1.0, 1.01][index] * crowding * rng.random_range(1.0..1.005));
                Ok::<_, ()>((Sample { cpu, ..Sample::default() }, is_watched.then_some(crowding)))
            };
            Measurement::take(&["old".into(), "new".into()], plan, run, |_, _| {}).unwrap()
        };
        assert_eq!(verdicts(&take(true).comparison), [Verdict::Slower]);
        assert_eq!(verdicts(&take(false).comparison), [Verdict::TooNoisy]);
        assert!((70..110).contains(&take(true).quiet_runs.unwrap()));
    }

    #[test]
    fn a_few_quiet_runs_give_way_to_many_that_say_more() {
        let plan = Plan { rounds: Some(1000), duration: Duration::ZERO, resolution: 0.02, by_wall: false };
        let mut rng = Pcg64::seed_from_u64(7);
        let mut runs = 0;
        let run = |_| {
            runs += 1;
            let crowding = if (1000..1120).contains(&runs) { 1.0 } else { 1.6 };
            let cpu = Duration::from_secs_f64(crowding * rng.random_range(1.0..1.15));
            Ok::<_, ()>((Sample { cpu, ..Sample::default() }, Some(crowding)))
        };
        let measurement = Measurement::take(&["one".into(), "copy".into()], plan, run, |_, _| {}).unwrap();
        assert_eq!((measurement.quiet_runs, measurement.only_quiet), (Some(120), false));
        assert_eq!(verdicts(&measurement.comparison), [Verdict::Same]);
    }

    #[test]
    fn noise_or_too_few_rounds_give_no_verdict() {
        assert_eq!(verdicts(&compare(&[1.0; 40], 0.8, 21)), [Verdict::TooNoisy; 39]);
        assert_eq!(verdicts(&compare(&[1.0, 3.0], 0.0, 5)), [Verdict::TooNoisy]);
    }

    #[test]
    fn a_prediction_agrees_within_a_quarter_of_the_change() {
        let mut comparison = compare(&[1.0, 2.0, 2.0, 1.0], 0.0, 15);
        comparison.add_prediction("zen4", &[100, 180, 150, 110]);
        let agreements: Vec<_> = comparison.variants.iter().map(|timing| timing.agrees).collect();
        assert_eq!(agreements, [None, Some(true), Some(false), Some(false)]);
    }
}
