//! The shadow call stack.
//!
//! Calls and returns do not pair up in real programs, so frames are tied to the stack slot of their return address
//! and to the function that is running:
//!
//! - A return ends the frame whose slot it reads, and all above. So does a jump to an address taken from that slot,
//!   which is how an exception lands.
//! - A return through the slot of a suspended stack, or to the start of a function on an unknown one, switches
//!   coroutines. Each has a stack of its own, as it has in a debugger.
//! - A jump into the middle of a function that is on the stack ends the frames above it, as `longjmp` does.
//! - Any other jump to another function is a tail call. The caller stays on the stack until the callee returns,
//!   unless it is linkage, which gives way to its target.

mod map;

use std::collections::BTreeMap;

use alignsim_traces::{BlockId, Event, Exit, FunctionId};

use self::map::BlockFacts;
pub use self::map::CallMap;

/// The slot of a frame whose call was not seen: the outermost, or a signal handler.
const UNKNOWN_SLOT: u64 = u64::MAX;
const SLOT_BYTES: u64 = 8;
/// A return from no further than this below the top frame's slot is a `push` and `ret` in place of a jump.
const SAME_STACK_BYTES: u64 = 512;

/// One activation of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The function.
    pub function: FunctionId,
    /// The call or jump that entered it, as an index into [`Program::instructions`](crate::Program::instructions).
    pub call_site: Option<u32>,
    /// How it was entered.
    pub entry: Entry,
    /// Whether it only passes control on: a stub of the linkage table, the lazy binder or a retpoline.
    pub is_linkage: bool,
    /// In a [`Transition`]: set if it comes or goes with its coroutine, and so neither starts nor ends. The number
    /// tells a thread's suspended coroutines apart.
    pub switch: Option<u64>,
    /// The address of its return address; `u64::MAX` where that is unknown.
    pub slot: u64,
}

/// How a frame came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// By a call, directly or through the linkage table.
    Call,
    /// By a jump to the function's start.
    TailCall,
    /// As a signal handler.
    Signal,
    /// It was running when the trace, a stretch of it or a forked process began; or control arrived in its middle.
    Found,
}

/// A change to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// This frame is the new top.
    Entered(Frame),
    /// This frame, the top, is gone.
    Left(Frame),
}

/// One thread's call stack.
#[derive(Clone, Debug, Default)]
pub struct CallStack {
    frames: Vec<Frame>,
    /// How the last block ended. It takes effect with the next, so a return is counted in the function it leaves.
    pending: Option<Pending>,
    /// For each signal handler now running, its frame's depth and how the interrupted block ended.
    interrupted: Vec<(usize, Option<Pending>)>,
    signal_starts: bool,
    /// The stacks of coroutines that are not running, by the slot of their top frame.
    suspended: BTreeMap<u64, Vec<Frame>>,
    /// The frames of the process that forked this one, until it runs.
    inherited: Vec<Frame>,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    exit: Exit,
    instruction: u32,
    /// The block's last data address, which for a call or return is the slot of the return address.
    slot: Option<u64>,
    binds: bool,
}

impl CallStack {
    /// The frames, outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The stack of a process that this thread forks now.
    pub fn forked(&self) -> Self {
        let inherited = self.frames.iter().map(|&frame| Frame { entry: Entry::Found, ..frame }).collect();
        Self { inherited, ..Self::default() }
    }

    /// Brings the stack up to a block that is about to run with these data addresses.
    #[inline]
    pub fn advance(&mut self, map: &CallMap, block: BlockId, addresses: &[u64], notify: &mut impl FnMut(Transition)) {
        let facts = &map.blocks[block.index()];
        let Some(instruction) = facts.last_instruction else { return };
        let now = Pending { exit: facts.exit, instruction, slot: addresses.last().copied(), binds: facts.binds };
        let pending = self.pending.replace(now);
        let moves = pending.is_none_or(|last| matches!(last.exit, Exit::Call(_) | Exit::IndirectCall | Exit::Return));
        if moves || self.frames.last().is_none_or(|top| top.function != facts.function) {
            self.follow(pending, facts, notify);
        }
    }

    /// Takes note of an event between two blocks.
    pub fn event(&mut self, event: &Event, notify: &mut impl FnMut(Transition)) {
        match event {
            Event::Signal { .. } => {
                self.interrupted.push((self.frames.len(), self.pending.take()));
                self.signal_starts = true;
            }
            Event::SignalReturn => {
                if let Some((depth, pending)) = self.interrupted.pop() {
                    self.pop_to(depth, notify);
                    self.pending = pending;
                }
            }
            Event::Gap | Event::ThreadExit => {
                self.pop_to(0, notify);
                *self = Self::default();
            }
            _ => {}
        }
    }

