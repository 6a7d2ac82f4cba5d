//! What travels from stage to stage.

use alignsim_traces::TraceError;

use super::Leg;
use super::footprints::Footprint;
use crate::counting::{BranchOutcome, Eviction, Misses, Transfer};
use crate::placement::{Recorded, RunBuilder};
use crate::{Counters, Run, Tally};

/// A run on its way through the stages.
#[derive(Default)]
pub(crate) struct Work {
    pub run: Run,
    /// The run's addresses before data was moved; empty if it was not, or if nothing is logged.
    pub recorded_addresses: Vec<u64>,
    /// One for each model.
    pub findings: Vec<Findings>,
    /// The chunk that it is, or is a part of.
    pub leg: Leg,
    /// The lines of the chunks that the caches hear nothing else of: those just before it, or its own.
    pub footprint: Footprint,
    /// The accesses whose lines another core had.
    pub transfers: Vec<Transfer>,
    /// How many chunks end with it: none for an early part of one, and more if it bears the footprints of others.
    pub ended_chunks: u64,
}

impl Work {
    pub fn new(models: usize) -> Self {
        Self { findings: vec![Findings::default(); models], ..Self::default() }
    }

    /// Whether its incidents are kept.
    pub fn is_logged(&self) -> bool {
        self.findings.iter().all(|findings| findings.tallies[0].is_logging())
    }

    /// Gets ready to replay `recorded`. Incidents are kept only if `logging`.
    pub fn load(&mut self, builder: &mut RunBuilder, recorded: &Recorded, logging: bool) -> Result<(), TraceError> {
        builder.build_unmoved(recorded, &mut self.run)?;
        self.recorded_addresses.clear();
        if logging && builder.moves_data() {
            self.recorded_addresses.extend(&self.run.addresses);
        }
        builder.move_data(recorded, &mut self.run);
        self.findings.iter_mut().for_each(|findings| findings.reset(logging));
        Ok(())
    }
}

/// What the stages of one model found in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub outcomes: Vec<BranchOutcome>,
    pub misses: Misses,
    /// Empty unless they are logged.
    pub evictions: Vec<Eviction>,
    /// One for each stage, since they run apart.
    pub tallies: [Tally; 3],
}

impl Findings {
    pub fn reset(&mut self, logging: bool) {
        self.evictions.clear();
        for tally in &mut self.tallies {
            tally.clear();
            tally.log = logging.then(|| tally.log.take().unwrap_or_default());
        }
    }

    pub fn cycles(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.totals().cycles()).sum()
    }

    pub fn add_to(&self, weight: u64, counters: &mut Counters) {
        self.tallies.iter().for_each(|tally| counters.add_times(weight, tally.totals()));
    }
}
