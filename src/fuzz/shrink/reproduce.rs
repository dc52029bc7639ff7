//! From a failure that was seen once to a case that fails when asked.

use std::time::Duration;

use p2pfuzz_schedule::{Patience, Schedule, Switch};
use p2pfuzz_sim::fault::Facts;

use super::Limits;
use super::suspects::{first_failing, has_long_channel, suspect_specs};
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::{Isolation, Oracle};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Message, Scenario};
use crate::fuzz::soundness::Soundness;
use crate::fuzz::steer::Avoided;

/// Enough runs to see a failure that comes once in 300.
const PERSISTENT_RUNS: u32 = 2000;
const PERSISTENT_TIME: Duration = Duration::from_secs(5);

/// A failure as it was first seen.
#[derive(Debug)]
pub(crate) struct FirstFailure {
    pub case: Case,
    /// The facts of its messages in that launch, where earlier schedules count toward `nth`.
    pub facts: Vec<Facts>,
    /// What its launch had run before it.
    pub history: Vec<Scenario>,
    /// The variables that the campaign had set.
    pub settings: Switch,
    /// The deadline that its run had.
    pub patience: Patience,
}

impl FirstFailure {
    /// The failure of a schedule that was the first of its launch.
    pub fn alone(case: Case) -> Self {
        let facts = case.candidate.facts.clone();
        Self {
            case,
            facts,
            history: Vec::new(),
            settings: Switch::default(),
            patience: Patience::Long,
        }
    }

    /// Whether a message that may be at fault is one of the `avoided`.
    pub fn is_caught_by(&self, avoided: &Avoided) -> bool {
        let Case { candidate, failure, .. } = &self.case;
        self.facts.iter().any(|facts| avoided.holds(facts) && candidate.implicates(failure, facts))
    }

    pub fn missed_only_short_deadline(&self) -> bool {
        self.patience == Patience::Normal && self.case.failure.symptom == Symptom::Hang
    }

    /// What its schedule takes, on all ranks together.
    pub fn memory(&self) -> u64 {
        self.case.candidate.scenario.as_ref().map_or(u64::MAX, Scenario::memory)
    }

    /// Repeats `schedule` for a few seconds at most, until it fails.
    pub fn provoke(
        runner: &mut Runner,
        schedule: &Schedule,
        limits: &Limits,
    ) -> Result<Option<Self>, Error> {
        const LEAST_RUNS: u32 = 3;
        let started = runner.now();
        runner.restart();
        runner.prepare(schedule)?;
        for run in 0..PERSISTENT_RUNS {
            let has_had_its_time = run >= LEAST_RUNS && runner.now() - started > PERSISTENT_TIME;
            if (run > 0 && limits.is_reached()) || has_had_its_time {
                break;
            }
            if let Some(failure) = runner.run_with_retries(schedule)? {
                let candidate = Candidate::of_schedule(schedule.clone(), runner.profile())?;
                return Ok(Some(Self::alone(Case { candidate, failure, spec: None })));
            }
        }
        Ok(None)
    }

    /// A case that has failed again. Small ones are tried first: a pass costs less than a failure,
    /// and the first that fails is then nearly minimal.
    pub(super) fn reproduce(&self, oracle: &mut Oracle) -> Option<Case> {
        let candidate = &self.case.candidate;
        let lifted = || Scenario::lift(&candidate.plan, oracle.profile());
        let scenario = candidate.scenario.clone().unwrap_or_else(lifted);
        let specs = suspect_specs(&scenario, &self.facts, &self.case.failure);
        let rebuilt = |oracle: &mut Oracle| first_failing(oracle, &specs, &self.case.failure);
        let alone = |oracle: &mut Oracle, time| {
            // A known defect may have been found since, whose workaround the schedule then needs.
            let unchanged = oracle.admit_schedule(&candidate.schedule).map(|_| candidate.clone());
            let candidate = unchanged.or_else(|| oracle.admit(scenario.clone()))?;
            persist(oracle, candidate, time)
        };

        // Each run of a long channel takes a launch, so first do without the earlier schedules.
        if specs.iter().any(has_long_channel) {
            let own = suspect_specs(&scenario, &candidate.facts, &self.case.failure);
            let launch = oracle.runner.launch_cost();
            let found = first_failing(oracle, &own, &self.case.failure);
            if let Some(case) = found.or_else(|| alone(oracle, launch)) {
                return Some(case);
            }
        }
        if let Some(case) = rebuilt(oracle).or_else(|| alone(oracle, PERSISTENT_TIME)) {
            return Some(case);
        }
        // It may be rare, and need a count that only the rebuilt cases have.
        if self.facts.iter().any(|facts| facts.nth > 1) {
            const RARE: f64 = 0.05;
            oracle.rate = RARE;
            if let Some(case) = rebuilt(oracle) {
                return Some(case);
            }
        }
        let with_history = self.after_history(&scenario, oracle)?;
        oracle.isolate(Isolation::EachRun);
        persist(oracle, with_history, PERSISTENT_TIME)
    }

    /// One schedule that runs the history and then `last`.
    fn after_history(&self, last: &Scenario, oracle: &mut Oracle) -> Option<Candidate> {
        let mut whole = Scenario::new(self.history.first()?.world.clone());
        self.history.iter().for_each(|earlier| whole.append(earlier));
        let room = oracle.limits.max_memory.saturating_sub(last.memory());
        if whole.memory() > room {
            let largest = Message::largest_in(room / whole.messages.len() as u64);
            for message in &mut whole.messages {
                message.elements = message.elements.min((largest / message.dtype.size()).max(1));
            }
        }
        whole.append(last);
        whole.normalize();
        let soundness = whole.soundness(oracle.profile()).max(Soundness::Unpromised);
        oracle.least_soundness = oracle.least_soundness.min(soundness);
        oracle.admit(whole)
    }
}

/// Repeats `candidate` until it fails, and takes the rate from how long that took.
fn persist(oracle: &mut Oracle, candidate: Candidate, time: Duration) -> Option<Case> {
    let runs_before = oracle.runs;
    let failure = oracle.fails_within(&candidate, PERSISTENT_RUNS, time)?;
    let runs = oracle.runs - runs_before;
    oracle.rate = if runs > 1 { 1.0 / (runs + 1) as f64 } else { 1.0 };
    Some(Case { candidate, failure, spec: None })
}
