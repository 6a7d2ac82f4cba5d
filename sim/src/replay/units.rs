//! The chunks in scope, in units of about equal length. Samples and segments are cut by these, so that they depend on
//! positions alone and not on the number of threads.

use std::ops::Range;

use alignsim_traces::Trace;

use super::Replay;

/// Chunks are taken together until they hold this many instructions.
const LEAST_LENGTH: u64 = 400_000;

pub(super) struct Unit {
    pub chunks: Vec<usize>,
    pub length: u64,
    pub irregular_bytes: u64,
}

pub(super) fn units(replay: &Replay) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    for chunk in replay.scope.chunks(replay.trace) {
        match units.last_mut().filter(|last| last.length < LEAST_LENGTH) {
            Some(last) => last.add(replay.trace, chunk),
            None => units.push(Unit::of(replay.trace, chunk)),
        }
    }
    units
}

/// A chunk's instructions; or its blocks, in a trace without instructions.
fn length_of(trace: &Trace, chunk: usize) -> u64 {
    let summary = &trace.chunks()[chunk];
    summary.instructions.max(summary.blocks.into())
}

/// One of `parts` equal parts of `count` units.
pub(super) fn part(number: usize, parts: usize, count: usize) -> Range<usize> {
    number * count / parts..(number + 1) * count / parts
}

impl Unit {
    fn of(trace: &Trace, chunk: usize) -> Self {
        let mut unit = Self { chunks: Vec::new(), length: 0, irregular_bytes: 0 };
        unit.add(trace, chunk);
        unit
    }

    fn add(&mut self, trace: &Trace, chunk: usize) {
        self.chunks.push(chunk);
        self.length += length_of(trace, chunk);
        self.irregular_bytes += u64::from(trace.chunks()[chunk].irregular_bytes());
    }

    /// The chunk in which its middle lies.
    pub fn middle(&self, trace: &Trace) -> usize {
        let mut elapsed = 0;
        let has_passed = |&chunk: &usize| {
            elapsed += length_of(trace, chunk);
            2 * elapsed >= self.length
        };
        self.chunks.iter().copied().find(has_passed).expect("the last chunk ends the unit")
    }
}
