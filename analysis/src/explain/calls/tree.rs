//! One call tree for both builds. Frames are known by name, so a function is the same frame whether inlined or called.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use alignsim_engine::Origin;
use alignsim_traces::{BlockId, FunctionId, SourceLine};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::contexts::{Contexts, ROOT};
use super::ownership::Ownership;
use crate::experiment::{NEW, OLD, Pair, Side, Split};
use crate::matching::stem;
use crate::spelling::bare_name;

/// A frame is reported if it has this share of either run.
const SMALLEST_FRAME: f64 = 0.002;

/// A function on one path of calls. Its parent is the nearest frame before it that is one less deep.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// How many frames lead to it.
    pub depth: usize,
    /// The function, without parameters or generic arguments.
    pub function: String,
    /// Whether neither build has a call to it here.
    pub inlined: bool,
    /// The instructions that it and its callees executed in the old build and the new.
    pub instructions: [u64; 2],
    /// Their cycles in a typical layout.
    pub cycles: [u64; 2],
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    pub instructions: f64,
    /// In a typical layout.
    pub cycles: f64,
}

/// What one build did at a node. All of it is scaled.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub own: Cost,
    pub inclusive: Cost,
    pub calls: f64,
    /// How often its first block ran, which is all that tells how often inlined code was entered.
    pub first_runs: f64,
    /// The size of its own code that ran, in instructions.
    pub size: usize,
}

impl Tally {
    pub fn has_run(&self) -> bool {
        self.inclusive.instructions > 0.0
    }
}

pub(super) struct Node {
    pub parent: usize,
    pub name: usize,
    pub builds: [Tally; 2],
}

pub(super) struct Name {
    pub bare: String,
    /// As a symbol or the debugging information has it.
    pub full: String,
    pub is_own: bool,
    /// In each build, on any path of calls.
    pub has_run: [bool; 2],
}

pub(in crate::explain) struct Tree<'a> {
    /// A parent comes before its children.
    pub(super) nodes: Vec<Node>,
    pub(super) names: Vec<Name>,
    /// For each build, the instructions executed under each line of each of the program's own functions.
    pub(super) lines: [BTreeMap<(usize, SourceLine<'a>), f64>; 2],
    name_of: FxHashMap<String, usize>,
    children: FxHashMap<(usize, usize), usize>,
}

impl<'a> Tree<'a> {
    pub fn new(pair: &Pair<'a>, contexts: &[Contexts; 2], splits: &[Split]) -> Self {
        let mut tree = Self {
            nodes: vec![Node { parent: 0, name: 0, builds: Default::default() }],
            names: vec![Name { bare: "all".to_owned(), full: "all".to_owned(), is_own: false, has_run: [false; 2] }],
            lines: Default::default(),
            name_of: FxHashMap::default(),
            children: FxHashMap::default(),
        };
        for index in [NEW, OLD] {
            Grafter::new(&mut tree, pair, index, splits).graft(&contexts[index]);
        }
        for index in (0..tree.nodes.len()).rev() {
            let parent = tree.nodes[index].parent;
            for side in [OLD, NEW] {
                let tally = &mut tree.nodes[index].builds[side];
                tally.inclusive.add(tally.own);
                let inclusive = tally.inclusive;
                let has_run = tally.has_run();
                tree.names[tree.nodes[index].name].has_run[side] |= has_run;
                if index != parent {
                    tree.nodes[parent].builds[side].inclusive.add(inclusive);
                }
            }
        }
        tree
    }

    /// The frames that matter, each followed by its children, the costliest first.
    pub fn frames(&self) -> Vec<Frame> {
        let largest = |node: &Node| node.builds[OLD].inclusive.cycles.max(node.builds[NEW].inclusive.cycles);
        let shown =
            (1..self.nodes.len()).filter(|&at| largest(&self.nodes[at]) >= SMALLEST_FRAME * largest(&self.nodes[0]));
        let shown = shown.sorted_by_key(|&index| Reverse(largest(&self.nodes[index]) as u64));
        let children = shown.into_group_map_by(|&index| self.nodes[index].parent);
        let mut frames = Vec::new();
        let mut waiting = vec![(0, 0)];
        while let Some((index, depth)) = waiting.pop() {
            let Node { name, builds, .. } = &self.nodes[index];
            frames.push(Frame {
                depth,
                function: self.names[*name].bare.clone(),
                inlined: builds.iter().all(|tally| tally.calls == 0.0) && builds.iter().any(|at| at.first_runs > 0.0),
                instructions: builds.map(|tally| tally.inclusive.instructions.round() as u64),
                cycles: builds.map(|tally| tally.inclusive.cycles.round() as u64),
            });
            waiting.extend(children.get(&index).into_iter().flatten().rev().map(|&child| (child, depth + 1)));
        }
        frames
    }

    /// Whether both builds ran a function, be it called or inlined.
    pub fn ran_in_both(&self, function: &str) -> bool {
        self.name_of.get(&frame_name(function)).is_some_and(|&name| self.names[name].has_run == [true; 2])
    }

    fn name(&mut self, full: &str, owns: impl FnOnce(&str) -> bool) -> usize {
        let index = *self.name_of.entry(frame_name(full)).or_insert_with_key(|bare| {
            self.names.push(Name { bare: bare.clone(), full: stem(full), is_own: false, has_run: [false; 2] });
            self.names.len() - 1
        });
        let name = &mut self.names[index];
        name.is_own |= owns(&name.bare);
        index
    }

    fn child(&mut self, parent: usize, name: usize) -> usize {
        if self.nodes[parent].name == name {
            return parent;
        }
        *self.children.entry((parent, name)).or_insert_with(|| {
            self.nodes.push(Node { parent, name, builds: Default::default() });
            self.nodes.len() - 1
        })
    }
}

fn frame_name(function: &str) -> String {
    bare_name(stem(function).trim_end_matches(".cold"))
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.cycles += other.cycles;
    }
}

