//! What the caches held as a window began, for only the lines that it touches.
//!
//! A replay under the recorded layout shows where each of those lines was first found. Under another layout, the line
//! that holds the same bytes is put there. So a checkpoint follows code and data as they move, and is small.

use std::collections::hash_map::Entry;
use std::ops::Range;

use alignsim_models::Model;
use alignsim_models::hierarchy::{Shape, Side};
use alignsim_traces::{BlockId, Extent};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counting::{DataMiss, Level, Memory, Misses, Translation, Whereabouts};
use crate::{PlacedAccess, Program, Run};

/// Heap blocks and stacks move by multiples of this, so the bytes of one such grain stay in one line.
const GRAIN: u64 = 16;
/// The most lines that are followed for one `rep` instruction.
const MOST_REPEATED_LINES: u64 = 1024;

/// The first use of a grain of data.
struct Use {
    /// Which of the window's accesses it is, and where that was recorded.
    access: u32,
    recorded: u64,
    /// From there to the grain.
    offset: i32,
    found: Whereabouts,
}

pub(super) struct Checkpoint {
    shape: Shape,
    /// By recorded line.
    code: FxHashMap<u64, Whereabouts>,
    data: Vec<Use>,
    /// How many accesses the window has.
    accesses: usize,
}

/// Where the lines and pages of one side were found when they were first asked for.
struct FirstFinds {
    line_bits: u32,
    page_bits: u32,
    lines: FxHashMap<u64, Whereabouts>,
    pages: FxHashMap<u64, Translation>,
}

impl FirstFinds {
    fn new(line_bits: u32, model: &Model) -> Self {
        let page_bits = model.memory.page_size.ilog2();
        Self { line_bits, page_bits, lines: FxHashMap::default(), pages: FxHashMap::default() }
    }

    /// Where the line of `address` was first found, given where it is `now`.
    fn note(&mut self, address: u64, now: Whereabouts) -> Whereabouts {
        match self.lines.entry(address >> self.line_bits) {
            Entry::Occupied(first) => *first.get(),
            Entry::Vacant(first) => {
                let translation = *self.pages.entry(address >> self.page_bits).or_insert(now.translation);
                *first.insert(Whereabouts { translation, ..now })
            }
        }
    }
}

impl Checkpoint {
    /// That of the blocks at some `positions` in a run of the recorded program, which had these misses.
    pub fn new(model: &Model, program: &Program, run: &Run, positions: Range<usize>, misses: &Misses) -> Self {
        let shape = Shape::of(model);
        let blocks = &run.blocks[positions.clone()];
        let mut code = FirstFinds::new(shape.code_bits, model);
        let earlier_fetches = misses.fetches.partition_point(|miss| (miss.position as usize) < positions.start);
        let mut fetches = &misses.fetches[earlier_fetches..];
        for (position, &id) in (positions.start as u32..).zip(blocks) {
            let own = fetches.split_off(..fetches.partition_point(|miss| miss.position <= position));
            let found = own.unwrap_or_default().iter().map(|miss| Whereabouts::new(miss.level, miss.translation));
            let found = found.max().unwrap_or_default();
            let block = program.block(id);
            lines_of(block.address, block.end, shape.code_bits).for_each(|address| _ = code.note(address, found));
        }

        let mut finds = FirstFinds::new(shape.data_bits, model);
        let mut grains = FxHashSet::default();
        let mut data = Vec::new();
        let earlier = accesses_of(program, &run.blocks[..positions.start]);
        let first = earlier.clone().count();
        let mut later_misses = &misses.data[misses.data.partition_point(|miss| (miss.access as usize) < first)..];
        let mut amounts = run.amounts[earlier.filter(|own| own.extent != Extent::Whole).count()..].iter().copied();
        for ((access, placed), &recorded) in (0..).zip(accesses_of(program, blocks)).zip(&run.addresses[first..]) {
            let count = later_misses.iter().take_while(|miss| miss.access <= first as u32 + access).count();
            let own_misses = later_misses.split_off(..count).unwrap_or_default();
            let amount = if placed.extent == Extent::Whole { 1 } else { amounts.next().unwrap_or(0) };
            let offsets = offsets(placed, amount, shape.data_bits);
            let now = source(own_misses, offsets.clone().count());
            for offset in offsets {
                let address = recorded.wrapping_add_signed(offset.into());
                if grains.insert(address / GRAIN) {
                    data.push(Use { access, recorded, offset, found: finds.note(address, now) });
                }
            }
        }
        Self { shape, code: code.lines, data, accesses: accesses_of(program, blocks).count() }
    }

