//! Walks replayed runs block by block, with their incidents and call stacks, for those who attribute them.

use alignsim_traces::{BlockId, Event, ProcessId, ThreadId};

use super::itinerary::concerns_others;
use super::tracker::{Standing, Tracker};
use super::{Replay, Work};
use crate::counting::Eviction;
use crate::{CallMap, Error, Frame, Incident, PlacedBlock, Run, Transition};

/// One execution of a block.
#[derive(Clone, Debug)]
pub struct Execution<'a> {
    /// The thread that ran it.
    pub thread: ThreadId,
    /// That thread's process.
    pub process: ProcessId,
    /// Its id.
    pub id: BlockId,
    /// The block.
    pub block: &'a PlacedBlock,
    /// How many of its instructions, or accesses if it has none, are still warm-up. Almost always 0.
    pub warmup: u32,
    /// Its data addresses as they were recorded.
    pub addresses: &'a [u64],
    /// The index of the first of them in the run, from which an incident's `site.access` counts.
    pub first_access: u32,
    /// The call stack, outermost first; empty unless an observer wants it.
    pub stack: &'a [Frame],
    /// The lines that it pushed out of a cache; empty unless an observer wants them.
    pub evictions: &'a [Eviction],
    /// How many blocks were replayed before it.
    pub(crate) position: u64,
    is_logged: bool,
    incidents: [&'a [Incident]; 3],
    /// Whether the stall after the block before it, which is reported with this one, is in scope.
    takes_stall: bool,
    placed_addresses: &'a [u64],
}

impl Execution<'_> {
    /// Whether its incidents are reported, as they are unless the replay is observed sparsely.
    pub fn has_incidents(&self) -> bool {
        self.is_logged
    }

    /// Its data addresses under the placement, as the caches saw them.
    #[inline]
    pub fn placed_addresses(&self) -> &[u64] {
        self.placed_addresses
    }

    /// What the stages reported while it ran. What the block always counts is not among it; see
    /// [`fixed_counts`](crate::counting::fixed_counts).
    #[inline]
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.incidents
            .into_iter()
            .flatten()
            .filter(|incident| self.is_counted(incident.site.instruction, incident.site.access))
    }

    /// Whether an instruction of the program, or an access of the run, is past the warm-up.
    #[inline]
    pub fn is_counted(&self, instruction: u32, access: Option<u32>) -> bool {
        let instructions = &self.block.instructions;
        self.warmup == 0 && (self.takes_stall || instructions.contains(&instruction))
            || match access.filter(|_| instructions.is_empty()) {
                Some(access) => access >= self.first_access + self.warmup,
                None => (instructions.start + self.warmup..instructions.end).contains(&instruction),
            }
    }
}

/// Watches one model's replay.
pub trait Observer {
    /// Whether it looks at call stacks, which take time to keep.
    fn wants_stack(&self) -> bool {
        false
    }

    /// Whether it looks at evictions, which take time to log.
    fn wants_evictions(&self) -> bool {
        false
    }

    /// A block in scope ran.
    fn block(&mut self, execution: &Execution);

    /// The last block in scope was followed by a stall, such as that of a mispredicted return. A stall is its branch's,
    /// but is reported with the next block; this reports it when that block is out of scope.
    fn parting_stall(&mut self, _incident: &Incident) {}

    /// A thread's call stack changed, in scope or not. Every frame that is entered is left by the end.
    fn transition(&mut self, _thread: ThreadId, _transition: Transition) {}

    /// Something happened between blocks, in scope or not. Of threads that are not replayed, only what they do to memory
    /// is told.
    fn event(&mut self, _thread: ThreadId, _process: ProcessId, _event: &Event) {}
}

pub(crate) struct Walker<'a> {
    replay: &'a Replay<'a>,
    tracker: Tracker<'a>,
    /// The last block that was replayed, and its thread.
    previous: Option<(ThreadId, Standing)>,
    /// The blocks replayed in earlier runs.
    replayed: u64,
}

