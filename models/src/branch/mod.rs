//! Branch prediction: a predictor of directions, BTBs, a predictor of indirect targets and a return stack.
//!
//! Each branch trains the predictors before the next is predicted, and no wrong path is followed.

mod bias;
mod btb;
mod direction;
mod history;
mod indirect;
mod quick_target;
mod return_stack;
mod site;

use std::panic::{RefUnwindSafe, UnwindSafe};

use self::bias::Biases;
use self::btb::Btb;
use self::direction::{Direction, Predictor};
use self::history::History;
use self::indirect::Indirect;
use self::quick_target::QuickTargets;
use self::return_stack::ReturnStack;
pub use self::site::{BranchKind, BranchSite};
use crate::parking::{Parking, Shelf, Shelve};
use crate::{Additions, BranchSpec, Guess, IndirectKind, UnknownBranch};

/// How the branch that ends a block was predicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum BranchOutcome {
    /// Rightly not taken, or no branch, or with an unknown successor.
    #[default]
    NotTaken,
    /// Rightly taken, with the target from the first BTB level.
    FirstBtb,
    /// Rightly taken, with the target from the second BTB level.
    SecondBtb,
    /// Rightly taken, with the target from the third BTB level.
    ThirdBtb,
    /// Taken and in no BTB, but the decoders could redirect fetch.
    BtbMiss,
    /// The direction or target was wrong until the branch executed.
    Mispredicted,
    /// As `FirstBtb`, but since the last taken branch the predictor has overruled a quick guess: a branch's usual
    /// direction, or the target of this one.
    Overruled,
}

/// The predictors of one core.
#[derive(Clone, Debug)]
pub struct BranchUnit {
    direction: Direction,
    targets: Targets,
}

// Released types hold these, and are unwind-safe. A plug-in that panics midway can only change later predictions.
impl UnwindSafe for BranchUnit {}
impl RefUnwindSafe for BranchUnit {}
impl UnwindSafe for ParkedUnits {}
impl RefUnwindSafe for ParkedUnits {}

/// The predictors of the cores that are not running, in memory that follows how much of them is in use.
#[derive(Clone, Debug, Default)]
pub struct ParkedUnits(Parking<BranchUnit>);

impl ParkedUnits {
    /// Keeps the predictors of a core.
    pub fn park(&mut self, core: u32, unit: BranchUnit) {
        self.0.park(core, unit);
    }

    /// Gives them back as they were.
    pub fn take(&mut self, core: u32) -> Option<BranchUnit> {
        self.0.take(core)
    }
}

/// All but the predictor of directions, which is kept apart so that the loop over branches is compiled for each kind.
#[derive(Clone, Debug)]
struct Targets {
    history: History,
    btb: Btb,
    indirect: Indirect,
    returns: Option<ReturnStack>,
    biases: Option<Biases>,
    quick_targets: Option<QuickTargets>,
    unknown_branch: UnknownBranch,
    parts: Parts,
}

/// How much a model has to follow. The loop over branches is compiled for each.
#[derive(Clone, Copy, Debug)]
enum Parts {
    /// Nothing needs the history or a BTB, so the loop never asks whether a branch was taken.
    Directions,
    TakenBranches,
    /// Those, and the guesses that the predictors may overrule.
    QuickGuesses,
}

impl BranchUnit {
    /// Predictors that have seen nothing.
    pub fn new(spec: &BranchSpec) -> Self {
        Self::with(spec, &Additions::default(), Guess::default())
    }

    /// The same, with the newer keys and under a guess of their hashes.
    pub fn with(spec: &BranchSpec, additions: &Additions, guess: Guess) -> Self {
        let history = History::new(spec.predictor, guess);
        let plugin = additions.plugins.predictor.map(|plugin| Direction::Plugin((plugin.make)(spec)));
        let direction = plugin.unwrap_or_else(|| Direction::new(spec, &history));
        let indirect = Indirect::new(spec, &history);
        let returns = spec.return_stack.map(ReturnStack::new);
        let biases = (spec.overrule_bubbles > 0).then(Biases::new);
        let quick_targets = (additions.branch.target_overrule_bubbles > 0).then(QuickTargets::default);
        let uses_path = direction.uses_path() || spec.indirect == IndirectKind::Path;
        let parts = match () {
            () if biases.is_some() || quick_targets.is_some() => Parts::QuickGuesses,
            () if uses_path || spec.btb().next().is_some() => Parts::TakenBranches,
            () => Parts::Directions,
        };
        let unknown_branch = spec.unknown_branch;
        let targets = Targets {
            history,
            btb: Btb::new(spec, guess),
            indirect,
            returns,
            biases,
            quick_targets,
            unknown_branch,
            parts,
        };
        Self { direction, targets }
    }

