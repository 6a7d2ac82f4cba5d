//! An explanation in sentences, which the text, Markdown and HTML renderings share.

use alignsim_engine::{Knob, Layout};
use itertools::Itertools;

use super::causes::NEGLIGIBLE;
use super::{Change, Comparison, Explanation, Finding, Fix, Focus, Gate, Kind, LoopShape, Verdict};
use crate::experiment::{NEW, OLD};
use crate::wording::{change, percent, rounded};
use crate::{Mechanism, short_name};

/// A loop longer than this has no one offset that matters.
const LONGEST_DESCRIBED: u64 = 256;
/// What rounds to 0.0%.
const INVISIBLE: f64 = 0.0005;
/// The text names at most so many culprits, each with this share of the work and of the old run.
const MOST_CULPRITS: usize = 3;
const SHARE_OF_THE_WORK: f64 = 0.1;
const SMALLEST_CULPRIT: f64 = 0.003;
/// It names none if the work is under this share of the change.
const SHARE_OF_THE_CHANGE: f64 = 0.05;
/// What they leave of the work is mentioned from this share on.
const LARGE_REST: f64 = 0.25;
/// Evictions under this share are not worth a mention.
const FEWEST_EVICTIONS: f64 = 0.05;

/// `41.0% faster`, counting in cycles.
fn slower_or_faster(fraction: f64) -> String {
    match fraction {
        _ if fraction.abs() < INVISIBLE => "just as fast".to_owned(),
        0.0.. => format!("{} slower", percent(fraction)),
        _ => format!("{} faster", percent(-fraction)),
    }
}

impl Comparison {
    /// The answer in two sentences.
    pub fn headline(&self) -> String {
        let new = &self.explanation.new.name;
        self.explanation.headline_of(&match &self.focus {
            Focus::Everything => new.clone(),
            Focus::Function(function) => format!("A call of {} in {new}", short_name(function)),
            Focus::Region(region) => format!("The region {region} of {new}"),
        })
    }

    /// The causes worth a line, each with its fraction and what it mostly is.
    pub fn cause_lines(&self) -> Vec<(&'static str, f64, String)> {
        let mut lines = self.explanation.cause_lines();
        if let Some(culprit) = self.culprits().first() {
            let share = culprit.work as f64 / self.explanation.causes.work as f64;
            let lead = if (share - 1.0).abs() < LARGE_REST { "in" } else { "above all in" };
            lines[0].2 = format!("{lead} {}", short_name(&culprit.function));
        }
        lines
    }

    /// The changes worth a paragraph: the largest of those that go the way the work does.
    pub fn culprits(&self) -> Vec<&Change> {
        let explanation = &self.explanation;
        let is_large = |found: &&Change| {
            found.work as f64 / explanation.causes.work as f64 >= SHARE_OF_THE_WORK
                && explanation.fraction(found.work).abs() >= SMALLEST_CULPRIT
        };
        let is_shown = explanation.fraction(explanation.causes.work).abs()
            >= SMALLEST_CULPRIT.max(SHARE_OF_THE_CHANGE * explanation.change.abs());
        let may_be_noise = |found: &Change| {
            found.has_same_instructions() && explanation.fraction(found.work).abs() <= explanation.margin
        };
        self.changes
            .iter()
            .filter(|found| is_shown && !may_be_noise(found))
            .filter(is_large)
            .take(MOST_CULPRITS)
            .collect()
    }

    /// The findings that say more than the culprits do. That more instructions ran in one of those does not.
    pub fn further_findings(&self) -> Vec<&Finding> {
        let culprits = self.culprits();
        let names = |culprit: &&Change| {
            [Some(&culprit.function), culprit.through.as_ref()].map(|name| name.map(|name| short_name(name)))
        };
        let named = culprits.iter().flat_map(names).flatten().collect_vec();
        let is_beneath = culprits.is_empty() || culprits.iter().any(|culprit| culprit.through.is_some());
        let adds = |finding: &&Finding| {
            matches!(finding.mechanism, Mechanism::Hardware(_))
                || is_beneath && !named.contains(&short_name(&finding.place.function))
        };
        self.explanation.findings.iter().filter(adds).collect()
    }

