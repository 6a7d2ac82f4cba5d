//! Where a bundle's µops come from, and how long they take: the µop cache, the decoders or the loop buffer.

use super::Frontend;
use crate::counting::FetchMiss;
use crate::timing::Cause;
use crate::timing::clock::{Ticks, whole_cycles};
use crate::timing::delivery::{DeliveryTable, Phase};
use crate::timing::memo::{DecoderClocks, Key, Lookup, Memo, Obstacles, Source};
use crate::timing::plan::Piece;
use crate::timing::plan::bundle::{Bundle, BundleId, Bundles};
use crate::timing::uop_cache::{Residence, UopCache};

/// A bundle on its way.
#[derive(Clone, Copy)]
pub struct Request {
    pub bundle: BundleId,
    /// The index of its last block in the run.
    pub position: u32,
    /// The µops issued, with its own.
    pub issued: u64,
    /// Whether fetch goes elsewhere after it.
    pub taken: bool,
}

/// One piece on its way.
#[derive(Clone, Copy)]
struct Turn<'a> {
    piece: &'a Piece,
    /// Its place in the bundle.
    place: usize,
    /// Whether fetch goes elsewhere after it.
    taken: bool,
}

/// What the delivery of a bundle has come to so far.
struct Delivery {
    memo: Memo,
    /// The time that each stage of the decoders has worked.
    predecoding: Ticks,
    decoding: Ticks,
    /// How much the piece in `supply.culprit` is to blame: the rarity of its trouble, then the time beyond its issue.
    worst: (u8, Ticks),
}

impl Frontend {
    /// Takes a bundle that has no fetch misses through the µop cache, and sums up all that its delivery depends on.
    /// There is no sum where the loop buffer lets go midway.
    #[inline(always)]
    pub fn look_up(&self, bundles: &mut Bundles, request: Request, cache: &mut UopCache) -> Option<Key> {
        let bundle = &bundles[request.bundle];
        if self.flow.source == Source::LoopBuffer {
            cache.touch(&bundle.entries);
            let buffer = self.loop_buffer.as_ref().filter(|buffer| buffer.holds(request.issued))?;
            return Some(Key::in_loop_buffer(self.flow, request.taken, buffer.turnaround(bundle.end)));
        }
        let Lookup { epoch, obstacles } = bundle.lookup;
        // A first piece that is barred bars the one that ran into it, which differs from time to time.
        let stands = epoch == cache.epoch() && (self.has_branched || !obstacles.of(0).is_barred());
        let obstacles = if stands { obstacles } else { self.look_up_anew(bundles, request.bundle, cache) };
        Some(Key::new(self.flow, request.taken, obstacles))
    }

    #[inline(never)]
    fn look_up_anew(&self, bundles: &mut Bundles, id: BundleId, cache: &mut UopCache) -> Obstacles {
        let bundle = &bundles[id];
        let mut lookup = Lookup { epoch: cache.epoch(), obstacles: Obstacles::default() };
        if !cache.touch(&bundle.entries) {
            for (place, &entry) in bundle.entries.iter().enumerate().take(bundle.pieces.into()) {
                let previous = || match place {
                    0 => self.entry_before(bundles, bundles.piece(bundles.contents(id).pieces()[0])),
                    _ => bundle.entry_before(place),
                };
                lookup.obstacles.add(place, cache.admit(entry, previous));
            }
        }
        bundles[id].lookup = lookup;
        lookup.obstacles
    }

    /// The µop cache's number for the last piece, if fetch runs from it into `piece` within one window.
    fn entry_before(&self, bundles: &Bundles, piece: &Piece) -> Option<u32> {
        let last = bundles.piece(self.previous);
        (!self.has_branched && last.runs_into(piece)).then_some(last.entry)
    }

    /// Moves on by a delivery. Gives its switches to the decoders, of which one at the first piece is none if the piece
    /// before that was decoded too.
    #[inline(always)]
    pub fn apply(&mut self, bundle: &Bundle, memo: &Memo, taken: bool) -> u8 {
        let spared = memo.supply.switches & u8::from(self.was_decoded);
        self.delivered += Ticks::from(memo.ticks) - Ticks::from(spared) * self.limits.switch;
        self.windows += u32::from(memo.windows);
        self.bars_loop_buffer |= memo.bars_loop_buffer;
        self.flow = memo.flow;
        self.was_decoded = memo.ends_decoded;
        self.has_branched = taken;
        self.previous = bundle.last_piece;
        memo.supply.switches ^ spared
    }

