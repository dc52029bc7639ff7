//! The verdicts on a recording, and all that qualifies them.

use std::fmt;

use p2pfuzz_schedule::printable;
use p2pfuzz_sim::Profile;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::proof::{Hang, Proof};
use super::{Ending, Recording};
use crate::Document;
use crate::check::diagnose::Diagnosis;

/// The most notes, and the most cut-off ranks, that the text lists. The JSON has them all.
const LISTED: usize = 32;

/// What a recording proves. It displays as a report, and serializes as `check`'s JSON with more
/// keys.
pub struct Review<'a> {
    recording: &'a Recording,
    ending: Ending,
    document: &'a Document,
    diagnosis: Diagnosis<'a>,
    hangs: Vec<Hang>,
    /// Whether some op lacks a partner that may only have been cut off.
    has_loose_ends: bool,
}

impl<'a> Review<'a> {
    /// `document` must be the parsed text of `recording`.
    pub fn new(
        recording: &'a Recording,
        ending: Ending,
        document: &'a Document,
        profiles: &[&'static Profile],
    ) -> Self {
        let proof = Proof::new(recording, document);
        let (mut reports, mut has_loose_ends) = (Vec::new(), false);
        for &profile in profiles {
            if reports.iter().all(|&(checked, _)| checked != profile) {
                let (report, unproven) = proof.report(profile);
                reports.push((profile, report));
                has_loose_ends |= unproven > 0;
            }
        }
        let diagnosis = Diagnosis::of_reports(document, reports);
        Self { recording, ending, document, diagnosis, hangs: proof.hangs(), has_loose_ends }
    }

    /// Whether the command succeeded, with a schedule that is whole and has no problem.
    pub fn is_ok(&self) -> bool {
        self.diagnosis.is_ok() && self.ending.is_success() && !self.has_loose_ends
    }

    fn write_cut(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nThe trace is cut off:")?;
        list(f, "  ", &self.recording.cuts)?;
        for hang in &self.hangs {
            writeln!(f, "\nProven deadlock: {hang}")?;
        }
        if self.has_loose_ends {
            writeln!(
                f,
                "\nNot proven: some ops have no partner, but the ranks that owe one were cut off \
                 and could still have posted it.\nThey don't count below, though `check` on the \
                 file takes them at face value."
            )?;
        }
        writeln!(f, "\nWhat the trace proves, up to the cut:")
    }
}

impl fmt::Display for Review<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Document { name, plan, .. } = self.document;
        let (messages, ranks) =
            (counted(plan.messages(), "message"), counted(plan.ranks.len(), "rank"));
        let (ending, name) = (self.ending, printable(name));
        writeln!(f, "The command {ending}. Recorded {messages} on {ranks} in {name}.")?;
        list(f, "note: ", &self.recording.notes)?;
        if !self.recording.cuts.is_empty() {
            self.write_cut(f)?;
        }
        write!(f, "\n{}", self.diagnosis)
    }
}

impl Serialize for Review<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (ending, exit_code) = match self.ending {
            Ending::Exited(status) if status.success() => ("finished", status.code()),
            Ending::Exited(status) => ("failed", status.code()),
            Ending::TimedOut(_) => ("timeout", None),
            Ending::Interrupted => ("interrupted", None),
        };
        let object = json!({
            "version": 1,
            "file": self.document.name,
            "ranks": self.document.plan.ranks.len(),
            "messages": self.document.plan.messages(),
            "ending": ending,
            "exit_code": exit_code,
            "notes": self.recording.notes,
            "cut_off": self.recording.cuts,
            "cycles": self.hangs,
            "loose_ends": self.has_loose_ends,
            "results": self.diagnosis.results(),
        });
        object.serialize(serializer)
    }
}

fn list(f: &mut fmt::Formatter<'_>, prefix: &str, items: &[impl fmt::Display]) -> fmt::Result {
    items.iter().take(LISTED).try_for_each(|item| writeln!(f, "{prefix}{item}"))?;
    match items.len().saturating_sub(LISTED) {
        0 => Ok(()),
        more => writeln!(f, "{prefix}and {more} more, which the file's heading lists"),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
