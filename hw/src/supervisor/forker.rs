//! Workers that load what is slow to load once, and then fork the ranks of each launch.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Launch};

use super::background::Background;
use super::connections::{Connections, Event};
use super::processes::Variables;
use super::setup::Setup;
use super::start;
use crate::process::{Interrupt, Job};
use crate::protocol::{Reply, Request};

const REAP_TIME: Duration = Duration::from_secs(10);
/// One for the ranks in use, and one for those started ahead.
const MOST_IDLE: usize = 2;

/// A forker has the ranks of one launch at a time.
pub(super) struct Forker {
    pub job: Job,
    connection: Connections,
    /// The launch's variables that it was started with, since libraries read them as they load.
    variables: Variables,
    exits: BTreeMap<usize, ExitStatus>,
}

/// The forkers that have no ranks.
#[derive(Default)]
pub(super) struct Forkers {
    /// The one that was used last comes last.
    idle: Vec<Forker>,
    loading: Option<(Variables, Background<Result<Forker, BackendError>>)>,
    /// Whether forked ranks come up, once that is known.
    pub works: Option<bool>,
}

impl Forker {
    fn start(
        setup: &Setup,
        variables: Variables,
        interrupt: &Interrupt,
    ) -> Result<Self, BackendError> {
        let (job, connection) = start::start_forker(setup, &variables, interrupt)?;
        Ok(Self { job, connection, variables, exits: BTreeMap::new() })
    }

    pub fn fork(&self, environments: Vec<Variables>) -> Result<(), BackendError> {
        self.connection.send(0, &Request::Fork { environments })
    }

    /// How the ranks that have ended did so.
    pub fn exits(&mut self) -> &BTreeMap<usize, ExitStatus> {
        self.listen(Duration::ZERO);
        &self.exits
    }

    /// Has it kill its ranks. It comes back if it still works.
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

impl Forkers {
    /// Whether ranks are to be forked.
    pub fn are_used(&self, setup: &Setup) -> bool {
        setup.recipe.forker.is_some() && setup.launcher().is_none() && self.works != Some(false)
    }

    /// A forker for `launch`, which is started now if need be.
    pub fn take(&mut self, setup: &Setup, launch: &Launch) -> Result<Forker, BackendError> {
        if let Some(forker) = self.take_idle(setup, launch) {
            return Ok(forker);
        }
        let wanted = read_while_loading(setup, launch);
        match self.loading.take_if(|(variables, _)| *variables == wanted) {
            Some((_, loading)) => loading.join(),
            None => Forker::start(setup, wanted, setup.session.interrupt()),
        }
    }

    /// A forker for `launch`, if one is ready.
    pub fn take_idle(&mut self, setup: &Setup, launch: &Launch) -> Option<Forker> {
        if let Some((_, loaded)) = self.loading.take_if(|(_, loading)| loading.is_finished()) {
            self.put_back(loaded.join().ok());
        }
        self.idle.retain_mut(Forker::is_usable);
        let wanted = read_while_loading(setup, launch);
        let place = self.idle.iter().position(|forker| forker.variables == wanted)?;
        Some(self.idle.remove(place))
    }

    /// Starts a forker for `launch` in the background, unless one is being started.
    pub fn load_ahead(&mut self, setup: &Arc<Setup>, launch: &Launch) {
        if self.loading.is_none() {
            let variables = read_while_loading(setup, launch);
            let (shared, wanted) = (setup.clone(), variables.clone());
            let load = move |interrupt| Forker::start(&shared, wanted, &interrupt);
            let loading = Background::start(setup.session.interrupt(), load);
            self.loading = loading.map(|loading| (variables, loading));
        }
    }

    pub fn put_back(&mut self, forker: Option<Forker>) {
        self.idle.extend(forker);
        self.idle.drain(..self.idle.len().saturating_sub(MOST_IDLE));
    }
}

/// The variables of `launch` that would come too late in a forked rank.
fn read_while_loading(setup: &Setup, launch: &Launch) -> Variables {
    let prefixes = &setup.recipe.read_after_fork;
    let is_read_later = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    launch.switch.0.iter().filter(|(name, _)| !is_read_later(name)).cloned().collect()
}
