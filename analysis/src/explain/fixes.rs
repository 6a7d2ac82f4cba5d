//! Remedies for a layout finding. Each is replayed as it stands, and again after edits that push the code along.

use std::cmp::Reverse;

use alignsim_engine::timing::Cause;
use alignsim_engine::{DataObject, Error, Knob, Layout, Origin, names};
use alignsim_traces::Function;
use iced_x86::FlowControl;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::alignments::Alignments;
use super::causes::NEGLIGIBLE;
use super::findings::moved;
use super::{Finding, Kind, Offsets};
use crate::experiment::{Bench, NEW, Pair, Side};
use crate::toolchain::Flags;
use crate::{Mechanism, short_name};

const MOST_FIXES: usize = 3;
/// A fix wins back at least this share of the finding.
const WORTHWHILE: f64 = 1.0 / 3.0;
/// It lasts if the next edit costs less than this share of the cycles.
const LASTING: f64 = 0.02;
const SPREAD_WINDOWS: usize = 1;
const FOCUSED_WINDOWS: usize = 2;
/// A hot function has one cycle in so many, and at most so many are ordered.
const ONE_IN_HOT: u64 = 2000;
const MOST_ORDERED: usize = 200;
const LINE_BYTES: u64 = 64;
const OFFSET_STEP: u64 = 8;
/// Functions are usually aligned to 16 bytes, so an edit elsewhere pushes one by these.
const PUSHES: [u64; 3] = [16, 32, 48];
/// Edits that might come next: the bytes added ahead of all functions, and at the start of the one in question.
const NEXT_EDITS: [(u64, u64); 5] = [(16, 0), (32, 0), (48, 0), (0, 12), (16, 24)];
const DATA_PADDINGS: [u64; 3] = [64, 320, 1088];

/// A change to the new build that was replayed.
#[derive(Clone, Debug, Serialize)]
pub struct Fix {
    /// What to do.
    pub action: String,
    /// The compiler flags that do it, if flags can.
    pub flags: Option<Flags>,
    /// The symbols of the ordering file that does it, if one does.
    pub order: Vec<String>,
    /// Its effect on the new build's cycles, as a fraction.
    pub change: f64,
    /// The worst that becomes after an edit pushes the code along.
    pub change_after_next_edit: f64,
    /// Whether that is about as good.
    pub survives_next_edit: bool,
    /// About how many bytes it adds to code or data.
    pub bytes: i64,
    /// It as a layout file, for `sim replay --layout`.
    pub layout: String,
}

struct Candidate {
    family: Family,
    action: String,
    layout: Layout,
}

/// Only the best of a family is offered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Family {
    Push,
    AlignLoops,
    AlignFunctions,
    AlignBranches,
    Order,
    PadData,
    StaggerData,
}

/// Tries layouts of the new build in the windows that run a finding's code, and a few others.
struct Workshop<'a> {
    new: &'a Side<'a>,
    bench: Bench<'a>,
    /// The function to edit, if it can be.
    edited: Option<&'a Function>,
    /// Whether nothing falls into the top of the finding's loop, which GCC then takes for the target of a jump.
    is_jumped_into: bool,
}

/// The remedies that findings came with, and then those of [`placements`].
pub(super) fn propose(pair: &Pair, findings: &[Finding]) -> Result<(Vec<Fix>, Option<Offsets>), Error> {
    let (placed, offsets) = placements(pair, findings)?;
    Ok((findings.iter().filter_map(|finding| finding.remedy.clone()).chain(placed).collect(), offsets))
}

/// Remedies for the largest layout finding of each kind, and how the first depends on its offset.
fn placements(pair: &Pair, findings: &[Finding]) -> Result<(Vec<Fix>, Option<Offsets>), Error> {
    let new = &pair.sides[NEW];
    let first = |kind| findings.iter().find(|finding| finding.kind == kind && finding.instructions[NEW] > 0);
    let code = first(Kind::CodeLayout);
    let data = first(Kind::DataLayout).filter(|finding| finding.cycles > 0 && finding.remedy.is_none());
    let Some(largest) = code.into_iter().chain(data).max_by_key(|finding| finding.cycles.abs()) else {
        return Ok((Vec::new(), None));
    };
    let offsets = code.map(|finding| offsets(pair, finding)).transpose()?;
    let workshop = Workshop {
        new,
        bench: Bench::new(pair, NEW, SPREAD_WINDOWS, Some((largest.region.function, FOCUSED_WINDOWS)))?,
        edited: code
            .map(|finding| new.trace.symbols().function(finding.region.function))
            .filter(|&at| can_rebuild(pair, at)),
        is_jumped_into: code.is_some_and(|finding| is_jumped_into(new, finding)),
    };
    let mut candidates = data.map(|finding| data_candidates(new, finding)).unwrap_or_default();
    let mut is_fragile = false;
    if let (Some(finding), Some(function), Some(offsets)) = (code, workshop.edited, &offsets) {
        is_fragile = finding.cycles < 0 && offsets.changes.iter().any(|&(_, change)| change > LASTING);
        if finding.cycles > 0 || is_fragile {
            candidates.extend(push(finding, function, offsets));
            candidates.extend(code_candidates(new, finding, function)?);
        }
    }
    let least_gain = (WORTHWHILE * largest.cycles.abs() as f64 / new.exact()).max(NEGLIGIBLE);
    let mut fixes = workshop.best_of(candidates, least_gain, is_fragile)?;
    if let (Some(finding), None, Some(offsets)) = (code, workshop.edited, &offsets) {
        fixes.extend(slide(offsets).filter(|fix| finding.cycles > 0 && fix.change <= -least_gain));
    }
    Ok((fixes, offsets))
}

