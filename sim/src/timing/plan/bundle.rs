//! Bundles: the pieces from a branch's target up to the next taken branch, or as many of them as fit.
//!
//! The core dispatches, retires and charges a bundle as one. That, with what a bundle remembers of its delivery, about
//! halves the time of a replay.

use std::ops::{Index, IndexMut, Range};

use alignsim_traces::BlockId;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::dataflow::{Action, Operation};
use super::ports::{GROUPS, PortLoad, Pressure};
use super::{Departure, Piece, PieceId, Pieces};
use crate::Program;
use crate::timing::clock::CYCLE;
use crate::timing::decode::Decoded;
use crate::timing::decode::operands::{NOWHERE, Slot};
use crate::timing::memo::{Lookup, Memos};
use crate::timing::uop_cache::UopCache;

/// The most pieces, and issue slots, in a bundle.
pub const PIECES: usize = 4;
const SLOTS: u8 = 32;

/// A bundle's place in [`Bundles`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BundleId(u32);

impl BundleId {
    /// No bundle.
    pub const NONE: Self = Self(0);

    /// The bundle in which a block that [continues](Bundle::continues) goes on.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// Its part of [`Bundles::operations`].
    pub operations: Range<u32>,
    /// Its pieces' places in the µop cache's table. The last one is repeated to fill up.
    pub entries: [u32; PIECES],
    pub pieces: u8,
    /// A bit for each piece that the one before it runs into.
    run_into: u8,
    /// How many blocks it has after its first.
    pub later_blocks: u8,
    pub lookup: Lookup,
    pub memos: Memos,
    /// The low bits of the address after it, which tell one branch from another.
    pub end: u32,
    pub last_piece: PieceId,
    pub ports: PortLoad,
    pub slots: u8,
    /// What the branch that ends it waits for.
    pub resolver: Slot,
    pub departure: Departure,
    /// Whether its last block goes on, in the next bundle of the table.
    pub continues: bool,
    /// Whether it has operations and ports yet. Many a bundle only ever grows into a longer one.
    pub is_compiled: bool,
    /// The last block that followed it without a branch, and what the two make: [`BundleId::NONE`] if they do not fit.
    link: Option<(BlockId, BundleId)>,
}

impl Bundle {
    /// The µop cache's number for the piece before the one at `place`, if fetch runs from it into that one.
    #[inline]
    pub fn entry_before(&self, place: usize) -> Option<u32> {
        (self.run_into >> place & 1 == 1).then(|| self.entries[place - 1])
    }
}

/// What is seldom needed of a bundle.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pieces: [PieceId; PIECES],
    count: u8,
    /// The instruction with the most work for each group of [`Bundle::ports`].
    pub heaviest: [u32; GROUPS],
}

impl Contents {
    pub fn pieces(&self) -> &[PieceId] {
        &self.pieces[..usize::from(self.count)]
    }
}

/// The bundles that have run. Their order depends on the run; nothing that they say does.
#[derive(Clone, Debug)]
pub struct Bundles {
    pub pieces: Pieces,
    all: Vec<Bundle>,
    contents: Vec<Contents>,
    pub operations: Vec<Operation>,
    /// The bundle that starts with each block.
    first: Vec<BundleId>,
    longer: FxHashMap<(BundleId, BlockId), BundleId>,
}

/// What planning needs.
pub struct Sources<'a> {
    pub decoded: &'a Decoded,
    pub program: &'a Program,
    pub cache: &'a mut UopCache,
}

impl Index<BundleId> for Bundles {
    type Output = Bundle;

    #[inline(always)]
    fn index(&self, id: BundleId) -> &Bundle {
        &self.all[id.index()]
    }
}

impl IndexMut<BundleId> for Bundles {
    #[inline(always)]
    fn index_mut(&mut self, id: BundleId) -> &mut Bundle {
        &mut self.all[id.index()]
    }
}

impl Bundles {
    pub fn new(program: &Program) -> Self {
        Self {
            pieces: Pieces::new(program),
            all: vec![Bundle::default()],
            contents: vec![Contents::default()],
            operations: Vec::new(),
            first: vec![BundleId::NONE; program.blocks.len()],
            longer: FxHashMap::default(),
        }
    }

    /// The bundle that starts with `block`.
    #[inline(always)]
    pub fn starting(&mut self, block: BlockId, sources: &mut Sources) -> BundleId {
        match self.first[block.index()] {
            BundleId::NONE => self.start(block, sources),
            known => known,
        }
    }

    /// The bundle that has `block` after the pieces of `bundle`, or [`BundleId::NONE`] if they do not fit in one.
    #[inline(always)]
    pub fn extended(&mut self, bundle: BundleId, block: BlockId, sources: &mut Sources) -> BundleId {
        match self.all[bundle.index()].link {
            Some((next, longer)) if next == block => longer,
            _ => self.extend(bundle, block, sources),
        }
    }

