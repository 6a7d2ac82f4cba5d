//! What one pass over a trace has to note, for windows to be cut from it in any order.

use alignsim_models::Model;
use alignsim_traces::{BlockId, Event, ProcessId, Trace};
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::placement::{Bookmark, Feed, Recorded, RunBuilder};
use crate::{Error, Execution, Placement, Run};

/// The blocks of a trace that count.
#[derive(Clone, Debug, Default)]
pub struct Counted(FixedBitSet);

impl Counted {
    /// Notes that a block counts, given its execution in a replay of all threads where they were recorded.
    #[inline]
    pub fn add(&mut self, execution: &Execution) {
        self.0.grow_and_insert(execution.position as usize);
    }
}

/// An index of a trace, from which windows are cut.
pub struct Survey<'a> {
    pub(super) trace: &'a Trace,
    /// `None` if every block counts.
    counted: Option<Counted>,
    pub(super) chunks: Vec<ChunkNotes>,
    /// The position at which each block first ran.
    pub(super) first_runs: Vec<u64>,
    pub(super) heap: HeapHistory,
    pub(super) line_bits: u32,
}

pub(super) struct ChunkNotes {
    pub start: u64,
    pub bookmark: Bookmark,
    /// The blocks, by their place in the chunk, that touched a line which no cache can be expected to have held.
    pub cold_blocks: Vec<u32>,
}

impl<'a> Survey<'a> {
    /// The blocks of each allocation site that move in a window although they were allocated before it.
    pub const BLOCKS_OF_A_SITE: u64 = 1024;

    /// Reads the trace, and shows `visit` each block that ran and whether it counts.
    pub fn new(
        trace: &'a Trace,
        recorded: &Placement,
        model: &Model,
        counted: Option<Counted>,
        mut visit: impl FnMut(BlockId, bool),
    ) -> Result<Self, Error> {
        let mut survey = Self {
            trace,
            counted,
            chunks: Vec::with_capacity(trace.chunks().len()),
            first_runs: vec![u64::MAX; trace.blocks().len()],
            heap: HeapHistory::default(),
            line_bits: model.l1d.line.ilog2(),
        };
        let mut feed = Feed::new(trace, true);
        let mut builder = RunBuilder::new(trace, recorded);
        let mut recent = RecentLines::new(model);
        let mut chunk = Recorded::default();
        let mut run = Run::default();
        let mut start = 0;
        for index in 0..trace.chunks().len() {
            let bookmark = feed.bookmark(index);
            feed.read(index, &mut chunk)?;
            builder.build_unmoved(&chunk, &mut run)?;
            let mut cold_blocks = Vec::new();
            let mut addresses = &run.addresses[..];
            for (place, &block) in (0..).zip(&run.blocks) {
                let position = start + u64::from(place);
                visit(block, survey.counts(position));
                let first_run = &mut survey.first_runs[block.index()];
                *first_run = position.min(*first_run);
                let accesses = recorded.program().block(block).accesses.len();
                let own = addresses.split_off(..accesses).unwrap_or_default();
                if own.iter().fold(false, |is_cold, address| is_cold | !recent.touch(address >> survey.line_bits)) {
                    cold_blocks.push(place);
                }
            }
            survey.heap.follow(start, &run);
            survey.chunks.push(ChunkNotes { start, bookmark, cold_blocks });
            start += run.blocks.len() as u64;
        }
        Ok(survey)
    }

    /// The number of blocks that ran.
    pub fn blocks(&self) -> u64 {
        self.trace.chunks().iter().map(|chunk| u64::from(chunk.blocks)).sum()
    }

    pub(super) fn counts_all(&self) -> bool {
        self.counted.is_none()
    }

    #[inline]
    pub(super) fn counts(&self, position: u64) -> bool {
        self.counted.as_ref().is_none_or(|counted| counted.0.contains(position as usize))
    }
}

/// A direct-mapped table with as many lines as all the caches together, which tells roughly what they hold.
pub(crate) struct RecentLines(Vec<u32>);

impl RecentLines {
    const MOST_LINES: u64 = 1 << 22;

    pub fn new(model: &Model) -> Self {
        let lines: u64 = model.caches().map(|(_, cache)| cache.size / u64::from(cache.line)).sum();
        Self(vec![0; lines.min(Self::MOST_LINES).next_power_of_two() as usize])
    }

    /// Whether the line was there already.
    #[inline]
    pub fn touch(&mut self, line: u64) -> bool {
        /// Odd, and about 2³² over the golden ratio. It keeps regions that lie far apart out of each other's slots.
        const SCATTER: u64 = 0x9e37_79b9;

        let tag = line >> self.0.len().trailing_zeros();
        let slot = line.wrapping_add(tag.wrapping_mul(SCATTER)) as usize & (self.0.len() - 1);
        let entry = !(tag as u32);
        std::mem::replace(&mut self.0[slot], entry) == entry
    }
}

/// The allocation and release of the first blocks of each site, with their positions.
#[derive(Default)]
pub(super) struct HeapHistory {
    pub events: Vec<(u64, ProcessId, Event)>,
    allocations: FxHashMap<u64, u64>,
    live: FxHashSet<(ProcessId, u64)>,
}

impl HeapHistory {
    fn follow(&mut self, start: u64, run: &Run) {
        for placed in &run.events {
            let is_kept = match placed.event {
                Event::Allocate { address, site, .. } => {
                    let allocations = self.allocations.entry(site).or_default();
                    *allocations += 1;
                    let is_early = *allocations <= Survey::BLOCKS_OF_A_SITE;
                    self.live.extend(is_early.then_some((run.process, address)));
                    is_early
                }
                Event::Free { address } => self.live.remove(&(run.process, address)),
                Event::Spawn { .. } => true,
                _ => false,
            };
            if is_kept {
                self.events.push((start + u64::from(placed.position), run.process, placed.event.clone()));
            }
        }
    }
}
