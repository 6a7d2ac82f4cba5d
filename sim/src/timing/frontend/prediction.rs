//! How long branch prediction takes from one taken branch to the next.

use std::hint::select_unpredictable;

use alignsim_models::pipeline::FrontendSpec;
use alignsim_models::{Additions, Model};

use super::pairing::Pairing;
use super::quick_predictor::QuickPredictor;
use crate::counting::BranchOutcome;
use crate::timing::Cause;
use crate::timing::clock::{CYCLE, Ticks, cycles, fractional, interval, later};
use crate::timing::plan::Departure;

/// What fetch went through from one taken branch up to the next.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub windows: u32,
    pub uops: u32,
    /// Whether both branches are the same one.
    pub is_tight: bool,
}

#[derive(Clone, Debug)]
pub struct Prediction {
    /// The time of one turn, and what a taken branch adds by its outcome: if it is direct, and if it is indirect.
    turn: Ticks,
    bubbles: [[Ticks; 8]; 2],
    /// The least time from one taken branch to another.
    taken_interval: Ticks,
    pairing: Option<Pairing>,
    quick: Option<QuickPredictor>,
    /// The low bits of the address after the last taken branch.
    last_taken: u32,
}

impl Prediction {
    pub fn new(model: &Model, spec: &FrontendSpec, additions: &Additions) -> Self {
        let mut direct = [0; 8];
        for (slot, level) in direct[1..].iter_mut().zip(model.branch.iter().flat_map(|branch| branch.btb())) {
            *slot = level.bubbles;
        }
        let overruling = model.branch.as_ref().map_or(0, |branch| branch.overrule_bubbles);
        let (mut indirect, quickest) = (direct, direct[BranchOutcome::FirstBtb as usize]);
        direct[BranchOutcome::Overruled as usize] = quickest + overruling;
        indirect[BranchOutcome::Overruled as usize] =
            quickest + overruling.max(additions.branch.target_overrule_bubbles);
        let quick_turn = fractional(additions.frontend.quick_window_cycles);
        let handover = cycles(direct[BranchOutcome::SecondBtb as usize]);
        let group = spec.uop_cache.as_ref().map_or(spec.decoders, |cache| cache.width);
        Self {
            quick: (quick_turn < CYCLE).then(|| QuickPredictor::new(quick_turn, handover, group)),
            turn: interval(spec.pipes),
            bubbles: [direct, indirect].map(|bubbles| bubbles.map(cycles)),
            taken_interval: cycles(spec.taken_branch_cycles),
            pairing: (spec.pipes == 2).then(Pairing::default),
            last_taken: 0,
        }
    }

    /// Notes a taken branch, and says whether it closes a tight loop: one in which no other is taken.
    #[inline(always)]
    pub fn is_tight(&mut self, branch: u32) -> bool {
        branch == std::mem::replace(&mut self.last_taken, branch)
    }

    /// The time for a stretch of fetch, and what to blame if the core waits for it.
    #[inline(always)]
    pub fn time(&mut self, stretch: Stretch, branch: &Departure, outcome: BranchOutcome) -> (Ticks, Cause) {
        let Stretch { windows, uops, is_tight } = stretch;
        let is_first_level = outcome == BranchOutcome::FirstBtb;
        let bubbles = self.bubbles[usize::from(branch.is_indirect)][outcome as usize] + cycles(branch.bubbles.into());
        let time = match &mut self.quick {
            Some(quick) if is_tight => cycles(quick.turns_of_a_tight_loop(windows, uops)) + bubbles,
            Some(quick) => quick.time(windows, is_first_level & !branch.is_indirect & !branch.returns, bubbles),
            None => {
                let wasted = self.pairing.as_mut().map_or(0, |pairing| pairing.wasted_turns(windows, branch));
                Ticks::from(windows + wasted) * self.turn + bubbles
            }
        };
        // A return's target is ready on the return stack, so it need not wait for the BTB to come round.
        let least = select_unpredictable(is_tight | branch.returns, 0, self.taken_interval);
        let cause = select_unpredictable((windows > 1) & (time >= least), Cause::LineCrossing, Cause::Fetch);
        (later(time, least), select_unpredictable(is_first_level, cause, Cause::Btb))
    }

    /// Starts afresh after a branch that prediction got wrong.
    pub fn restart(&mut self, branch: u32) {
        self.last_taken = branch;
        self.pairing.iter_mut().for_each(Pairing::restart);
        self.quick.iter_mut().for_each(QuickPredictor::restart);
    }
}
