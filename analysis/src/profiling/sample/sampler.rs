//! Takes samples along a timeline, and keeps the truth beside them.

use std::ops::{AddAssign, Range};

use alignsim_engine::{Counter, Frame, Program};
use alignsim_traces::{BlockId, FunctionId, ThreadId};
use rustc_hash::FxHashMap;

use super::timer::{Schedule, Spacing, Timer, rivals};
use super::{Request, Subject};
use crate::profiling::inclusive::{Amount, Clock, Inclusive};
use crate::profiling::places::Places;
use crate::profiling::timeline::Listener;
use crate::profiling::tree::TreeBuilder;

/// The timer asked for, then the rivals from which a better period is chosen.
pub(super) const TIMERS: usize = 4;

/// What was spent, and how many samples fell on it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Seen {
    pub cost: u64,
    pub samples: u64,
}

impl AddAssign<&Self> for Seen {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.cost += other.cost;
        self.samples += other.samples;
    }
}

impl Amount for Seen {
    #[inline]
    fn since(&self, earlier: &Self) -> Self {
        Self { cost: self.cost - earlier.cost, samples: self.samples - earlier.samples }
    }
}

impl Clock for Seen {
    type Amount = Self;
    type Start = Self;

    #[inline]
    fn start(&mut self) -> Self {
        *self
    }

    #[inline]
    fn stop(&mut self, start: Self, sum: &mut Self) {
        *sum += &self.since(&start);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FunctionLog {
    pub calls: u64,
    /// Those during which a sample was taken.
    pub seen_calls: u64,
    /// The clock at its first call and its latest.
    pub first_call: u64,
    pub last_call: u64,
    /// How often each timer fired in its own instructions, before any skid.
    pub firings: [u64; TIMERS],
}

#[derive(Default)]
pub(super) struct Call {
    samples_before: u64,
    was_seen: bool,
}

/// A thread's own time, and when its timers next fire.
struct Countdown {
    now: u64,
    due: [u64; TIMERS],
    soonest: u64,
    /// For each sample under way, how many instructions after the start of the block it lands.
    skidding: Vec<u64>,
}

pub(super) struct Sampler<'a> {
    pub inclusive: Inclusive<'a, Seen>,
    pub tree: Option<TreeBuilder<'a>>,
    /// For each place.
    pub own: Vec<Seen>,
    pub functions: Vec<FunctionLog>,
    pub threads: Vec<Seen>,
    /// How often each place called each function; empty unless the rows are instructions.
    pub arcs: FxHashMap<(usize, FunctionId), u64>,
    /// The periods of the rivals; none unless the period is fixed.
    pub rivals: Option<[u64; TIMERS - 1]>,
    program: &'a Program,
    places: &'a Places<'a>,
    request: &'a Request,
    timer: Timer,
    thread: Option<ThreadId>,
    countdown: Countdown,
    parked: FxHashMap<ThreadId, Countdown>,
    block: Range<u32>,
}

impl<'a> Sampler<'a> {
    pub fn new(subject: &Subject<'a>, places: &'a Places<'a>, request: &'a Request, timer: Timer) -> Self {
        let functions = subject.trace.symbols().functions().len();
        Self {
            inclusive: Inclusive::new(places, functions, Seen::default(), Seen::default()),
            tree: request.with_tree.then(|| TreeBuilder::new(places)),
            own: vec![Seen::default(); places.all.len()],
            functions: vec![FunctionLog::default(); functions],
            threads: vec![Seen::default(); subject.trace.threads().len()],
            arcs: FxHashMap::default(),
            rivals: match request.schedule {
                Schedule::Periodic { period, spacing: Spacing::Fixed, .. } => Some(rivals(period)),
                _ => None,
            },
            program: subject.placement.program(),
            places,
            request,
            timer,
            thread: None,
            countdown: Countdown { now: 0, due: [u64::MAX; TIMERS], soonest: u64::MAX, skidding: Vec::new() },
            parked: FxHashMap::default(),
            block: 0..0,
        }
    }

    fn start_timers(&mut self) -> Countdown {
        let [a, b, c] = self.rivals.unwrap_or([u64::MAX; 3]);
        Countdown { now: 0, due: [self.timer.first(), a, b, c], soonest: 0, skidding: Vec::new() }
    }