    /// Whether the culprits come ahead of the findings.
    pub fn leads_with_work(&self) -> bool {
        let causes = &self.explanation.causes;
        let largest_culprit = self.culprits().iter().map(|culprit| culprit.work.abs()).max();
        let largest_finding = self.further_findings().iter().map(|finding| finding.cycles.abs()).max();
        causes.work.abs() >= (causes.code_layout + causes.data_layout).abs() || largest_culprit > largest_finding
    }

    /// The experiments that bear the verdict out, and how far to trust them.
    pub fn evidence(&self) -> Vec<String> {
        let explanation = &self.explanation;
        let mut lines = Vec::new();
        if let Some(calls) = self.calls {
            let [was, is] =
                [&explanation.old, &explanation.new].map(|build| build.counters.cycles() as f64 / calls[OLD] as f64);
            let [was, is] =
                [was, is].map(|cycles| if cycles < 100.0 { format!("{cycles:.1}") } else { rounded(cycles) });
            let [before, after] = calls.map(|calls| rounded(calls as f64));
            lines.push(match calls[OLD] == calls[NEW] {
                true => format!("It took {was} cycles and now takes {is}, on average over {before} in each build."),
                false => format!(
                    "It took {was} cycles and now takes {is}, on average over {before} and {after}. Counts are scaled to {before}."
                ),
            });
        }
        let culprits = self.culprits();
        let rest = explanation.causes.work - culprits.iter().map(|culprit| culprit.work).sum::<i64>();
        if !culprits.is_empty() && rest.abs() as f64 >= LARGE_REST * explanation.causes.work.abs() as f64 {
            lines.push(format!("The work in all other functions changed by {}.", change(explanation.fraction(rest))));
        }
        lines.extend(explanation.evidence());
        if explanation.fraction(self.inner_layout).abs() >= NEGLIGIBLE {
            lines
                .push("That includes the layout inside objects and frames, which a relink does not change.".to_owned());
        }
        lines.extend(
            (self.runs > 1).then(|| format!("The figures are means of {} recordings of each build.", self.runs)),
        );
        let layout = explanation.fraction(explanation.causes.code_layout + explanation.causes.data_layout).abs();
        if self.guesswork != 0 {
            lines.push(format!(
                "Of the layout, {} rests on hashes that the model guesses: another guess removes it, so this CPU may not show it.",
                change(explanation.fraction(self.guesswork))
            ));
        } else if matches!(explanation.verdict, Verdict::Layout | Verdict::Mixed) && layout < self.least_effect {
            lines.push(format!("The model does not resolve effects of layout under {}.", percent(self.least_effect)));
        } else if layout > self.least_effect.max(explanation.margin)
            && explanation.verdict != Verdict::Unexplained
            && explanation.findings.iter().all(|at| at.kind == Kind::Work)
        {
            lines.push("The effect of layout is spread thinly, over many functions.".to_owned());
        }
        lines
    }

    /// The outcome of the gate, if there is one.
    pub fn gate_sentence(&self) -> Option<String> {
        let Gate { limit, passed, clear } = self.gate?;
        let (outcome, relation) = if passed { ("passed", "within") } else { ("failed", "over") };
        let figure = change(self.explanation.random_layouts.change);
        let limit = percent(limit);
        Some(match clear {
            true => format!(
                "Gate {outcome}: across random layouts the change is {figure}, {relation} the limit of {limit}."
            ),
            false => format!(
                "Gate {outcome}, but not clearly: the best estimate, {figure}, is {relation} the limit of {limit}, which lies \
                 inside its interval."
            ),
        })
    }
}

