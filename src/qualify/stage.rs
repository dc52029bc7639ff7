//! What each layer of a box did, and the verdict on them all.

use std::fmt;

use anstyle::{AnsiColor, Style};
use p2pfuzz_schedule::Environment;
use serde::Serialize;

use super::{Check, Retest, Status};
use crate::fuzz::generate::Coverage;
use crate::output::report::escape;
use crate::words;

pub(super) const EMULATED: &str = "the GPUs were emulated, and a real one may differ";

/// The results of one layer: one backend, over one transport.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stage {
    /// The layer, such as `Level Zero` or `torch:xccl over mpi`.
    pub name: String,
    /// Each test, and each finding of the campaign.
    pub checks: Vec<Check>,
    /// What became of each earlier finding.
    pub known: Vec<Retest>,
    /// How many schedules its campaign ran.
    pub schedules: u64,
    /// The messages in them.
    pub messages: u64,
    /// What they ran without its bytes being checked.
    pub uncompared: Vec<String>,
    /// What those messages were like, if it had a campaign.
    pub coverage: Option<Coverage>,
    /// What its ranks ran on.
    pub environment: Environment,
    /// Whether its GPUs were emulated.
    pub emulated: bool,
    /// What its campaign had to work around or leave out.
    pub notes: Vec<String>,
}

/// Whether a box can be trusted, as far as it was tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every check that applies was carried out, and none failed in a new way.
    Passed,
    /// Some check failed.
    Failed,
    /// None failed, but some could not be carried out, or are unconfirmed.
    Incomplete,
}

impl Stage {
    /// A stage with no checks yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether some check ended that way.
    pub fn has(&self, status: Status) -> bool {
        self.checks.iter().any(|check| check.status == status)
    }

    /// What its campaign covered, and its notes.
    pub(super) fn campaign_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(coverage) = &self.coverage {
            let schedules = words::count(self.schedules, "schedule");
            let messages = words::count(self.messages, "message");
            lines.push(format!("ran {schedules} with {messages}"));
            lines.extend(coverage.to_string().lines().map(String::from));
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {}", escape::line(note))));
        lines
    }
}

impl Verdict {
    /// The verdict on the box that went through `stages`.
    pub fn of(stages: &[Stage]) -> Self {
        let mut checks = stages.iter().flat_map(|stage| &stage.checks);
        let ran_nothing = stages.iter().all(|stage| stage.schedules == 0);
        if stages.iter().any(|stage| stage.has(Status::Failed)) {
            Self::Failed
        } else if ran_nothing || checks.any(|check| check.status.is_inconclusive()) {
            Self::Incomplete
        } else {
            Self::Passed
        }
    }
}

/// A heading and a table, in colour.
impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bold = Style::new().bold();
        let emulated = if self.emulated { ", on emulated GPUs" } else { "" };
        writeln!(f, "{bold}{}{bold:#}{emulated}", self.name)?;
        self.checks.iter().try_for_each(|check| check.fmt(f))?;
        self.campaign_lines().iter().try_for_each(|line| writeln!(f, "  {line}"))
    }
}

/// One word, in colour.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, colour) = match self {
            Self::Passed => ("passed", AnsiColor::Green),
            Self::Failed => ("FAILED", AnsiColor::BrightRed),
            Self::Incomplete => ("incomplete", AnsiColor::Yellow),
        };
        let style = colour.on_default().bold();
        write!(f, "{style}{word}{style:#}")
    }
}
