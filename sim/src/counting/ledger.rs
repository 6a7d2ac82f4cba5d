//! Turns what happens in the caches into counts at the site that caused it.

use alignsim_models::hierarchy::{Observer, Occurrence};

use super::Metric::{self, *};
use super::Traffic::{self, *};
use super::{CacheId, Eviction};
use crate::{Counter, Incident, Site, Tally};

/// Each of these is indexed by [`CacheId`], and the third then by the demand.
const ACCESSES: [Metric; 4] = [L1iAccesses, L1dAccesses, L2Accesses, L3Accesses];
const MISSES: [Metric; 4] = [L1iMisses, L1dMisses, L2Misses, L3Misses];
const MISSES_BY_DEMAND: [[Option<Metric>; 3]; 4] = [
    [None; 3],
    [None, Some(L1dLoadMisses), Some(L1dStoreMisses)],
    [Some(L2FetchMisses), Some(L2LoadMisses), Some(L2StoreMisses)],
    [Some(L3FetchMisses), Some(L3LoadMisses), Some(L3StoreMisses)],
];
const WRITEBACKS: [Option<Metric>; 4] = [None, Some(L1dWritebacks), Some(L2Writebacks), Some(L3Writebacks)];
const PREFETCHES: [Metric; 4] = [L1iPrefetches, L1dPrefetches, L2Prefetches, L3Prefetches];
const USEFUL: [Metric; 4] = [L1iUsefulPrefetches, L1dUsefulPrefetches, L2UsefulPrefetches, L3UsefulPrefetches];
const USELESS: [Metric; 4] = [L1iUselessPrefetches, L1dUselessPrefetches, L2UselessPrefetches, L3UselessPrefetches];
const BYTES_READ: [Traffic; 4] = [L1iBytesRead, L1dBytesRead, L2BytesRead, L3BytesRead];
const BYTES_WRITTEN: [Option<Traffic>; 4] = [None, Some(L1dBytesWritten), Some(L2BytesWritten), Some(L3BytesWritten)];
const DEMANDED: [Traffic; 4] =
    [L1iDemandedPrefetches, L1dDemandedPrefetches, L2DemandedPrefetches, L3DemandedPrefetches];

pub(super) struct Ledger<'a> {
    tally: &'a mut Tally,
    is_logging: bool,
    evictions: Option<&'a mut Vec<Eviction>>,
    pub site: Site,
}

impl<'a> Ledger<'a> {
    pub fn new(tally: &'a mut Tally, evictions: Option<&'a mut Vec<Eviction>>) -> Self {
        let site = Site { position: 0, instruction: 0, access: None };
        Self { is_logging: tally.is_logging(), tally, evictions, site }
    }

    /// A miss counts a dozen things, so the logging stays out of line.
    #[inline(always)]
    pub fn add(&mut self, counter: impl Into<Counter>, amount: u64) {
        let counter = counter.into();
        self.tally.totals[counter] += amount;
        if self.is_logging {
            self.log(counter, amount);
        }
    }

    #[cold]
    #[inline(never)]
    fn log(&mut self, counter: Counter, amount: u64) {
        self.tally.log.iter_mut().for_each(|log| log.push(Incident { site: self.site, counter, amount }));
    }
}

impl Observer for Ledger<'_> {
    #[inline(always)]
    fn count(&mut self, occurrence: Occurrence) {
        let metric = match occurrence {
            Occurrence::Access(cache) => Some(ACCESSES[cache as usize]),
            Occurrence::Miss(cache, demand) => {
                self.add(MISSES[cache as usize], 1);
                MISSES_BY_DEMAND[cache as usize][demand as usize]
            }
            Occurrence::Writeback(cache) => WRITEBACKS[cache as usize],
            Occurrence::Prefetched(cache) => Some(PREFETCHES[cache as usize]),
            Occurrence::UsefulPrefetch(cache) => Some(USEFUL[cache as usize]),
            Occurrence::UselessPrefetch(cache) => Some(USELESS[cache as usize]),
        };
        if let Some(metric) = metric {
            self.add(metric, 1);
        }
    }

    #[inline(always)]
    fn read(&mut self, cache: CacheId, bytes: u64, is_last: bool) {
        self.add(BYTES_READ[cache as usize], bytes);
        if is_last {
            self.add(MemoryReads, 1);
        }
    }

    #[inline(always)]
    fn wrote(&mut self, cache: CacheId, bytes: u64, is_last: bool) {
        if let Some(counter) = BYTES_WRITTEN[cache as usize] {
            self.add(counter, bytes);
        }
        if is_last {
            self.add(MemoryWrites, 1);
        }
    }

    #[inline(always)]
    fn demanded_prefetch(&mut self, cache: CacheId) {
        self.add(DEMANDED[cache as usize], 1);
    }

    #[inline]
    fn evicted(&mut self, cache: CacheId, victim: u64, newcomer: u64) {
        if let Some(evictions) = &mut self.evictions {
            evictions.push(Eviction { site: self.site, cache, victim, newcomer });
        }
    }
}
