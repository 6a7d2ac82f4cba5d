//! `sim model test`: generated loops on this CPU and on a model.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alignsim_analysis::measure::{Agreement, Family, Kernel, Outcome, Suite};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bench;
use crate::arguments::{ModelArgs, read_text};
use crate::output::{Format, Progress, Report, claim_outputs, text, warning, write_file};

/// The seed of the loops that no built-in and no probe is fitted to.
pub const HELD_OUT: u64 = 1000;
const MOST_LOOPS: u64 = 2000;
/// Smaller disagreements are not worth reducing.
const LEAST_REDUCED: f64 = 0.1;
/// After this long a reduction stops with what it has.
const REDUCTION_TIME: Duration = Duration::from_secs(20);
const MOST_LINES: usize = 40;
/// What a spreadsheet may put between the cells of saved timings.
const SEPARATORS: &[u8] = b",;\t|";

#[derive(clap::Args)]
pub struct Arguments {
    /// How many loops to generate; each is tried at four places in a line
    #[arg(long, value_name = "N", default_value_t = 140, value_parser = clap::value_parser!(u64).range(1..=MOST_LOOPS))]
    loops: u64,
    /// Which loops. Nothing is fitted to those of the default
    #[arg(long, value_name = "S", default_value_t = HELD_OUT)]
    seed: u64,
    /// Reduce this many of the worst disagreements to their simplest form
    #[arg(long, value_name = "N", default_value_t = 3)]
    reduce: u8,
    /// Write this CPU's timings
    #[arg(long, value_name = "FILE.csv")]
    save: Option<PathBuf>,
    /// Compare with saved timings, and run nothing on this CPU
    #[arg(long, value_name = "FILE.csv", conflicts_with_all = ["save", "loops", "seed", "reduce"])]
    timings: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    model: ModelArgs,
}

/// A row of saved timings.
#[derive(Serialize, Deserialize)]
struct Saved {
    seed: u64,
    number: usize,
    offset: u64,
    code: String,
    cycles: Option<f64>,
}

#[derive(Serialize)]
struct Tested {
    model: String,
    #[serde(flatten)]
    all: Agreement,
    families: BTreeMap<Family, Agreement>,
    reduced: Vec<Reduced>,
    outcomes: Vec<Outcome>,
}

#[derive(Serialize)]
struct Reduced {
    #[serde(flatten)]
    outcome: Outcome,
    listing: Vec<String>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        claim_outputs(&self.save)?;
        let named = self.model.load_one()?;
        let (kernels, cycles) = match &self.timings {
            Some(path) => load(path).with_context(|| format!("cannot use the timings in {}", path.display()))?,
            None => self.time()?,
        };
        let outcomes = suite(&kernels, &cycles)?.compare(&named.model)?;
        let worst =
            outcomes.iter().sorted_by(|one, other| other.disagreement().abs().total_cmp(&one.disagreement().abs()));
        let worst = worst.filter(|outcome| self.timings.is_none() && outcome.error().abs() >= LEAST_REDUCED);
        let (progress, mut reduced) = (Progress::new("reducing"), Vec::new());
        for outcome in worst.unique_by(|outcome| outcome.number).take(self.reduce.into()) {
            progress.set(reduced.len() as u64, self.reduce.into());
            let outcome = outcome.reduce(&named.model, Instant::now() + REDUCTION_TIME, bench::time_kernels)?;
            reduced.push(Reduced { listing: outcome.kernel.listing(), outcome });
        }
        drop(progress);
        let families = outcomes.iter().into_group_map_by(|outcome| outcome.family).into_iter();
        let families = families.map(|(family, own)| (family, Agreement::of(own))).collect();
        self.format.print(&Tested { model: named.name, all: Agreement::of(&outcomes), families, reduced, outcomes })
    }

    fn time(&self) -> Result<(Vec<Kernel>, Vec<Option<f64>>)> {
        let kernels = Kernel::generate(self.seed, self.loops as usize);
        let cycles = bench::time_kernels(&kernels)?;
        if let Some(path) = &self.save {
            write_file(path, |out| {
                let mut table = csv::Writer::from_writer(out);
                for (index, (kernel, &cycles)) in kernels.iter().zip(&cycles).enumerate() {
                    let (number, offset) = (index / Kernel::PLACEMENTS, kernel.offset());
                    table.serialize(Saved { seed: self.seed, number, offset, code: kernel.fingerprint(), cycles })?;
                }
                Ok(table.flush()?)
            })?;
        }
        Ok((kernels, cycles))
    }
}

