//! The loop buffer, which replays a small loop from the µop queue.

use alignsim_models::pipeline::LoopBufferSpec;

use crate::timing::clock::{Ticks, cycles};

/// How many equal iterations it sees before it takes over.
const ITERATIONS_TO_LOCK: u32 = 8;

#[derive(Clone, Debug)]
pub struct LoopBuffer {
    spec: LoopBufferSpec,
    width: u32,
    /// The taken branch at which iterations are counted.
    branch: u32,
    /// The number of µops issued when it was last taken.
    start: u64,
    /// The µops of the last iteration, and how many in a row had as many.
    length: u64,
    repeats: u32,
    /// The time of an iteration, once it has taken over.
    iteration: Ticks,
}

impl LoopBuffer {
    pub fn new(spec: &LoopBufferSpec, width: u32) -> Self {
        Self { spec: spec.clone(), width, branch: 0, start: 0, length: 0, repeats: 0, iteration: 0 }
    }

    /// Notes a taken branch. `is_barred` says that something since the last call cannot run from here.
    #[inline]
    pub fn watch(&mut self, branch: u32, issued: u64, is_barred: bool) {
        let length = issued - self.start;
        if is_barred || length > self.spec.uops.into() {
            self.branch = branch;
            self.start = issued;
            self.length = 0;
            self.repeats = 0;
        } else if branch == self.branch {
            let repeats = length == self.length && length >= self.spec.min_uops.into();
            self.start = issued;
            self.length = length;
            self.repeats = if repeats { self.repeats.saturating_add(1) } else { 0 };
            if self.repeats == ITERATIONS_TO_LOCK {
                self.iteration = self.time_of(length as u32);
            }
        }
    }

    /// Whether prediction still follows the loop that it holds.
    pub fn is_predicted(&self) -> bool {
        self.spec.predicted
    }

    /// Whether the µops up to number `issued` come from here.
    pub fn holds(&self, issued: u64) -> bool {
        self.repeats >= ITERATIONS_TO_LOCK && issued - self.start <= self.length
    }

    /// The time of an iteration, if `branch` ends one.
    pub fn turnaround(&self, branch: u32) -> Ticks {
        if branch == self.branch { self.iteration } else { 0 }
    }

    /// The last copy of the loop and the first never share a cycle.
    #[cold]
    fn time_of(&self, uops: u32) -> Ticks {
        let copies = self.spec.unroll.get((uops as usize).wrapping_sub(1)).copied().unwrap_or(1);
        cycles((uops * copies).div_ceil(self.width)) / Ticks::from(copies)
    }
}
