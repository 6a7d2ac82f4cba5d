//! Which pieces the µop cache holds.
//!
//! A piece is known by its addresses. It shares an entry with the piece that fetch ran through just before it.
//! Replacement is second chance, which behaves much as LRU does and needs no search: large programs miss all the time.

use std::collections::VecDeque;
use std::ops::Range;

use alignsim_models::pipeline::UopCacheSpec;
use rustc_hash::FxHashMap;

use crate::timing::Cause;

/// The room that a piece needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// Slots in the region where it starts, and in the next.
    pub slots: [u8; 2],
    pub ends_in_branch: bool,
    pub meets_jcc_erratum: bool,
}

/// Whether a piece is in the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Residence {
    Present,
    /// It never will be, because of the JCC erratum or because its region needs too many entries.
    Erratum,
    Overflow,
    #[default]
    Absent,
}

impl Residence {
    /// Why a piece has to be decoded, if it does.
    pub fn obstacle(self) -> Option<Cause> {
        match self {
            Self::Present => None,
            Self::Erratum => Some(Cause::JccErratum),
            Self::Overflow => Some(Cause::UopCacheOverflow),
            Self::Absent => Some(Cause::UopCacheMiss),
        }
    }

    pub fn is_barred(self) -> bool {
        matches!(self, Self::Erratum | Self::Overflow)
    }
}

/// What every lookup touches.
#[derive(Clone, Copy, Debug, Default)]
struct Status {
    residence: Residence,
    /// Whether it was used since it last went to the back of its sets' queues.
    is_used: bool,
}

/// How full a region's entries are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Packing {
    region: u64,
    entries: u16,
    uops: u16,
    /// Slots used, and branches, in the last entry.
    fill: u16,
    branches: u16,
}

#[derive(Clone, Copy, Debug)]
struct Placement {
    footprint: Footprint,
    region: u64,
    /// Its region's set and the next, and the entries that it holds in each.
    sets: [u32; 2],
    entries: [u8; 2],
    /// How often it has been evicted, which tells its places in the queues from stale ones.
    evictions: u32,
    /// The packing before it and after it, as of its last fill, and whether that gave it a place.
    before: Packing,
    after: Packing,
    packed: Residence,
}

impl Placement {
    #[cold]
    fn pack(&mut self, spec: &UopCacheSpec, mut packing: Packing) {
        let Footprint { slots, ends_in_branch, meets_jcc_erratum } = self.footprint;
        self.before = packing;
        self.entries = [0; 2];
        let mut overflows = false;
        for half in 0..=usize::from(slots[1] > 0) {
            let region = self.region + half as u64;
            if packing.region != region {
                packing = Packing { region, ..Packing::default() };
            }
            self.entries[half] =
                packing.add(spec, slots[half].into(), ends_in_branch && (half == 1 || slots[1] == 0)) as u8;
            overflows |= u32::from(packing.entries) > spec.region_entries.unwrap_or(u32::MAX).min(spec.ways)
                || u32::from(packing.uops) > spec.region_uops.unwrap_or(u32::MAX);
        }
        self.after = packing;
        self.packed = match (meets_jcc_erratum, overflows) {
            (true, _) => Residence::Erratum,
            (_, true) => Residence::Overflow,
            _ => Residence::Present,
        };
    }
}

#[derive(Clone, Debug, Default)]
struct Set {
    /// The pieces that came here, oldest first, with their evictions at the time.
    queue: VecDeque<(u32, u32)>,
    used: u32,
}

#[derive(Clone, Debug)]
pub struct UopCache {
    spec: Option<UopCacheSpec>,
    known: FxHashMap<Range<u64>, u32>,
    statuses: Vec<Status>,
    placements: Vec<Placement>,
    sets: Vec<Set>,
    epoch: u32,
}

impl UopCache {
    pub fn new(spec: Option<&UopCacheSpec>) -> Self {
        let sets = vec![Set::default(); spec.map_or(0, |spec| spec.sets as usize)];
        Self {
            spec: spec.cloned(),
            known: FxHashMap::default(),
            statuses: Vec::new(),
            placements: Vec::new(),
            sets,
            epoch: 1,
        }
    }

    /// The number by which to ask for the piece at `addresses`. Overlapping blocks share pieces.
    pub fn register(&mut self, addresses: &Range<u64>, footprint: Footprint) -> u32 {
        *self.known.entry(addresses.clone()).or_insert_with(|| {
            let region = addresses.start / self.spec.as_ref().map_or(1, |spec| spec.region.into());
            let sets = [0, 1].map(|half| (region.wrapping_add(half) % self.sets.len().max(1) as u64) as u32);
            self.placements.push(Placement {
                footprint,
                region,
                sets,
                entries: [0; 2],
                evictions: 0,
                before: Packing::default(),
                after: Packing::default(),
                packed: Residence::Absent,
            });
            self.statuses.push(Status::default());
            self.statuses.len() as u32 - 1
        })
    }

