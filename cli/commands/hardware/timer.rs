//! Times variants of a program against each other, on a core that others may share.

use std::cell::Cell;

use alignsim_analysis::measure::{Measurement, Plan, Sample};
use alignsim_tracer::native::{Launch, Sibling, Usage};
use anyhow::Result;

use crate::output::Progress;

/// A program that takes more processor time than this for each second uses several cores.
const ONE_CORE: f64 = 1.05;
/// A program that stays in its place gets fresh pages about this often in a measurement.
const RELOADS: usize = 64;
/// The same while it warms up, in runs.
const WARM_UPS_BETWEEN_RELOADS: usize = 16;

/// What to time. A run of a variant is all its launches in turn.
pub struct Race<'a> {
    pub names: &'a [String],
    pub launches: &'a dyn Fn(usize) -> &'a [Launch],
    /// Puts a fresh copy of a variant in place, before each run. Without it, each has a place of its own.
    pub install: Option<&'a dyn Fn(usize) -> Result<()>>,
}

impl Race<'_> {
    /// Programs that need only one core are kept on one, so that its other hyperthread can be watched.
    pub fn run(&self, plan: Plan) -> Result<Measurement> {
        let progress = Progress::new("timing");
        let mut warm_ups = self.names.len();
        let mut is_serial = true;
        let mut sibling = None;
        let mut runs = vec![0_usize; self.names.len()];
        let runs_between_reloads = Cell::new(WARM_UPS_BETWEEN_RELOADS);
        let run = |index: usize| {
            match self.install {
                Some(install) => install(index)?,
                None if runs[index].is_multiple_of(runs_between_reloads.get()) => {
                    (self.launches)(index).iter().for_each(Launch::reload);
                }
                None => {}
            }
            runs[index] += 1;
            let (sample, load) = self.sample(index, sibling.as_ref())?;
            if warm_ups > 0 {
                warm_ups -= 1;
                is_serial &= sample.cpu.div_duration_f64(sample.wall) <= ONE_CORE;
                sibling = (is_serial && warm_ups == 0).then(Sibling::watch).flatten();
            }
            Ok((sample, load))
        };
        Measurement::take(self.names, plan, run, |done, rounds| {
            runs_between_reloads.set((rounds as usize).div_ceil(RELOADS));
            progress.set(done, rounds);
        })
    }

    fn sample(&self, index: usize, sibling: Option<&Sibling>) -> Result<(Sample, Option<f64>)> {
        let before = sibling.map(Sibling::load);
        let mut sample = Sample::default();
        for launch in (self.launches)(index) {
            let Usage { wall, cpu, counters } = launch.run()?;
            sample.wall += wall;
            sample.cpu += cpu;
            for (name, count) in counters {
                match sample.counters.iter_mut().find(|(known, _)| *known == name) {
                    Some((_, sum)) => *sum += count,
                    None => sample.counters.push((name, count)),
                }
            }
        }
        Ok((sample, before.zip(sibling).map(|(before, sibling)| before.max(sibling.load()))))
    }
}
