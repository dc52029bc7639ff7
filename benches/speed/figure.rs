//! The results, as rows of a Markdown table.

use std::fmt::{self, Display};

/// A measured amount.
#[derive(Clone, Copy)]
pub struct Amount(pub f64, pub &'static str);

/// What a figure should be. Missing it is reported, and is no error: machines differ.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn print_heading() {
    println!("| Figure | Measured | Baseline | Ratio | Target |\n|---|---|---|---|---|");
}

/// A figure whose target is in its own unit.
pub fn alone(what: &str, measured: Amount, target: Target) {
    println!("| {what} | {measured} | | | {} |", target.judge(measured.0, measured.1));
}

/// A figure whose target is a multiple of its baseline.
pub fn beside(what: &str, measured: Amount, baseline: Amount, target: Target) {
    let ratio = measured.0 / baseline.0;
    println!(
        "| {what} | {measured} | {baseline} | {ratio:.2} | {} |",
        target.judge(ratio, "times")
    );
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Target {
    fn judge(self, value: f64, unit: &str) -> String {
        let (side, bound, is_met) = match self {
            Self::AtLeast(least) => ("least", least, value >= least),
            Self::AtMost(most) => ("most", most, value <= most),
            Self::None => return String::new(),
        };
        format!("at {side} {bound} {unit}: {}", if is_met { "met" } else { "**missed**" })
    }
}

impl Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(value, unit) = *self;
        write!(f, "{value:.*} {unit}", usize::from(value < 100.0))
    }
}
