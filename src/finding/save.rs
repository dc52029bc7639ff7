//! What goes into a finding's folder.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::folder::Draft;
use super::{Entry, Finding, JSON_FILE, MINIMAL_FILE, SaveError, json};

/// A finding that is on disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// Its folder.
    pub dir: PathBuf,
    /// What `--json` says of it.
    pub entry: Entry,
}

/// Writes `finding` to a new folder in `out`.
pub fn save(finding: &Finding, out: &Path, _stop: &AtomicBool) -> Result<Saved, SaveError> {
    let draft = Draft::new(out)?;
    draft.write(&[
        (MINIMAL_FILE, finding.minimal.to_string()),
        ("original.p2p", finding.original.to_string()),
    ])?;
    let dir = draft.publish(finding.failure.symptom.name(), |dir| {
        vec![(JSON_FILE, json::render(finding, dir))]
    })?;
    Ok(Saved { entry: Entry::new(finding, &dir), dir })
}