    pub fn clear(&mut self) {
        self.statuses.fill(Status::default());
        for placement in &mut self.placements {
            placement.after = Packing::default();
            placement.packed = Residence::Absent;
        }
        self.sets.fill(Set::default());
        self.change();
    }

    /// A number that stays the same for as long as nothing changes but by lookups.
    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    fn change(&mut self) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
    }

    /// Notes the use of some pieces, and says whether all are present.
    #[inline(always)]
    pub fn touch<const COUNT: usize>(&mut self, pieces: &[u32; COUNT]) -> bool {
        pieces.iter().fold(true, |are_present, &piece| {
            let status = &mut self.statuses[piece as usize];
            status.is_used = true;
            are_present & (status.residence == Residence::Present)
        })
    }

    pub fn residence(&self, piece: u32) -> Residence {
        self.statuses[piece as usize].residence
    }

    /// Says why a piece has to be decoded, unless it is present, and takes it in if it can. `previous` gives the piece
    /// before it in the same fetch window.
    #[inline(always)]
    pub fn admit(&mut self, piece: u32, previous: impl FnOnce() -> Option<u32>) -> Residence {
        let found = self.residence(piece);
        if found == Residence::Present {
            return found;
        }
        let previous = previous();
        let now = if found == Residence::Absent { self.fill(piece, previous) } else { found };
        if !now.is_barred() {
            return found;
        }
        // A window comes whole or not at all.
        if let Some(previous) = previous.filter(|&previous| !self.residence(previous).is_barred()) {
            self.evict(previous);
            self.statuses[previous as usize].residence = now;
            self.change();
        }
        now
    }

    /// Caches an absent piece, or bars it.
    #[inline(always)]
    fn fill(&mut self, piece: u32, previous: Option<u32>) -> Residence {
        let Some(spec) = &self.spec else { return Residence::Absent };
        let before = previous.map(|piece| self.placements[piece as usize].after).unwrap_or_default();
        let placement = &mut self.placements[piece as usize];
        if placement.packed == Residence::Absent || placement.before != before {
            placement.pack(spec, before);
        }
        let residence = placement.packed;
        if residence == Residence::Present {
            self.insert(piece, spec.ways);
        }
        self.statuses[piece as usize] = Status { residence, is_used: false };
        self.change();
        residence
    }

    #[inline]
    pub fn evict(&mut self, piece: u32) {
        if self.statuses[piece as usize].residence == Residence::Present {
            self.statuses[piece as usize].residence = Residence::Absent;
            let placement = &mut self.placements[piece as usize];
            placement.evictions = placement.evictions.wrapping_add(1);
            for (set, entries) in placement.sets.into_iter().zip(placement.entries) {
                self.sets[set as usize].used -= u32::from(entries);
            }
            self.change();
        }
    }

    /// A piece that only adds to its predecessor's entry queues too, so that it leaves when that one does.
    #[inline(always)]
    fn insert(&mut self, piece: u32, ways: u32) {
        let Placement { sets, entries, evictions, .. } = self.placements[piece as usize];
        for half in 0..=usize::from(entries[1] > 0) {
            let set = sets[half] as usize;
            self.sets[set].used += u32::from(entries[half]);
            while self.sets[set].used > ways
                && let Some((oldest, then)) = self.sets[set].queue.pop_front()
            {
                if self.placements[oldest as usize].evictions != then {
                    continue;
                }
                if std::mem::take(&mut self.statuses[oldest as usize].is_used) {
                    self.sets[set].queue.push_back((oldest, then));
                } else {
                    self.evict(oldest);
                }
            }
            let queue = &self.sets[set].queue;
            if queue.len() == queue.capacity() {
                self.drop_stale(set);
            }
            self.sets[set].queue.push_back((piece, evictions));
        }
    }

    #[cold]
    fn drop_stale(&mut self, set: usize) {
        let queue = &mut self.sets[set].queue;
        queue.retain(|&(other, then)| self.placements[other as usize].evictions == then);
        queue.reserve(queue.len());
    }
}

impl Packing {
    /// Adds µops, and returns how many entries they begin.
    fn add(&mut self, spec: &UopCacheSpec, slots: u16, ends_in_branch: bool) -> u16 {
        let entry_uops = spec.entry_uops as u16;
        let room = if self.entries == 0 { 0 } else { entry_uops - self.fill };
        let mut begun = slots.saturating_sub(room).div_ceil(entry_uops);
        if begun > 0 {
            self.fill = slots - room - (begun - 1) * entry_uops;
            self.branches = 0;
        } else if ends_in_branch && Some(self.branches.into()) == spec.entry_branches {
            begun = 1;
            self.fill = 1;
            self.branches = 0;
        } else {
            self.fill += slots;
        }
        self.branches += u16::from(ends_in_branch);
        self.entries += begun;
        self.uops += slots;
        begun
    }
}
