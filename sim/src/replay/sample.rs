//! Estimates a long replay from windows, with the large caches kept warm between them.

use std::iter::repeat;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::pipeline::Detail;
use super::units::{Unit, units};
use super::{Replay, Role, Work};
use crate::{Counters, Cpu, Error};

const WINDOWS: usize = 64;
/// A sample of more than one unit in so many would spare little.
const LEAST_ONE_IN: usize = 3;
/// Standard errors in a 95% margin.
const STANDARD_ERRORS: f64 = 2.0;

/// Counters that stand for a whole replay, and what they rest on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampled {
    /// The counters, scaled up.
    pub counters: Counters,
    /// None if the trace was so short that all of it was replayed.
    pub sample: Option<SampleSize>,
}

/// How much a sample says.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct SampleSize {
    /// How many windows were counted.
    pub windows: usize,
    /// Their share of the instructions.
    pub share: f64,
    /// The 95% margin of the cycles that comes from choosing them, as a fraction.
    pub margin: Option<f64>,
}

/// The windows of a sample, each of one unit.
pub(super) struct Sample {
    units: Vec<Unit>,
    /// Neighbours here are alike.
    windows: Vec<Window>,
}

struct Window {
    unit: usize,
    /// How many times its own length it stands for.
    factor: f64,
}

/// What the counts of each chunk are multiplied by.
pub(super) type Factors = FxHashMap<usize, f64>;

impl Sample {
    /// There is none if the scope is short.
    pub fn new(replay: &Replay) -> Option<Self> {
        Some(units(replay)).filter(|units| units.len() >= LEAST_ONE_IN * WINDOWS).map(Self::of)
    }

    /// Of all that the index tells, irregular addresses say most about a unit's cycles. So the windows are spread from
    /// the most regular units to the least, and half of the chance to be one goes by that and half by length.
    fn of(units: Vec<Unit>) -> Self {
        let length: u64 = units.iter().map(|unit| unit.length).sum();
        let irregular_bytes: u64 = units.iter().map(|unit| unit.irregular_bytes).sum();
        let chance = |unit: &Unit| {
            unit.length as f64 / length.max(1) as f64 + unit.irregular_bytes as f64 / irregular_bytes.max(1) as f64
        };
        let irregularity = |unit: &Unit| unit.irregular_bytes as f64 / unit.length.max(1) as f64;
        let ranked =
            units.iter().enumerate().sorted_by(|one, other| irregularity(one.1).total_cmp(&irregularity(other.1)));
        let spacing = units.iter().map(chance).sum::<f64>() / WINDOWS as f64;
        let mut windows = Vec::new();
        let mut passed = 0.0_f64;
        for (index, unit) in ranked {
            let before = (passed / spacing).round();
            passed += chance(unit);
            let picks = (passed / spacing).round() - before;
            if picks > 0.0 {
                windows.push(Window { unit: index, factor: picks / chance(unit) });
            }
        }
        let covered: f64 = windows.iter().map(|window| window.factor * units[window.unit].length as f64).sum();
        windows.iter_mut().for_each(|window| window.factor *= length as f64 / covered);
        Self { units, windows }
    }

    /// Every chunk in scope with its role, which outside the windows is `between`.
    pub fn roles(&self, between: Role) -> Vec<(usize, Role)> {
        let mut roles = vec![between; self.units.len()];
        self.windows.iter().for_each(|window| roles[window.unit] = Role::Counted);
        self.units
            .iter()
            .zip(roles)
            .flat_map(|(unit, role)| unit.chunks.iter().map(move |&chunk| (chunk, role)))
            .collect()
    }

    pub fn factors(&self) -> Factors {
        let chunks = |window: &Window| self.units[window.unit].chunks.iter().copied().zip(repeat(window.factor));
        self.windows.iter().flat_map(chunks).collect()
    }

