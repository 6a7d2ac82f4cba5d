//! Why two builds differ in speed. Every claim rests on a replay.
//!
//! [`compare`] is the way in. `run` takes each pair of recordings through the experiments, which give the `causes` and
//! the `chance`. `inner` looks inside objects, `calls` names the culprit for the work, `findings`
//! place each cause, and `fixes` tries remedies.

mod alignments;
mod calls;
mod causes;
mod chance;
mod compat;
mod conditions;
mod conflicts;
mod excerpt;
mod findings;
mod fixes;
mod inner;
mod narrative;
mod roots;
mod run;
mod uses;

use std::sync::LazyLock;

use alignsim_engine::{Counters, Progress};
use alignsim_models::Processor;
use alignsim_traces::{Trace, UnknownName};
use serde::Serialize;

use self::calls::Tree;
pub(crate) use self::calls::own_line;
pub use self::calls::{Change, Focus, Frame};
pub use self::causes::{Causes, Verdict};
pub use self::chance::{Chance, Gate};
#[allow(deprecated)]
pub use self::compat::{Question, explain};
pub(crate) use self::conditions::unlike_conditions;
pub use self::conflicts::{Conflicts, Eviction};
pub(crate) use self::excerpt::ListedLine;
pub use self::excerpt::{Excerpt, ExcerptLine};
pub use self::findings::{Finding, Kind, LoopShape};
pub use self::fixes::Fix;
use self::run::{Meter, Run, Totals, run};
use crate::experiment::{Interval, NEW, OLD};

/// Builds whose own work is less alike than this, in both directions, are different programs.
pub(crate) const LEAST_KINSHIP: f64 = 0.3;

/// Why two traces could not be compared.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ExplainError {
    #[error(transparent)]
    Replay(#[from] alignsim_engine::Error),
    #[error(
        "{old} and {new} are not comparable: only {percent:.0}% of the work in their executables matches, so they are \
         not builds of one program; `sim replay` gives the cycles of each"
    )]
    NotComparable { old: String, new: String, percent: f64 },
    #[error("{0} has no instructions to compare; record it again")]
    Empty(String),
}

/// Why [`compare`] gave no answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum ComparisonError {
    #[error(transparent)]
    Explain(#[from] ExplainError),
    #[error("the gate cannot judge this pair. {0}")]
    Ungateable(String),
    #[error("in {build}")]
    UnknownFocus { build: String, source: UnknownName },
    #[error("{build} never calls `{function}`; if it is inlined, name its caller or mark a region")]
    NeverCalled { build: String, function: String },
}

impl From<alignsim_engine::Error> for ComparisonError {
    fn from(error: alignsim_engine::Error) -> Self {
        Self::Explain(error.into())
    }
}

/// One of the two builds.
#[derive(Clone, Debug, Serialize)]
pub struct BuildSummary {
    /// Its trace or executable.
    pub name: String,
    /// The part of its instructions executed that have a counterpart in the other.
    pub matched: f64,
    /// Its counters, from an exact replay.
    pub counters: Counters,
}

/// How the new build's cycles change as one function moves through a cache line.
#[derive(Clone, Debug, Serialize)]
pub struct Offsets {
    /// The function.
    pub function: String,
    /// Bytes moved, and the change as a fraction.
    pub changes: Vec<(u64, f64)>,
}

/// The part of a [`Comparison`] that says how large the difference is, and how much of it is luck.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The model's name.
    pub model: String,
    /// What the model was checked against.
    pub model_checked: String,
    /// What kind of difference it is.
    pub verdict: Verdict,
    /// `(new - old) / old`, in estimated cycles.
    pub change: f64,
    /// The cycles of the difference, split by experiment. They sum to it.
    pub causes: Causes,
    /// The 95% margin of the work, and so of the layout too, as a fraction of the old build.
    pub margin: f64,
    /// The change without the luck of either layout: the work, as a fraction of the old build.
    pub change_at_old_addresses: f64,
    /// The change across random layouts.
    pub random_layouts: Chance,
    /// Where and how, the largest first.
    pub findings: Vec<Finding>,
    /// Remedies for the new build, the most lasting first.
    pub fixes: Vec<Fix>,
    /// The offsets of the function with the largest code-layout finding.
    pub offsets: Option<Offsets>,
    /// The ways in which the two recordings were not made alike, and what the replays cannot see.
    pub warnings: Vec<String>,
    /// The old build.
    pub old: BuildSummary,
    /// The new build.
    pub new: BuildSummary,
}

