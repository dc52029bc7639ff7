//! The processes of one launch: the three ways to start them, what they print, and how they end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use p2pfuzz_schedule::BackendError;
use rustix::process::Signal;
use tempfile::TempDir;

use super::exit;
use super::forker::Forker;
use super::setup::Setup;
use crate::Launcher;
use crate::process::{Job, Output, poll_for, remove_files_of_dead};
use crate::protocol::{OUTPUT_VAR, PLACE_VARS};

/// How long after a rank's connection ends its parent may take to tell how it died.
const EXIT_REPORT_TIME: Duration = Duration::from_secs(10);
/// How long a user's launcher gets to end after SIGTERM, so that it can clean up elsewhere.
const LAUNCHER_EXIT_TIME: Duration = Duration::from_secs(1);

pub(super) type Variables = BTreeMap<String, String>;

pub(super) struct Processes {
    parent: Parent,
    ranks: usize,
    /// For ranks that aren't the tool's children: a named pipe each, and the folder of those.
    pipes: Option<(Vec<Output>, TempDir)>,
    start: SystemTime,
}

/// The process whose children the ranks are. oneCCL shares memory only among the descendants of
/// a rank's parent, so no rank has a wrapper of its own.
enum Parent {
    /// The tool, with one child for each rank.
    Tool(Job),
    Launcher(Job),
    Forker(Box<Forker>),
}

impl Processes {
    /// Runs `words` once for each rank.
    pub fn spawn(
        setup: &Setup,
        words: &[OsString],
        ranks: u32,
        variables: &Variables,
    ) -> Result<Self, BackendError> {
        let mut job = Job::new();
        for rank in 0..ranks {
            job.spawn(&setup.session, setup.command(words).envs(placed(variables, rank, ranks)))?;
        }
        Ok(Self::new(Parent::Tool(job), ranks, None))
    }

    pub fn launch(
        setup: &Setup,
        launcher: &Launcher,
        ranks: u32,
        mut variables: Variables,
    ) -> Result<Self, BackendError> {
        let pipes = output_pipes(setup, ranks, &mut variables);
        let words = [launcher.words(ranks), setup.recipe.command.clone()].concat();
        let mut job = Job::new();
        job.spawn(&setup.session, setup.launcher_command(&words).envs(variables))?;
        Ok(Self::new(Parent::Launcher(job), ranks, pipes))
    }

    pub fn fork(
        setup: &Setup,
        forker: Forker,
        ranks: u32,
        mut variables: Variables,
    ) -> Result<Self, BackendError> {
        let pipes = output_pipes(setup, ranks, &mut variables);
        forker.fork((0..ranks).map(|rank| placed(&variables, rank, ranks)).collect())?;
        Ok(Self::new(Parent::Forker(Box::new(forker)), ranks, pipes))
    }

    fn new(parent: Parent, ranks: u32, pipes: Option<(Vec<Output>, TempDir)>) -> Self {
        Self { parent, ranks: ranks as usize, pipes, start: SystemTime::now() }
    }

    pub fn job(&self) -> &Job {
        match &self.parent {
            Parent::Tool(job) | Parent::Launcher(job) => job,
            Parent::Forker(forker) => &forker.job,
        }
    }

    /// The job of processes that were [spawned](Self::spawn).
    pub fn into_job(self) -> Job {
        let Parent::Tool(job) = self.parent else { unreachable!("they were spawned") };
        job
    }

    pub fn has_launcher(&self) -> bool {
        matches!(self.parent, Parent::Launcher(_))
    }

    /// The launcher or forker, and how it ended, if it has.
    pub fn parent_exit(&mut self) -> Option<(&'static str, ExitStatus)> {
        match &mut self.parent {
            Parent::Tool(_) => None,
            Parent::Launcher(job) => Some(("the launcher", job.status(0)?)),
            Parent::Forker(forker) => Some(("the forker", forker.job.status(0)?)),
        }
    }

    /// How ranks have ended, as far as their parent has told.
    pub fn rank_exits(&mut self) -> BTreeMap<usize, ExitStatus> {
        match &mut self.parent {
            Parent::Tool(job) => {
                (0..self.ranks).filter_map(|rank| Some((rank, job.status(rank)?))).collect()
            }
            Parent::Launcher(job) => exit::reported_by_launcher(&job.output(0).text()),
            Parent::Forker(forker) => forker.exits().clone(),
        }
    }

    /// Waits to learn how a rank that has died did so. A launcher tells nothing until the other
    /// ranks have ended too.
    pub fn await_exit(&mut self, rank: usize) -> Option<ExitStatus> {
        let told = poll_for(EXIT_REPORT_TIME, || {
            let has_parent_ended = self.parent_exit().is_some();
            let status = self.rank_exits().get(&rank).copied();
            (status.is_some() || has_parent_ended).then_some(status)
        });
        told.flatten()
    }

    /// What the launcher or forker printed, with the ranks that have no stream of their own.
    pub fn shared_output(&self) -> String {
        match self.parent {
            Parent::Tool(_) => String::new(),
            _ => self.job().output(0).text(),
        }
    }

    /// What each rank has printed. Where none has a stream of its own, the first stands for all.
    pub fn outputs(&self) -> Vec<String> {
        let own = |rank: usize| match (&self.parent, &self.pipes) {
            (Parent::Tool(job), _) => job.output(rank).text(),
            (_, Some((pipes, _))) => pipes[rank].text(),
            (_, None) => String::new(),
        };
        let mut outputs: Vec<_> = (0..self.ranks).map(own).collect();
        if let (None, Some(first)) = (&self.pipes, outputs.first_mut()) {
            first.push_str(&self.shared_output());
        }
        outputs
    }

    /// What a rank has printed, or else what its parent has.
    pub fn output_about(&self, rank: usize) -> String {
        let own = self.outputs().into_iter().nth(rank).filter(|output| !output.trim().is_empty());
        own.unwrap_or_else(|| self.shared_output())
    }

    /// Ends the ranks, whose connections have been closed. A forker that still works comes back.
    pub fn end(self, setup: &Setup) -> Option<Forker> {
        match self.parent {
            Parent::Launcher(mut job) if !setup.is_self_contained() => {
                if !job.ends_within(LAUNCHER_EXIT_TIME / 4) {
                    job.signal(Signal::TERM);
                    job.ends_within(LAUNCHER_EXIT_TIME);
                }
                None
            }
            Parent::Tool(_) | Parent::Launcher(_) => None,
            Parent::Forker(forker) => forker.reap().inspect(|_| remove_files_of_dead(self.start)),
        }
    }
}

/// Makes a pipe for each rank's output, if the ranks are on this machine, and tells them where.
fn output_pipes(
    setup: &Setup,
    ranks: u32,
    variables: &mut Variables,
) -> Option<(Vec<Output>, TempDir)> {
    setup.is_local().then_some(())?;
    let folder = tempfile::tempdir_in(setup.session.dir()).ok()?;
    let pipe = |rank: u32| Output::named_pipe(&folder.path().join(rank.to_string())).ok();
    let pipes = (0..ranks).map(pipe).collect::<Option<_>>()?;
    variables.insert(OUTPUT_VAR.into(), folder.path().to_str()?.into());
    Some((pipes, folder))
}

fn placed(variables: &Variables, rank: u32, ranks: u32) -> Variables {
    let (rank_var, size_var) = PLACE_VARS[0];
    let place = [(rank_var.into(), rank.to_string()), (size_var.into(), ranks.to_string())];
    variables.clone().into_iter().chain(place).collect()
}