    #[cold]
    fn fire(&mut self, instruction: u32) {
        let function = self.places.all[self.places.of(instruction)].function;
        for timer in 0..TIMERS {
            while let due = self.countdown.due[timer]
                && due <= self.countdown.now
            {
                self.functions[function.index()].firings[timer] += 1;
                self.countdown.due[timer] = match self.rivals.filter(|_| timer > 0) {
                    Some(periods) => due.saturating_add(periods[timer - 1]),
                    None => {
                        self.skid_from(instruction);
                        self.timer.after(due)
                    }
                };
            }
        }
        self.countdown.soonest = self.countdown.due.into_iter().min().unwrap_or(u64::MAX);
    }

    fn skid_from(&mut self, instruction: u32) {
        if self.block.contains(&instruction) {
            self.land(u64::from(instruction - self.block.start) + self.request.skid);
        } else {
            self.add(instruction, Seen { cost: 0, samples: 1 });
        }
    }

    /// Takes a sample this many instructions after the start of the block, now or in a later block.
    fn land(&mut self, distance: u64) {
        match distance.checked_sub(self.block.len() as u64) {
            Some(further) => self.countdown.skidding.push(further),
            None => self.add(self.block.start + distance as u32, Seen { cost: 0, samples: 1 }),
        }
    }

    #[inline]
    fn add(&mut self, instruction: u32, seen: Seen) {
        let place = self.places.of(instruction);
        self.inclusive.clock += &seen;
        self.inclusive.note(place, |twice| *twice += &seen);
        self.own[place] += &seen;
        self.thread.into_iter().for_each(|thread| self.threads[thread.0 as usize] += &seen);
        if let Some(tree) = self.tree.as_mut().filter(|_| seen.samples > 0) {
            tree.spend(place, seen.samples);
        }
    }
}

impl Listener for Sampler<'_> {
    type Call = Call;

    fn thread(&mut self, thread: ThreadId) {
        let previous = self.thread.replace(thread);
        if previous.is_none() || matches!(self.request.schedule, Schedule::Periodic { .. }) {
            let next = self.parked.remove(&thread).unwrap_or_else(|| self.start_timers());
            let countdown = std::mem::replace(&mut self.countdown, next);
            self.parked.extend(previous.map(|previous| (previous, countdown)));
        }
    }

    #[inline]
    fn enter(&mut self, frame: &Frame, call: &mut Call, starts_call: bool) {
        self.inclusive.enter(frame, starts_call);
        self.tree.iter_mut().for_each(|tree| tree.enter(frame, starts_call));
        call.samples_before = self.inclusive.clock.samples;
        if let Some(site) = frame.call_site.filter(|_| self.request.by_instruction && !frame.is_linkage) {
            *self.arcs.entry((self.places.of(site), frame.function)).or_default() += u64::from(starts_call);
        }
        if starts_call {
            let log = &mut self.functions[frame.function.index()];
            log.last_call = self.inclusive.clock.cost;
            log.first_call = if log.calls == 0 { log.last_call } else { log.first_call };
            log.calls += 1;
        }
    }

    #[inline]
    fn leave(&mut self, frame: &Frame, call: &mut Call, cost: Option<u64>) {
        self.inclusive.leave(cost);
        self.tree.iter_mut().for_each(|tree| tree.leave(cost));
        call.was_seen |= self.inclusive.clock.samples > call.samples_before;
        self.functions[frame.function.index()].seen_calls += u64::from(cost.is_some() && call.was_seen);
    }

    #[inline]
    fn block(&mut self, id: BlockId, _: &[(Counter, u64)]) {
        self.block = self.program.block(id).instructions.clone();
        if !self.countdown.skidding.is_empty() {
            std::mem::take(&mut self.countdown.skidding).into_iter().for_each(|distance| self.land(distance));
        }
    }

    #[inline]
    fn spend(&mut self, instruction: u32, cost: u64) {
        self.add(instruction, Seen { cost, samples: 0 });
        self.countdown.now += cost;
        if self.countdown.now >= self.countdown.soonest {
            self.fire(instruction);
        }
    }
}
