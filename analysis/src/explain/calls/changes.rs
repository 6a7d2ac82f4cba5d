//! Finds the culprit in a call tree of two builds.
//!
//! Each frame passes some of its change in cycles up to its caller, and is blamed for the rest. A library passes on all
//! of it. A function of the program's own passes on what comes of being called more or less often, and that is
//! everything if each call runs the instructions that it did.

use std::cmp::Reverse;

use alignsim_traces::SourceLine;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::tree::{Node, Tally, Tree};
use crate::experiment::{NEW, OLD};

/// A change is listed if it has this share of the old run, and this share of the largest change.
pub(in crate::explain) const SMALLEST_CHANGE: f64 = 0.001;
const SMALLEST_SHARE: f64 = 0.05;
const MOST_CHANGES: usize = 20;
/// Counts this close are the same.
const SAME_COUNT: f64 = 0.02;
/// And instructions this close are those of the same code.
const SAME_INSTRUCTIONS: f64 = 0.002;
/// A line stands out with this share of the instructions that its function gained.
const STANDS_OUT: f64 = 0.3;
/// A function that is called another number of times is worth a warning if it has this share of both runs.
const MUCH_OF_A_RUN: f64 = 0.3;

/// A function of the program's own source under which the work changed. Pairs are of the old build and the new.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The function, which may be inlined.
    pub function: String,
    /// Its line that changed most, or its first if no one line stands out.
    pub source: Option<String>,
    /// The cycles of work that it is blamed for.
    pub work: i64,
    /// The instructions that it and its callees executed.
    pub instructions: [u64; 2],
    /// Its calls; none where it is only inlined.
    pub calls: [Option<u64>; 2],
    /// The cycles of it and its callees, in a typical layout.
    pub cycles: [u64; 2],
    /// Its instructions without those of the program's other functions.
    pub own_instructions: [u64; 2],
    /// The cycles of those.
    pub own_cycles: [u64; 2],
    /// The callee through which most of `work` came, if there is one.
    pub through: Option<String>,
    /// Its calls to that callee.
    pub calls_through: [Option<u64>; 2],
}

impl Change {
    /// Whether it runs as many instructions of its own as it did.
    pub(in crate::explain) fn has_same_instructions(&self) -> bool {
        let [old, new] = self.own_instructions;
        old.abs_diff(new) as f64 <= SAME_COUNT * old as f64
    }
}

/// A function that makes up much of both runs, and that was called another number of times.
pub(in crate::explain) struct Repetition {
    pub function: String,
    pub calls: [u64; 2],
    /// The change in the cycles of a call, as a fraction.
    pub change: f64,
}

fn growth(node: &Node) -> f64 {
    node.builds[NEW].inclusive.cycles - node.builds[OLD].inclusive.cycles
}

/// For each node, how many times as often the new build entered it, as far as that can be told.
fn repeats(tree: &Tree) -> Vec<f64> {
    let mut repeats = vec![1.0; tree.nodes.len()];
    for (index, Node { parent, builds: [old, new], .. }) in tree.nodes.iter().enumerate().skip(1) {
        repeats[index] = if old.calls > 0.0 && new.calls > 0.0 {
            new.calls / old.calls
        } else if old.size == new.size && old.first_runs > 0.0 && new.first_runs > 0.0 {
            new.first_runs / old.first_runs
        } else {
            repeats[*parent]
        };
    }
    repeats
}

/// Whether a node is entered another number of times, and does the same each time. Its cycles for each may still
/// differ, since calls overlap with whatever lies between them.
fn is_only_repeated(node: &Node, repeats: f64) -> bool {
    let growth = node.builds[NEW].inclusive.instructions / node.builds[OLD].inclusive.instructions;
    (repeats - 1.0).abs() > SAME_COUNT && (growth / repeats - 1.0).abs() <= SAME_INSTRUCTIONS
}

