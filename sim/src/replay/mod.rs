//! Replaying a whole trace under one placement, on one or more models.

mod cpu;
mod decoder;
mod footprints;
mod itinerary;
mod machine;
mod pipeline;
mod sample;
mod scope;
mod segments;
mod threads;
mod tour;
mod tracker;
mod units;
mod walker;
mod work;

use std::slice;

use alignsim_traces::{ThreadId, Trace};
use itertools::Itertools;

pub use self::cpu::Cpu;
pub(crate) use self::cpu::count_executions;
pub(crate) use self::itinerary::{Interest, Leg, Role, all_counted, itinerary};
pub(crate) use self::machine::Machine;
use self::pipeline::Detail;
use self::sample::{Factors, Sample};
pub use self::sample::{SampleSize, Sampled};
pub use self::scope::Scope;
pub(crate) use self::threads::tenure;
pub use self::tour::{Sight, Tour, Visit};
pub(crate) use self::walker::Walker;
pub use self::walker::{Execution, Observer};
pub(crate) use self::work::Work;
use crate::tally::Magnifier;
use crate::{Counters, Error, Ledger, Placement};

/// Told how many units of work are done, and how many there are.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// A replay that is ready to run. Its results never depend on the number of threads.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    /// What ran.
    pub trace: &'a Trace,
    /// Where its code and data lie.
    pub placement: &'a Placement,
    /// What it runs on. They replay in one pass, unless they would interleave threads differently.
    pub cpus: &'a [Cpu<'a>],
    /// What is counted.
    pub scope: &'a Scope,
    /// Where progress goes.
    pub progress: Progress<'a>,
}