/// Whether the user can do anything about where a function lies: a compiler made it, and not that of a library which
/// both builds share. A cut-off trace lacks the code of its functions.
fn can_rebuild(pair: &Pair, function: &Function) -> bool {
    let [old, new] = pair.sides.each_ref().map(|side| side.build);
    let is_file = function.module.is_some_and(|id| !new.trace.modules()[id.0 as usize].range.is_empty());
    let is_own = function.module == new.executable || new.twin_in(function.module, old).is_none();
    is_file && is_own && !function.range.is_empty() && new.trace.is_complete()
}

fn is_jumped_into(new: &Side, finding: &Finding) -> bool {
    let top = finding
        .region
        .as_loop(&new.build.loops)
        .and_then(|found| new.build.position(Origin { address: found.span.start, ..found.head }));
    let Some((earlier, [top, ..])) = top.map(|top| new.build.instructions.split_at(top)) else { return false };
    earlier.last().is_none_or(|before| {
        let flow = before.instruction.flow_control();
        before.end() != top.origin.address || matches!(flow, FlowControl::UnconditionalBranch | FlowControl::Return)
    })
}

fn offsets(pair: &Pair, finding: &Finding) -> Result<Offsets, Error> {
    let new = &pair.sides[NEW];
    let bench = Bench::new(pair, NEW, 0, Some((finding.region.function, 1)))?;
    let change = |bytes: u64| match bytes {
        0 => Ok((0, 0.0)),
        _ => Ok((bytes, bench.cost(&moved(new, finding.region.function, bytes))?.total() / new.exact())),
    };
    let changes = (0..LINE_BYTES / OFFSET_STEP).into_par_iter().map(|step| change(step * OFFSET_STEP));
    Ok(Offsets { function: finding.place.function.clone(), changes: changes.collect::<Result<_, Error>>()? })
}

