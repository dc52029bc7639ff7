//! A failure that has been shrunk, confirmed and explained.

use std::path::PathBuf;

use p2pfuzz_schedule::{Environment, Schedule, Switch};
use p2pfuzz_sim::Profile;

use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::identity;
pub use crate::fuzz::identity::Status;

/// One defect of a backend, with all that was learned about it.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What it was found on.
    pub target: Target,
    /// The promises that the backend was held to.
    pub profile: &'static Profile,
    /// The smallest schedule that fails.
    pub minimal: Schedule,
    /// How `minimal` failed, with its writes numbered from 1.
    pub failure: Failure,
    /// The schedule that failed first, after any earlier ones that its failure needed.
    pub original: Schedule,
    /// How many schedules the campaign had run.
    pub found_after: u64,
    /// How many backend runs the shrinking took.
    pub shrink_runs: u64,
    /// How many of the `runs` failed again. With 0, the finding is unconfirmed.
    pub failures: u32,
    /// How often `minimal` was run again, over a few fresh launches.
    pub runs: u32,
    /// How many later failures of the campaign had the same cause.
    pub duplicates: u64,
    /// What experiments on `minimal` showed.
    pub explanation: Explanation,
    /// The name of the catalogue entry that fails the same way on `minimal`.
    pub resembles: Option<&'static str>,
    /// What the backend ran on.
    pub environment: Environment,
    /// The variables that it needs on top of the user's. The campaign chose them.
    pub settings: Switch,
    /// The last lines that each rank printed when `minimal` failed, by rank.
    pub output: Vec<String>,
    /// Whether shrinking ran to its end. If time ran out, a smaller schedule may fail too.
    pub is_minimal: bool,
}

impl Finding {
    /// A failure that was seen once, and is not yet shrunk, confirmed or explained.
    pub fn new(
        target: Target,
        profile: &'static Profile,
        schedule: Schedule,
        failure: Failure,
    ) -> Self {
        Self {
            target,
            profile,
            minimal: schedule.clone(),
            failure,
            original: schedule,
            found_after: 1,
            shrink_runs: 0,
            failures: 0,
            runs: 0,
            duplicates: 0,
            explanation: Explanation::default(),
            resembles: None,
            environment: Environment::default(),
            settings: Switch::default(),
            output: Vec::new(),
            is_minimal: true,
        }
    }

    /// The name of its defect, which is the same on every run, box and release.
    pub fn id(&self) -> String {
        identity::id(&self.target.name, self.failure.symptom, &self.settings, &self.minimal)
    }

    /// Whether it failed again on a fresh launch.
    pub fn is_confirmed(&self) -> bool {
        self.failures > 0
    }

    /// Whether it counts against the backend. Wrong bytes do, even if they were seen only once. A
    /// hang or a death has to come back, since something outside the library may have caused it.
    pub fn is_evidence(&self) -> bool {
        self.is_confirmed() || !self.failure.symptom.is_stop()
    }

    /// How many runs should show the failure a few times.
    pub(crate) fn repeats_to_see_it(&self) -> u32 {
        const FAILURES_WANTED: u32 = 5;
        const UNCONFIRMED: u32 = 1000;
        match self.failures {
            0 => UNCONFIRMED,
            failures if failures >= self.runs => 1,
            failures => self.runs.div_ceil(failures).saturating_mul(FAILURES_WANTED),
        }
    }
}

/// A backend, as a report names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// Its name, such as `oneccl` or `torch:gloo`.
    pub name: String,
    /// The command-line words that choose it, from `--backend` on.
    pub arguments: Vec<String>,
    /// Whether it is the simulator, whose faults were injected.
    pub simulated: bool,
}

/// What a failure needs, and its workarounds.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// What it needs, in words: `batched`, `more than 4,096 bytes`.
    pub needs: Vec<String>,
    /// What it may also need, in the same words: their removal was not seen to pass or to fail.
    pub untested: Vec<String>,
    /// The same as conditions of the fault language, joined by commas.
    pub conditions: String,
    /// Each change that made it pass, the narrowest first.
    pub passes_when: Vec<Workaround>,
    /// Whether a fresh schedule, built from the conditions alone, failed too. If it passed, the
    /// failure needs something more. Nothing if that wasn't tried.
    pub conditions_suffice: Option<bool>,
    /// Whether time ran out before every experiment was made.
    pub is_cut_short: bool,
}

/// One change that made a failing schedule pass.
#[derive(Clone, Debug)]
pub struct Workaround {
    /// In words: `unbatched`, `send listed first`, `CCL_STRICT_ORDER=1`.
    pub description: String,
    /// The schedule that passed.
    pub schedule: Schedule,
    /// The variables that it passed with, if any.
    pub switch: Switch,
    /// How many runs it passed.
    pub runs: u32,
}

impl Workaround {
    /// A changed schedule that passed `runs` times, with no variables set.
    pub fn new(description: impl Into<String>, schedule: Schedule, runs: u32) -> Self {
        Self { description: description.into(), schedule, switch: Switch::default(), runs }
    }
}

/// What a later campaign needs of an earlier finding.
#[derive(Clone, Debug)]
pub struct Known {
    /// Its [`Finding::id`].
    pub id: String,
    /// Whether it is expected to fail.
    pub status: Status,
    /// Its folder, or its snapshot.
    pub path: PathBuf,
    /// How it looked.
    pub symptom: Symptom,
    /// What it needs, as conditions of the fault language. Empty if that wasn't recorded.
    pub conditions: String,
    /// The smallest schedule that failed.
    pub minimal: Schedule,
    /// The name of the backend that it was found on.
    pub backend: Option<String>,
    /// The words that chose that backend, from `--backend` on, less any that name a path or a program.
    pub arguments: Vec<String>,
    /// The name of the profile that the backend was held to.
    pub profile: Option<String>,
    /// How many of the `runs` failed again.
    pub failures: u32,
    /// How often it was run again. 0 if that wasn't recorded.
    pub runs: u32,
    /// How `minimal` failed, unless it has been edited since.
    pub failure: Option<Failure>,
    /// The variables that it needs on top of the user's.
    pub settings: Switch,
    /// The variables that its ranks had besides.
    pub found_under: Switch,
    /// Whether it was found on emulated GPUs.
    pub is_emulated: bool,
}
