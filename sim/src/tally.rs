//! Where the stages of a replay report what they find.

use crate::{Counter, Counters};

/// The place in a [`Run`](crate::Run) at which something happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The index into the run's blocks.
    pub position: u32,
    /// The instruction to blame, as an index into [`Program::instructions`](crate::Program::instructions). It may lie
    /// in an earlier block, as a mispredicted branch does.
    pub instruction: u32,
    /// The index into the run's addresses, when a data access is to blame.
    pub access: Option<u32>,
}

/// One addition to a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    /// Where it happened.
    pub site: Site,
    /// What it counts.
    pub counter: Counter,
    /// How many.
    pub amount: u64,
}

/// Sums what a stage reports about one run and, when attribution is wanted, logs it.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(crate) totals: Counters,
    pub(crate) log: Option<Vec<Incident>>,
}

impl Tally {
    /// A tally that keeps each incident.
    pub fn logging() -> Self {
        Self { totals: Counters::default(), log: Some(Vec::new()) }
    }

    /// Whether sites matter. A stage may pick a faster loop when they do not.
    #[inline]
    pub fn is_logging(&self) -> bool {
        self.log.is_some()
    }

    /// Counts `amount` at `site`. Within a run, a stage reports sites in order of position.
    #[inline]
    pub fn add(&mut self, site: Site, counter: impl Into<Counter>, amount: u64) {
        let counter = counter.into();
        self.totals[counter] += amount;
        if let Some(log) = &mut self.log {
            log.push(Incident { site, counter, amount });
        }
    }

    /// The sums so far.
    pub fn totals(&self) -> &Counters {
        &self.totals
    }

    /// The incidents so far; none unless logging.
    pub fn incidents(&self) -> &[Incident] {
        self.log.as_deref().unwrap_or_default()
    }

    /// Forgets everything, and keeps the log's buffer.
    pub fn clear(&mut self) {
        self.totals = Counters::default();
        if let Some(log) = &mut self.log {
            log.clear();
        }
    }
}

/// Multiplies incidents. What rounding leaves of one goes to the next of the same counter.
#[derive(Clone, Default)]
pub(crate) struct Magnifier {
    /// In `PARTS` of one.
    left_over: Counters,
}

impl Magnifier {
    const PARTS: u64 = 1 << 16;

    pub fn apply(&mut self, factor: f64, tally: &mut Tally) {
        for incident in tally.log.iter_mut().flatten() {
            let left_over = &mut self.left_over[incident.counter];
            let parts = *left_over + (incident.amount as f64 * factor * Self::PARTS as f64) as u64;
            incident.amount = parts / Self::PARTS;
            *left_over = parts % Self::PARTS;
        }
    }
}
