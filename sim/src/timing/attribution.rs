//! Lays a bundle's charges on its instructions. The sum for each cause is what it is without attribution.

use super::backend::Backend;
use super::clock::Ticks;
use super::frontend::supply::Request;
use super::memo::Supply;
use super::plan::PieceId;
use super::plan::bundle::Bundles;
use super::stack::Stack;
use super::{Activity, Cause};
use crate::{Counter, Site, Tally};

/// What a bundle came to.
pub(super) struct Passage {
    pub supply: Supply,
    /// What held fetch up before it, and the piece before it.
    pub delay: Option<Cause>,
    pub previous: PieceId,
    /// How much of its lateness shows.
    pub exposed: Ticks,
    /// When its operations ended, and when its ports had served them.
    pub executed: Ticks,
    pub served: Ticks,
}

#[derive(Clone, Copy, Debug)]
enum Entry {
    Ticks(Cause, Ticks),
    Count(Counter),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Attribution {
    /// When each operation of the bundle ended, with its instruction.
    pub finishes: Vec<(u32, Ticks)>,
    /// What the core is to be charged, by instruction and access.
    entries: Vec<(u32, Option<u32>, Entry)>,
}

impl Attribution {
    pub fn charge(
        &mut self,
        bundles: &Bundles,
        request: Request,
        passage: &Passage,
        backend: &mut Backend,
        stack: &mut Stack,
        tally: &mut Tally,
    ) {
        let pieces = bundles.contents(request.bundle).pieces();
        self.find_waits(bundles, request, passage, backend, stack);
        let mut position = request.position - u32::from(bundles[request.bundle].later_blocks);
        for (place, piece) in pieces.iter().map(|&index| bundles.piece(index)).enumerate() {
            let site = |instruction| Site { position, instruction, access: None };
            let first = piece.instructions.start;
            let counts = [
                (Activity::Uops, piece.slots),
                (passage.supply.source(place), piece.slots),
                (Activity::UopCacheSwitches, passage.supply.switches >> place & 1),
                (Activity::Unsupported, piece.unsupported),
            ];
            for (activity, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
                tally.add(site(first), activity, count.into());
            }
            match passage.delay {
                Some(cause @ (Cause::L1i | Cause::Itlb)) if place == 0 => {
                    stack.charge_at(site(first), cause, passage.exposed, tally)
                }
                Some(cause) if place == 0 => {
                    let branch = bundles.piece(passage.previous).instructions.end.saturating_sub(1);
                    stack.charge_at(site(branch), cause, passage.exposed, tally);
                }
                None if place == passage.supply.culprit.into() => {
                    stack.charge_at(site(first), passage.supply.cause, passage.exposed, tally)
                }
                _ => {}
            }
            for instruction in piece.instructions.clone() {
                let busy = backend.slot * Ticks::from(bundles.pieces.slots[instruction as usize]);
                stack.charge_at(site(instruction), Cause::Retiring, busy, tally);
            }
            let is_own = |entry: &mut (u32, _, _)| piece.instructions.contains(&entry.0) || place + 1 == pieces.len();
            for (instruction, access, entry) in self.entries.extract_if(.., is_own) {
                match entry {
                    Entry::Ticks(cause, ticks) => {
                        stack.charge_at(Site { access, ..site(instruction) }, cause, ticks, tally)
                    }
                    Entry::Count(counter) => tally.add(Site { access, ..site(instruction) }, counter, 1),
                }
            }
            position += u32::from(piece.ends_block);
        }
    }

    /// Lists what retirement waited for, once the bundle had been issued.
    fn find_waits(
        &mut self,
        bundles: &Bundles,
        request: Request,
        passage: &Passage,
        backend: &mut Backend,
        stack: &mut Stack,
    ) {
        let (done, mut cursor) = (passage.executed.max(passage.served), stack.now);
        for delay in backend.take_delays() {
            let waited = stack.wait(delay.until.min(done), delay.length);
            self.entries.push((delay.instruction, delay.access, Entry::Ticks(delay.cause, waited)));
            self.entries.extend(delay.event.map(|event| (delay.instruction, delay.access, Entry::Count(event))));
        }
        let (delays, mut waited) = (self.entries.len(), stack.wait(done, Ticks::MAX));
        if passage.served > passage.executed {
            let group = backend.slowest(&bundles[request.bundle].ports);
            let heaviest = bundles.contents(request.bundle).heaviest[group];
            self.entries.push((heaviest, None, Entry::Ticks(Cause::Ports, waited)));
            return self.finishes.clear();
        }
        // Each operation has the time from the end of those before it to its own, less what its delays have had.
        for (instruction, end) in self.finishes.drain(..) {
            let had = self.entries[..delays].iter().filter(|entry| entry.0 == instruction);
            let had: Ticks = had.map(|entry| if let Entry::Ticks(_, ticks) = entry.2 { ticks } else { 0 }).sum();
            let own = if end == done { waited } else { (end - cursor - had).clamp(0, waited) };
            if own > 0 {
                self.entries.push((instruction, None, Entry::Ticks(Cause::Dependency, own)));
            }
            (waited, cursor) = (waited - own, cursor.max(end));
        }
    }
}
