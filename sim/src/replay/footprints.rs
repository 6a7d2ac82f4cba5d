//! The lines that the chunks between a sample's windows touch.
//!
//! Large caches remember far more than any warm-up covers. So they are given these lines, which cost a tenth of a
//! replay to find. While a program touches nothing new, the chunks are not even read.

use std::collections::VecDeque;

use alignsim_models::hierarchy::Side;
use alignsim_traces::{Trace, TraceError};
use rayon::prelude::*;

use super::{Leg, Role};
use crate::placement::{Feed, Recorded, RunBuilder};
use crate::windows::RecentLines;
use crate::{Cpu, Placement, Program, Run};

/// Lines and blocks that a chunk touched lately are not listed again. This many fit the host's first-level cache.
const FILTER_LINES: usize = 2048;
const FILTER_BLOCKS: usize = 8192;
const LINE_BITS: u32 = 6;
/// So many chunks are read at once, by at most so many threads.
const CHUNKS_AT_ONCE: usize = 16;
const MOST_READERS: usize = 8;
/// With one new line in more instructions than this, leaving chunks out costs the caches next to nothing.
const SETTLED_INSTRUCTIONS: u64 = 25_000;

/// The lines that a run touches, about in order.
pub(crate) type Footprint = Vec<Line>;

/// A line of code or data. Its number has the side below it, since footprints take much of a sample's memory.
#[derive(Clone, Copy)]
pub(crate) struct Line(u64);

impl Line {
    fn new(side: Side, number: u64) -> Self {
        Self(number << 1 | u64::from(side == Side::Code))
    }

    fn number(self) -> u64 {
        self.0 >> 1
    }

    /// Its side, and its first byte.
    pub fn place(self) -> (Side, u64) {
        (if self.0 & 1 == 1 { Side::Code } else { Side::Data }, self.number() << LINE_BITS)
    }
}

pub(super) struct Footprints<'a> {
    trace: &'a Trace,
    placement: &'a Placement,
    recent: RecentLines,
    is_settled: bool,
    /// The chunks that are wanted for their footprints alone, and are yet to be read.
    unread: VecDeque<usize>,
    ready: Vec<(usize, Footprint)>,
    /// The chunks that come just before a window, by rising index.
    leading: Vec<usize>,
    /// One for each thread that reads.
    readers: Vec<Reader<'a>>,
}

struct Reader<'a> {
    feed: Feed<'a>,
    builder: RunBuilder<'a>,
    recorded: Recorded,
    run: Run,
}

impl<'a> Reader<'a> {
    fn new(trace: &'a Trace, placement: &'a Placement) -> Self {
        let builder = RunBuilder::new(trace, placement);
        Self { feed: Feed::new(trace, false), builder, recorded: Recorded::default(), run: Run::default() }
    }

    fn read(&mut self, chunk: usize) -> Result<&Run, TraceError> {
        self.feed.read(chunk, &mut self.recorded)?;
        self.recorded.forget_predecessor();
        self.builder.build_unmoved(&self.recorded, &mut self.run)?;
        Ok(&self.run)
    }
}

impl<'a> Footprints<'a> {
    /// There are none unless some of `legs` lie between windows.
    pub fn new(trace: &'a Trace, placement: &'a Placement, cpus: &[Cpu], legs: &[Leg]) -> Option<Self> {
        legs.iter().find(|leg| matches!(leg.role, Role::Skimmed | Role::Passed))?;
        let recent = RecentLines::new(cpus.first()?.model());
        let is_leading =
            |pair: &&[Leg]| !pair[0].is_bystander() && pair[0].role < Role::Warming && pair[1].role == Role::Counted;
        let leading: Vec<_> = legs.windows(2).filter(is_leading).map(|pair| pair[0].chunk).collect();
        let skimmed = legs.iter().filter(|leg| leg.role == Role::Skimmed).map(|leg| leg.chunk);
        let unread = skimmed.filter(|chunk| leading.binary_search(chunk).is_err()).collect();
        Some(Self {
            trace,
            placement,
            recent,
            is_settled: false,
            unread,
            ready: Vec::new(),
            leading,
            readers: Vec::new(),
        })
    }

    /// While new lines keep coming, the chunk before a window gets the prefetchers going too.
    pub fn promote(&self, leg: Leg) -> Leg {
        let warms = !self.is_settled && self.leading.binary_search(&leg.chunk).is_ok();
        if warms { Leg { role: Role::Warming, ..leg } } else { leg }
    }

    /// That of a chunk which has been decoded anyway.
    pub fn of_run(&mut self, chunk: usize, run: &Run) -> Footprint {
        let footprint = footprint(self.placement.program(), run);
        self.note(chunk, &footprint);
        footprint
    }

    /// That of a chunk whose data lies where it was recorded; empty if it would tell the caches nothing.
    pub fn of_chunk(&mut self, chunk: usize) -> Result<Footprint, TraceError> {
        if let Some(place) = self.unread.iter().position(|&own| own == chunk) {
            if self.is_settled {
                self.unread.remove(place);
                return Ok(Footprint::new());
            }
            let neighbours = self.unread.range(place..).zip(chunk..).take_while(|&(&own, next)| own == next);
            let end = place + neighbours.take(CHUNKS_AT_ONCE).count();
            let chunks: Vec<usize> = self.unread.drain(place..end).collect();
            let footprints = self.read(&chunks)?;
            self.ready.extend(footprints);
        }
        let Some(place) = self.ready.iter().position(|(own, _)| *own == chunk) else { return Ok(Footprint::new()) };
        let (_, footprint) = self.ready.swap_remove(place);
        self.note(chunk, &footprint);
        Ok(footprint)
    }

    fn read(&mut self, chunks: &[usize]) -> Result<Vec<(usize, Footprint)>, TraceError> {
        let threads = rayon::current_num_threads().min(MOST_READERS);
        self.readers.resize_with(threads, || Reader::new(self.trace, self.placement));
        let program = self.placement.program();
        let read = |(chunks, reader): (&[usize], &mut Reader)| {
            chunks.iter().map(|&chunk| Ok((chunk, footprint(program, reader.read(chunk)?)))).collect::<Vec<_>>()
        };
        chunks.par_chunks(chunks.len().div_ceil(threads)).zip(&mut self.readers).flat_map_iter(read).collect()
    }

    fn note(&mut self, chunk: usize, footprint: &Footprint) {
        let new_lines = footprint.iter().filter(|line| !self.recent.touch(line.number())).count();
        self.is_settled = new_lines as u64 * SETTLED_INSTRUCTIONS < self.trace.chunks()[chunk].instructions;
    }
}

fn footprint(program: &Program, run: &Run) -> Footprint {
    let mut footprint = Footprint::new();
    let mut listed_lines = [u64::MAX; FILTER_LINES];
    let mut list = |side: Side, line: u64| {
        let listed = &mut listed_lines[line as usize % FILTER_LINES];
        if *listed != line {
            *listed = line;
            footprint.push(Line::new(side, line));
        }
    };
    let mut listed_blocks = [u32::MAX; FILTER_BLOCKS];
    for &id in &run.blocks {
        let listed = &mut listed_blocks[id.index() % FILTER_BLOCKS];
        if *listed != id.0 {
            *listed = id.0;
            let block = program.block(id);
            (block.address >> LINE_BITS..block.end.div_ceil(1 << LINE_BITS)).for_each(|line| list(Side::Code, line));
        }
    }
    run.addresses.iter().for_each(|address| list(Side::Data, address >> LINE_BITS));
    footprint
}