/// The instructions of a block that have the same functions inlined at them.
struct Part {
    /// Names, outermost first.
    inlined: Vec<usize>,
    instructions: usize,
    /// Their typical cycles for each that the block took as built.
    share: f64,
    /// Their typical cycles in a mean execution.
    cycles: f64,
}

/// Adds one build's contexts to the tree.
struct Grafter<'t, 'a> {
    tree: &'t mut Tree<'a>,
    pair: &'t Pair<'a>,
    side: &'t Side<'a>,
    index: usize,
    ownership: Ownership,
    /// For each region, its typical cycles over those as built.
    typical: Vec<f64>,
    functions: FxHashMap<FunctionId, usize>,
    inlined: FxHashMap<(&'a str, &'a str), usize>,
}

impl<'t, 'a> Grafter<'t, 'a> {
    fn new(tree: &'t mut Tree<'a>, pair: &'t Pair<'a>, index: usize, splits: &[Split]) -> Self {
        let side = &pair.sides[index];
        let mut typical = vec![1.0; side.regions.len()];
        for (found, split) in pair.counterparts.iter().zip(splits).filter(|(_, split)| split.exact[index].total() > 0.0)
        {
            let ratio = split.typical[index].total().max(0.0) / split.exact[index].total();
            found.regions[index].iter().for_each(|&region| typical[region] = ratio);
        }
        let ownership = Ownership::new(side.build, pair.sides[1 - index].build);
        Self { tree, pair, side, index, ownership, typical, functions: Default::default(), inlined: Default::default() }
    }

    fn graft(mut self, contexts: &Contexts) {
        let scale = self.side.scale;
        let call_sites = self.call_sites(contexts);
        let mut node_of = vec![0; contexts.all.len()];
        for (index, context) in contexts.all.iter().enumerate().skip(1) {
            let inlined = call_sites[index].map(|site| self.inlined_at(site)).unwrap_or_default();
            let name = self.function(context.function);
            let path = inlined.into_iter().chain([name]);
            node_of[index] = path.fold(node_of[context.parent as usize], |parent, name| self.tree.child(parent, name));
            self.tree.nodes[node_of[index]].builds[self.index].calls += context.calls as f64 * scale;
        }

        let mut parts = FxHashMap::<BlockId, Vec<Part>>::default();
        let mut instructions = vec![0.0; contexts.all.len()];
        for visit in &contexts.visits {
            let executions = visit.executions as f64 * scale;
            let cycles_each = (visit.attributed > 0).then(|| visit.cycles as f64 / visit.attributed as f64);
            for part in parts.entry(visit.block).or_insert_with(|| self.parts_of(visit.block)) {
                let node =
                    part.inlined.iter().fold(node_of[visit.context as usize], |at, &name| self.tree.child(at, name));
                let cost = Cost {
                    instructions: part.instructions as f64 * executions,
                    cycles: executions * cycles_each.map_or(part.cycles, |cycles| part.share * cycles),
                };
                let tally = &mut self.tree.nodes[node].builds[self.index];
                tally.own.add(cost);
                tally.size += part.instructions;
                if tally.first_runs == 0.0 && !part.inlined.is_empty() {
                    tally.first_runs = executions;
                }
                instructions[visit.context as usize] += cost.instructions;
            }
        }

        for (index, context) in contexts.all.iter().enumerate().skip(1).rev() {
            instructions[context.parent as usize] += instructions[index];
            call_sites[index].into_iter().for_each(|site| self.add_to_lines(site, instructions[index]));
        }
        for executed in self.side.build.instructions.iter().filter(|executed| executed.is_work()) {
            self.add_to_lines(executed.origin, executed.executions as f64 * scale);
        }
    }

