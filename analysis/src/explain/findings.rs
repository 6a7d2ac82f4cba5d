//! Where each cause arises, and by which mechanism.

use std::cmp::Reverse;

use alignsim_engine::timing::Cause;
use alignsim_engine::{Error, Instance, Loop, Origin, Placement, Spot};
use alignsim_models::Guess;
use alignsim_traces::FunctionId;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::calls::own_line;
use super::causes::NEGLIGIBLE;
use super::conflicts::{self, Conflicts};
use super::excerpt::{self, Excerpt, ListedLine};
use super::inner::{Insight, Label};
use super::run::Run;
use super::{Causes, Fix, Verdict, roots, uses};
use crate::blame::{Mechanism, Place, Region};
use crate::experiment::{Bench, CycleStack, NEW, OLD, Side, Split};

const LINE_BYTES: u64 = 64;
/// A cause has findings if it is this share of the largest.
const SHARE_OF_THE_LARGEST: f64 = 0.15;
/// A finding has at least this share of its cause, and a loop this share of its function's part.
const SHARE_OF_A_CAUSE: f64 = 0.1;
const SHARE_BEYOND_LUCK: f64 = 0.5;
const SHARE_OF_A_FUNCTION: f64 = 0.25;
const MOST_OF_A_KIND: usize = 3;
/// Instructions are the mechanism if, at the old cost each, they account for this share of the work.
const BY_COUNT: f64 = 0.25;
/// The windows in which a finding is checked.
const CHECKING_WINDOWS: usize = 2;
/// A finding that may rest on a guessed hash has to keep this share of its size under each of so many other guesses.
const SURVIVING_SHARE: f64 = 1.0 / 3.0;
const OTHER_GUESSES: u32 = 2;
/// Far enough from any module to share no line or page with it, and a multiple of every cache's span.
const SPARE_DISTANCE: u64 = 1 << 38;
/// Builds with less of their runs matched were compiled differently, and no one edit moved their code.
const ONE_COMPILATION: f64 = 0.9;

/// Which cause a finding belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are the fields of `Causes`")]
pub enum Kind {
    #[strum(to_string = "work")]
    Work,
    #[strum(to_string = "code layout")]
    CodeLayout,
    #[strum(to_string = "data layout")]
    DataLayout,
}

/// How a loop lies in one build.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LoopShape {
    /// From its lowest instruction to the end of its highest.
    pub bytes: u64,
    /// Its start within a 64-byte line.
    pub offset: u64,
    /// The lines that it touches.
    pub lines: u64,
    /// How often its head ran.
    pub iterations: u64,
    /// Its own cycles for each iteration.
    pub cycles_per_iteration: f64,
}

/// One place where the builds differ, in the new build's names.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Where.
    #[serde(flatten)]
    pub place: Place,
    /// Its cause.
    #[serde(rename = "cause")]
    pub kind: Kind,
    /// How, as far as the cycle stack tells. [`how`](Self::how) can say more.
    #[serde(skip)]
    pub mechanism: Mechanism,
    #[serde(rename = "mechanism")]
    pub(super) label: Label,
    /// What is wrong inside the objects that it uses, in sentences.
    pub details: Vec<String>,
    /// The remedy for that.
    #[serde(skip)]
    pub(super) remedy: Option<Fix>,
    /// The cycles that it adds to the new build.
    pub cycles: i64,
    /// Whether a replay that moved just this function back bore `cycles` out.
    pub undone_alone: bool,
    /// The instructions executed there by the old build and the new.
    pub instructions: [u64; 2],
    /// The loop in the old build and the new, if it is a loop in both.
    pub shapes: Option<[LoopShape; 2]>,
    /// What moved it.
    pub root: Option<String>,
    /// Who evicts whom, if a cache is the mechanism.
    pub conflicts: Option<Conflicts>,
    /// Its code in the old build and the new.
    pub code: [Excerpt; 2],
    /// The same, each instruction beside its counterpart.
    #[serde(skip)]
    pub(crate) rows: Vec<[Option<ListedLine>; 2]>,
    /// How far it lies above its typical cycles in each build, if its code differs between them.
    #[serde(skip)]
    pub(super) luck: Option<[f64; 2]>,
    #[serde(skip)]
    pub(super) region: Region,
    /// The data that it uses most, if data layout is the cause.
    #[serde(skip)]
    pub(super) objects: Vec<Instance>,
}

#[derive(Default)]
pub(super) struct Found {
    pub findings: Vec<Finding>,
    /// The cycles of those that another guess of the model's hashes removed.
    pub guesswork: i64,
}