    fn length(&self) -> f64 {
        self.units.iter().map(|unit| unit.length).sum::<u64>() as f64
    }

    fn size(&self, margin: Option<f64>) -> SampleSize {
        let counted: u64 = self.windows.iter().map(|window| self.units[window.unit].length).sum();
        SampleSize { windows: self.windows.len(), share: counted as f64 / self.length(), margin }
    }

    /// From the differences between neighbouring windows, given the `cycles` of each chunk in them.
    fn margin(&self, cycles: &FxHashMap<usize, u64>) -> f64 {
        let own_cycles = |window: &Window| {
            self.units[window.unit].chunks.iter().filter_map(|chunk| cycles.get(chunk)).sum::<u64>() as f64
        };
        let total = self.windows.iter().map(|window| window.factor * own_cycles(window)).sum::<f64>().max(1.0);
        let rate = total / self.length();
        let residual = |window: &Window| {
            let excess = own_cycles(window) - rate * self.units[window.unit].length as f64;
            // A window that stands for itself alone has no error.
            excess * (window.factor * (window.factor - 1.0).max(0.0)).sqrt()
        };
        let squares: f64 =
            self.windows.iter().map(residual).tuple_windows().map(|(one, next)| (one - next).powi(2)).sum();
        STANDARD_ERRORS * (squares / 2.0).sqrt() / total
    }
}

impl Replay<'_> {
    /// Estimates each model's counters from a sample.
    pub fn sample(&self) -> Result<Vec<Sampled>, Error> {
        if let Some(apart) = self.apart() {
            return apart.map(|replay| replay.sample()).flatten_ok().collect();
        }
        if self.scope.counts_all() {
            return self.count_sample(Detail::Totals, |_| {});
        }
        let size = Sample::new(self).map(|sample| sample.size(None));
        let cpus = self.cpus.iter().map(Cpu::sampling).collect_vec();
        let totals = Replay { cpus: &cpus, ..*self }.totals()?;
        Ok(totals.into_iter().map(|counters| Sampled { counters, sample: size }).collect())
    }

    /// The same for a scope that counts all, which shows `visit` each counted run with its misses.
    pub(crate) fn sample_with_misses(&self, visit: impl FnMut(&Work)) -> Result<Vec<Sampled>, Error> {
        self.count_sample(Detail::Misses, visit)
    }

    /// A chunk from each window of a sample, with the share of the scope that it stands for. In a short scope, those
    /// are some of the chunks that count.
    pub(crate) fn sampled_chunks(&self) -> FxHashMap<usize, f64> {
        let sample = Sample::of(units(self));
        let length = sample.length();
        let share = |window: &Window| {
            let unit = &sample.units[window.unit];
            (unit.middle(self.trace), window.factor * unit.length as f64 / length)
        };
        sample.windows.iter().map(share).collect()
    }

    fn count_sample(&self, detail: Detail, mut visit: impl FnMut(&Work)) -> Result<Vec<Sampled>, Error> {
        let Some(sample) = Sample::new(self) else {
            let totals = self.count(&super::all_counted(self.scope.chunks(self.trace)), None, detail, visit)?;
            return Ok(totals.into_iter().map(|counters| Sampled { counters, sample: None }).collect());
        };
        let mut cycles = vec![FxHashMap::default(); self.cpus.len()];
        let totals =
            self.count(&sample.roles(self.role_between_windows()), Some(&sample.factors()), detail, |work| {
                for (findings, by_chunk) in work.findings.iter().zip(&mut cycles) {
                    *by_chunk.entry(work.leg.chunk).or_default() += findings.cycles();
                }
                visit(work);
            })?;
        let sampled = |(counters, cycles): (Counters, _)| {
            let margin = counters.is_timed().then(|| sample.margin(cycles));
            Sampled { counters, sample: Some(sample.size(margin)) }
        };
        Ok(totals.into_iter().zip(&cycles).map(sampled).collect())
    }
}
