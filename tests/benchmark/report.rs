//! Samples, and the table that they end in.

use std::thread::available_parallelism;
use std::time::Duration;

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

pub struct Row {
    measure: String,
    result: String,
    target: &'static str,
}

impl Row {
    pub fn new(measure: impl Into<String>, result: impl Into<String>) -> Self {
        Self { measure: measure.into(), result: result.into(), target: "" }
    }

    pub fn amount(measure: impl Into<String>, value: f64, unit: &str) -> Self {
        Self::new(measure, format!("{} {unit}", rounded(value)))
    }

    /// Either side may be a difference of two measurements, which noise can push to zero or below.
    pub fn ratio(measure: impl Into<String>, above: f64, below: f64) -> Self {
        if above > 0.0 && below > 0.0 {
            Self::new(measure, format!("{}x", rounded(above / below)))
        } else {
            Self::new(measure, "lost in noise")
        }
    }

    pub fn target(self, target: &'static str) -> Self {
        Self { target, ..self }
    }
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn print_head(quick: bool) {
    let cores = available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { "**Debug**" } else { "Release" };
    let caveat = if quick { " **A quick run: too few samples to quote.**" } else { "" };
    println!("{build} build on {cores} cores, shared by the services and the load.{caveat}\n");
    println!("| Workload | Measure | Result | Target |\n|---|---|---:|---|");
}

pub fn print_rows(workload: &str, rows: &[Row]) {
    for Row { measure, result, target } in rows {
        println!("| {workload} | {measure} | {result} | {target} |");
    }
}