/// A finding before it is checked and described.
struct Lead {
    kind: Kind,
    /// An index into the pair's counterparts.
    place: usize,
    cycles: CycleStack,
    /// Its name, if that is not one from the cycle stack.
    label: Option<Label>,
}

/// Tells whether both builds ran the function of a name, be it called or inlined.
type RanInBoth<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// The few places that account for each cause which is beyond `margin` cycles, and beyond the model's own error.
pub(super) fn find(
    run: &Run,
    verdict: Verdict,
    causes: &Causes,
    margin: f64,
    ran_in_both: RanInBoth,
) -> Result<Found, Error> {
    let mut found = Found::default();
    if matches!(verdict, Verdict::Same | Verdict::Unexplained) {
        return Ok(found);
    }
    let [old, new] = &run.pair.sides;
    let least_work = NEGLIGIBLE / 2.0 * old.exact();
    let least_layout = new.cpu.uncertainty().least_effect().max(NEGLIGIBLE) * old.exact();
    let kinds = [
        (Kind::Work, causes.work, margin.max(least_work)),
        (Kind::CodeLayout, causes.code_layout, margin.max(least_layout)),
        (Kind::DataLayout, causes.data_layout, least_layout),
    ];
    let largest = kinds.iter().map(|(_, cycles, _)| cycles.abs()).max().unwrap_or(0) as f64;
    let real =
        kinds.into_iter().filter(|&(_, cycles, least)| cycles.abs() as f64 > least.max(SHARE_OF_THE_LARGEST * largest));
    let leads = real.flat_map(|(kind, cycles, _)| {
        let least = if kind == Kind::Work { least_work } else { least_layout / 2.0 };
        let unseen = run.insights.iter().filter(move |insight| insight.kind == kind).filter_map(|insight| {
            let (label, cycles) = insight.unseen?;
            Some(Lead { kind: insight.kind, place: insight.place, cycles, label: Some(label) })
        });
        let unseen = unseen.filter(move |lead| lead.cycles.total() / cycles as f64 >= SHARE_OF_A_CAUSE);
        leads(run, kind, cycles as f64, least, ran_in_both).into_iter().chain(unseen)
    });
    let leads = leads.sorted_by_key(|lead| Reverse(lead.cycles.total().abs() as u64)).unique_by(|lead| lead.place);
    let checked = leads.collect_vec().into_par_iter().map(|lead| Ok((is_guesswork(run, &lead)?, lead)));
    for (is_guesswork, lead) in checked.collect::<Result<Vec<_>, Error>>()? {
        if is_guesswork {
            found.guesswork += lead.cycles.total().round() as i64;
            continue;
        }
        let mut finding = describe(run, &lead)?;
        let is_shown = |cache| {
            found.findings.iter().any(|at| at.conflicts.is_some() && conflicts::cache_behind(at) == Some(cache))
        };
        if let Some(cache) = conflicts::cache_behind(&finding).filter(|&cache| !is_shown(cache)) {
            finding.conflicts = Some(conflicts::find(&run.pair.sides, cache, finding.cycles > 0)?);
        }
        found.findings.push(finding);
    }
    Ok(found)
}

/// The build and the region by which some counterparts are known: the new one, unless they are gone.
fn home<'a>(run: &Run<'a>, place: usize) -> (usize, &'a Side<'a>, Region) {
    let regions = &run.pair.counterparts[place].regions;
    let index = if regions[NEW].is_empty() { OLD } else { NEW };
    let side = &run.pair.sides[index];
    (index, side, side.regions[regions[index][0]].region)
}