    /// Gets the caches ready for the window, whose `runs` are of the placed `program`.
    pub fn restore(&self, memory: &mut Memory, program: &Program, runs: [&Run; 2]) {
        let mut lines = Vec::new();
        let mut has_run = vec![false; program.blocks.len()];
        let mut is_listed = FxHashSet::default();
        for &id in runs.iter().flat_map(|run| &run.blocks) {
            if std::mem::replace(&mut has_run[id.index()], true) {
                continue;
            }
            let block = program.block(id);
            let Some(first) = program.instructions_of(block).first() else { continue };
            for address in lines_of(block.address, block.end, self.shape.code_bits) {
                if is_listed.insert(address >> self.shape.code_bits) {
                    let origin = first.origin.wrapping_add(address - block.address);
                    let found = self.code.get(&(origin >> self.shape.code_bits)).copied().unwrap_or_default();
                    lines.push((Side::Code, address, found));
                }
            }
        }

        is_listed.clear();
        let [first, second] = runs.map(|run| &run.addresses);
        // Where a placement drops accesses, the others cannot be told by their numbers.
        let has_all = first.len() + second.len() == self.accesses;
        for &Use { access, recorded, offset, found } in &self.data {
            let access = access as usize;
            let placed = || first.get(access).copied().unwrap_or_else(|| second[access - first.len()]);
            let address = if has_all { placed() } else { recorded }.wrapping_add_signed(offset.into());
            if is_listed.insert(address >> self.shape.data_bits) {
                lines.push((Side::Data, address, found));
            }
        }
        memory.restore(runs[0], &lines);
    }
}

fn accesses_of<'a>(program: &'a Program, blocks: &'a [BlockId]) -> impl Iterator<Item = &'a PlacedAccess> + Clone {
    blocks.iter().flat_map(|&id| program.accesses_of(program.block(id)))
}

/// The first byte of some code in each of its lines.
fn lines_of(start: u64, end: u64, line_bits: u32) -> impl Iterator<Item = u64> {
    (start >> line_bits..end.div_ceil(1 << line_bits)).map(move |line| (line << line_bits).max(start))
}

/// From an access's address to a byte in each of its lines, and to its last.
fn offsets(access: &PlacedAccess, amount: u64, line_bits: u32) -> impl Iterator<Item = i32> + Clone {
    let is_repeated = matches!(access.extent, Extent::Repeated { .. });
    let passes = if is_repeated { amount as i64 } else { 1 };
    let bytes = passes.unsigned_abs().saturating_mul(access.size.into());
    let bytes = bytes.min(MOST_REPEATED_LINES << line_bits).min(i32::MAX as u64) as i32;
    let direction = passes.signum() as i32;
    (0..bytes).step_by(1 << line_bits).chain((bytes > 0).then(|| bytes - 1)).map(move |offset| direction * offset)
}

/// Where most of the lines of an access came from. A line that was prefetched came from where the prefetcher found it.
fn source(misses: &[DataMiss], places: usize) -> Whereabouts {
    let Some(miss) = misses.get(misses.len() / 2).filter(|_| 2 * misses.len() + 1 >= places) else {
        return Whereabouts::default();
    };
    let level = if miss.wrong_way { Level::L1 } else { miss.prefetch.map_or(miss.level, |prefetch| prefetch.from) };
    Whereabouts::new(level, miss.translation)
}
