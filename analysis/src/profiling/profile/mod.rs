//! The exact call profile. Its memory grows with the code that ran and its calling contexts, not with the calls made.

mod callgrind;
mod journal;
mod rows;

use std::collections::BTreeMap;

use alignsim_engine::counting::fixed_counts;
use alignsim_engine::{Counter, Counters, Error, Frame, Origin};
use alignsim_traces::{BlockId, FunctionId, ThreadId};
use rustc_hash::FxHashMap;

use self::journal::Journal;
pub use self::rows::{By, Order, Row};
use super::inclusive::{Arc, Held, Holder, Inclusive};
use super::places::Places;
use super::timeline::{Listener, add_to};
use super::tree::TreeBuilder;
use super::{CallTree, Stretch, Subject};

/// The few counters that one instruction moved.
type Counts = Vec<(Counter, u64)>;

/// Where a run's counters fell.
pub struct Profile<'a> {
    /// All that counted.
    pub total: Counters,
    /// The named regions.
    pub regions: Vec<Stretch>,
    /// The work that was left out of every total.
    pub set_apart: Vec<Stretch>,
    /// The calling contexts, if they were asked for.
    pub tree: Option<CallTree>,
    subject: Subject<'a>,
    places: Places<'a>,
    /// For each place.
    own: Vec<Counts>,
    held: FxHashMap<Holder, Held<Counters>>,
    arcs: Vec<Arc<Counters>>,
    threads: BTreeMap<ThreadId, Counters>,
}

/// The calls or jumps from one instruction to one function.
pub(super) struct Call {
    pub site: Option<Origin>,
    pub callee: FunctionId,
    pub is_linkage: bool,
    pub calls: u64,
    /// Their inclusive cost, unless they are recursive.
    pub cost: u64,
}

impl Profile<'_> {
    /// One site and callee may come more than once.
    pub(super) fn calls(&self) -> Vec<Call> {
        let call = |Arc { link, calls, amount, .. }: &Arc<Counters>| Call {
            site: link.site.map(|site| self.places.all[site as usize].origin),
            callee: link.callee,
            is_linkage: link.is_linkage,
            calls: *calls,
            cost: amount.cost(),
        };
        self.arcs.iter().map(call).collect()
    }
}

/// Replays `subject`. The tree of contexts is built only `with_tree`, since a compiler has millions.
pub fn profile(subject: Subject<'_>, with_tree: bool) -> Result<Profile<'_>, Error> {
    let program = subject.placement.program();
    let places = Places::new(subject.trace, program);
    let mut profiler = Profiler {
        subject: &subject,
        places: &places,
        inclusive: Inclusive::new(
            &places,
            subject.trace.symbols().functions().len(),
            Journal::new(subject.no_counts()),
            subject.no_counts(),
        ),
        tree: with_tree.then(|| TreeBuilder::new(&places)),
        own: vec![Vec::new(); places.all.len()],
        executions: vec![0; program.blocks.len()],
        by_place: vec![Vec::new(); program.blocks.len()],
        running: None,
        threads: BTreeMap::new(),
    };
    let stretches = subject.play(&mut profiler)?;
    profiler.end_turn();
    let Profiler { inclusive, tree, mut own, executions, threads, .. } = profiler;
    for (block, executions) in program.blocks.iter().zip(executions).filter(|&(_, executions)| executions > 0) {
        fixed_counts(subject.cpu.model(), program, block, |instruction, _, metric, amount| {
            add_to(&mut own[places.of(instruction)], metric.into(), amount * executions);
        });
    }
    let (tree, held) = (tree.map(|tree| tree.finish(subject.trace)), inclusive.held());
    let total = inclusive.clock.total();
    let arcs = inclusive.arcs;
    let (regions, set_apart) = (stretches.regions, stretches.set_apart);
    Ok(Profile { total, regions, set_apart, tree, subject, places, own, held, arcs, threads })
}

struct Profiler<'a> {
    subject: &'a Subject<'a>,
    places: &'a Places<'a>,
    inclusive: Inclusive<'a, Journal>,
    tree: Option<TreeBuilder<'a>>,
    own: Vec<Counts>,
    executions: Vec<u64>,
    /// The fixed counts of each place of those blocks that ran in recursion.
    by_place: Vec<Vec<(usize, Counts)>>,
    /// The thread whose turn it is, and the clock when that began.
    running: Option<(ThreadId, Counters)>,
    threads: BTreeMap<ThreadId, Counters>,
}

impl Profiler<'_> {
    fn end_turn(&mut self) {
        if let Some((thread, start)) = self.running.take() {
            *self.threads.entry(thread).or_default() += &self.inclusive.clock.total().since(&start);
        }
    }

    fn note_block(&mut self, id: BlockId) {
        let (program, by_place) = (self.subject.placement.program(), &mut self.by_place[id.index()]);
        if by_place.is_empty() {
            let block = program.block(id);
            by_place.extend(block.instructions.clone().map(|instruction| (self.places.of(instruction), Vec::new())));
            fixed_counts(self.subject.cpu.model(), program, block, |instruction, _, metric, amount| {
                by_place[(instruction - block.instructions.start) as usize].1.push((metric.into(), amount));
            });
        }
        for (place, counts) in by_place {
            self.inclusive.note(*place, |counters| add(counters, counts));
        }
    }
}

#[inline]
fn add(counters: &mut Counters, counts: &[(Counter, u64)]) {
    counts.iter().for_each(|&(counter, amount)| counters[counter] += amount);
}

impl Listener for Profiler<'_> {
    type Call = ();

    fn thread(&mut self, thread: ThreadId) {
        self.end_turn();
        self.running = Some((thread, self.inclusive.clock.total()));
    }

    #[inline]
    fn enter(&mut self, frame: &Frame, _: &mut (), starts_call: bool) {
        self.inclusive.enter(frame, starts_call);
        self.tree.iter_mut().for_each(|tree| tree.enter(frame, starts_call));
    }

    #[inline]
    fn leave(&mut self, _: &Frame, _: &mut (), cost: Option<u64>) {
        self.inclusive.leave(cost);
        self.tree.iter_mut().for_each(|tree| tree.leave(cost));
    }

    #[inline]
    fn block(&mut self, id: BlockId, fixed: &[(Counter, u64)]) {
        self.executions[id.index()] += 1;
        self.inclusive.clock.add(fixed);
        if self.inclusive.is_recursing() {
            self.note_block(id);
        }
    }

    #[inline]
    fn count(&mut self, instruction: u32, counter: Counter, amount: u64) {
        let place = self.places.of(instruction);
        self.inclusive.clock.add(&[(counter, amount)]);
        self.inclusive.note(place, |counters| counters[counter] += amount);
        add_to(&mut self.own[place], counter, amount);
    }

    #[inline(always)]
    fn spend(&mut self, instruction: u32, cost: u64) {
        self.tree.iter_mut().for_each(|tree| tree.spend(self.places.of(instruction), cost));
    }
}