/// For each node whose calls only moved between the inlined frames of one function, that function's node. A compiler
/// that merges equal calls leaves the merged one in none of those frames.
fn holders_of_moved_calls(tree: &Tree) -> Vec<Option<usize>> {
    let mut holders = vec![0; tree.nodes.len()];
    let mut calls_by_holder = FxHashMap::<(usize, usize), [f64; 2]>::default();
    for (index, node) in tree.nodes.iter().enumerate().skip(1) {
        let is_parent_called = tree.nodes[node.parent].builds.iter().all(|tally| tally.calls > 0.0);
        holders[index] = if is_parent_called { node.parent } else { holders[node.parent] };
        let calls = calls_by_holder.entry((holders[index], node.name)).or_default();
        calls[OLD] += node.builds[OLD].calls;
        calls[NEW] += node.builds[NEW].calls;
    }
    let have_moved = |node: &Node, holder: usize| {
        let Some(all) = calls_by_holder.get(&(holder, node.name)) else { return false };
        let own_change = node.builds[NEW].calls - node.builds[OLD].calls;
        (all[NEW] - all[OLD]).abs() < SAME_COUNT * own_change.abs()
    };
    tree.nodes.iter().zip(holders).map(|(node, holder)| have_moved(node, holder).then_some(holder)).collect()
}

/// For each node, the cycles that it passes to its parent, and those that it keeps.
fn blame(tree: &Tree) -> Vec<(f64, f64)> {
    let repeats = repeats(tree);
    let is_in_both = |node: &Node| node.builds.iter().all(Tally::has_run);
    let holders = holders_of_moved_calls(tree);
    let mut from_callees = vec![0.0; tree.nodes.len()];
    let mut blame = vec![(0.0, 0.0); tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let held = node.builds[NEW].own.cycles - node.builds[OLD].own.cycles + from_callees[index];
        let is_added_or_removed = tree.names[node.name].has_run != [true; 2] && is_in_both(&tree.nodes[node.parent]);
        // The outermost function has nobody to blame.
        let passed = match () {
            () if !tree.names[node.name].is_own && node.parent != 0 => held,
            () if is_added_or_removed || node.parent == 0 => 0.0,
            () if !is_in_both(node) || is_only_repeated(node, repeats[index]) => held,
            () => (node.builds[OLD].inclusive.cycles * (repeats[index] - 1.0)).clamp(held.min(0.0), held.max(0.0)),
        };
        from_callees[holders[index].unwrap_or(node.parent)] += passed;
        blame[index] = (if holders[index].is_some() { 0.0 } else { passed }, held - passed);
    }
    blame
}

/// The changes, the likeliest culprit for `work` first. With `is_focused`, the outermost function counts as own.
pub(in crate::explain) fn changes(tree: &Tree, work: f64, is_focused: bool) -> Vec<Change> {
    let blame = blame(tree);
    let is_answerable = |node: &Node| tree.names[node.name].is_own || is_focused && node.parent == 0;
    let kept = tree.nodes.iter().zip(&blame).skip(1).filter(|(node, _)| is_answerable(node));
    let by_name = kept.map(|(node, &(_, kept))| (node.name, kept)).into_grouping_map().sum();
    let largest = by_name.values().map(|cycles| cycles.abs()).fold(0.0, f64::max);
    let least = (SMALLEST_CHANGE * tree.nodes[0].builds[OLD].inclusive.cycles).max(SMALLEST_SHARE * largest);
    let large = by_name.into_iter().filter(|(_, cycles)| cycles.abs() >= least);
    let ranked = large.sorted_by_key(|&(name, cycles)| (cycles * work < 0.0, Reverse(cycles.abs() as u64), name));
    ranked.take(MOST_CHANGES).map(|(name, cycles)| describe(tree, &blame, name, cycles)).collect()
}

