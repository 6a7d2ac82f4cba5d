//! `sim measure`.

mod layouts;
mod perf_stat;
mod report;
mod variants;

use std::ffi::OsString;
use std::path::PathBuf;
use std::slice;
use std::time::Duration;

use alignsim_analysis::linking;
use alignsim_analysis::measure::{Clock, Measurement, Plan, Timing};
use alignsim_tracer::native::Launch;
use anyhow::{Result, ensure};
use clap::ArgGroup;

use self::variants::Variants;
use super::prediction::predict;
use super::timer::Race;
use crate::arguments::values::{self, Values};
use crate::arguments::{ModelArgs, NamedModel};
use crate::output::{self, Format};

const LAYOUTS: u64 = 12;
/// Runs shorter than this are mostly the start of a process.
const SHORTEST_RUN: Duration = Duration::from_millis(1);

/// Time programs on this CPU, beside what a model predicts
#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["commands", "command"]).required(true).multiple(true))]
#[command(after_help = "Examples:
  sim measure ./old ./new -- input.dat
  sim measure 'gzip -1 -c big.txt' 'gzip -6 -c big.txt'
  sim measure --build 'gcc -O2 -DPAD={offset} sum.c -o sum' --offset 0..64:16 -- ./sum
  sim measure --build 'make LDFLAGS={link}' --layouts 20 -- ./app input.dat
  sim measure --stack-offset 0..4096:512 -- ./sum
  sim measure --perf-stat perf.txt --model skylake trace.bin")]
pub struct Arguments {
    /// Commands to compare with the first, each in quotes. No shell runs them
    commands: Vec<String>,
    /// The one program to run, or else arguments for all the commands
    #[arg(last = true)]
    command: Vec<OsString>,
    /// A shell command that builds the program, run once for each {offset} or each layout
    #[arg(long, value_name = "TEMPLATE")]
    build: Vec<String>,
    /// Relink at random so many times, through {link} in one or two --build commands [default with {link}: 12]
    #[arg(long, value_name = "N", requires = "build", conflicts_with_all = ["offset", "stack_offset"])]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=500))]
    layouts: Option<u64>,
    /// The file that a build with {link} makes [default: the program that the command runs]
    #[arg(long, value_name = "FILE", requires = "build")]
    executable: Option<PathBuf>,
    /// The values of {offset}
    #[arg(long, visible_alias = "code-offset", value_name = "RANGE", value_parser = values::values)]
    #[arg(default_value = "0..64:16", requires = "build")]
    offset: Values,
    /// Move the stack down by each of these, by growing the environment
    #[arg(long, value_name = "RANGE", value_parser = values::values)]
    stack_offset: Option<Values>,
    /// Run nothing, and set this output of `perf stat` beside a replay of a trace
    #[arg(long, value_name = "FILE", conflicts_with_all = ["build", "stack_offset", "runs", "no_prediction"])]
    perf_stat: Option<PathBuf>,
    /// How often to run each [default: as often as --time allows, and at least 15]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    runs: Option<u32>,
    /// About how many seconds to spend on timing
    #[arg(long, value_name = "SECONDS", default_value_t = 10, conflicts_with = "runs")]
    time: u32,
    /// The smallest change that matters
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = values::percentage)]
    resolution: f64,
    /// Compare by the wall clock, not by cycles or processor time
    #[arg(long)]
    wall: bool,
    /// Give each run this file as stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Leave address randomisation on, though a prediction is for addresses without it
    #[arg(long)]
    aslr: bool,
    /// Time a command even if it exits with an error
    #[arg(long)]
    ignore_failure: bool,
    /// Only time; record and replay nothing
    #[arg(long)]
    no_prediction: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let model = arguments.model.load_one()?;
    if let Some(path) = &arguments.perf_stat {
        return arguments.format.print(&perf_stat::compare(path, arguments, &model)?);
    }
    let (name, is_timed) = (&model.name, model.model.core.is_some());
    ensure!(is_timed || arguments.no_prediction, "{name} estimates no cycles; choose a CPU, or pass --no-prediction");

    let relinks = arguments.build.iter().any(|template| template.contains(linking::PLACEHOLDER));
    if let Some(layouts) = arguments.layouts.or(relinks.then_some(LAYOUTS)) {
        return arguments.format.print(&layouts::measure(arguments, layouts, &model)?);
    }
    let variants = Variants::prepare(arguments)?;
    let launches = &|index| slice::from_ref(&variants.launches[index]);
    let mut measurement = Race { names: &variants.names, launches, install: None }.run(arguments.plan())?;
    let is_short = |timing: &Timing| timing.time.median < SHORTEST_RUN.as_secs_f64();
    if measurement.comparison.clock != Clock::Cycles && measurement.comparison.variants.iter().any(is_short) {
        output::warning("a run took under 1 ms, which mostly times the start of a process; give it more work");
    }
    arguments.add_prediction(&mut measurement, &model, |index| predict(&variants.launches[index], &model));
    arguments.format.print(&measurement)
}

impl Arguments {
    fn plan(&self) -> Plan {
        Plan {
            rounds: self.runs.map(|runs| runs as usize),
            duration: Duration::from_secs(self.time.into()),
            resolution: self.resolution,
            by_wall: self.wall,
        }
    }

    fn launch(&self, command: Vec<OsString>) -> Launch {
        Launch {
            command,
            variables: Vec::new(),
            input: self.input.clone(),
            randomises_addresses: self.aslr,
            may_fail: self.ignore_failure,
        }
    }

    /// The timings stand on their own, so a program that cannot be recorded does not lose them.
    fn add_prediction(
        &self,
        measurement: &mut Measurement,
        model: &NamedModel,
        predict: impl Fn(usize) -> Result<u64>,
    ) {
        if self.no_prediction {
            return;
        }
        match (0..measurement.comparison.variants.len()).map(predict).collect::<Result<Vec<_>>>() {
            Ok(cycles) => measurement.comparison.add_prediction(&model.name, &cycles),
            Err(error) => output::warning(format!("there is no prediction: {error:#}")),
        }
    }
}
