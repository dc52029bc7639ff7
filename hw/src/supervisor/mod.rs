//! One process per rank, kept alive between schedules, under a watch that expects the worst.

mod door;
mod environment;
mod pace;
mod parent;
mod switchboard;
mod team;
mod watch;

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{
    Backend, BackendError, Capabilities, Environment, Launch, Observation, Patience, Plan, StopKind,
};

use self::pace::Pace;
use self::parent::Forker;
use self::team::Team;
use self::watch::Watch;
use crate::{Driver, Launcher, Options, Recipe, Session, available_memory};

/// The longest that the supervisor waits without looking at the interrupt flag.
const TICK: Duration = Duration::from_millis(20);
/// More processes than this would bring one machine down rather than test it.
const MOST_LOCAL_RANKS: u32 = 256;
const MIB: u64 = 1 << 20;

/// A real backend: the workers of a [`Driver`], started, watched and replaced.
///
/// Making one starts nothing. Dropping it leaves no process and no file behind.
pub struct Supervisor {
    driver: Box<dyn Driver + Send>,
    options: Options,
    team: Option<Team>,
    forking: Forking,
    pace: Option<Pace>,
    site: OnceCell<Site>,
    /// Why `capabilities` found no site, kept for `launch`: looking again would take as long.
    obstacle: Cell<Option<BackendError>>,
}

/// What a driver needs, found once.
struct Site {
    options: Options,
    recipe: Recipe,
    /// The number of workers of a launcher that decides it itself.
    fixed_size: Option<u32>,
    session: Session,
}

enum Forking {
    Untried,
    /// It has worked. The forker is here unless it has ranks, or has died.
    Works(Option<Box<Forker>>),
    Fails,
}

impl Supervisor {
    /// A backend with the workers of `driver`.
    pub fn new(driver: impl Driver + Send + 'static, options: Options) -> Self {
        let (driver, site, obstacle) = (Box::new(driver), OnceCell::new(), Cell::new(None));
        Self { driver, options, team: None, forking: Forking::Untried, pace: None, site, obstacle }
    }

    fn site(&self) -> Result<&Site, BackendError> {
        if let Some(site) = self.site.get() {
            return Ok(site);
        }
        self.obstacle.take().map_or(Ok(()), Err)?;
        let site = Site::prepare(&*self.driver, &self.options)?;
        Ok(self.site.get_or_init(|| site))
    }

    fn end_team(&mut self) {
        if let (Some(team), Some(site)) = (self.team.take(), self.site.get())
            && let Some(forker) = team.end(&site.session)
        {
            self.forking = Forking::Works(Some(forker));
        }
    }
}

impl Backend for Supervisor {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(self.driver.name(), self.driver.profile());
        match self.site() {
            Ok(site) => {
                capabilities.max_ranks = site.max_ranks();
                let recipe = &site.recipe;
                capabilities.profile = recipe.profile.clone().unwrap_or(capabilities.profile);
                capabilities.switches = recipe.switches.clone();
                capabilities.features = recipe.features.clone();
                capabilities.queued = recipe.queued;
                capabilities.exclusions = recipe.exclusions.clone();
                capabilities.settings = recipe.settings.clone();
                capabilities.settings.retain(|setting| !recipe.is_set(&setting.name));
            }
            Err(obstacle) => self.obstacle.set(Some(obstacle)),
        }
        capabilities
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.end_team();
        self.site()?;
        let site = self.site.get().expect("it was just prepared");
        site.session.check_interrupt()?;
        site.check_ranks(launch.world.ranks)?;
        let (team, took) = self.forking.start(site, launch).map_err(|error| match error {
            BackendError::Failed(message) => site
                .refusal_in(&message)
                .unwrap_or_else(|| BackendError::Failed(site.with_caveat(&message))),
            other => other,
        })?;
        self.pace.get_or_insert_with(|| Pace::new(site.recipe.lazy_setup)).note_launch(took);
        self.team = Some(team);
        Ok(())
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        if !plan.features().is_empty() {
            self.capabilities().admit(plan)?;
        }
        let team = self.team.as_mut().filter(|team| team.world == plan.world && team.is_whole);
        let (Some(team), Some(site), Some(pace)) = (team, self.site.get(), &mut self.pace) else {
            return Err(BackendError::Failed("no ranks are running for this plan's world".into()));
        };
        site.check_memory(plan)?;
        team.is_whole = false;
        let work = pace.work(plan);
        let mut watch = Watch::start(&site.session, team, plan)?;
        watch.wait(pace.allowance(work, patience))?;
        watch.look_again(pace.slack())?;
        let standstill = watch.longest_standstill;
        let mut observation = watch.finish()?;
        if !observation.is_clean() {
            let output: String =
                (0..plan.ranks.len()).map(|rank| team.parent.output(rank)).collect();
            site.refusal_in(&output).map_or(Ok(()), Err)?;
        }
        match observation.stops.first_mut().map(|stop| &mut stop.kind) {
            None => {
                team.is_whole = true;
                pace.note_run(work, standstill);
            }
            Some(StopKind::Crash(text) | StopKind::Error(text)) => *text = site.with_caveat(text),
            Some(StopKind::Stuck) => {}
        }
        if !team.is_whole {
            // Stuck ranks spin, and would slow down whatever the caller does next.
            team.board.hang_up();
        }
        Ok(observation)
    }

    fn environment(&self) -> Environment {
        let (Some(team), Some(site)) = (&self.team, self.site.get()) else {
            return Environment::default();
        };
        let ranks = team.world.ranks as usize;
        environment::assemble(
            &team.board.descriptions[..ranks],
            &team.hosts[..ranks],
            site.launcher(),
        )
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.end_team();
    }
}

