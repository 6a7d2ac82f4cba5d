//! One cache in a hierarchy: its lines, its rules and its prefetchers.

use super::page_map::PageMap;
use super::{CacheId, Level, Prefetch, way_predictor};
use crate::cache::{Flags, Line, Slot, Tags};
use crate::parking::{Shelf, Shelve};
use crate::plugins::{Access, CachePlugins, Kind, Prefetcher, ReplacementPolicy};
use crate::prefetch;
use crate::{CacheSpec, Inclusion, Model, WritePolicy, WritebackRule};

#[derive(Debug)]
pub(super) struct CacheLevel {
    pub tags: Tags,
    pub rules: LevelRules,
    pub prefetchers: Vec<Box<dyn Prefetcher>>,
    /// A plug-in, which overrules the policy of `tags`.
    policy: Option<Box<dyn ReplacementPolicy>>,
    /// For each way with an unused prefetched line, when it was asked for and where it was found.
    prefetches: Vec<(u32, Level)>,
}

crate::clone_in_place!(CacheLevel { tags, rules, prefetchers, policy, prefetches });

#[derive(Clone, Copy, Debug)]
pub(super) struct LevelRules {
    pub line_bits: u32,
    pub inclusion: Inclusion,
    pub writes_through: bool,
    pub write_allocate: bool,
    /// What a store does to its line.
    pub on_store: Flags,
    pub way_predictor: bool,
    /// The address bits that a prefetch must share with its cause.
    pub prefetch_fence: u64,
    /// Whether any plug-in is to be told what happens.
    pub has_plugins: bool,
    page_map: Option<PageMap>,
}

/// A line, and its set.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub line: u64,
    pub set: usize,
}

impl CacheLevel {
    pub fn new(id: CacheId, spec: &CacheSpec, model: &Model, plugins: &CachePlugins) -> Self {
        let tags = Tags::new(spec.geometry(), spec.policy);
        let writes_through = spec.write == WritePolicy::Through;
        let page_size = model.memory.page_size;
        let rules = LevelRules {
            line_bits: spec.line.ilog2(),
            inclusion: spec.inclusion,
            writes_through,
            write_allocate: spec.write_allocate,
            on_store: Flags::DIRTY.when(!writes_through && model.counting.writebacks != WritebackRule::Ignored),
            way_predictor: spec.way_predictor,
            prefetch_fence: if spec.prefetch_crosses_pages { 0 } else { !(u64::from(page_size) - 1) },
            has_plugins: *plugins != CachePlugins::default(),
            page_map: PageMap::new(&model.memory, spec.line).filter(|_| !id.is_first()),
        };
        let built_in = spec.prefetchers.iter().map(|&kind| prefetch::build(kind, spec, page_size));
        let added = plugins.prefetchers.iter().flatten().map(|plugin| (plugin.make)(spec));
        let prefetchers: Vec<_> = built_in.chain(added).collect();
        let are_hits_watched = prefetchers.iter().any(|prefetcher| prefetcher.sees_first_level_hits());
        let tags = match id {
            CacheId::L1i => tags.with_shortcuts(1, !are_hits_watched),
            CacheId::L1d => tags.with_shortcuts(2, !are_hits_watched),
            CacheId::L2 | CacheId::L3 => tags,
        };
        let policy = plugins.policy.map(|plugin| (plugin.make)(spec));
        Self { tags, rules, prefetchers, policy, prefetches: Vec::new() }
    }

    fn access(&self, place: Place, instruction: u64, kind: Kind) -> Access {
        Access { address: self.bytes(place.line).0, instruction, set: place.set, kind }
    }

    /// Looks up a line, and puts it in if it is absent; its victim is just dropped. Says whether it was there.
    pub fn keep_warm(&mut self, address: u64, now: u64) -> bool {
        let place = self.place(address);
        let Some(slot) = self.find(place) else {
            self.insert(place, Flags::CLEAN, now, 0, Kind::Load);
            return false;
        };
        self.tags.touch(place.set, slot, now);
        self.tags.unmark(slot, Flags::PREFETCHED);
        self.report_hit(place, slot, 0, Kind::Load);
        true
    }

    /// Takes out the line at `address`, and gives its flags if it was there.
    pub fn drop_line(&mut self, address: u64) -> Option<Flags> {
        let place = self.place(address);
        self.find(place).and_then(|slot| self.tags.remove(place.set, slot)).map(|line| line.flags)
    }

