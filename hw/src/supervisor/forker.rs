//! Workers that load what is slow to load once, and then fork the ranks of each launch.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Launch};

use super::connections::{Connections, Event};
use super::processes::Variables;
use super::setup::Setup;
use super::start::{FailedStart, start_forker, start_team};
use super::team::Team;
use crate::process::Job;
use crate::protocol::{Reply, Request};

const REAP_TIME: Duration = Duration::from_secs(10);

/// A process that is the parent of one launch's ranks at a time.
pub(super) struct Forker {
    pub job: Job,
    connection: Connections,
    /// The launch's variables that it was started with, since libraries read them as they load.
    variables: Variables,
    exits: BTreeMap<usize, ExitStatus>,
}

/// Gives each launch fresh ranks: forked where that works, and else started anew.
#[derive(Default)]
pub(super) struct Starter {
    /// The forker of the last launch, once its ranks have ended.
    idle: Option<Forker>,
    /// Whether forked ranks come up, once that is known.
    forking_works: Option<bool>,
}

impl Forker {
    pub fn fork(&self, environments: Vec<Variables>) -> Result<(), BackendError> {
        self.connection.send(0, &Request::Fork { environments })
    }

    /// How the ranks that have ended did so.
    pub fn exits(&mut self) -> &BTreeMap<usize, ExitStatus> {
        self.listen(Duration::ZERO);
        &self.exits
    }

    /// Tells it to kill its ranks, and returns it if it can be used again.
    pub fn reap(mut self) -> Option<Self> {
        self.is_usable().then_some(())?;
        self.connection.send(0, &Request::Reap {}).ok()?;
        let is_reaped = self.listen(REAP_TIME);
        self.exits.clear();
        is_reaped.then_some(self)
    }

    fn is_usable(&mut self) -> bool {
        self.job.status(0).is_none() && !self.job.has_stopped_child()
    }

    /// Notes the ranks that have exited, for `limit` or until all are reaped. True in that case.
    fn listen(&mut self, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            match self.connection.next(deadline) {
                Ok(Some(Event::Said(_, Reply::Exited { rank, status }))) => {
                    self.exits.insert(rank as usize, ExitStatus::from_raw(status));
                }
                event => return matches!(event, Ok(Some(Event::Said(_, Reply::Reaped {})))),
            }
        }
    }
}

impl Starter {
    /// Ranks that are ready for `launch`.
    pub fn start(&mut self, setup: &Setup, launch: &Launch) -> Result<Team, Box<FailedStart>> {
        let has_forker = setup.recipe.forker.is_some() && setup.launcher().is_none();
        if !has_forker || self.forking_works == Some(false) {
            return start_team(setup, launch, None);
        }
        let forker = self.forker_for(setup, launch).map_err(FailedStart::from)?;
        let mut failed = match start_team(setup, launch, Some(forker)) {
            Ok(team) => {
                self.forking_works = Some(true);
                return Ok(team);
            }
            Err(failed) => failed,
        };
        // Once forking has worked, a setting that the library rejects is the likelier cause.
        let has_other_cause = self.forking_works.is_some() && !launch.switch.0.is_empty();
        if has_other_cause || !matches!(failed.error, BackendError::Failed(_)) {
            self.idle = failed.forker.take();
            return Err(failed);
        }
        drop(failed);
        let team = start_team(setup, launch, None)?;
        self.forking_works.get_or_insert(false);
        Ok(team)
    }

    /// Ends the ranks, and keeps their forker for the next launch.
    pub fn end(&mut self, setup: &Setup, mut team: Team) {
        team.connections.close();
        self.idle = team.processes.end(setup);
    }

    fn forker_for(&mut self, setup: &Setup, launch: &Launch) -> Result<Forker, BackendError> {
        let variables = read_while_loading(setup, launch);
        if let Some(mut forker) = self.idle.take()
            && forker.variables == variables
            && forker.is_usable()
        {
            return Ok(forker);
        }
        let (job, connection) = start_forker(setup, &variables)?;
        Ok(Forker { job, connection, variables, exits: BTreeMap::new() })
    }
}

/// The variables of `launch` that libraries read as they load, which is before the fork.
fn read_while_loading(setup: &Setup, launch: &Launch) -> Variables {
    let prefixes = &setup.recipe.read_after_fork;
    let is_read_later = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    launch.switch.0.iter().filter(|(name, _)| !is_read_later(name)).cloned().collect()
}
