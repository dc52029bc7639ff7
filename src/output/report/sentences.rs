//! What the reports and the terminal both say.

use super::escape;
use crate::finding::{Finding, Rate};
use crate::fuzz::compare::Symptom;
use crate::words::count;

pub(super) fn what_happens(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Untouched => "a receive completes and leaves its buffer untouched",
        Symptom::Zeros => "a receive delivers zeros",
        Symptom::Garbage => "a receive delivers garbage",
        Symptom::Bitflip => "a receive delivers its data with one bit flipped",
        Symptom::Truncated => "a message arrives truncated",
        Symptom::Overrun => "a receive overruns its buffer",
        Symptom::WrongMessage => "a receive delivers the wrong message",
        Symptom::Late => "a receive is reported done, and its data lands late",
        Symptom::Hang => "a valid schedule hangs",
        Symptom::Crash => "a valid schedule crashes a rank",
        Symptom::Error => "a valid schedule gets an error",
    }
}

pub(super) fn size(finding: &Finding) -> String {
    let minimal = &finding.minimal;
    format!("{}, {}", count(minimal.ranks.len(), "rank"), count(minimal.messages(), "message"))
}

/// As in `failed 3 of 5 runs`.
pub(super) fn failed(Rate { failures, runs }: Rate) -> String {
    format!("failed {} of {}", crate::words::thousands(failures), count(runs, "run"))
}

pub(super) fn rate_of(finding: &Finding) -> Rate {
    Rate { failures: finding.failures, runs: finding.runs }
}

/// The command that runs the minimal schedule at `path` often enough to see it fail.
pub(super) fn replay_command(finding: &Finding, path: &str) -> String {
    let repeats = finding.repeats_to_see_it();
    let repeat = if repeats > 1 { format!(" --repeat {repeats}") } else { String::new() };
    let (path, backend) = (escape::path_word(path), escape::command(&finding.target.arguments));
    format!("p2pfuzz run {path} {backend}{repeat}")
}
