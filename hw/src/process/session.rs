//! A private folder, and the cleaning up of every process that was started with it.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use p2pfuzz_schedule::BackendError;
use serde::de::DeserializeOwned;

use super::kill::DYING_TIME;
use super::output::Output;
use super::{Interrupt, Job, poll_for, random_token};
use crate::Options;
use crate::protocol::{ANSWER_LABEL, Trouble};

pub(super) const SESSION_VAR: &str = "P2PFUZZ_SESSION";
pub(super) const DIR_PREFIX: &str = "p2pfuzz-";
/// The path of a socket in the folder may have 107 bytes.
const LONGEST_TEMP_DIR: usize = 60;
const RUN_OUTPUT_BYTES: usize = 1 << 20;

/// The processes and files of one backend. When it is dropped, or the tool is killed, a janitor
/// process ends all that it started on this machine and removes its folder.
#[derive(Debug)]
pub struct Session {
    dir: PathBuf,
    janitor: Child,
    interrupt: Interrupt,
}

/// What a command left.
#[derive(Clone, Debug)]
pub struct Finished {
    /// How it ended; `None` if it was killed at its time limit.
    pub status: Option<ExitStatus>,
    /// The last megabyte of its standard output.
    pub stdout: String,
    /// The last megabyte of its standard error.
    pub stderr: String,
}

impl Finished {
    /// How it ended and its last output, to follow its name in a message.
    pub fn ending_and_output(&self) -> String {
        let ending = self.status.map_or("didn't finish in time".into(), super::ending);
        ending + &super::output::quote(&format!("{}\n{}", self.stdout, self.stderr))
    }
}

impl Session {
    /// Starts the janitor, and makes the folder.
    pub fn new(options: &Options) -> Result<Self, BackendError> {
        let dir = temp_dir().join(format!("{DIR_PREFIX}{}", &random_token()[..16]));
        let janitor = Command::new(&options.worker)
            .args(["worker", "janitor"])
            .arg(&dir)
            .env_remove(SESSION_VAR)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| {
                let worker = options.worker.display();
                BackendError::Missing(format!("cannot start the worker {worker}: {cause}"))
            })?;
        let interrupt = Interrupt(options.interrupt.clone());
        let session = Self { dir, janitor, interrupt };
        DirBuilder::new().mode(0o700).create(&session.dir).map_err(|cause| {
            let dir = session.dir.display();
            BackendError::Failed(format!(
                "cannot make {dir}: {cause}; set TMPDIR to another folder"
            ))
        })?;
        Ok(session)
    }

    /// A folder that only this user can enter.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Runs a command for at most `limit`, then ends it and everything that it started.
    pub fn run(&self, command: &mut Command, limit: Duration) -> Result<Finished, BackendError> {
        let pipe = || Output::pipe(RUN_OUTPUT_BYTES).map_err(super::job::no_pipe);
        let ((stdout, stdout_pipe), (stderr, stderr_pipe)) = (pipe()?, pipe()?);
        let mut job = Job::new();
        job.spawn_into(self, command, stdout_pipe, stderr_pipe)?;
        let status = poll_for(limit, || match self.interrupt.check() {
            Ok(()) => job.status(0).map(Ok),
            Err(interrupted) => Some(Err(interrupted)),
        });
        drop(job);
        Ok(Finished { status: status.transpose()?, stdout: stdout.text(), stderr: stderr.text() })
    }

    /// Runs a command that ends by printing an [`answer`](crate::worker::answer), and gives that.
    /// If it prints none within `limit`, the error says how `who` ended.
    pub fn ask<T: DeserializeOwned>(
        &self,
        who: &str,
        command: &mut Command,
        limit: Duration,
    ) -> Result<T, BackendError> {
        let finished = self.run(command, limit)?;
        let json = finished.stdout.lines().rev().find_map(|line| line.strip_prefix(ANSWER_LABEL));
        match json.and_then(|json| serde_json::from_str::<Result<T, Trouble>>(json).ok()) {
            Some(answer) => Ok(answer?),
            None => Err(BackendError::Failed(format!("{who} {}", finished.ending_and_output()))),
        }
    }

    /// Has what `command` starts ended with the session, though the caller starts it.
    pub fn mark(&self, command: &mut Command) {
        command.env(SESSION_VAR, &self.dir);
    }

    /// The user's wish to stop.
    pub(crate) fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.janitor.stdin.take() {
            let _ = pipe.write_all(b"done");
        }
        poll_for(DYING_TIME, || self.janitor.try_wait().transpose());
        // In case somebody killed the janitor.
        let _ = fs::remove_dir_all(&self.dir);
    }
}

fn temp_dir() -> PathBuf {
    let usable = |dir: &PathBuf| dir.to_str().is_some_and(|dir| dir.len() <= LONGEST_TEMP_DIR);
    std::env::temp_dir().canonicalize().ok().filter(usable).unwrap_or_else(|| "/tmp".into())
}