impl<'a> Replay<'a> {
    /// A replay of everything, with no progress reports.
    pub fn new(trace: &'a Trace, placement: &'a Placement, cpus: &'a [Cpu<'a>]) -> Self {
        static EVERYTHING: Scope = Scope { functions: Vec::new(), warmup: 0, threads: Vec::new() };
        Self { trace, placement, cpus, scope: &EVERYTHING, progress: &|_, _| {} }
    }

    /// The counters of each model.
    pub fn totals(&self) -> Result<Vec<Counters>, Error> {
        if let Some(apart) = self.apart() {
            return apart.map(|replay| replay.totals()).flatten_ok().collect();
        }
        if !self.scope.counts_all() {
            return Ok(self.ledgers()?.iter().map(Ledger::total).collect());
        }
        self.count(&all_counted(self.scope.chunks(self.trace)), None, Detail::Totals, |_| {})
    }

    /// The counters of each model for those of `chunks` that count, each of which is also shown to `visit`.
    fn count(
        &self,
        chunks: &[(usize, Role)],
        factors: Option<&Factors>,
        detail: Detail,
        mut visit: impl FnMut(&Work),
    ) -> Result<Vec<Counters>, Error> {
        /// Factors are rounded to whole numbers of so many parts.
        const PARTS: f64 = 1024.0;

        let program = self.placement.program();
        let mut totals: Vec<_> = self.cpus.iter().map(|cpu| Counters::new(cpu.is_timed())).collect();
        let mut executions = vec![0; program.blocks.len()];
        self.run(chunks, Interest::Nothing, detail, |work| {
            if work.leg.role == Role::Counted {
                let weight = factors.map_or(1, |factors| (factors[&work.leg.chunk] * PARTS).round() as u64);
                count_executions(&work.run.blocks, weight, &mut executions);
                work.findings.iter().zip(&mut totals).for_each(|(findings, total)| findings.add_to(weight, total));
                visit(work);
            }
        })?;
        self.cpus.iter().zip(&mut totals).for_each(|(cpu, total)| cpu.add_fixed_counts(program, &executions, total));
        Ok(if factors.is_some() { totals.iter().map(|total| total.scaled(PARTS.recip())).collect() } else { totals })
    }

    /// Data that has moved can be found only by reading every chunk in order.
    fn role_between_windows(&self) -> Role {
        if self.placement.moves_data() { Role::Passed } else { Role::Skimmed }
    }

    /// The counters of each model, instruction by instruction.
    pub fn ledgers(&self) -> Result<Vec<Ledger<'a>>, Error> {
        let mut ledgers: Vec<_> = self.cpus.iter().map(|cpu| Ledger::new(self.trace, self.placement, cpu)).collect();
        self.observe(&mut ledgers)?;
        Ok(ledgers)
    }

    /// Shows each observer, one for each model, every block in scope as it runs.
    pub fn observe(&self, observers: &mut [impl Observer]) -> Result<(), Error> {
        match self.cpus.iter().all(Cpu::samples).then(|| Sample::new(self)).flatten() {
            Some(sample) => self.observe_chunks(&sample.roles(Role::Passed), Some(&sample.factors()), observers),
            None => self.observe_chunks(&all_counted(self.scope.chunks(self.trace)), None, observers),
        }
    }

    /// Like [`observe`](Self::observe), for at most this many chunks spread evenly over the scope. The observers are
    /// still told of all that is mapped, allocated and forked on the way.
    pub fn observe_spread(&self, most_chunks: usize, observers: &mut [impl Observer]) -> Result<(), Error> {
        let chunks = self.scope.chunks(self.trace);
        let stride = chunks.len().div_ceil(most_chunks.max(1)).max(1);
        self.observe_chunks(&all_counted(chunks.into_iter().skip(stride / 2).step_by(stride)), None, observers)
    }

    /// Like [`observe`](Self::observe), and up to twice as fast: only one chunk in `one_in` reports its incidents. Gives
    /// each model's sum of the incidents that were not reported, in scope or not.
    pub fn observe_sparsely(&self, one_in: usize, observers: &mut [impl Observer]) -> Result<Vec<Counters>, Error> {
        if let Some(apart) = self.apart() {
            let each = apart.zip(observers).map(|(replay, own)| replay.observe_sparsely(one_in, slice::from_mut(own)));
            return each.flatten_ok().collect();
        }
        let mut walker = Walker::new(self, observers.iter().any(Observer::wants_stack));
        let mut unreported: Vec<_> = self.cpus.iter().map(|cpu| Counters::new(cpu.is_timed())).collect();
        let detail = Detail::SparseIncidents(one_in.max(1));
        self.run(&all_counted(self.scope.chunks(self.trace)), Interest::MemoryAndStacks, detail, |work| {
            walker.walk(work, observers);
            for (findings, sum) in work.findings.iter().zip(&mut unreported).filter(|_| !work.is_logged()) {
                findings.add_to(1, sum);
            }
        })?;
        walker.finish(observers).map(|()| unreported)
    }

    fn observe_chunks(
        &self,
        chunks: &[(usize, Role)],
        factors: Option<&Factors>,
        observers: &mut [impl Observer],
    ) -> Result<(), Error> {
        if let Some(apart) = self.apart() {
            return apart
                .zip(observers)
                .try_for_each(|(replay, own)| replay.observe_chunks(chunks, factors, slice::from_mut(own)));
        }
        let mut walker = Walker::new(self, observers.iter().any(Observer::wants_stack));
        let wants_evictions = observers.iter().any(Observer::wants_evictions);
        let detail = if wants_evictions { Detail::IncidentsAndEvictions } else { Detail::Incidents };
        let interest = if walker.follows_stacks() { Interest::MemoryAndStacks } else { Interest::Memory };
        let mut magnifiers = vec![Magnifier::default(); self.cpus.len()];
        self.run(chunks, interest, detail, |work| {
            if let Some(&factor) = factors.and_then(|factors| factors.get(&work.leg.chunk)) {
                for (findings, magnifier) in work.findings.iter_mut().zip(&mut magnifiers) {
                    findings.tallies.iter_mut().for_each(|tally| magnifier.apply(factor, tally));
                }
            }
            walker.walk(work, observers);
        })?;
        walker.finish(observers)
    }

    /// Whether several threads run side by side, in an order of the replay's own.
    pub(crate) fn interleaves_threads(&self) -> bool {
        let threads = (0..).map(ThreadId).zip(self.trace.threads()).filter(|&(id, _)| self.scope.replays(id));
        self.cpus.iter().any(|cpu| cpu.transfer_latency().is_some()) && !threads.map(|(_, own)| own.tid).all_equal()
    }

    /// A replay for each model, if they would interleave the threads differently.
    fn apart(&self) -> Option<impl Iterator<Item = Self>> {
        let differ = self.trace.threads().len() > 1 && !self.cpus.iter().map(Cpu::transfer_latency).all_equal();
        differ.then(|| self.cpus.chunks(1).map(|cpus| Self { cpus, ..*self }))
    }

    fn run(
        &self,
        chunks: &[(usize, Role)],
        interest: Interest,
        detail: Detail,
        mut finish: impl FnMut(&mut Work),
    ) -> Result<(), Error> {
        let data = self.placement.data();
        let interest = match interest {
            _ if data.stack_offset != 0 => Interest::MemoryAndStacks,
            Interest::Nothing if !data.heap.is_empty() => Interest::Memory,
            _ => interest,
        };
        let (legs, mut done) = (itinerary(self.trace, chunks, interest), 0);
        pipeline::run(self, &legs, detail, |work| {
            finish(work);
            done += work.ended_chunks;
            (self.progress)(done, legs.len() as u64);
        })
    }
}
