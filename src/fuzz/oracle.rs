//! Asks an unreliable backend whether a schedule fails the same way, for as little as it can.
//!
//! Shrinking and explaining run schedules only through here, and all repeats go through one loop,
//! [`Oracle::repeat`]. What a question costs is measured by [`Runner::now`].

use std::hash::BuildHasher;
use std::time::Duration;

use p2pfuzz_schedule::{BackendError, Environment, Patience, Schedule};
use p2pfuzz_sim::Profile;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Failure;
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::{Item, Scenario};
use crate::fuzz::shrink::Limits;
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::Soundness;
use crate::fuzz::steer::{self, Avoided};

/// Runs that a candidate gets even if the failure seems steady, as far as they are cheap.
pub(crate) const SPARE_RUNS: u32 = 20;
/// What may be spent on repeating a schedule whose failure is thought to be steady.
const SPARE_TIME: Duration = Duration::from_millis(100);
const MOST_RUNS: u32 = 5000;
/// What the repeats of one candidate may cost while a flaky failure is shrunk.
const FLAKY_TIME: Duration = Duration::from_secs(1);
/// What it may cost to show that a schedule passes. A proof of few runs may take longer, so that a
/// loaded machine still gets its answer.
const PROOF_TIME: Duration = Duration::from_secs(3);
const SHORT_PROOF_TIME: Duration = Duration::from_secs(20);
const SHORT_PROOF_RUNS: u32 = 100;
/// A rate is measured for this long, or for longer until there are a few runs and a failure.
const SAMPLE_TIME: Duration = Duration::from_millis(300);
const SAMPLE_PATIENCE: Duration = Duration::from_secs(1);
const SAMPLE_RUNS: u32 = 4;
/// So many failures in a row are taken to be steady.
const STEADY_FAILURES: u32 = 50;
/// The same for a schedule whose runs have by then cost a hundred times what can be spared.
const LONG_STEADY_FAILURES: u32 = 16;
/// So many failures give the rate well enough.
const SAMPLE_FAILURES: u32 = 200;

#[derive(Debug)]
pub(crate) enum Answer {
    Fails(Failure),
    /// It ran clean this often.
    Passes(u32),
    /// It failed some other way, couldn't be run, or there was no time to repeat it enough.
    Unclear,
}

/// A way to ask whether a candidate fails.
pub(crate) type Question<'a, 'b> = fn(&mut Oracle<'a, 'b>, &Candidate) -> Option<Failure>;

/// How fresh the ranks have to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Isolation {
    /// Ranks go on from one schedule to the next.
    None,
    EachSchedule,
    EachRun,
}

/// What the runs of one schedule have shown.
#[derive(Clone, Debug, Default)]
struct Record {
    /// Failures of another kind count as runs, and not as failures.
    tally: Tally,
    other_failures: u32,
    /// Whether it has been the first schedule of a launch.
    has_run_first: bool,
    /// Whether two of its failures have blamed different messages.
    has_other_suspects: bool,
}

impl Record {
    fn has_failed(&self) -> bool {
        self.tally.failures + self.other_failures > 0
    }
}

pub(crate) struct Oracle<'a, 'b> {
    pub runner: &'a mut Runner<'b>,
    pub limits: Limits,
    /// When it was made, on the runner's clock.
    started: Duration,
    /// The failure being studied.
    signature: Signature,
    /// The chance that one run fails, as last measured.
    pub rate: f64,
    /// Whether its runs have differed: some passed, or harmed other messages than the rest.
    pub has_varied: bool,
    /// On how many launches a schedule has to pass before that is reported.
    pub proof_launches: u32,
    isolation: Isolation,
    /// A candidate may be no less sound than this.
    pub least_soundness: Soundness,
    /// Known defects. A candidate must not trip them, or shrinking could end at one of those.
    pub avoided: Vec<Avoided>,
    pub runs: u64,
    /// How many of them showed the failure.
    pub sightings: u64,
    /// What the ranks ran on and printed, when the failure was last seen in a sample.
    pub environment: Environment,
    pub output: Vec<String>,
    /// By the schedule's text and the variables that are set.
    records: FxHashMap<u64, Record>,
    runs_by_text: FxHashMap<u64, u32>,
    error: Option<Error>,
}

