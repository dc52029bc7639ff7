//! What went wrong in one run.

use std::fmt;

use p2pfuzz_schedule::plan::{OpId, StepId};
use p2pfuzz_schedule::{Observation, Rank};
use serde::{Deserialize, Serialize};

/// How a failure looks from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Symptom {
    /// A receive left its buffer as it was.
    Untouched,
    /// Zeros came instead of the data.
    Zeros,
    /// Bytes from nowhere came instead of the data.
    Garbage,
    /// One bit changed.
    Bitflip,
    /// The start of a message came and its end didn't.
    Truncated,
    /// Bytes beyond a receive changed.
    Overrun,
    /// The content of another message or another write came.
    WrongMessage,
    /// The right data came, after the receive was reported done.
    Late,
    /// A reduction computed other values.
    WrongResult,
    /// Some rank never finished.
    Hang,
    /// A rank died.
    Crash,
    /// The library returned an error.
    Error,
}

impl Symptom {
    /// Its name in reports and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Untouched => "untouched",
            Self::Zeros => "zeros",
            Self::Garbage => "garbage",
            Self::Bitflip => "bitflip",
            Self::Truncated => "truncated",
            Self::Overrun => "overrun",
            Self::WrongMessage => "wrong-message",
            Self::Late => "late",
            Self::WrongResult => "wrong-result",
            Self::Hang => "hang",
            Self::Crash => "crash",
            Self::Error => "error",
        }
    }

    /// Whether some rank didn't finish, as opposed to data being wrong.
    pub fn is_stop(self) -> bool {
        matches!(self, Self::Hang | Self::Crash | Self::Error)
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A classified observation. Its ids belong to the plan that was run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// How it looks.
    pub symptom: Symptom,
    /// Other symptoms that would have looked the same: a channel's previous message, delivered
    /// again into the buffer that still holds it, leaves that buffer as it was.
    pub alternatives: Vec<Symptom>,
    /// The rank that failed first.
    pub rank: Rank,
    /// The wrong read, or the step that the rank had reached.
    pub step: Option<StepId>,
    /// The receives of the messages that may be at fault, likeliest first. Wrong data usually
    /// names one; a hang or a crash names those that were unfinished.
    pub suspects: Vec<OpId>,
    /// Which of the observation's diffs the symptom was told from.
    pub diff: Option<usize>,
    /// One sentence on what happened, in the schedule's own names. It may hold a library's words.
    pub summary: String,
    /// All that the backend saw.
    pub observation: Observation,
    /// The id of the plan's first write in that run, which the observed bytes depend on.
    pub first_write: u32,
}

impl Failure {
    /// Whether `symptom` is its own or one of the alternatives.
    pub fn could_be(&self, symptom: Symptom) -> bool {
        self.symptom == symptom || self.alternatives.contains(&symptom)
    }
}
