//! The measures, their targets, and the table.

use std::fmt;

use itertools::Itertools;

use crate::site::System;

/// With fixed widths, as each row is printed when it is known.
const COLUMNS: [(&str, usize); 7] =
    [("Measure", 49), ("Berth", 20), ("Rival", 20), ("Best rival", 14), ("Lead", 6), ("Target", 8), ("Verdict", 7)];

#[derive(Clone, Copy, PartialEq)]
pub struct Measure {
    pub name: &'static str,
    /// More is better for a unit that ends in `/s`, and less for any other.
    pub unit: &'static str,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// So many times as good as the rival.
    Times(f64),
    /// Less than so many times as good as the rival, which is Berth with more to do.
    LeadBelow(f64),
    /// In the measure's unit.
    Below(f64),
}

pub type Samples = Vec<(Measure, Vec<f64>)>;

#[derive(Default)]
pub struct Results(Vec<(Measure, System, Vec<f64>)>);

/// The median, and the tenth and ninetieth percentiles.
#[derive(Clone, Copy)]
pub struct Summary {
    median: f64,
    low: f64,
    high: f64,
}

impl Summary {
    pub fn of(values: &[f64]) -> Summary {
        let sorted = values.iter().copied().sorted_by(f64::total_cmp).collect_vec();
        let quantile = |share: f64| {
            let rank = share * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        Summary { median: quantile(0.5), low: quantile(0.1), high: quantile(0.9) }
    }
}

impl Results {
    pub fn add(&mut self, system: System, samples: Samples) {
        for (measure, values) in samples {
            match self.0.iter_mut().find(|entry| (entry.0, entry.1) == (measure, system)) {
                Some(entry) => entry.2.extend(values),
                None => self.0.push((measure, system, values)),
            }
        }
    }

    fn row(&self, measure: Measure, berth: Summary) -> [String; 7] {
        let lead = |rival: &Summary| match measure.unit.ends_with("/s") {
            true => berth.median / rival.median,
            false => rival.median / berth.median,
        };
        let rivals = self.0.iter().filter(|entry| entry.0 == measure && entry.1 != System::Berth);
        let best =
            rivals.map(|entry| (entry.1, Summary::of(&entry.2))).min_by(|a, b| lead(&a.1).total_cmp(&lead(&b.1)));
        let ratio = best.map(|(_, rival)| lead(&rival));
        let (target, met) = match measure.target {
            Target::Times(times) => (format!("{times}x"), ratio.map(|ratio| ratio >= times)),
            Target::LeadBelow(times) => (format!("< {times}x"), ratio.map(|ratio| ratio < times)),
            Target::Below(limit) => (format!("< {limit}"), Some(berth.median < limit)),
        };
        [
            format!("{} ({})", measure.name, measure.unit),
            berth.to_string(),
            best.map(|(_, rival)| rival.to_string()).unwrap_or_default(),
            best.map(|(system, _)| system.to_string()).unwrap_or_default(),
            ratio.map(|ratio| format!("{}x", rounded(ratio))).unwrap_or_default(),
            target,
            met.map_or("", |met| if met { "met" } else { "MISSED" }).into(),
        ]
    }
}

pub fn heading() -> String {
    line(COLUMNS.map(|(title, _)| title.into())) + &line(COLUMNS.map(|(_, width)| "-".repeat(width)))
}

fn line(cells: [String; 7]) -> String {
    format!("| {} |\n", cells.iter().zip(COLUMNS).map(|(cell, (_, width))| format!("{cell:width$}")).join(" | "))
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut own = self.0.iter().filter(|entry| entry.1 == System::Berth);
        own.try_for_each(|(measure, _, values)| f.write_str(&line(self.row(*measure, Summary::of(values)))))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}, {}]", rounded(self.median), rounded(self.low), rounded(self.high))
    }
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}
