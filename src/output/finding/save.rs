//! What goes into a finding's folder.

use std::path::{Path, PathBuf};

use super::folder::{self, Draft, NamedText};
use super::{Entry, Finding, JSON_FILE, MINIMAL_FILE, Programs, SaveError, Trial, json, trial};
use crate::hw;
use crate::output::picture;
use crate::output::report::Reports;

/// A finding that is on disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// Its folder.
    pub dir: PathBuf,
    /// What `--json` says of it.
    pub entry: Entry,
    /// The name of its reproducer's file.
    pub reproducer: String,
    /// What came of running that.
    pub trial: Trial,
}

/// Writes `finding` to a new folder in `out`, which appears whole or not at all.
pub fn save(finding: &Finding, out: &Path) -> Result<Saved, SaveError> {
    let programs = Programs::of(finding)?;
    let reason = match finding.target.simulated {
        true => "the fault was injected into the simulator, so no real library has to show it",
        false => "the tool stopped before it got to that",
    };
    let trial = Trial::NotRun { reason: reason.into() };
    let picture = draw(finding)?;
    let mut files = reports(finding, &programs, &trial, &picture)?;
    files.extend([
        (MINIMAL_FILE.into(), finding.minimal.to_string()),
        ("original.p2p".into(), finding.original.to_string()),
        ("picture.svg".into(), picture),
    ]);
    files.extend(programs.all().map(|program| (program.file_name.clone(), program.source.clone())));

    let draft = Draft::new(out)?;
    draft.write(&files)?;
    let dir = draft.publish(finding.failure.symptom.name(), |dir| {
        vec![(JSON_FILE.into(), json::render(finding, dir, &programs, &trial))]
    })?;
    Ok(Saved { entry: Entry::new(finding, &dir), dir, reproducer: programs.repro.file_name, trial })
}

impl Saved {
    /// Runs the reproducer of a finding on a real backend a few times, and records how often it
    /// fails. The folder is whole before and after, so an interruption loses only that figure.
    pub fn try_reproducer(
        &mut self,
        finding: &Finding,
        options: &hw::Options,
    ) -> Result<(), SaveError> {
        if finding.target.simulated {
            return Ok(());
        }
        let programs = Programs::of(finding)?;
        self.trial = trial::run(finding, &programs, options);
        let mut files = reports(finding, &programs, &self.trial, &draw(finding)?)?;
        files.push((JSON_FILE.into(), json::render(finding, &self.dir, &programs, &self.trial)));
        folder::replace(&self.dir, &files)
    }
}

fn draw(finding: &Finding) -> Result<String, SaveError> {
    Ok(picture::of_failure(
        &finding.minimal,
        finding.profile,
        &finding.target.name,
        &finding.failure,
    )?)
}

fn reports(
    finding: &Finding,
    programs: &Programs,
    trial: &Trial,
    picture: &str,
) -> Result<Vec<NamedText>, SaveError> {
    let Reports { markdown, html } = Reports::new(finding, programs, trial, picture)?;
    Ok(vec![("report.md".into(), markdown), ("report.html".into(), html)])
}
