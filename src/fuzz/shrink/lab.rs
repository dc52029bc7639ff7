//! Asks an unreliable backend whether a schedule fails the same way, in as few runs as it can.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Patience, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Conditions, Facts};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Limits;
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::{Item, Scenario};
use crate::fuzz::soundness::Soundness;

/// How long the repeats of one schedule may take on a real backend: about what a launch costs.
const REPEAT_TIME: Duration = Duration::from_millis(1200);
/// The launches that a failure is confirmed on, on a real backend.
const CONFIRMING_LAUNCHES: u32 = 5;
/// The launches that a way around must pass on, where a real failure comes and goes.
const CLEARING_LAUNCHES: u32 = 3;
/// A schedule with more messages than this is too slow to repeat lavishly.
const FEW_MESSAGES: usize = 16;

/// What a number of runs of one schedule showed.
#[derive(Debug)]
pub(crate) enum Answer {
    Fails(Failure),
    /// It ran clean this often.
    Passes(u32),
    /// It failed some other way, couldn't be run, or there was no time to repeat it enough.
    Unclear,
}

pub(crate) struct Lab<'a, 'b> {
    pub runner: &'a mut Runner<'b>,
    pub limits: Limits,
    /// The failure being studied.
    pub symptom: Symptom,
    /// Other symptoms that its first sighting may really have been.
    alternatives: Vec<Symptom>,
    /// The chance that one run fails, as last measured.
    pub rate: f64,
    /// Whether the age of the ranks may matter, so that each schedule needs a launch of its own.
    pub needs_fresh_ranks: bool,
    /// Whether even the repeats of one schedule do.
    pub needs_fresh_repeats: bool,
    /// A candidate may be no less sound than the schedule that failed first.
    pub least_soundness: Soundness,
    /// Known defects that a candidate must not trip, lest the shrinking slide over to them.
    pub known_causes: Vec<Conditions>,
    pub runs: u64,
    /// By hash of the text: how often a schedule has run without the failure, and if cleanly.
    survived: FxHashMap<u64, (u32, bool)>,
    /// Likewise, how a schedule has failed.
    failed: FxHashMap<u64, Failure>,
    error: Option<Error>,
}

impl<'a, 'b> Lab<'a, 'b> {
    pub fn new(runner: &'a mut Runner<'b>, failure: &Failure, limits: Limits) -> Self {
        runner.patience = Patience::Normal;
        Self {
            runner,
            limits,
            symptom: failure.symptom,
            alternatives: failure.alternatives.clone(),
            rate: 1.0,
            needs_fresh_ranks: true,
            needs_fresh_repeats: false,
            least_soundness: Soundness::Sound,
            known_causes: Vec::new(),
            runs: 0,
            survived: FxHashMap::default(),
            failed: FxHashMap::default(),
            error: None,
        }
    }

