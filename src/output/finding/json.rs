//! `finding.json`.

use std::collections::BTreeMap;
use std::path::Path;

use p2pfuzz_schedule::plan::{OpId, StepId};
use p2pfuzz_schedule::{Environment, Observation, Rank};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Finding, Trial, Workaround};
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::finding::Status;
use crate::output::report::{caveats, last_output};

/// The format that is written, and the newest that is read.
pub(super) const VERSION: u64 = 1;

/// A finding as `--json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    /// The name of its defect.
    pub id: String,
    /// A new finding is open.
    pub status: Status,
    /// How it looks.
    pub symptom: Symptom,
    /// Its folder.
    pub dir: String,
    /// The minimal schedule's ranks.
    pub ranks: usize,
    /// The minimal schedule's messages.
    pub messages: usize,
    /// How many schedules the campaign had run.
    pub found_after: u64,
    /// How many backend runs the shrinking took.
    pub shrink_runs: u64,
    /// How many of the `runs` failed again.
    pub failures: u32,
    /// How often the minimal schedule was run again.
    pub runs: u32,
    /// Whether any of those runs failed.
    pub confirmed: bool,
    /// What it needs, in words.
    pub needs: Vec<String>,
    /// The catalogue entry that fails the same way.
    pub resembles: Option<&'static str>,
    /// What it may also need, in words.
    pub untested: Vec<String>,
    /// The variables that it needs on top of the user's.
    pub settings: BTreeMap<String, String>,
    /// Whether a fresh schedule, built from its conditions alone, failed too, if that was tried.
    pub conditions_suffice: Option<bool>,
    /// Whether shrinking ran to its end.
    pub fully_shrunk: bool,
    /// Whether every experiment was made.
    pub fully_explained: bool,
    /// Whether its GPUs were emulated.
    pub emulated: bool,
    /// What a reader must know before believing it, in sentences.
    pub caveats: Vec<String>,
}

impl Entry {
    pub(super) fn new(finding: &Finding, dir: &Path) -> Self {
        Self {
            id: finding.id(),
            status: Status::Open,
            symptom: finding.failure.symptom,
            dir: dir.to_string_lossy().into(),
            ranks: finding.minimal.ranks.len(),
            messages: finding.minimal.messages(),
            found_after: finding.found_after,
            shrink_runs: finding.shrink_runs,
            failures: finding.failures,
            runs: finding.runs,
            confirmed: finding.is_confirmed(),
            needs: finding.explanation.needs.clone(),
            resembles: finding.resembles,
            untested: finding.explanation.untested.clone(),
            settings: finding.settings.0.iter().cloned().collect(),
            conditions_suffice: finding.explanation.conditions_suffice,
            fully_shrunk: finding.is_minimal,
            fully_explained: !finding.explanation.is_cut_short,
            emulated: finding.environment.is_emulated(),
            caveats: caveats::of(finding),
        }
    }
}

#[derive(Serialize)]
struct File<'a> {
    version: u64,
    #[serde(flatten)]
    entry: Entry,
    summary: &'a str,
    backend: &'a str,
    arguments: &'a [String],
    profile: &'a str,
    injected: bool,
    duplicates: u64,
    conditions: &'a str,
    passes_when: Vec<Value>,
    minimal: String,
    output: Vec<String>,
    reproducer: Reproducer<'a>,
    environment: &'a Environment,
    evidence: Evidence,
    p2pfuzz: &'a str,
}

#[derive(Serialize)]
struct Reproducer<'a> {
    file: &'a str,
    #[serde(flatten)]
    trial: &'a Trial,
}

/// The rest of a [`Failure`]. Its ids are those of the minimal schedule's plan.
#[derive(Serialize, Deserialize)]
pub(super) struct Evidence {
    alternatives: Vec<Symptom>,
    rank: Rank,
    step: Option<StepId>,
    suspects: Vec<OpId>,
    diff: Option<usize>,
    first_write: u32,
    observation: Observation,
}

impl Evidence {
    fn of(failure: &Failure) -> Self {
        let Failure { alternatives, rank, step, suspects, diff, first_write, observation, .. } =
            failure.clone();
        Self { alternatives, rank, step, suspects, diff, first_write, observation }
    }

    pub fn into_failure(self, symptom: Symptom, summary: String) -> Failure {
        let Self { alternatives, rank, step, suspects, diff, first_write, observation } = self;
        Failure {
            symptom,
            alternatives,
            rank,
            step,
            suspects,
            diff,
            summary,
            observation,
            first_write,
        }
    }
}

pub(super) fn render(finding: &Finding, dir: &Path, reproducer: &str, trial: &Trial) -> String {
    let file = File {
        version: VERSION,
        entry: Entry::new(finding, dir),
        summary: &finding.failure.summary,
        backend: &finding.target.name,
        arguments: &finding.target.arguments,
        profile: finding.profile.name,
        injected: finding.target.simulated,
        duplicates: finding.duplicates,
        conditions: &finding.explanation.conditions,
        passes_when: finding.explanation.passes_when.iter().map(workaround).collect(),
        minimal: finding.minimal.to_string(),
        output: finding.output.iter().map(|text| last_output(text)).collect(),
        reproducer: Reproducer { file: reproducer, trial },
        environment: &finding.environment,
        evidence: Evidence::of(&finding.failure),
        p2pfuzz: env!("CARGO_PKG_VERSION"),
    };
    serde_json::to_string_pretty(&file).expect("every key is a string") + "\n"
}

fn workaround(workaround: &Workaround) -> Value {
    let settings = Value::from_iter(workaround.switch.0.iter().cloned());
    json!({
        "description": workaround.description,
        "schedule": workaround.schedule.to_string(),
        "settings": settings,
        "runs": workaround.runs,
    })
}