impl Change {
    /// `tidy (words.rs:7)`.
    pub fn title(&self) -> String {
        let source = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        format!("{}{source}", short_name(&self.function))
    }

    /// What happened there.
    pub fn sentences(&self) -> Vec<String> {
        let counts = |pair: [u64; 2]| pair.map(|count| rounded(count as f64));
        // Where its callees in the program have changes of their own, figures with those would not bear this one out.
        let gap = |[old, new]: [u64; 2]| (new as i64 - old as i64 - self.work).abs();
        let (subject, instructions, cycles) =
            match self.own_cycles == self.cycles || gap(self.cycles) <= gap(self.own_cycles) {
                true => ("With its callees it", self.instructions, self.cycles),
                false => ("Without the program's other functions it", self.own_instructions, self.own_cycles),
            };
        let [before, after] = counts(instructions);
        let [was, is] = counts(cycles);
        let mut sentences = vec![match self.instructions {
            [0, _] => format!("It did not run before. {subject} runs {after} instructions in {is} cycles."),
            [_, 0] => format!("It no longer runs. {subject} ran {before} instructions in {was} cycles."),
            _ if before == after => {
                format!("{subject} runs {after} instructions, which took {was} cycles and now take {is}.")
            }
            _ => format!("{subject} ran {before} instructions in {was} cycles, and now {after} in {is}."),
        }];
        let times =
            |calls: u64| if calls == 1 { "once".to_owned() } else { format!("{} times", rounded(calls as f64)) };
        sentences.extend(match self.calls {
            _ if self.instructions.contains(&0) => None,
            [Some(1), Some(1)] | [None, None] => None,
            [Some(old), Some(new)] if times(old) == times(new) => {
                Some(format!("It is called {} in both builds.", times(old)))
            }
            [Some(old), Some(new)] => Some(format!("It was called {}, and now {}.", times(old), times(new))),
            [None, Some(new)] => Some(format!("It was inlined, and is now called {}.", times(new))),
            [Some(old), None] => Some(format!("It was called {}, and is now inlined.", times(old))),
        });
        if let Some(callee) = self.through.as_deref().map(short_name) {
            sentences.push(match self.calls_through {
                [Some(old), Some(new)] if times(old) != times(new) => {
                    format!(
                        "Most of the change is in {callee}, which it called {} and now calls {}.",
                        times(old),
                        times(new)
                    )
                }
                _ => format!("Most of the change is in {callee}."),
            });
        }
        sentences
    }
}

impl Explanation {
    /// The answer in two sentences.
    pub fn headline(&self) -> String {
        self.headline_of(&self.new.name)
    }

    fn headline_of(&self, subject: &str) -> String {
        let Self { old, model, causes, .. } = self;
        let size = match self.change.abs() < NEGLIGIBLE {
            true => format!("{subject} is within 1% of {} on {model}: an estimated {}.", old.name, change(self.change)),
            false => format!("{subject} is an estimated {} on {model}.", slower_or_faster(self.change)),
        };
        let is_opposed = causes.work.signum() * (causes.code_layout + causes.data_layout).signum() < 0;
        let cause = match self.verdict {
            Verdict::Same => return size,
            Verdict::Work | Verdict::Mixed if self.change.abs() < NEGLIGIBLE && is_opposed => {
                "But luck hides a change in work."
            }
            Verdict::Work => "The cause is work, not layout.",
            Verdict::Layout => "The cause is layout, not work.",
            Verdict::Mixed if is_opposed => "Work and layout pull in opposite directions.",
            Verdict::Mixed => "Both work and layout changed.",
            Verdict::Unexplained => "The experiments cannot tell how much of that is luck.",
        };
        format!("{size} {cause}")
    }

    /// Cycles as a fraction of the old build's.
    pub fn fraction(&self, cycles: i64) -> f64 {
        cycles as f64 / self.old.counters.cycles().max(1) as f64
    }

