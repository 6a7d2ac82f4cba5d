//! When each bundle reaches the core.
//!
//! Two clocks run. Prediction's says when fetch can learn the next target, and may lead. Delivery's says when the last
//! µop so far entered the queue, and may lead dispatch by what the queue holds. A lead hides a bubble.

mod loop_buffer;
mod pairing;
mod prediction;
mod quick_predictor;
pub(super) mod supply;

use std::hint::select_unpredictable;

use alignsim_models::Model;

use self::loop_buffer::LoopBuffer;
use self::prediction::{Prediction, Stretch};
use super::backend::Latencies;
use super::clock::{CYCLE, Ticks, cycles, interval, later};
use super::memo::{Flow, Source};
use super::plan::PieceId;
use super::plan::bundle::Bundle;
use super::uop_cache::{Residence, UopCache};
use super::{Cause, Decoded};
use crate::counting::{BranchOutcome, FetchMiss, Level};

#[derive(Clone, Debug)]
pub struct Frontend {
    limits: Limits,
    /// When the last µop so far entered the queue.
    pub delivered: Ticks,
    predicted: Ticks,
    prediction: Prediction,
    /// The windows that fetch has left since the last taken branch.
    windows: u32,
    /// The µops issued up to that branch.
    issued_at_branch: u64,
    flow: Flow,
    /// What held fetch up since the last bundle, if anything did.
    pub delay: Option<Cause>,
    /// The last piece; whether fetch left it by a branch, and whether it came from the decoders.
    pub previous: PieceId,
    has_branched: bool,
    was_decoded: bool,
    loop_buffer: Option<LoopBuffer>,
    bars_loop_buffer: bool,
}

/// The model's figures, in ticks.
#[derive(Clone, Debug)]
struct Limits {
    queue: Ticks,
    run_ahead: Ticks,
    redirect: Ticks,
    mispredict: Ticks,
    slot: Ticks,
    switch: Ticks,
    has_cache: bool,
    is_inclusive: bool,
    latencies: Latencies,
}

impl Frontend {
    pub fn new(model: &Model, decoded: &Decoded) -> Self {
        let Decoded { frontend: spec, core, additions, .. } = decoded;
        let limits = Limits {
            queue: interval(core.width) * Ticks::from(spec.queue),
            run_ahead: cycles(spec.run_ahead),
            redirect: model.branch.as_ref().map_or(0, |branch| cycles(branch.redirect_penalty)),
            mispredict: model.branch.as_ref().map_or(0, |branch| cycles(branch.mispredict_penalty)),
            slot: interval(core.width),
            switch: spec.uop_cache.as_ref().map_or(0, |cache| cycles(cache.switch_penalty)),
            has_cache: spec.uop_cache.is_some(),
            is_inclusive: spec.uop_cache.as_ref().is_some_and(|cache| cache.inclusive),
            latencies: Latencies::new(model, model.code_stlb.as_ref().or(model.stlb.as_ref())),
        };
        Self {
            limits,
            delivered: 0,
            predicted: 0,
            prediction: Prediction::new(model, spec, additions),
            windows: 0,
            issued_at_branch: 0,
            flow: Flow::default(),
            delay: None,
            previous: PieceId::default(),
            has_branched: true,
            was_decoded: false,
            loop_buffer: spec.loop_buffer.as_ref().map(|buffer| LoopBuffer::new(buffer, core.width)),
            bars_loop_buffer: false,
        }
    }

    /// Stops the front end while the queue is full.
    #[inline(always)]
    pub fn wait_for_room(&mut self, dispatch: Ticks) {
        self.delivered = later(self.delivered, dispatch - self.limits.queue);
    }

    /// Waits for a line or a translation that a piece needs. Fetch asked for it when prediction got here.
    fn miss(&mut self, miss: &FetchMiss, entry: u32, cache: &mut UopCache) {
        let mut line = self.limits.latencies.of(miss.level) - self.limits.latencies.of(Level::L1);
        if self.limits.is_inclusive && miss.level != Level::L1 {
            cache.evict(entry);
        } else if cache.residence(entry) == Residence::Present {
            line = 0;
        }
        let page = self.limits.latencies.of_translation(miss.translation);
        self.predicted = self.predicted.max(self.delivered - self.limits.run_ahead);
        let arrival = self.predicted + page + line;
        if arrival > self.delivered {
            // What a misprediction costs by itself is small beside a miss that nothing could ask for early.
            if self.delay.is_none() || page + line > self.limits.mispredict {
                self.delay = Some(if page > line { Cause::Itlb } else { Cause::L1i });
            }
            self.delivered = arrival;
        }
    }

    /// Follows the taken branch at the end of `bundle`, which a BTB level knew.
    #[inline(always)]
    pub fn follow(&mut self, bundle: &Bundle, issued: u64, outcome: BranchOutcome) {
        let stretch = self.end_stretch(bundle.end, issued);
        if self.loop_buffer_steers(bundle.end, issued) {
            return;
        }
        let (time, cause) = self.prediction.time(stretch, &bundle.departure, outcome);
        let earliest_start = self.delivered - self.limits.run_ahead;
        self.predicted = later(self.predicted + time, earliest_start);
        let holds_fetch_up = self.predicted > self.delivered;
        self.delay = select_unpredictable(holds_fetch_up, Some(cause), None);
        self.delivered = later(self.delivered, self.predicted);
    }

    /// What fetch went through since the taken branch before this one.
    #[inline(always)]
    fn end_stretch(&mut self, branch: u32, issued: u64) -> Stretch {
        let uops = (issued - self.issued_at_branch) as u32;
        self.issued_at_branch = issued;
        Stretch { windows: std::mem::take(&mut self.windows), uops, is_tight: self.prediction.is_tight(branch) }
    }

    /// Shows a taken branch to the loop buffer, and says whether that goes on without prediction.
    #[inline(always)]
    fn loop_buffer_steers(&mut self, branch: u32, issued: u64) -> bool {
        let Some(buffer) = &mut self.loop_buffer else { return false };
        buffer.watch(branch, issued, std::mem::take(&mut self.bars_loop_buffer));
        if !buffer.holds(issued) {
            return false;
        }
        self.flow.source = Source::LoopBuffer;
        !buffer.is_predicted()
    }

    /// Starts again at a target that the decoders found.
    pub fn redirect(&mut self, branch: u32, issued: u64) {
        self.restart(branch, issued, self.delivered + self.limits.redirect, Cause::Btb);
    }

    /// Starts again after a misprediction. The penalty includes the cycle in which the first µops are delivered.
    pub fn recover(&mut self, branch: u32, issued: u64, resolved: Ticks) {
        self.restart(branch, issued, resolved + (self.limits.mispredict - CYCLE).max(0), Cause::Misprediction);
    }

    fn restart(&mut self, branch: u32, issued: u64, moment: Ticks, cause: Cause) {
        self.delivered = moment;
        self.predicted = moment;
        self.delay = Some(cause);
        self.windows = 0;
        self.issued_at_branch = issued;
        self.flow = Flow::default();
        self.bars_loop_buffer = true;
        self.prediction.restart(branch);
    }
}