/// The kernels that were timed, if they are enough to judge by.
pub fn suite(kernels: &[Kernel], cycles: &[Option<f64>]) -> Result<Suite> {
    let suite = Suite::new(kernels, cycles);
    let missing = kernels.len() - suite.kernels();
    ensure!(
        2 * missing <= kernels.len(),
        "the core's other hyperthread was seldom idle; try again on a quieter machine"
    );
    if missing > 0 {
        warning(format!("{missing} of {} kernels are left out: the core was never idle around them", kernels.len()));
    }
    Ok(suite)
}

fn load(path: &Path) -> Result<(Vec<Kernel>, Vec<Option<f64>>)> {
    let text = read_text(path)?;
    let text = text.trim_start().to_lowercase();
    let separator = text.bytes().find(|byte| SEPARATORS.contains(byte)).unwrap_or(b',');
    let mut table = csv::ReaderBuilder::new().delimiter(separator).trim(csv::Trim::All).from_reader(text.as_bytes());
    let rows: Vec<Saved> =
        table.deserialize().collect::<Result<_, _>>().context("`sim model test --save` did not write it")?;
    let loops = rows.iter().map(|row| row.number.saturating_add(1)).max().context("it has no rows")?;
    ensure!(loops as u64 <= MOST_LOOPS, "it has over {MOST_LOOPS} loops");
    let kernels = Kernel::generate(rows[0].seed, loops);
    let mut cycles = vec![None; kernels.len()];
    for Saved { number, offset, code, cycles: timed, .. } in rows {
        let mut placements = (number * Kernel::PLACEMENTS..).take(Kernel::PLACEMENTS);
        let index = placements.find(|&index| kernels[index].offset() == offset && kernels[index].fingerprint() == code);
        cycles[index
            .with_context(|| format!("loop {number} is not the one that this version generates; time it again"))?] =
            timed;
    }
    Ok((kernels, cycles))
}

/// One sentence on an agreement.
pub fn verdict(agreement: &Agreement) -> String {
    let Agreement { error, slow, found, fast, false_alarms, .. } = agreement;
    let error = text::bold(text::percent(*error));
    format!(
        "{error} off on average; {found} of {slow} slow placements found, and {false_alarms} false alarms in {fast}"
    )
}

impl Report for Tested {
    fn text(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{} on {} kernels: {}.\n", text::bold(&self.model), self.all.kernels, verdict(&self.all))?;
        let row = |(family, own): (&Family, &Agreement)| {
            let [found, alarms] =
                [(own.found, own.slow), (own.false_alarms, own.fast)].map(|(part, all)| format!("{part} of {all}"));
            vec![family.to_string(), text::percent(own.error), text::percent(own.placement_error), found, alarms]
        };
        let header = text::cells(["loops", "error", "in placement", "slow found", "false alarms"]);
        text::table(out, "lr", [header].into_iter().chain(self.families.iter().map(row)))?;
        for Reduced { outcome: Outcome { number, timed, estimated, .. }, listing } in &self.reduced {
            writeln!(
                out,
                "\nLoop {number}, reduced: timed at {timed:.2} cycles an iteration, estimated at {estimated:.2}."
            )?;
            listing.iter().take(MOST_LINES).try_for_each(|line| writeln!(out, "  {line}"))?;
            if listing.len() > MOST_LINES {
                writeln!(out, "  and {} more; --format json has all", listing.len() - MOST_LINES)?;
            }
        }
        Ok(())
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let row = |Outcome { number, family, offset, timed, estimated, .. }: &Outcome| {
            vec![
                number.to_string(),
                family.to_string(),
                offset.to_string(),
                timed.to_string(),
                format!("{estimated:.3}"),
            ]
        };
        [text::cells(["number", "family", "offset", "timed", "estimated"])]
            .into_iter()
            .chain(self.outcomes.iter().map(row))
            .collect()
    }
}
