//! Asks an unreliable backend whether a schedule fails the same way, for as little as it can.
//!
//! Shrinking and explaining run schedules only through here, and all repeats go through one loop,
//! [`Oracle::repeat`]. What a question costs is measured by [`Runner::now`].

mod admit;

use std::hash::BuildHasher;
use std::time::Duration;

use p2pfuzz_schedule::{BackendError, Environment, Patience, Schedule};
use p2pfuzz_sim::Profile;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::runner::{Error, Runner, Tally};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::Limits;
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::Soundness;
use crate::fuzz::steer::Avoided;

/// The repeats that a candidate gets even if the failure seems steady, and what they may cost.
const SPARE_RUNS: u32 = 20;
const SPARE_TIME: Duration = Duration::from_millis(100);
/// The repeats that do once the failure has come as often, and always at the first try.
const STEADY_RUNS: u32 = 4;
/// What the runs of a rare failure may cost: to try a simpler schedule, to see the failure again or
/// measure its rate, and to show that a schedule passes.
pub(crate) const QUESTION_TIME: Duration = Duration::from_millis(350);
pub(crate) const SAMPLE_TIME: Duration = Duration::from_secs(1);
const PROOF_TIME: Duration = Duration::from_secs(3);
/// Up to so many runs that a question calls for are made whatever they cost.
const FEW_RUNS: u32 = 50;
pub(crate) const MOST_RUNS: u32 = 2000;

#[derive(Debug)]
pub(crate) enum Answer {
    Fails(Failure),
    /// It ran clean this often.
    Passes(u32),
    FailsOtherwise(Failure),
    /// It couldn't be run, or there was no time to repeat it enough.
    Unclear,
}

/// What the runs of one schedule have shown.
#[derive(Clone, Debug, Default)]
struct Record {
    /// Failures of another kind count as runs, and not as failures.
    tally: Tally,
    other_failure: Option<Failure>,
    /// Whether it has been the first schedule of a launch.
    has_run_first: bool,
    /// Whether two of its failures have blamed different messages.
    has_other_suspects: bool,
}

impl Record {
    fn has_failed(&self) -> bool {
        self.tally.failures > 0 || self.other_failure.is_some()
    }

