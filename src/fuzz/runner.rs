//! Runs schedules on a backend and compares what comes back with the model.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::plan::{Lowering, Uncompared};
use p2pfuzz_schedule::{
    Backend, BackendError, Capabilities, Exclusion, Invalid, Launch, Patience, Plan, Schedule,
    Switch, World,
};
use p2pfuzz_sim::check::Verdict;
use p2pfuzz_sim::fault::Facts;
use p2pfuzz_sim::predict::Predictor;
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::compare::{Failure, classify};
use crate::fuzz::steer::{Avoided, trips};

/// How often a run is tried when its ranks are disturbed from outside or don't start.
const ATTEMPTS: u32 = 10;
/// Of those, how many may be launches that failed by themselves.
const LAUNCH_ATTEMPTS: u32 = 2;
/// What a launch is taken to cost before there has been one.
const USUAL_LAUNCH_TIME: Duration = Duration::from_secs(1);

/// Why a schedule could not be tested. Never a finding.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The backend could not be started or asked.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The schedule, an option or the backend's profile is invalid.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The schedule has a problem of its own, so a failure would prove nothing.
    #[error("the schedule's own verdict on {profile} is {verdict}")]
    Unsound {
        /// The backend's profile.
        profile: &'static Profile,
        /// What is wrong with the schedule.
        verdict: Verdict,
    },
    /// The tester caught itself out.
    #[error("{0}")]
    Tester(String),
}

/// How often a schedule failed.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// How often it was run.
    pub runs: u32,
    /// How many of those failed.
    pub failures: u32,
    /// The first of the failures.
    pub first_failure: Option<Failure>,
    /// How many runs passed before that, and how many since the last failure.
    pub(crate) early_passes: u32,
    pub(crate) late_passes: u32,
}

impl Tally {
    /// Counts one run.
    pub fn record(&mut self, outcome: Option<Failure>) {
        self.runs += 1;
        self.failures += u32::from(outcome.is_some());
        self.late_passes = if outcome.is_some() { 0 } else { self.late_passes + 1 };
        self.first_failure = self.first_failure.take().or(outcome);
        self.early_passes += u32::from(self.first_failure.is_none());
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.runs += other.runs;
        self.failures += other.failures;
        self.first_failure = self.first_failure.take().or(other.first_failure);
    }

    /// Whether it has failed, and has never passed.
    pub(crate) fn is_steady(&self) -> bool {
        self.failures > 0 && self.failures == self.runs
    }

    /// A wrong byte is the right one by chance once in 256 runs, which is no sign of a race.
    pub(crate) fn is_nearly_steady(&self) -> bool {
        self.rate() >= 0.98
    }

    /// The share of the runs that failed.
    pub fn rate(&self) -> f64 {
        f64::from(self.failures) / f64::from(self.runs.max(1))
    }
}

/// A backend, and what it takes to test one schedule after another on it.
///
/// Ranks are kept from run to run, and replaced after a failure or for another world. A runner
/// doesn't check a schedule's own verdict: that is for [`check`](p2pfuzz_sim::check::check).
///
/// ```
/// use p2pfuzz::sim::{Profile, machine::Simulator};
/// use p2pfuzz::{Runner, compare::Symptom};
///
/// let schedule = "ranks 2; rank 0: buf a u8[8]; send a to 1; rank 1: buf x u8[8]; recv x from 0";
/// let mut backend = Simulator::new(Profile::XCCL, vec!["zeros if bytes>4".parse()?]);
/// let failure = Runner::new(&mut backend)?.run(&schedule.parse()?)?;
/// assert_eq!(failure.map(|failure| failure.symptom), Some(Symptom::Zeros));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Runner<'a> {
    backend: &'a mut dyn Backend,
    capabilities: Capabilities,
    profile: &'static Profile,
    /// How long to wait for a rank. It starts as [`Patience::Long`], whose hangs can be believed.
    pub patience: Patience,
    /// The next launch, or the last one.
    launch: Launch,
    /// The id for the next write, while there are ranks that can be used.
    next_write: Option<u32>,
    lowering: Lowering,
    predictor: Predictor,
    pub(crate) matching: Matching,
    pub(crate) plan: Plan,
    created: Instant,
    /// What all runs have cost.
    pub(crate) run_time: Duration,
    /// What all launches have cost, and their number.
    launch_time: Duration,
    launches: u32,
    /// How many runs the current ranks have made.
    age: u32,
    /// Whether to go on with the same ranks after wrong data, where the backend allows it.
    pub(crate) keeps_ranks: bool,
    /// The most of the host's memory that the ranks may hold. Fresh ones have nothing in caches.
    pub(crate) max_memory: u64,
    /// Why runs had to be tried again, for the campaign's summary.
    pub(crate) setbacks: Vec<String>,
}

