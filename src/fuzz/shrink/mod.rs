//! Cuts a backend's failure down to the simplest schedule that fails the same way.
//!
//! Simplest means fewest ranks, then messages, then bytes; `order` settles the rest, so that one
//! defect has one minimum. Every schedule that is tried is `ok` under the backend's profile.

pub(crate) mod bisect;
pub(crate) mod lab;
mod moves;
mod order;
mod redraw;
mod reproduce;
mod search;
pub(crate) mod sketch;
mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use p2pfuzz_schedule::{Patience, Plan, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Verdict, check};

pub(crate) use reproduce::Sighting;

use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::soundness::Soundness;
use lab::Lab;
use moves::{MOVES, Move};
use order::Complexity;
use reproduce::Case;
use search::Search;
use sketch::Sketch;

/// How late a late rank is.
const SLEEP_MICROS: u32 = 20_000;

/// How often the search starts over because the failure has turned out rarer.
const MOST_ROUNDS: u32 = 6;

/// Where shrinking stops early, with the best schedule so far.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Nothing is run after this.
    pub deadline: Option<Instant>,
    /// Nor once this is set.
    pub interrupt: Arc<AtomicBool>,
    /// The most ranks that an experiment may use.
    pub max_ranks: u32,
    /// The most bytes that all its ranks may take together.
    pub max_memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { deadline: None, interrupt: Arc::default(), max_ranks: 4, max_memory: u64::MAX }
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
#[non_exhaustive]
pub struct Shrunk {
    /// The simplest schedule that failed.
    pub minimal: Schedule,
    /// How it failed.
    pub failure: Failure,
    /// The schedule that the shrinking started from, after any earlier ones that it needed.
    pub original: Schedule,
    /// How many backend runs it took to get from one to the other.
    pub shrink_runs: u64,
    /// How often `minimal` then failed again, on fresh launches.
    pub confirmation: Tally,
    pub(crate) scenario: Option<Scenario>,
    pub(crate) sketch: Option<Sketch>,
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
    let Some(sighting) = Sighting::provoke(runner, schedule, &limits)? else { return Ok(None) };
    let mut lab = Lab::new(runner, &sighting.failure, limits);
    let shrunk = minimize(&mut lab, sighting);
    let error = lab.take_error();
    runner.patience = Patience::Long;
    error.map_or(Ok(Some(shrunk)), Err)
}

/// A failure counts against a backend only if the schedule is `ok`.
pub(crate) fn require_ok(schedule: &Schedule, profile: &'static Profile) -> Result<(), Error> {
    match check(&Plan::lower(schedule)?, profile).verdict() {
        Verdict::Ok => Ok(()),
        verdict => Err(Error::Unsound { profile, verdict }),
    }
}

pub(crate) fn minimize(lab: &mut Lab, sighting: Sighting) -> Shrunk {
    lab.least_soundness = lab.least_soundness.min(Soundness::of(&sighting.schedule, lab.profile()));
    let (start, reproduced) = sighting.reproduce(lab);
    let mut shrunk = Shrunk {
        minimal: start.schedule.clone(),
        failure: start.failure.clone(),
        original: start.schedule.clone(),
        shrink_runs: lab.runs,
        confirmation: Tally { runs: lab.runs as u32, ..Tally::default() },
        scenario: None,
        sketch: None,
    };
    if !reproduced {
        return shrunk;
    }
    descend_from(lab, start.clone(), &mut shrunk);
    if !lab.without_deadline(|lab| is_confirmed(lab, &mut shrunk)) && !lab.is_halted() {
        // A warm launch or a slow machine has misled the search. Take no such chances again.
        (lab.needs_fresh_ranks, lab.runner.patience) = (true, Patience::Long);
        lab.forget_answers();
        descend_from(lab, start, &mut shrunk);
    }
    shrunk
}

