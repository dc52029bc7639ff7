//! Runs a finding again on another layer.

use std::fmt;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{Backend, Patience, Plan};
use p2pfuzz_sim::check::{Verdict, check};
use serde::Serialize;

use super::retry;
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Finding;
use crate::{Error, Runner};

/// Some failures need cold communicators, and others only show in one run of many.
const LAUNCHES: u32 = 3;
const RUNS_PER_LAUNCH: u32 = 100;
const TIME_PER_LAUNCH: Duration = Duration::from_secs(1);

/// What another backend made of a finding's minimal schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "result")]
#[allow(missing_docs)]
pub enum Replay {
    /// It failed the same way, on the last of these runs.
    Reproduced { runs: u32 },
    /// It passed. That doesn't clear the backend: it may take other timing or other memory.
    NotReproduced { runs: u32 },
    /// It failed in another way, which may be another defect.
    FailedOtherwise { symptom: Symptom },
    /// It wasn't run.
    Skipped { reason: String },
}

impl Replay {
    /// Runs `finding` on `backend` until it fails. If it can't be run, the replay is skipped.
    pub fn of(finding: &Finding, backend: &mut dyn Backend, patience: Patience) -> Self {
        attempt(finding, backend, patience)
            .unwrap_or_else(|error| Self::Skipped { reason: error.to_string() })
    }
}

fn attempt(
    finding: &Finding,
    backend: &mut dyn Backend,
    patience: Patience,
) -> Result<Replay, Error> {
    let mut runner = Runner::new(backend)?;
    runner.patience = patience;
    runner.set_switch(&finding.settings);
    let profile = runner.profile();
    let verdict = check(&Plan::lower(&finding.minimal)?, profile).verdict();
    if verdict != Verdict::Ok {
        return Err(Error::Unsound { profile, verdict });
    }
    let mut runs = 0;
    for _ in 0..LAUNCHES {
        runner.restart();
        let mut launched = None;
        for _ in 0..RUNS_PER_LAUNCH {
            runs += 1;
            if let Some(failure) = retry::run(&mut runner, &finding.minimal)? {
                let (old, symptom) = (&finding.failure, failure.symptom);
                let is_same = failure.could_be(old.symptom) || old.could_be(symptom);
                return Ok(if is_same {
                    Replay::Reproduced { runs }
                } else {
                    Replay::FailedOtherwise { symptom }
                });
            }
            if launched.get_or_insert_with(Instant::now).elapsed() > TIME_PER_LAUNCH {
                break;
            }
        }
    }
    Ok(Replay::NotReproduced { runs })
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reproduced { runs } => write!(f, "reproduced, on run {runs}"),
            Self::NotReproduced { runs } => write!(f, "not reproduced in {runs} runs"),
            Self::FailedOtherwise { symptom } => {
                write!(f, "not reproduced; it failed in another way ({symptom})")
            }
            Self::Skipped { reason } => write!(f, "skipped: {reason}"),
        }
    }
}
