//! Medians and their spread, with no assumption about the distribution.

use std::fmt;

/// The value below which `share` of the values lie.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let sorted = sorted(values);
    let position = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// A median and its 95% interval. Up to eight values, that is their whole range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Self {
        // How many values fall below the true median is binomial, and this is its lower bound.
        let count = values.len() as f64;
        let rank = ((count + 1.0 - 1.96 * count.sqrt()) / 2.0).floor().max(1.0) as usize;
        let sorted = sorted(values);
        Self { low: sorted[rank - 1], median: median(values), high: sorted[values.len() - rank] }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, low, high] = [self.median, self.low, self.high].map(figure);
        out.pad(&if low == high { median } else { format!("{median} [{low}, {high}]") })
    }
}

/// A number with as many decimals as its size deserves.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        2.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        for (count, low, high) in [(1, 1.0, 1.0), (6, 1.0, 6.0), (10, 2.0, 9.0), (30, 10.0, 21.0)] {
            let values: Vec<_> = (1..=count).rev().map(f64::from).collect();
            let median = f64::from(count + 1) / 2.0;
            assert_eq!(Estimate::of(&values), Estimate { low, median, high });
        }
    }
}