    /// Tells a plug-in policy of a hit.
    #[inline(always)]
    pub fn report_hit(&mut self, place: Place, slot: Slot, instruction: u64, kind: Kind) {
        if self.policy.is_some() {
            let access = self.access(place, instruction, kind);
            let way = self.tags.way(place.set, slot);
            self.policy.iter_mut().for_each(|policy| policy.hit(&access, way));
        }
    }

    /// Puts in a line that is absent. Gives its place and the line that made room, unless it bypasses the cache.
    #[inline(always)]
    pub fn insert(
        &mut self,
        place: Place,
        flags: Flags,
        now: u64,
        instruction: u64,
        kind: Kind,
    ) -> Option<(Slot, Option<Line>)> {
        if self.policy.is_none() {
            return Some(self.tags.insert(place.set, place.line, flags, now));
        }
        self.insert_by_plugin(place, flags, now, &self.access(place, instruction, kind))
    }

    #[inline(never)]
    fn insert_by_plugin(
        &mut self,
        place: Place,
        flags: Flags,
        now: u64,
        access: &Access,
    ) -> Option<(Slot, Option<Line>)> {
        let policy = self.policy.as_mut()?;
        let mut victim = None;
        if !self.tags.has_room(place.set) {
            let way = policy.victim(access)?;
            let ways = self.tags.geometry().ways();
            assert!(way < ways as usize, "a replacement policy chose way {way} of a set with {ways}");
            victim = self.tags.remove(place.set, self.tags.slot(place.set, way));
        }
        let (slot, _) = self.tags.insert(place.set, place.line, flags, now);
        policy.fill(access, self.tags.way(place.set, slot));
        Some((slot, victim))
    }

    #[inline]
    pub fn place(&self, address: u64) -> Place {
        let line = address >> self.rules.line_bits;
        let physical = self.rules.page_map.map_or(line, |map| map.physical(line));
        Place { line, set: self.tags.geometry().set_of_line(physical) }
    }

    #[inline(always)]
    pub fn find(&self, place: Place) -> Option<Slot> {
        self.tags.find(place.set, place.line)
    }

    /// The first and last byte of a line.
    #[inline]
    pub fn bytes(&self, line: u64) -> (u64, u64) {
        let first = line << self.rules.line_bits;
        (first, first | ((1 << self.rules.line_bits) - 1))
    }

    /// Opens the hit path to a line. Stores may take it once they have nothing left to change.
    #[inline]
    pub fn grant(&mut self, place: Place, slot: Slot) {
        let is_settled = self.rules.on_store == Flags::CLEAN || self.tags.flags(slot).has(Flags::DIRTY);
        self.tags.grant(place.line, slot, is_settled && !self.rules.writes_through);
    }

    #[inline]
    pub fn note_prefetch(&mut self, slot: Slot, serial: u32, prefetch: Prefetch) {
        if self.prefetches.is_empty() {
            self.prefetches.resize(self.tags.geometry().lines(), Default::default());
        }
        self.prefetches[slot.index()] = (serial.wrapping_sub(prefetch.age), prefetch.from);
    }

    /// Marks a prefetched line as used, and says where it came from.
    #[inline]
    pub fn claim_prefetch(&mut self, slot: Slot, serial: u32) -> Prefetch {
        self.tags.unmark(slot, Flags::PREFETCHED);
        let (issued, from) = self.prefetches[slot.index()];
        Prefetch { age: serial.wrapping_sub(issued), from }
    }

    /// Points the way predictor at a line, which hides any other of its set with the same hash.
    pub fn predict_way(&mut self, place: Place, slot: Slot) {
        let bits = self.rules.line_bits;
        let is_rival = |line: u64| line != place.line && way_predictor::collide(line << bits, place.line << bits);
        let rivals = self.tags.numbers(place.set).enumerate().filter(|&(_, line)| is_rival(line));
        let mut ways = rivals.fold(0u64, |ways, (way, _)| ways | 1 << way);
        while ways != 0 {
            let rival = self.tags.slot(place.set, ways.trailing_zeros() as usize);
            if let Some(line) = self.tags.line(rival) {
                self.tags.mark(rival, Flags::HIDDEN);
                self.tags.revoke(line.number);
            }
            ways &= ways - 1;
        }
        self.tags.unmark(slot, Flags::HIDDEN);
    }
}

impl Shelve for CacheLevel {
    fn shelve(&mut self, shelf: &mut Shelf) {
        self.tags.shelve(shelf);
        shelf.table(&mut self.prefetches);
    }
}
