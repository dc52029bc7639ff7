//! `finding.json`.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Finding, Workaround};
use crate::compare::Symptom;

/// The format that is written, and the newest that is read.
pub(super) const VERSION: u64 = 1;

/// A finding as `--json` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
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
}

impl Entry {
    pub(super) fn new(finding: &Finding, dir: &Path) -> Self {
        Self {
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
    rank: u32,
    observation: &'a p2pfuzz_schedule::Observation,
    environment: &'a p2pfuzz_schedule::Environment,
    p2pfuzz: &'a str,
}

pub(super) fn render(finding: &Finding, dir: &Path) -> String {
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
        rank: finding.failure.rank,
        observation: &finding.failure.observation,
        environment: &finding.environment,
        p2pfuzz: env!("CARGO_PKG_VERSION"),
    };
    serde_json::to_string_pretty(&file).expect("every key is a string") + "\n"
}

fn workaround(way: &Workaround) -> Value {
    let settings = Value::from_iter(way.switch.0.iter().cloned());
    json!({
        "description": way.description,
        "schedule": way.schedule.to_string(),
        "settings": settings,
        "runs": way.runs,
    })
}