impl<'a, 'b> Oracle<'a, 'b> {
    /// `runner` has just shown `failure`.
    pub fn new(runner: &'a mut Runner<'b>, failure: &Failure, limits: Limits) -> Self {
        runner.patience = Patience::Normal;
        runner.keeps_ranks = true;
        Self {
            environment: runner.backend().environment(),
            output: runner.backend().last_output(),
            started: runner.now(),
            runner,
            limits,
            signature: Signature::of(failure),
            rate: 1.0,
            has_varied: false,
            proof_launches: 1,
            isolation: Isolation::None,
            least_soundness: Soundness::Sound,
            avoided: Vec::new(),
            runs: 0,
            sightings: 0,
            records: FxHashMap::default(),
            runs_by_text: FxHashMap::default(),
            error: None,
        }
    }

    /// Gives the runner back as a campaign uses it, with any error that has halted the oracle.
    pub fn finish(self) -> Result<(), Error> {
        self.runner.patience = Patience::Long;
        self.runner.keeps_ranks = false;
        self.runner.restart();
        match self.error {
            None | Some(Error::Backend(BackendError::Interrupted)) => Ok(()),
            Some(error) => Err(error),
        }
    }

    pub fn profile(&self) -> &'static Profile {
        self.runner.profile()
    }

    /// Whether `case` depends on timing: its runs have differed, or its timing has been shifted.
    pub fn is_flaky(&self, case: &Case) -> bool {
        self.has_varied || case.has_shifted_timing()
    }

    /// Once this holds nothing more is run, and every new answer is [`Answer::Unclear`].
    pub fn is_halted(&self) -> bool {
        let is_spent = |effort| {
            (self.runner.now() - self.started).div_f64(1.0 + self.sightings as f64) >= effort
        };
        self.error.is_some() || self.limits.is_reached() || self.limits.effort.is_some_and(is_spent)
    }

    /// Lets it go on after launches that failed, for when the variables that were set are to blame.
    pub fn forgive_error(&mut self) {
        self.error.take_if(|error| matches!(error, Error::Backend(BackendError::Failed(_))));
    }

    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// Raises the isolation, and forgets the answers that older ranks gave.
    pub fn isolate(&mut self, isolation: Isolation) {
        if isolation > self.isolation {
            self.isolation = isolation;
            self.forget();
        }
    }

    /// For a schedule that needs ranks which have run nothing else. They stay so isolated only if
    /// it fails.
    pub fn on_fresh_ranks(
        &mut self,
        question: Question<'a, 'b>,
        candidate: &Candidate,
    ) -> Option<Failure> {
        let usual = std::mem::replace(&mut self.isolation, Isolation::EachRun);
        let failure = question(self, candidate);
        self.isolation = usual;
        failure.inspect(|_| self.isolate(Isolation::EachRun))
    }

    /// How often `candidate` has been run.
    pub fn runs_of(&self, candidate: &Candidate) -> u32 {
        self.runs_by_text.get(&candidate.key).copied().unwrap_or(0)
    }

    pub fn forget(&mut self) {
        self.records.clear();
    }

    /// Makes a candidate of `scenario`, if a failure of it would count. It gets the workarounds of
    /// known defects, and a barrier in front if a lazy communicator needs one.
    pub fn admit(&self, scenario: Scenario) -> Option<Candidate> {
        let is_idle = !scenario.items().any(|item| !matches!(item, Item::Wait(_)));
        if self.is_halted() || is_idle || scenario.memory() > self.limits.max_memory {
            return None;
        }
        let mut candidate = Candidate::of_scenario(scenario, self.profile()).ok()?;
        if candidate.soundness == Soundness::Faulty && self.profile().lazy_communicators {
            let mut scenario = candidate.scenario?;
            scenario.create_communicators_first();
            candidate = Candidate::of_scenario(scenario, self.profile()).ok()?;
        }
        if steer::trips(&self.avoided, &candidate.facts) {
            let mut scenario = candidate.scenario?;
            steer::work_around(&self.avoided, &mut scenario, &candidate.facts);
            scenario.normalize();
            candidate = Candidate::of_scenario(scenario, self.profile()).ok()?;
        }
        self.counts(&candidate).then_some(candidate)
    }

    /// The same for a schedule, which is taken as it is.
    pub fn admit_schedule(&self, schedule: &Schedule) -> Option<Candidate> {
        let candidate = Candidate::of_schedule(schedule.clone(), self.profile()).ok()?;
        (!self.is_halted() && self.counts(&candidate)).then_some(candidate)
    }

    fn counts(&self, candidate: &Candidate) -> bool {
        candidate.soundness >= self.least_soundness
            && !steer::trips(&self.avoided, &candidate.facts)
    }

    /// Whether `candidate` fails within the repeats that the rate calls for. A simpler schedule may
    /// well fail less often than the one that was measured.
    pub fn fails(&mut self, candidate: &Candidate) -> Option<Failure> {
        match self.rate < 1.0 {
            true => self.fails_within(candidate, runs_to_see(self.rate / 3.0), FLAKY_TIME),
            false => self.fails_at_once(candidate),
        }
    }

    /// Whether `candidate` fails within the few repeats that can be spared.
    pub fn fails_at_once(&mut self, candidate: &Candidate) -> Option<Failure> {
        self.fails_within(candidate, SPARE_RUNS, SPARE_TIME)
    }

    /// Runs `candidate` until it fails, has had `runs` runs in all, or has cost `time`.
    pub fn fails_within(
        &mut self,
        candidate: &Candidate,
        runs: u32,
        time: Duration,
    ) -> Option<Failure> {
        let key = self.key(candidate);
        let mut record = self.records.remove(&key).unwrap_or_default();
        let has_had_its_run = record.tally.runs > 0 && time <= SPARE_TIME;
        if !has_had_its_run {
            self.repeat(candidate, &mut record, |record, spent| {
                record.has_failed() || record.tally.runs >= runs || spent > time
            });
        }
        self.records.entry(key).insert_entry(record).get().tally.first_failure.clone()
    }

    /// An answer that can be reported. A pass takes enough clean runs to have shown a failure of
    /// this `rate` 999 times in 1,000. They start on fresh ranks, since only those are known to
    /// show the failure.
    pub fn prove(&mut self, candidate: &Candidate, rate: f64) -> Answer {
        if let Some(failure) = self.fails_at_once(candidate) {
            return Answer::Fails(failure);
        }
        let key = self.key(candidate);
        let mut record = self.records.remove(&key).unwrap_or_default();
        let each = runs_to_see(rate);

        let time = if each <= SHORT_PROOF_RUNS { SHORT_PROOF_TIME } else { PROOF_TIME };
        let mut clean_launches = 0;
        while clean_launches < self.proof_launches {
            // The spare runs above count toward the first launch, if they began it.
            let mut target = each;
            if clean_launches > 0 || !record.has_run_first {
                self.runner.restart();
                target += record.tally.runs;
            }
            self.repeat(candidate, &mut record, |record, spent| {
                record.has_failed() || record.tally.runs >= target || spent > time
            });
            if record.has_failed() || record.tally.runs < target {
                break;
            }
            clean_launches += 1;
        }
        let answer = match &record.tally.first_failure {
            Some(failure) => Answer::Fails(failure.clone()),
            None if clean_launches == self.proof_launches => Answer::Passes(record.tally.runs),
            None => Answer::Unclear,
        };
        self.records.insert(key, record);
        answer
    }

    /// How often `candidate` fails on the ranks at hand. It ends early if a failure costs a launch.
    pub fn sample(&mut self, candidate: &Candidate) -> Tally {
        let mut record = Record::default();
        self.repeat(candidate, &mut record, |Record { tally, .. }, spent| {
            let has_a_rate = tally.failures > 0 && tally.runs >= SAMPLE_RUNS;
            let time = if has_a_rate { SAMPLE_TIME } else { SAMPLE_PATIENCE };
            let in_a_row =
                if spent > 100 * SPARE_TIME { LONG_STEADY_FAILURES } else { STEADY_FAILURES };
            (tally.is_steady() && tally.runs >= in_a_row)
                || tally.failures >= SAMPLE_FAILURES
                || tally.runs >= MOST_RUNS
                || spent > time
        });
        self.has_varied |= record.has_other_suspects || !record.tally.is_steady();
        if record.tally.failures > 0 {
            self.environment = self.runner.backend().environment();
            self.output = self.runner.backend().last_output();
        }
        record.tally
    }

    /// Runs a schedule that has passed before, only to age the ranks.
    pub fn warm_up(&mut self, passing: &Candidate) {
        self.repeat(passing, &mut Record::default(), |record, spent| {
            record.tally.runs >= SPARE_RUNS || spent > SPARE_TIME
        });
    }

    /// Runs `candidate` into `record` until `is_enough`, which is also told what that has cost. The
    /// first launch isn't counted, and a later one is counted before it is made.
    fn repeat(
        &mut self,
        candidate: &Candidate,
        record: &mut Record,
        is_enough: impl Fn(&Record, Duration) -> bool,
    ) {
        let schedule = &candidate.schedule;
        if is_enough(record, Duration::ZERO) || self.runner.prepare(schedule).is_err() {
            return;
        }
        // The seeds follow from the schedule, so that the answers don't depend on the way here.
        self.runner.set_seed(candidate.key.wrapping_add(record.tally.runs.into()));
        if self.isolation >= Isolation::EachSchedule {
            self.runner.restart();
        }
        record.has_run_first |= self.runner.age_for(&candidate.plan.world) == 0;
        let mut spent = Duration::ZERO;
        while !self.is_halted() {
            let before = self.runner.run_time;
            let Some(outcome) = self.run_once(schedule) else { return };
            let is_other = outcome.as_ref().is_some_and(|it| !self.signature.looks_like(it));
            *self.runs_by_text.entry(candidate.key).or_default() += 1;
            record.other_failures += u32::from(is_other);
            self.sightings += u64::from(outcome.is_some() && !is_other);
            if let (Some(first), Some(this)) = (&record.tally.first_failure, &outcome) {
                record.has_other_suspects |=
                    !first.symptom.is_stop() && first.suspects != this.suspects;
            }
            record.tally.record(outcome.filter(|_| !is_other));

            if self.isolation == Isolation::EachRun {
                self.runner.restart();
            }
            spent += self.runner.run_time - before;
            if self.runner.age_for(&candidate.plan.world) == 0 {
                spent += self.runner.launch_cost();
            }
            if is_enough(record, spent) {
                return;
            }
        }
    }

    /// Nothing if it couldn't be run.
    fn run_once(&mut self, schedule: &Schedule) -> Option<Option<Failure>> {
        use BackendError::{Disturbed, OutOfMemory, Refused};
        match self.runner.run_with_retries(schedule) {
            Ok(outcome) => {
                self.runs += 1;
                return Some(outcome);
            }
            Err(Error::Backend(Refused(_))) => {}
            Err(Error::Backend(Disturbed(cause) | OutOfMemory(cause))) => {
                self.runner.note_setback(&cause);
            }
            Err(error) => self.error = Some(error),
        }
        None
    }

    fn key(&self, candidate: &Candidate) -> u64 {
        FxBuildHasher.hash_one((candidate.key, &self.runner.switch().0))
    }
}

/// How many runs show a failure of this rate 999 times in 1,000.
fn runs_to_see(rate: f64) -> u32 {
    (0.001_f64.ln() / (1.0 - rate.clamp(1e-6, 0.9999)).ln()).ceil().clamp(1.0, 1e6) as u32
}
