//! The stage itself: the walk over a run's bundles.

#[cfg(test)]
mod oracle;

use std::hint::select_unpredictable;
use std::sync::Arc;

use alignsim_models::Model;
use alignsim_traces::BlockId;

use super::attribution::{Attribution, Passage};
use super::backend::{Backend, Feed};
use super::clock::{Ticks, later};
use super::frontend::Frontend;
use super::frontend::supply::Request;
use super::memo::Supply;
use super::plan::bundle::{Bundle, BundleId, Bundles, Sources};
use super::stack::Stack;
use super::uop_cache::UopCache;
use super::{Activity, Cause, Decoded};
use crate::counting::{BranchOutcome, FetchMiss, Misses, Transfer};
use crate::{Program, Run, Site, Tally};

/// Where sums are reported when nothing asks where they arose.
const ANYWHERE: Site = Site { position: 0, instruction: 0, access: None };

/// The timing stage for one layout. Threads take turns on it, so its cycles are the sum of theirs.
#[derive(Clone, Debug)]
pub struct Core {
    decoded: Arc<Decoded>,
    program: Arc<Program>,
    bundles: Bundles,
    cache: UopCache,
    pipeline: Box<Pipeline>,
    at_start: Arc<Pipeline>,
}

/// All that moves.
#[derive(Clone, Debug)]
struct Pipeline {
    frontend: Frontend,
    backend: Backend,
    stack: Stack,
    attribution: Attribution,
    /// The µops issued so far.
    issued: u64,
    supplied: Supplied,
}

/// What the front end did in a run, summed for a tally that asks for no sites.
#[derive(Clone, Debug, Default)]
struct Supplied {
    decoded_uops: u64,
    buffered_uops: u64,
    unsupported: u64,
    switches: u64,
}

/// How far the walk has come in a run's accesses and misses.
struct Cursor<'a> {
    feed: Feed<'a>,
    access: usize,
    fetches: &'a [FetchMiss],
}

impl<'a> Cursor<'a> {
    fn new(run: &'a Run, misses: &'a Misses, transfers: &'a [Transfer]) -> Self {
        Self { feed: Feed::new(run, &misses.data, transfers), access: 0, fetches: &misses.fetches }
    }
}

/// One execution of a bundle: its number, the position of its last block, and how its branch was predicted.
#[derive(Clone, Copy)]
struct Visit {
    id: BundleId,
    position: usize,
    outcome: BranchOutcome,
}

impl Core {
    /// An idle core with an empty µop cache. It is cheap: blocks are planned as they first run.
    pub fn new(model: &Model, decoded: &Arc<Decoded>, program: &Arc<Program>) -> Self {
        let pipeline = Pipeline {
            frontend: Frontend::new(model, decoded),
            backend: Backend::new(model, &decoded.core, decoded.additions.core),
            stack: Stack::new(),
            attribution: Attribution::default(),
            issued: 0,
            supplied: Supplied::default(),
        };
        Self {
            decoded: Arc::clone(decoded),
            program: Arc::clone(program),
            bundles: Bundles::new(program),
            cache: UopCache::new(decoded.frontend.uop_cache.as_ref()),
            pipeline: Box::new(pipeline.clone()),
            at_start: Arc::new(pipeline),
        }
    }

    /// Makes it as new, but for the plans, which are the work of a first run and change no result.
    pub fn restart(&mut self) {
        Pipeline::clone_from(&mut self.pipeline, &self.at_start);
        self.cache.clear();
    }

    /// Times a run, given an outcome for each of its blocks and its misses.
    pub fn run(&mut self, run: &Run, branches: &[BranchOutcome], misses: &Misses, tally: &mut Tally) {
        self.run_among_others(run, branches, misses, &[], tally);
    }

    /// The same for a run in which other cores had taken some lines.
    pub(crate) fn run_among_others(
        &mut self,
        run: &Run,
        branches: &[BranchOutcome],
        misses: &Misses,
        transfers: &[Transfer],
        tally: &mut Tally,
    ) {
        let Self { decoded, program, bundles, cache, pipeline, .. } = self;
        let sources = Sources { decoded, program, cache };
        let cursor = Cursor::new(run, misses, transfers);
        let issued_before = pipeline.issued;
        if tally.is_logging() {
            pipeline.walk::<true>(bundles, sources, &run.blocks, branches, cursor, tally);
        } else {
            pipeline.walk::<false>(bundles, sources, &run.blocks, branches, cursor, tally);
            pipeline.report(pipeline.issued - issued_before, tally);
        }
        pipeline.backend.memory.lines.end_run(run.addresses.len());
    }
}

impl Pipeline {
    #[inline(never)]
    fn walk<const ATTRIBUTES: bool>(
        &mut self,
        bundles: &mut Bundles,
        mut sources: Sources,
        blocks: &[BlockId],
        outcomes: &[BranchOutcome],
        mut cursor: Cursor,
        tally: &mut Tally,
    ) {
        let outcomes = &outcomes[..blocks.len()];
        let mut position = 0;
        let mut id = BundleId::NONE;
        while position < blocks.len() {
            if id == BundleId::NONE {
                id = bundles.starting(blocks[position], &mut sources);
            }
            let mut outcome = BranchOutcome::NotTaken;
            if !bundles[id].continues {
                outcome = outcomes[position];
                while outcome == BranchOutcome::NotTaken && position + 1 < blocks.len() {
                    let longer = bundles.extended(id, blocks[position + 1], &mut sources);
                    if longer == BundleId::NONE {
                        break;
                    }
                    id = longer;
                    position += 1;
                    outcome = outcomes[position];
                }
            }
            let visit = Visit { id, position, outcome };
            if self.pass::<ATTRIBUTES>(bundles, &mut sources, visit, &mut cursor, tally) {
                id = id.next();
            } else {
                id = BundleId::NONE;
                position += 1;
            }
        }
    }

