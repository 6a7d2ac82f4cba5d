//! `sim tune`.

mod report;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use alignsim_analysis::linking::{Builder, Built, Stand};
use alignsim_analysis::measure::{Measurement, Plan};
use alignsim_analysis::tuning::{Candidate, Tuner, hot_pieces, probing_script};
use alignsim_tracer::native::Launch;
use alignsim_traces::Trace;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use self::report::{ByModel, Outcome, Timed, Tuned};
use crate::arguments::{ModelArgs, NamedModel, values};
use crate::commands::hardware::prediction::{record, replay};
use crate::commands::hardware::timer::Race;
use crate::output::{self, Format, Progress, text, write_file};

/// The shares of the time that the search and the links may take. Timing has what they leave, and at least its own.
const SEARCHING: f64 = 0.3;
const LINKING: f64 = 0.5;
const TIMING: f64 = 0.6;
/// Each heat keeps one finalist in so many. The last times the winner afresh, so that its luck is not counted as a gain.
const ONE_IN_KEPT: usize = 3;
/// The least change that timing tells from none.
const RESOLUTION: f64 = 0.002;
/// Below this share of the instructions, a user should hear what is out of reach.
const MOST_OF_A_RUN: f64 = 0.5;

/// Find a faster layout of a program's code, and write it as a linker script
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sim tune --build 'make LDFLAGS={link}' -o layout.ld -- ./app input.dat
  sim tune --build 'cargo rustc --release -- -C link-args={link}' -o layout.ld -- target/release/app
  sim tune --stable --build 'make LDFLAGS={link}' -o pinned.ld -- ./bench")]
pub struct Arguments {
    /// A shell command that builds the program, with {link} among the flags of its link step
    #[arg(long, value_name = "TEMPLATE")]
    build: String,
    /// Where to write the script, for -Wl,-T,FILE
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A typical run of the program
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// Another run to tune for, in quotes
    #[arg(long, value_name = "COMMAND")]
    also: Vec<String>,
    /// The file that the build makes [default: the program that the command runs]
    #[arg(long, value_name = "FILE")]
    executable: Option<PathBuf>,
    /// Give each run this file as stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Gain nothing, and only keep the sensitive code where it is, so that other edits stop moving it
    #[arg(long)]
    stable: bool,
    /// The most padding to spend
    #[arg(long, value_name = "SIZE", default_value = "4K", value_parser = values::size)]
    bytes: u64,
    /// About how many seconds to spend, apart from the first builds and the recordings
    #[arg(long, value_name = "SECONDS", default_value_t = 40)]
    time: u32,
    /// How many layouts to link and time at most
    #[arg(long, value_name = "N", default_value_t = 27, value_parser = clap::value_parser!(u8).range(1..))]
    finalists: u8,
    /// Go by the models alone, as for a CPU other than this one
    #[arg(long)]
    no_timing: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    models: ModelArgs,
}

/// The program as the user builds and runs it.
struct Program<'a> {
    stand: &'a Stand,
    builder: Builder<'a>,
    launches: Vec<Launch>,
}

impl Program<'_> {
    fn record(&self, built: &Built) -> Result<Vec<Trace>> {
        self.stand.install(built)?;
        self.launches.iter().map(record).collect()
    }

    /// For each model, the cycles of each run.
    fn cycles(&self, built: &Built, models: &[NamedModel]) -> Result<Vec<Vec<u64>>> {
        let runs: Vec<_> = self.record(built)?.iter().map(|trace| replay(trace, models)).try_collect()?;
        Ok((0..models.len()).map(|model| runs.iter().map(|run| run[model].cycles()).collect()).collect())
    }

    fn time(&self, builds: &[&Built], duration: Duration) -> Result<Measurement> {
        let names = (0..builds.len()).map(|index| index.to_string()).collect_vec();
        let install = &|index: usize| Ok(self.stand.install(builds[index])?);
        let plan = Plan { rounds: None, duration, resolution: RESOLUTION, by_wall: false };
        Race { names: &names, launches: &|_| &self.launches, install: Some(install) }.run(plan)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    output::claim_outputs([&arguments.output])?;
    ensure!(!output::is_stdout(&arguments.output), "stdout is for the report; give -o a file");
    let models = arguments.models.load()?;
    for named in &models {
        ensure!(named.model.core.is_some(), "{} estimates no cycles; choose the model of a CPU", named.name);
    }
    let executable = arguments.executable.clone().unwrap_or_else(|| PathBuf::from(&arguments.command[0]));
    ensure!(
        std::path::absolute(&executable)? != std::path::absolute(&arguments.output)?,
        "{} is the program; name another output",
        executable.display()
    );
    output::claim_command(&arguments.command)?;
    let stand = Stand::new(&executable)?;
    let (script, tuned) = tune(arguments, &models, &stand)?;
    drop(stand);
    write_file(&arguments.output, |out| Ok(out.write_all(script.as_bytes())?))?;
    arguments.format.print(&tuned)?;
    Ok(ExitCode::SUCCESS)
}

