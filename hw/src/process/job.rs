//! Processes that are started together and ended together.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime};

use p2pfuzz_schedule::BackendError;
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use super::kill::{DYING_TIME, has_mark, is_stopped, kill_marked, trees_of};
use super::output::{Output, WORKER_BYTES};
use super::{Session, poll_for, random_token, remove_files_of_dead};

const JOB_VAR: &str = "P2PFUZZ_JOB";

/// Some children of the tool. Dropping it kills them and all their descendants.
#[derive(Debug)]
pub(crate) struct Job {
    mark: String,
    start: SystemTime,
    children: Vec<Child>,
    outputs: Vec<Output>,
}

impl Job {
    pub fn new() -> Self {
        Self {
            mark: random_token(),
            start: SystemTime::now(),
            children: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// Starts one more child, and keeps the end of what it prints.
    pub fn spawn(&mut self, session: &Session, command: &mut Command) -> Result<(), BackendError> {
        let (output, pipe) = Output::pipe(WORKER_BYTES).map_err(no_pipe)?;
        self.spawn_into(session, command, pipe.try_clone().map_err(no_pipe)?, pipe)?;
        self.outputs.push(output);
        Ok(())
    }

    pub(super) fn spawn_into(
        &mut self,
        session: &Session,
        command: &mut Command,
        stdout: PipeWriter,
        stderr: PipeWriter,
    ) -> Result<(), BackendError> {
        session.mark(command.env(JOB_VAR, &self.mark));
        // In a group of its own it doesn't get the terminal's Ctrl-C, which would look like a crash.
        let child = command.process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let child = child.spawn();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.map_err(|cause| cannot_start(command, &cause))?;
        self.children.push(child);
        Ok(())
    }

    /// How a child ended, if it has.
    pub fn status(&mut self, child: usize) -> Option<ExitStatus> {
        self.children[child].try_wait().ok().flatten()
    }

    /// The process with this id, if it is one of the job's. An id from another machine isn't.
    pub fn find(&self, pid: u32) -> Option<Process> {
        Process::new(pid as i32).ok().filter(|process| has_mark(process, JOB_VAR, &self.mark))
    }

    /// Whether a signal has stopped any of the children.
    pub fn has_stopped_child(&self) -> bool {
        self.pids().filter_map(|pid| Process::new(pid).ok()).any(|child| is_stopped(&child))
    }

    /// The same for their descendants too, which takes a look at every process.
    pub fn has_stopped_descendant(&self) -> bool {
        trees_of(self.pids().collect()).iter().any(is_stopped)
    }

    fn pids(&self) -> impl Iterator<Item = i32> {
        self.children.iter().map(|child| child.id() as i32)
    }

    /// What a child has printed.
    pub fn output(&self, child: usize) -> &Output {
        &self.outputs[child]
    }

    /// Whether every child ends within `limit`.
    pub fn ends_within(&mut self, limit: Duration) -> bool {
        let all = 0..self.children.len();
        poll_for(limit, || all.clone().all(|child| self.status(child).is_some()).then_some(()))
            .is_some()
    }

    /// Signals the group of each child that is still running.
    pub fn signal(&mut self, signal: Signal) {
        for child in 0..self.children.len() {
            if self.status(child).is_none() {
                let _ = kill_process_group(Pid::from_child(&self.children[child]), signal);
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        kill_marked(JOB_VAR, &self.mark);
        // For a child that has replaced its environment.
        self.signal(Signal::KILL);
        self.ends_within(DYING_TIME);
        remove_files_of_dead(self.start);
    }
}

pub(super) fn no_pipe(cause: io::Error) -> BackendError {
    BackendError::Failed(format!("cannot make a pipe for a worker's output: {cause}"))
}

fn cannot_start(command: &Command, cause: &io::Error) -> BackendError {
    let program = command.get_program().to_string_lossy();
    let message = format!("cannot start `{program}`: {cause}");
    match cause.kind() {
        io::ErrorKind::NotFound if !program.contains('/') => {
            let path = std::env::var("PATH").unwrap_or_default();
            BackendError::Missing(format!(
                "{message}; install it, or give its path; looked in {path}"
            ))
        }
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => BackendError::Missing(message),
        _ => BackendError::Failed(message),
    }
}
