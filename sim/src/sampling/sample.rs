//! Windows of a long trace, each with a checkpoint of the caches.
//!
//! Predictors learn from one window to the next. Every placement gets the same treatment, so differences are much more
//! accurate than the counts themselves. A sampled replay sets the level of those.

use alignsim_traces::{Event, ProcessId};

use super::checkpoint::Checkpoint;
use crate::placement::{Recorded, RunBuilder};
use crate::replay::{Machine, Role, Work, count_executions};
use crate::{Counters, Error, Replay};

pub(super) struct Window {
    /// The allocations and releases since the window before.
    pub heap_events: Vec<(ProcessId, Event)>,
    pub checkpoint: Checkpoint,
    pub warming: Recorded,
    pub measured: Recorded,
}

pub(super) struct Sample {
    pub windows: Vec<Window>,
    /// The whole trace's length over theirs.
    pub scale: f64,
    /// The counters of the whole trace under the recorded placement, and those of the windows.
    pub whole: Counters,
    pub recorded: Counters,
}

impl Sample {
    /// What the windows' cycles are multiplied by.
    pub fn cycle_scale(&self) -> f64 {
        self.whole.cycles() as f64 / self.recorded.cycles().max(1) as f64
    }

    /// What the windows' counters stand for. Cycles keep their ratios, and other counters their differences.
    pub fn scale_up(&self, counters: &Counters) -> Counters {
        let mut scaled = self.whole.shifted(&self.recorded, counters, self.scale);
        counters.scaled(self.cycle_scale()).stack().for_each(|(cause, cycles)| scaled[cause] = cycles);
        scaled
    }

    /// The windows' counters under the placement of `replay`, and the cycles of each.
    pub fn count(&self, replay: &Replay) -> Result<(Counters, Vec<u64>), Error> {
        let program = replay.placement.program();
        let cpu = &replay.cpus[0];
        let mut counters = Counters::new(cpu.is_timed());
        let mut cycles = Vec::new();
        let mut executions = vec![0; program.blocks.len()];
        self.replay(replay, false, |work| {
            count_executions(&work.run.blocks, 1, &mut executions);
            work.findings[0].add_to(1, &mut counters);
            cycles.push(work.findings[0].cycles());
        })?;
        cpu.add_fixed_counts(program, &executions, &mut counters);
        Ok((counters, cycles))
    }

    /// Replays the windows under the placement of `replay`, and hands the measured part of each to `finish`.
    pub fn replay(&self, replay: &Replay, logging: bool, mut finish: impl FnMut(&Work)) -> Result<(), Error> {
        let program = replay.placement.program();
        let mut machine = Machine::new(&replay.cpus[0], program);
        let mut builder = RunBuilder::new(replay.trace, replay.placement);
        let mut warming = Work::new(1);
        let mut measured = Work::new(1);
        for window in &self.windows {
            window.heap_events.iter().for_each(|(process, event)| builder.follow_heap(*process, event));
            warming.load(&mut builder, &window.warming, false)?;
            measured.load(&mut builder, &window.measured, logging)?;
            window.checkpoint.restore(&mut machine.memory, program, [&warming.run, &measured.run]);
            machine.run(&mut warming, Role::Counted);
            machine.run(&mut measured, Role::Counted);
            finish(&measured);
        }
        Ok(())
    }
}
