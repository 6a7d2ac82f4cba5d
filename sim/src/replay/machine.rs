//! The stages of one model, and which of them a run goes through. Every replay of a trace feeds them from here.

use std::sync::Arc;

use super::work::{Findings, Work};
use super::{Cpu, Role};
use crate::Program;
use crate::counting::{Branches, Memory};
use crate::timing::Core;

/// What one stage of one model does to a run.
pub(super) type Stage<'a> = Box<dyn FnMut(&mut Work) + Send + 'a>;

/// The state of a CPU as it runs one placed program.
pub(crate) struct Machine {
    branches: Branches,
    pub memory: Memory,
    core: Option<Core>,
}

impl Machine {
    pub fn new(cpu: &Cpu, program: &Arc<Program>) -> Self {
        Self { branches: cpu.branches(program), memory: cpu.memory(program), core: cpu.core(program) }
    }

    /// Takes the work of one model through the stages that `role` calls for, on this thread.
    pub fn run(&mut self, work: &mut Work, role: Role) {
        work.leg.role = role;
        self.stages(0, false).iter_mut().for_each(|stage| stage(work));
    }

    /// Its stages in order, which fill in the findings at index `model`. Misses are listed for a core, or if it
    /// `keeps_misses`.
    pub(super) fn stages(&mut self, model: usize, keeps_misses: bool) -> Vec<Stage<'_>> {
        let Self { branches, memory, core } = self;
        let wants_misses = core.is_some() || keeps_misses;
        let predict = move |Work { run, leg, findings, .. }: &mut Work| {
            let Findings { outcomes, tallies: [tally, ..], .. } = &mut findings[model];
            if leg.role >= Role::Predicted {
                branches.run(run, outcomes, tally);
            }
        };
        let look_up = move |Work { run, leg, footprint, transfers, findings, .. }: &mut Work| {
            let Findings { misses, evictions, tallies: [_, tally, _], .. } = &mut findings[model];
            memory.keep_warm(run, footprint.iter().map(|line| line.place()));
            if leg.role >= Role::Warming {
                memory.run_among_others(run, transfers, misses, wants_misses, tally);
                memory.evictions().clone_into(evictions);
            }
        };
        let mut stages: Vec<Stage> = vec![Box::new(predict), Box::new(look_up)];
        if let Some(core) = core {
            stages.push(Box::new(move |Work { run, leg, transfers, findings, .. }: &mut Work| {
                let Findings { outcomes, misses, tallies: [.., tally], .. } = &mut findings[model];
                if leg.role == Role::Counted {
                    core.run_among_others(run, outcomes, misses, transfers, tally);
                }
            }));
        }
        stages
    }
}
