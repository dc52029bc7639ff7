//! One process for each rank: started, kept between schedules, watched, and replaced.
//!
//! | Step | Modules |
//! |---|---|
//! | Find what the driver needs | `setup` |
//! | Get a `team` of fresh ranks | `supply`, `start`, `processes`, `forker`, `listener` |
//! | Run a plan on it | `run`, `connections`, `timeouts`, `standstill` |
//! | Rule out other causes of a failure | `outside`, `exit` |

mod background;
mod connections;
mod environment;
mod exit;
mod forker;
mod listener;
mod outside;
mod processes;
mod run;
mod setup;
mod standstill;
mod start;
mod supply;
mod team;
mod timeouts;

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use p2pfuzz_schedule::{
    Backend, BackendError, Capabilities, Environment, Launch, Observation, Patience, Plan,
};

use self::run::Run;
use self::setup::Setup;
use self::supply::Supply;
use self::team::Team;
use self::timeouts::Timeouts;
use crate::process::last_lines;
use crate::{Driver, Options};

/// The longest that the supervisor waits without looking at the interrupt flag.
const TICK: Duration = Duration::from_millis(20);

/// A real backend: the workers of a [`Driver`], started, watched and replaced.
///
/// Making one starts nothing. Dropping it leaves no process and no file behind.
pub struct Supervisor {
    driver: Box<dyn Driver + Send>,
    options: Options,
    team: Option<Team>,
    supply: Supply,
    timeouts: Timeouts,
    /// What each rank had printed when the last launch or run failed.
    failure_outputs: Option<Vec<String>>,
    setup: OnceCell<Arc<Setup>>,
    /// Why `setup` failed for `capabilities`, kept for `launch`: trying again would take as long.
    obstacle: Cell<Option<BackendError>>,
}

impl Supervisor {
    /// A backend with the workers of `driver`.
    pub fn new(driver: impl Driver + Send + 'static, options: Options) -> Self {
        Self {
            driver: Box::new(driver),
            options,
            team: None,
            supply: Supply::default(),
            timeouts: Timeouts::default(),
            failure_outputs: None,
            setup: OnceCell::new(),
            obstacle: Cell::new(None),
        }
    }

    fn setup(&self) -> Result<Arc<Setup>, BackendError> {
        if let Some(setup) = self.setup.get() {
            return Ok(setup.clone());
        }
        self.obstacle.take().map_or(Ok(()), Err)?;
        let setup = Arc::new(Setup::prepare(&*self.driver, &self.options)?);
        Ok(self.setup.get_or_init(|| setup).clone())
    }

    /// The setup, for a caller that can't fail. The next launch does instead.
    fn setup_or_keep_error(&self) -> Option<Arc<Setup>> {
        self.setup().map_err(|obstacle| self.obstacle.set(Some(obstacle))).ok()
    }

    fn end_team(&mut self) {
        if let (Some(team), Some(setup)) = (self.team.take(), self.setup.get()) {
            self.supply.end(setup, team);
        }
    }
}

impl Backend for Supervisor {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(self.driver.name(), self.driver.profile());
        if let Some(setup) = self.setup_or_keep_error() {
            let recipe = &setup.recipe;
            capabilities.max_ranks = setup.max_ranks();
            capabilities.profile = recipe.profile.clone().unwrap_or(capabilities.profile);
            capabilities.switches = recipe.switches.clone();
            capabilities.features = recipe.features.clone();
            capabilities.queued = recipe.queued;
            capabilities.survives_wrong_data = true;
            capabilities.exclusions = recipe.exclusions.clone();
            capabilities.settings = recipe.settings.clone();
            capabilities.settings.retain(|setting| !recipe.is_set(&setting.name));
        }
        capabilities
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.end_team();
        self.failure_outputs = None;
        let setup = self.setup()?;
        setup.session.interrupt().check()?;
        setup.check_ranks(launch.world.ranks)?;
        match self.supply.take(&setup, launch) {
            Ok(team) => {
                self.timeouts.note_launch(team.start_time, setup.recipe.lazy_setup);
                self.team = Some(team);
                Ok(())
            }
            Err(failed) => {
                let outputs = self.failure_outputs.insert(failed.outputs);
                let BackendError::Failed(message) = failed.error else { return Err(failed.error) };
                setup.check_refusal(outputs)?;
                setup.check_refusal(std::slice::from_ref(&message))?;
                Err(BackendError::Failed(setup.with_caveat(&message)))
            }
        }
    }

    fn expect_launch(&mut self, launch: &Launch) {
        if let Some(setup) = self.setup_or_keep_error() {
            self.supply.expect(&setup, launch);
        }
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        if !plan.features().is_empty() {
            self.capabilities().admit(plan)?;
        }
        let team = self.team.as_mut().filter(|team| team.launch.world == plan.world);
        let (Some(team), Some(setup)) = (team.filter(|team| team.is_whole), self.setup.get())
        else {
            return Err(BackendError::Failed("no ranks are running for this plan's world".into()));
        };
        // What the ranks keep from an earlier run isn't available, but is theirs to use again.
        let bytes = setup.host_bytes(plan);
        if bytes > team.most_bytes {
            setup.check_memory(bytes)?;
            team.most_bytes = bytes;
        }
        let next_team = self.supply.next_team().filter(|_| setup.uses_gpus());
        let mut run = Run::new(setup, team, plan, &mut self.timeouts, patience);
        let result = run.watch(next_team);
        self.failure_outputs = run.failure_outputs;
        if let Err(BackendError::OutOfMemory(_)) = result {
            self.supply.stop_starting_ahead(setup);
        }
        result
    }

    fn environment(&self) -> Environment {
        match (&self.team, self.setup.get()) {
            (Some(team), Some(setup)) => environment::assemble(team, setup),
            _ => Environment::default(),
        }
    }

    fn last_output(&self) -> Vec<String> {
        let current = || Some(self.team.as_ref()?.processes.outputs());
        let outputs = self.failure_outputs.clone().or_else(current).unwrap_or_default();
        outputs.iter().map(|output| last_lines(output)).collect()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.end_team();
    }
}
