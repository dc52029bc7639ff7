//! The comments at the top of a recorded file, which say where it falls short of the program.
//!
//! Verdicts are qualified by these alone, so `check` on the file says what `record` said.

use std::collections::BTreeSet;
use std::fmt;

use p2pfuzz_schedule::{Rank, printable};

use super::Recording;
use super::notes::Effect;

const FIRST_LINE: &str = "# Recorded by p2pfuzz.";
const TEST: &str = "# test: ";
const NOTE: &str = "# note: ";
const CUT: &str = "# cut off: ";

/// What a file's heading says.
#[derive(Debug, Default)]
pub(crate) struct Heading<'a> {
    /// The pytest test that it was recorded in.
    pub test: Option<&'a str>,
    /// The notes on what could change a verdict.
    pub gaps: Vec<Gap<'a>>,
    /// The ranks whose lists may have had more to them.
    pub cut_off: BTreeSet<Rank>,
}

/// Something that the schedule leaves out.
#[derive(Debug)]
pub(crate) struct Gap<'a> {
    pub message: &'a str,
    /// The user's `FILE:LINE`.
    pub at: Option<&'a str>,
    pub effect: Effect,
}

impl<'a> Heading<'a> {
    /// Nothing unless `record` wrote `text`.
    pub fn of(text: &'a str) -> Option<Self> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut comments = lines.take_while(|line| line.starts_with('#'));
        comments.find(|&line| line == FIRST_LINE)?;
        let mut heading = Self::default();
        for line in comments {
            if let Some(test) = line.strip_prefix(TEST) {
                heading.test = Some(test);
            } else if let Some(note) = line.strip_prefix(NOTE) {
                heading.gaps.extend(Gap::of(note));
            } else if let Some(cut) = line.strip_prefix(CUT) {
                let rank = cut.split(' ').nth(1).and_then(|rank| rank.parse::<Rank>().ok());
                heading.cut_off.extend(rank);
            }
        }
        Some(heading)
    }

    /// Whether nothing that could change a verdict was left out or cut off.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && self.cut_off.is_empty()
    }
}

impl<'a> Gap<'a> {
    /// Reads a note as it displays. Nothing if it changes no verdict.
    fn of(note: &'a str) -> Option<Self> {
        let (before, message) = note.split_once(": ").unwrap_or(("", note));
        let at = before.rsplit_once(", rank").map(|(at, _ranks)| at);
        let effect = Effect::of(message);
        (effect != Effect::Harmless).then_some(Self { message, at, effect })
    }
}

pub(super) fn write(recording: &Recording, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    writeln!(f, "{FIRST_LINE}")?;
    if let Some(test) = recording.test() {
        writeln!(f, "{TEST}{}", printable(test))?;
    }
    for note in &recording.notes {
        writeln!(f, "{NOTE}{note}")?;
    }
    for cut in &recording.cuts {
        writeln!(f, "{CUT}{cut}")?;
    }
    if !recording.cuts.is_empty() {
        writeln!(f, "# Waits with no `@` are not the program's: they close the lists.")?;
    }
    Ok(())
}
