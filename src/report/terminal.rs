//! The summary on the terminal.

use super::escape;
use crate::finding::{Finding, Saved};

/// The essentials of a saved finding. The last line is the next command to run.
pub fn summary(finding: &Finding, saved: &Saved) -> String {
    let minimal = saved.dir.join("minimal.p2p").to_string_lossy().into_owned();
    let words = ["p2pfuzz", "run", &minimal].map(String::from);
    format!(
        "{}: {}\n\n{}\nfailed {} of {} runs\nnext: {}\n",
        finding.failure.symptom,
        escape::line(&finding.failure.summary),
        finding.minimal,
        finding.failures,
        finding.runs,
        escape::command(words.iter().chain(&finding.target.arguments)),
    )
}
