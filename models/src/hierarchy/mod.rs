//! Caches, TLBs and prefetchers put together: a core for each thread, and a last level that they share.
//!
//! Lines are known by their virtual address. Past the first level, the process is folded into the high bits, so that
//! processes share nothing, and the set comes from the physical address.

mod core;
mod hit_path;
mod level;
mod page_map;
mod request;
mod tier;
mod tlb;
mod traffic;
mod warming;
mod way_predictor;

use std::sync::Arc;

use self::core::Core;
pub use self::hit_path::{HitPath, Shape};
use self::level::CacheLevel;
pub use self::request::{CacheId, Demand, Level, Observer, Occurrence, Prefetch, Request, Served, Side, Translation};
use self::tier::Tier;
use crate::parking::Parking;
use crate::plugins::Plugins;
use crate::{CountingRules, Model};

/// User addresses end below this bit.
const PROCESS_SHIFT: u32 = 48;

/// The memory system of a model. Requests go to one core at a time, which starts as core 0 of process 0.
#[derive(Debug)]
pub struct Hierarchy {
    model: Arc<Model>,
    plugins: Arc<Plugins>,
    /// The active core, which holds the shared level while it is active.
    core: Core,
    /// Its number; none once it has been released.
    active: Option<u32>,
    parked: Parking<Core>,
    rules: CountingRules,
    shared: Option<CacheId>,
    page_bits: u32,
    /// Orders all uses of all lines, for the replacement policies.
    clock: u64,
    /// The addresses that prefetchers have asked for, as a stack, since one prefetch may cause another.
    wanted: Vec<u64>,
}

crate::clone_in_place!(Hierarchy { model, plugins, core, active, parked, rules, shared, page_bits, clock, wanted });

impl Hierarchy {
    /// Empty caches and TLBs.
    pub fn new(model: &Model) -> Self {
        Self::with_plugins(model, &Plugins::default())
    }

    /// The same, with the plug-ins that the model names.
    pub fn with_plugins(model: &Model, plugins: &Plugins) -> Self {
        let (l2, l3) = (model.l2.as_ref().map(|_| CacheId::L2), model.l3.as_ref().map(|_| CacheId::L3));
        Self {
            model: Arc::new(model.clone()),
            plugins: Arc::new(*plugins),
            core: Core::new(model, plugins, None),
            active: Some(0),
            parked: Parking::default(),
            rules: model.counting,
            shared: l3.or(l2),
            page_bits: model.memory.page_size.ilog2(),
            clock: 0,
            wanted: Vec::new(),
        }
    }

    /// Sends the requests that follow to a core, which starts empty if it is new.
    pub fn switch_to(&mut self, core: u32, process: u32) {
        if self.active != Some(core) {
            let mut next = self.parked.take(core).unwrap_or_else(|| Core::new(&self.model, &self.plugins, self.shared));
            if let Some(shared) = self.shared {
                next.caches[shared as usize] = self.core.caches[shared as usize].take();
            }
            let previous = std::mem::replace(&mut self.core, next);
            if let Some(number) = self.active.replace(core) {
                self.parked.park(number, previous);
            }
        }
        self.core.space = u64::from(process) << PROCESS_SHIFT;
    }

    /// Forgets the active core at the next switch. Its dirty lines are not written back.
    pub fn release(&mut self) {
        self.active = None;
    }

    /// Looks up the page of `address`, and fills the TLBs that missed.
    #[inline(always)]
    pub fn translate(&mut self, side: Side, address: u64) -> Translation {
        let (page, now) = (address >> self.page_bits, self.tick());
        let Some(first) = &mut self.core.first_tlbs[side as usize] else { return Translation::First };
        if first.tags.hits::<2>().hit(page, false, now) { Translation::First } else { self.search_tlbs(side, page) }
    }

    fn search_tlbs(&mut self, side: Side, page: u64) -> Translation {
        let now = self.tick();
        if self.core.first_tlbs[side as usize].as_mut().is_none_or(|first| first.access(page, now)) {
            return Translation::First;
        }
        let is_known = self.core.second_tlb(side).is_some_and(|second| second.access(page, now));
        if is_known { Translation::Second } else { Translation::Walk }
    }

    #[inline]
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Whether there is a cache below `T`.
    #[inline(always)]
    fn goes_on<T: Tier>(&self) -> bool {
        T::ID != CacheId::L3 && self.core.caches[T::Below::ID as usize].is_some()
    }

    #[inline(always)]
    fn cache<T: Tier>(&mut self) -> &mut CacheLevel {
        self.core.caches[T::ID as usize].as_mut().expect("requests go only to levels that exist")
    }
}