    /// Predicts the branches along a path, one for each of `outcomes`. `path` gives the site at each position, and is
    /// asked for one more, which says where the last branch went.
    ///
    /// `on_fault` is told the position of each misprediction and BTB miss.
    pub fn follow<'a>(
        &mut self,
        path: impl Fn(usize) -> &'a BranchSite,
        outcomes: &mut [BranchOutcome],
        mut on_fault: impl FnMut(usize, BranchKind, BranchOutcome),
    ) {
        /// So many outcomes are searched for a fault at once.
        const GROUP: usize = 32;

        let targets = &mut self.targets;
        direction::with_predictor!(&mut self.direction, predictor => match targets.parts {
            Parts::Directions => targets.follow::<false, false>(predictor, &path, outcomes),
            Parts::TakenBranches => targets.follow::<true, false>(predictor, &path, outcomes),
            Parts::QuickGuesses => targets.follow::<true, true>(predictor, &path, outcomes),
        });
        let is_fault =
            |outcome: &BranchOutcome| matches!(outcome, BranchOutcome::BtbMiss | BranchOutcome::Mispredicted);
        for (start, group) in (0..).step_by(GROUP).zip(outcomes.chunks(GROUP)) {
            if group.iter().fold(false, |has_fault, outcome| has_fault | is_fault(outcome)) {
                let faults = (start..).zip(group).filter(|(_, outcome)| is_fault(outcome));
                faults.for_each(|(position, &outcome)| on_fault(position, path(position).kind, outcome));
            }
        }
    }

    /// Predicts the direction of a conditional branch that needs no target, and says whether that was right.
    pub fn test(&mut self, site: &BranchSite, taken: bool) -> bool {
        let history = &self.targets.history;
        direction::with_predictor!(&mut self.direction, predictor => predictor.resolve(site, history, taken)) == taken
    }
}

impl Targets {
    #[inline(never)]
    fn follow<'a, const FOLLOWS_TAKEN: bool, const GUESSES: bool>(
        &mut self,
        predictor: &mut impl Predictor,
        path: &impl Fn(usize) -> &'a BranchSite,
        outcomes: &mut [BranchOutcome],
    ) {
        let mut site = path(0);
        for (position, outcome) in outcomes.iter_mut().enumerate() {
            let next = path(position + 1);
            *outcome = self.resolve::<FOLLOWS_TAKEN, GUESSES>(predictor, site, next);
            site = next;
        }
    }

    #[inline(always)]
    fn resolve<const FOLLOWS_TAKEN: bool, const GUESSES: bool>(
        &mut self,
        predictor: &mut impl Predictor,
        site: &BranchSite,
        next: &BranchSite,
    ) -> BranchOutcome {
        let mut needs_btb = false;
        let mut is_overruled = false;
        let is_right = if site.kind == BranchKind::Conditional {
            let taken = next.start != site.end;
            let is_right = predictor.resolve(site, &self.history, taken) == taken;
            if GUESSES && let Some(biases) = &mut self.biases {
                biases.observe(site.last_byte(), taken, is_right);
            }
            if !FOLLOWS_TAKEN || !taken {
                let foreseen = if taken { BranchOutcome::FirstBtb } else { BranchOutcome::NotTaken };
                return if is_right { foreseen } else { BranchOutcome::Mispredicted };
            }
            needs_btb = self.unknown_branch == UnknownBranch::NotTaken;
            is_right
        } else {
            if let (BranchKind::Call | BranchKind::IndirectCall, Some(returns)) = (site.kind, &mut self.returns) {
                returns.push(site.end);
            }
            match site.kind {
                BranchKind::None => return BranchOutcome::NotTaken,
                BranchKind::Return => self.returns.as_mut().is_none_or(|returns| returns.pop() == next.start),
                BranchKind::IndirectJump | BranchKind::IndirectCall => {
                    needs_btb = true;
                    is_overruled = GUESSES
                        && self
                            .quick_targets
                            .as_mut()
                            .is_some_and(|quick| !quick.resolve(site.last_byte(), next.start));
                    self.indirect.resolve(site, &self.history, next.start)
                }
                BranchKind::Conditional | BranchKind::Jump | BranchKind::Call => true,
            }
        };
        let mut found = BranchOutcome::FirstBtb;
        if FOLLOWS_TAKEN {
            self.history.push(site.as_branch ^ next.as_target);
            found = self.btb.access(site.last_byte());
        }
        if GUESSES {
            if let Some(quick) = &mut self.quick_targets {
                quick.follow(site.last_byte(), next.start);
            }
            is_overruled |= self.biases.as_mut().is_some_and(Biases::take_overruled);
            if is_overruled && found == BranchOutcome::FirstBtb {
                found = BranchOutcome::Overruled;
            }
        }
        match found {
            BranchOutcome::BtbMiss if needs_btb => BranchOutcome::Mispredicted,
            found if is_right => found,
            _ => BranchOutcome::Mispredicted,
        }
    }
}

impl Shelve for BranchUnit {
    fn shelve(&mut self, shelf: &mut Shelf) {
        self.direction.shelve(shelf);
        self.targets.btb.shelve(shelf);
        self.targets.indirect.shelve(shelf);
    }
}