impl<'a> Runner<'a> {
    /// Launches nothing yet.
    pub fn new(backend: &'a mut dyn Backend) -> Result<Self, Error> {
        let capabilities = backend.capabilities();
        Ok(Self {
            profile: Profile::named(&capabilities.profile)?,
            backend,
            created: Instant::now(),
            capabilities,
            patience: Patience::Long,
            launch: Launch::new(World::default(), 0),
            next_write: None,
            lowering: Lowering::default(),
            predictor: Predictor::default(),
            matching: Matching::default(),
            plan: Plan::default(),
            run_time: Duration::ZERO,
            launch_time: Duration::ZERO,
            launches: 0,
            age: 0,
            keeps_ranks: false,
            max_memory: u64::MAX,
            setbacks: Vec::new(),
        })
    }

    /// The promises that the backend is held to.
    pub fn profile(&self) -> &'static Profile {
        self.profile
    }

    /// What the backend said of itself.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The backend.
    pub fn backend(&self) -> &dyn Backend {
        self.backend
    }

    /// The clock that every budget of the search goes by: the backend's own, or else the real one.
    pub(crate) fn now(&self) -> Duration {
        self.backend.virtual_time().unwrap_or_else(|| self.created.elapsed())
    }

    /// What a launch has cost on average.
    pub(crate) fn launch_cost(&self) -> Duration {
        self.launch_time.checked_div(self.launches).unwrap_or(USUAL_LAUNCH_TIME)
    }

    /// The first of the backend's exclusions that a message of `plan` meets.
    pub fn exclusion_of(&self, plan: &Plan) -> Result<Option<&Exclusion>, Invalid> {
        let exclusions = &self.capabilities.exclusions;
        let facts = if exclusions.is_empty() { Vec::new() } else { Facts::of(plan, self.profile) };
        for exclusion in exclusions {
            if trips(&[Avoided::exclusion(&exclusion.conditions.parse()?)], &facts) {
                return Ok(Some(exclusion));
            }
        }
        Ok(None)
    }

    /// Gives the next run fresh ranks, with cold communicators.
    pub fn restart(&mut self) {
        self.next_write = None;
    }

    /// Like [`Runner::restart`]. Later launches take the seeds that follow `seed`.
    pub fn reseed(&mut self, seed: u64) {
        self.set_seed(seed);
        self.restart();
    }

    /// Later launches take the seeds that follow `seed`.
    pub(crate) fn set_seed(&mut self, seed: u64) {
        self.launch.seed = seed;
    }

    pub(crate) fn switch(&self) -> &Switch {
        &self.launch.switch
    }

    /// How many runs the ranks have made that the next run of `world` would get.
    pub(crate) fn age_for(&self, world: &World) -> u32 {
        if self.next_write.is_some() && self.launch.world == *world { self.age } else { 0 }
    }

    /// Sets these variables in the ranks of all later runs.
    pub fn set_switch(&mut self, switch: &Switch) {
        if self.launch.switch != *switch {
            self.launch.switch = switch.clone();
            self.restart();
        }
    }

    /// Runs `schedule` once.
    pub fn run(&mut self, schedule: &Schedule) -> Result<Option<Failure>, Error> {
        self.prepare(schedule)?;
        self.run_prepared(schedule)
    }

    /// Runs `schedule` `runs` times, each on a fresh launch.
    pub fn repeat(&mut self, schedule: &Schedule, runs: u32) -> Result<Tally, Error> {
        self.prepare(schedule)?;
        let mut tally = Tally::default();
        for _ in 0..runs {
            self.restart();
            tally.record(self.run_prepared(schedule)?);
        }
        Ok(tally)
    }

    /// What the last schedule ran without its bytes being checked, with what it never read.
    pub(crate) fn uncompared(&self) -> Vec<Uncompared> {
        let unread = self.predictor.unread(&self.plan, &self.matching);
        self.plan.uncompared.iter().copied().chain(unread.map(Uncompared::Unread)).collect()
    }

    /// Makes `plan` and `matching` those of `schedule`.
    pub(crate) fn prepare(&mut self, schedule: &Schedule) -> Result<(), Invalid> {
        self.lowering.lower(schedule, &mut self.plan)?;
        self.matching.rematch(&self.plan, self.profile);
        self.predictor.predict(&mut self.plan, &self.matching)
    }

    /// Runs the plan of the last [`Runner::prepare`], which was given `schedule`.
    pub(crate) fn run_prepared(&mut self, schedule: &Schedule) -> Result<Option<Failure>, Error> {
        /// Leaves room for the writes of the largest plan.
        const LAST_FIRST_WRITE: u32 = 1 << 30;
        self.capabilities.admit(&self.plan)?;
        let usable = self.next_write.take().filter(|&next| next <= LAST_FIRST_WRITE);
        let first_write = match usable
            .filter(|_| self.launch.world == self.plan.world && self.fits_in_memory())
        {
            Some(next) => next,
            None => {
                self.launch_ranks()?;
                if !self.fits_in_memory() {
                    let cause = "a schedule's buffers and their copies take more than is allowed";
                    return Err(BackendError::OutOfMemory(cause.into()).into());
                }
                1
            }
        };
        self.plan.renumber_writes(first_write);
        let started = self.now();
        let observation = self.backend.run(&self.plan, self.patience)?;
        self.run_time += self.now() - started;
        self.age += 1;

        let survives = self.keeps_ranks && self.capabilities.survives_wrong_data;
        if observation.is_clean() || (survives && observation.stops.is_empty()) {
            self.next_write = Some(self.plan.writes.end);
        }
        Ok(classify(schedule, &self.plan, self.profile, observation))
    }

    /// Like [`Runner::run_prepared`], but it tries again where an error says nothing of the plan.
    pub(crate) fn run_with_retries(
        &mut self,
        schedule: &Schedule,
    ) -> Result<Option<Failure>, Error> {
        let mut failed_launches = 0;
        for _ in 1..ATTEMPTS {
            match self.run_prepared(schedule) {
                Err(Error::Backend(BackendError::Disturbed(cause))) => self.note_setback(&cause),
                Err(Error::Backend(BackendError::Failed(cause)))
                    if failed_launches + 1 < LAUNCH_ATTEMPTS =>
                {
                    failed_launches += 1;
                    self.note_setback(&cause);
                }
                outcome => return outcome,
            }
        }
        self.run_prepared(schedule)
    }

    pub(crate) fn note_setback(&mut self, cause: &str) {
        self.setbacks.push(cause.lines().next().unwrap_or_default().into());
    }

    fn fits_in_memory(&self) -> bool {
        self.max_memory == u64::MAX || self.backend.host_memory(&self.plan) <= self.max_memory
    }

    fn launch_ranks(&mut self) -> Result<(), BackendError> {
        self.launch.world.clone_from(&self.plan.world);
        self.launch.seed = self.launch.seed.wrapping_add(1);
        self.age = 0;
        let started = self.now();
        self.backend.launch(&self.launch)?;
        self.launch_time += self.now() - started;
        self.launches += 1;
        Ok(())
    }
}
