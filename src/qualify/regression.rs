//! An earlier finding as a regression test: what its replay means, given its status.

use serde::Serialize;

use super::{Check, Status};
use crate::fuzz::campaign::{Recurrence, Summary};
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::{self, Finding, Known};
use crate::fuzz::replay::Replay;
use crate::output::finding::KnownError;
use crate::output::report::escape;
use crate::words::count;

/// What became of an earlier finding on one stack, as `--json` lists it.
#[derive(Clone, Debug, Serialize)]
pub struct Retest {
    id: String,
    status: finding::Status,
    /// Its folder or its snapshot.
    dir: String,
    symptom: Symptom,
    /// Whether it is marked as fixed, and has come back.
    pub regression: bool,
    still_fails: Option<bool>,
    /// How many failures of a campaign were put down to it.
    pub sightings: u64,
    /// What the replay showed.
    pub replay: Replay,
}

impl Retest {
    /// What `replay` means for `known`.
    pub fn new(known: &Known, replay: &Replay) -> Self {
        Self {
            id: known.id.clone(),
            status: known.status,
            dir: known.path.to_string_lossy().into(),
            symptom: known.symptom,
            regression: known.status == finding::Status::Fixed && replay.fails() == Some(true),
            still_fails: replay.fails(),
            sightings: 0,
            replay: replay.clone(),
        }
    }

    /// One for each of the earlier findings of a campaign.
    pub fn of_campaign(known: &[Known], summary: &Summary) -> Vec<Self> {
        let found: Vec<_> =
            summary.findings.iter().filter(|it| it.is_evidence()).map(Finding::id).collect();
        let retest = |(known, recurrence): (&Known, &Recurrence)| {
            let mut retest = Self::new(known, &recurrence.replay);
            retest.regression |=
                known.status == finding::Status::Fixed && found.contains(&known.id);
            Self { sightings: recurrence.sightings, ..retest }
        };
        known.iter().zip(&summary.known).map(retest).collect()
    }

    /// Whether it is that of `known`.
    pub fn is_of(&self, known: &Known) -> bool {
        self.dir == known.path.to_string_lossy()
    }

    /// Whether it is open, and no longer fails.
    pub fn seems_fixed(&self) -> bool {
        self.status == finding::Status::Open && self.replay.fails() == Some(false)
    }

    /// A check that is named by its path. It gets `unsettled` if the replay gave no answer.
    pub fn check(&self, unsettled: Status) -> Check {
        let (status, detail) = match &self.replay {
            Replay::Reproduced { .. } if self.regression => {
                (Status::Failed, "regression: it is marked as fixed, and fails again".into())
            }
            _ if self.regression => {
                (Status::Failed, "regression: it is marked as fixed, and was found again".into())
            }
            Replay::Reproduced { .. } => (Status::Known, "still fails".into()),
            Replay::NotReproduced { runs } => {
                let fate = if self.seems_fixed() { "no longer fails" } else { "is still fixed" };
                (Status::Passed, format!("{fate}: passed {}", count(runs, "run")))
            }
            Replay::Skipped { reason } => (unsettled, format!("could not be run: {reason}")),
            other => (unsettled, other.to_string()),
        };
        Check::new(escape::line(&self.dir), status, detail)
    }
}

impl From<&KnownError> for Check {
    fn from(error: &KnownError) -> Self {
        let detail = format!("damaged: {}", error.reason);
        Self::new(escape::path(&error.path), Status::Unfinished, detail)
    }
}
