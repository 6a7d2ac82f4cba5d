//! A clock of all counters, for which a call costs only as much as the few counters that it moved.

use alignsim_engine::{Counter, Counters};

use crate::profiling::inclusive::Clock;

/// What was counted since one start, outside the stretches within that one that are still open.
struct Page {
    counters: Counters,
    /// Those that are not zero.
    moved: Vec<Counter>,
}

impl Page {
    #[inline]
    fn add(&mut self, counter: Counter, amount: u64) {
        let sum = &mut self.counters[counter];
        if *sum == 0 && amount > 0 {
            self.moved.push(counter);
        }
        *sum += amount;
    }
}

pub(super) struct Journal {
    /// One for the whole run, one for each open stretch, and then blank ones.
    pages: Vec<Page>,
    open: usize,
}

impl Journal {
    pub fn new(zero: Counters) -> Self {
        Self { pages: vec![Page { counters: zero, moved: Vec::new() }], open: 0 }
    }

    #[inline]
    pub fn add(&mut self, counts: &[(Counter, u64)]) {
        let page = &mut self.pages[self.open];
        counts.iter().for_each(|&(counter, amount)| page.add(counter, amount));
    }

    /// All that was counted.
    pub fn total(&self) -> Counters {
        let mut total = self.pages[0].counters.clone();
        self.pages[1..=self.open].iter().for_each(|page| total += &page.counters);
        total
    }
}

impl Clock for Journal {
    type Amount = Counters;
    type Start = ();

    #[inline]
    fn start(&mut self) {
        self.open += 1;
        if self.open == self.pages.len() {
            self.pages.push(Page { counters: Counters::default(), moved: Vec::new() });
        }
    }

    #[inline]
    fn stop(&mut self, (): (), sum: &mut Counters) {
        let [.., outer, inner] = &mut self.pages[..=self.open] else { return };
        for counter in inner.moved.drain(..) {
            let amount = std::mem::take(&mut inner.counters[counter]);
            sum[counter] += amount;
            outer.add(counter, amount);
        }
        self.open -= 1;
    }
}
