//! Zen 5's pairing of windows: its two pipes predict two at a time.
//!
//! A loop's windows pair up the same way in each iteration, so an odd one out takes a cycle to itself. A call or a return
//! ends a pair; in a loop that has neither, the branch back stands in.

use crate::timing::plan::Departure;

#[derive(Clone, Debug, Default)]
pub struct Pairing {
    /// Whether a window waits for its partner.
    has_odd_one: bool,
    /// Whether there was a call or a return since the last branch back.
    has_called: bool,
}

impl Pairing {
    /// The turns that go unused after `windows` that end in a taken branch: none or one.
    #[inline(always)]
    pub fn wasted_turns(&mut self, windows: u32, branch: &Departure) -> u32 {
        let has_odd_one = self.has_odd_one ^ (windows % 2 == 1);
        let ends_pair = branch.calls | (branch.closes_loop & !self.has_called);
        self.has_called = branch.calls | (self.has_called & !branch.closes_loop);
        self.has_odd_one = has_odd_one & !ends_pair;
        u32::from(has_odd_one & ends_pair)
    }

    pub fn restart(&mut self) {
        self.has_odd_one = false;
    }
}
