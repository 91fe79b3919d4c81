//! The figures of one measure, and how they stand to its targets.

use std::fmt;

use crate::statistics::{Estimate, figure, median, quantile};

/// Fewer samples than this have no 99th percentile to speak of.
const SAMPLES_FOR_P99: usize = 100;

pub struct Table {
    pub title: String,
    pub unit: &'static str,
    pub rows: Vec<Row>,
    shows_ratios: bool,
    pub targets: Vec<Target>,
}

pub struct Row {
    pub label: String,
    /// The median of each round.
    pub rounds: Vec<f64>,
    samples: Vec<f64>,
}

pub struct Target {
    what: String,
    measured: Estimate,
    bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl Table {
    pub fn new(title: impl Into<String>, unit: &'static str) -> Self {
        Self {
            title: title.into(),
            unit,
            rows: Vec::new(),
            shows_ratios: true,
            targets: Vec::new(),
        }
    }

    /// For rows whose ratio would mean nothing.
    pub fn unrelated(self) -> Self {
        Self { shows_ratios: false, ..self }
    }

    /// Gives each subject a turn in each round, so that the machine's moods fall on all alike.
    pub fn interleave<S: fmt::Display>(
        mut self,
        rounds: u32,
        subjects: &mut [S],
        mut turn: impl FnMut(&mut S) -> Vec<f64>,
    ) -> Self {
        let count = subjects.len();
        self.rows = subjects.iter().map(|subject| Row::new(subject.to_string())).collect();
        for round in 0..rounds as usize {
            // Rotated, and every other time reversed, so that nobody always follows the same one.
            let mut order: Vec<_> = (0..count).map(|place| (place + round / 2) % count).collect();
            if round % 2 == 1 {
                order.reverse();
            }
            for index in order {
                self.rows[index].add_round(turn(&mut subjects[index]));
            }
        }
        self
    }

    /// Adds a row that was measured once.
    pub fn add(&mut self, label: impl fmt::Display, value: f64) {
        self.add_samples(label, vec![value]);
    }

    /// Adds a row of one round.
    pub fn add_samples(&mut self, label: impl fmt::Display, samples: Vec<f64>) {
        let mut row = Row::new(label.to_string());
        row.add_round(samples);
        self.rows.push(row);
    }

    /// Holds `value` of the named rows, taken round by round, to `bound`. Does nothing if one of
    /// them was not measured.
    pub fn target<const N: usize>(
        &mut self,
        what: impl Into<String>,
        labels: [&dyn fmt::Display; N],
        value: impl Fn([f64; N]) -> f64,
        bound: Bound,
    ) {
        let row =
            |label: &&dyn fmt::Display| self.rows.iter().find(|row| row.label == label.to_string());
        let Some(rows) = labels.iter().map(row).collect::<Option<Vec<_>>>() else { return };
        let in_round = |round: usize| value(std::array::from_fn(|at| rows[at].rounds[round]));
        let values: Vec<_> = (0..rows[0].rounds.len()).map(in_round).collect();
        self.targets.push(Target { what: what.into(), measured: Estimate::of(&values), bound });
    }

    pub fn ratio_target(&mut self, of: &dyn fmt::Display, to: &dyn fmt::Display, bound: Bound) {
        self.target(format!("{of} / {to}"), [of, to], |[of, to]| of / to, bound);
    }

    /// The row's ratio to the first, taken round by round.
    fn ratio(&self, row: &Row) -> Estimate {
        let pairs = row.rounds.iter().zip(&self.rows[0].rounds);
        Estimate::of(&pairs.map(|(of, to)| of / to).collect::<Vec<_>>())
    }
}

impl Row {
    fn new(label: String) -> Self {
        Self { label, rounds: Vec::new(), samples: Vec::new() }
    }

    fn add_round(&mut self, samples: Vec<f64>) {
        self.rounds.push(median(&samples));
        self.samples.extend(samples);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("{} ({})", self.title, self.unit);
        let ratios = if self.shows_ratios { "  ratio to the first" } else { "" };
        write!(out, "{title:48} {:28} {:>8}{ratios}", "median", "p99")?;
        for row in &self.rows {
            let has_tail = row.samples.len() >= SAMPLES_FOR_P99;
            let p99 = if has_tail { figure(quantile(&row.samples, 0.99)) } else { "-".into() };
            write!(out, "\n  {:46} {:28} {p99:>8}", row.label, Estimate::of(&row.rounds))?;
            if self.shows_ratios {
                write!(out, "  {}", self.ratio(row))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Estimate { low, high, .. } = self.measured;
        let (words, limit, met, missed) = match self.bound {
            Bound::AtMost(limit) => ("at most", limit, high <= limit, low > limit),
            Bound::AtLeast(limit) => ("at least", limit, low >= limit, high < limit),
        };
        let verdict = match (met, missed) {
            (true, _) => "met",
            (_, true) => "MISSED",
            _ => "within the noise",
        };
        write!(out, "{} is {}, {words} {limit}: {verdict}", self.what, self.measured)
    }
}
