//! A replay as one stack and one clock.
//!
//! A listener sees frames come and go, and costs fall on instructions in between. Threads and coroutines take turns:
//! at a switch the frames of one leave and those of the other enter, without their calls ending or starting. The clock
//! stands still outside the selection and while work is set apart.

mod gate;

use std::ops::Range;

use alignsim_engine::counting::fixed_counts;
use alignsim_engine::{Counter, Entry, Execution, Frame, Observer, Transition};
use alignsim_traces::{BlockId, Event, ProcessId, ThreadId};
use rustc_hash::FxHashMap;

use self::gate::{Gate, Marks};
use super::subject::{Stretches, Subject};

/// Follows a timeline. Instructions are indices into the placed program's.
pub(super) trait Listener {
    /// What it keeps for each call until that ends.
    type Call: Default;

    /// Whether it looks at the evictions of the executions that it watches.
    const WANTS_EVICTIONS: bool = false;

    /// Another thread runs from here on. The stack is empty.
    fn thread(&mut self, _thread: ThreadId) {}

    /// A frame is the new top. `starts_call` if that is a call that counts.
    fn enter(&mut self, _frame: &Frame, _call: &mut Self::Call, _starts_call: bool) {}

    /// The top frame is gone. If that ends a call that counts, `cost` is what all of it took.
    fn leave(&mut self, _frame: &Frame, _call: &mut Self::Call, _cost: Option<u64>) {}

    /// A block runs, whether it counts or not.
    fn watch(&mut self, _execution: &Execution) {}

    /// A block that counts runs, and counts `fixed` as it always does.
    fn block(&mut self, _id: BlockId, _fixed: &[(Counter, u64)]) {}

    /// An instruction counts something that is not among its block's fixed counts.
    fn count(&mut self, _instruction: u32, _counter: Counter, _amount: u64) {}

    /// The clock moves on. This repeats what `block` and `count` tell, for listeners that want only the cost.
    fn spend(&mut self, _instruction: u32, _cost: u64) {}
}

struct Activation<C> {
    frame: Frame,
    call: C,
    counts: bool,
    /// While it is on the stack, the clock at which it would have started without pauses; otherwise its cost so far.
    time: u64,
}

/// A thread that is not running.
struct Parked<C> {
    stack: Vec<Activation<C>>,
    marks: Marks,
}

pub(super) struct Timeline<'a, L: Listener> {
    subject: &'a Subject<'a>,
    listener: &'a mut L,
    is_timed: bool,
    gate: Gate<'a>,
    clock: u64,
    /// Instructions so far, counted or not, and those that count.
    executed: u64,
    interval: Range<u64>,
    fixed: Vec<Vec<(Counter, u64)>>,
    thread: Option<ThreadId>,
    stack: Vec<Activation<L::Call>>,
    /// The stall after a call or return is reported with the next block, and is the branch's. So transitions wait.
    waiting: Vec<Transition>,
    /// The last instruction that this thread ran, if it was in the interval.
    last_instruction: Option<u32>,
    threads: FxHashMap<ThreadId, Parked<L::Call>>,
    /// The frames of coroutines that are not running, by thread, coroutine and depth.
    suspended: FxHashMap<(Option<ThreadId>, u64, usize), Activation<L::Call>>,
}

impl<'a, L: Listener> Timeline<'a, L> {
    pub fn new(subject: &'a Subject<'a>, listener: &'a mut L) -> Self {
        let interval = subject.selection.interval.clone().unwrap_or(0..u64::MAX);
        Self {
            subject,
            listener,
            is_timed: subject.cpu.is_timed(),
            gate: Gate::new(subject),
            clock: 0,
            executed: 0,
            interval: interval.start.max(subject.selection.scope.warmup)..interval.end,
            fixed: vec![Vec::new(); subject.placement.program().blocks.len()],
            thread: None,
            stack: Vec::new(),
            waiting: Vec::new(),
            last_instruction: None,
            threads: FxHashMap::default(),
            suspended: FxHashMap::default(),
        }
    }

    /// Gives the number of instructions replayed, and the regions and what was set apart.
    pub fn finish(mut self) -> (u64, Stretches) {
        self.settle();
        (self.executed, self.gate.finish())
    }

    #[inline]
    fn run_on(&mut self, thread: ThreadId) {
        if self.thread != Some(thread) {
            self.switch_to(thread);
        }
    }

    #[cold]
    fn switch_to(&mut self, thread: ThreadId) {
        self.settle();
        let stack: Vec<_> = std::iter::from_fn(|| self.pop(false)).collect();
        let next = self.threads.remove(&thread).unwrap_or(Parked { stack: Vec::new(), marks: Marks::default() });
        let marks = self.gate.swap_marks(next.marks);
        if let Some(previous) = self.thread.replace(thread) {
            self.threads.insert(previous, Parked { stack, marks });
        }
        self.last_instruction = None;
        self.listener.thread(thread);
        next.stack.into_iter().rev().for_each(|activation| self.push(activation, false));
    }

