//! What the hit path needs to know about each block and access, packed small.

use std::sync::Arc;

use alignsim_models::hierarchy::Shape;
use alignsim_models::{CountingRules, Model, SplitRule};
use alignsim_traces::{AccessKind, Extent};

use super::fixed::directions;
use crate::{PlacedAccess, PlacedBlock, Program};

#[derive(Debug)]
pub(super) struct Footprints {
    pub program: Arc<Program>,
    pub shape: Shape,
    /// By block id.
    pub blocks: Vec<BlockFootprint>,
    /// Parallel to the program's accesses.
    pub accesses: Vec<AccessFootprint>,
}

/// How many of a block's accesses its footprint repeats.
pub(super) const LEADING: usize = 8;

#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
pub(super) struct BlockFootprint {
    pub first_line: u64,
    pub first_access: u32,
    pub accesses: u16,
    pub lines: u16,
    /// Its first accesses, which for most blocks are all.
    pub leading: [AccessFootprint; LEADING],
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AccessFootprint {
    /// It stays in its line if it starts below this offset. 0 keeps it off the hit path.
    pub room: u8,
    pub writes: bool,
}

/// No address has this line, so a block that claims to start there is kept off the hit path.
const NO_LINE: u64 = 1 << 63;

/// From the first byte of an access to the last that the model looks at.
#[inline]
pub(super) fn reach(size: u16, rules: &CountingRules) -> u32 {
    if rules.split == SplitRule::FirstLine { 0 } else { size.saturating_sub(1).into() }
}

impl Footprints {
    pub fn new(program: &Arc<Program>, model: &Model) -> Self {
        let (shape, rules) = (Shape::of(model), &model.counting);
        let of_access = |access: &PlacedAccess| {
            let is_plain = access.extent == Extent::Whole && access.kind != AccessKind::Prefetch;
            let room = if is_plain { model.l1d.line.saturating_sub(reach(access.size, rules)) } else { 0 };
            AccessFootprint { room: room.try_into().unwrap_or(u8::MAX), writes: directions(access.kind, rules).1 }
        };
        let accesses: Vec<_> = program.accesses.iter().map(of_access).collect();
        let of_block = |block: &PlacedBlock| {
            let first_line = block.address >> shape.code_bits;
            let lines = program.instructions_of(block).last().map_or(Some(0), |last| {
                let last_byte = last.address.checked_add(reach(last.length.into(), rules).into())?;
                u16::try_from((last_byte >> shape.code_bits).checked_sub(first_line)? + 1).ok()
            });
            let (first_line, lines) = lines.map_or((NO_LINE, 1), |lines| (first_line, lines));
            let own = &accesses[block.accesses.start as usize..block.accesses.end as usize];
            BlockFootprint {
                first_line,
                first_access: block.accesses.start,
                accesses: block.accesses.len() as u16,
                lines,
                leading: std::array::from_fn(|index| own.get(index).copied().unwrap_or_default()),
            }
        };
        Self { program: program.clone(), shape, blocks: program.blocks.iter().map(of_block).collect(), accesses }
    }
}
