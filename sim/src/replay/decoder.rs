//! Turns the chunks of an itinerary into work for the stages.

use alignsim_traces::{Trace, TraceError};

use super::footprints::{Footprint, Footprints};
use super::pipeline::Detail;
use super::{Leg, Replay, Role, Work};
use crate::placement::{Feed, Recorded, RunBuilder};

/// Footprints are joined until they have this many lines.
const JOINED_LINES: usize = 1 << 17;

pub(super) struct Decoder<'a> {
    trace: &'a Trace,
    feed: Feed<'a>,
    footprints: Option<Footprints<'a>>,
    builder: RunBuilder<'a>,
    recorded: Recorded,
    detail: Detail,
}

impl<'a> Decoder<'a> {
    pub fn new(replay: &Replay<'a>, legs: &[Leg], detail: Detail) -> Self {
        let Replay { trace, placement, cpus, .. } = *replay;
        Self {
            trace,
            footprints: Footprints::new(trace, placement, cpus, legs),
            feed: Feed::new(trace, placement.data().stack_offset != 0),
            builder: RunBuilder::new(trace, placement),
            recorded: Recorded::default(),
            detail,
        }
    }

    /// Loads what comes next in `legs`, and says whether there was any. Skimmed chunks travel with the chunk after them,
    /// or else they would take the places in flight and leave only one stage with work.
    pub fn load_next(&mut self, legs: &mut &[Leg], work: &mut Work) -> Result<bool, TraceError> {
        let chunks = self.trace.chunks();
        let mut joined = Footprint::new();
        let mut ended_chunks = 0;
        while let Some(&leg) = legs.split_off_first() {
            self.load(leg, work)?;
            joined.append(&mut work.footprint);
            ended_chunks += 1;
            let thread_goes_on = legs.first().is_some_and(|next| chunks[next.chunk].thread == chunks[leg.chunk].thread);
            if work.leg.role != Role::Skimmed || !thread_goes_on || joined.len() >= JOINED_LINES {
                break;
            }
        }
        work.footprint = joined;
        work.ended_chunks = ended_chunks;
        Ok(ended_chunks > 0)
    }

    /// A thread's chunks must come in order.
    pub fn load(&mut self, leg: Leg, work: &mut Work) -> Result<(), TraceError> {
        let leg = self.footprints.as_ref().map_or(leg, |footprints| footprints.promote(leg));
        work.leg = leg;
        work.ended_chunks = 1;
        work.footprint.clear();
        if let (Role::Skimmed, Some(footprints)) = (leg.role, &mut self.footprints) {
            work.footprint = footprints.of_chunk(leg.chunk)?;
            work.run.start_empty(self.trace, leg.chunk);
            return Ok(());
        }
        self.feed.read(leg.chunk, &mut self.recorded)?;
        work.load(&mut self.builder, &self.recorded, leg.role == Role::Counted && self.detail.logs(leg.chunk))?;
        if let Some(footprints) = self.footprints.as_mut().filter(|_| !leg.is_bystander()) {
            let footprint = footprints.of_run(leg.chunk, &work.run);
            work.footprint = if leg.role == Role::Passed { footprint } else { Footprint::new() };
        }
        Ok(())
    }
}
