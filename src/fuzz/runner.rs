//! Runs schedules on a backend and compares what comes back with the model.

use p2pfuzz_schedule::plan::Lowering;
use p2pfuzz_schedule::{
    Backend, BackendError, Capabilities, Invalid, Launch, Patience, Plan, Schedule, Switch, World,
};
use p2pfuzz_sim::check::Verdict;
use p2pfuzz_sim::predict::Predictor;
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::compare::{Failure, classify};

/// Why a schedule could not be tested. Never a finding.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Tally {
    /// How often it was run.
    pub runs: u32,
    /// How many of those failed.
    pub failures: u32,
    /// The first of the failures.
    pub first_failure: Option<Failure>,
}

impl Tally {
    /// Counts one run.
    pub fn record(&mut self, outcome: Option<Failure>) {
        self.runs += 1;
        self.failures += u32::from(outcome.is_some());
        self.first_failure = self.first_failure.take().or(outcome);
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
}

impl<'a> Runner<'a> {
    /// Launches nothing yet.
    pub fn new(backend: &'a mut dyn Backend) -> Result<Self, Error> {
        let capabilities = backend.capabilities();
        Ok(Self {
            profile: Profile::named(&capabilities.profile)?,
            backend,
            capabilities,
            patience: Patience::Long,
            launch: Launch::new(World::default(), 0),
            next_write: None,
            lowering: Lowering::default(),
            predictor: Predictor::default(),
            matching: Matching::default(),
            plan: Plan::default(),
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

    /// Gives the next run fresh ranks, with cold communicators.
    pub fn restart(&mut self) {
        self.next_write = None;
    }

    /// Like [`Runner::restart`]. Later launches take the seeds that follow `seed`.
    pub fn reseed(&mut self, seed: u64) {
        self.launch.seed = seed;
        self.restart();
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
        let first_write = match usable.filter(|_| self.launch.world == self.plan.world) {
            Some(next) => next,
            None => {
                self.launch.world.clone_from(&self.plan.world);
                self.launch.seed = self.launch.seed.wrapping_add(1);
                self.backend.launch(&self.launch)?;
                1
            }
        };
        self.plan.renumber_writes(first_write);
        let observation = self.backend.run(&self.plan, self.patience)?;
        if observation.is_clean() {
            self.next_write = Some(self.plan.writes.end);
            return Ok(None);
        }
        Ok(classify(schedule, &self.plan, self.profile, observation))
    }
}
