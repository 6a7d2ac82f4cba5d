//! From chunks to runs, in two steps so that a sweep decodes once for all its layouts.

use std::ops::Range;
use std::sync::Arc;

use alignsim_traces::{Batch, BlockId, ChunkReader, Event, PlacedEvent, ProcessId, ThreadId, Trace, TraceError};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::heap::MovedHeap;
use super::paths::Paths;
use super::rewrite::Routes;
use super::stack::{self, Realignment};
use super::{DataMap, Placement, Relocation};
use crate::Run;

/// Ranges remembered from one access to the next, so that few need a search.
const REMEMBERED: usize = 16;

/// A decoded chunk, before any layout.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recorded {
    pub chunk: usize,
    pub batch: Batch,
    /// The block that the thread ran before it.
    previous: Option<BlockId>,
    realignments: stack::Changes,
}

impl Recorded {
    /// For a chunk whose run must not depend on which chunks the same feed has read.
    pub fn forget_predecessor(&mut self) {
        self.previous = None;
    }

    /// The blocks at some positions, with the events ahead of each.
    pub fn cut(&self, trace: &Trace, positions: Range<usize>) -> Self {
        let Batch { thread, stamp, ref blocks, ref values, ref events, next } = self.batch;
        let values_of =
            |blocks: &[BlockId]| blocks.iter().map(|id| trace.blocks()[id.index()].values.len()).sum::<usize>();
        let own_values = &values[values_of(&blocks[..positions.start])..][..values_of(&blocks[positions.clone()])];
        let (start, end) = (positions.start as u32, positions.end as u32);
        let events = events.iter().filter(|placed| (start..end).contains(&placed.position));
        let batch = Batch {
            thread,
            stamp,
            blocks: blocks[positions.clone()].to_vec(),
            values: own_values.to_vec(),
            events: events.map(|placed| PlacedEvent { position: placed.position - start, ..placed.clone() }).collect(),
            next: blocks.get(positions.end).copied().or(next),
        };
        let realignments = self.realignments.iter().filter(|(position, _)| *position < end);
        Self {
            chunk: self.chunk,
            batch,
            previous: blocks[..positions.start].last().copied().or(self.previous),
            realignments: realignments
                .map(|(position, frames)| (position.saturating_sub(start), frames.clone()))
                .collect(),
        }
    }
}

/// What a [`Feed`] carries from one chunk of a thread to the next.
pub(crate) struct Bookmark((Option<BlockId>, Vec<Realignment>));

/// Decodes the chunks of a trace in order.
pub(crate) struct Feed<'a> {
    trace: &'a Trace,
    reader: ChunkReader<'a>,
    follows_stack: bool,
    threads: FxHashMap<ThreadId, (Option<BlockId>, Vec<Realignment>)>,
    /// The realigned frames of processes that were forked and have not run yet.
    forked: FxHashMap<ProcessId, Vec<Realignment>>,
}

impl<'a> Feed<'a> {
    /// `follows_stack` is needed if a placement moves the stack.
    pub fn new(trace: &'a Trace, follows_stack: bool) -> Self {
        Self {
            trace,
            reader: trace.reader(),
            follows_stack,
            threads: FxHashMap::default(),
            forked: FxHashMap::default(),
        }
    }

    /// Where the thread of `chunk` stands, if that chunk is its next.
    pub fn bookmark(&self, chunk: usize) -> Bookmark {
        Bookmark(self.threads.get(&self.trace.chunks()[chunk].thread).cloned().unwrap_or_default())
    }

    /// Gets ready to read `chunk` without those before it.
    pub fn resume(&mut self, chunk: usize, bookmark: &Bookmark) {
        self.threads.insert(self.trace.chunks()[chunk].thread, bookmark.0.clone());
    }

