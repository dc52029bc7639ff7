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
mod order;
mod reproduce;
mod shrinker;
mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{Patience, Schedule};
use p2pfuzz_sim::Profile;

pub(crate) use guesses::Suspect;
pub(crate) use order::Complexity;
pub(crate) use reproduce::FirstFailure;

use crate::fuzz::bounds::Bounds;
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::soundness::{Soundness, require_ok};
use confirm::{Confirmation, confirm};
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
    /// How long to try to see the failure again, on the backend's clock. One sighting doubles it,
    /// and a second lifts it.
    pub(crate) effort: Option<Duration>,
    /// Nothing smaller is tried once the runner's runs have cost this much.
    pub(crate) run_time: Option<Duration>,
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
            run_time: None,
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
///
/// A launch takes as long as a thousand runs, so the first attempt keeps its ranks from one
/// candidate to the next. If its result turns out to depend on that, a second one launches anew for
/// every run.
pub(crate) fn minimize(oracle: &mut Oracle, first: &FirstFailure) -> (Shrunk, Case) {
    oracle.least_soundness = oracle.least_soundness.min(first.case.candidate.soundness);
    oracle.limits.max_ranks = oracle.limits.max_ranks.max(first.case.candidate.plan.world.ranks);
    let mut best = attempt(oracle, first, None);
    if let Some(misled) = best.as_ref().filter(|it| it.may_be_misled)
        && !oracle.needs_fresh_ranks
        && !oracle.is_halted()
    {
        let so_far = (oracle.runner.switch().clone(), oracle.rate, oracle.proof_launches);
        let has_varied = oracle.has_varied;
        (oracle.needs_fresh_ranks, oracle.rate) = (true, 1.0);
        // What hangs by the short deadline, and never by the long one, is a slow machine.
        if !misled.is_confirmed() && oracle.case_of(misled.case.candidate.clone()).is_some() {
            oracle.runner.patience = Patience::Long;
        }
        oracle.turn_to(&first.case.failure);
        oracle.runner.set_switch(&first.settings);
        let is_better = |it: &Attempt| {
            it.is_confirmed()
                && (it.shrunk.is_minimal || !misled.is_confirmed() || misled.repeated.is_some())
        };
        let confirmed = misled.case.candidate.scenario.clone().filter(|_| misled.is_confirmed());
        match attempt(oracle, first, misled.repeated.clone().or(confirmed)).filter(is_better) {
            Some(second) => best = Some(second),
            None => {
                oracle.turn_to(&misled.case.failure);
                oracle.runner.set_switch(&so_far.0);
                (oracle.rate, oracle.proof_launches) = (so_far.1, so_far.2);
                (oracle.needs_fresh_ranks, oracle.has_varied) = (false, has_varied);
            }
        }
    }
    let runs = best.as_ref().map_or(oracle.runs as u32, |it| it.shrunk.confirmation.runs);
    // A case that there was no time to confirm is still better than the one that was seen first.
    let kept = best.filter(|it| it.is_confirmed() || oracle.limits.is_reached());
    kept.map(|it| (it.shrunk, it.case)).unwrap_or_else(|| {
        let unconfirmed = Tally { runs, ..Tally::default() };
        let shrunk = Shrunk::new(oracle, &first.case, &first.case);
        (Shrunk { confirmation: unconfirmed, ..shrunk }, first.case.clone())
    })
}

impl Shrunk {
    fn new(oracle: &Oracle, original: &Case, minimal: &Case) -> Self {
        Self {
            minimal: minimal.candidate.schedule.clone(),
            failure: minimal.failure.clone(),
            original: original.candidate.schedule.clone(),
            shrink_runs: oracle.runs,
            confirmation: Tally::default(),
            is_minimal: !oracle.is_halted(),
        }
    }
}

struct Attempt {
    shrunk: Shrunk,
    case: Case,
    /// Whether the case fails otherwise on fresh ranks than on used ones.
    may_be_misled: bool,
    /// If it fails only after it has been run a few times: all those runs in one scenario.
    repeated: Option<Scenario>,
}

impl Attempt {
    fn is_confirmed(&self) -> bool {
        self.shrunk.confirmation.failures > 0
    }
}

/// It starts from `hint` if that fails.
fn attempt(oracle: &mut Oracle, first: &FirstFailure, hint: Option<Scenario>) -> Option<Attempt> {
    let is_first_attempt = !oracle.needs_fresh_ranks;
    let hints: Vec<_> = hint.into_iter().flat_map(|it| [it.clone(), it.reusing_memory()]).collect();
    let hinted = oracle.first_failing(&hints);
    let start = hinted.or_else(|| first.reproduce(oracle)).or_else(|| {
        oracle.needs_fresh_ranks = false;
        // There was no time to see it again, but there is always time to confirm it.
        (is_first_attempt && oracle.is_halted()).then(|| first.case.clone())
    })?;
    if oracle.needs_fresh_ranks {
        // Until it has come back twice, it isn't worth the many launches that a descent takes.
        oracle.sample(&start.candidate);
    }
    let Shrinker { best: mut case, needs_young_ranks, .. } = Shrinker::run(oracle, start.clone());
    let needs_history = case.candidate.facts.len() > first.case.candidate.facts.len();
    let mut shrunk = Shrunk::new(oracle, if needs_history { &start } else { &first.case }, &case);

    let limits = oracle.limits.clone();
    let deadline = limits.deadline.and_then(|end| end.checked_add(CONFIRMING_TIME));
    oracle.limits = Limits { deadline, effort: None, run_time: None, ..limits.clone() };
    let Confirmation { mut tally, earlier_runs, has_failed_first } = confirm(oracle, &case);
    // A lone message can be mistaken only for one of an earlier run, so the case needs that too.
    let is_lone = |it: &&Scenario| it.ops() == 1 && it.messages().any(|it| !it.ends[0].overwrite);
    if let Some(lone) = case.candidate.scenario.as_ref().filter(is_lone)
        && first.case.failure.symptom == Symptom::WrongMessage
        && !(has_failed_first || earlier_runs.is_some())
        && let Some(twice) = oracle.first_failing(&[lone.edited(|it| it.lines[0].count = 2)])
    {
        (tally, shrunk.minimal) = (confirm(oracle, &twice).tally, twice.candidate.schedule.clone());
        case = twice;
    }
    oracle.limits = limits;
    case.failure = tally.first_failure.clone().unwrap_or(case.failure);
    let may_be_misled = tally.failures == 0 || earlier_runs.is_some() || needs_young_ranks;
    (shrunk.failure, shrunk.confirmation) = (case.failure.clone(), tally);
    let repeated = earlier_runs.zip(case.candidate.scenario.as_ref());
    let repeated = repeated.map(|(runs, scenario)| scenario.repeated(runs + 1));
    Some(Attempt { shrunk, case, may_be_misled, repeated })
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