fn describe(tree: &Tree, blame: &[(f64, f64)], name: usize, work: f64) -> Change {
    let is_nested = |node: &Node| {
        let callers = std::iter::successors(Some(node.parent), |&at| (at != 0).then(|| tree.nodes[at].parent));
        callers.map(|at| tree.nodes[at].name).contains(&name)
    };
    let nodes = tree.nodes.iter().filter(|node| node.name == name && !is_nested(node)).collect_vec();
    let sum = |nodes: &[&Node], part: fn(&Tally) -> f64| {
        [OLD, NEW].map(|side| nodes.iter().map(|node| part(&node.builds[side])).sum::<f64>().round() as u64)
    };
    let calls = |nodes: &[&Node]| sum(nodes, |tally| tally.calls).map(|calls| Some(calls).filter(|&calls| calls > 0));

    let mut callees = FxHashMap::<usize, (f64, Vec<&Node>)>::default();
    for (node, (passed, _)) in tree.nodes.iter().zip(blame).filter(|(node, _)| tree.nodes[node.parent].name == name) {
        let (share, nodes) = callees.entry(node.name).or_default();
        *share += passed / work;
        nodes.push(node);
    }
    let through = callees.into_iter().filter(|(_, (share, _))| *share > 0.5);
    let through = through.max_by(|a, b| a.1.0.total_cmp(&b.1.0).then(a.0.cmp(&b.0)));
    // A library's frames belong to the nearest of the program's own above them.
    let mut is_under = vec![false; tree.nodes.len()];
    for (index, node) in tree.nodes.iter().enumerate().skip(1) {
        is_under[index] = node.name == name || is_under[node.parent] && !tree.names[node.name].is_own;
    }
    let under = tree.nodes.iter().zip(is_under).filter_map(|(node, is_under)| is_under.then_some(node)).collect_vec();
    Change {
        own_instructions: sum(&under, |tally| tally.own.instructions),
        own_cycles: sum(&under, |tally| tally.own.cycles),
        function: tree.names[name].full.clone(),
        source: changed_line(tree, name, if work < 0.0 { OLD } else { NEW }).map(|line| line.to_string()),
        work: work.round() as i64,
        instructions: sum(&nodes, |tally| tally.inclusive.instructions),
        calls: calls(&nodes),
        cycles: sum(&nodes, |tally| tally.inclusive.cycles),
        calls_through: through.as_ref().map(|(_, (_, nodes))| calls(nodes)).unwrap_or_default(),
        through: through.map(|(callee, _)| tree.names[callee].full.trim_end_matches("@plt").to_owned()),
    }
}

/// The line of a function that does most more in the `dearer` build than in the other. An edit renumbers the lines
/// after it, so lines that do as much as one of the other build's are first set aside, whatever their numbers.
fn changed_line<'a>(tree: &Tree<'a>, name: usize, dearer: usize) -> Option<SourceLine<'a>> {
    let lines = |side: usize| {
        tree.lines[side].iter().filter(|((own, _), _)| *own == name).map(|((_, at), &count)| (*at, count))
    };
    let first = |side: usize| lines(side).map(|(at, _)| at.line).min().unwrap_or(0);
    let shift = i64::from(first(dearer)) - i64::from(first(1 - dearer));
    let distance = |here: &SourceLine, there: &SourceLine| (i64::from(here.line) - i64::from(there.line) - shift).abs();
    let mut others = lines(1 - dearer).collect_vec();
    let mut changed = Vec::new();
    for (line, count) in lines(dearer) {
        let equals = others.iter().positions(|(_, other)| (count - other).abs() <= SAME_INSTRUCTIONS * count);
        match equals.min_by_key(|&index| distance(&line, &others[index].0)) {
            Some(index) => _ = others.swap_remove(index),
            None => changed.push((line, count)),
        }
    }
    let gain = |(line, count): &(SourceLine, f64)| {
        count - others.iter().find(|(other, _)| distance(line, other) == 0).map_or(0.0, |(_, count)| *count)
    };
    let all: f64 = changed.iter().map(|line| gain(line).max(0.0)).sum();
    let most =
        changed.into_iter().max_by(|a, b| gain(a).total_cmp(&gain(b))).filter(|most| gain(most) >= STANDS_OUT * all);
    most.or_else(|| lines(dearer).min_by_key(|(line, _)| line.line)).map(|(line, _)| line)
}

/// The function whose number of calls accounts for most of the difference, if there is one.
pub(in crate::explain) fn repetition(tree: &Tree) -> Option<Repetition> {
    let whole = &tree.nodes[0];
    let by_count = |node: &Node| {
        let [old, new] = &node.builds;
        let is_much = [OLD, NEW].iter().all(|&side| {
            node.builds[side].calls > 1.0
                && node.builds[side].inclusive.cycles >= MUCH_OF_A_RUN * whole.builds[side].inclusive.cycles
        });
        let more = new.calls / old.calls - 1.0;
        is_much && more.abs() > SAME_COUNT && (more * old.inclusive.cycles).abs() >= growth(whole).abs() / 2.0
    };
    let found = tree.nodes.iter().filter(|node| by_count(node)).min_by_key(|node| !tree.names[node.name].is_own)?;
    let [old, new] = found.builds.map(|tally| tally.inclusive.cycles / tally.calls);
    Some(Repetition {
        function: tree.names[found.name].bare.clone(),
        calls: found.builds.map(|tally| tally.calls.round() as u64),
        change: new / old - 1.0,
    })
}
