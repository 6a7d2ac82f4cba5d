//! `sim measure --layouts`: one or two builds, each relinked at random.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::slice;

use alignsim_analysis::linking::{Arrangement, Builder, Built, Piece, Stand};
use alignsim_analysis::measure::{AcrossLayouts, Difference, Luck, Spread, Verdict};
use alignsim_analysis::tuning::hot_pieces;
use alignsim_tracer::native::Launch;
use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::super::prediction::{predict, record};
use super::super::timer::Race;
use super::report::method;
use super::{Arguments, variants};
use crate::arguments::NamedModel;
use crate::output::text::{self, change, percent};
use crate::output::{Progress, Report};

/// One layout of one build.
struct Variant<'a> {
    name: String,
    built: Built,
    stand: &'a Stand,
    launch: &'a Launch,
}

pub fn measure(arguments: &Arguments, layouts: u64, model: &NamedModel) -> Result<AcrossLayouts> {
    let templates = &arguments.build;
    ensure!(templates.len() <= 2, "--layouts compares at most two --build commands");
    let commands = variants::typed(arguments)?;
    let launches = match commands.len() {
        1 => vec![arguments.launch(commands[0].1.clone()); templates.len()],
        count if count == templates.len() => {
            commands.into_iter().map(|(_, command)| arguments.launch(command)).collect()
        }
        _ => bail!("give one program to run, after --, or one for each --build"),
    };
    let executable =
        |launch: &Launch| arguments.executable.clone().unwrap_or_else(|| PathBuf::from(&launch.command[0]));
    let paths = launches.iter().map(executable).dedup().collect_vec();
    let stands: Vec<_> = paths.iter().map(|path| Stand::new(Path::new(path))).try_collect()?;
    let stands = stands.iter().cycle();
    let mut builders: Vec<_> =
        templates.iter().zip(stands.clone()).map(|(template, stand)| Builder::new(template, stand)).try_collect()?;

    let mut variants = Vec::new();
    let progress = Progress::new("building");
    for (number, (builder, stand, launch)) in (0..).zip(itertools::izip!(&mut builders, stands, &launches)) {
        let title = if templates.len() == 1 { String::new() } else { format!("build {}, ", number + 1) };
        variants.push(Variant { name: format!("{title}as built"), built: builder.plain()?, stand, launch });
        let (_, map) = builder.mapped(None)?;
        let pieces = match arguments.no_prediction {
            true => Piece::largest(&map),
            false => hot_pieces(&map, &[record(launch)?], stand.path())?.pieces().to_vec(),
        };
        for layout in 1..=layouts {
            progress.set(variants.len() as u64, (layouts + 1) * templates.len() as u64);
            let script = Arrangement::random(pieces.len(), number * layouts + layout).script(&pieces);
            variants.push(Variant {
                name: format!("{title}layout {layout}"),
                built: builder.mapped(Some(&script))?.0,
                stand,
                launch,
            });
        }
    }
    drop(progress);

    let names = variants.iter().map(|variant| variant.name.clone()).collect_vec();
    let install = &|index: usize| Ok(variants[index].stand.install(&variants[index].built)?);
    let race =
        Race { names: &names, launches: &|index| slice::from_ref(variants[index].launch), install: Some(install) };
    let mut measurement = race.run(arguments.plan())?;
    arguments.add_prediction(&mut measurement, model, |index| {
        install(index).and_then(|()| predict(variants[index].launch, model))
    });
    Ok(AcrossLayouts::new(templates, measurement))
}

fn headline(result: &AcrossLayouts) -> String {
    let Some(Difference { change: interval, verdict, as_built, .. }) = result.difference else {
        let Luck { deviation, best, worst, .. } = result.builds[0].timed;
        return format!(
            "Layout alone moves the time by {} or so: from {} to {}.",
            percent(deviation),
            change(best),
            change(worst)
        );
    };
    let conclusion = match verdict {
        Verdict::Slower | Verdict::Faster => "The change survives",
        Verdict::Same if as_built.abs() > result.measurement.comparison.resolution => "The change is luck",
        Verdict::Same => "There is no change",
        _ if interval.low > 0.0 || interval.high < 0.0 => "A small change survives",
        _ => "It takes more --layouts to tell",
    };
    let [mean, low, high, as_built] = [interval.median, interval.low, interval.high, as_built].map(change);
    format!("{conclusion}: {mean} across layouts (95% interval {low} to {high}), and {as_built} as built.")
}

impl Report for AcrossLayouts {
    fn text(&self, out: &mut dyn Write) -> Result<()> {
        let comparison = &self.measurement.comparison;
        writeln!(out, "{}", text::bold(headline(self)))?;
        if let Some((model, predicted)) =
            comparison.model.as_ref().zip(self.difference.and_then(|own| own.predicted_change))
        {
            writeln!(out, "The {model} model has {} across the same layouts.", change(predicted))?;
        }
        let row = |name: String, how: &str, luck: &Luck, correlation: Option<f64>| {
            let figures = [percent(luck.deviation), change(luck.best), change(luck.worst), change(luck.as_built)];
            let correlation = correlation.map(|correlation| format!("{correlation:.2}")).unwrap_or_default();
            [name, how.to_owned()].into_iter().chain(figures).chain([correlation]).collect_vec()
        };
        let rows = self.builds.iter().flat_map(|Spread { name, timed, predicted, correlation, .. }| {
            let predicted = predicted.as_ref().map(|luck| row(String::new(), "predicted", luck, *correlation));
            [row(text::shortened(name, 40), "timed", timed, None)].into_iter().chain(predicted)
        });
        writeln!(out)?;
        let header = text::cells(["against its mean", "", "deviation", "best", "worst", "as built", "correlation"]);
        text::table(out, "llr", [header].into_iter().chain(rows))?;
        let layouts = comparison.variants.len() / self.builds.len() - 1;
        Ok(writeln!(out, "\nEach build was linked in {layouts} random layouts. {}", method(&self.measurement))?)
    }

    fn rows(&self) -> Vec<Vec<String>> {
        self.measurement.rows()
    }
}
