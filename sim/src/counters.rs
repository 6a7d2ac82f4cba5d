//! The numbers that a replay produces.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{EnumCount, IntoEnumIterator};

use crate::counting::{Metric, Traffic};
use crate::timing::{Activity, Cause};

const FIRST_TRAFFIC: usize = Metric::COUNT;
const FIRST_ACTIVITY: usize = FIRST_TRAFFIC + Traffic::COUNT;
const FIRST_CAUSE: usize = FIRST_ACTIVITY + Activity::COUNT;
const COUNTERS: usize = FIRST_CAUSE + Cause::COUNT;

/// Any one counter: a [`Metric`], some [`Traffic`], an [`Activity`], or the cycles charged to a [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Counter(u8);

impl Counter {
    /// Whether it adds to [`Counters::cost`] in this mode.
    pub fn is_cost(self, timed: bool) -> bool {
        if timed { self.cause().is_some() } else { self == Metric::Instructions.into() }
    }

    fn named(name: &str) -> Option<Self> {
        let metric = Metric::iter().find(|metric| metric.to_string() == name).map(Self::from);
        let activity = || Activity::iter().find(|activity| activity.to_string() == name).map(Self::from);
        let cause = || Cause::iter().find(|cause| format!("cycles.{cause}") == name).map(Self::from);
        let traffic = || Traffic::iter().find(|traffic| traffic.to_string() == name).map(Self::from);
        metric.or_else(traffic).or_else(activity).or_else(cause)
    }

    /// The mechanism, if this counts cycles.
    pub fn cause(self) -> Option<Cause> {
        Cause::from_repr(usize::from(self.0).checked_sub(FIRST_CAUSE)? as u8)
    }
}

impl From<Metric> for Counter {
    #[inline]
    fn from(metric: Metric) -> Self {
        Self(metric as u8)
    }
}

impl From<Traffic> for Counter {
    #[inline]
    fn from(traffic: Traffic) -> Self {
        Self(FIRST_TRAFFIC as u8 + traffic as u8)
    }
}

impl From<Activity> for Counter {
    #[inline]
    fn from(activity: Activity) -> Self {
        Self(FIRST_ACTIVITY as u8 + activity as u8)
    }
}

impl From<Cause> for Counter {
    #[inline]
    fn from(cause: Cause) -> Self {
        Self(FIRST_CAUSE as u8 + cause as u8)
    }
}

/// A value for each counter. It serialises as a flat map with dotted names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    values: [u64; COUNTERS],
    timed: bool,
}

impl Default for Counters {
    fn default() -> Self {
        Self::new(false)
    }
}

impl Counters {
    /// All zero. Only `timed` counters report cycles.
    pub fn new(timed: bool) -> Self {
        Self { values: [0; COUNTERS], timed }
    }

    /// Whether they come from timing mode.
    pub fn is_timed(&self) -> bool {
        self.timed
    }

    /// Estimated cycles: the sum of the cycle stack.
    pub fn cycles(&self) -> u64 {
        self.values[FIRST_CAUSE..].iter().sum()
    }

    /// Cycles in timing mode, and instructions otherwise: the measure by which to rank.
    pub fn cost(&self) -> u64 {
        if self.timed { self.cycles() } else { self[Metric::Instructions] }
    }

    /// The cycles charged to each mechanism.
    pub fn stack(&self) -> impl Iterator<Item = (Cause, u64)> {
        Cause::iter().map(|cause| (cause, self[cause]))
    }

    /// The mechanism with the most cycles, if there are any.
    pub fn largest_cause(&self) -> Option<Cause> {
        self.stack().filter(|&(_, cycles)| cycles > 0).max_by_key(|&(_, cycles)| cycles).map(|(cause, _)| cause)
    }

    /// Each reported counter's dotted name and value.
    pub fn named(&self) -> Vec<(String, u64)> {
        let mut named: Vec<_> = Metric::iter().map(|metric| (metric.to_string(), self[metric])).collect();
        named.extend(Traffic::iter().map(|traffic| (traffic.to_string(), self[traffic])));
        if self.timed {
            named.extend(Activity::iter().map(|activity| (activity.to_string(), self[activity])));
            named.push(("cycles".to_owned(), self.cycles()));
            named.extend(Cause::iter().map(|cause| (format!("cycles.{cause}"), self[cause])));
        }
        named
    }

    /// The counter with this dotted name, if it is reported.
    pub fn get(&self, name: &str) -> Option<u64> {
        if name == "cycles" {
            return self.timed.then(|| self.cycles());
        }
        Counter::named(name)
            .filter(|counter| self.timed || usize::from(counter.0) < FIRST_ACTIVITY)
            .map(|counter| self[counter])
    }

    /// Each counter multiplied by `factor`, to the nearest whole number.
    pub fn scaled(&self, factor: f64) -> Self {
        Self { values: self.values.map(|value| (value as f64 * factor).round() as u64), timed: self.timed }
    }

    pub(crate) fn add_times(&mut self, times: u64, other: &Self) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum += times * value);
    }

    /// Each counter moved by `factor` times the way from `from` to `to`, but not below zero.
    pub(crate) fn shifted(&self, from: &Self, to: &Self, factor: f64) -> Self {
        let shift = |index: usize| ((to.values[index] as f64 - from.values[index] as f64) * factor).round() as i64;
        Self { values: std::array::from_fn(|index| self.values[index].saturating_add_signed(shift(index))), ..*self }
    }

    /// What was counted after `earlier`, a copy of these counters from before.
    pub fn since(&self, earlier: &Self) -> Self {
        Self { values: std::array::from_fn(|index| self.values[index] - earlier.values[index]), timed: self.timed }
    }
}

impl<C: Into<Counter>> Index<C> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: C) -> &u64 {
        &self.values[usize::from(counter.into().0)]
    }
}

impl<C: Into<Counter>> IndexMut<C> for Counters {
    #[inline]
    fn index_mut(&mut self, counter: C) -> &mut u64 {
        &mut self.values[usize::from(counter.into().0)]
    }
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum += value);
        self.timed = self.timed || other.timed;
    }
}

impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.named())
    }
}

impl<'de> Deserialize<'de> for Counters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let named = BTreeMap::<String, u64>::deserialize(deserializer)?;
        let mut counters = Self::new(named.contains_key("cycles"));
        named
            .into_iter()
            .filter_map(|(name, value)| Some((Counter::named(&name)?, value)))
            .for_each(|(counter, value)| counters[counter] = value);
        Ok(counters)
    }
}

impl Metric {
    /// Each part that hits or misses: its name, its accesses and its misses.
    pub const MISS_RATES: [(&str, Self, Self); 7] = [
        ("L1I", Self::L1iAccesses, Self::L1iMisses),
        ("L1D", Self::L1dAccesses, Self::L1dMisses),
        ("L2", Self::L2Accesses, Self::L2Misses),
        ("L3", Self::L3Accesses, Self::L3Misses),
        ("iTLB", Self::ItlbAccesses, Self::ItlbMisses),
        ("dTLB", Self::DtlbAccesses, Self::DtlbMisses),
        ("branches", Self::Branches, Self::BranchMispredictions),
    ];
}
