//! A layout made concrete: a rewritten block table, and the means to turn recorded batches into runs of it.

mod builder;
mod data_map;
mod heap;
mod paths;
mod recipes;
mod relocation;
mod rewrite;
mod stack;

use std::sync::Arc;

use alignsim_traces::{ModuleId, Trace};

pub(crate) use self::builder::{Bookmark, Feed, Recorded, RunBuilder};
pub use self::data_map::{DataMap, HeapMove};
use self::recipes::Recipes;
pub use self::relocation::Relocation;
use self::rewrite::Routes;
use crate::Program;

/// Where every instruction and datum of one trace lies.
#[derive(Clone, Debug)]
pub struct Placement {
    program: Arc<Program>,
    /// `None` when each recorded block runs as the one placed block of the same id.
    routes: Option<Arc<Routes>>,
    recipes: Arc<Recipes>,
    data: DataMap,
    relocations: Vec<Relocation>,
}

/// Where one recorded instruction goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    /// Where branches to it land: `address`, unless bytes were inserted ahead of it.
    pub entry: u64,
    /// Its first byte.
    pub address: u64,
    /// Bytes added to its length.
    pub growth: u8,
    /// How control gets from the end of the instruction before it to `entry`, if they are apart.
    pub approach: Passage,
    /// How control gets from `entry` to `address`, if they are apart.
    pub lead: Passage,
    /// What becomes of it.
    pub fate: Fate,
}

/// How control crosses bytes that the recording does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// At no cost, as no real CPU could.
    Free,
    /// By executing NOPs.
    Nops,
    /// By a jump.
    Jump,
}

/// What becomes of a recorded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It runs as recorded.
    Kept,
    /// NOPs of its length run in its place.
    Nops,
    /// It does not run, and takes no room.
    Dropped,
}

impl Spot {
    /// The instruction as it was, at `address`.
    pub fn at(address: u64) -> Self {
        Self { entry: address, address, growth: 0, approach: Passage::Free, lead: Passage::Free, fate: Fate::Kept }
    }
}

impl Placement {
    /// Everything where it was recorded.
    pub fn recorded(trace: &Trace) -> Self {
        let recipes = Arc::new(Recipes::new(trace.blocks(), |_, _| true));
        Self {
            program: Arc::new(Program::new(trace.blocks())),
            routes: None,
            recipes,
            data: DataMap::default(),
            relocations: Vec::new(),
        }
    }

    /// Moves the code of the [`recorded`](Self::recorded) placement. `spot` is asked about each executed instruction
    /// and each branch target, by module and recorded address.
    pub fn with_code(&self, trace: &Trace, spot: impl Fn(Option<ModuleId>, u64) -> Spot) -> Self {
        let rewritten = rewrite::rewrite(&self.program, &spot);
        let recipes = if rewritten.drops_accesses {
            Arc::new(Recipes::new(trace.blocks(), |module, address| spot(module, address).fate == Fate::Kept))
        } else {
            self.recipes.clone()
        };
        let (program, routes) = (Arc::new(rewritten.program), rewritten.routes.map(Arc::new));
        Self { program, routes, recipes, data: self.data.clone(), relocations: self.relocations.clone() }
    }

    /// The same code, with data moved by `data` from where it was recorded.
    pub fn with_data(self, data: DataMap) -> Self {
        Self { data, ..self }
    }

    /// The same, with some bytes moved on from where its [`DataMap`] puts them. The relocations must not overlap.
    pub fn with_relocations(self, mut relocations: Vec<Relocation>) -> Self {
        relocations.sort_by_key(Relocation::start);
        Self { relocations, ..self }
    }

    /// The placed code.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub(crate) fn moves_data(&self) -> bool {
        !self.data.is_identity() || !self.relocations.is_empty()
    }

    /// How data has moved.
    pub fn data(&self) -> &DataMap {
        &self.data
    }
}
