//! Runs an earlier finding again, often enough to say whether it still fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fmt};

use p2pfuzz_schedule::{BackendError, Invalid, Patience, Plan, Schedule, Switch};
use serde::Serialize;

use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Known;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::require_ok;
use crate::words::count;

/// The chance that a defect which is still there passes all its runs.
const RISK: f64 = 0.001;
/// Some failures need cold communicators, so the runs are spread over launches.
const LEAST_LAUNCHES: u32 = 3;
const MOST_LAUNCHES: u32 = 10;
/// A rate changes with the machine, so each launch goes on for as long as that is cheap.
const SPARE_RUNS: u32 = 100;
const SPARE_TIME: Duration = Duration::from_millis(300);

/// What a backend made of a finding's minimal schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "result")]
#[allow(missing_docs)]
pub enum Replay {
    /// It failed the same way, on the last of these runs.
    Reproduced { runs: u32 },
    /// It passed as many runs as its measured rate calls for.
    NotReproduced { runs: u32 },
    /// It failed in another way, which may be another defect.
    FailedOtherwise { symptom: Symptom },
    /// It was run, but that settled nothing.
    Inconclusive { reason: String },
    /// It couldn't be run.
    Skipped { reason: String },
}

impl Replay {
    /// Runs `known` on fresh launches until it fails, or its runs have taken `time`.
    pub fn of(known: &Known, runner: &mut Runner, time: Duration, interrupt: &AtomicBool) -> Self {
        let usual_patience = std::mem::replace(&mut runner.patience, Patience::Long);
        let mut attempt = || {
            let first = provoke(known, runner, time, interrupt)?;
            let (Self::Reproduced { runs }, true) = (&first, known.symptom.is_stop()) else {
                return Ok(first);
            };
            // A hang or a death has to come back. It has outlasted the long deadline already.
            runner.patience = Patience::Normal;
            Ok(match provoke(known, runner, time, interrupt)? {
                Self::Reproduced { runs: more } => Self::Reproduced { runs: runs + more },
                _ => Self::Inconclusive { reason: format!("one {}, and no second", known.symptom) },
            })
        };
        let replay = attempt().unwrap_or_else(|it: Error| Self::Skipped { reason: it.to_string() });
        runner.patience = usual_patience;
        runner.set_switch(&Switch::default());
        runner.restart();
        replay
    }

    /// Whether it fails the same way, if that was settled.
    pub fn fails(&self) -> Option<bool> {
        match self {
            Self::Reproduced { .. } => Some(true),
            Self::NotReproduced { .. } => Some(false),
            _ => None,
        }
    }
}

fn provoke(
    known: &Known,
    runner: &mut Runner,
    time: Duration,
    interrupt: &AtomicBool,
) -> Result<Replay, Error> {
    require_ok(&known.minimal, runner.profile())?;
    if let Some(exclusion) = runner.exclusion_of(&Plan::lower(&known.minimal)?)? {
        return Err(Invalid::new(&exclusion.reason).into());
    }
    set_variables(known, runner)?;
    runner.prepare(&known.minimal)?;
    let needed = runs_to_clear(known.failures, known.runs);
    let launches = needed.clamp(LEAST_LAUNCHES, MOST_LAUNCHES);
    let (mut runs, end) = (0, runner.run_time.saturating_add(time));
    for _ in 0..launches {
        runner.restart();
        let spare_end = runner.run_time + SPARE_TIME;
        for run in 1.. {
            if interrupt.load(Ordering::Relaxed) {
                return Err(BackendError::Interrupted.into());
            }
            runs += 1;
            if let Some(failure) = runner.run_with_retries(&known.minimal)? {
                return Ok(match Signature::new(known.symptom).looks_like(&failure) {
                    true => Replay::Reproduced { runs },
                    false => Replay::FailedOtherwise { symptom: failure.symptom },
                });
            }
            let is_spent = run >= SPARE_RUNS || runner.run_time > spare_end;
            if (is_spent && run >= needed.div_ceil(launches)) || runner.run_time > end {
                break;
            }
        }
    }
    if let Some(gap) = runner.plan.uncompared.first() {
        let reason = format!("no run failed, but nothing checked {}", gap.describe(&runner.plan));
        return Ok(Replay::Inconclusive { reason });
    }
    if runs >= needed {
        return Ok(Replay::NotReproduced { runs });
    }
    let reason = format!("time ran out after {runs} of the {needed} runs that its rate calls for");
    Ok(Replay::Inconclusive { reason })
}

/// Gives later launches the variables of `known`. Anyone may have written its file, so only the
/// settings that the backend documents are taken from there.
pub(crate) fn set_variables(known: &Known, runner: &mut Runner) -> Result<(), Error> {
    if runner.capabilities().settings.is_empty() && !runner.capabilities().simulated {
        // A backend that isn't installed lists no settings or features. A launch says what is missing.
        runner.run(&Schedule::new(known.minimal.ranks.len() as u32))?;
        runner.restart();
    }
    let capabilities = runner.capabilities();
    let documented = |name: &str| capabilities.settings.iter().find(|it| it.name == name);
    let mut variables = known.settings.0.clone();
    variables.retain(|(name, value)| env::var(name).as_ref() != Ok(value));
    variables.retain(|(name, _)| !capabilities.simulated || documented(name).is_some());
    if let Some((name, value)) = variables.iter().find(|(name, _)| documented(name).is_none()) {
        let why = match env::var_os(name) {
            Some(_) => "you have set that variable otherwise",
            None => "a file may give only documented settings; set it yourself if you trust it",
        };
        return Err(Invalid::new(format!("it needs {name}={value}, but {why}")).into());
    }
    // No experiment took these away, so it may need them too.
    let inherited = known.found_under.0.iter().filter(|(name, value)| {
        documented(name).is_some_and(|setting| setting.values.contains(value))
            && known.settings.0.iter().all(|(needed, _)| needed != name)
    });
    variables.extend(inherited.cloned());
    runner.set_switch(&Switch(variables));
    Ok(())
}

/// How many passes in a row have a chance below [`RISK`], after `failures` in `runs`. By Laplace's
/// rule of succession, so a rate that was measured on few failures calls for more.
fn runs_to_clear(failures: u32, runs: u32) -> u32 {
    const UNMEASURED_RUNS: u32 = 100;
    const MOST: u32 = 10_000_000;
    // One that never came back was still seen once.
    let failures = f64::from(failures.max(1));
    let runs = f64::from(if runs == 0 { UNMEASURED_RUNS } else { runs }).max(failures);
    let mut chance = 1.0;
    let is_enough = |&passes: &u32| {
        chance *= 1.0 - (failures + 1.0) / (runs + f64::from(passes) + 1.0);
        chance <= RISK
    };
    (1..MOST).find(is_enough).unwrap_or(u32::MAX)
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reproduced { runs } => write!(f, "reproduced, on run {runs}"),
            Self::NotReproduced { runs } => write!(f, "not reproduced in {}", count(runs, "run")),
            Self::FailedOtherwise { symptom } => {
                write!(f, "not reproduced; it failed in another way ({symptom})")
            }
            Self::Inconclusive { reason } => write!(f, "inconclusive: {reason}"),
            Self::Skipped { reason } => write!(f, "skipped: {reason}"),
        }
    }
}
