//! How lines move between the levels: hits, fills, evictions, writebacks and prefetches.

use super::level::Place;
use super::tier::{L1d, L1i, Tier};
use super::{CacheId, Demand, Hierarchy, Level, Observer, Occurrence, Prefetch, Request, Served};
use crate::cache::{Flags, Line, Slot};
use crate::plugins::{Fill, Kind, Outcome, Trigger};
use crate::{Inclusion, SplitRule, WritebackRule};

/// A request on its way down.
#[derive(Clone, Copy)]
struct Message {
    request: Request,
    /// Whose miss it would be. Prefetches are nobody's, and are not counted as accesses.
    demand: Option<Demand>,
    /// Whether it carries data down, as against asking for it.
    writes: bool,
}

#[derive(Clone, Copy, Default)]
struct Reply {
    served: Served,
    /// A victim cache gives up its line with its dirty flag.
    flags: Flags,
}

/// A line that comes into a cache.
#[derive(Clone, Copy)]
struct Arrival {
    flags: Flags,
    /// Set if this cache prefetched it.
    prefetch: Option<Prefetch>,
    kind: Kind,
}

const FROM_MEMORY: Reply =
    Reply { served: Served { level: Level::Memory, wrong_way: false, prefetch: None }, flags: Flags::CLEAN };

impl Message {
    fn over(self, (first, last): (u64, u64)) -> Self {
        Self { request: Request { first, last, ..self.request }, ..self }
    }

    fn kind(self) -> Kind {
        match self.demand {
            Some(Demand::Fetch) => Kind::Fetch,
            Some(Demand::Load) => Kind::Load,
            Some(Demand::Store) => Kind::Store,
            None => Kind::Prefetch,
        }
    }

    fn reading(self) -> Self {
        Self { writes: false, ..self }
    }
}

#[inline(always)]
fn count_first_use(cache: CacheId, message: Message, observer: &mut impl Observer) {
    observer.count(Occurrence::UsefulPrefetch(cache));
    if message.demand.is_some() {
        observer.demanded_prefetch(cache);
    }
}

impl Hierarchy {
    /// Serves one access of the active core.
    #[inline(always)]
    pub fn access(&mut self, demand: Demand, request: Request, observer: &mut impl Observer) -> Served {
        let message = Message { request, demand: Some(demand), writes: demand == Demand::Store };
        match demand {
            Demand::Fetch if self.core.caches[CacheId::L1i as usize].is_none() => Served::default(),
            Demand::Fetch => self.serve::<L1i>(message, observer).served,
            Demand::Load | Demand::Store => self.serve::<L1d>(message, observer).served,
        }
    }

    /// Brings the line of a prefetch instruction into the first-level data cache.
    pub fn prefetch(&mut self, request: Request, observer: &mut impl Observer) {
        self.prefetch_into::<L1d>(request.first, request, observer);
    }