impl Workshop<'_> {
    fn change(&self, layout: &Layout) -> Result<f64, Error> {
        Ok(self.bench.cost(&self.new.linker.place(layout)?)?.total() / self.new.exact())
    }

    /// Those that gain `least_gain`; or, if the build `is_fragile`, that keep what it has.
    fn best_of(&self, candidates: Vec<Candidate>, least_gain: f64, is_fragile: bool) -> Result<Vec<Fix>, Error> {
        let tried = candidates.into_par_iter().with_max_len(1).map(|at| Ok((self.change(&at.layout)?, at)));
        let mut tried = tried.collect::<Result<Vec<_>, Error>>()?;
        tried.retain(|&(change, _)| change <= -least_gain || is_fragile && change < NEGLIGIBLE);
        tried.sort_by_key(|(change, _)| in_steps(*change));
        // An edit decides between two alignments of loops; in the other families the largest gain does.
        let finalists = tried
            .into_iter()
            .enumerate()
            .unique_by(|(rank, (_, at))| (at.family, if at.family == Family::AlignLoops { *rank } else { 0 }));
        let finalists = finalists.map(|(_, finalist)| finalist).take(MOST_FIXES + 1).collect_vec();
        let fixes =
            finalists.into_par_iter().with_max_len(1).map(|(change, at)| Ok((at.family, self.fix(at, change)?)));
        let mut fixes = fixes.collect::<Result<Vec<_>, Error>>()?;
        fixes.retain(|(_, fix)| fix.change <= -least_gain || fix.survives_next_edit);
        fixes.sort_by_key(|(_, fix)| (in_steps(fix.change_after_next_edit), in_steps(fix.change), fix.bytes));
        Ok(fixes.into_iter().unique_by(|&(family, _)| family).take(MOST_FIXES).map(|(_, fix)| fix).collect())
    }

    fn fix(&self, Candidate { action, layout, .. }: Candidate, change: f64) -> Result<Fix, Error> {
        let edits = NEXT_EDITS.par_iter().filter(|&&(_, inside)| inside == 0 || self.edited.is_some());
        let changes = edits.map(|&edit| self.change(&self.after_edit(&layout, edit)));
        let worst = changes.collect::<Result<Vec<_>, Error>>()?.into_iter().fold(change, f64::max);
        let padding =
            layout.settings.iter().filter(|(knob, _)| matches!(knob, Knob::PadBefore(_) | Knob::HeapOffset(_)));
        let mut flags = Flags::of(&layout);
        let loops = layout.settings.iter().find(|(knob, _)| matches!(knob, Knob::AlignLoops(_)));
        if let Some((_, bytes)) = loops.filter(|_| self.is_jumped_into) {
            flags.gcc += &format!(" -falign-jumps={bytes}");
        }
        let is_inside_functions =
            layout.settings.keys().any(|knob| matches!(knob, Knob::AlignLoops(None) | Knob::AlignBranches(None)));
        let growth = self.new.linker.relink(&layout)?.growth() as f64
            * if is_inside_functions { self.code_for_each_byte_run() } else { 1.0 };
        Ok(Fix {
            action,
            flags: Some(flags).filter(|flags| !flags.gcc.is_empty()),
            order: layout.order.clone(),
            change,
            change_after_next_edit: worst,
            survives_next_edit: worst - change < LASTING.max(0.2 * change.abs()),
            bytes: growth.round() as i64 + padding.map(|(_, &bytes)| bytes as i64).sum::<i64>(),
            layout: layout.to_toml(),
        })
    }

    /// A trace has only the functions that ran, in scope or not, but a compiler's flag pads the executable's others alike.
    fn code_for_each_byte_run(&self) -> f64 {
        let Side { trace, build, .. } = self.new;
        let functions = build.executable.into_iter().flat_map(|module| trace.symbols().functions_in(module));
        let all: u64 = functions.map(|(_, function)| function.range.end - function.range.start).sum();
        let recorded = trace.code().iter().filter(|code| Some(code.module) == build.executable);
        let run: usize = recorded.flat_map(|code| &code.functions).map(|function| function.bytes.len()).sum();
        (all as f64 / run.max(1) as f64).max(1.0)
    }

    /// `layout` after the first function of the module has been pushed along, and the edited one has grown at its start.
    fn after_edit(&self, layout: &Layout, (ahead, inside): (u64, u64)) -> Layout {
        let module = self.edited.map_or(self.new.build.executable, |function| function.module);
        let mut functions = module.into_iter().flat_map(|module| self.new.trace.symbols().functions_in(module));
        let first = functions.find(|(_, function)| !function.range.is_empty());
        let mut edited = layout.clone();
        *edited.settings.entry(first.map_or(Knob::CodeOffset, |(_, first)| Knob::Shift(start(first)))).or_default() +=
            ahead;
        edited
            .settings
            .extend(self.edited.filter(|_| inside > 0).map(|function| (Knob::JumpOver(start(function)), inside)));
        edited
    }
}

/// A change in steps within which two fixes are as good as each other.
fn in_steps(change: f64) -> i64 {
    (change / NEGLIGIBLE).round() as i64
}

/// A function as layouts name it.
fn start(function: &Function) -> String {
    format!("{:#x}", function.range.start)
}

/// For code that no compiler flag reaches, such as a JIT compiler's: its best offset.
fn slide(offsets: &Offsets) -> Option<Fix> {
    let &(bytes, change) = offsets.changes.iter().min_by_key(|(_, change)| in_steps(*change))?;
    Some(Fix {
        action: format!("Start {} {bytes} bytes further on", short_name(&offsets.function)),
        flags: None,
        order: Vec::new(),
        change,
        change_after_next_edit: offsets.changes.iter().map(|&(_, change)| change).fold(change, f64::max),
        survives_next_edit: false,
        bytes: bytes as i64,
        layout: Layout::default().with(Knob::Shift(offsets.function.clone()), bytes).to_toml(),
    })
}

/// A function keeps its alignment, so only whole steps of that can be had by putting bytes ahead of it.
fn push(finding: &Finding, function: &Function, offsets: &Offsets) -> Option<Candidate> {
    let reachable = offsets.changes.iter().filter(|(bytes, _)| PUSHES.contains(bytes));
    let &(bytes, _) = reachable.filter(|(_, change)| *change < 0.0).min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Candidate {
        family: Family::Push,
        action: format!("Put {bytes} bytes ahead of {}", short_name(&finding.place.function)),
        layout: Layout::default().with(Knob::Shift(start(function)), bytes),
    })
}

