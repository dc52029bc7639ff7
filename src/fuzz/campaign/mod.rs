//! The main job: generate, run, compare, shrink, explain, and go on.

mod canary;
mod cause;
mod investigate;
mod ledger;
mod opening;
mod stint;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{Backend, BackendError, Capabilities, Invalid, Plan, Schedule};

use crate::fuzz::compare::Failure;
use crate::fuzz::finding::{Finding, Known, Target};
use crate::fuzz::generate::{Coverage, Space};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::{Limits, Sighting, require_ok};
use ledger::Ledger;
use stint::Ground;

/// What to search, and for how long. It ends at the first limit that it reaches.
///
/// ```
/// use p2pfuzz::Campaign;
/// use p2pfuzz::sim::{Profile, machine::Simulator};
///
/// let mut backend = Simulator::new(Profile::XCCL, vec!["hang if batch-ops>=3".parse()?]);
/// let mut campaign = Campaign::new(7);
/// campaign.runs = Some(1000);
/// let summary = campaign.run(&mut backend, |_| {})?;
/// assert_eq!(summary.findings[0].minimal.messages(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Campaign {
    /// On the simulator, the same seed gives the same campaign within a release.
    pub seed: u64,
    /// The most ranks in a schedule.
    pub max_ranks: u32,
    /// How long to search. With neither this nor `runs`: 100,000 schedules on the simulator, and
    /// a minute on a real backend.
    pub time: Option<Duration>,
    /// How long a failure may take to shrink and explain, even past `time`.
    pub grace: Duration,
    /// The most schedules to run, not counting those of shrinking.
    pub runs: Option<u64>,
    /// The most new findings.
    pub max_findings: Option<usize>,
    /// The most bytes that all ranks of a schedule may take together on a real backend.
    pub max_memory: u64,
    /// See [`Space::unpromised`].
    pub unpromised: bool,
    /// Schedules to run as they are before any other, each on a fresh launch.
    pub first: Vec<Schedule>,
    /// A schedule to run and then mutate, instead of generating any.
    pub from: Option<Schedule>,
    /// Earlier findings. Each is replayed, and one that still fails is not reported as new.
    pub known: Vec<Known>,
    /// How findings name the backend, where its capabilities don't say enough.
    pub target: Option<Target>,
    /// Once set, the campaign ends with what it has, a half-shrunk failure included.
    pub interrupt: Arc<AtomicBool>,
}

