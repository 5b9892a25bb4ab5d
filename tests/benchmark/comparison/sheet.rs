//! The figures of all rounds, and the tables that they end in.

use anyhow::{Context, Result};

use crate::report::{Figure, Row};

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Botferry,
    CeleryPrefork,
    CeleryThreads,
    Temporal,
    TemporalPlain,
}

impl Column {
    pub const ALL: [Self; 5] = [
        Self::Botferry,
        Self::CeleryPrefork,
        Self::CeleryThreads,
        Self::Temporal,
        Self::TemporalPlain,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Botferry => "Botferry",
            Self::CeleryPrefork => "Celery, prefork",
            Self::CeleryThreads => "Celery, threads",
            Self::Temporal => "Temporal",
            Self::TemporalPlain => "Temporal, plain",
        }
    }
}

#[derive(PartialEq)]
enum Place {
    Targets,
    Systems(Column),
    /// What only Botferry is measured for.
    Own,
}

/// One measure, with its figure from each round.
struct Series {
    place: Place,
    first: Row,
    numbers: Vec<f64>,
}

impl Series {
    fn sorted(&self) -> Vec<f64> {
        let mut numbers = self.numbers.clone();
        numbers.sort_by(f64::total_cmp);
        numbers
    }

    /// In the unit of the series.
    fn figure(&self, number: Option<&f64>) -> Figure {
        match (&self.first.figure, number) {
            (Figure::Amount(_, unit), Some(&number)) => Figure::Amount(number, unit.clone()),
            (Figure::Ratio(_), Some(&number)) => Figure::Ratio(number),
            (figure, _) => figure.clone(),
        }
    }

    fn median(&self) -> Figure {
        self.figure(self.sorted().get(self.numbers.len() / 2))
    }

    fn range(&self) -> String {
        let sorted = self.sorted();
        format!("{} to {}", self.figure(sorted.first()), self.figure(sorted.last()))
    }

    /// Met if it was in most rounds.
    fn verdict(&self) -> String {
        let rounds = self.numbers.len();
        match self.numbers.iter().filter(|number| self.first.target.admits(**number)).count() {
            0 => "**missed**".into(),
            met if met == rounds => "met".into(),
            met if 2 * met > rounds => format!("met in {met} of {rounds}"),
            met => format!("**missed** in {} of {rounds}", rounds - met),
        }
    }
}

#[derive(Default)]
pub struct Sheet(Vec<Series>);

impl Sheet {
    pub fn add(&mut self, column: Column, rows: Vec<Row>) {
        rows.into_iter().for_each(|row| self.put(Place::Systems(column), row));
    }

    pub fn add_own(&mut self, rows: Vec<Row>) {
        rows.into_iter().for_each(|row| self.put(Place::Own, row));
    }

    /// Adds the ratio of Botferry's latest figure to the peer's, with the target that `bound` sets.
    pub fn compare(&mut self, measure: &str, peer: Column, bound: fn(Row) -> Row) -> Result<()> {
        let latest = |column: Column| {
            let series = self.series(Place::Systems(column), measure);
            let number = series.and_then(|series| series.numbers.last().copied());
            number.with_context(|| format!("{} has no figure for {measure}", column.name()))
        };
        let (own, theirs) = (latest(Column::Botferry)?, latest(peer)?);
        let row = Row::ratio(format!("{measure} against {}", peer.name()), own, theirs);
        self.put(Place::Targets, bound(row));
        Ok(())
    }

    fn put(&mut self, place: Place, row: Row) {
        let place = if row.target.is_bound() { Place::Targets } else { place };
        let number = row.figure.number();
        let is_it =
            |series: &&mut Series| series.place == place && series.first.measure == row.measure;
        match self.0.iter_mut().find(is_it) {
            Some(series) => series.numbers.extend(number),
            None => self.0.push(Series { place, first: row, numbers: Vec::from_iter(number) }),
        }
    }

    fn series(&self, place: Place, measure: &str) -> Option<&Series> {
        self.0.iter().find(|series| series.place == place && series.first.measure == measure)
    }

    fn all_in(&self, place: Place) -> impl Iterator<Item = &Series> {
        self.0.iter().filter(move |series| series.place == place)
    }

    pub fn print(&self) {
        println!("| Botferry | Median | Range of the rounds | Target | Result |");
        println!("|---|---:|---:|---|---|");
        for series in self.all_in(Place::Targets) {
            let Row { measure, target, .. } = &series.first;
            let (median, range, verdict) = (series.median(), series.range(), series.verdict());
            println!("| {measure} | {median} | {range} | {target} | {verdict} |");
        }

        let mut measures = Vec::new();
        for series in self.0.iter().filter(|series| matches!(series.place, Place::Systems(_))) {
            if !measures.contains(&&series.first.measure) {
                measures.push(&series.first.measure);
            }
        }
        if !measures.is_empty() {
            println!("\n| Median of the rounds | {} |", Column::ALL.map(Column::name).join(" | "));
            println!("|---|{}", "---:|".repeat(Column::ALL.len()));
        }
        for measure in measures {
            let cells = Column::ALL.map(|column| {
                let series = self.series(Place::Systems(column), measure);
                series.map(|series| series.median().to_string()).unwrap_or_default()
            });
            println!("| {measure} | {} |", cells.join(" | "));
        }

        if self.all_in(Place::Own).next().is_some() {
            println!("\n| Shipping and growth | Median | Range of the rounds |\n|---|---:|---:|");
        }
        for series in self.all_in(Place::Own) {
            println!("| {} | {} | {} |", series.first.measure, series.median(), series.range());
        }
    }
}
