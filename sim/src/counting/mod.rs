//! The stages that do not depend on time: branch prediction, and caches with their TLBs and prefetchers.

mod branches;
mod fixed;
mod footprint;
mod hit_loop;
mod ledger;
mod memory;
mod metric;
mod outcome;
mod traffic;
mod transfers;
mod walk;

use alignsim_models::{CountingRules, ThreadRule};
use alignsim_traces::Event;

pub use self::branches::Branches;
pub use self::fixed::fixed_counts;
pub use self::memory::Memory;
pub use self::metric::Metric;
pub(crate) use self::outcome::Whereabouts;
pub use self::outcome::{BranchOutcome, CacheId, DataMiss, Eviction, FetchMiss, Level, Misses, Prefetch, Translation};
pub use self::traffic::Traffic;
pub(crate) use self::transfers::Transfer;
use crate::Run;

/// The core on which a run executes.
fn core_of(run: &Run, rules: &CountingRules) -> u32 {
    match rules.threads {
        ThreadRule::OwnCore => run.thread.0,
        ThreadRule::OneCore => run.process.0,
    }
}

/// The threads that have run on each core and not ended, so that a core's state goes with its last thread.
#[derive(Clone, Debug, Default)]
struct CoreOccupancy(std::collections::BTreeSet<(u32, u32)>);

impl CoreOccupancy {
    /// Notes a finished run, and says whether it left its core vacant.
    fn vacates(&mut self, core: u32, run: &Run) -> bool {
        if !run.events.iter().any(|placed| placed.event == Event::ThreadExit) {
            self.0.insert((core, run.thread.0));
            return false;
        }
        self.0.remove(&(core, run.thread.0));
        self.0.range((core, 0)..=(core, u32::MAX)).next().is_none()
    }
}