/// A hang that was found with a short deadline has to outlast a long one too.
fn is_confirmed(lab: &mut Lab, shrunk: &mut Shrunk) -> bool {
    if shrunk.confirmation.failures == 0 || lab.symptom != Symptom::Hang || lab.is_simulated() {
        return shrunk.confirmation.failures > 0;
    }
    lab.runner.patience = Patience::Long;
    let patient =
        (0..3).map(|_| lab.measure_launches(&shrunk.minimal, 1)).find(|tally| tally.failures > 0);
    lab.runner.patience = Patience::Normal;
    let Some(Tally { runs, failures, .. }) = patient else { return lab.is_halted() };
    shrunk.confirmation.runs += runs;
    shrunk.confirmation.failures += failures;
    true
}

fn descend_from(lab: &mut Lab, start: Case, shrunk: &mut Shrunk) {
    let Case { schedule, scenario, failure } = start.into_scenario(lab);
    let Some(best) = scenario else {
        shrunk.shrink_runs = lab.runs;
        shrunk.confirmation = lab.without_deadline(|lab| lab.measure(&schedule));
        (shrunk.minimal, shrunk.failure, shrunk.scenario) = (schedule, failure, None);
        return;
    };
    let mut search = Search { lab, best, failure, sketch: None };
    let mut has_wavered = search.lab.rate < 1.0;
    // Each measurement takes launches, so none is made twice.
    let (mut tuned, mut measured) = (None, None);
    for _ in 0..MOST_ROUNDS {
        let repeats = search.lab.repeats(1);
        search.descend();
        if !has_wavered {
            search.drop_idle_sleeps();
        } else if tuned.as_ref() != Some(&search.best) {
            search.tune_sleeps();
            tuned = Some(search.best.clone());
        }
        shrunk.shrink_runs = search.lab.runs;
        if measured.replace(search.best.clone()).as_ref() == Some(&search.best) {
            search.lab.rate = shrunk.confirmation.rate();
            break;
        }
        shrunk.minimal = search.best.to_schedule();
        shrunk.confirmation = search.lab.without_deadline(|lab| lab.measure(&shrunk.minimal));
        if shrunk.confirmation.failures == 0 || search.lab.is_halted() {
            break;
        }
        // If it fails less often than was assumed, a simpler one may have passed by luck.
        search.lab.rate = shrunk.confirmation.rate();
        if !has_wavered && search.lab.rate < 1.0 {
            has_wavered = true;
            search.tune_sleeps();
            tuned = Some(search.best.clone());
        } else if search.lab.repeats(1) <= repeats.saturating_mul(2) {
            break;
        }
    }
    shrunk.failure = shrunk.confirmation.first_failure.clone().unwrap_or(search.failure);
    (shrunk.scenario, shrunk.sketch) = (Some(search.best), search.sketch);
}

fn moved(scenario: &Scenario, edit: Move, index: usize) -> Option<Scenario> {
    let mut exists = None;
    let candidate = scenario.edited(|scenario| exists = edit(scenario, index));
    exists.map(|()| candidate)
}

/// Sound scenarios that are one move simpler than `scenario`, the boldest first.
pub(crate) fn simpler_scenarios(scenario: &Scenario, profile: &Profile) -> Vec<Scenario> {
    const EDITS_OF_EACH_MOVE: usize = 16;
    let bar = Complexity::of(scenario);
    let edits = |edit| (0..EDITS_OF_EACH_MOVE).map_while(move |index| moved(scenario, edit, index));
    let halved = scenario.edited(|scenario| {
        scenario
            .messages
            .iter_mut()
            .for_each(|message| message.elements = message.elements.div_ceil(2));
    });
    let candidates = MOVES.into_iter().flat_map(edits).chain([halved]);
    let is_simpler = |candidate: &Scenario| Complexity::of(candidate) < bar;
    candidates.filter(|it| is_simpler(it) && it.soundness(profile) == Soundness::Sound).collect()
}
