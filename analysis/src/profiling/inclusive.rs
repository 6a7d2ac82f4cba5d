//! What is spent while each function, call site and inlined function is on the stack.
//!
//! A call reads the clock as it starts and ends, and adds the difference to its arc: its site and callee. Recursion
//! counts once because an arc also records which of the things that it puts on the stack were not there already.

use std::ops::AddAssign;

use alignsim_engine::{Counters, Frame};
use alignsim_traces::FunctionId;
use rustc_hash::FxHashMap;

use super::Extremes;
use super::places::Places;

/// Something that a clock counts.
pub(super) trait Amount: Clone + for<'a> AddAssign<&'a Self> {
    fn since(&self, earlier: &Self) -> Self;
}

impl Amount for Counters {
    #[inline]
    fn since(&self, earlier: &Self) -> Self {
        Counters::since(self, earlier)
    }
}

/// Measures stretches that nest.
pub(super) trait Clock {
    type Amount: Amount;
    type Start;

    fn start(&mut self) -> Self::Start;

    /// Ends the innermost stretch, and adds what was spent in it to `sum`.
    fn stop(&mut self, start: Self::Start, sum: &mut Self::Amount);
}

/// Something that can be on the stack, by its index in the trace or in [`Places`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Holder {
    Function(FunctionId),
    Place(usize),
    Inlined(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub site: Option<u32>,
    pub callee: FunctionId,
    pub is_linkage: bool,
    /// A bit for each of its holders, set if that was not on the stack yet.
    outermost: u64,
}

pub(super) struct Arc<A> {
    pub link: Link,
    pub calls: u64,
    pub extremes: Extremes,
    pub amount: A,
}

impl Link {
    /// Whether the callee was not on the stack yet.
    pub fn is_outermost(&self) -> bool {
        self.outermost & 1 != 0
    }

    #[inline]
    fn for_each_holder(&self, places: &Places, mut visit: impl FnMut(u64, Holder)) {
        visit(1, Holder::Function(self.callee));
        if let Some(site) = self.site {
            visit(2, Holder::Place(site as usize));
            let inlined = places.inlined_at(site as usize).iter().enumerate();
            inlined.for_each(|(depth, &inlined)| visit(4 << depth, Holder::Inlined(inlined)));
        }
    }
}

/// How often each holder is on the stack.
struct Depths {
    functions: Vec<u32>,
    places: Vec<u32>,
    inlined: Vec<u32>,
}

impl Depths {
    #[inline]
    fn of(&mut self, holder: Holder) -> &mut u32 {
        match holder {
            Holder::Function(function) => &mut self.functions[function.index()],
            Holder::Place(place) => &mut self.places[place],
            Holder::Inlined(inlined) => &mut self.inlined[inlined as usize],
        }
    }
}

pub(super) struct Inclusive<'a, C: Clock> {
    /// The listener moves it on.
    pub clock: C,
    pub arcs: Vec<Arc<C::Amount>>,
    places: &'a Places<'a>,
    zero: C::Amount,
    depths: Depths,
    indices: FxHashMap<Link, u32>,
    /// The arc of each frame.
    stack: Vec<u32>,
    starts: Vec<C::Start>,
    is_recursing: bool,
    /// What instructions spent themselves while their holder was on the stack further out, and so is in an arc.
    twice: FxHashMap<Holder, C::Amount>,
}

/// One holder's share of the arcs.
#[derive(Clone)]
pub(super) struct Held<A> {
    /// The calls to a function, or from a site.
    pub calls: u64,
    pub extremes: Extremes,
    /// All that was spent while it was on the stack.
    pub amount: A,
}

impl<'a, A: Amount, C: Clock<Amount = A>> Inclusive<'a, C> {
    pub fn new(places: &'a Places<'a>, functions: usize, clock: C, zero: A) -> Self {
        Self {
            clock,
            arcs: Vec::new(),
            places,
            zero,
            depths: Depths {
                functions: vec![0; functions],
                places: vec![0; places.all.len()],
                inlined: vec![0; places.inlined.len()],
            },
            indices: FxHashMap::default(),
            stack: Vec::new(),
            starts: Vec::new(),
            is_recursing: false,
            twice: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn enter(&mut self, frame: &Frame, starts_call: bool) {
        let site = frame.call_site.map(|instruction| self.places.of(instruction) as u32);
        let mut link = Link { site, callee: frame.function, is_linkage: frame.is_linkage, outermost: 0 };
        { link }.for_each_holder(self.places, |bit, holder| {
            let depth = self.depths.of(holder);
            link.outermost |= if *depth == 0 { bit } else { 0 };
            *depth += 1;
        });
        let arc = *self.indices.entry(link).or_insert_with(|| {
            self.arcs.push(Arc { link, calls: 0, extremes: Extremes::default(), amount: self.zero.clone() });
            self.arcs.len() as u32 - 1
        });
        self.arcs[arc as usize].calls += u64::from(starts_call);
        self.stack.push(arc);
        self.is_recursing = !link.is_outermost();
        if link.outermost != 0 {
            self.starts.push(self.clock.start());
        }
    }

    #[inline]
    pub fn leave(&mut self, cost: Option<u64>) {
        let Some(arc) = self.stack.pop().map(|arc| &mut self.arcs[arc as usize]) else { return };
        arc.link.for_each_holder(self.places, |_, holder| *self.depths.of(holder) -= 1);
        cost.into_iter().for_each(|cost| arc.extremes.include(cost));
        if let Some(start) = self.starts.pop_if(|_| arc.link.outermost != 0) {
            self.clock.stop(start, &mut arc.amount);
        }
        self.is_recursing = self.stack.last().is_some_and(|&top| !self.arcs[top as usize].link.is_outermost());
    }

    /// Whether the running function is on the stack more than once. Only then is there anything to note.
    #[inline]
    pub fn is_recursing(&self) -> bool {
        self.is_recursing
    }

    /// Notes that the instruction at `place` spent what `add` adds.
    #[inline]
    pub fn note(&mut self, place: usize, add: impl Fn(&mut A)) {
        if !self.is_recursing {
            return;
        }
        let inlined = self.places.inlined_at(place).iter().map(|&inlined| Holder::Inlined(inlined));
        for holder in inlined.chain([Holder::Place(place)]).filter(|&holder| *self.depths.of(holder) > 0) {
            add(self.twice.entry(holder).or_insert_with(|| self.zero.clone()));
        }
    }

    /// What each holder held. For places and inlined functions that leaves out their own instructions, which the
    /// caller adds in full.
    pub fn held(&self) -> FxHashMap<Holder, Held<A>> {
        let mut all = FxHashMap::<Holder, Held<A>>::default();
        for Arc { link, calls, extremes, amount } in &self.arcs {
            link.for_each_holder(self.places, |bit, holder| {
                let none = || Held { calls: 0, extremes: Extremes::default(), amount: self.zero.clone() };
                let held = all.entry(holder).or_insert_with(none);
                if link.outermost & bit != 0 {
                    held.amount += amount;
                }
                if matches!((holder, link.is_linkage), (Holder::Function(_), _) | (Holder::Place(_), false)) {
                    held.calls += calls;
                    held.extremes.merge(*extremes);
                }
            });
        }
        for (holder, twice) in &self.twice {
            all.entry(*holder).and_modify(|held| held.amount = held.amount.since(twice));
        }
        all
    }
}
