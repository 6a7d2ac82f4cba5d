//! Replays a long trace in segments side by side, each on a CPU of its own.

use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use rayon::prelude::*;

use super::pipeline::Detail;
use super::units::{part, units};
use super::{Replay, Role};
use crate::{Counters, Error};

/// The units ahead of a segment that warm its CPU, and those ahead of them that warm only its large caches.
const WARMING: usize = 8;
const SKIMMED: usize = 64;
/// A shorter segment would spend most of its time warming up.
const LEAST_UNITS: usize = 2 * WARMING;

impl Replay<'_> {
    /// Each model's counters, from up to so many segments. The caches and predictors of a segment know only what ran
    /// shortly before it. A scope that counts only a part is replayed in one piece.
    pub fn totals_in_segments(&self, segments: usize) -> Result<Vec<Counters>, Error> {
        if let Some(apart) = self.apart() {
            return apart.map(|replay| replay.totals_in_segments(segments)).flatten_ok().collect();
        }
        let units = units(self);
        let count = segments.min(units.len() / LEAST_UNITS);
        if count <= 1 || !self.scope.counts_all() {
            return self.totals();
        }
        let done = AtomicU64::new(0);
        let chunks = units.iter().map(|unit| unit.chunks.len() as u64).sum();
        let quiet = Self { progress: &|_, _| {}, ..*self };
        let segment = |number: usize| {
            let counted = part(number, count, units.len());
            let role = |unit: usize| match counted.start.saturating_sub(unit) {
                0 => Role::Counted,
                1..=WARMING => Role::Warming,
                _ => self.role_between_windows(),
            };
            let read = counted.start.saturating_sub(WARMING + SKIMMED)..counted.end;
            let roles = read.flat_map(|unit| units[unit].chunks.iter().map(move |&chunk| (chunk, role(unit))));
            quiet.count(&roles.collect_vec(), None, Detail::Totals, |work| {
                if work.ended_chunks > 0 {
                    (self.progress)(done.fetch_add(1, Ordering::Relaxed) + 1, chunks);
                }
            })
        };
        let add = |mut sums: Vec<Counters>, more: Vec<Counters>| {
            sums.iter_mut().zip(&more).for_each(|(sum, own)| *sum += own);
            Ok(sums)
        };
        (0..count).into_par_iter().map(segment).try_reduce_with(add).unwrap_or(Ok(Vec::new()))
    }
}
