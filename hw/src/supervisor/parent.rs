//! The three ways to start ranks, and what each can tell about a rank that died.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::BackendError;
use rustix::process::Signal;

use super::Site;
use super::switchboard::{Event, Switchboard};
use crate::process::{Job, ending, poll_for};
use crate::protocol::{PLACE_VARS, Reply, Request};
use crate::{Launcher, Session};

/// How long after a rank's connection ends its parent may take to tell how it died.
const OBITUARY_TIME: Duration = Duration::from_secs(2);
/// How long a launcher gets to end by itself, and again after SIGTERM, so that it can clean up on
/// other machines.
const LAUNCHER_EXIT_TIME: Duration = Duration::from_secs(1);
const REAP_TIME: Duration = Duration::from_secs(10);
/// A process that prints this much without connecting is no worker.
const FLOOD_BYTES: u64 = 64 << 20;

pub(super) type Variables = BTreeMap<String, String>;

/// The process whose children the ranks are. oneCCL shares memory only among the descendants of
/// a rank's parent, so no rank has a wrapper of its own.
pub(super) enum Parent {
    /// The tool, with one child for each rank.
    Tool(Job),
    Launcher(Job),
    Forker(Box<Forker>),
}

/// A worker that stays, and forks the ranks of each launch.
pub(super) struct Forker {
    job: Job,
    board: Switchboard,
    exits: BTreeMap<usize, ExitStatus>,
}

impl Parent {
    pub fn spawn(
        site: &Site,
        words: &[OsString],
        ranks: u32,
        variables: &Variables,
    ) -> Result<Self, BackendError> {
        let mut job = Job::new();
        for rank in 0..ranks {
            job.spawn(&site.session, command(site, words).envs(placed(variables, rank, ranks)))?;
        }
        Ok(Self::Tool(job))
    }

    pub fn launch(
        site: &Site,
        launcher: &Launcher,
        ranks: u32,
        variables: &Variables,
    ) -> Result<Self, BackendError> {
        let mut job = Job::new();
        let words = [launcher.words(ranks), site.recipe.command.clone()].concat();
        job.spawn(&site.session, launcher_command(site, &words).envs(variables))?;
        Ok(Self::Launcher(job))
    }

    pub fn fork(
        site: &Site,
        forker: Box<Forker>,
        ranks: u32,
        variables: &Variables,
    ) -> Result<Self, BackendError> {
        let environments = (0..ranks).map(|rank| placed(variables, rank, ranks)).collect();
        forker.board.send(&site.session, 0, &Request::Fork { environments })?;
        Ok(Self::Forker(forker))
    }

    /// Fails if the ranks that haven't connected yet never will.
    pub fn check_starting(&mut self, session: &Session) -> Result<(), BackendError> {
        let (who, what, child) = match self {
            Self::Tool(job) => match job.first_ended() {
                Some((rank, status)) => (format!("rank {rank}"), ending(status), rank),
                None => return self.check_flood(),
            },
            Self::Launcher(job) => match job.status(0) {
                Some(status) => ("the launcher".into(), ending(status), 0),
                None => return self.check_flood(),
            },
            Self::Forker(forker) => {
                forker.listen(session, Duration::ZERO);
                match (forker.exits.first_key_value(), forker.job.status(0)) {
                    (Some((rank, &status)), _) => (format!("rank {rank}"), ending(status), 0),
                    (None, Some(status)) => ("the forker".into(), ending(status), 0),
                    (None, None) => return Ok(()),
                }
            }
        };
        let output = self.output(child);
        Err(BackendError::Failed(format!("{who} {what} before the ranks had connected{output}")))
    }

    fn check_flood(&self) -> Result<(), BackendError> {
        if self.job().output(0).total() < FLOOD_BYTES {
            return Ok(());
        }
        let output = self.output(0);
        Err(BackendError::Failed(format!("a worker prints garbage and doesn't connect{output}")))
    }

