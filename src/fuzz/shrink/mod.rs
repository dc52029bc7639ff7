//! Cuts a backend's failure down to the simplest schedule that fails the same way.
//!
//! The failure is first made to come again, on a small guess if possible. A descent then edits that
//! until nothing simpler fails, by a total order that gives one defect one minimum: fewest ranks,
//! then messages, then bytes. Every schedule that is tried is `ok` under the backend's profile.

pub(crate) mod bisect;
mod confirm;
mod descent;
mod edits;
mod guesses;
mod minimal;
mod order;
mod reproduce;
mod shrinker;
mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::Profile;

pub(crate) use guesses::Suspect;
pub(crate) use minimal::Minimal;
pub(crate) use order::Complexity;
pub(crate) use reproduce::FirstFailure;

use crate::fuzz::bounds::Bounds;
use crate::fuzz::compare::Failure;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::soundness::{Soundness, require_ok};

/// Where shrinking stops early, with the best schedule so far.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Nothing smaller is tried after this. The best schedule so far gets 30 s more to be confirmed.
    pub deadline: Option<Instant>,
    /// Once this is set, nothing more is run.
    pub interrupt: Arc<AtomicBool>,
    /// The most ranks that an experiment may use.
    pub max_ranks: u32,
    /// The most bytes that all its ranks may take together.
    pub max_memory: u64,
    /// How long to try to see the failure again, on the backend's clock. One sighting doubles it,
    /// and a second lifts it.
    pub(crate) time_to_reproduce: Option<Duration>,
    /// Nothing smaller is tried once the runner's runs have cost this much.
    pub(crate) max_run_time: Option<Duration>,
    /// Nor once the oracle is this old, on the backend's clock.
    pub(crate) max_elapsed: Option<Duration>,
    /// The most ops in a candidate, which the tester's own memory grows with.
    pub(crate) max_ops: u64,
    pub(crate) bounds: Bounds,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            deadline: None,
            interrupt: Arc::default(),
            max_ranks: 4,
            max_memory: u64::MAX,
            time_to_reproduce: None,
            max_run_time: None,
            max_elapsed: None,
            max_ops: 1 << 15,
            bounds: Bounds::new(Bounds::USUAL_BUDGET, u64::MAX),
        }
    }
}

impl Limits {
    pub(crate) fn is_reached(&self) -> bool {
        self.interrupt.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|end| Instant::now() >= end)
    }
}

/// The outcome of shrinking.
#[derive(Clone, Debug)]
pub struct Shrunk {
    /// The simplest schedule that failed.
    pub minimal: Schedule,
    /// How it failed.
    pub failure: Failure,
    /// The schedule that the shrinking started from, after any earlier messages that it needed.
    pub original: Schedule,
    /// How many backend runs it took to get from one to the other.
    pub shrink_runs: u64,
    /// How often `minimal` then failed again, on fresh launches.
    pub confirmation: Tally,
    /// Whether shrinking ran to its end. If time ran out, a smaller schedule may fail too.
    pub is_minimal: bool,
}

/// Shrinks `schedule`, or gives nothing if it can't be made to fail.
///
/// ```
/// use p2pfuzz::sim::{Profile, machine::Simulator};
/// use p2pfuzz::workload::{Options, Pattern};
/// use p2pfuzz::{Runner, shrink};
///
/// let halo = Pattern::Halo.build(&Options::new(4, 3))?;
/// let mut backend = Simulator::new(Profile::XCCL, vec!["bitflip if bytes>1000".parse()?]);
/// let shrunk = shrink::shrink(&mut Runner::new(&mut backend)?, &halo, Default::default())?;
/// assert!(shrunk.unwrap().minimal.to_string().contains("buf a u8[1001]"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn shrink(
    runner: &mut Runner,
    schedule: &Schedule,
    limits: Limits,
) -> Result<Option<Shrunk>, Error> {
    require_ok(schedule, runner.profile())?;
    let Some(first) = FirstFailure::provoke(runner, schedule, &limits)? else { return Ok(None) };
    let mut oracle = Oracle::new(runner, &first.case.failure, limits);
    let Minimal { shrunk, .. } = Minimal::of(&mut oracle, &first);
    oracle.finish()?;
    Ok(Some(shrunk))
}

/// Sound scenarios that are one edit simpler than `scenario`, the largest edits first.
pub(crate) fn simpler_scenarios(scenario: &Scenario, profile: &Profile) -> Vec<Scenario> {
    const MOST: usize = 256;
    let mut simpler = Vec::new();
    descent::descend(scenario.clone(), &mut |scenario| {
        simpler
            .extend(Some(scenario.clone()).filter(|it| it.soundness(profile) == Soundness::Sound));
        (simpler.len() < MOST).then_some(false)
    });
    simpler
}
