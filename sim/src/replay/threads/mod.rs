//! Runs threads side by side, in an order that follows from their estimated times and not from the recording.
//!
//! Each running thread is a `lane` with a clock. The one that is furthest behind goes on a little, and tells the
//! `directory` of its accesses, which finds those that need another core's line. Lanes are handed to the stages in
//! slices, with those transfers marked. `waits` says when a thread may begin its next chunk.

mod directory;
mod lane;
mod waits;

use alignsim_traces::{Lack, TraceError};
use itertools::Itertools;

use self::directory::Directory;
pub(crate) use self::directory::tenure;
use self::lane::{Lane, Paces};
use self::waits::{Waits, may_wait};
use super::decoder::Decoder;
use super::{Leg, Replay, Role, Work};
use crate::Program;

/// More threads than this take turns, a chunk at a time.
const MOST_LANES: usize = 32;
/// The cycles by which a thread may get ahead of one that shares its data.
const QUANTUM: u64 = 16;
/// The cycles of a slice, to within which threads meet in the shared cache in order.
const SLICE: u64 = 20_000;
/// A chunk of an ordered trace starts so long after the last that no line is still held.
const LONG_AFTER: u64 = 1 << 20;

pub(super) struct Scheduler<'a> {
    program: &'a Program,
    paces: Paces<'a>,
    waits: Waits<'a>,
    directory: Directory,
    /// By process, whether several of its threads are replayed.
    is_shared: Vec<bool>,
    is_ordered: bool,
    lanes: Vec<Lane>,
    /// Buffers to use again.
    spare: Vec<Work>,
    /// When the last chunk ended.
    now: u64,
}

impl<'a> Scheduler<'a> {
    /// There is none if one thread is replayed, or the CPU takes threads in the recorded order.
    pub fn new(replay: &Replay<'a>, legs: &[Leg]) -> Option<Self> {
        let trace = replay.trace;
        let transfer_latency = replay.cpus.first()?.transfer_latency()?;
        let replayed = legs.iter().filter(|leg| !leg.is_bystander()).map(|leg| trace.chunks()[leg.chunk].thread);
        let threads = replayed.dedup().unique().map(|thread| &trace.threads()[thread.0 as usize]).collect_vec();
        if threads.iter().map(|thread| thread.tid).all_equal() {
            return None;
        }
        let mut is_shared = vec![false; trace.processes().len()];
        threads
            .iter()
            .map(|thread| thread.process)
            .duplicates()
            .for_each(|process| is_shared[process.0 as usize] = true);
        let program = &**replay.placement.program();
        let is_ordered = trace.context().lacks.contains(&Lack::Symbols);
        Some(Self {
            program,
            paces: Paces::new(program, transfer_latency),
            waits: Waits::new(trace, legs, is_ordered),
            directory: Directory::new(transfer_latency),
            is_shared,
            is_ordered,
            lanes: Vec::new(),
            spare: Vec::new(),
            now: 0,
        })
    }

    /// Fills `work` with the next slice, and says whether there was one.
    pub fn next(&mut self, decoder: &mut Decoder, work: &mut Work) -> Result<bool, TraceError> {
        self.start_lanes(decoder)?;
        let is_alone = self.lanes.len() == 1;
        while let Some(index) = self.lanes.iter().position_min_by_key(|lane| lane.clock) {
            let deadline = if is_alone { u64::MAX } else { self.deadline(index) };
            let lane = &mut self.lanes[index];
            lane.advance(deadline, &self.paces, &mut self.directory);
            if lane.has_ended() || lane.clock >= lane.cut_at + SLICE {
                lane.cut(self.program, work);
                if lane.has_ended() {
                    self.end_lane(index);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How far the lane that is furthest behind may run.
    fn deadline(&self, index: usize) -> u64 {
        let own = &self.lanes[index];
        let mut deadline = own.cut_at + SLICE;
        for (place, other) in self.lanes.iter().enumerate() {
            if place != index && other.chunk.run.process == own.chunk.run.process {
                deadline = deadline.min(other.clock + QUANTUM);
            }
        }
        deadline
    }

    fn start_lanes(&mut self, decoder: &mut Decoder) -> Result<(), TraceError> {
        while self.lanes.len() < MOST_LANES
            && let Some(leg) = self.waits.take_ready().and_then(|thread| self.waits.present(thread))
        {
            let mut chunk = self.spare.pop().unwrap_or_else(|| Work::new(1));
            decoder.load(leg, &mut chunk)?;
            let shares = leg.role >= Role::Warming && self.is_shared[chunk.run.process.0 as usize];
            self.lanes.push(Lane::new(chunk, shares, self.now));
        }
        Ok(())
    }

    fn end_lane(&mut self, index: usize) {
        let lane = self.lanes.remove(index);
        self.now = lane.clock + if self.is_ordered { LONG_AFTER } else { 0 };
        let has_stopped = lane.chunk.run.next.is_none();
        let waits = has_stopped && lane.last_block().is_none_or(|id| may_wait(self.program, id));
        self.waits.finish(lane.chunk.run.thread, waits);
        self.spare.push(lane.chunk);
    }
}