impl<'a> Walker<'a> {
    pub fn new(replay: &'a Replay<'a>, wants_stack: bool) -> Self {
        let calls = (wants_stack || !replay.scope.functions.is_empty())
            .then(|| CallMap::new(replay.trace, replay.placement.program()));
        Self { replay, tracker: Tracker::new(replay.trace, replay.scope, calls), previous: None, replayed: 0 }
    }

    pub fn follows_stacks(&self) -> bool {
        self.tracker.follows_stacks()
    }

    pub fn walk(&mut self, work: &Work, observers: &mut [impl Observer]) {
        let program = self.replay.placement.program();
        let Run { thread, process, ref blocks, ref events, .. } = work.run;
        let addresses = if work.recorded_addresses.is_empty() { &work.run.addresses } else { &work.recorded_addresses };
        let mut logs: Vec<_> = work
            .findings
            .iter()
            .map(|found| (found.tallies.each_ref().map(|t| t.incidents()), &found.evictions[..]))
            .collect();
        let is_logged = work.is_logged();
        let (mut turn, is_replayed) = (self.tracker.turn(thread, process), !work.leg.is_bystander());
        let (mut events, mut accesses) = (events.iter().peekable(), 0..0);
        for position in 0..=blocks.len() as u32 {
            while let Some(placed) = events.next_if(|placed| placed.position == position) {
                turn.event(&placed.event, notifier(thread, is_replayed, observers));
                if is_replayed || concerns_others(&placed.event) {
                    observers.iter_mut().for_each(|observer| observer.event(thread, process, &placed.event));
                }
            }
            let Some(&id) = blocks.get(position as usize) else { break };
            let block = program.block(id);
            accesses = accesses.end..accesses.end + block.accesses.len();
            let addresses = &addresses[accesses.clone()];
            turn.enter(id, addresses.last().copied(), notifier(thread, is_replayed, observers));
            if !is_replayed {
                continue;
            }
            let standing = turn.replay(block.instructions.len(), block.accesses.len());
            let previous = self.previous.replace((thread, standing));
            let previous = previous.filter(|(earlier, standing)| *earlier == thread && standing.is_warm);
            let takes_stall = previous.map_or(standing.counts(), |(_, previous)| previous.is_selected);
            for (observer, (logs, evictions)) in observers.iter_mut().zip(&mut logs) {
                let [branches, memory, core] = logs;
                let incidents = [up_to(position, branches), up_to(position, memory), up_to(position, core)];
                let count = evictions.iter().take_while(|eviction| eviction.site.position <= position).count();
                let evictions = evictions.split_off(..count).unwrap_or_default();
                if standing.counts() {
                    observer.block(&Execution {
                        thread,
                        process,
                        id,
                        block,
                        warmup: standing.warmup,
                        addresses,
                        first_access: accesses.start as u32,
                        stack: turn.frames(),
                        evictions,
                        position: self.replayed + u64::from(position),
                        is_logged,
                        incidents,
                        takes_stall,
                        placed_addresses: &work.run.addresses[accesses.clone()],
                    });
                } else if takes_stall {
                    let is_earlier = |incident: &&Incident| !block.instructions.contains(&incident.site.instruction);
                    incidents.into_iter().flatten().filter(is_earlier).for_each(|stall| observer.parting_stall(stall));
                }
            }
        }
        self.replayed += if is_replayed { blocks.len() as u64 } else { 0 };
    }

    pub fn finish(self, observers: &mut [impl Observer]) -> Result<(), Error> {
        self.tracker.finish(|thread, transition| notifier(thread, true, observers)(transition))
    }
}

/// Takes the incidents of the blocks up to `position` off a log.
#[inline(always)]
fn up_to<'a>(position: u32, log: &mut &'a [Incident]) -> &'a [Incident] {
    let count = log.iter().take_while(|incident| incident.site.position <= position).count();
    log.split_off(..count).unwrap_or_default()
}

/// Passes the transitions of a thread on, if it is replayed.
#[inline]
fn notifier(thread: ThreadId, is_replayed: bool, observers: &mut [impl Observer]) -> impl FnMut(Transition) {
    move |transition| {
        if is_replayed {
            observers.iter_mut().for_each(|observer| observer.transition(thread, transition));
        }
    }
}
