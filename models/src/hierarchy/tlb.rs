//! A translation lookaside buffer.

use crate::TlbSpec;
use crate::cache::{Flags, Policy, Tags};

#[derive(Debug)]
pub(super) struct Tlb {
    pub tags: Tags,
}

crate::clone_in_place!(Tlb { tags });

impl Tlb {
    pub fn first_level(spec: &TlbSpec) -> Self {
        Self { tags: Self::second_level(spec).tags.with_shortcuts(1, true) }
    }

    pub fn second_level(spec: &TlbSpec) -> Self {
        Self { tags: Tags::new(spec.geometry(), Policy::Lru) }
    }

    pub fn drop_page(&mut self, page: u64) {
        let set = self.tags.geometry().set_of_line(page);
        if let Some(slot) = self.tags.find(set, page) {
            self.tags.remove(set, slot);
        }
    }

    /// Whether it had the page, which it has afterwards.
    #[inline]
    pub fn access(&mut self, page: u64, now: u64) -> bool {
        let set = self.tags.geometry().set_of_line(page);
        let found = self.tags.find(set, page);
        let slot = match found {
            Some(slot) => {
                self.tags.touch(set, slot, now);
                slot
            }
            None => self.tags.insert(set, page, Flags::CLEAN, now).0,
        };
        self.tags.grant(page, slot, false);
        found.is_some()
    }
}
