//! Cuts a backend's failure down to the simplest schedule that fails the same way.
//!
//! Simplest means fewest ranks, then messages, then bytes; `order` settles the rest, so that one
//! defect has one minimum. Every schedule that is tried is `ok` under the backend's profile.

pub(crate) mod bisect;
mod confirm;
mod order;
mod passes;
mod rebuild;
mod reproduce;
mod settings;
mod shrinker;
mod suspects;
mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{Patience, Schedule};
use p2pfuzz_sim::Profile;

pub(crate) use reproduce::FirstFailure;

use crate::fuzz::bounds::Bounds;
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Failure;
use crate::fuzz::oracle::{Isolation, Oracle};
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::soundness::{Soundness, require_ok};
use confirm::Confirmation;
use order::Complexity;
use shrinker::Shrinker;

/// How long past the deadline the best case may still be confirmed.
const CONFIRMING_TIME: Duration = Duration::from_secs(30);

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
    /// How long to try to see the failure again, on the backend's clock. Each time that it is seen
    /// earns as much again.
    pub(crate) effort: Option<Duration>,
    pub(crate) bounds: Bounds,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            deadline: None,
            interrupt: Arc::default(),
            max_ranks: 4,
            max_memory: u64::MAX,
            effort: None,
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
    let (shrunk, _) = minimize(&mut oracle, &first);
    oracle.finish()?;
    Ok(Some(shrunk))
}

/// Reproduces, shrinks and confirms a failure. Also gives the case that `minimal` is the text of.
pub(crate) fn minimize(oracle: &mut Oracle, first: &FirstFailure) -> (Shrunk, Case) {
    oracle.least_soundness = oracle.least_soundness.min(first.case.candidate.soundness);
    let mut best = attempt(oracle, first);
    if let Some(isolation) = best.as_ref().and_then(|it| it.retry_with)
        && !oracle.is_halted()
    {
        let so_far = (oracle.runner.switch().clone(), oracle.rate, oracle.proof_launches);
        // Used ranks or a short deadline made something fail that doesn't. Allow neither now.
        oracle.isolate(isolation);
        oracle.forget();
        oracle.runner.patience = Patience::Long;
        oracle.runner.set_switch(&first.settings);
        oracle.rate = 1.0;
        oracle.proof_launches = 1;
        match attempt(oracle, first).filter(Attempt::is_confirmed) {
            Some(second) => best = Some(second),
            None => {
                oracle.runner.set_switch(&so_far.0);
                oracle.rate = so_far.1;
                oracle.proof_launches = so_far.2;
            }
        }
    }
    let fresh_runs = best.as_ref().map(|it| it.shrunk.confirmation.runs);
    // A case that there was no time to confirm is still better than the one that was seen first.
    let kept = best.filter(|it| it.is_confirmed() || oracle.is_halted());
    kept.map(|it| (it.shrunk, it.case)).unwrap_or_else(|| {
        let case = first.case.clone();
        let runs = fresh_runs.unwrap_or_else(|| oracle.runs_of(&case.candidate));
        let shrunk = Shrunk {
            minimal: case.candidate.schedule.clone(),
            failure: case.failure.clone(),
            original: case.candidate.schedule.clone(),
            shrink_runs: oracle.runs,
            confirmation: Tally { runs, ..Tally::default() },
            is_minimal: !oracle.is_halted(),
        };
        (shrunk, case)
    })
}

struct Attempt {
    shrunk: Shrunk,
    case: Case,
    /// If the result doesn't fail on fresh launches as it did while it was shrunk: how fresh the
    /// ranks of another attempt have to be.
    retry_with: Option<Isolation>,
}

impl Attempt {
    fn is_confirmed(&self) -> bool {
        self.shrunk.confirmation.failures > 0
    }
}

fn attempt(oracle: &mut Oracle, first: &FirstFailure) -> Option<Attempt> {
    let start = first.reproduce(oracle).or_else(|| {
        // There was no time to see it again, but there is always time to confirm it.
        oracle.is_halted().then(|| first.case.clone())
    })?;
    let mut shrinker = Shrinker::new(oracle, start.clone());
    shrinker.shrink();
    // A setting that isn't needed may have made a smaller case pass.
    if settings::drop_unneeded(shrinker.oracle, &shrinker.best.candidate) {
        shrinker.shrink();
    }
    let is_minimal = !shrinker.oracle.is_halted();
    let shrink_runs = shrinker.oracle.runs;
    let mut best = shrinker.best;

    let (deadline, effort) = (oracle.limits.deadline, oracle.limits.effort.take());
    oracle.limits.deadline = deadline.and_then(|end| end.checked_add(CONFIRMING_TIME));
    let Confirmation { tally: confirmation, needs_repeats } = confirm::confirm(oracle, &best);
    let retry_with = match confirmation.failures {
        0 => Some(Isolation::EachSchedule),
        _ => needs_repeats.then_some(Isolation::EachRun),
    };
    (oracle.limits.deadline, oracle.limits.effort) = (deadline, effort);
    best.failure = confirmation.first_failure.clone().unwrap_or(best.failure);

    let needs_history = best.candidate.facts.len() > first.case.candidate.facts.len();
    let original = if needs_history { &start } else { &first.case };
    let shrunk = Shrunk {
        minimal: best.candidate.schedule.clone(),
        failure: best.failure.clone(),
        original: original.candidate.schedule.clone(),
        shrink_runs,
        confirmation,
        is_minimal,
    };
    Some(Attempt { shrunk, case: best, retry_with })
}

/// Sound scenarios that are one edit simpler than `scenario`, the largest edits first.
pub(crate) fn simpler_scenarios(scenario: &Scenario, profile: &Profile) -> Vec<Scenario> {
    const EDITS_OF_EACH_PASS: usize = 32;
    let edits =
        |pass| (0..EDITS_OF_EACH_PASS).map_while(move |index| passes::apply(pass, index, scenario));
    let halved = scenario.edited(|scenario| {
        for message in &mut scenario.messages {
            message.elements = message.elements.div_ceil(2);
        }
    });
    let candidates = passes::PASSES.into_iter().flat_map(edits).chain([halved]);
    let is_simpler = |candidate: &Scenario| Complexity::of(candidate) < Complexity::of(scenario);
    candidates.filter(|it| is_simpler(it) && it.soundness(profile) == Soundness::Sound).collect()
}