    /// Takes a bundle through the front end and the core, and says whether its last block goes on in the next.
    #[inline(always)]
    fn pass<const ATTRIBUTES: bool>(
        &mut self,
        bundles: &mut Bundles,
        sources: &mut Sources,
        Visit { id, position, outcome }: Visit,
        cursor: &mut Cursor,
        tally: &mut Tally,
    ) -> bool {
        let first = self.issued;
        let previous = self.frontend.previous;
        let taken = outcome != BranchOutcome::NotTaken;
        self.issued += u64::from(bundles[id].slots);
        let request = Request { bundle: id, position: position as u32, issued: self.issued, taken };
        let admitted = self.backend.admission(self.issued);
        self.frontend.wait_for_room(admitted);
        let hits = cursor.fetches.first().is_none_or(|miss| miss.position > request.position);
        let key = if hits { self.frontend.look_up(bundles, request, sources.cache) } else { None };
        let place = key.and_then(|key| bundles[id].memos.find(key)).unwrap_or_else(|| {
            if !bundles[id].is_compiled {
                bundles.compile(id, sources.decoded);
            }
            let table = &sources.decoded.delivery;
            let memo = self.frontend.deliver(bundles, request, key, &mut cursor.fetches, sources.cache, table);
            bundles[id].memos.keep(memo)
        });
        let bundle = &bundles[id];
        let memo = &bundle.memos.0[place];
        let supply = Supply { switches: self.frontend.apply(bundle, memo, taken), ..memo.supply };
        let delay = self.frontend.delay.take();

        // The bundle waits until its last µop can follow its first without a gap.
        let busy = self.backend.slot * Ticks::from(bundle.slots);
        let start = later(admitted, self.frontend.delivered - busy);
        let exposed = self.stack.issue(admitted, start - admitted, busy);
        if !ATTRIBUTES {
            self.sum_supply(supply, delay, exposed);
        }
        let served = self.backend.occupy(&bundle.ports, start);
        let operations = &bundles.operations[bundle.operations.start as usize..bundle.operations.end as usize];
        self.backend.memory.dispatch = start;
        self.backend.dispatch = start + busy;
        let executed =
            self.backend.execute(operations, start, &mut cursor.feed, &mut cursor.access, |operation, done| {
                if ATTRIBUTES {
                    self.attribution.finishes.push((operation.instruction, done));
                }
            });
        self.backend.retire(first, busy, later(executed, served));
        if ATTRIBUTES {
            let passage = Passage { supply, delay, previous, exposed, executed, served };
            self.attribution.charge(bundles, request, &passage, &mut self.backend, &mut self.stack, tally);
        } else {
            self.sum_waits(executed, served, tally);
        }
        self.branch(bundle, outcome);
        bundle.continues
    }

    #[inline(always)]
    fn branch(&mut self, bundle: &Bundle, outcome: BranchOutcome) {
        match outcome {
            BranchOutcome::NotTaken => {}
            BranchOutcome::BtbMiss => self.frontend.redirect(bundle.end, self.issued),
            BranchOutcome::Mispredicted => {
                self.stack.mispredict(self.backend.dispatch);
                let resolved = self.backend.ready(bundle.resolver).max(self.backend.dispatch);
                self.frontend.recover(bundle.end, self.issued, resolved);
            }
            _ => self.frontend.follow(bundle, self.issued, outcome),
        }
    }

    #[inline(always)]
    fn sum_supply(&mut self, supply: Supply, delay: Option<Cause>, exposed: Ticks) {
        self.stack.charge(delay.unwrap_or(supply.cause), exposed);
        self.supplied.decoded_uops += u64::from(supply.decoded_uops);
        self.supplied.buffered_uops += u64::from(supply.buffered_uops);
        self.supplied.unsupported += u64::from(supply.unsupported);
        self.supplied.switches += u64::from(supply.switches != 0);
    }

    #[inline(always)]
    fn sum_waits(&mut self, executed: Ticks, served: Ticks, tally: &mut Tally) {
        let done = later(executed, served);
        if !self.backend.memory.delays.is_empty() {
            self.sum_delays(done, tally);
        }
        let waited = self.stack.wait(done, Ticks::MAX);
        self.stack.charge(select_unpredictable(served > executed, Cause::Ports, Cause::Dependency), waited);
    }

    /// Charges what shows of the bundle's misses and other delays, none of which counts beyond `done`.
    #[inline(never)]
    fn sum_delays(&mut self, done: Ticks, tally: &mut Tally) {
        for delay in self.backend.take_delays() {
            let waited = self.stack.wait(delay.until.min(done), delay.length);
            self.stack.charge(delay.cause, waited);
            delay.event.into_iter().for_each(|event| tally.add(ANYWHERE, event, 1));
        }
    }

    /// Tells the tally the sums of a run of `uops`.
    fn report(&mut self, uops: u64, tally: &mut Tally) {
        self.stack.charge(Cause::Retiring, self.backend.slot * uops as Ticks);
        self.stack.report(ANYWHERE, tally);
        let Supplied { decoded_uops, buffered_uops, unsupported, switches } = std::mem::take(&mut self.supplied);
        for (activity, count) in [
            (Activity::Uops, uops),
            (Activity::CacheUops, uops - decoded_uops - buffered_uops),
            (Activity::DecodedUops, decoded_uops),
            (Activity::LoopBufferUops, buffered_uops),
            (Activity::UopCacheSwitches, switches),
            (Activity::Unsupported, unsupported),
        ] {
            tally.add(ANYWHERE, activity, count);
        }
    }
}