    #[cold]
    fn start(&mut self, block: BlockId, sources: &mut Sources) -> BundleId {
        let first = BundleId(self.all.len() as u32);
        let mut contents = Contents::default();
        for piece in self.pieces_of(block, sources) {
            if !self.add(&mut contents, piece) {
                self.push(std::mem::take(&mut contents));
                self.add(&mut contents, piece);
            }
        }
        self.push(contents);
        self.first[block.index()] = first;
        first
    }

    #[cold]
    fn extend(&mut self, bundle: BundleId, block: BlockId, sources: &mut Sources) -> BundleId {
        let longer = self.longer.get(&(bundle, block)).copied().unwrap_or_else(|| {
            let mut contents = self.contents[bundle.index()].clone();
            let mut pieces = self.pieces_of(block, sources);
            if pieces.all(|piece| self.add(&mut contents, piece)) { self.push(contents) } else { BundleId::NONE }
        });
        // Only code that was replaced, or a signal, gives a bundle a second successor.
        if let Some((other, its_longer)) = self.all[bundle.index()].link.replace((block, longer)) {
            self.longer.insert((bundle, other), its_longer);
        }
        longer
    }

    pub fn pieces_of(
        &mut self,
        block: BlockId,
        sources: &mut Sources,
    ) -> impl Iterator<Item = PieceId> + Clone + use<> {
        self.pieces.of(sources.decoded, sources.program, sources.cache, block).map(PieceId)
    }

    pub fn piece(&self, id: PieceId) -> &Piece {
        &self.pieces.all[id.0 as usize]
    }

    pub fn contents(&self, id: BundleId) -> &Contents {
        &self.contents[id.index()]
    }

    fn slots(&self, contents: &Contents) -> u8 {
        contents.pieces().iter().map(|&piece| self.piece(piece).slots).sum()
    }

    /// Adds a piece if it fits.
    pub fn add(&self, contents: &mut Contents, piece: PieceId) -> bool {
        let fits = contents.pieces().len() < PIECES && self.slots(contents) + self.piece(piece).slots <= SLOTS;
        if fits {
            contents.pieces[usize::from(contents.count)..].fill(piece);
            contents.count += 1;
        }
        fits
    }

    /// Makes a bundle, and returns its number.
    pub fn push(&mut self, contents: Contents) -> BundleId {
        let last_piece = contents.pieces[PIECES - 1];
        let last = self.piece(last_piece);
        let neighbours = contents.pieces().iter().map(|&piece| self.piece(piece)).tuple_windows::<(_, _)>();
        self.all.push(Bundle {
            pieces: contents.count,
            run_into: (1..)
                .zip(neighbours.clone())
                .map(|(place, (one, next))| u8::from(one.runs_into(next)) << place)
                .sum(),
            later_blocks: neighbours.map(|(one, _)| u8::from(one.ends_block)).sum(),
            entries: contents.pieces.map(|piece| self.piece(piece).entry),
            end: last.addresses.end as u32,
            last_piece,
            slots: self.slots(&contents),
            resolver: last.resolver,
            departure: last.departure,
            continues: !last.ends_block,
            ..Bundle::default()
        });
        self.contents.push(contents);
        BundleId(self.all.len() as u32 - 1)
    }

    /// Joins the operations and the port work of a bundle's pieces.
    #[cold]
    pub fn compile(&mut self, id: BundleId, decoded: &Decoded) {
        let bundle = &mut self.all[id.index()];
        let contents = &mut self.contents[id.index()];
        let first = self.operations.len();
        let mut pressure = Pressure::new(decoded);
        let mut overwritten = [false; 256];
        overwritten[usize::from(NOWHERE)] = true;
        for piece in contents.pieces().iter().rev().map(|&piece| &self.pieces.all[piece.0 as usize]) {
            pressure.add(&self.pieces.work[piece.work.start as usize..piece.work.end as usize]);
            for operation in
                self.pieces.operations[piece.operations.start as usize..piece.operations.end as usize].iter().rev()
            {
                // A comparison for a branch that was predicted ends a cycle after its sources, and nothing waits for it.
                let is_dead = operation.results.iter().all(|&result| overwritten[usize::from(result)]);
                if operation.action == Action::Compute && is_dead && i64::from(operation.latency) <= CYCLE {
                    continue;
                }
                if operation.action == Action::Compute {
                    operation.results.iter().for_each(|&result| overwritten[usize::from(result)] = true);
                }
                operation.sources.iter().for_each(|&source| overwritten[usize::from(source)] = false);
                self.operations.push(*operation);
            }
        }
        self.operations[first..].reverse();
        (bundle.ports, contents.heaviest) = pressure.busiest(bundle.departure.closes_loop);
        bundle.operations = first as u32..self.operations.len() as u32;
        bundle.is_compiled = true;
    }
}
