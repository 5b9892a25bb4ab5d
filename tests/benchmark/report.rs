//! Samples, and the table that they end in.

use std::fmt;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn push(&mut self, time: Duration) {
        self.0.insert(self.0.partition_point(|earlier| *earlier < time), time);
    }

    /// In milliseconds, by nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        milliseconds(self.0[(self.0.len() * percent).div_ceil(100) - 1])
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

#[derive(Clone)]
pub enum Figure {
    Text(String),
    /// With its unit.
    Amount(f64, String),
    Ratio(f64),
}

impl Figure {
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Text(_) => None,
            Self::Amount(number, _) | Self::Ratio(number) => Some(*number),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Amount(number, unit) => write!(formatter, "{} {unit}", rounded(*number)),
            Self::Ratio(ratio) if ratio.is_finite() => write!(formatter, "{}x", rounded(*ratio)),
            Self::Ratio(_) => formatter.write_str("lost in noise"),
        }
    }
}

pub enum Target {
    Text(&'static str),
    RatioAtMost(f64),
    RatioAtLeast(f64),
    /// With its unit.
    Under(f64, &'static str),
}

impl Target {
    pub fn is_bound(&self) -> bool {
        !matches!(self, Self::Text(_))
    }

    pub fn admits(&self, number: f64) -> bool {
        match *self {
            Self::Text(_) => false,
            Self::RatioAtMost(bound) => number <= bound,
            Self::RatioAtLeast(bound) => number >= bound,
            Self::Under(bound, _) => number < bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |bound: f64| (bound * 100.0).round() / 100.0;
        match *self {
            Self::Text(text) => formatter.write_str(text),
            Self::RatioAtMost(bound) => write!(formatter, "at most {}x", short(bound)),
            Self::RatioAtLeast(bound) => write!(formatter, "at least {}x", short(bound)),
            Self::Under(bound, unit) => write!(formatter, "under {bound} {unit}"),
        }
    }
}

pub struct Row {
    pub measure: String,
    pub figure: Figure,
    pub target: Target,
}

impl Row {
    fn of(measure: impl Into<String>, figure: Figure) -> Self {
        Self { measure: measure.into(), figure, target: Target::Text("") }
    }

    pub fn new(measure: impl Into<String>, result: impl Into<String>) -> Self {
        Self::of(measure, Figure::Text(result.into()))
    }

    pub fn amount(measure: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::of(measure, Figure::Amount(value, unit.into()))
    }

    /// Either side may be a difference of two measurements, which noise can push to zero or below.
    /// The ratio is then infinite if that is `below`, and otherwise meets no target.
    pub fn ratio(measure: impl Into<String>, above: f64, below: f64) -> Self {
        let ratio = if above > 0.0 { above / below.max(0.0) } else { f64::NAN };
        Self::of(measure, Figure::Ratio(ratio))
    }

    pub fn target(self, text: &'static str) -> Self {
        Self { target: Target::Text(text), ..self }
    }

    pub fn at_most(self, ratio: f64) -> Self {
        Self { target: Target::RatioAtMost(ratio), ..self }
    }

    pub fn at_least(self, ratio: f64) -> Self {
        Self { target: Target::RatioAtLeast(ratio), ..self }
    }

    pub fn under(self, amount: f64, unit: &'static str) -> Self {
        Self { target: Target::Under(amount, unit), ..self }
    }
}

pub fn number(rows: &[Row], measure: &str) -> Result<f64> {
    let row = rows.iter().find(|row| row.measure == measure);
    row.and_then(|row| row.figure.number()).with_context(|| format!("no figure for {measure}"))
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn print_conditions(quick: bool) {
    let cores = available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { "**Debug**" } else { "Release" };
    let caveat = if quick { " **A quick run: too few samples to quote.**" } else { "" };
    println!("{build} build on {cores} cores, shared by the services and the load.{caveat}\n");
}

pub fn print_head(quick: bool) {
    print_conditions(quick);
    println!("| Workload | Measure | Result | Target |\n|---|---|---:|---|");
}

pub fn print_rows(workload: &str, rows: &[Row]) {
    for Row { measure, figure, target } in rows {
        println!("| {workload} | {measure} | {figure} | {target} |");
    }
}
