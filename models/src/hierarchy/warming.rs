//! Changes to what the caches hold that stand in for code which is not replayed. None of them is counted.

use super::{CacheId, Hierarchy, Level, Side, Translation};
use crate::Inclusion;

impl Hierarchy {
    /// Notes a use of the line at `address` in the TLBs and in the caches past the first level.
    pub fn keep_warm(&mut self, side: Side, address: u64) {
        self.translate(side, address);
        let now = self.tick();
        let address = address ^ self.core.space;
        for cache in self.core.caches[CacheId::L2 as usize..].iter_mut().flatten() {
            if cache.keep_warm(address, now) {
                return;
            }
        }
    }

    /// Sees to it that the line at `address` is next found at `level`.
    pub fn put_line(&mut self, side: Side, address: u64, level: Level) {
        let first = if side == Side::Code { CacheId::L1i } else { CacheId::L1d };
        let outer_address = address ^ self.core.space;
        let now = self.tick();
        for (id, address) in [(first, address), (CacheId::L2, outer_address), (CacheId::L3, outer_address)] {
            let Some(cache) = &mut self.core.caches[id as usize] else { continue };
            let is_exclusive = cache.rules.inclusion == Inclusion::Victim;
            if id.level() == level || id.level() > level && !is_exclusive {
                cache.keep_warm(address, now);
            } else {
                cache.drop_line(address);
            }
        }
    }

    /// The same for its page.
    pub fn put_page(&mut self, side: Side, address: u64, translation: Translation) {
        self.translate(side, address);
        let page = address >> self.page_bits;
        if let Some(first) = self.core.first_tlbs[side as usize].as_mut().filter(|_| translation > Translation::First) {
            first.drop_page(page);
        }
        if let Some(second) = self.core.second_tlb(side).filter(|_| translation == Translation::Walk) {
            second.drop_page(page);
        }
    }
}