    pub fn profile(&self) -> &'static Profile {
        self.runner.profile()
    }

    pub fn is_simulated(&self) -> bool {
        self.runner.capabilities().simulated
    }

    pub fn depends_on_timing(&self) -> bool {
        matches!(self.symptom, Symptom::Late | Symptom::WrongMessage)
    }

    /// Once this holds nothing more is run, and every answer is [`Answer::Unclear`].
    pub fn is_halted(&self) -> bool {
        self.error.is_some() || self.limits.is_reached()
    }

    /// What went wrong with the backend meanwhile, if anything did.
    pub fn take_error(&mut self) -> Option<Error> {
        self.error
            .take()
            .filter(|error| !matches!(error, Error::Backend(BackendError::Interrupted)))
    }

    /// For what has to be done however late it is.
    pub fn without_deadline<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let deadline = self.limits.deadline.take();
        let result = work(self);
        self.limits.deadline = deadline;
        result
    }

    pub fn forget_answers(&mut self) {
        self.survived.clear();
        self.failed.clear();
    }

    /// Takes the symptom of a simpler failure, which is told from less that could mislead.
    pub fn refine(&mut self, failure: &Failure) {
        if !failure.could_be(self.symptom) {
            (self.symptom, self.alternatives) = (failure.symptom, Vec::new());
        }
    }

    /// The same symptom, or one that says more about the same bytes.
    fn is_same(&self, failure: &Failure) -> bool {
        use Symptom::{Garbage, Late, Truncated, Untouched, WrongMessage, Zeros};
        failure.could_be(self.symptom)
            || self.alternatives.contains(&failure.symptom)
            || match (self.symptom, failure.symptom) {
                (Garbage, other) => !other.is_stop(),
                // Real memory that nobody filled holds zeros at first, and old data later.
                (Zeros, Garbage | WrongMessage) => !self.is_simulated(),
                (Untouched | Truncated | WrongMessage, Late) => true,
                _ => false,
            }
    }

    /// The schedule of `scenario`, if a failure of it would count, with a barrier put in front
    /// where that makes it so.
    pub fn admit(&self, mut scenario: Scenario) -> Option<(Scenario, Schedule)> {
        let is_sound =
            |scenario: &Scenario| scenario.soundness(self.profile()) >= self.least_soundness;
        let is_idle = scenario
            .items()
            .all(|item| item.posted().is_none() && !matches!(item, Item::Barrier(_)));
        if self.is_halted() || is_idle || scenario.memory() > self.limits.max_memory {
            return None;
        }
        if !is_sound(&scenario) {
            scenario.create_communicators_first();
            if !self.profile().lazy_communicators || !is_sound(&scenario) {
                return None;
            }
        }
        let schedule = scenario.to_schedule();
        (!self.trips_known_cause(&schedule)).then_some((scenario, schedule))
    }

    pub fn trips_known_cause(&self, schedule: &Schedule) -> bool {
        !self.known_causes.is_empty()
            && (facts_of(schedule, self.profile()).iter())
                .any(|facts| self.known_causes.iter().any(|cause| cause.hold(facts)))
    }

    /// How many clean runs it takes to believe that a simpler schedule passes. It may well fail
    /// less often than the one that was measured.
    pub fn repeats(&self, messages: usize) -> u32 {
        let is_cheap = self.is_simulated() && messages <= FEW_MESSAGES;
        match (self.rate < 1.0, is_cheap) {
            (true, true) => runs_to_see(self.rate / 4.0).max(400),
            (true, false) => runs_to_see(self.rate / 4.0),
            (false, true) if self.depends_on_timing() => 12,
            (false, _) if self.is_simulated() || self.needs_fresh_repeats => 1,
            // A clean run costs a thousandth of what a failing one does.
            (false, _) => 20,
        }
    }

    /// Whether `schedule` shows the failure within the repeats that its rate calls for.
    pub fn fails(&mut self, schedule: &Schedule) -> Option<Failure> {
        match self.ask(schedule, self.repeats(schedule.messages()), 1) {
            Answer::Fails(failure) => Some(failure),
            Answer::Passes(_) | Answer::Unclear => None,
        }
    }

    /// Runs `schedule` until it fails, `most` times at most, and `least` times even if it is slow.
    pub fn ask(&mut self, schedule: &Schedule, most: u32, least: u32) -> Answer {
        let hash = FxBuildHasher.hash_one(schedule.to_string());
        if let Some(failure) = self.failed.get(&hash).filter(|failure| self.is_same(failure)) {
            return Answer::Fails(failure.clone());
        }
        let (mut runs, mut is_clean) = self.survived.get(&hash).copied().unwrap_or((0, true));
        // The seeds follow from the schedule, so that the answers don't depend on the way here.
        if runs < most
            && self.begin(schedule, hash.wrapping_add(runs.into()), self.needs_fresh_ranks)
        {
            let mut started = None;
            while runs < most && !(runs >= least && self.has_had_its_time(started)) {
                let Some(outcome) = self.run_once(schedule) else { return Answer::Unclear };
                started.get_or_insert_with(Instant::now);
                runs += 1;
                match outcome {
                    Some(failure) if self.is_same(&failure) => {
                        self.failed.insert(hash, failure.clone());
                        return Answer::Fails(failure);
                    }
                    Some(_) => is_clean = false,
                    None => {}
                }
            }
            self.survived.insert(hash, (runs, is_clean));
        }
        if is_clean && runs >= least { Answer::Passes(runs) } else { Answer::Unclear }
    }

    /// Like [`Lab::ask`], for a pass that will be reported. The rate of a real failure differs from
    /// launch to launch and falls as the ranks warm up, so one clean launch proves little.
    pub fn ask_on_fresh_launches(&mut self, schedule: &Schedule, runs_on_each: u32) -> Answer {
        let mut clean_runs = 0;
        for _ in 0..CLEARING_LAUNCHES {
            self.survived.clear();
            self.runner.restart();
            match self.ask(schedule, runs_on_each.saturating_mul(2), runs_on_each) {
                Answer::Passes(runs) => clean_runs += runs,
                other => return other,
            }
        }
        Answer::Passes(clean_runs)
    }

    /// How often `schedule` shows the failure, on fresh launches.
    pub fn measure(&mut self, schedule: &Schedule) -> Tally {
        match (self.is_simulated(), schedule.messages() <= FEW_MESSAGES) {
            (true, true) => self.tally(schedule, |tally| match tally.runs {
                runs if runs == tally.failures => runs >= 50,
                runs => tally.failures >= 200 || runs >= 5000,
            }),
            (true, false) => {
                self.tally(schedule, |tally| tally.failures >= 10 || tally.runs >= 1000)
            }
            (false, _) => self.measure_launches(schedule, CONFIRMING_LAUNCHES),
        }
    }

    fn tally(&mut self, schedule: &Schedule, is_enough: impl Fn(&Tally) -> bool) -> Tally {
        let mut tally = Tally::default();
        let seed = !FxBuildHasher.hash_one(schedule.to_string());
        if self.begin(schedule, seed, true) {
            while !is_enough(&tally)
                && let Some(outcome) = self.run_once(schedule)
            {
                tally.record(outcome.filter(|failure| self.is_same(failure)));
            }
        }
        tally
    }

    /// On each launch, repeats `schedule` until it fails or has had its time.
    pub fn measure_launches(&mut self, schedule: &Schedule, launches: u32) -> Tally {
        let mut tally = Tally::default();
        for launch in 0..launches {
            let mut started = None;
            let mut goes_on = self.begin(schedule, launch.into(), true);
            while goes_on && let Some(outcome) = self.run_once(schedule) {
                started.get_or_insert_with(Instant::now);
                goes_on = outcome.is_none() && !self.needs_fresh_repeats;
                goes_on &= !self.has_had_its_time(started) && !self.is_simulated();
                tally.record(outcome.filter(|failure| self.is_same(failure)));
            }
        }
        tally
    }

    /// `started` is when the first run ended, so that the launch doesn't count.
    fn has_had_its_time(&self, started: Option<Instant>) -> bool {
        let allowed = if self.needs_fresh_repeats { REPEAT_TIME * 4 } else { REPEAT_TIME };
        !self.is_simulated() && started.is_some_and(|started| started.elapsed() > allowed)
    }

    fn begin(&mut self, schedule: &Schedule, seed: u64, fresh: bool) -> bool {
        if fresh || self.is_simulated() {
            self.runner.reseed(seed);
        }
        !self.is_halted() && self.runner.prepare(schedule).is_ok()
    }

    /// Nothing if it couldn't be run.
    fn run_once(&mut self, schedule: &Schedule) -> Option<Option<Failure>> {
        if self.is_halted() {
            return None;
        }
        if self.needs_fresh_repeats || self.is_simulated() {
            self.runner.restart();
        }
        match self.runner.run_prepared(schedule) {
            Ok(outcome) => {
                self.runs += 1;
                Some(outcome)
            }
            Err(Error::Backend(BackendError::Refused(_))) => None,
            Err(error) => {
                self.error = Some(error);
                None
            }
        }
    }
}

/// How many runs show a failure of this rate 999 times in 1,000.
pub(crate) fn runs_to_see(rate: f64) -> u32 {
    const MOST: f64 = 5000.0;
    (0.001_f64.ln() / (1.0 - rate.max(1e-6)).ln()).ceil().clamp(1.0, MOST) as u32
}

/// The facts of each message on a fresh launch.
pub(crate) fn facts_of(schedule: &Schedule, profile: &Profile) -> Vec<Facts> {
    let plan = p2pfuzz_schedule::Plan::lower(schedule);
    plan.map(|plan| Facts::of(&plan, profile)).unwrap_or_default()
}