    fn call_sites(&self, contexts: &Contexts) -> Vec<Option<Origin>> {
        let program = self.side.as_built.program();
        let origin = |context: &super::contexts::Context| {
            let site = context.call_site.filter(|_| context.parent != ROOT)?;
            let caller = self.side.trace.symbols().function(contexts.all[context.parent as usize].function);
            Some(Origin { module: caller.module, address: program.instructions[site as usize].origin })
        };
        contexts.all.iter().map(origin).collect()
    }

    /// A function without a symbol goes by the name that its counterpart has in the new build.
    fn function(&mut self, id: FunctionId) -> usize {
        if let Some(&name) = self.functions.get(&id) {
            return name;
        }
        let Side { trace, build, .. } = self.side;
        let function = trace.symbols().function(id);
        let counterpart =
            self.pair.matchings[OLD].functions.get(&id).filter(|_| self.index == OLD && !function.has_symbol());
        let named = counterpart.map_or(function, |&new| self.pair.sides[NEW].trace.symbols().function(new));
        let first = build.functions.get(&id).map(|range| build.instructions[range.start].origin);
        let file = first.and_then(|first| trace.source_lines(first.module, first.address).last()).map(|line| line.file);
        let name = self.tree.name(&named.name(), |name| self.ownership.owns(function.module, name, file));
        self.functions.insert(id, name);
        name
    }

    /// The inlined functions at an instruction, innermost first, each with its line.
    fn inlined_lines(&mut self, origin: Origin) -> Vec<(usize, SourceLine<'a>)> {
        let mut lines = self.side.trace.source_lines(origin.module, origin.address).collect_vec();
        lines.pop();
        let named = lines.into_iter().filter_map(|line| {
            let function = line.function?;
            let owns = |name: &str| self.ownership.owns(origin.module, name, Some(line.file));
            Some((*self.inlined.entry((function, line.file)).or_insert_with(|| self.tree.name(function, owns)), line))
        });
        named.collect()
    }

    fn inlined_at(&mut self, origin: Origin) -> Vec<usize> {
        self.inlined_lines(origin).into_iter().rev().map(|(name, _)| name).collect()
    }

    fn parts_of(&mut self, block: BlockId) -> Vec<Part> {
        let Side { trace, build, cycles, region_of, .. } = self.side;
        // Even an instruction that is never charged takes its part, so that no block's cycles are lost.
        let cost = |index: usize| (cycles[index] + 1) as f64 / build.instructions[index].executions.max(1) as f64;
        let positions = build.positions_in(&trace.blocks()[block.index()]).collect_vec();
        let all: f64 = positions.iter().map(|&index| cost(index)).sum();
        let part = |index: usize| Part {
            inlined: self.inlined_at(build.instructions[index].origin),
            instructions: build.instructions[index].is_work().into(),
            cycles: cost(index) * self.typical[region_of[index] as usize],
            share: cost(index) / all * self.typical[region_of[index] as usize],
        };
        let merge = |a: Part, b: Part| match a.inlined == b.inlined {
            true => Ok(Part {
                instructions: a.instructions + b.instructions,
                share: a.share + b.share,
                cycles: a.cycles + b.cycles,
                ..a
            }),
            false => Err((a, b)),
        };
        positions.into_iter().map(part).coalesce(merge).collect()
    }

    fn add_to_lines(&mut self, origin: Origin, instructions: f64) {
        let trace = self.side.trace;
        let Some(outermost) = trace.source_lines(origin.module, origin.address).last() else { return };
        let holder = self.function(trace.symbols().function_at(origin.module, origin.address));
        for (name, line) in self.inlined_lines(origin).into_iter().chain([(holder, outermost)]) {
            if self.tree.names[name].is_own && line.line > 0 {
                *self.tree.lines[self.index].entry((name, SourceLine { function: None, ..line })).or_default() +=
                    instructions;
            }
        }
    }
}
