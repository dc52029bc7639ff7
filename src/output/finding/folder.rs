//! Writes a finding's folder so that it appears whole or not at all.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use p2pfuzz_schedule::Invalid;
use tempfile::TempDir;

use crate::files::write_whole;
use crate::output::report::escape;

/// A file's name and content.
pub(super) type NamedText = (String, String);

/// Why a finding couldn't be saved.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// The folder for findings can't be written to.
    #[error("cannot write findings to {}: {}", escape::path(out), advice(source))]
    Unwritable {
        /// That folder.
        out: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// One of the finding's schedules doesn't lower.
    #[error("a finding's schedule is invalid: {0}")]
    Invalid(#[from] Invalid),
}

fn advice(cause: &io::Error) -> String {
    let what = match cause.kind() {
        ErrorKind::StorageFull => "the disk is full (no space left on device)".into(),
        ErrorKind::QuotaExceeded => "the disk quota is used up".into(),
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => "it is not a directory".into(),
        ErrorKind::PermissionDenied => "permission denied".into(),
        _ => cause.to_string(),
    };
    format!("{what}; choose another place with --out")
}

/// Makes the folder `out` and checks that it can be written to, before any work is at stake.
pub fn check_out(out: &Path) -> Result<(), SaveError> {
    Draft::new(out)?.write(&[("probe".into(), "probe".into())])
}

/// A hidden folder in `out`, whose files become visible by being renamed.
pub(super) struct Draft<'a> {
    out: &'a Path,
    hidden: TempDir,
}

impl<'a> Draft<'a> {
    pub fn new(out: &'a Path) -> Result<Self, SaveError> {
        let hidden = fs::create_dir_all(out)
            .and_then(|()| tempfile::Builder::new().prefix(".draft-").tempdir_in(out));
        Ok(Self { out, hidden: hidden.map_err(|cause| unwritable(out, cause))? })
    }

    pub fn write(&self, files: &[NamedText]) -> Result<(), SaveError> {
        write_all(self.hidden.path(), files).map_err(|cause| unwritable(self.out, cause))
    }

    /// Renames the draft to the first free `NNN-suffix`. `files_for` gives the files that hold the
    /// folder's own path.
    pub fn publish(
        mut self,
        suffix: &str,
        files_for: impl Fn(&Path) -> Vec<NamedText>,
    ) -> Result<PathBuf, SaveError> {
        let mut number = highest_number(self.out);
        loop {
            number += 1;
            let dir = self.out.join(format!("{number:03}-{suffix}"));
            self.write(&files_for(&dir))?;
            // A rename never replaces a folder that has files, so another campaign loses nothing.
            match fs::rename(self.hidden.path(), &dir) {
                Ok(()) => {
                    self.hidden.disable_cleanup(true);
                    return Ok(dir);
                }
                Err(_) if dir.symlink_metadata().is_ok() => {}
                Err(cause) => return Err(unwritable(self.out, cause)),
            }
        }
    }
}

/// Replaces files of the finding in `dir`. Each stays whole.
pub(super) fn replace(dir: &Path, files: &[NamedText]) -> Result<(), SaveError> {
    write_all(dir, files).map_err(|cause| unwritable(dir, cause))
}

fn write_all(dir: &Path, files: &[NamedText]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| write_whole(&dir.join(name), text))
}

fn highest_number(out: &Path) -> u64 {
    let entries = fs::read_dir(out).into_iter().flatten().flatten();
    let numbers = entries
        .filter_map(|entry| entry.file_name().to_str()?.split_once('-')?.0.parse::<u32>().ok());
    numbers.max().unwrap_or(0).into()
}

fn unwritable(out: &Path, source: io::Error) -> SaveError {
    SaveError::Unwritable { out: out.into(), source }
}
