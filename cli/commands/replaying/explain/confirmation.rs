//! `sim explain --confirm`: both builds on this CPU, beside the estimate.

use std::io::Write;
use std::slice;
use std::time::Duration;

use alignsim_analysis::explain::Comparison;
use alignsim_analysis::measure::{Measurement, Plan};
use alignsim_tracer::native::Launch;
use anyhow::Result;
use serde::Serialize;

use super::report;
use crate::commands::hardware::timer::Race;
use crate::output::Report;
use crate::output::text::{bold, change};

const PLAN: Plan = Plan { rounds: None, duration: Duration::from_secs(5), resolution: 0.01, by_wall: false };

#[derive(Serialize)]
pub struct Confirmed {
    #[serde(flatten)]
    pub comparison: Comparison,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmation: Option<Measurement>,
}

impl Confirmed {
    /// Times the builds, if their `launches` are given.
    pub fn new(comparison: Comparison, launches: Option<&[Launch; 2]>) -> Result<Self> {
        let Some(launches) = launches else { return Ok(Self { comparison, confirmation: None }) };
        let builds = [&comparison.explanation.old, &comparison.explanation.new];
        let names = builds.map(|build| build.name.clone());
        let race = Race { names: &names, launches: &|index| slice::from_ref(&launches[index]), install: None };
        let mut measurement = race.run(PLAN)?;
        measurement
            .comparison
            .add_prediction(&comparison.explanation.model, &builds.map(|build| build.counters.cycles()));
        Ok(Self { comparison, confirmation: Some(measurement) })
    }

    fn sentence(&self) -> Option<String> {
        let timing = &self.confirmation.as_ref()?.comparison.variants[1];
        let conclusion = match timing.agrees {
            Some(true) => "This CPU agrees",
            Some(false) => "This CPU disagrees",
            None => "Timing on this CPU cannot tell",
        };
        let [timed, low, high] = [timing.change.median, timing.change.low, timing.change.high].map(change);
        let estimated = change(self.comparison.explanation.change);
        Some(format!(
            "{conclusion}: the change is timed at {timed} (95% interval {low} to {high}), and estimated at {estimated}."
        ))
    }

    pub fn markdown(&self, out: &mut dyn Write) -> Result<()> {
        report::markdown(&self.comparison, out)?;
        Ok(self.sentence().iter().try_for_each(|sentence| writeln!(out, "\n**{sentence}**"))?)
    }
}

impl Report for Confirmed {
    fn text(&self, out: &mut dyn Write) -> Result<()> {
        self.comparison.text(out)?;
        Ok(self.sentence().iter().try_for_each(|sentence| writeln!(out, "\n{}", bold(sentence)))?)
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let mut rows = self.comparison.rows();
        if let Some(measurement) = &self.confirmation {
            let mut row = vec![String::new(); rows[0].len()];
            row[0] = self.comparison.explanation.verdict.to_string();
            row[1] = "timed".to_owned();
            row[rows[0].len() - 1] = measurement.comparison.variants[1].change.median.to_string();
            rows.push(row);
        }
        rows
    }
}