/// The largest parts of a cause of `total` cycles. Blame for a stall shifts between neighbours, so a loop counts only
/// as far as its function does; and parts of the other sign, which others would only have to cancel, do not count.
fn leads(run: &Run, kind: Kind, total: f64, least: f64, ran_in_both: RanInBoth) -> Vec<Lead> {
    let part = |(place, split): (usize, &Split)| {
        let data = run.pair.counterparts[place].regions[NEW].iter().map(|&region| run.data_layout[region]).sum();
        let cycles = match kind {
            Kind::Work => split.work(),
            Kind::CodeLayout => split.layout() - data,
            Kind::DataLayout => data,
        };
        Lead { kind, place, cycles, label: None }
    };
    let share = |lead: &Lead| lead.cycles.total() / total;
    let functions = run.splits.iter().enumerate().map(part).into_group_map_by(|lead| {
        let (index, _, region) = home(run, lead.place);
        let counterpart = run.pair.matchings[OLD].functions.get(&region.function).filter(|_| index == OLD);
        counterpart.map_or((index, region.function), |&function| (NEW, function))
    });
    let nets = functions.values().map(|parts| parts.iter().map(share).sum::<f64>());
    // Inlining moves work from one function to another, and then only code that both builds have says anything.
    let is_reshuffled = nets.filter(|&net| net < 0.0).sum::<f64>() < -0.5;
    let mut leads = Vec::new();
    for ((index, function), mut parts) in functions {
        let net: f64 = parts.iter().map(share).sum();
        // A function that one build inlines has neither appeared nor gone; the call tree has what its work did.
        let has_no_code_in = |side: usize| parts.iter().all(|lead| run.splits[lead.place].instructions[side] == 0.0);
        let name = || run.pair.sides[index].trace.symbols().function(function).name();
        if net < SHARE_OF_A_CAUSE || (has_no_code_in(OLD) || has_no_code_in(NEW)) && ran_in_both(&name()) {
            continue;
        }
        parts.sort_by(|a, b| share(b).total_cmp(&share(a)));
        let largest = share(&parts[0]);
        parts.retain(|lead| share(lead) >= (SHARE_OF_A_FUNCTION * net).min(largest));
        let excess = (parts.iter().map(share).sum::<f64>() / net).max(1.0);
        leads.extend(parts.into_iter().map(|lead| Lead { cycles: lead.cycles * excess.recip(), ..lead }));
    }
    leads.retain(|lead| {
        let [before, after] = run.splits[lead.place].instructions;
        let is_comparable = before < 2.0 * after && after < 2.0 * before;
        // In code that was compiled anew, a small part of the work that follows placement may be only luck.
        let may_be_luck = kind == Kind::Work
            && matches!(mechanism(run, lead), Mechanism::Hardware(cause) if cause.follows_code_placement());
        share(lead) >= if may_be_luck { SHARE_BEYOND_LUCK } else { SHARE_OF_A_CAUSE }
            && lead.cycles.total().abs() >= least
            && (is_comparable || !is_reshuffled)
    });
    leads.sort_by_key(|lead| (Reverse(lead.cycles.total().abs() as u64), lead.place));
    leads.truncate(MOST_OF_A_KIND);
    leads
}

fn mechanism(run: &Run, lead: &Lead) -> Mechanism {
    let split = &run.splits[lead.place];
    let [before, after] = split.instructions;
    let by_count = (after - before) * split.typical[OLD].total() / before / lead.cycles.total();
    match lead.kind {
        _ if lead.label.is_some() => Mechanism::Hardware(lead.cycles.main_cause(|_| true)),
        Kind::Work if before == 0.0 || !split.has_same_count() && by_count > BY_COUNT => {
            if after > before {
                Mechanism::ExtraInstructions
            } else {
                Mechanism::FewerInstructions
            }
        }
        Kind::Work => Mechanism::Hardware(lead.cycles.main_cause(|_| true)),
        Kind::CodeLayout => Mechanism::Hardware(lead.cycles.main_cause(Cause::follows_code_placement)),
        Kind::DataLayout => Mechanism::Hardware(lead.cycles.main_cause(Cause::follows_data_placement)),
    }
}

fn insight<'a>(run: &'a Run, lead: &Lead) -> Option<&'a Insight> {
    let is_its = |own: &&Insight| {
        own.place == lead.place && own.kind == lead.kind && own.unseen.is_some() == lead.label.is_some()
    };
    run.insights.iter().find(is_its)
}

/// Whether an effect of layout goes once the model guesses otherwise at its predictors' hashes and physical pages.
fn is_guesswork(run: &Run, lead: &Lead) -> Result<bool, Error> {
    use Cause::{Btb, Dram, L3, Misprediction};
    let is_exempt = lead.kind == Kind::Work || insight(run, lead).is_some();
    if is_exempt || !matches!(mechanism(run, lead), Mechanism::Hardware(Misprediction | Btb | L3 | Dram)) {
        return Ok(false);
    }
    let (index, _, region) = home(run, lead.place);
    let regions = &run.pair.counterparts[lead.place].regions;
    let benches = Bench::for_both(run.pair, index, region.function, CHECKING_WINDOWS)?;
    for guess in (1..=OTHER_GUESSES).map(Guess::new) {
        let shift = |side: usize| {
            let added = benches[side].guessing(guess)?;
            Ok::<f64, Error>(regions[side].iter().map(|&region| added[region].total()).sum())
        };
        if 1.0 + (shift(NEW)? - shift(OLD)?) / lead.cycles.total() < SURVIVING_SHARE {
            return Ok(true);
        }
    }
    Ok(false)
}