    pub fn read(&mut self, chunk: usize, recorded: &mut Recorded) -> Result<(), TraceError> {
        let batch = &mut recorded.batch;
        self.reader.read(chunk, batch)?;
        let process = self.trace.threads()[batch.thread.0 as usize].process;
        let started = || (None, self.forked.remove(&process).unwrap_or_default());
        let (last, frames) = self.threads.entry(batch.thread).or_insert_with(started);
        (recorded.chunk, recorded.previous) = (chunk, *last);
        *last = batch.blocks.last().copied().or(*last);
        recorded.realignments.clear();
        if self.follows_stack {
            stack::follow(self.trace.blocks(), batch, frames, &mut recorded.realignments);
            // A fork ends its batch.
            if let Some(&PlacedEvent { event: Event::Spawn { child }, .. }) = batch.events.last() {
                self.forked.insert(child, frames.clone());
            }
        }
        Ok(())
    }
}

/// Applies one placement to the chunks of a trace in order.
#[derive(Clone)]
pub(crate) struct RunBuilder<'a> {
    trace: &'a Trace,
    placement: &'a Placement,
    paths: Paths,
    /// A forked process shares its parent's until one of them changes it.
    heaps: FxHashMap<ProcessId, Arc<MovedHeap>>,
}

impl<'a> RunBuilder<'a> {
    pub fn new(trace: &'a Trace, placement: &'a Placement) -> Self {
        Self { trace, placement, paths: Paths::new(trace.blocks().len()), heaps: FxHashMap::default() }
    }

    pub fn build(&mut self, recorded: &Recorded, run: &mut Run) -> Result<(), TraceError> {
        self.build_unmoved(recorded, run)?;
        self.move_data(recorded, run);
        Ok(())
    }

    /// The run with its code placed and its data still where it was recorded.
    pub fn build_unmoved(&mut self, recorded: &Recorded, run: &mut Run) -> Result<(), TraceError> {
        let batch = &recorded.batch;
        self.build_code(recorded, run);
        self.placement.recipes.expand(&mut self.paths, &batch.blocks, &batch.values, Batch::MAX_VALUES, run).ok_or_else(
            || {
                self.trace.corrupt(
                    recorded.chunk,
                    "it is over the limit of 4 Mi accesses in a chunk or 16 Gi passes of a `rep`",
                )
            },
        )
    }

    /// The run's blocks and events alone, which is all that predictors need.
    pub fn build_code(&self, recorded: &Recorded, run: &mut Run) {
        let batch = &recorded.batch;
        run.amounts.clear();
        (run.thread, run.process) = (batch.thread, self.process_of(batch));
        run.events.clone_from(&batch.events);
        match &self.placement.routes {
            Some(routes) => reroute(routes, recorded, run),
            None => {
                run.blocks.clone_from(&batch.blocks);
                run.next = batch.next;
            }
        }
    }

    pub fn moves_data(&self) -> bool {
        self.placement.moves_data()
    }

    pub fn move_data(&mut self, recorded: &Recorded, run: &mut Run) {
        self.move_objects(recorded, run);
        if !self.placement.relocations.is_empty() {
            Relocation::apply(&self.placement.relocations, &mut run.addresses);
        }
    }

