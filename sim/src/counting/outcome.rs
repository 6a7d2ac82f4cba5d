//! What the counting stages tell the timing stage and the analyses. The default of each outcome is a hit that costs nothing.

pub use alignsim_models::branch::BranchOutcome;
pub use alignsim_models::hierarchy::{CacheId, Level, Prefetch, Translation};

use crate::Site;

/// An instruction fetch that missed the first-level cache or TLB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchMiss {
    /// The index into the run's blocks.
    pub position: u32,
    /// The first instruction to need the line.
    pub instruction: u32,
    /// Where the line was found.
    pub level: Level,
    /// Where the page was found.
    pub translation: Translation,
}

/// A data access that was not a plain hit in the first-level cache and TLB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataMiss {
    /// The index into the run's addresses. An access over several lines may have a miss for each.
    pub access: u32,
    /// Where the line was found.
    pub level: Level,
    /// Where the page was found.
    pub translation: Translation,
    /// Whether the line was in the first level but the way predictor missed it.
    pub wrong_way: bool,
    /// The prefetch that put the line where it was found, if this is its first use.
    pub prefetch: Option<Prefetch>,
}

/// Where a line was found, and its page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Whereabouts {
    pub level: Level,
    pub translation: Translation,
}

impl Whereabouts {
    pub fn new(level: Level, translation: Translation) -> Self {
        Self { level, translation }
    }
}

/// The exceptions among a run's fetches and data accesses, each in order. Everything else hit.
#[derive(Clone, Debug, Default)]
pub struct Misses {
    /// Instruction fetches.
    pub fetches: Vec<FetchMiss>,
    /// Data accesses.
    pub data: Vec<DataMiss>,
}

/// A line that made room for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// The fetch or access that set it off.
    pub site: Site,
    /// The cache that it left.
    pub cache: CacheId,
    /// Its first byte.
    pub victim: u64,
    /// The first byte of the line that took its place.
    pub newcomer: u64,
}