    /// The causes worth a line, each with its fraction and its largest finding.
    pub fn cause_lines(&self) -> Vec<(&'static str, f64, String)> {
        let line = |(index, (name, cycles)): (usize, (&'static str, i64))| {
            let fraction = self.fraction(cycles);
            let shows = fraction.abs() >= NEGLIGIBLE / 10.0;
            let largest = self.findings.iter().find(|finding| shows && finding.kind.to_string() == name);
            let mostly = match largest {
                Some(finding) => format!("{} in {}", finding.how(), short_name(&finding.place.function)),
                None if name == "interaction" => {
                    "the luck of code that lies as it did, and now runs more or less".into()
                }
                None => String::new(),
            };
            (shows || index < 3).then_some((name, fraction, mostly))
        };
        self.causes.named().into_iter().enumerate().filter_map(line).collect()
    }

    /// The experiments that bear the verdict out, and how far to trust them.
    pub fn evidence(&self) -> Vec<String> {
        let chance = &self.random_layouts;
        let mut lines = vec![format!(
            "Across {} random layouts, {} is {} (95% interval {} to {}).",
            chance.old.len(),
            self.new.name,
            slower_or_faster(chance.change),
            change(chance.low),
            change(chance.high)
        )];
        if self.verdict == Verdict::Unexplained {
            lines.push("More --layouts, or more --runs of a program that varies, would narrow that.".to_owned());
        }
        lines
    }

    /// What leads into the fixes, if there is anything to say.
    pub fn advice(&self) -> Option<&'static str> {
        let by_layout = self.fraction(self.causes.code_layout + self.causes.data_layout);
        match (self.fixes.is_empty(), by_layout) {
            (true, NEGLIGIBLE..) if self.findings.iter().any(|finding| finding.kind != Kind::Work) => {
                Some("No alignment, order or padding that was tried wins this back; `sim sweep` can search further.")
            }
            (true, _) => None,
            (false, ..0.0) if self.fixes.iter().all(|fix| fix.change <= -NEGLIGIBLE) => Some("To gain more:"),
            (false, ..0.0) => Some("The next edit can undo this gain. To keep it:"),
            (false, _) => Some("To fix it:"),
        }
    }
}

impl Finding {
    /// `checksum (sum.c:12), 20.50 M iterations`.
    pub fn title(&self) -> String {
        let source = self.place.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let iterations = self
            .place
            .iterations
            .map(|count| format!(", a loop of {} iterations", rounded(count as f64)))
            .unwrap_or_default();
        format!("{}{source}{iterations}", short_name(&self.place.function))
    }

    /// Its mechanism in a few words.
    pub fn how(&self) -> String {
        self.label.to_string()
    }

