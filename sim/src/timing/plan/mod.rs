//! Blocks as the hot loop wants them. Each is planned when it first runs, since a sampled sweep runs few.
//!
//! A block is cut into pieces for the front end. Pieces that run one after another are joined into bundles for the core.

pub(super) mod bundle;
pub(super) mod dataflow;
mod decoders;
pub(super) mod ports;

use std::ops::Range;

use alignsim_models::pipeline::MemoryOperands;
use alignsim_traces::{BlockId, Exit};

use self::dataflow::{Dataflow, Operation};
use self::decoders::DecodeCost;
use self::ports::Work;
use super::clock::Ticks;
use super::decode::Decoded;
use super::decode::form::{Form, StackUse};
use super::decode::operands::Slot;
use super::delivery::{Demand, Ending, PIECE_SLOTS};
use super::uop_cache::{Footprint, UopCache};
use crate::{PlacedBlock, PlacedInstruction, Program};

/// A piece's place in [`Pieces`]. The default is an empty piece.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PieceId(u32);

/// Instructions of one block that start in one fetch window.
#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    pub addresses: Range<u64>,
    /// Its parts of [`Program::instructions`], [`Pieces::operations`] and [`Pieces::work`].
    pub instructions: Range<u32>,
    operations: Range<u32>,
    work: Range<u32>,
    /// Its place in the µop cache's table.
    pub entry: u32,
    pub demand: Demand,
    pub decoding: DecodeCost,
    pub microcode: Ticks,
    pub slots: u8,
    pub unsupported: u8,
    /// What the branch that ends it waits for.
    resolver: Slot,
    pub ends_block: bool,
    pub ends_in_branch: bool,
    departure: Departure,
    /// How many fetch windows it is the last to use, if fetch runs on and if it goes elsewhere.
    pub windows_left: [u8; 2],
    /// Whether a loop that holds it cannot run from the loop buffer.
    pub bars_loop_buffer: bool,
    /// Whether the byte after it lies in the fetch window where it starts.
    ends_inside: bool,
}

impl Piece {
    /// Whether `next` follows it in its fetch window.
    pub fn runs_into(&self, next: &Self) -> bool {
        self.ends_inside && self.addresses.end == next.addresses.start
    }
}

/// What prediction needs to know of the branch that ends a block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Departure {
    /// Whether it is a direct jump back; and whether a call, a return or an indirect jump.
    pub closes_loop: bool,
    pub calls: bool,
    pub returns: bool,
    pub is_indirect: bool,
    /// The cycles that it adds to the BTB's.
    pub bubbles: u8,
}

impl Departure {
    fn new(decoded: &Decoded, exit: Exit, end: u64) -> Self {
        let calls = matches!(exit, Exit::Call(_) | Exit::IndirectCall | Exit::IndirectJump | Exit::Return);
        let has_bubbles = calls && (exit != Exit::IndirectJump || decoded.additions.frontend.indirect_jump_bubbles);
        Self {
            closes_loop: matches!(exit, Exit::Conditional(target) | Exit::Jump(target) if target < end),
            calls,
            returns: exit == Exit::Return,
            is_indirect: matches!(exit, Exit::IndirectCall | Exit::IndirectJump),
            bubbles: if has_bubbles { decoded.frontend.call_bubbles as u8 } else { 0 },
        }
    }
}

/// The pieces of the blocks that have run. Their order depends on the run; nothing that they say does.
#[derive(Clone, Debug)]
pub(super) struct Pieces {
    /// The pieces of each block; none until it is planned.
    of_block: Vec<(u32, u32)>,
    pub all: Vec<Piece>,
    operations: Vec<Operation>,
    work: Vec<Work>,
    /// The issue slots of each planned instruction of the program.
    pub slots: Vec<u8>,
}

/// One instruction, or a fused pair.
#[derive(Clone, Copy)]
struct Unit<'a> {
    index: u32,
    form: &'a Form,
    /// The branch that it is fused with.
    branch: Option<&'a Form>,
    address: u64,
    /// Whether a µop that updates the stack pointer goes before it.
    syncs_stack: bool,
}

impl Unit<'_> {
    fn slots(&self) -> u8 {
        self.form.slots + u8::from(self.syncs_stack)
    }

    fn end(&self) -> u32 {
        self.index + 1 + u32::from(self.branch.is_some())
    }
}

impl Pieces {
    pub fn new(program: &Program) -> Self {
        Self {
            of_block: vec![(0, 0); program.blocks.len()],
            all: vec![Piece::default()],
            operations: Vec::new(),
            work: Vec::new(),
            slots: vec![0; program.instructions.len()],
        }
    }

    /// The pieces of a block: one at least.
    fn of(&mut self, decoded: &Decoded, program: &Program, cache: &mut UopCache, id: BlockId) -> Range<u32> {
        if self.of_block[id.index()].0 == 0 {
            let first = self.all.len() as u32;
            self.plan(decoded, program, cache, program.block(id));
            self.of_block[id.index()] = (first, self.all.len() as u32);
        }
        self.of_block[id.index()].0..self.of_block[id.index()].1
    }