    /// Serves what counts as one access of a cache.
    #[inline(never)]
    fn serve<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) -> Reply {
        if message.demand.is_some() && !T::ID.is_first() {
            observer.count(Occurrence::Access(T::ID));
        }
        let cache = self.cache::<T>();
        let place = cache.place(message.request.first);
        if place.line != message.request.last >> cache.rules.line_bits {
            return self.serve_split::<T>(message, observer);
        }
        let slot = cache.find(place);
        if let Some(slot) = slot.filter(|&slot| !cache.tags.flags(slot).has(Flags::HIDDEN)) {
            return self.hit::<T>(place, slot, message, observer);
        }
        let line = cache.bytes(place.line);
        let wanted = if self.rules.split == SplitRule::Once { message } else { message.over(line) };
        let Some(mut reply) = self.miss::<T>(wanted, observer) else { return self.pass_down::<T>(message, observer) };
        reply.served.wrong_way = slot.is_some();
        self.receive::<T>(place, slot.is_some(), message, &mut reply, observer);
        self.write_through::<T>(message, observer);
        self.train::<T>(message, Outcome::Miss, observer);
        reply
    }

    /// Serves an access that lies in several lines and yet counts once.
    #[cold]
    fn serve_split<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) -> Reply {
        let cache = self.cache::<T>();
        let bits = cache.rules.line_bits;
        let lines = (message.request.first >> bits..=message.request.last >> bits).map(|line| line << bits);
        let is_hit = lines.clone().all(|address| cache.find(cache.place(address)).is_some());
        let mut reply = Reply { served: Served { level: T::ID.level(), ..Served::default() }, flags: Flags::CLEAN };
        if !is_hit {
            let Some(fetched) = self.miss::<T>(message, observer) else {
                return self.pass_down::<T>(message, observer);
            };
            reply = fetched;
        }
        for address in lines {
            let place = self.cache::<T>().place(address);
            self.receive::<T>(place, true, message, &mut reply, observer);
        }
        self.write_through::<T>(message, observer);
        reply
    }

    #[inline(always)]
    fn hit<T: Tier>(&mut self, place: Place, slot: Slot, message: Message, observer: &mut impl Observer) -> Reply {
        let now = self.tick();
        let cache = self.cache::<T>();
        let mut reply = Reply { served: Served { level: T::ID.level(), ..Served::default() }, flags: Flags::CLEAN };
        cache.report_hit(place, slot, message.request.ip, message.kind());
        if cache.rules.inclusion == Inclusion::Victim && !message.writes {
            let line = cache.tags.remove(place.set, slot);
            reply.flags = Flags::DIRTY.when(line.is_some_and(|line| line.flags.has(Flags::DIRTY)));
            return reply;
        }
        cache.tags.touch(place.set, slot, now);
        cache.tags.mark(slot, cache.rules.on_store.when(message.writes));
        let is_first_use = cache.tags.flags(slot).has(Flags::PREFETCHED);
        if is_first_use {
            count_first_use(T::ID, message, observer);
            reply.served.prefetch = Some(cache.claim_prefetch(slot, message.request.serial));
        }
        cache.grant(place, slot);
        let has_plugins = cache.rules.has_plugins;
        self.write_through::<T>(message, observer);
        if is_first_use || has_plugins || !T::ID.is_first() {
            self.train::<T>(message, if is_first_use { Outcome::FirstUse } else { Outcome::Hit }, observer);
        }
        reply
    }

    /// Counts a miss and fetches its bytes, unless it is a store that does not allocate.
    #[inline(always)]
    fn miss<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) -> Option<Reply> {
        if let Some(demand) = message.demand {
            observer.count(Occurrence::Miss(T::ID, demand));
        }
        let rules = &self.cache::<T>().rules;
        let goes_round = message.writes && (!rules.write_allocate || rules.inclusion == Inclusion::Victim);
        (!goes_round).then(|| self.pass_down::<T>(message.reading(), observer))
    }

    /// Keeps a line that was asked for. `may_be_present` costs a second search, so it is false for a plain miss.
    #[inline(always)]
    fn receive<T: Tier>(
        &mut self,
        place: Place,
        may_be_present: bool,
        message: Message,
        reply: &mut Reply,
        observer: &mut impl Observer,
    ) {
        let now = self.tick();
        let cache = self.cache::<T>();
        if cache.rules.inclusion == Inclusion::Victim && !message.writes {
            return;
        }
        let flags = std::mem::take(&mut reply.flags) | cache.rules.on_store.when(message.writes);
        let Some(slot) = may_be_present.then(|| cache.find(place)).flatten() else {
            let arrival = Arrival { flags, prefetch: None, kind: message.kind() };
            return self.fill::<T>(place, arrival, message.request, observer);
        };
        cache.report_hit(place, slot, message.request.ip, message.kind());
        cache.tags.touch(place.set, slot, now);
        cache.tags.mark(slot, flags);
        if cache.tags.flags(slot).has(Flags::PREFETCHED) {
            count_first_use(T::ID, message, observer);
            cache.claim_prefetch(slot, message.request.serial);
        }
        if cache.rules.way_predictor {
            cache.predict_way(place, slot);
        }
    }

    #[inline(always)]
    fn write_through<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) {
        if message.writes && self.cache::<T>().rules.writes_through {
            self.pass_down::<T>(message, observer);
        }
    }

    /// Sends a message to the level below `T`, a line at a time unless a split access counts once.
    #[inline(always)]
    fn pass_down<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) -> Reply {
        let is_last = !self.goes_on::<T>();
        let Request { first, last, .. } = message.request;
        if message.writes {
            observer.wrote(T::ID, last - first + 1, is_last);
        } else {
            let bits = self.cache::<T>().rules.line_bits;
            observer.read(T::ID, 1 << bits, is_last);
            for _ in first >> bits..last >> bits {
                observer.read(T::ID, 1 << bits, is_last);
            }
        }
        if is_last {
            return FROM_MEMORY;
        }
        let (first, last) = self.outward::<T>((message.request.first, message.request.last));
        let in_line = (1 << self.cache::<T::Below>().rules.line_bits) - 1;
        if first | in_line >= last || self.rules.split == SplitRule::Once {
            return self.serve::<T::Below>(message.over((first, last)), observer);
        }
        self.serve_each_line::<T::Below>(message.over((first, last)), observer)
    }

    /// Serves a line of the level above, in a level whose lines are shorter.
    #[cold]
    fn serve_each_line<T: Tier>(&mut self, message: Message, observer: &mut impl Observer) -> Reply {
        let Request { first, last, .. } = message.request;
        let in_line = (1 << self.cache::<T>().rules.line_bits) - 1;
        let lines = (first & !in_line..=last).step_by(in_line as usize + 1);
        let pieces = lines.map(|line| message.over((line.max(first), (line | in_line).min(last))));
        let replies = pieces.map(|piece| self.serve::<T>(piece, observer));
        replies.max_by_key(|reply| reply.served.level).unwrap_or(FROM_MEMORY)
    }

    /// The addresses by which the level below `T` knows these bytes.
    #[inline(always)]
    fn outward<T: Tier>(&self, (first, last): (u64, u64)) -> (u64, u64) {
        let moved = if T::ID.is_first() { first ^ self.core.space } else { first };
        (moved, moved.saturating_add(last - first))
    }

    /// Puts in a line that is absent, and sees its victim out.
    #[inline(never)]
    fn fill<T: Tier>(&mut self, place: Place, arrival: Arrival, cause: Request, observer: &mut impl Observer) {
        let Arrival { flags, prefetch, kind } = arrival;
        let now = self.tick();
        let space = if T::ID.is_first() { 0 } else { self.core.space };
        let cache = self.cache::<T>();
        let flags = flags | Flags::PREFETCHED.when(prefetch.is_some());
        let Some((slot, victim)) = cache.insert(place, flags, now, cause.ip, kind) else {
            return self.bypass::<T>(Line { number: place.line, flags }, cause, observer);
        };
        if cache.rules.has_plugins {
            let victim = victim.map(|line| cache.bytes(line.number).0);
            let fill = Fill { address: cache.bytes(place.line).0, is_prefetch: prefetch.is_some(), victim };
            cache.prefetchers.iter_mut().for_each(|prefetcher| prefetcher.fill(&fill));
        }
        if cache.rules.way_predictor {
            cache.predict_way(place, slot);
        }
        match prefetch {
            Some(prefetch) => cache.note_prefetch(slot, cause.serial, prefetch),
            None => cache.grant(place, slot),
        }
        if let Some(victim) = victim {
            observer.evicted(T::ID, cache.bytes(victim.number).0 ^ space, cache.bytes(place.line).0 ^ space);
            self.evict::<T>(victim, cause, observer);
        }
    }

    /// Sends a line that the policy does not want where it would have gone as a victim. The levels above keep it.
    #[cold]
    fn bypass<T: Tier>(&mut self, line: Line, cause: Request, observer: &mut impl Observer) {
        if line.flags.has(Flags::PREFETCHED) {
            observer.count(Occurrence::UselessPrefetch(T::ID));
        }
        let bytes = self.cache::<T>().bytes(line.number);
        self.hand_down::<T>(bytes, line.flags.has(Flags::DIRTY), cause, observer);
    }

    #[inline(always)]
    fn evict<T: Tier>(&mut self, victim: Line, cause: Request, observer: &mut impl Observer) {
        if victim.flags.has(Flags::PREFETCHED) {
            observer.count(Occurrence::UselessPrefetch(T::ID));
        }
        let cache = self.cache::<T>();
        let bytes = cache.bytes(victim.number);
        let dirty_above = cache.rules.inclusion == Inclusion::Inclusive && self.recall(T::ID, bytes, observer);
        let is_dirty = dirty_above || victim.flags.has(Flags::DIRTY);
        if is_dirty {
            observer.count(Occurrence::Writeback(T::ID));
        }
        self.hand_down::<T>(bytes, is_dirty, cause, observer);
    }

    /// Offers the bytes of an evicted line to the level below `T`.
    #[inline(always)]
    fn hand_down<T: Tier>(&mut self, bytes: (u64, u64), dirty: bool, cause: Request, observer: &mut impl Observer) {
        if !self.goes_on::<T>() {
            if dirty {
                observer.wrote(T::ID, bytes.1 - bytes.0 + 1, true);
            }
            return;
        }
        if dirty || self.cache::<T::Below>().rules.inclusion == Inclusion::Victim {
            self.take_evicted::<T>(bytes, dirty, cause, observer);
        }
    }

    #[inline(never)]
    fn take_evicted<T: Tier>(&mut self, bytes: (u64, u64), dirty: bool, cause: Request, observer: &mut impl Observer) {
        let rules = self.cache::<T::Below>().rules;
        let takes_victims = rules.inclusion == Inclusion::Victim;
        if !takes_victims && self.rules.writebacks == WritebackRule::AsStores {
            let store = Message { request: cause, demand: Some(Demand::Store), writes: true };
            self.pass_down::<T>(store.over(bytes), observer);
            return;
        }
        let (first, last) = self.outward::<T>(bytes);
        observer.wrote(T::ID, last - first + 1, false);
        let flags = rules.on_store.when(dirty);
        for line in first >> rules.line_bits..(last >> rules.line_bits) + 1 {
            let cache = self.cache::<T::Below>();
            let bytes = cache.bytes(line);
            let place = cache.place(bytes.0);
            let slot = cache.find(place);
            let is_kept = slot.is_some() || takes_victims || rules.write_allocate;
            match slot {
                Some(slot) => {
                    cache.tags.mark(slot, flags);
                    cache.report_hit(place, slot, cause.ip, Kind::Writeback);
                }
                None if is_kept => {
                    let arrival = Arrival { flags, prefetch: None, kind: Kind::Writeback };
                    self.fill::<T::Below>(place, arrival, cause, observer);
                }
                None => {}
            }
            if dirty && (rules.writes_through || !is_kept) {
                self.hand_down::<T::Below>(bytes, true, cause, observer);
            }
        }
    }

    /// Removes bytes from every cache above `id`, and says whether any had them dirty.
    fn recall(&mut self, id: CacheId, (first, last): (u64, u64), observer: &mut impl Observer) -> bool {
        let others = self.parked.iter_mut().take(if self.shared == Some(id) { usize::MAX } else { 0 });
        let mut is_dirty = false;
        for core in others.chain([&mut self.core]) {
            for upper in [CacheId::L1i, CacheId::L1d, CacheId::L2].into_iter().take(id as usize) {
                let Some(cache) = &core.caches[upper as usize] else { continue };
                let (space, bits) = (if upper.is_first() { core.space } else { 0 }, cache.rules.line_bits);
                for line in (first ^ space) >> bits..((last ^ space) >> bits) + 1 {
                    let Some(flags) = core.remove(upper, line) else { continue };
                    is_dirty |= flags.has(Flags::DIRTY);
                    if flags.has(Flags::PREFETCHED) {
                        observer.count(Occurrence::UselessPrefetch(upper));
                    }
                }
            }
        }
        is_dirty
    }

    #[inline(always)]
    fn train<T: Tier>(&mut self, message: Message, outcome: Outcome, observer: &mut impl Observer) {
        let Some(cache) = self.core.caches[T::ID as usize].as_mut().filter(|cache| !cache.prefetchers.is_empty())
        else {
            return;
        };
        let Request { first: address, ip: instruction, .. } = message.request;
        let trigger = Trigger { address, instruction, kind: message.kind(), outcome, writes: message.writes };
        let is_plain_hit = T::ID.is_first() && outcome == Outcome::Hit;
        let start = self.wanted.len();
        for prefetcher in cache.prefetchers.iter_mut().filter(|own| !is_plain_hit || own.sees_first_level_hits()) {
            prefetcher.observe(&trigger, &mut self.wanted);
        }
        let fence = cache.rules.prefetch_fence;
        for index in start..self.wanted.len() {
            let wanted = self.wanted[index];
            if (wanted ^ address) & fence == 0 {
                self.prefetch_into::<T>(wanted, message.request, observer);
            }
        }
        self.wanted.truncate(start);
    }

    #[inline(never)]
    fn prefetch_into<T: Tier>(&mut self, address: u64, cause: Request, observer: &mut impl Observer) {
        let cache = self.cache::<T>();
        let place = cache.place(address);
        if cache.find(place).is_some() {
            return;
        }
        observer.count(Occurrence::Prefetched(T::ID));
        let message = Message { request: cause, demand: None, writes: false }.over(cache.bytes(place.line));
        let Reply { served, flags } = self.pass_down::<T>(message, observer);
        // A line that is still on its way to the level below arrives here no sooner.
        let prefetch = served.prefetch.unwrap_or(Prefetch { age: 0, from: served.level });
        self.fill::<T>(place, Arrival { flags, prefetch: Some(prefetch), kind: Kind::Prefetch }, cause, observer);
    }
}