    /// Carries out the transitions that were waiting.
    #[inline]
    fn settle(&mut self) {
        for index in 0..self.waiting.len() {
            match self.waiting[index] {
                Transition::Entered(frame) => {
                    let resumed = frame
                        .switch
                        .and_then(|coroutine| self.suspended.remove(&(self.thread, coroutine, self.stack.len())));
                    let is_call = frame.switch.is_none() && frame.entry != Entry::Found;
                    let fresh = || Activation { frame, call: L::Call::default(), counts: false, time: 0 };
                    self.push(resumed.unwrap_or_else(fresh), is_call && self.interval.contains(&self.executed));
                }
                Transition::Left(frame) => {
                    if let Some((activation, coroutine)) = self.pop(frame.switch.is_none()).zip(frame.switch) {
                        self.suspended.insert((self.thread, coroutine, self.stack.len()), activation);
                    }
                }
            }
        }
        self.waiting.clear();
    }

    #[inline]
    fn push(&mut self, mut activation: Activation<L::Call>, is_call: bool) {
        self.gate.enter(activation.frame.function, is_call);
        let starts_call = is_call && self.gate.is_open();
        activation.counts |= starts_call;
        activation.time = self.clock - activation.time;
        self.listener.enter(&activation.frame, &mut activation.call, starts_call);
        self.stack.push(activation);
    }

    #[inline]
    fn pop(&mut self, ends: bool) -> Option<Activation<L::Call>> {
        let mut activation = self.stack.pop()?;
        activation.time = self.clock - activation.time;
        let cost = (ends && activation.counts).then_some(activation.time);
        self.listener.leave(&activation.frame, &mut activation.call, cost);
        self.gate.leave(activation.frame.function);
        Some(activation)
    }

    #[inline(always)]
    fn charge(&mut self, instruction: u32, counter: Counter, amount: u64) {
        self.gate.count(counter, amount);
        if self.gate.is_open() {
            self.listener.count(instruction, counter, amount);
            if counter.is_cost(self.is_timed) {
                self.clock += amount;
                self.listener.spend(instruction, amount);
            }
        }
    }

    #[inline]
    fn run_whole(&mut self, execution: &Execution) {
        let (block, fixed) = (execution.block, &mut self.fixed[execution.id.index()]);
        if fixed.is_empty() {
            fixed_counts(self.subject.cpu.model(), self.subject.placement.program(), block, |_, _, metric, amount| {
                add_to(fixed, metric.into(), amount);
            });
        }
        self.gate.count_all(fixed);
        if self.gate.is_open() {
            self.listener.block(execution.id, fixed);
            if !self.is_timed {
                self.clock += block.instructions.len() as u64;
                block.instructions.clone().for_each(|instruction| self.listener.spend(instruction, 1));
            }
        }
    }
}

impl<L: Listener> Observer for Timeline<'_, L> {
    fn wants_stack(&self) -> bool {
        true
    }

    fn wants_evictions(&self) -> bool {
        L::WANTS_EVICTIONS
    }

    #[inline]
    fn block(&mut self, execution: &Execution) {
        self.run_on(execution.thread);
        let all = execution.block.instructions.clone();
        if let Some(branch) = self.last_instruction {
            let late = execution.incidents().filter(|incident| !all.contains(&incident.site.instruction));
            late.for_each(|late| self.charge(branch, late.counter, late.amount));
        }
        self.settle();
        self.listener.watch(execution);
        let index = |number: u64| all.start + number.saturating_sub(self.executed).min(all.len() as u64) as u32;
        let counted = index(self.interval.start)..index(self.interval.end);
        self.executed += all.len() as u64;
        if counted.is_empty() {
            self.last_instruction = self.last_instruction.filter(|_| all.is_empty());
            return;
        }
        if counted == all {
            self.run_whole(execution);
        } else {
            let (model, program) = (self.subject.cpu.model(), self.subject.placement.program());
            fixed_counts(model, program, execution.block, |instruction, _, metric, amount| {
                if counted.contains(&instruction) {
                    self.charge(instruction, metric.into(), amount);
                }
            });
        }
        execution.incidents().for_each(|incident| {
            if counted.contains(&incident.site.instruction) {
                self.charge(incident.site.instruction, incident.counter, incident.amount);
            } else if self.last_instruction.is_none() && counted == all {
                // The branch to blame is another thread's.
                self.charge(all.start, incident.counter, incident.amount);
            }
        });
        self.last_instruction = (counted.end == all.end).then(|| all.end - 1);
    }

    #[inline]
    fn transition(&mut self, thread: ThreadId, transition: Transition) {
        self.run_on(thread);
        self.waiting.push(transition);
    }

    fn event(&mut self, thread: ThreadId, _: ProcessId, event: &Event) {
        if let Event::Mark(mark) = event {
            self.run_on(thread);
            self.gate.mark(mark, self.interval.contains(&self.executed));
        }
    }
}

/// Adds to a short list of counts.
#[inline]
pub(super) fn add_to<K: PartialEq>(counts: &mut Vec<(K, u64)>, key: K, amount: u64) {
    match counts.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += amount,
        None => counts.push((key, amount)),
    }
}