    /// What happened there.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = self.details.clone();
        let [before, after] = self.instructions.map(|count| rounded(count as f64));
        match (self.kind, self.shapes) {
            _ if !self.details.is_empty() => {}
            (Kind::Work, _) if self.instructions[0] == 0 => {
                sentences.push(format!("It did not run before, and now runs {after} instructions."))
            }
            (Kind::Work, _) if self.instructions[1] == 0 => {
                sentences.push(format!("It ran {before} instructions, and no longer runs."))
            }
            (Kind::Work, _) if before == after => {
                sentences.push(format!("It runs {after} instructions in both builds."))
            }
            (Kind::Work, _) => sentences.push(format!("It ran {before} instructions, and now runs {after}.")),
            (Kind::CodeLayout, Some([old, new])) if new.bytes <= LONGEST_DESCRIBED => {
                sentences.extend(movement(old, new))
            }
            _ => {}
        }
        if let Some([old, new]) = self.luck.filter(|_| self.kind == Kind::CodeLayout && sentences.is_empty()) {
            let [was, is] = [old, new].map(slower_or_faster);
            sentences
                .push(format!("Its code differs. Against its mean over random layouts it was {was}, and is now {is}."));
        }
        if let Some([old, new]) = self.shapes.filter(|[_, new]| new.bytes <= LONGEST_DESCRIBED) {
            let (was, is) = (format!("{:.2}", old.cycles_per_iteration), format!("{:.2}", new.cycles_per_iteration));
            sentences.extend(
                (rounded(old.iterations as f64) != rounded(new.iterations as f64))
                    .then(|| format!("It used to make {} iterations.", rounded(old.iterations as f64))),
            );
            let agrees = (new.cycles_per_iteration > old.cycles_per_iteration) == (self.cycles > 0);
            sentences
                .extend((was != is && agrees).then(|| format!("An iteration took {was} cycles, and now takes {is}.")));
        }
        if let Some(conflicts) = &self.conflicts {
            let common = conflicts
                .evictions
                .iter()
                .filter(|pair| pair.share >= FEWEST_EVICTIONS)
                .map(|pair| format!("{} evicts {} ({:.0}%)", pair.newcomer, pair.victim, 100.0 * pair.share));
            let pairs = common.collect_vec().join(", ");
            sentences
                .extend((!pairs.is_empty()).then(|| format!("In the slower build's {}, {pairs}.", conflicts.cache)));
        }
        sentences.extend(self.root.as_ref().map(|root| format!("Moved by: {root}.")));
        sentences
    }
}

fn movement(old: LoopShape, new: LoopShape) -> Option<String> {
    let size = if old.bytes == new.bytes {
        format!("The same {}-byte loop", new.bytes)
    } else {
        format!("The loop went from {} to {} bytes and", old.bytes, new.bytes)
    };
    let lines = |count| if count == 1 { "one line".to_owned() } else { format!("{count} lines") };
    let spans = if old.lines == new.lines {
        String::new()
    } else {
        format!(" It spanned {}; now {}.", lines(old.lines), lines(new.lines))
    };
    (old.offset != new.offset)
        .then(|| format!("{size} moved from offset {} to {} of its 64-byte line.{spans}", old.offset, new.offset))
}

impl Fix {
    /// The action, with its gain, its cost and how long it lasts.
    pub fn sentence(&self) -> String {
        let lasts = match self.survives_next_edit {
            true => "survives the next edit".to_owned(),
            false => format!("the next edit can make that {}", change(self.change_after_next_edit)),
        };
        format!("{} (replayed: {}, {:+} bytes; {lasts}).", self.action, change(self.change), self.bytes)
    }

    /// Each tool's name, and what to paste for it.
    pub fn recipes(&self) -> Vec<(&'static str, String)> {
        if let Some(flags) = &self.flags {
            return vec![("GCC", flags.gcc.clone()), ("Clang", flags.clang.clone()), ("rustc", flags.rustc.clone())];
        }
        let Some(file) = self.layout_file() else { return Vec::new() };
        vec![
            ("shell", file),
            ("shell", "sim layout --layout fix.toml --to script -o fix.ld -- PROGRAM ARGUMENTS".to_owned()),
            ("GCC, Clang", "-ffunction-sections -Wl,-T,fix.ld".to_owned()),
            ("rustc", "-C link-arg=-Wl,-T,fix.ld".to_owned()),
        ]
    }

    /// A command that writes its layout, if that only moves whole functions of a file, as a linker script can.
    fn layout_file(&self) -> Option<String> {
        let layout = Layout::from_toml("fix.toml", &self.layout).ok().filter(|layout| *layout != Layout::default())?;
        let is_linked = |knob: &Knob| matches!(knob, Knob::Shift(start) if start.starts_with("0x"));
        let lines = shlex::try_join(self.layout.lines().map(str::trim).filter(|line| !line.is_empty())).ok()?;
        layout.settings.keys().all(is_linked).then(|| format!("printf '%s\\n' {lines} > fix.toml"))
    }
}