/// What a campaign tells its listener as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// More schedules have been run.
    Progress(&'a Summary),
    /// This failure is about to be shrunk.
    Shrinking(&'a Failure),
    /// Experiments on this minimal schedule are about to begin.
    Explaining(&'a Schedule),
    /// A new finding is complete, except for its count of duplicates.
    Found(&'a Finding),
    /// The campaign is about to end with an error, having got this far.
    CutShort(&'a Summary),
}

/// What a campaign did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The schedules that it ran, not counting those of shrinking.
    pub schedules: u64,
    /// The messages in them.
    pub messages: u64,
    /// What those messages were like.
    pub coverage: Coverage,
    /// The new findings, one for each cause.
    pub findings: Vec<Finding>,
    /// What became of each of [`Campaign::known`].
    pub known: Vec<Replay>,
    /// Whether it was interrupted.
    pub interrupted: bool,
    /// What it had to work around, in sentences: ranks killed from outside, launches that failed,
    /// messages that the user's settings rule out.
    pub notes: Vec<String>,
}

/// What became of an earlier finding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replay {
    /// Whether its minimal schedule failed as before; nothing if it couldn't be run here.
    pub still_fails: Option<bool>,
    /// How many failures of the search were put down to it.
    pub sightings: u64,
}

impl Campaign {
    /// Up to four ranks and 1 GiB, for the default length.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            max_ranks: 4,
            time: None,
            grace: Duration::from_secs(90),
            runs: None,
            max_findings: None,
            max_memory: 1 << 30,
            unpromised: false,
            first: Vec::new(),
            from: None,
            known: Vec::new(),
            target: None,
            interrupt: Arc::default(),
        }
    }

    /// Its limits on time and on schedules, with the defaults filled in.
    pub fn length(&self, simulated: bool) -> (Option<Duration>, Option<u64>) {
        match (self.time, self.runs) {
            (None, None) if simulated => (None, Some(100_000)),
            (None, None) => (Some(Duration::from_secs(60)), None),
            given => given,
        }
    }

    /// Runs it on one backend.
    pub fn run(
        &self,
        backend: &mut dyn Backend,
        mut listener: impl FnMut(Event),
    ) -> Result<Summary, Error> {
        self.drive(
            &mut [backend],
            |backends| &mut *backends[0],
            |ledger, backends| ledger.search(backends[0]),
            &mut listener,
        )
    }

    /// Runs it on several copies of a backend at once. On the simulator, and with no time limit,
    /// the summary is the same for any number of them.
    pub fn run_jobs(
        &self,
        backends: &mut [Box<dyn Backend + Send>],
        mut listener: impl FnMut(Event),
    ) -> Result<Summary, Error> {
        match backends {
            [] => Err(Invalid::new("a campaign needs at least one job").into()),
            [only] => self.run(&mut **only, listener),
            _ => self.drive(
                backends,
                |all| &mut *all[0],
                |ledger, all| ledger.search_in_parallel(all),
                &mut listener,
            ),
        }
    }

    fn drive<B>(
        &self,
        backends: &mut [B],
        first_of: fn(&mut [B]) -> &mut dyn Backend,
        search: fn(&mut Ledger, &mut [B]) -> Result<Vec<Sighting>, Error>,
        listener: &mut dyn FnMut(Event),
    ) -> Result<Summary, Error> {
        let ground = self.ground(&Runner::new(first_of(backends))?)?;
        let summary = Summary {
            schedules: 0,
            messages: 0,
            coverage: Coverage::new(&ground.space),
            findings: Vec::new(),
            known: vec![Replay::default(); self.known.len()],
            interrupted: false,
            notes: Vec::new(),
        };
        let runs = self.length(!ground.space.costly).1.unwrap_or(u64::MAX);
        let mut ledger = Ledger {
            ground: &ground,
            summary,
            causes: Arc::new([]),
            runs,
            listener,
            stints: 0,
            bytes: 0,
        };
        let mut work = || {
            ledger.open(self, first_of(backends))?;
            while !self.has_enough(&ledger) {
                let sightings = search(&mut ledger, backends)?;
                if sightings.is_empty() {
                    break;
                }
                for sighting in sightings {
                    if !self.has_enough(&ledger) {
                        ledger.investigate(self, first_of(backends), sighting)?;
                    }
                }
            }
            Ok(())
        };
        match work() {
            Ok(()) | Err(Error::Backend(BackendError::Interrupted)) => Ok(Summary {
                interrupted: self.interrupt.load(Ordering::Relaxed),
                ..ledger.summary
            }),
            Err(error) => {
                (ledger.listener)(Event::CutShort(&ledger.summary));
                Err(error)
            }
        }
    }

    fn has_enough(&self, ledger: &Ledger) -> bool {
        self.max_findings.is_some_and(|most| ledger.summary.findings.len() >= most)
    }

    fn ground(&self, runner: &Runner) -> Result<Ground, Error> {
        let (profile, capabilities) = (runner.profile(), runner.capabilities());
        let costly = !capabilities.simulated;
        let mut space = Space::new(profile);
        space.max_ranks = self.max_ranks.min(capabilities.max_ranks.unwrap_or(u32::MAX));
        space.max_memory = if costly { self.max_memory } else { u64::MAX };
        (space.unpromised, space.costly) = (self.unpromised, costly);
        if let Some(obstacle) = space.obstacle() {
            return Err(Invalid::new(obstacle).into());
        }
        self.first
            .iter()
            .chain(&self.from)
            .try_for_each(|schedule| require_ok(schedule, profile))?;
        let base = self
            .from
            .as_ref()
            .map(Plan::lower)
            .transpose()?
            .map(|plan| Scenario::lift(&plan, profile));
        if base.as_ref().is_some_and(|base| base.messages.is_empty()) {
            return Err(Invalid::new("the schedule to mutate has no messages").into());
        }
        let limits = Limits {
            deadline: self.length(!costly).0.and_then(|time| Instant::now().checked_add(time)),
            interrupt: self.interrupt.clone(),
            max_ranks: space.max_ranks,
            max_memory: space.max_memory.max(base.as_ref().map_or(0, Scenario::memory)),
        };
        Ok(Ground { seed: self.seed, space, base, limits })
    }

    fn target_or(&self, capabilities: &Capabilities) -> Target {
        self.target.clone().unwrap_or_else(|| Target {
            name: capabilities.name.clone(),
            arguments: Vec::new(),
            simulated: capabilities.simulated,
        })
    }
}