    fn plan(&mut self, decoded: &Decoded, program: &Program, cache: &mut UopCache, block: &PlacedBlock) {
        let all_units = units(decoded, program, block);
        let all_costs = decoders::costs(decoded, program, block, &all_units);
        let (mut rest, mut rest_costs) = (all_units.as_slice(), all_costs.as_slice());
        let mut dataflow = Dataflow::new(program.accesses_of(block));
        loop {
            let (units, costs);
            (units, rest) = rest.split_at(piece_length(rest, decoded.frontend.window.into()));
            (costs, rest_costs) = rest_costs.split_at(units.len());
            let (first_operation, first_work) = (self.operations.len() as u32, self.work.len() as u32);
            for unit in units {
                self.slots[unit.index as usize] = unit.slots();
                let accesses = dataflow.add(unit.index, unit.form, unit.branch.is_some(), &mut self.operations);
                ports::add_work(decoded, unit, accesses, &mut self.work);
            }
            if rest.is_empty() {
                dataflow.finish(&mut self.operations);
            }
            let start = units.first().map_or(block.address, |unit| unit.address);
            let addresses = start..rest.first().map_or(block.end, |unit| unit.address);
            let ending = ending(decoded, block, units, &addresses);
            let microcode = units.iter().map(|unit| Ticks::from(unit.form.microcode)).sum();
            let footprint = footprint(decoded, program, units, start);
            self.all.push(Piece {
                instructions: units.first().map_or(0, |unit| unit.index)..units.last().map_or(0, Unit::end),
                operations: first_operation..self.operations.len() as u32,
                work: first_work..self.work.len() as u32,
                entry: cache.register(&addresses, footprint),
                demand: Demand::new(cache_slots(decoded, units), ending),
                decoding: costs.iter().copied().sum(),
                microcode,
                slots: units.iter().map(Unit::slots).sum(),
                unsupported: units.iter().filter(|unit| unit.form.is_unsupported).count() as u8,
                resolver: dataflow.resolver(),
                ends_block: rest.is_empty(),
                ends_in_branch: footprint.ends_in_branch,
                departure: Departure::new(decoded, block.exit, block.end),
                windows_left: match ending {
                    Ending::Straddles => [1, 2],
                    Ending::AtBoundary => [1, 1],
                    Ending::Inside | Ending::NearTarget => [0, 1],
                },
                bars_loop_buffer: microcode > 0 || units.iter().any(|unit| unit.form.stack == StackUse::Implicit),
                ends_inside: (addresses.start ^ addresses.end) < decoded.frontend.window.into(),
                addresses,
            });
            if rest.is_empty() {
                return;
            }
        }
    }
}

/// How many of `units` make the next piece.
fn piece_length(units: &[Unit], window: u64) -> usize {
    let (mut slots, mut cached) = (0, 0);
    let fits = |unit: &&Unit| {
        (slots, cached) = (slots + unit.slots(), cached + unit.form.cache_slots);
        (unit.address ^ units[0].address) < window && slots.max(cached) <= PIECE_SLOTS
    };
    units.iter().take_while(fits).count()
}

fn units<'a>(decoded: &'a Decoded, program: &Program, block: &PlacedBlock) -> Vec<Unit<'a>> {
    let has_stack_engine_uops = decoded.core.memory_operands == MemoryOperands::MicroFused;
    let mut instructions = program.instructions_of(block).iter().zip(block.instructions.clone()).peekable();
    let (mut units, mut stack_is_stale) = (Vec::with_capacity(block.instructions.len()), false);
    while let Some((instruction, index)) = instructions.next() {
        let form = decoded.form(instruction);
        let branch =
            instructions.next_if(|(next, _)| decoded.fuses(instruction, next)).map(|(next, _)| decoded.form(next));
        let syncs_stack = form.stack == StackUse::Explicit && std::mem::take(&mut stack_is_stale);
        stack_is_stale |= has_stack_engine_uops && form.stack == StackUse::Implicit;
        units.push(Unit { index, form, branch, address: instruction.address, syncs_stack });
    }
    units
}

fn ending(decoded: &Decoded, block: &PlacedBlock, units: &[Unit], addresses: &Range<u64>) -> Ending {
    let Range { start, end } = *addresses;
    let window = u64::from(decoded.frontend.window);
    let region = decoded.frontend.uop_cache.as_ref().map_or(window, |cache| cache.region.into());
    let Some(last) = units.last().map(|unit| unit.address) else { return Ending::Inside };
    let is_near = |target| end == block.end && target / window == start / window && target / region != last / region;
    match block.exit {
        _ if end.wrapping_sub(1) / window != start / window => Ending::Straddles,
        _ if end % window == 0 => Ending::AtBoundary,
        Exit::Conditional(target) | Exit::Jump(target) if is_near(target) => Ending::NearTarget,
        _ => Ending::Inside,
    }
}

/// The slots that delivering the units from the µop cache takes.
fn cache_slots(decoded: &Decoded, units: &[Unit]) -> u8 {
    let slots = units.iter().map(|unit| unit.form.cache_slots).sum();
    let constants: u8 = units.iter().map(|unit| unit.form.constants + u8::from(unit.branch.is_some())).sum();
    let is_limited = decoded.frontend.uop_cache.as_ref().is_some_and(|cache| cache.limits_constants);
    if is_limited { constants.clamp(slots, PIECE_SLOTS) } else { slots }
}

/// The room that the piece needs in the µop cache.
fn footprint(decoded: &Decoded, program: &Program, units: &[Unit], start: u64) -> Footprint {
    let ends_in_branch = units.last().is_some_and(|unit| unit.form.is_branch || unit.branch.is_some());
    let mut footprint = Footprint { ends_in_branch, ..Footprint::default() };
    let Some(cache) = &decoded.frontend.uop_cache else { return footprint };
    let region = u64::from(cache.region);
    for unit in units {
        // An instruction from microcode has an entry to itself.
        let slots = if unit.form.microcode > 0 { cache.entry_uops as u8 } else { unit.form.cache_slots };
        footprint.slots[usize::from((unit.address ^ start) >= region)] += slots;
    }
    if let Some(unit) = units.last() {
        let at = |index: u32| -> &PlacedInstruction { &program.instructions[index as usize] };
        footprint.meets_jcc_erratum =
            decoded.meets_jcc_erratum(unit.branch.map(|_| at(unit.index)), at(unit.end() - 1));
    }
    footprint
}
