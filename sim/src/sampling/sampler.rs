//! Makes the windows of a study. They lie in those of a sampled replay, which gives their checkpoints.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;

use alignsim_traces::{BlockId, Event};
use itertools::Itertools;

use super::Thoroughness;
use super::checkpoint::Checkpoint;
use super::sample::{Sample, Window};
use crate::placement::{Feed, Recorded};
use crate::replay::Work;
use crate::{Counters, Error, Program, Replay};

/// A trace with fewer instructions is replayed in full.
const SHORTEST_SAMPLED: u64 = 12_000_000;
/// One instruction in this many is replayed, within the bounds below. 64 layouts then cost less than one full replay.
const ONE_IN: u64 = 128;
const FEWEST_REPLAYED: u64 = 4_000_000;
const MOST_REPLAYED: u64 = 32_000_000;
/// The windows in each chunk that has any.
const WINDOWS_IN_A_CHUNK: usize = 2;
/// The part of each window that only warms up.
const WARMING_SHARE: f64 = 0.3;

/// A window, as the sampled replay saw it.
struct Sighting {
    /// Those of its blocks in its chunk.
    positions: Range<usize>,
    checkpoint: Checkpoint,
}

/// By chunk, in order.
type Sightings = BTreeMap<usize, Vec<Sighting>>;

/// Gives nothing if sampling is not wanted, or would not pay. `replay` has one model and the recorded placement.
pub(super) fn sample(replay: &Replay, thoroughness: Thoroughness) -> Result<Option<Sample>, Error> {
    let Thoroughness::Sampled { moves_heap, moves_stack } = thoroughness else { return Ok(None) };
    let trace = replay.trace;
    let total: u64 = replay.scope.chunks(trace).iter().map(|&chunk| trace.chunks()[chunk].instructions).sum();
    // Threads that are left out allocate blocks too, which only a full replay follows.
    let misses_blocks = moves_heap && !replay.scope.threads.is_empty();
    if total < SHORTEST_SAMPLED || !replay.scope.counts_all() || misses_blocks {
        return Ok(None);
    }
    let budget = (total / ONE_IN).clamp(FEWEST_REPLAYED, MOST_REPLAYED);
    let (whole, sightings) = sight(replay, budget)?;
    let windows = cut(replay, sightings, moves_heap, moves_stack)?;
    let measured = windows.iter().flat_map(|window| &window.measured.batch.blocks);
    let measured: usize = measured.map(|id| trace.blocks()[id.index()].lengths.len()).sum();
    if measured == 0 {
        return Ok(None);
    }
    let mut sample = Sample { windows, scale: total as f64 / measured as f64, whole, recorded: Counters::default() };
    sample.recorded = sample.count(replay)?.0;
    Ok(Some(sample))
}

/// The counters of the whole trace, and windows of `budget` instructions in all.
fn sight(replay: &Replay, budget: u64) -> Result<(Counters, Sightings), Error> {
    // Each window is replayed by itself, so no line moves between cores in it.
    let cpu = replay.cpus[0].without_coherence();
    let alone = Replay { cpus: slice::from_ref(&cpu), ..*replay };
    let program = replay.placement.program();
    let chosen = alone.sampled_chunks();
    let mut sightings = Sightings::new();
    let mut sampled = alone.sample_with_misses(|Work { run, leg, findings, .. }| {
        let Some(share) = chosen.get(&leg.chunk) else { return };
        // Each is as long as what it stands for, so that the windows need no weights.
        let length = (share * budget as f64) as u64 / WINDOWS_IN_A_CHUNK as u64;
        let sighting = |number: usize| {
            // Each lies in the middle of its part of the chunk, clear of a start that the caches may not be ready for.
            let part = run.blocks.len() / WINDOWS_IN_A_CHUNK;
            let middle = number * part + part / 2;
            let before = blocks_within(program, run.blocks[number * part..middle].iter().rev(), length / 2);
            let after = blocks_within(program, run.blocks[middle..(number + 1) * part].iter(), length / 2);
            let positions = middle - before..middle + after;
            let checkpoint = Checkpoint::new(cpu.model(), program, run, positions.clone(), &findings[0].misses);
            Sighting { positions, checkpoint }
        };
        sightings.insert(leg.chunk, (0..WINDOWS_IN_A_CHUNK).map(sighting).collect());
    })?;
    if replay.interleaves_threads() {
        sampled = replay.sample()?;
    }
    Ok((sampled.remove(0).counters, sightings))
}

/// How many of `blocks` run before so many instructions are exceeded.
fn blocks_within<'a>(program: &Program, blocks: impl Iterator<Item = &'a BlockId>, instructions: u64) -> usize {
    let elapsed = blocks.scan(0, |sum, &id| {
        *sum += program.block(id).instructions.len() as u64;
        Some(*sum)
    });
    elapsed.take_while(|&sum| sum <= instructions).count()
}

/// Reads the windows' chunks; and all before them, if heap blocks or stack frames have to be followed.
fn cut(replay: &Replay, mut sightings: Sightings, moves_heap: bool, moves_stack: bool) -> Result<Vec<Window>, Error> {
    let trace = replay.trace;
    let last = sightings.keys().next_back().copied().unwrap_or(0);
    let is_read = |chunk: &usize| {
        *chunk <= last
            && (sightings.contains_key(chunk) || moves_stack || moves_heap && trace.chunks()[*chunk].has_events())
    };
    let chunks = replay.scope.chunks(trace).into_iter().filter(is_read).collect_vec();
    let mut feed = Feed::new(trace, moves_stack);
    let mut recorded = Recorded::default();
    let mut heap_events = Vec::new();
    let mut windows = Vec::new();
    for chunk in chunks {
        feed.read(chunk, &mut recorded)?;
        recorded.forget_predecessor();
        let process = trace.threads()[recorded.batch.thread.0 as usize].process;
        let on_heap = |positions: Range<usize>| {
            let events = recorded.batch.events.iter().filter(move |placed| {
                let is_kept = matches!(placed.event, Event::Allocate { .. } | Event::Free { .. } | Event::Spawn { .. });
                moves_heap && is_kept && positions.contains(&(placed.position as usize))
            });
            events.map(move |placed| (process, placed.event.clone()))
        };
        let mut done = 0;
        for Sighting { positions, checkpoint } in sightings.remove(&chunk).unwrap_or_default() {
            heap_events.extend(on_heap(done..positions.start));
            let warm = positions.start + (positions.len() as f64 * WARMING_SHARE) as usize;
            windows.push(Window {
                heap_events: std::mem::take(&mut heap_events),
                checkpoint,
                warming: recorded.cut(trace, positions.start..warm),
                measured: recorded.cut(trace, warm..positions.end),
            });
            done = positions.end;
        }
        heap_events.extend(on_heap(done..usize::MAX));
    }
    Ok(windows)
}
