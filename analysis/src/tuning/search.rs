//! The search: first each hot section's offset in a line, on its own, and then whole arrangements.
//!
//! A model ranks close arrangements poorly, and cannot see all that the higher bits of an address do. So what goes on to
//! real timing also varies in those bits, and half of it takes offsets that the model likes less.

use std::path::Path;
use std::time::Instant;

use alignsim_engine::{Error, Progress};
use alignsim_models::Processor;
use alignsim_traces::Trace;
use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use rayon::prelude::*;
use serde::Serialize;

use super::bench::Bench;
use super::{Hot, TuningError};
use crate::linking::{Arrangement, LINE, LinkError, LinkMap, PAGE, Piece, Slot};

/// Offsets are tried for so many sections at most, each with this share of the instructions.
const MOST_TRIED: usize = 24;
const LEAST_SHARE: f64 = 0.003;
const FINEST_STEP: u64 = 8;
/// Offsets whose costs differ by less than this share of the run are as good as each other.
const TIE: f64 = 0.004;
/// The same for a model that may be wrong, as a multiple of its typical error.
const DOUBTFUL_TIE: f64 = 2.0;
/// So many arrangements are drawn for each that is wanted, and for the best alone.
const DRAWS_FOR_EACH: usize = 2;
const DRAWS_FOR_THE_BEST: usize = 48;

/// An arrangement, as the models see it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// Its linker script.
    pub script: String,
    /// The bytes between its sections.
    pub padding: u64,
    /// How many sections it moves.
    pub sections: usize,
    arrangement: Arrangement,
}

/// What one section's offset in its line is worth.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Contribution {
    /// Its function, or else its object file.
    pub section: String,
    /// Its part of the instructions.
    pub share: f64,
    /// Its offset in the plain build, and under the script.
    pub offsets: [u64; 2],
    /// The estimated change that this makes, as a fraction.
    pub change: f64,
    /// The same from its best offset to its worst.
    pub range: f64,
}

/// A hot section that the linker moves when told to.
struct Movable {
    /// Where the probing build has it.
    start: u64,
    alignment: u64,
    share: f64,
    /// Each offset that was tried, with its cost against the offset in the plain build.
    costs: Vec<(u64, f64)>,
}

/// Tries arrangements of a program's hot sections.
pub struct Tuner<'a> {
    benches: Vec<Bench<'a>>,
    pieces: Vec<Piece>,
    /// For each piece.
    movables: Vec<Movable>,
    /// Where the output section starts.
    base: u64,
    most_padding: u64,
    /// The models' typical error in the change between two layouts.
    doubt: f64,
}