impl Forking {
    /// Starts ranks in the quickest way that works, and tells how long they took.
    fn start(&mut self, site: &Site, launch: &Launch) -> Result<(Team, Duration), BackendError> {
        let timed = |forker| {
            let start = Instant::now();
            Team::start(site, launch, forker).map(|team| (team, start.elapsed()))
        };
        // A library may read its settings as it is loaded, which in a forker has already happened.
        let may_fork = site.launcher().is_none() && launch.switch.0.is_empty();
        let words = site.recipe.forker.as_ref().filter(|_| may_fork);
        let Some(words) = words.filter(|_| !matches!(self, Self::Fails)) else {
            return timed(None);
        };
        let kept = if let Self::Works(forker) = self { forker.take() } else { None };
        let forker = kept.map_or_else(|| team::start_forker(site, words), Ok)?;
        match timed(Some(forker)) {
            Err(BackendError::Failed(_)) => {
                let spawned = timed(None)?;
                if matches!(self, Self::Untried) {
                    *self = Self::Fails;
                }
                Ok(spawned)
            }
            forked => forked.inspect(|_| *self = Self::Works(None)),
        }
    }
}

impl Site {
    fn prepare(driver: &dyn Driver, options: &Options) -> Result<Self, BackendError> {
        let session = Session::new(options)?;
        let recipe = driver.prepare(&session, options)?;
        let mut site = Self { options: options.clone(), recipe, fixed_size: None, session };
        if let Some(launcher) = site.launcher().filter(|launcher| !launcher.takes_ranks()) {
            site.fixed_size = Some(parent::count_workers(&site, launcher)?);
        }
        Ok(site)
    }

    fn launcher(&self) -> Option<&Launcher> {
        self.options.launcher.as_ref().or(self.recipe.launcher.as_ref())
    }

    fn max_ranks(&self) -> Option<u32> {
        let here = self.recipe.max_ranks.unwrap_or(MOST_LOCAL_RANKS);
        let here = self.options.listen.is_none().then_some(here);
        here.into_iter().chain(self.fixed_size).min()
    }

    fn check_ranks(&self, ranks: u32) -> Result<(), BackendError> {
        let Some(most) = self.max_ranks().filter(|&most| ranks > most) else { return Ok(()) };
        let reason = if self.fixed_size == Some(most) {
            format!("the launcher starts {most}; write {{ranks}} where it takes their number")
        } else if self.recipe.max_ranks.is_some() {
            format!("this machine has devices for {most}")
        } else {
            format!("one machine runs {most} at most")
        };
        Err(BackendError::Refused(format!("{ranks} ranks are needed, but {reason}")))
    }

    /// The kernel would grant too much memory and then kill a rank, which looks like a crash.
    fn check_memory(&self, plan: &Plan) -> Result<(), BackendError> {
        let slots = plan.slots.iter().map(|slot| slot.guarded_bytes());
        let reads = plan.reads.iter().map(|read| read.extent.len);
        let needed = slots.chain(reads).fold(0, u64::saturating_add) / MIB;
        let is_here = self.recipe.uses_host_memory && self.options.listen.is_none();
        match (is_here && needed > 256).then(available_memory).flatten() {
            Some(available) if needed > available / MIB / 2 => Err(BackendError::Refused(format!(
                "the schedule's buffers and reads take {needed} MiB, \
                 which is over half of the {} MiB available",
                available / MIB
            ))),
            _ => Ok(()),
        }
    }

    fn refusal_in(&self, output: &str) -> Option<BackendError> {
        let start = output.find(self.recipe.refusal_prefix.as_ref()?)?;
        Some(BackendError::Refused(output[start..].lines().next()?.into()))
    }

    /// It goes on the first line, which is all that a summary shows.
    fn with_caveat(&self, text: &str) -> String {
        let Some(caveat) = &self.recipe.caveat else { return text.into() };
        let (first_line, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        format!("{first_line} ({caveat}){rest}")
    }
}
