//! The stage that runs fetches and data accesses through the caches and TLBs.

use std::sync::Arc;

use alignsim_models::Model;
use alignsim_models::hierarchy::{Hierarchy, Side};
use alignsim_models::plugins::Plugins;

use super::footprint::Footprints;
use super::ledger::Ledger;
use super::walk::Walk;
use super::{CoreOccupancy, Eviction, Misses, Transfer, Whereabouts, core_of, transfers};
use crate::{Program, Run, Tally};

/// The memory system of a model, with a core for each thread.
#[derive(Clone, Debug)]
pub struct Memory {
    model: Arc<Model>,
    footprints: Arc<Footprints>,
    hierarchy: Hierarchy,
    occupancy: CoreOccupancy,
    /// The data accesses of all earlier runs.
    serial: u32,
    evictions: Option<Vec<Eviction>>,
}

impl Memory {
    /// Empty caches.
    pub fn new(model: &Model, program: &Arc<Program>) -> Self {
        Self::with(model, &Plugins::default(), program)
    }

    pub(crate) fn with(model: &Model, plugins: &Plugins, program: &Arc<Program>) -> Self {
        Self {
            model: Arc::new(model.clone()),
            footprints: Arc::new(Footprints::new(program, model)),
            hierarchy: Hierarchy::with_plugins(model, plugins),
            occupancy: CoreOccupancy::default(),
            serial: 0,
            evictions: None,
        }
    }

    /// Keeps the contents of the caches, and goes on with the same blocks under another layout.
    pub fn place(&mut self, program: &Arc<Program>) {
        self.footprints = Arc::new(Footprints::new(program, &self.model));
    }

    /// Takes over the caches of another stage of the same model, and keeps this one's layout and buffers.
    pub fn copy_state_from(&mut self, other: &Self) {
        self.hierarchy.clone_from(&other.hierarchy);
        self.occupancy.clone_from(&other.occupancy);
        self.serial = other.serial;
    }

    /// From now on, notes who evicts whom.
    pub fn log_evictions(&mut self) {
        self.evictions.get_or_insert_default();
    }

    /// The evictions of the latest run, in order, if they are logged.
    pub fn evictions(&self) -> &[Eviction] {
        self.evictions.as_deref().unwrap_or_default()
    }

    /// Serves a run in which other cores had taken some lines. `misses` may be left as it is unless it `is_wanted`.
    pub(crate) fn run_among_others(
        &mut self,
        run: &Run,
        transfers: &[Transfer],
        misses: &mut Misses,
        is_wanted: bool,
        tally: &mut Tally,
    ) {
        self.run(run, (is_wanted || !transfers.is_empty()).then_some(misses), tally);
        if !transfers.is_empty() {
            transfers::add(&self.model, transfers, misses, tally);
        }
    }

    /// Keeps the large caches of a run's core warm, given only the lines that the run touched.
    pub(crate) fn keep_warm(&mut self, run: &Run, lines: impl ExactSizeIterator<Item = (Side, u64)>) {
        if lines.len() > 0 {
            self.hierarchy.switch_to(core_of(run, &self.model.counting), run.process.0);
            lines.for_each(|(side, address)| self.hierarchy.keep_warm(side, address));
        }
    }

    /// Puts lines where they are to be found by the core of a run.
    pub(crate) fn restore(&mut self, run: &Run, lines: &[(Side, u64, Whereabouts)]) {
        self.hierarchy.switch_to(core_of(run, &self.model.counting), run.process.0);
        for &(side, address, found) in lines {
            self.hierarchy.put_page(side, address, found.translation);
            self.hierarchy.put_line(side, address, found.level);
        }
    }

    /// Serves a run. If `misses` is given, its contents are replaced with all that was not a plain hit.
    pub fn run(&mut self, run: &Run, mut misses: Option<&mut Misses>, tally: &mut Tally) {
        if let Some(misses) = &mut misses {
            misses.fetches.clear();
            misses.data.clear();
        }
        self.evictions.iter_mut().for_each(Vec::clear);
        let core = core_of(run, &self.model.counting);
        self.hierarchy.switch_to(core, run.process.0);
        Walk {
            model: &self.model,
            footprints: &self.footprints,
            run,
            hierarchy: &mut self.hierarchy,
            ledger: Ledger::new(tally, self.evictions.as_mut()),
            misses,
            serial: self.serial,
            amounts: &run.amounts,
        }
        .finish();
        self.serial = self.serial.wrapping_add(run.addresses.len() as u32);
        if self.occupancy.vacates(core, run) {
            self.hierarchy.release();
        }
    }
}