impl<'a> Tuner<'a> {
    /// `map` and `traces` are of the build under the [probing script](super::probing_script), which stood at
    /// `executable`. No arrangement has more than `most_padding` bytes beyond what alignment takes.
    pub fn new(
        hot: &Hot,
        map: &LinkMap,
        traces: &'a [Trace],
        executable: &Path,
        processors: &[&'a Processor],
        most_padding: u64,
    ) -> Result<Self, TuningError> {
        let movable = |(piece, &share): (&Piece, &f64)| {
            let start = piece.placed_in(map)?.range.start;
            let alignment = if start % LINE == 0 { LINE } else { start % LINE };
            Some((piece.clone(), Movable { start, alignment, share, costs: Vec::new() }))
        };
        let (pieces, movables): (Vec<_>, Vec<Movable>) = hot.pieces.iter().zip(&hot.shares).filter_map(movable).unzip();
        let base = movables.iter().map(|own| own.start - own.alignment).min().ok_or(LinkError::ScriptIgnored)?;
        let benches = traces.iter().map(|trace| Bench::new(trace, executable, processors)).try_collect()?;
        let doubt = processors.iter().map(|own| own.additions().uncertainty.least_effect()).fold(TIE, f64::max);
        Ok(Self { benches, pieces, movables, base, most_padding, doubt })
    }

    /// The part of all instructions that it can move.
    pub fn share(&self) -> f64 {
        self.movables.iter().map(|own| own.share).sum()
    }

    /// Tries the offsets of each hot section, the hottest first, until the `deadline`.
    pub fn try_offsets(&mut self, deadline: Instant, progress: Progress) -> Result<(), Error> {
        let tried = self.movables.iter().take(MOST_TRIED).take_while(|own| own.share >= LEAST_SHARE).count();
        let mut best = Arrangement::new(
            (0..self.pieces.len()).map(|piece| Slot { piece, offset: Some(self.plain_offset(piece)) }).collect(),
        );
        let mut best_cost = self.cost(&best)?;
        for piece in (0..tried).take_while(|&piece| piece == 0 || Instant::now() < deadline) {
            progress(piece as u64, tried as u64);
            let plain = self.plain_offset(piece);
            let step = self.movables[piece].alignment.max(FINEST_STEP);
            let others = (1..LINE / step).into_par_iter().map(|steps| {
                let mut trial = best.clone();
                let offset = (plain + steps * step) % LINE;
                trial.slots[piece].offset = Some(offset);
                Ok((offset, self.cost(&trial)? - best_cost))
            });
            let mut costs = others.collect::<Result<Vec<_>, Error>>()?;
            costs.push((plain, 0.0));
            costs.sort_by(|one, other| one.1.total_cmp(&other.1));
            best.slots[piece].offset = Some(costs[0].0);
            best_cost += costs[0].1;
            self.movables[piece].costs = costs;
        }
        Ok(())
    }

    /// The arrangement that the models like best. Fewer are drawn once the `deadline` has passed.
    pub fn best(&self, deadline: Instant) -> Result<Candidate, Error> {
        let drawn = (0..DRAWS_FOR_THE_BEST as u64).map(|seed| self.draw(seed, TIE));
        Ok(self.candidate(self.cheapest(drawn, 1, deadline)?.remove(0)))
    }

    /// Up to `count` arrangements for timing to choose from. Any start of the list is as varied as the whole.
    pub fn candidates(&self, count: usize, deadline: Instant) -> Result<Vec<Candidate>, Error> {
        let draws = count.div_ceil(2) * DRAWS_FOR_EACH;
        let of_kind = |first_seed: usize, tie: f64| {
            let seeds = (first_seed as u64..).take(draws);
            self.cheapest(seeds.map(|seed| self.shift(self.draw(seed, tie), seed)), count.div_ceil(2), deadline)
        };
        let mixed = of_kind(0, TIE)?.into_iter().interleave(of_kind(draws, DOUBTFUL_TIE * self.doubt)?);
        Ok(mixed.unique().take(count).map(|arrangement| self.candidate(arrangement)).collect())
    }

    /// The best `count` of some arrangements, the best first. No more than those are tried after the `deadline`.
    fn cheapest(
        &self,
        drawn: impl Iterator<Item = Arrangement>,
        count: usize,
        deadline: Instant,
    ) -> Result<Vec<Arrangement>, Error> {
        let drawn = drawn.unique().collect_vec();
        let scored =
            drawn.into_iter().enumerate().par_bridge().filter(|(rank, _)| *rank < count || Instant::now() < deadline);
        let scored = scored.map(|(rank, arrangement)| Ok((self.cost(&arrangement)?, rank, arrangement)));
        let mut scored = scored.collect::<Result<Vec<_>, Error>>()?;
        scored.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1)));
        Ok(scored.into_iter().take(count).map(|(.., arrangement)| arrangement).collect())
    }

    /// The sections whose offsets matter, where the plain build has them in their lines.
    pub fn pinned(&self) -> Candidate {
        let sensitive = (0..self.pieces.len()).filter(|&piece| self.movables[piece].range() >= TIE);
        let slots = sensitive.map(|piece| Slot { piece, offset: Some(self.plain_offset(piece)) });
        self.candidate(self.within_budget(Arrangement::new(slots.collect())))
    }

    /// A script that moves nothing.
    pub fn untouched(&self) -> Candidate {
        self.candidate(Arrangement::default())
    }

    /// What the offsets of a candidate's sensitive sections are worth, the largest gain first.
    pub fn contributions(&self, candidate: &Candidate) -> Vec<Contribution> {
        let placed = candidate.arrangement.slots.iter().zip(self.starts(&candidate.arrangement));
        let contribution = |(slot, start): (&Slot, u64)| {
            let own = &self.movables[slot.piece];
            let &(offset, change) = own.costs.iter().find(|(offset, _)| *offset == start % LINE)?;
            let offsets = [self.plain_offset(slot.piece), offset];
            let section = self.pieces[slot.piece].name();
            (own.range() >= TIE).then(|| Contribution {
                section,
                share: own.share,
                offsets,
                change,
                range: own.range(),
            })
        };
        let ranked = |one: &Contribution, other: &Contribution| {
            one.change.total_cmp(&other.change).then(other.range.total_cmp(&one.range))
        };
        placed.filter_map(contribution).sorted_by(ranked).collect()
    }

    fn plain_offset(&self, piece: usize) -> u64 {
        self.pieces[piece].section.range.start % LINE
    }

    /// Takes offsets that cost within `tie` of the best. The first draw has the best, and the hottest sections first.
    fn draw(&self, seed: u64, tie: f64) -> Arrangement {
        let mut dice = Pcg64::seed_from_u64(seed);
        let slot = |(piece, own): (usize, &Movable)| {
            let good = own.costs.iter().take_while(|(_, cost)| *cost < own.costs[0].1 + tie).collect_vec();
            let chosen = if seed == 0 { good.first() } else { good.choose(&mut dice) };
            Slot { piece, offset: chosen.map(|&&(offset, _)| offset) }
        };
        let mut slots = self.movables.iter().enumerate().map(slot).collect_vec();
        if seed > 0 {
            slots.shuffle(&mut dice);
        }
        self.within_budget(Arrangement::new(slots))
    }

    /// Moves all of an arrangement on by some lines, within a page and the budget. The first stays.
    fn shift(&self, mut arrangement: Arrangement, seed: u64) -> Arrangement {
        let spare = self.budget(&arrangement) - self.padding(&arrangement);
        let most_lines = if seed == 0 { 0 } else { spare.min(PAGE - LINE) / LINE };
        arrangement.lead = LINE * Pcg64::seed_from_u64(!seed).random_range(0..=most_lines);
        arrangement
    }

    /// The most padding for sections in this order, with what their alignment takes.
    fn budget(&self, arrangement: &Arrangement) -> u64 {
        let unpadded = Arrangement::new(arrangement.slots.iter().map(|slot| Slot { offset: None, ..*slot }).collect());
        self.padding(&unpadded).saturating_add(self.most_padding)
    }

    /// Gives up the offsets that matter least until the padding is within the budget.
    fn within_budget(&self, mut arrangement: Arrangement) -> Arrangement {
        let most = self.budget(&arrangement);
        while self.padding(&arrangement) > most {
            let pinned = arrangement.slots.iter_mut().filter(|slot| slot.offset.is_some());
            let least = pinned
                .min_by(|one, other| self.movables[one.piece].range().total_cmp(&self.movables[other.piece].range()));
            least.expect("without offsets it is within the budget").offset = None;
        }
        arrangement
    }

    fn candidate(&self, arrangement: Arrangement) -> Candidate {
        let script = arrangement.script(&self.pieces);
        Candidate { script, padding: self.padding(&arrangement), sections: arrangement.slots.len(), arrangement }
    }

    /// Where the linker will put each slot's section.
    fn starts(&self, arrangement: &Arrangement) -> Vec<u64> {
        let mut cursor = self.base + arrangement.lead;
        let place = |slot: &Slot| {
            let padding = slot.offset.map_or(0, |offset| offset.wrapping_sub(cursor) % LINE);
            let start = (cursor + padding).next_multiple_of(self.movables[slot.piece].alignment);
            cursor = start + self.pieces[slot.piece].bytes();
            start
        };
        arrangement.slots.iter().map(place).collect()
    }

    fn padding(&self, arrangement: &Arrangement) -> u64 {
        let sizes = || arrangement.slots.iter().map(|slot| self.pieces[slot.piece].bytes());
        let end =
            self.starts(arrangement).last().zip(sizes().next_back()).map_or(self.base, |(start, bytes)| start + bytes);
        end - self.base - sizes().sum::<u64>()
    }

    /// The mean logarithm of its cycles over recordings and models, so that a difference is a fraction.
    fn cost(&self, arrangement: &Arrangement) -> Result<f64, Error> {
        let moves = arrangement.slots.iter().zip(self.starts(arrangement)).map(|(slot, start)| {
            let from = self.movables[slot.piece].start;
            (from..from + self.pieces[slot.piece].bytes(), start)
        });
        let moves = moves.sorted_by_key(|(range, _)| range.start).collect_vec();
        let cycles: Vec<u64> = self.benches.iter().map(|bench| bench.cycles(&moves)).flatten_ok().try_collect()?;
        Ok(cycles.iter().map(|&cycles| (cycles.max(1) as f64).ln()).sum::<f64>() / cycles.len() as f64)
    }
}

impl Movable {
    /// From its best offset to its worst.
    fn range(&self) -> f64 {
        self.costs.first().zip(self.costs.last()).map_or(0.0, |(best, worst)| worst.1 - best.1)
    }
}