    /// How a rank whose connection has ended died, with its last output. Under a launcher the
    /// other ranks must have been told to end, since it tells nothing before that.
    pub fn obituary(&mut self, session: &Session, rank: usize) -> Result<String, BackendError> {
        let status = match self {
            Self::Tool(job) => poll_for(OBITUARY_TIME, || job.status(rank)),
            Self::Forker(forker) => poll_for(OBITUARY_TIME, || {
                forker.listen(session, Duration::ZERO);
                forker.exits.get(&rank).copied()
            }),
            Self::Launcher(job) => {
                let status = poll_for(OBITUARY_TIME, || job.status(0));
                if let Some(status) = status.filter(|status| status.signal().is_some()) {
                    let (ending, output) = (ending(status), self.output(0));
                    return Err(BackendError::Failed(format!("the launcher {ending}{output}")));
                }
                None
            }
        };
        Ok(status.map_or("died".into(), ending) + &self.output(rank))
    }

    /// The last output of a rank, or of all ranks where they share one stream.
    pub fn output(&self, rank: usize) -> String {
        self.job().output(if matches!(self, Self::Tool(_)) { rank } else { 0 }).quoted()
    }

    fn job(&self) -> &Job {
        match self {
            Self::Tool(job) | Self::Launcher(job) => job,
            Self::Forker(forker) => &forker.job,
        }
    }

    /// Ends the ranks, whose connections have been closed. A forker that still works comes back.
    pub fn end(self, session: &Session) -> Option<Box<Forker>> {
        match self {
            Self::Tool(_) => None,
            Self::Launcher(mut job) => {
                if !job.ends_within(LAUNCHER_EXIT_TIME / 4) {
                    job.signal(Signal::TERM);
                    job.ends_within(LAUNCHER_EXIT_TIME);
                }
                None
            }
            Self::Forker(mut forker) => {
                forker.board.send(session, 0, &Request::Reap {}).ok()?;
                let reaped = forker.listen(session, REAP_TIME);
                forker.exits.clear();
                reaped.then_some(forker)
            }
        }
    }
}

impl Forker {
    pub fn new(job: Job, board: Switchboard) -> Box<Self> {
        Box::new(Self { job, board, exits: BTreeMap::new() })
    }

    /// Notes the ranks that have exited, for `limit` or until all are reaped. True in that case.
    fn listen(&mut self, session: &Session, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            match self.board.next(session, deadline) {
                Ok(Some(Event::Said(_, Reply::Exited { rank, status }))) => {
                    self.exits.insert(rank as usize, ExitStatus::from_raw(status));
                }
                event => return matches!(event, Ok(Some(Event::Said(_, Reply::Reaped {})))),
            }
        }
    }
}

fn command(site: &Site, words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1)).envs(&site.recipe.environment);
    command
}

/// How many workers a launcher starts that isn't told how many.
pub(super) fn count_workers(site: &Site, launcher: &Launcher) -> Result<u32, BackendError> {
    let mut command = launcher_command(site, &launcher.words(1));
    command.arg(&site.options.worker).args(["worker", "size"]);
    let finished = site.session.run(&mut command, super::team::LAUNCHED_START_TIME)?;
    let size = finished.stdout.split(crate::worker::SIZE_LABEL).nth(1);
    size.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).ok_or_else(|| {
        BackendError::Failed(format!("the launcher started no worker: it {}", finished.story()))
    })
}

/// The command `words`, which begin with a launcher's.
fn launcher_command(site: &Site, words: &[OsString]) -> Command {
    let mut command = command(site, words);
    // A place that the tool itself was given, by a job script say, isn't that of any rank.
    for (rank, size) in PLACE_VARS.into_iter().filter(|(rank, _)| !rank.starts_with("SLURM")) {
        command.env_remove(rank).env_remove(size);
    }
    if site.options.listen.is_none() {
        command.env("TMPDIR", site.session.dir());
    }
    command
}

fn placed(variables: &Variables, rank: u32, ranks: u32) -> Variables {
    let (rank_var, size_var) = PLACE_VARS[0];
    let place = [(rank_var.into(), rank.to_string()), (size_var.into(), ranks.to_string())];
    variables.clone().into_iter().chain(place).collect()
}
