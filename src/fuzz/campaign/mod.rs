//! The main job: generate, run, compare, shrink, explain, and go on.

mod canary;
mod config;
mod findings;
mod investigate;
mod job;
mod jobs;
mod opening;
mod shard;
mod source;
mod state;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use p2pfuzz_schedule::{Backend, BackendError, Invalid, Schedule};

use crate::fuzz::bounds::Bounds;
use crate::fuzz::compare::Failure;
use crate::fuzz::finding::{Finding, Known, Status, Target};
use crate::fuzz::generate::Coverage;
use crate::fuzz::replay::Replay;
use crate::fuzz::runner::{Error, Runner};
use config::Config;
use jobs::Jobs;
use state::State;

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
pub struct Campaign {
    /// On the simulator, the same seed gives the same campaign within a release.
    pub seed: u64,
    /// The most ranks in a schedule.
    pub max_ranks: u32,
    /// How long to run. With neither this nor `runs`, it ends after a minute or 100,000 schedules.
    pub time: Option<Duration>,
    /// How long past its end a failure may still be shrunk and explained. See [`Campaign::overtime`].
    pub grace: Duration,
    /// The most schedules to run, not counting those of shrinking.
    pub runs: Option<u64>,
    /// The most new findings, not counting those that are [no evidence](Finding::is_evidence).
    pub max_findings: Option<usize>,
    /// The most bytes that all ranks of a schedule may take together.
    pub max_memory: u64,
    /// See [`Space::unpromised`](crate::generate::Space::unpromised).
    pub unpromised: bool,
    /// Whether each launch gets a few of the backend's documented settings.
    pub vary_settings: bool,
    /// Schedules to run as they are before any other, each on a fresh launch.
    pub first: Vec<Schedule>,
    /// A schedule to run and then mutate, instead of generating any.
    pub from: Option<Schedule>,
    /// Earlier findings. Each is replayed, and an open one is not reported as new.
    pub known: Vec<Known>,
    /// How findings name the backend, where its capabilities don't say enough.
    pub target: Option<Target>,
    /// Once set, the campaign ends with what it has, a half-shrunk failure included.
    pub interrupt: Arc<AtomicBool>,
}

/// What a campaign tells its listener as it goes.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// More schedules have been run.
    Progress(&'a Summary),
    /// This failure is about to be shrunk.
    Shrinking(&'a Failure),
    /// Experiments on this minimal schedule are about to begin.
    Explaining(&'a Schedule),
    /// A new finding is complete, except for its count of duplicates.
    Found(&'a Finding),
    /// The summary's finding at this index has been replaced by a simpler or steadier form of its defect.
    Simplified(usize, &'a Finding),
    /// A failure has shrunk to another form of that finding's defect, and is counted with it.
    OtherForm(usize, &'a Finding),
    /// A finding has turned out to be another form of an earlier one's defect.
    Merged {
        /// Where it was in the summary. Those behind it move up.
        index: usize,
        /// The earlier one.
        into: usize,
    },
    /// The campaign is about to end with an error, having got this far.
    CutShort(&'a Summary),
}

/// What a campaign did.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The schedules that it ran, not counting those of shrinking.
    pub schedules: u64,
    /// The messages in them.
    pub messages: u64,
    /// Each kind of thing that they ran without its bytes being checked. As a rule there is none.
    pub uncompared: BTreeSet<String>,
    /// What those messages were like.
    pub coverage: Coverage,
    /// The new findings, one for each cause.
    pub findings: Vec<Finding>,
    /// What became of each of [`Campaign::known`].
    pub known: Vec<Recurrence>,
    /// Whether it was interrupted.
    pub interrupted: bool,
    /// What it had to work around, in sentences: ranks killed from outside, launches that failed,
    /// messages that the user's settings rule out.
    pub notes: Vec<String>,
}

/// What became of an earlier finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recurrence {
    /// What its minimal schedule did.
    pub replay: Replay,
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
            grace: Duration::from_secs(60),
            runs: None,
            max_findings: None,
            max_memory: 1 << 30,
            unpromised: false,
            vary_settings: false,
            first: Vec::new(),
            from: None,
            known: Vec::new(),
            target: None,
            interrupt: Arc::default(),
        }
    }

    /// Its limits on time and on schedules, with the defaults filled in.
    pub fn length(&self) -> (Option<Duration>, Option<u64>) {
        match (self.time, self.runs) {
            (None, None) => (Some(Bounds::USUAL_BUDGET), Some(100_000)),
            given => given,
        }
    }

    /// Its `grace`, cut to a fifth of a given `time`, or to ten seconds if that is more.
    pub fn overtime(&self) -> Duration {
        let most = self.time.map(|time| (time / 5).max(Duration::from_secs(10)));
        most.map_or(self.grace, |most| most.min(self.grace))
    }

    /// Runs it on one backend.
    pub fn run(
        &self,
        backend: &mut dyn Backend,
        mut listener: impl FnMut(Event),
    ) -> Result<Summary, Error> {
        self.run_on(Jobs::One(Box::new(Runner::new(backend)?), Default::default()), &mut listener)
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
            _ => self.run_on(Jobs::Many(backends, Default::default()), &mut listener),
        }
    }

    /// Whether failures may be put down to `known`: none of the findings with its id is fixed.
    fn excuses(&self, known: &Known) -> bool {
        self.known.iter().all(|other| other.id != known.id || other.status == Status::Open)
    }

    fn run_on(&self, mut jobs: Jobs, listener: &mut dyn FnMut(Event)) -> Result<Summary, Error> {
        let config = jobs.with_runner(|runner| Config::new(self, runner))?;
        let mut state = State::new(self, config, listener);
        let outcome = state.run(&mut jobs);
        let State { mut summary, listener, .. } = state;
        match outcome {
            Ok(()) | Err(Error::Backend(BackendError::Interrupted)) => {
                summary.interrupted = self.interrupt.load(Ordering::Relaxed);
                Ok(summary)
            }
            Err(error) => {
                listener(Event::CutShort(&summary));
                Err(error)
            }
        }
    }
}