    /// Works out a delivery a piece at a time, for [`apply`](Self::apply). Without a `key` the pieces are yet to be
    /// looked up, each after those of `misses` that are its own.
    #[inline(never)]
    pub fn deliver(
        &mut self,
        bundles: &Bundles,
        request: Request,
        key: Option<Key>,
        misses: &mut &[FetchMiss],
        cache: &mut UopCache,
        table: &DeliveryTable,
    ) -> Memo {
        let bundle = &bundles[request.bundle];
        let mut delivery = Delivery {
            memo: Memo { key: key.unwrap_or_default(), flow: self.flow, ..Memo::default() },
            predecoding: self.flow.clocks.predecoding.into(),
            decoding: self.flow.clocks.decoding.into(),
            worst: (0, Ticks::MIN),
        };
        if key.is_none() {
            cache.touch(&bundle.entries);
        }
        let pieces = bundles.contents(request.bundle).pieces();
        let mut issued = request.issued - u64::from(bundle.slots);
        let mut position = request.position - u32::from(bundle.later_blocks);
        for (place, &id) in pieces.iter().enumerate() {
            let piece = bundles.piece(id);
            let turn = Turn { piece, place, taken: request.taken && place + 1 == pieces.len() };
            self.wait_for_misses(piece, position, delivery.memo.ticks.into(), misses, cache);
            issued += u64::from(piece.slots);
            let (ticks, cause) = self.buffered(turn, issued, &mut delivery.memo).unwrap_or_else(|| {
                let previous =
                    || if place == 0 { self.entry_before(bundles, piece) } else { bundle.entry_before(place) };
                let obstacle = key.map_or_else(|| cache.admit(piece.entry, previous), |key| key.obstacles().of(place));
                self.fetched(turn, obstacle, table, &mut delivery)
            });
            self.account(turn, ticks, cause, &mut delivery);
            position += u32::from(piece.ends_block);
        }
        delivery.memo.flow.clocks = match delivery.memo.flow.source.obstacle() {
            Some(_) => DecoderClocks::new(delivery.predecoding, delivery.decoding),
            None => DecoderClocks::default(),
        };
        delivery.memo
    }

    /// Waits for the lines and translations that a piece of the block at `position` needs. The pieces before it in
    /// its bundle take `earlier` ticks.
    #[inline(always)]
    fn wait_for_misses(
        &mut self,
        piece: &Piece,
        position: u32,
        earlier: Ticks,
        misses: &mut &[FetchMiss],
        cache: &mut UopCache,
    ) {
        while let [miss, rest @ ..] = *misses
            && miss.position <= position
            && (piece.ends_block || miss.instruction < piece.instructions.end)
        {
            self.delivered += earlier;
            self.miss(miss, piece.entry, cache);
            self.delivered -= earlier;
            *misses = rest;
        }
    }

    /// Adds a piece that took its source `ticks`, and blames it if it is the bundle's worst so far.
    #[inline(always)]
    fn account(&self, Turn { piece, place, taken }: Turn, ticks: Ticks, cause: Cause, delivery: &mut Delivery) {
        let memo = &mut delivery.memo;
        memo.supply.unsupported += piece.unsupported;

        let is_microcoded = piece.microcode > 0;
        let cause = if is_microcoded { Cause::Microcode } else { cause };
        let ticks = ticks + piece.microcode;
        // The decoders are the rarer trouble, then a crossing; among equals, the piece that most outlasts its issue.
        let rarity = u8::from(cause != Cause::Fetch) + u8::from(memo.ends_decoded || is_microcoded);
        let blame = (rarity, ticks - Ticks::from(piece.slots) * self.limits.slot);
        if blame >= delivery.worst {
            delivery.worst = blame;
            memo.supply.cause = cause;
            memo.supply.culprit = place as u8;
        }

        memo.ticks += (ticks + Ticks::from(memo.supply.switches >> place & 1) * self.limits.switch) as u32;
        memo.bars_loop_buffer |= piece.bars_loop_buffer || memo.ends_decoded;
        memo.windows += piece.windows_left[usize::from(taken)];
    }

    /// The time of a piece that the loop buffer holds, and what to blame.
    fn buffered(&self, Turn { piece, place, taken }: Turn, issued: u64, memo: &mut Memo) -> Option<(Ticks, Cause)> {
        let buffer = self.loop_buffer.as_ref().filter(|_| memo.flow.source == Source::LoopBuffer)?;
        if !buffer.holds(issued) {
            memo.flow.source = Source::Cache;
            return None;
        }
        memo.supply.buffered |= 1 << place;
        memo.supply.buffered_uops += piece.slots;
        Some((if taken { buffer.turnaround(piece.addresses.end as u32) } else { 0 }, Cause::LoopBuffer))
    }

    /// The time of a piece from the µop cache or the decoders, and what to blame.
    fn fetched(
        &self,
        Turn { piece, place, taken }: Turn,
        obstacle: Residence,
        table: &DeliveryTable,
        delivery: &mut Delivery,
    ) -> (Ticks, Cause) {
        let Delivery { memo, predecoding, decoding, .. } = delivery;
        if memo.flow.source == Source::Cache && obstacle != Residence::Present {
            memo.flow.source = Source::decoders(obstacle);
            memo.supply.switches |= u8::from(self.limits.has_cache) << place;
        }
        let Some(reason) = memo.flow.source.obstacle() else {
            let transition = table.transition(memo.flow.phase, piece.demand, taken);
            memo.flow.phase = transition.next;
            return (transition.ticks.into(), transition.cause);
        };
        memo.ends_decoded = true;
        memo.supply.decoded |= 1 << place;
        memo.supply.decoded_uops += piece.slots;
        let before = Ticks::max(*predecoding, *decoding);
        *predecoding += piece.decoding.predecoder;
        *decoding += piece.decoding.decoders;
        if piece.ends_in_branch {
            *decoding = whole_cycles(*decoding);
        }
        if taken {
            *predecoding = whole_cycles(*predecoding);
            memo.flow.source = Source::Cache;
        }
        memo.flow.phase = Phase::default();
        let cause = match self.limits.has_cache {
            true => obstacle.obstacle().unwrap_or(reason),
            false if predecoding > decoding => Cause::Predecode,
            false => Cause::Decode,
        };
        (Ticks::max(*predecoding, *decoding) - before, cause)
    }
}