    /// A pass takes at least `runs` clean runs.
    fn answer(&self, runs: u32) -> Answer {
        match (&self.tally.first_failure, &self.other_failure) {
            (Some(failure), _) => Answer::Fails(failure.clone()),
            (_, Some(failure)) => Answer::FailsOtherwise(failure.clone()),
            _ if self.tally.runs < runs => Answer::Unclear,
            _ => Answer::Passes(self.tally.runs),
        }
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
    /// On how many fresh launches a schedule has to pass before that is reported.
    pub proof_launches: u32,
    /// Whether each run gets a launch of its own, since the failure depends on what ran before.
    pub needs_fresh_ranks: bool,
    /// Whether shrinking may go on from a failure of another kind.
    pub may_change_kind: bool,
    /// A candidate may be no less sound than this.
    pub least_soundness: Soundness,
    /// Known defects. A candidate must not trip them, or shrinking could end at one of those.
    pub avoided: Vec<Avoided>,
    /// The minimal cases of earlier findings, by key, and how each fails.
    pub known_cases: Vec<(u64, Signature)>,
    /// The index of the one that shrinking has reached. There is then no more to learn.
    pub reached: Option<usize>,
    pub runs: u64,
    /// How many of them showed the failure.
    pub sightings: u64,
    /// Whether any of those came after a pass of the same schedule.
    has_come_late: bool,
    /// What the last of those cost, with any launch that a pass would have saved.
    pub failure_cost: Duration,
    /// What the quickest run took, of the last schedule to show the failure.
    run_cost: Duration,
    /// What the ranks ran on and printed, when the failure was last seen in a sample.
    pub environment: Environment,
    pub output: Vec<String>,
    /// By [`Oracle::key`].
    records: FxHashMap<u64, Record>,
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
            needs_fresh_ranks: false,
            may_change_kind: false,
            least_soundness: Soundness::Sound,
            avoided: Vec::new(),
            known_cases: Vec::new(),
            reached: None,
            runs: 0,
            sightings: 0,
            has_come_late: false,
            failure_cost: Duration::ZERO,
            run_cost: Duration::ZERO,
            records: FxHashMap::default(),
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

    /// On the runner's clock.
    pub fn elapsed(&self) -> Duration {
        self.runner.now() - self.started
    }

    /// Whether `case` depends on timing: its runs have differed, its timing has been shifted, or its
    /// data came late.
    pub fn is_flaky(&self, case: &Case) -> bool {
        self.has_varied || case.has_shifted_timing() || case.failure.symptom == Symptom::Late
    }

    /// Once this holds nothing more is run, and every new answer is [`Answer::Unclear`].
    pub fn is_halted(&self) -> bool {
        let is_spent = |time: Duration| {
            self.sightings < 2 && self.elapsed() >= time * (1 + self.sightings as u32)
        };
        self.error.is_some()
            || self.reached.is_some()
            || self.limits.is_reached()
            || self.limits.time_to_reproduce.is_some_and(is_spent)
            || self.limits.max_elapsed.is_some_and(|most| self.elapsed() >= most)
            || self.limits.max_run_time.is_some_and(|most| self.runner.run_time >= most)
    }

    /// Lets it go on after launches that failed, for when the variables that were set are to blame.
    pub fn forgive_error(&mut self) {
        self.error.take_if(|error| matches!(error, Error::Backend(BackendError::Failed(_))));
    }

    /// Asks about failures like this one from now on, and forgets every answer so far.
    pub fn turn_to(&mut self, failure: &Failure) {
        self.signature = Signature::of(failure);
        self.records.clear();
    }

    /// Repeats `candidate` as often as the rate calls for. That guides a search, but a pass is
    /// reported only after [`Oracle::prove`].
    pub fn ask(&mut self, candidate: &Candidate) -> Answer {
        if self.rate > 0.5 && !self.has_varied {
            let is_steady = self.sightings >= STEADY_RUNS.into() && !self.has_come_late;
            let runs = if is_steady { STEADY_RUNS } else { SPARE_RUNS };
            let answer = self.ask_within(candidate, runs, SPARE_TIME);
            if matches!(answer, Answer::Fails(_)) && self.runs_of(candidate) > STEADY_RUNS {
                self.rate = 1.0 / f64::from(self.runs_of(candidate));
            }
            return answer;
        }
        // Where the failure's own runs are slow, a question gets the time for a few of them.
        let few = (runs_to_see(self.rate) * 2 / 3).min(FEW_RUNS);
        // A simpler schedule may well fail less often than the one that was measured.
        let (runs, time) = (runs_to_see(self.rate / 3.0), QUESTION_TIME.max(few * self.run_cost));
        // A candidate with a sleep or busy work is slower still, and one run of it shows little.
        let least = few.min(STEADY_RUNS);
        let is_enough = |Record { tally, .. }: &Record, spent| {
            tally.runs >= runs || (tally.runs >= least && spent > time)
        };
        self.extend(candidate, is_enough).answer(1)
    }

    /// For a candidate that isn't likely to fail, and is of use only if it fails often.
    pub fn ask_briefly(&mut self, candidate: &Candidate) -> Answer {
        self.ask_within(candidate, if self.has_varied { STEADY_RUNS } else { 1 }, SPARE_TIME)
    }

    /// Runs `candidate` until it fails, has had `runs` runs in all, or has cost `time`.
    pub fn ask_within(&mut self, candidate: &Candidate, runs: u32, time: Duration) -> Answer {
        let is_old = time <= SPARE_TIME && self.runs_of(candidate) > 0;
        self.extend(candidate, |record, spent| is_old || record.tally.runs >= runs || spent > time)
            .answer(1)
    }

    /// The first of `scenarios` that fails when [asked](Oracle::ask).
    pub fn first_failing(&mut self, scenarios: &[Scenario]) -> Option<Case> {
        scenarios.iter().find_map(|it| self.admit(it.clone()).and_then(|it| self.case_of(it)))
    }

    /// `candidate` as a case, if it fails when asked.
    pub fn case_of(&mut self, candidate: Candidate) -> Option<Case> {
        let Answer::Fails(failure) = self.ask(&candidate) else { return None };
        Some(Case { candidate, failure })
    }

    /// How often `candidate` has been run under the present conditions, apart from samples.
    pub fn runs_of(&self, candidate: &Candidate) -> u32 {
        self.records.get(&self.key(candidate)).map_or(0, |record| record.tally.runs)
    }

    /// An answer that can be reported. A pass takes enough clean runs to have shown a failure of
    /// this `rate` 999 times in 1,000, on ranks that could have shown it: either `control` then
    /// fails on them, or they are fresh.
    pub fn prove(&mut self, candidate: &Candidate, rate: f64, control: Option<&Case>) -> Answer {
        let each = runs_to_see(rate);
        // A failure that has come on every run is less likely to hide, so slow runs may be fewer.
        let is_steady = !self.has_varied && each <= FEW_RUNS;
        let spare = if is_steady { each.saturating_sub(runs_to_see(self.rate)) } else { 0 };
        // It ends as soon as the runs so far show that there won't be time for all.
        let pass_until = |this: &mut Self, target: u32| {
            let before = this.runs_of(candidate);
            let is_enough = |Record { tally, .. }: &Record, spent| {
                let is_late = each > FEW_RUNS
                    && spent * target.saturating_sub(before) > PROOF_TIME * (tally.runs - before);
                tally.runs >= target
                    || (spent > QUESTION_TIME && (is_late || tally.runs >= target - spare))
            };
            this.extend(candidate, is_enough).answer(target - spare)
        };
        let mut answer = self.ask_within(candidate, SPARE_RUNS, SPARE_TIME);
        let control = control.filter(|it| {
            !self.needs_fresh_ranks
                && self.failure_cost < self.runner.launch_cost()
                && it.candidate.plan.world == candidate.plan.world
        });
        if let (Some(Case { candidate: control, .. }), Answer::Passes(runs)) = (control, &answer) {
            answer = pass_until(self, runs + each);
            let (mut record, most) = (Record::default(), runs_to_see(self.rate));
            if matches!(answer, Answer::Passes(_)) {
                self.repeat(control, &mut record, |record, spent| {
                    record.has_failed() || record.tally.runs >= most || spent > SAMPLE_TIME
                });
            }
            if record.tally.failures > 0 {
                return answer;
            }
        }
        for launch in 0..self.proof_launches {
            let Answer::Passes(runs) = answer else { break };
            // The earlier runs count toward the first launch, if they began one.
            let goes_on = launch == 0 && self.records[&self.key(candidate)].has_run_first;
            if !goes_on {
                self.runner.restart();
            }
            answer = pass_until(self, if goes_on { each } else { runs + each });
        }
        answer
    }

    /// Whether there is time for the runs that [`Oracle::prove`] takes at this `rate`.
    pub fn can_prove(&self, rate: f64) -> bool {
        runs_to_see(rate) <= FEW_RUNS || runs_to_see(rate) * self.run_cost <= PROOF_TIME
    }

    /// How often `candidate` fails on the ranks at hand. It ends early if a failure costs a launch.
    pub fn sample(&mut self, candidate: &Candidate) -> Tally {
        const RUNS_FOR_A_RATE: u32 = 4;
        let (mut record, is_fresh) = (Record::default(), self.needs_fresh_ranks);
        self.repeat(candidate, &mut record, |Record { tally, .. }, spent| {
            let has_a_rate = tally.failures > 0 && tally.runs >= RUNS_FOR_A_RATE;
            let time = if has_a_rate || tally.is_steady() { QUESTION_TIME } else { SAMPLE_TIME };
            (tally.is_steady() && tally.runs >= FEW_RUNS)
                || tally.failures >= 4 * FEW_RUNS
                || tally.runs >= MOST_RUNS
                || (spent > time && (!is_fresh || has_a_rate || tally.runs >= 2 * RUNS_FOR_A_RATE))
        });
        self.has_varied |= record.has_other_suspects || !record.tally.is_nearly_steady();
        if record.tally.failures > 0 {
            self.environment = self.runner.backend().environment();
            self.output = self.runner.backend().last_output();
        }
        record.tally
    }

    /// Runs a schedule that has passed before, only so that the ranks have been used.
    pub fn warm_up(&mut self, passing: &Candidate) {
        self.repeat(passing, &mut Record::default(), |record, spent| {
            record.tally.runs >= SPARE_RUNS || spent > SPARE_TIME
        });
    }

    /// Adds runs to the record of `candidate`, until one fails or `is_enough`.
    fn extend(
        &mut self,
        candidate: &Candidate,
        is_enough: impl Fn(&Record, Duration) -> bool,
    ) -> &Record {
        let key = self.key(candidate);
        let mut record = self.records.remove(&key).unwrap_or_default();
        self.repeat(candidate, &mut record, |it, spent| it.has_failed() || is_enough(it, spent));
        self.records.entry(key).insert_entry(record).into_mut()
    }

    /// Runs `candidate` into `record` until `is_enough`, which is also told what that has cost. The
    /// first launch isn't counted, and a later one is counted before it is made.
    fn repeat(
        &mut self,
        candidate: &Candidate,
        record: &mut Record,
        is_enough: impl Fn(&Record, Duration) -> bool,
    ) {
        let (schedule, world) = (&candidate.schedule, &candidate.plan.world);
        if is_enough(record, Duration::ZERO) || self.runner.prepare(schedule).is_err() {
            return;
        }
        // No launch gets the seed of an earlier one, which would only repeat its outcome.
        self.runner.set_seed(candidate.key.wrapping_add(self.runs));
        if self.needs_fresh_ranks {
            self.runner.restart();
        }
        record.has_run_first |= self.runner.age_for(world) == 0;
        let (mut spent, mut quickest) = (Duration::ZERO, Duration::MAX);
        while !self.is_halted() {
            let before = self.runner.run_time;
            let Some(mut outcome) = self.run_once(schedule) else { return };
            if self.needs_fresh_ranks {
                self.runner.restart();
            }
            let launches = u32::from(self.runner.age_for(world) == 0);
            let run_time = self.runner.run_time - before;
            let cost = run_time + launches * self.runner.launch_cost();
            spent += cost;

            let is_other = outcome.as_ref().is_some_and(|it| !self.signature.looks_like(it));
            if is_other {
                record.other_failure = outcome.take();
            }
            if let Some(this) = &outcome {
                self.sightings += 1;
                self.reached = self
                    .known_cases
                    .iter()
                    .position(|(key, its)| *key == candidate.key && its.looks_like(this));
                self.has_come_late |= record.tally.runs > record.tally.failures;
                self.failure_cost = if self.needs_fresh_ranks { run_time } else { cost };
                let first = record.tally.first_failure.as_ref();
                record.has_other_suspects |=
                    first.is_some_and(|it| !it.symptom.is_stop() && it.suspects != this.suspects);
            }
            record.tally.record(outcome);
            quickest = quickest.min(run_time);
            if record.tally.failures > 0 {
                self.run_cost = quickest;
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

    /// Answers are kept apart by the schedule's text, the variables, and how fresh the ranks are.
    fn key(&self, candidate: &Candidate) -> u64 {
        FxBuildHasher.hash_one((candidate.key, &self.runner.switch().0, self.needs_fresh_ranks))
    }
}

/// How many runs show a failure of this rate 999 times in 1,000.
fn runs_to_see(rate: f64) -> u32 {
    (0.001_f64.ln() / (1.0 - rate.clamp(1e-6, 0.9999)).ln()).ceil().clamp(1.0, 1e6) as u32
}
