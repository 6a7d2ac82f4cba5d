//! A model that is ready for a trace, and makes its stages.

use std::sync::Arc;

use alignsim_models::{Additions, Guess, Model, Processor, ThreadRule, Uncertainty};
use alignsim_traces::BlockId;

use crate::counting::{self, Branches, Memory};
use crate::timing::{Core, Decoded, TimingError};
use crate::{Counters, Error, Program};

/// A model, ready to replay any layout of one trace.
#[derive(Clone)]
pub struct Cpu<'a> {
    model: &'a Model,
    additions: Additions,
    guess: Guess,
    samples: bool,
    /// Present in timing mode.
    decoded: Option<Arc<Decoded>>,
}

impl<'a> Cpu<'a> {
    /// Caches, TLBs, prefetchers and predictors alone.
    pub fn counted(processor: &'a Processor) -> Self {
        Self::untimed(processor.model(), *processor.additions())
    }

    /// With the front end and the core, for the instructions of `program` wherever they are placed.
    pub fn timed(processor: &'a Processor, program: &Program) -> Result<Self, Error> {
        Ok(Self::counted(processor).timing_for(program)?)
    }

    /// As [`counted`](Self::counted), with the [additions that go with](Additions::of) a bare model.
    pub fn counting(model: &'a Model) -> Self {
        Self::untimed(model, Additions::of(model))
    }

    /// As [`timed`](Self::timed), with the [additions that go with](Additions::of) a bare model.
    pub fn timing(model: &'a Model, program: &Program) -> Result<Self, Error> {
        Ok(Self::counting(model).timing_for(program)?)
    }

    fn untimed(model: &'a Model, additions: Additions) -> Self {
        Self { model, additions, guess: Guess::default(), samples: false, decoded: None }
    }

    /// The same CPU in timing mode, for the instructions of another trace.
    pub fn timing_for(&self, program: &Program) -> Result<Self, TimingError> {
        let decoded = Decoded::with(self.model, self.additions, &program.encodings)?;
        Ok(Self { decoded: Some(Arc::new(decoded)), ..*self })
    }

    /// The same CPU under another guess of the hashes that are not public. It shares all that was worked out.
    pub fn guessing(&self, guess: Guess) -> Self {
        Self { guess, ..self.clone() }
    }

    /// The same CPU without its front end and core.
    pub fn without_timing(&self) -> Self {
        Self { decoded: None, ..self.clone() }
    }

    /// The same CPU, which runs only a sample of a long trace for its [observers](crate::Replay::observe). They still
    /// see every block, and the incidents of the sample are scaled up to stand for all.
    pub fn sampling(&self) -> Self {
        Self { samples: true, ..self.clone() }
    }

    pub(crate) fn samples(&self) -> bool {
        self.samples
    }

    /// The same CPU with threads taken in the recorded order, and no coherence between its cores.
    pub fn without_coherence(&self) -> Self {
        let mut cpu = self.clone();
        cpu.additions.core.transfer_latency = 0;
        cpu
    }

    /// The cycles in which a line moves between its cores, if threads run side by side on them.
    pub fn transfer_latency(&self) -> Option<u32> {
        let latency = self.additions.core.transfer_latency;
        (self.model.counting.threads == ThreadRule::OwnCore && latency > 0).then_some(latency)
    }

    /// Its description.
    pub fn model(&self) -> &'a Model {
        self.model
    }

    /// The newer keys of its description.
    pub fn additions(&self) -> &Additions {
        &self.additions
    }

    /// How far its estimates are from timings.
    pub fn uncertainty(&self) -> Uncertainty {
        self.additions.uncertainty
    }

    /// The trace's instructions as it sees them, in timing mode.
    pub fn decoded(&self) -> Option<&Arc<Decoded>> {
        self.decoded.as_ref()
    }

    /// Its predictors, which have seen nothing.
    pub fn branches(&self, program: &Arc<Program>) -> Branches {
        Branches::with(self.model, self.additions, self.guess, program)
    }

    /// Its empty caches.
    pub fn memory(&self, program: &Arc<Program>) -> Memory {
        Memory::with(&self.with_guessed_pages(), &self.additions.plugins, program)
    }

    /// Its idle core, in timing mode.
    pub fn core(&self, program: &Arc<Program>) -> Option<Core> {
        self.decoded.as_ref().map(|decoded| Core::new(self.model, decoded, program))
    }

    fn with_guessed_pages(&self) -> Model {
        let mut model = self.model.clone();
        model.memory.page_seed = self.guess.page_seed(model.memory.page_seed);
        model
    }

    /// Whether it estimates cycles.
    pub fn is_timed(&self) -> bool {
        self.decoded.is_some()
    }

    /// Adds what the blocks always count, given how often each ran.
    pub(crate) fn add_fixed_counts(&self, program: &Program, executions: &[u64], counters: &mut Counters) {
        for (block, &executions) in program.blocks.iter().zip(executions).filter(|&(_, &executions)| executions > 0) {
            counting::fixed_counts(self.model, program, block, |_, _, metric, count| {
                counters[metric] += count * executions
            });
        }
    }
}

/// Counts each of `blocks`, `weight` times, in `executions`.
pub(crate) fn count_executions(blocks: &[BlockId], weight: u64, executions: &mut [u64]) {
    blocks.iter().for_each(|block| executions[block.index()] += weight);
}
