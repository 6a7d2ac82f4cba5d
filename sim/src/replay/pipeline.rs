//! Runs the stages of a replay side by side: each has a thread, and works one chunk ahead of the next.

use std::thread;

use crossbeam_channel::{Receiver, unbounded};
use rayon::prelude::*;

use super::decoder::Decoder;
use super::machine::{Machine, Stage};
use super::threads::Scheduler;
use super::{Leg, Replay, Work};
use crate::Error;

/// Enough to keep every stage busy, and few enough that they stay in the host's last-level cache.
const CHUNKS_IN_FLIGHT: usize = 5;

/// How much a replay keeps of what its stages find.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Totals,
    /// Those, and the misses of each run even where no core needs them.
    Misses,
    Incidents,
    IncidentsAndEvictions,
    /// The incidents of one chunk in so many.
    SparseIncidents(usize),
}

impl Detail {
    pub fn logs(self, chunk: usize) -> bool {
        /// About 2³² over the golden ratio, so that the choice keeps step with no period of the program.
        const SCATTER: u32 = 0x9e37_79b9;

        match self {
            Self::Totals | Self::Misses => false,
            Self::Incidents | Self::IncidentsAndEvictions => true,
            Self::SparseIncidents(one_in) => {
                chunk % one_in == ((chunk / one_in) as u32).wrapping_mul(SCATTER) as usize / 256 % one_in
            }
        }
    }
}

/// Replays the chunks of `legs`, and hands each, or each part of one, to `finish`. All the CPUs must treat threads alike.
pub(super) fn run(
    replay: &Replay,
    legs: &[Leg],
    detail: Detail,
    mut finish: impl FnMut(&mut Work),
) -> Result<(), Error> {
    let Replay { placement, cpus, .. } = *replay;
    let mut decoder = Decoder::new(replay, legs, detail);
    let mut scheduler = Scheduler::new(replay, legs);
    let mut in_order = legs;
    // Fills in the next work, and says whether there was any.
    let mut next = move |work: &mut Work| match &mut scheduler {
        Some(scheduler) => scheduler.next(&mut decoder, work),
        None => decoder.load_next(&mut in_order, work),
    };
    let mut machines: Vec<_> = cpus.par_iter().map(|cpu| Machine::new(cpu, placement.program())).collect();
    if detail == Detail::IncidentsAndEvictions {
        machines.iter_mut().for_each(|machine| machine.memory.log_evictions());
    }

    let keeps_misses = detail == Detail::Misses;
    let mut stages: Vec<Stage> =
        machines.iter_mut().enumerate().flat_map(|(model, machine)| machine.stages(model, keeps_misses)).collect();

    // A caller that is itself one of many parallel jobs has the cores busy already.
    if rayon::current_num_threads() == 1 || rayon::current_thread_index().is_some() {
        let mut work = Work::new(cpus.len());
        while next(&mut work)? {
            stages.iter_mut().for_each(|stage| stage(&mut work));
            finish(&mut work);
        }
        return Ok(());
    }

    thread::scope(|scope| {
        let ((recycle, idle), (send, mut flow)) = (unbounded(), unbounded());
        (0..CHUNKS_IN_FLIGHT).for_each(|_| drop(recycle.send(Box::new(Work::new(cpus.len())))));
        let decoder = scope.spawn(move || {
            for mut work in idle {
                if !next(&mut work)? {
                    break;
                }
                drop(send.send(work));
            }
            Ok(())
        });
        for stage in stages {
            flow = spawn(scope, flow, stage);
        }
        for mut work in flow {
            finish(&mut work);
            drop(recycle.send(work));
        }
        drop(recycle);
        decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Starts a thread for a stage, and gives what comes out of it.
fn spawn<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    input: Receiver<Box<Work>>,
    mut stage: Stage<'scope>,
) -> Receiver<Box<Work>> {
    let (send, output) = unbounded();
    scope.spawn(move || {
        for mut work in input {
            stage(&mut work);
            drop(send.send(work));
        }
    });
    output
}
