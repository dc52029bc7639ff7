//! The unit of a qualification: one thing tried, and how it went.

use std::fmt;
use std::time::Duration;

use anstyle::AnsiColor;
use p2pfuzz_schedule::printable;
use serde::{Deserialize, Serialize};

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// What it was.
    pub name: String,
    /// How it went.
    pub status: Status,
    /// What was seen, or why nothing was. Lines after the first give details or a remedy.
    pub detail: String,
    /// How long it took.
    pub seconds: f64,
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It was tried, and nothing was wrong.
    Passed,
    /// The box did something wrong.
    Failed,
    /// The box did something wrong that an earlier finding already shows.
    Known,
    /// It doesn't apply to this box.
    Skipped,
    /// It applies, but could not be carried out.
    Unfinished,
    /// A rank hung or died once, and not again. That is no evidence against the box.
    Unconfirmed,
}

impl Check {
    /// A check with no time recorded.
    pub fn new(name: impl Into<String>, status: Status, detail: impl ToString) -> Self {
        Self { name: name.into(), status, detail: detail.to_string(), seconds: 0.0 }
    }

    /// Records how long it took.
    #[must_use]
    pub fn took(self, time: Duration) -> Self {
        Self { seconds: time.as_secs_f64(), ..self }
    }
}

impl Status {
    /// Whether it neither clears the box nor fails it.
    pub(super) fn is_inconclusive(self) -> bool {
        matches!(self, Self::Unfinished | Self::Unconfirmed)
    }

    fn word_and_colour(self) -> (&'static str, AnsiColor) {
        match self {
            Self::Passed => ("passed", AnsiColor::Green),
            Self::Failed => ("FAILED", AnsiColor::BrightRed),
            Self::Known => ("known", AnsiColor::Yellow),
            Self::Skipped => ("skipped", AnsiColor::Yellow),
            Self::Unfinished => ("unfinished", AnsiColor::Yellow),
            Self::Unconfirmed => ("unconfirmed", AnsiColor::Yellow),
        }
    }
}

/// A row of a table, in colour.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_row(f, self.status.word_and_colour(), &self.name, &self.detail)
    }
}

pub(super) fn write_row(
    f: &mut fmt::Formatter<'_>,
    (word, colour): (&str, AnsiColor),
    name: &str,
    detail: &str,
) -> fmt::Result {
    let style = colour.on_default();
    let lines: Vec<_> = detail.lines().map(printable).collect();
    writeln!(f, "  {style}{word:11}{style:#} {name}: {}", lines.join("\n                "))
}