/// The alignments and the order that bear on a finding's mechanism, and that the build does not have already.
fn code_candidates(new: &Side, finding: &Finding, function: &Function) -> Result<Vec<Candidate>, Error> {
    let only = (function.module != new.build.executable).then(|| start(function));
    let aligning = |family, action: String, knob: fn(Option<String>) -> Knob, bytes| Candidate {
        family,
        action,
        layout: Layout::default().with(knob(only.clone()), bytes),
    };
    let alignments = Alignments::new(new.build, function.module);
    let mut candidates = Vec::new();
    for bytes in [32, 64].into_iter().filter(|&bytes| !alignments.aligns_loops(bytes)) {
        candidates.push(aligning(Family::AlignLoops, format!("Align loops to {bytes} bytes"), Knob::AlignLoops, bytes));
    }
    if !alignments.aligns_functions(LINE_BYTES) {
        let action = format!("Align functions to {LINE_BYTES} bytes");
        candidates.push(aligning(Family::AlignFunctions, action, Knob::AlignFunctions, LINE_BYTES));
    }
    if new.total[Cause::JccErratum] as f64 >= NEGLIGIBLE * new.total.cycles() as f64
        || finding.mechanism == Mechanism::Hardware(Cause::JccErratum)
    {
        let branches =
            aligning(Family::AlignBranches, "Keep branches within 32-byte boundaries".into(), Knob::AlignBranches, 32);
        let has_it = new.linker.relink(&branches.layout)?.growth() == 0 && finding.cycles > 0;
        candidates.extend((!has_it).then_some(branches));
    }
    if matches!(finding.mechanism, Mechanism::Hardware(Cause::L1i | Cause::Itlb | Cause::UopCacheMiss | Cause::Btb)) {
        candidates.extend(hot_order(new));
    }
    Ok(candidates)
}

fn hot_order(new: &Side) -> Option<Candidate> {
    let symbols = new.trace.symbols();
    let costs =
        new.regions.iter().map(|cost| (cost.region.function, cost.cycles.total() as u64)).into_grouping_map().sum();
    let is_hot = |&(id, cycles): &(_, u64)| {
        let function = symbols.function(id);
        let is_movable = function.module == new.build.executable && function.has_symbol() && !function.is_plt_stub();
        is_movable && cycles > new.total.cycles() / ONE_IN_HOT
    };
    let hot = costs.into_iter().filter(is_hot).sorted_by_key(|&(id, cycles)| (Reverse(cycles), id)).take(MOST_ORDERED);
    let hot = hot.map(|(id, _)| symbols.function(id)).collect_vec();
    let bytes: u64 = hot.iter().map(|function| (function.range.end - function.range.start).next_multiple_of(16)).sum();
    let span = hot.iter().map(|at| at.range.end).max()? - hot.iter().map(|at| at.range.start).min()?;
    let order = hot.iter().map(|function| function.symbol.clone()).collect_vec();
    (span > bytes + bytes / 4).then(|| Candidate {
        family: Family::Order,
        action: format!("Link the {} hot functions together", order.len()),
        layout: Layout { order, ..Layout::default() },
    })
}

fn data_candidates(new: &Side, finding: &Finding) -> Vec<Candidate> {
    let knob = |owner| match owner {
        DataObject::Heap(site) => Knob::HeapOffset(format!("{site:#x}")),
        DataObject::Global(module, index) => {
            Knob::PadBefore(new.trace.modules()[module.0 as usize].symbols[index].name.clone())
        }
        other => unreachable!("{other:?} is not among the objects that can be moved"),
    };
    let subject = |owner| match owner {
        DataObject::Heap(site) => format!("the blocks from {}", names::call_site(new.trace, site)),
        other => other.name(new.trace),
    };
    let owners = finding.objects.iter().map(|object| object.object).unique_by(|&owner| knob(owner)).collect_vec();
    let mut candidates = Vec::new();
    for object in finding.objects.iter().take(2) {
        let to_line = Some(object.start.wrapping_neg() % 64).filter(|&bytes| bytes > 0);
        candidates.extend(to_line.into_iter().chain(DATA_PADDINGS).map(|bytes| Candidate {
            family: Family::PadData,
            action: format!("Put {bytes} bytes ahead of {}", subject(object.object)),
            layout: Layout::default().with(knob(object.object), bytes),
        }));
    }
    for bytes in DATA_PADDINGS.into_iter().filter(|_| owners.len() > 2) {
        // Padding ahead of a global pushes the later ones too, while each site's blocks have to be staggered.
        let padding = |(rank, &owner): (u64, &DataObject)| {
            (knob(owner), if matches!(owner, DataObject::Heap(_)) { rank * bytes } else { bytes })
        };
        let layout = Layout { settings: (0..).zip(&owners).map(padding).collect(), ..Layout::default() };
        let action = format!("Stagger {} by {bytes} bytes each", owners.iter().map(|&owner| subject(owner)).join(", "));
        candidates.push(Candidate { family: Family::StaggerData, action, layout });
    }
    candidates
}
