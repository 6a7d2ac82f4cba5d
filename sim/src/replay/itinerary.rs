//! Which chunks a replay reads, and which of those it runs.
//!
//! A thread that is left out still allocates blocks that the others use, and forks the processes that inherit its heap
//! and its call stack. So its chunks are read as bystanders: for their events and calls, and for nothing else.

use alignsim_traces::{Event, ProcessId, Trace};

/// A chunk to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leg {
    pub chunk: usize,
    pub role: Role,
}

/// What is done with a chunk. Later roles take more of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Its events and calls are followed.
    Bystander,
    /// Only its lines are wanted, to keep the large caches warm. Its data must not have moved.
    Skimmed,
    /// Its lines keep them warm, and observers see its blocks.
    Passed,
    /// It trains the predictors, for which it needs no data addresses.
    Predicted,
    /// It trains the caches too.
    Warming,
    /// It is timed, and what the stages find is counted.
    #[default]
    Counted,
}

impl Leg {
    pub fn is_bystander(self) -> bool {
        self.role == Role::Bystander
    }
}

/// Gives each chunk the fullest role.
pub(crate) fn all_counted(chunks: impl IntoIterator<Item = usize>) -> Vec<(usize, Role)> {
    chunks.into_iter().map(|chunk| (chunk, Role::Counted)).collect()
}

/// What a replay has to know of the chunks that it leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Nothing,
    /// What was mapped, allocated and forked.
    Memory,
    /// That, and the stacks that forked processes start with.
    MemoryAndStacks,
}

/// The `replayed` chunks, given by rising index, among the bystanders that they need.
pub(crate) fn itinerary(trace: &Trace, replayed: &[(usize, Role)], interest: Interest) -> Vec<Leg> {
    let process_of = |chunk: usize| trace.threads()[trace.chunks()[chunk].thread.0 as usize].process;
    let parent_of = |process: ProcessId| trace.processes()[process.0 as usize].parent;
    let (mut runs, mut is_ancestor) = (vec![false; trace.processes().len()], vec![false; trace.processes().len()]);
    for process in replayed.iter().map(|&(chunk, _)| process_of(chunk)) {
        runs[process.0 as usize] = true;
        let mut ancestor = parent_of(process);
        while let Some(next) = ancestor.filter(|next| is_ancestor.get(next.0 as usize) == Some(&false)) {
            is_ancestor[next.0 as usize] = true;
            ancestor = parent_of(next);
        }
    }
    let is_needed = |chunk: usize| {
        let process = process_of(chunk).0 as usize;
        let has_events = (runs[process] || is_ancestor[process]) && trace.chunks()[chunk].has_events();
        match interest {
            Interest::Nothing => false,
            Interest::Memory => has_events,
            Interest::MemoryAndStacks => has_events || is_ancestor[process],
        }
    };
    let chunks = 0..replayed.last().map_or(0, |(last, _)| last + 1);
    let mut replayed = replayed.iter().peekable();
    let leg = |chunk| {
        let role = replayed.next_if(|&&(own, _)| own == chunk).map_or(Role::Bystander, |&(_, role)| role);
        Leg { chunk, role }
    };
    chunks.map(leg).filter(|leg| !leg.is_bystander() || is_needed(leg.chunk)).collect()
}

/// Whether an event of a bystander says something about the memory of other threads.
pub(super) fn concerns_others(event: &Event) -> bool {
    use Event::{Allocate, Free, Map, Spawn, Unmap};
    matches!(event, Map { .. } | Unmap { .. } | Allocate { .. } | Free { .. } | Spawn { .. })
}
