//! The caches and TLBs of one core.

use std::collections::BTreeMap;

use super::level::CacheLevel;
use super::tlb::Tlb;
use super::{CacheId, Side};
use crate::cache::Flags;
use crate::parking::{Shelf, Shelve};
use crate::plugins::Plugins;
use crate::{Inclusion, Model};

#[derive(Debug)]
pub(super) struct Core {
    /// By [`CacheId`].
    pub caches: [Option<CacheLevel>; 4],
    /// By [`Side`].
    pub first_tlbs: [Option<Tlb>; 2],
    pub stlb: Option<Tlb>,
    pub code_stlb: Option<Tlb>,
    /// What is XORed into an address as it leaves the first level.
    pub space: u64,
    /// Whether the shared level takes lines back from its caches.
    can_lose_lines: bool,
    /// Stands in for its caches while they are packed, if it can lose lines.
    inventory: Option<Inventory>,
}

crate::clone_in_place!(Core { caches, first_tlbs, stlb, code_stlb, space, can_lose_lines, inventory });

/// Lines by cache and number.
#[derive(Clone, Debug)]
struct Inventory {
    held: BTreeMap<(CacheId, u64), Flags>,
    lost: Vec<(CacheId, u64)>,
}

const PRIVATE: [CacheId; 3] = [CacheId::L1i, CacheId::L1d, CacheId::L2];

impl Core {
    pub fn new(model: &Model, plugins: &Plugins, without: Option<CacheId>) -> Self {
        let specs = [
            (CacheId::L1i, model.l1i.as_ref()),
            (CacheId::L1d, Some(&model.l1d)),
            (CacheId::L2, model.l2.as_ref()),
            (CacheId::L3, model.l3.as_ref()),
        ];
        Self {
            caches: specs.map(|(id, spec)| {
                Some(CacheLevel::new(id, spec.filter(|_| without != Some(id))?, model, &plugins.caches[id as usize]))
            }),
            first_tlbs: [&model.itlb, &model.dtlb].map(|spec| spec.as_ref().map(Tlb::first_level)),
            stlb: model.stlb.as_ref().map(Tlb::second_level),
            code_stlb: model.code_stlb.as_ref().map(Tlb::second_level),
            space: 0,
            can_lose_lines: model
                .l3
                .as_ref()
                .or(model.l2.as_ref())
                .is_some_and(|it| it.inclusion == Inclusion::Inclusive),
            inventory: None,
        }
    }

    #[inline]
    pub fn second_tlb(&mut self, side: Side) -> Option<&mut Tlb> {
        self.code_stlb.as_mut().filter(|_| side == Side::Code).or(self.stlb.as_mut())
    }

    /// Takes a line out of one of its caches, packed or not, and gives its flags if it was there.
    pub fn remove(&mut self, id: CacheId, line: u64) -> Option<Flags> {
        if let Some(Inventory { held, lost }) = &mut self.inventory {
            return held.remove(&(id, line)).inspect(|_| lost.push((id, line)));
        }
        let cache = self.caches[id as usize].as_mut()?;
        cache.drop_line(line << cache.rules.line_bits)
    }

    fn take_inventory(&self) -> Inventory {
        let caches = PRIVATE.into_iter().filter_map(|id| Some((id, self.caches[id as usize].as_ref()?)));
        let lines = caches.flat_map(|(id, cache)| cache.tags.lines().map(move |line| ((id, line.number), line.flags)));
        Inventory { held: lines.collect(), lost: Vec::new() }
    }
}

impl Shelve for Core {
    fn shelve(&mut self, shelf: &mut Shelf) {
        let next = (self.can_lose_lines && !shelf.is_unpacking()).then(|| self.take_inventory());
        let earlier = std::mem::replace(&mut self.inventory, next);
        self.caches.iter_mut().flatten().for_each(|cache| cache.shelve(shelf));
        let tlbs = self.first_tlbs.iter_mut().chain([&mut self.stlb, &mut self.code_stlb]);
        tlbs.flatten().for_each(|tlb| tlb.tags.shelve(shelf));
        for (id, line) in earlier.into_iter().flat_map(|inventory| inventory.lost) {
            self.remove(id, line);
        }
    }
}