    fn follow(&mut self, last: Option<Pending>, facts: &BlockFacts, notify: &mut impl FnMut(Transition)) {
        let arrival = Frame {
            function: facts.function,
            call_site: None,
            entry: if facts.starts_function { Entry::Call } else { Entry::Found },
            is_linkage: facts.is_linkage || last.is_some_and(|last| last.binds),
            switch: None,
            slot: UNKNOWN_SLOT,
        };
        let Some(last) = last else { return self.start(arrival, notify) };
        let top_slot = self.frames.last().map_or(UNKNOWN_SLOT, |top| top.slot);
        match (last.exit, last.slot) {
            (Exit::Call(_) | Exit::IndirectCall, slot) => {
                let slot = slot.unwrap_or(top_slot.saturating_sub(SLOT_BYTES));
                if slot >= top_slot {
                    self.end_abandoned_frames(slot, notify);
                }
                let call_site = Some(last.instruction);
                return self.push(Frame { call_site, entry: Entry::Call, slot, ..arrival }, notify);
            }
            (Exit::Return, slot) => {
                let slot = slot.unwrap_or(top_slot);
                if !self.leave_through(slot, notify) {
                    if top_slot == UNKNOWN_SLOT {
                        // To a caller from before the recording, or from a handler to the code that ends it.
                        self.pop_to(self.interrupted.last().map_or(0, |&(depth, _)| depth), notify);
                        return self.push(Frame { entry: Entry::Found, ..arrival }, notify);
                    }
                    if facts.starts_function && top_slot.wrapping_sub(slot) > SAME_STACK_BYTES {
                        self.suspend(notify);
                        return self.push(Frame { slot: slot.saturating_add(SLOT_BYTES), ..arrival }, notify);
                    }
                }
            }
            (Exit::IndirectJump, Some(slot)) if !facts.starts_function => _ = self.leave_through(slot, notify),
            _ => {}
        }
        if facts.starts_program {
            self.unwind_to(0, notify);
        }
        self.arrive(arrival, Some(last.instruction), notify);
    }

    /// Control comes from no block: at the start of a thread, a stretch or a signal handler.
    #[cold]
    fn start(&mut self, arrival: Frame, notify: &mut impl FnMut(Transition)) {
        let inherited = std::mem::take(&mut self.inherited);
        if std::mem::take(&mut self.signal_starts) {
            return self.push(Frame { entry: Entry::Signal, ..arrival }, notify);
        }
        // After `exec`, or on a new stack, the child does not go on where its parent was.
        if inherited.last().is_some_and(|top| top.function == arrival.function) {
            inherited.into_iter().for_each(|frame| self.push(frame, notify));
        }
        self.arrive(arrival, None, notify);
    }

    /// Makes the function of `arrival` the top, where no call leads to it.
    #[inline]
    fn arrive(&mut self, arrival: Frame, jump: Option<u32>, notify: &mut impl FnMut(Transition)) {
        let Some(&top) = self.frames.last() else { return self.push(arrival, notify) };
        if top.function == arrival.function {
            return;
        }
        let is_start = arrival.entry == Entry::Call || top.is_linkage;
        let (call_site, entry) = if top.is_linkage {
            self.pop_to(self.frames.len() - 1, notify);
            (top.call_site, top.entry)
        } else {
            (jump, if is_start { Entry::TailCall } else { Entry::Found })
        };
        // Functions that tail-call each other for ever, as threaded interpreters do, must not pile up.
        let in_reach = self.frames.iter().rev().take_while(|frame| !is_start || frame.slot == top.slot);
        if let Some(above) = { in_reach }.position(|frame| frame.function == arrival.function) {
            self.unwind_to(self.frames.len() - above - usize::from(is_start), notify);
            if !is_start {
                return;
            }
        }
        self.push(Frame { call_site, entry, slot: top.slot, ..arrival }, notify);
    }

    /// Ends the frames that return through `slot`, on this stack or a suspended one. False if there are none.
    #[inline]
    fn leave_through(&mut self, slot: u64, notify: &mut impl FnMut(Transition)) -> bool {
        let find = |frames: &[Frame]| {
            let last = frames.iter().rposition(|frame| frame.slot == slot && slot != UNKNOWN_SLOT)?;
            Some(frames[..last].iter().rposition(|frame| frame.slot != slot).map_or(0, |caller| caller + 1))
        };
        let depth = find(&self.frames).or_else(|| {
            let (&key, frames) = self.suspended.range(..=slot).next_back()?;
            let depth = find(frames)?;
            let frames = self.suspended.remove(&key)?;
            self.suspend(notify);
            frames.iter().for_each(|&frame| notify(Transition::Entered(Frame { switch: Some(key), ..frame })));
            self.frames = frames;
            Some(depth)
        });
        depth.map(|depth| self.unwind_to(depth, notify)).is_some()
    }

    fn suspend(&mut self, notify: &mut impl FnMut(Transition)) {
        let frames = std::mem::take(&mut self.frames);
        self.interrupted.clear();
        if let Some(slot) = frames.last().map(|top| top.slot) {
            frames.iter().rev().for_each(|&frame| notify(Transition::Left(Frame { switch: Some(slot), ..frame })));
            self.suspended.insert(slot, frames);
        }
    }

    /// A call at or above the top frame's slot shows that frames were abandoned, as by a `longjmp` to an outer
    /// activation of a recursive function; unless the caller has only moved to another stack.
    #[cold]
    fn end_abandoned_frames(&mut self, slot: u64, notify: &mut impl FnMut(Transition)) {
        let depth = self.frames.iter().rposition(|frame| frame.slot > slot).map_or(0, |live| live + 1);
        let (live, abandoned) = self.frames.split_at(depth);
        let function = |frames: &[Frame]| frames.last().map(|top| top.function);
        if function(live) == function(abandoned) || abandoned.iter().any(|frame| frame.slot == slot) {
            self.unwind_to(depth, notify);
        }
    }

    #[inline]
    fn push(&mut self, frame: Frame, notify: &mut impl FnMut(Transition)) {
        self.frames.push(frame);
        notify(Transition::Entered(frame));
    }

    #[inline]
    fn unwind_to(&mut self, depth: usize, notify: &mut impl FnMut(Transition)) {
        self.pop_to(depth, notify);
        // A handler that leaves by `siglongjmp` never returns.
        while self.interrupted.pop_if(|(handler, _)| *handler >= depth).is_some() {}
    }

    #[inline]
    fn pop_to(&mut self, depth: usize, notify: &mut impl FnMut(Transition)) {
        while self.frames.len() > depth
            && let Some(frame) = self.frames.pop()
        {
            notify(Transition::Left(frame));
        }
    }
}