fn tune(arguments: &Arguments, models: &[NamedModel], stand: &Stand) -> Result<(String, Tuned)> {
    let building = Progress::new("building");
    let mut program =
        Program { stand, builder: Builder::new(&arguments.build, stand)?, launches: arguments.launches()? };
    let plain = program.builder.plain()?;
    program.launches.iter().try_for_each(|launch| launch.run().map(drop))?;
    let (mapped, map) = program.builder.mapped(None)?;
    let hot = hot_pieces(&map, &program.record(&mapped)?, stand.path())?;
    ensure!(
        !hot.pieces().is_empty(),
        "{} runs next to none of its own code; give it more work",
        stand.path().display()
    );
    let (probing, map) = program.builder.mapped(Some(&probing_script(&hot)))?;
    let traces = program.record(&probing)?;
    drop(building);

    let processors = models.iter().map(|named| &named.model).collect_vec();
    let mut tuner = Tuner::new(&hot, &map, &traces, stand.path(), &processors, arguments.bytes)?;
    if tuner.share() < MOST_OF_A_RUN {
        output::warning(format!(
            "a script can move only {} of the instructions; the rest is in shared libraries, or in temporary object \
             files without -ffunction-sections",
            text::percent(tuner.share())
        ));
    }
    let began = Instant::now();
    let candidates = arguments.search(&mut tuner)?;
    let finalists = arguments.link(&mut program, candidates)?;
    let tried = finalists.len();
    let timing =
        arguments.part_of_the_time(1.0).saturating_sub(began.elapsed()).max(arguments.part_of_the_time(TIMING));
    let (mut winner, built, timed) = arguments.choose(&program, &plain, finalists, timing)?;

    let before = program.cycles(&plain, models)?;
    let after = program.cycles(&built, models)?;
    let mut by_model = itertools::izip!(models, before, after)
        .map(|(named, before, after)| ByModel::new(&named.name, &before, &after))
        .collect_vec();
    let gain = timed.as_ref().map_or(by_model[0].change, |timed| timed.change.median);
    let outcome = match () {
        () if arguments.stable => Outcome::Pinned,
        () if gain <= -RESOLUTION => Outcome::Faster,
        () => Outcome::NothingToGain,
    };
    if outcome == Outcome::NothingToGain {
        winner = tuner.untouched();
        by_model.iter_mut().for_each(|own| own.change = 0.0);
    }
    let tuned = Tuned {
        outcome,
        script: arguments.output.display().to_string(),
        model: by_model[0].model.clone(),
        change: by_model[0].change,
        models: by_model,
        timed,
        bytes: winner.padding,
        sections: winner.sections,
        finalists: tried,
        contributions: tuner.contributions(&winner),
    };
    Ok((winner.script, tuned))
}

impl Arguments {
    fn part_of_the_time(&self, share: f64) -> Duration {
        Duration::from_secs(self.time.into()).mul_f64(share)
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        let split = |line: &String| {
            let words = shlex::split(line).filter(|words| !words.is_empty());
            Ok(words
                .with_context(|| format!("`{line}` is empty or has an open quote"))?
                .into_iter()
                .map_into()
                .collect())
        };
        let launch = |command| Launch {
            command,
            variables: Vec::new(),
            input: self.input.clone(),
            randomises_addresses: false,
            may_fail: false,
        };
        [Ok(self.command.clone())].into_iter().chain(self.also.iter().map(split)).map_ok(launch).collect()
    }

    fn search(&self, tuner: &mut Tuner) -> Result<Vec<Candidate>> {
        let progress = Progress::new("searching");
        let deadline = Instant::now() + self.part_of_the_time(SEARCHING);
        tuner.try_offsets(deadline, &|done, total| progress.set(done, total))?;
        if self.stable {
            return Ok(vec![tuner.pinned()]);
        }
        Ok(if self.no_timing {
            vec![tuner.best(deadline)?]
        } else {
            tuner.candidates(self.finalists.into(), deadline)?
        })
    }

    /// Really links the best candidates, for as long as there is time.
    fn link(&self, program: &mut Program, candidates: Vec<Candidate>) -> Result<Vec<(Candidate, Built)>> {
        let progress = Progress::new("linking");
        let deadline = Instant::now() + self.part_of_the_time(LINKING);
        let count = candidates.len() as u64;
        let mut finalists = Vec::new();
        for (number, candidate) in
            (0..).zip(candidates).take_while(|&(number, _)| number == 0 || Instant::now() < deadline)
        {
            progress.set(number, count);
            let script = Some(candidate.script.as_str()).filter(|_| candidate.sections > 0);
            let (built, _) = program.builder.mapped(script)?;
            finalists.push((candidate, built));
        }
        Ok(finalists)
    }

    fn choose(
        &self,
        program: &Program,
        plain: &Built,
        mut finalists: Vec<(Candidate, Built)>,
        timing: Duration,
    ) -> Result<(Candidate, Built, Option<Timed>)> {
        let fields =
            std::iter::successors(Some(finalists.len()), |&field| (field > 1).then(|| field.div_ceil(ONE_IN_KEPT)));
        let heat = timing / fields.count() as u32;
        if !self.no_timing && finalists.len() > 1 {
            // Every finalist of a heat runs at least so often, so a long program has time for few.
            program.stand.install(plain)?;
            let run: Duration =
                program.launches.iter().map(|launch| launch.run().map(|usage| usage.wall)).sum::<Result<_, _>>()?;
            finalists.truncate(((2 * heat).div_duration_f64(run * Measurement::FEWEST_ROUNDS as u32) as usize).max(2));
        }
        while finalists.len() > 1 {
            let timed =
                program.time(&finalists.iter().map(|(_, built)| built).collect_vec(), heat)?.comparison.variants;
            let ranked = finalists
                .into_iter()
                .zip(&timed)
                .sorted_by(|one, other| one.1.change.median.total_cmp(&other.1.change.median));
            finalists = ranked.take(timed.len().div_ceil(ONE_IN_KEPT)).map(|(finalist, _)| finalist).collect();
        }
        let (winner, built) = finalists.pop().context("there is no layout to try")?;
        let timed = (!self.no_timing).then(|| program.time(&[plain, &built], heat)).transpose()?;
        Ok((winner, built, timed.as_ref().map(Timed::of)))
    }
}