    fn move_objects(&mut self, recorded: &Recorded, run: &mut Run) {
        enum Change<'a> {
            Heap(&'a Event),
            Stack(&'a [Realignment]),
        }
        let (batch, data) = (&recorded.batch, &self.placement.data);
        if data.is_identity() {
            return;
        }
        let stack = &self.trace.processes()[run.process.0 as usize].stack;
        let heap_changes = batch.events.iter().filter(|_| !data.heap.is_empty());
        let heap_changes = heap_changes.map(|placed| (placed.position, Change::Heap(&placed.event)));
        let stack_changes = recorded.realignments.iter().map(|(position, frames)| (*position, Change::Stack(frames)));
        let mut stack_shifts = stack::shifts(stack, data.stack_offset, &[]);
        let (mut done, mut addresses) = (0, &mut run.addresses[..]);
        for (position, change) in heap_changes.merge_by(stack_changes, |a, b| a.0 <= b.0) {
            let blocks = &batch.blocks[std::mem::replace(&mut done, position as usize)..position as usize];
            let accesses = blocks.iter().map(|&block| self.placement.recipes.accesses(block)).sum();
            let mover =
                Mover { data, stack, stack_shifts: &stack_shifts, heap: self.heaps.get(&run.process).map(Arc::as_ref) };
            mover.apply(addresses.split_off_mut(..accesses).unwrap_or_default());
            match change {
                Change::Heap(event) => self.follow_heap(run.process, event),
                Change::Stack(frames) => stack_shifts = stack::shifts(stack, data.stack_offset, frames),
            }
        }
        Mover { data, stack, stack_shifts: &stack_shifts, heap: self.heaps.get(&run.process).map(Arc::as_ref) }
            .apply(addresses);
    }

    fn process_of(&self, batch: &Batch) -> ProcessId {
        self.trace.threads()[batch.thread.0 as usize].process
    }

    fn heap_of(&mut self, process: ProcessId) -> &mut MovedHeap {
        Arc::make_mut(self.heaps.entry(process).or_default())
    }

    pub fn follow_heap(&mut self, process: ProcessId, event: &Event) {
        match *event {
            Event::Allocate { address, size, site } => match self.placement.data.heap.get(&site) {
                Some(movement) => self.heap_of(process).allocate(address, size, site, movement),
                None => self.heap_of(process).free(address),
            },
            Event::Free { address } => self.heap_of(process).free(address),
            Event::Spawn { child } => {
                let inherited = self.heaps.get(&process).cloned();
                self.heaps.extend(inherited.map(|heap| (child, heap)));
            }
            _ => {}
        }
    }
}

fn reroute(routes: &Routes, recorded: &Recorded, run: &mut Run) {
    let mut events = run.events.iter_mut().peekable();
    let mut previous = recorded.previous;
    run.blocks.clear();
    for (position, &block) in (0..).zip(&recorded.batch.blocks) {
        while let Some(placed) = events.next_if(|placed| placed.position == position) {
            placed.position = run.blocks.len() as u32;
        }
        match routes.pieces(previous.replace(block), block) {
            &[only] => run.blocks.push(only),
            pieces => run.blocks.extend_from_slice(pieces),
        }
    }
    events.for_each(|placed| placed.position = run.blocks.len() as u32);
    run.next = recorded.batch.next.map(|next| routes.pieces(previous, next)[0]);
}

/// Where data lies between two changes to the heap or the stack.
struct Mover<'a> {
    data: &'a DataMap,
    stack: &'a Range<u64>,
    stack_shifts: &'a [(u64, i64)],
    heap: Option<&'a MovedHeap>,
}

impl Mover<'_> {
    fn apply(&self, addresses: &mut [u64]) {
        let mut remembered: [(Range<u64>, i64); REMEMBERED] = Default::default();
        for address in addresses {
            let (range, shift) = &mut remembered[(*address >> 10 ^ *address >> 44) as usize % REMEMBERED];
            if !Range::contains(range, address) {
                (*range, *shift) = self.around(*address);
            }
            *address = address.wrapping_add_signed(*shift);
        }
    }

    /// A range around `address` that moves as one, and how far.
    fn around(&self, address: u64) -> (Range<u64>, i64) {
        if self.stack.contains(&address) {
            let part = self.stack_shifts.partition_point(|&(below, _)| address < below) - 1;
            let start = self.stack_shifts.get(part + 1).map_or(self.stack.start, |&(below, _)| below);
            return (start..self.stack_shifts[part].0, self.stack_shifts[part].1);
        }
        let between_blocks = match self.heap.map_or(Err(0..u64::MAX), |heap| heap.around(address)) {
            Ok(block) => return block,
            Err(between) => between,
        };
        let beside_stack = if address < self.stack.start { 0..self.stack.start } else { self.stack.end..u64::MAX };
        let (range, shift) = self.data.around(address);
        let start = range.start.max(between_blocks.start).max(beside_stack.start);
        (start..range.end.min(between_blocks.end).min(beside_stack.end), shift)
    }
}