fn describe(run: &Run, lead: &Lead) -> Result<Finding, Error> {
    let pair = run.pair;
    let [old, new] = &pair.sides;
    let split = &run.splits[lead.place];
    let (_, side, region) = home(run, lead.place);
    let landmark = pair.counterparts[lead.place].landmark;
    let loop_of = |index: usize| {
        let side = &pair.sides[index];
        let cost = &side.regions[side.region_of[landmark?[index]] as usize];
        Some((cost.region.as_loop(&side.build.loops)?, cost.cycles.total()))
    };
    let rows = excerpt::rows(pair, &pair.counterparts[lead.place]);
    let luck = [OLD, NEW].map(|side| split.exact[side].total() / split.typical[side].total() - 1.0);
    let mut finding = Finding {
        place: region.place(side.trace, &side.build.loops, 1.0),
        kind: lead.kind,
        mechanism: mechanism(run, lead),
        label: lead.label.unwrap_or(Label::Plain(mechanism(run, lead))),
        details: Vec::new(),
        remedy: None,
        cycles: lead.cycles.total().round() as i64,
        undone_alone: false,
        instructions: split.instructions.map(|count| count.round() as u64),
        shapes: loop_of(OLD).zip(loop_of(NEW)).map(|(before, after)| [shape(old, before), shape(new, after)]),
        root: None,
        conflicts: None,
        code: [OLD, NEW]
            .map(|side| Excerpt(rows.iter().filter_map(|row| Some(row[side].as_ref()?.line.clone())).collect())),
        rows,
        luck: Some(luck).filter(|luck| !split.is_unchanged && luck.iter().all(|luck| luck.is_finite())),
        region,
        objects: Vec::new(),
    };
    finding.place.iterations = finding.place.iterations.map(|count| (count as f64 * side.scale).round() as u64);
    let function = side.trace.symbols().function(region.function);
    let start = Origin { module: function.module, address: function.range.start };
    finding.place.source = own_line(side.trace, region.as_loop(&side.build.loops).map_or(start, |found| found.head));
    match (lead.kind, landmark) {
        (Kind::CodeLayout, Some(landmark)) if pair.matchings[NEW].share(new.build) >= ONE_COMPILATION => {
            finding.root = roots::of_code(pair, landmark, loop_of(OLD).zip(loop_of(NEW)).map(|(a, b)| [a.0, b.0]));
            let distance = old.build.instructions[landmark[OLD]].origin.address ^ SPARE_DISTANCE;
            let distance = distance.wrapping_sub(new.build.instructions[landmark[NEW]].origin.address);
            let bench = Bench::new(pair, NEW, 0, Some((region.function, CHECKING_WINDOWS)))?;
            let gain = -bench.cost(&moved(new, region.function, distance))?.total();
            finding.undone_alone = (0.5..2.0).contains(&(gain / lead.cycles.total()));
        }
        _ if lead.label.is_some() => finding.shapes = None,
        (Kind::DataLayout, _) => {
            finding.objects = uses::used_by(new, region)?;
            finding.root = roots::of_data(pair, &finding.objects);
        }
        _ => {}
    }
    if let Some(insight) = insight(run, lead) {
        finding.details.clone_from(&insight.sentences);
        finding.remedy.clone_from(&insight.fix);
        // Where an object lies says nothing about what is wrong inside it, unless it is misaligned.
        let placement = finding.root.take().filter(|_| finding.mechanism == Mechanism::Hardware(Cause::Split));
        finding.root = insight.root.clone().or(placement);
    }
    Ok(finding)
}

/// The build with one function `distance` bytes further on, and nothing else moved.
pub(super) fn moved(side: &Side, function: FunctionId, distance: u64) -> Placement {
    let symbols = side.trace.symbols();
    let own = symbols.function(function);
    side.as_built.with_code(side.trace, |module, address| {
        let is_inside = module == own.module && symbols.function_at(module, address) == function;
        Spot::at(if is_inside { address.wrapping_add(distance) } else { address })
    })
}

fn shape(side: &Side, (Loop { span, iterations, .. }, cycles): (&Loop, f64)) -> LoopShape {
    LoopShape {
        bytes: span.end - span.start,
        offset: span.start % LINE_BYTES,
        lines: span.end.div_ceil(LINE_BYTES) - span.start / LINE_BYTES,
        iterations: (*iterations as f64 * side.scale).round() as u64,
        cycles_per_iteration: cycles / (*iterations).max(1) as f64,
    }
}
