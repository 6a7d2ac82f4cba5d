//! Replaying one trace under many placements: in full if it is short, and otherwise in the same windows for each.

mod checkpoint;
mod sample;
mod sampler;

use std::slice;

use serde::Serialize;

use self::sample::Sample;
use crate::replay::Walker;
use crate::{Counters, Cpu, Error, Ledger, Placement, Replay};

/// How thoroughly a [`Study`] replays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thoroughness {
    /// Everything, for every placement.
    Exact,
    /// Windows of a long trace.
    Sampled {
        /// Whether any placement will move heap blocks, for which every allocation has to be remembered.
        moves_heap: bool,
        /// Whether any will move the stack, for which realigned frames have to be followed.
        moves_stack: bool,
    },
}

/// One trace and one model, ready for many placements.
pub struct Study<'a> {
    replay: Replay<'a>,
    sample: Option<Sample>,
}

/// The counters under one placement.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// For the whole trace; scaled up from the windows if it was sampled.
    pub counters: Counters,
    /// Each window's share of the cost; empty if the replay was exact.
    #[serde(skip)]
    windows: Vec<f64>,
}

impl Estimate {
    /// Its cost over that of another placement of the same study, and the 95% margin of that ratio.
    pub fn ratio_to(&self, base: &Self) -> (f64, f64) {
        let total = base.counters.cost().max(1) as f64;
        let ratio = if base.counters.cost() == 0 { 1.0 } else { self.counters.cost() as f64 / total };
        let squares: f64 = self.windows.iter().zip(&base.windows).map(|(own, base)| (own - ratio * base).powi(2)).sum();
        let count = self.windows.len().max(2) as f64;
        (ratio, 2.0 * (squares * count / (count - 1.0)).sqrt() / total)
    }
}

impl<'a> Study<'a> {
    /// Prepares to replay the trace of `replay`, which has the recorded placement, on one model.
    pub fn new(replay: Replay<'a>, cpu: &'a Cpu<'a>, thoroughness: Thoroughness) -> Result<Self, Error> {
        let replay = Replay { cpus: slice::from_ref(cpu), ..replay };
        let sample = sampler::sample(&replay, thoroughness)?;
        Ok(Self { replay: Replay { progress: &|_, _| {}, ..replay }, sample })
    }

    /// The same, and the exact ledger of the recorded placement.
    pub fn with_ledger(
        replay: Replay<'a>,
        cpu: &'a Cpu<'a>,
        thoroughness: Thoroughness,
    ) -> Result<(Self, Ledger<'a>), Error> {
        let ledger = Replay { cpus: slice::from_ref(cpu), ..replay }.ledgers()?.remove(0);
        Ok((Self::new(replay, cpu, thoroughness)?, ledger))
    }

    /// Its model.
    pub fn cpu(&self) -> &'a Cpu<'a> {
        &self.replay.cpus[0]
    }

    /// What the counts of a [`ledger`](Self::ledger) are multiplied by to stand for the whole trace; 1 if exact.
    pub fn scale(&self) -> f64 {
        self.sample.as_ref().map_or(1.0, |sample| sample.scale)
    }

    /// The number of windows, if it samples.
    pub fn windows(&self) -> Option<usize> {
        self.sample.as_ref().map(|sample| sample.windows.len())
    }

    /// The counters under `placement`.
    pub fn estimate(&self, placement: &Placement) -> Result<Estimate, Error> {
        let replay = Replay { placement, ..self.replay };
        let Some(sample) = &self.sample else {
            return Ok(Estimate { counters: replay.totals()?.remove(0), windows: Vec::new() });
        };
        let (counters, cycles) = sample.count(&replay)?;
        let windows = cycles.into_iter().map(|cycles| cycles as f64 * sample.cycle_scale()).collect();
        Ok(Estimate { counters: sample.scale_up(&counters), windows })
    }

    /// The counters under `placement`, instruction by instruction, before [`scale`](Self::scale).
    pub fn ledger<'p>(&'p self, placement: &'p Placement) -> Result<Ledger<'p>, Error> {
        let replay = Replay { placement, ..self.replay };
        let Some(sample) = &self.sample else { return Ok(replay.ledgers()?.remove(0)) };
        let (mut ledger, mut walker) = (Ledger::new(replay.trace, placement, self.cpu()), Walker::new(&replay, false));
        sample.replay(&replay, true, |work| walker.walk(work, slice::from_mut(&mut ledger)))?;
        Ok(ledger)
    }
}
