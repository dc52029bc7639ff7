//! Reads earlier findings back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use p2pfuzz_schedule::{Schedule, Switch, text};
use serde::Deserialize;
use serde_json::Value;

use super::json::{Evidence, VERSION};
use super::{JSON_FILE, MINIMAL_FILE};
use crate::Document;
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::{Known, Status};
use crate::fuzz::identity;
use crate::output::report::escape;

const JSON_BYTES_MAX: u64 = 256 << 20;
/// `hw-fuzz` gives each layer a folder, and people keep several campaigns side by side.
const SEARCH_DEPTH: u32 = 4;

/// Why an earlier finding couldn't be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the known finding {}: {reason}", escape::path(path))]
pub struct KnownError {
    path: PathBuf,
    reason: String,
}

fn fault(path: &Path, reason: impl ToString) -> KnownError {
    KnownError { path: path.into(), reason: escape::line(&reason.to_string()) }
}

#[derive(Deserialize)]
struct Stored {
    id: Option<String>,
    status: Option<Status>,
    symptom: String,
    conditions: Option<String>,
    fully_explained: Option<bool>,
    minimal: Option<String>,
    backend: Option<String>,
    arguments: Option<Vec<String>>,
    profile: Option<String>,
    failures: Option<u32>,
    runs: Option<u32>,
    summary: Option<String>,
    settings: Option<BTreeMap<String, String>>,
    emulated: Option<bool>,
    /// Only a picture needs it, so a fault in it spoils nothing else.
    #[serde(default)]
    evidence: Value,
}

/// Reads the finding in the folder `dir`. Its `minimal.p2p` counts, so it may be edited by hand.
pub fn load(dir: &Path) -> Result<Known, KnownError> {
    let (json, minimal) = (dir.join(JSON_FILE), dir.join(MINIMAL_FILE));
    let stored = read_stored(&json).map_err(|reason| fault(&json, reason))?;
    let symptom = Symptom::deserialize(Value::from(stored.symptom.trim().to_lowercase()))
        .map_err(|cause| fault(&json, format!("its symptom is an {cause}")))?;
    let minimal: Schedule = match &stored.minimal {
        Some(text) if !minimal.exists() => text.parse().map_err(|cause| fault(&json, cause))?,
        _ => Document::load(&minimal).map_err(|cause| fault(dir, cause))?.schedule,
    };
    let as_saved = stored.minimal.and_then(|text| text.parse::<Schedule>().ok());
    let evidence = Evidence::deserialize(stored.evidence).ok();
    let failure = (evidence.filter(|_| as_saved.is_some_and(|saved| saved == minimal)))
        .map(|evidence| evidence.into_failure(symptom, stored.summary.unwrap_or_default()));
    let settings = Vec::from_iter(stored.settings.unwrap_or_default());
    if let Some((name, _)) = settings.iter().find(|(name, value)| !is_variable(name, value)) {
        return Err(fault(&json, format!("its setting `{name}` is no environment variable")));
    }
    let settings = Switch(settings);
    let library = stored.backend.as_deref().unwrap_or("unknown");
    Ok(Known {
        id: stored.id.unwrap_or_else(|| identity::id(library, symptom, &settings, &minimal)),
        status: stored.status.unwrap_or_default(),
        failure,
        settings,
        is_emulated: stored.emulated.unwrap_or(false),
        dir: dir.into(),
        symptom,
        // Conditions that were cut short would claim messages that were never tested.
        conditions: stored
            .conditions
            .filter(|_| stored.fully_explained != Some(false))
            .unwrap_or_default(),
        minimal,
        backend: stored.backend,
        arguments: stored.arguments.unwrap_or_default(),
        profile: stored.profile,
        failures: stored.failures.unwrap_or(0),
        runs: stored.runs.unwrap_or(0),
    })
}

fn is_variable(name: &str, value: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
}

fn read_stored(path: &Path) -> Result<Stored, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(JSON_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > JSON_BYTES_MAX {
        return Err(format!("it is over the limit of {} MiB", JSON_BYTES_MAX >> 20).into());
    }
    let value: Value = serde_json::from_str(&text::decode(bytes)?)?;
    match value["version"].as_u64() {
        Some(newer) if newer > VERSION => {
            Err(format!("it has format version {newer}, which needs a newer p2pfuzz").into())
        }
        _ => Ok(Stored::deserialize(value)?),
    }
}

/// Reads every finding at or below `path`, in the order of their names. `path` may also be one
/// finding's `finding.json`.
pub fn load_all(path: &Path) -> Result<Vec<Known>, KnownError> {
    let dir = if path.ends_with(JSON_FILE) { path.parent().unwrap_or(path) } else { path };
    let mut found = Vec::new();
    search(dir, SEARCH_DEPTH, &mut found)?;
    Ok(found)
}

fn search(dir: &Path, depth: u32, found: &mut Vec<Known>) -> Result<(), KnownError> {
    if dir.join(JSON_FILE).exists() || dir.join(MINIMAL_FILE).exists() {
        found.push(load(dir)?);
        return Ok(());
    }
    let mut children = Vec::new();
    for entry in fs::read_dir(dir).map_err(|cause| fault(dir, cause))? {
        let entry = entry.map_err(|cause| fault(dir, cause))?;
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if depth > 0 && !hidden && entry.path().is_dir() {
            children.push(entry.path());
        }
    }
    children.sort();
    children.iter().try_for_each(|child| search(child, depth - 1, found))
}
