//! Runs the stages of a replay side by side: each has a thread, and works one chunk ahead of the next.

use std::thread;

use alignsim_traces::TraceError;
use crossbeam_channel::{Receiver, unbounded};
use rayon::prelude::*;

use super::decoder::Decoder;
use super::footprints::Footprint;
use super::machine::{Findings, Machine};
use super::threads::Scheduler;
use super::{Leg, Replay, Role};
use crate::counting::Transfer;
use crate::placement::{Recorded, RunBuilder};
use crate::{Error, Run};

/// Enough to keep every stage busy, and few enough that they stay in the host's last-level cache.
const CHUNKS_IN_FLIGHT: usize = 5;

/// A run on its way through the stages.
#[derive(Default)]
pub(crate) struct Work {
    pub run: Run,
    /// The run's addresses before data was moved; empty if it was not, or if nothing is logged.
    pub recorded_addresses: Vec<u64>,
    /// One for each model.
    pub findings: Vec<Findings>,
    /// The chunk that it is, or is a part of.
    pub leg: Leg,
    /// The lines of the chunks that the caches hear nothing else of: those just before it, or its own.
    pub footprint: Footprint,
    /// The accesses whose lines another core had.
    pub transfers: Vec<Transfer>,
    /// How many chunks end with it: none for an early part of one, and more if it bears the footprints of others.
    pub ended_chunks: u64,
}

impl Work {
    pub fn new(models: usize) -> Self {
        Self { findings: vec![Findings::default(); models], ..Self::default() }
    }

    /// Whether its incidents are kept.
    pub fn is_logged(&self) -> bool {
        self.findings.iter().all(|findings| findings.tallies[0].is_logging())
    }

    /// Gets ready to replay `recorded`. Incidents are kept only if `logging`.
    pub fn load(&mut self, builder: &mut RunBuilder, recorded: &Recorded, logging: bool) -> Result<(), TraceError> {
        builder.build_unmoved(recorded, &mut self.run)?;
        self.recorded_addresses.clear();
        if logging && builder.moves_data() {
            self.recorded_addresses.extend(&self.run.addresses);
        }
        builder.move_data(recorded, &mut self.run);
        self.findings.iter_mut().for_each(|findings| findings.reset(logging));
        Ok(())
    }
}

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

    let mut stages: Vec<Stage> =
        machines.iter_mut().enumerate().flat_map(|(model, machine)| stages(model, machine, detail)).collect();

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

/// What one stage of one model does to a run.
type Stage<'a> = Box<dyn FnMut(&mut Work) + Send + 'a>;

fn stages(model: usize, machine: &mut Machine, detail: Detail) -> Vec<Stage<'_>> {
    let Machine { branches, memory, core } = machine;
    let wants_misses = core.is_some() || detail == Detail::Misses;
    let predict = move |Work { run, leg, findings, .. }: &mut Work| {
        let Findings { outcomes, tallies: [tally, ..], .. } = &mut findings[model];
        if leg.role >= Role::Warming {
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