/// The answer. With a [`Focus`], the new build's figures are scaled to the old one's number of calls.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The verdict, the causes, the findings and the fixes.
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The functions of the program's own source under which the work changed, the likeliest culprit first.
    pub changes: Vec<Change>,
    /// The outcome, if there was a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// What was compared.
    pub focus: Focus,
    /// How often each build entered that, unless it is everything.
    pub calls: Option<[u64; 2]>,
    /// The recordings of each build.
    pub runs: usize,
    /// Whether the experiments replayed windows, and not the whole runs.
    pub sampled: bool,
    /// How far each build as it stands lies above its mean over random layouts, as a fraction of that.
    pub luck: [f64; 2],
    /// The least effect of layout that the model resolves, as a fraction.
    pub least_effect: f64,
    /// The cycles of layout findings that were dropped because they rest on a hash which the model only guesses.
    pub guesswork: i64,
    /// The cycles of data layout that lie inside objects. No relink changes those, so they are in `random_layouts`.
    pub inner_layout: i64,
    /// The system calls that each build made.
    pub system_calls: [u64; 2],
    /// The call tree of both builds.
    pub tree: Vec<Frame>,
}

/// What to compare, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Inquiry<'a> {
    /// Traces of the old build and the new. The findings come from the first pair, and the figures from all.
    recordings: Vec<[&'a Trace; 2]>,
    /// What to call the builds.
    pub names: [&'a str; 2],
    /// The CPU.
    pub processor: &'a Processor,
    /// The part of the runs to compare.
    pub focus: Focus,
    /// The least number of random layouts. More are tried until the answer is settled.
    pub layouts: usize,
    /// Whether experiments replay all of a long trace.
    pub exact: bool,
    /// The limit of a [`Gate`], as a fraction. With one, traces that hold unlike parts of their runs are refused.
    pub limit: Option<f64>,
    /// Where progress goes.
    pub progress: Progress<'a>,
}

impl<'a> Inquiry<'a> {
    /// The default for `layouts`.
    pub const LAYOUTS: usize = 8;

    /// Compares the whole runs of the old build and the new.
    pub fn new(traces: [&'a Trace; 2], processor: &'a Processor) -> Self {
        Self {
            recordings: vec![traces],
            names: traces.map(Trace::name),
            processor,
            focus: Focus::Everything,
            layouts: Self::LAYOUTS,
            exact: false,
            limit: None,
            progress: &|_, _| {},
        }
    }

    /// Adds another recording of each build, so that the interval covers what differs from run to run.
    pub fn add_recordings(&mut self, traces: [&'a Trace; 2]) {
        self.recordings.push(traces);
    }
}

/// Explains the difference between two builds.
pub fn compare(inquiry: &Inquiry) -> Result<Comparison, ComparisonError> {
    let meter = &Meter::new(inquiry.progress, inquiry.recordings.len());
    let later = (1..inquiry.recordings.len()).map(|number| run(inquiry, number, meter, |run| Ok(run.totals)));
    let mut totals = later.collect::<Result<Vec<_>, _>>()?;
    run(inquiry, 0, meter, |first| {
        totals.insert(0, first.totals.clone());
        conclude(inquiry, &first, Totals::mean(&totals))
    })
}

fn conclude(inquiry: &Inquiry, run: &Run, totals: Totals) -> Result<Comparison, ComparisonError> {
    let Totals { counters, estimate, data_layout, inner_layout, interaction } = totals;
    let sides = &run.pair.sides;
    let [old, new] = counters.each_ref().map(Counters::cycles);
    let causes = Causes::new(new as i64 - old as i64, estimate.work.value - inner_layout, data_layout, interaction);
    let fraction = |cycles: f64| cycles / old.max(1) as f64;
    let change = fraction(new as f64) - 1.0;
    let work = Interval { value: fraction(estimate.work.value - inner_layout), margin: fraction(estimate.work.margin) };
    let verdict = Verdict::new(change, work, fraction((causes.code_layout + causes.data_layout) as f64));

    // The findings seldom need the tree, so it grows beside them.
    let tree = LazyLock::new(|| Tree::new(run.pair, &run.contexts, &run.splits));
    let (tree, found) = rayon::join(
        || &*tree,
        || {
            let found = findings::find(run, verdict, &causes, estimate.work.margin, &|name| tree.ran_in_both(name))?;
            let remedies = fixes::propose(run.pair, &found.findings)?;
            Ok::<_, alignsim_engine::Error>((found, remedies))
        },
    );
    let (found, (fixes, offsets)) = found?;
    let is_focused = inquiry.focus != Focus::Everything;
    let has_work = work.least_size() >= calls::SMALLEST_CHANGE;
    let system_calls = conditions::system_calls(sides);
    let summary = |side: usize| BuildSummary {
        name: inquiry.names[side].to_owned(),
        matched: run.pair.matchings[side].share(sides[side].build),
        counters: counters[side].clone(),
    };
    let typical = [estimate.typical_old.value, estimate.typical_old.value + estimate.work.value];
    Ok(Comparison {
        explanation: Explanation {
            model: inquiry.processor.name.clone(),
            model_checked: inquiry.processor.checked.clone(),
            verdict,
            change,
            causes,
            margin: work.margin,
            change_at_old_addresses: work.value,
            random_layouts: Chance::from(&estimate),
            findings: found.findings,
            fixes,
            offsets,
            warnings: warnings(inquiry, run, tree, system_calls),
            old: summary(OLD),
            new: summary(NEW),
        },
        changes: if has_work { calls::changes(tree, work.value, is_focused) } else { Vec::new() },
        gate: inquiry.limit.map(|limit| Gate::new(limit, estimate.change)),
        focus: inquiry.focus.clone(),
        calls: is_focused.then(|| run.contexts.each_ref().map(|contexts| contexts.entries)),
        runs: inquiry.recordings.len(),
        sampled: run.pair.is_sampled(),
        luck: [OLD, NEW].map(|side| counters[side].cycles() as f64 / typical[side].max(1.0) - 1.0),
        least_effect: sides[NEW].cpu.uncertainty().least_effect(),
        guesswork: found.guesswork,
        inner_layout: inner_layout.round() as i64,
        system_calls,
        tree: tree.frames(),
    })
}

fn warnings(inquiry: &Inquiry, run: &Run, tree: &Tree, system_calls: [u64; 2]) -> Vec<String> {
    let sides = &run.pair.sides;
    let traces = inquiry.recordings[0];
    let mut warnings = unlike_conditions(traces[OLD].context(), traces[NEW].context());
    let parts = inquiry.recordings.iter().find_map(|&traces| conditions::unlike_parts(traces, inquiry.names));
    warnings.extend(parts.map(|reason| format!("{reason}.")));
    if inquiry.focus == Focus::Everything {
        warnings.extend(conditions::both_limited(traces));
        let harness = conditions::harness(&sides[NEW], calls::repetition(tree));
        warnings.extend(harness.or_else(|| conditions::seeds_itself(sides).filter(|_| inquiry.recordings.len() == 1)));
    }
    if matches!(inquiry.focus, Focus::Region(_)) && traces.iter().any(|trace| trace.has_threads()) {
        warnings
            .push("With --region, lines that move between threads cost nothing; --function counts them.".to_owned());
    }
    warnings.extend(conditions::other_system_calls(system_calls, sides[OLD].exact()));
    warnings
}
