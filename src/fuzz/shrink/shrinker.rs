//! Runs the descent on a backend, whose failure may not come on every run.

use p2pfuzz_schedule::Switch;

use super::descent::descend;
use super::guesses::Guesses;
use super::order::Complexity;
use super::reproduce::first_failing;
use super::timing::tune;
use crate::check::reduce::reduce;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::scenario::Scenario;

/// How often the descent starts over because the failure has turned out rarer.
const MOST_ROUNDS: u32 = 6;

pub(super) struct Shrinker<'o, 'a, 'b> {
    pub oracle: &'o mut Oracle<'a, 'b>,
    /// The simplest that has failed.
    pub best: Case,
    /// Whether the best case passed on used ranks, where other passes then showed nothing.
    pub needs_young_ranks: bool,
    /// The last candidate that didn't fail.
    passing: Option<Candidate>,
    /// An edit of the best case that failed in another way.
    other_kind: Option<Case>,
}

impl<'o, 'a, 'b> Shrinker<'o, 'a, 'b> {
    pub fn new(oracle: &'o mut Oracle<'a, 'b>, start: Case) -> Self {
        Self { oracle, best: start, needs_young_ranks: false, passing: None, other_kind: None }
    }

    /// Descends, measures the rate, and descends again if the rate calls for more repeats.
    pub fn shrink(&mut self) {
        for _ in 0..MOST_ROUNDS {
            self.descend();
            let (assumed_rate, untuned) = (self.oracle.rate, self.best.candidate.key);
            let world = &self.best.candidate.plan.world;
            if let Some(passing) = self.passing.take().filter(|it| it.plan.world == *world)
                && !self.oracle.needs_fresh_ranks
                && self.oracle.runner.age_for(world) == 0
            {
                self.oracle.warm_up(&passing);
            }
            let mut tally = self.oracle.sample(&self.best.candidate);
            tune(self.oracle, &mut self.best, &mut tally);
            self.needs_young_ranks = tally.failures == 0;
            if tally.failures == 0 || self.oracle.is_halted() {
                return;
            }
            self.oracle.rate = tally.rate();
            let is_rarer =
                tally.rate() < assumed_rate / 2.0 || (assumed_rate == 1.0 && !tally.is_steady());
            if !is_rarer && self.best.candidate.key == untuned {
                return;
            }
        }
    }

    /// One defect can hang with one message, and spoil data with the next. So where nothing simpler
    /// fails the same way, the descent goes on from a simpler case that fails in another.
    pub fn change_kind(&mut self) -> bool {
        let Some(other) = self.other_kind.take().filter(|_| self.oracle.may_change_kind) else {
            return false;
        };
        self.oracle.turn_to(&other.failure);
        self.oracle.runner.restart();
        let is_changed = self.keep(other.candidate);
        self.oracle.turn_to(&self.best.failure);
        is_changed
    }

    /// Takes away the variables that the failure doesn't need, and says whether any went.
    pub fn drop_settings(&mut self) -> bool {
        let Self { oracle, best, .. } = self;
        let mut needed = oracle.runner.switch().clone();
        let count = needed.0.len();
        for gone in std::iter::once(0..count).chain((0..count).rev().map(|index| index..index + 1))
        {
            if !gone.is_empty() && gone.end <= needed.0.len() {
                let fewer = Switch([&needed.0[..gone.start], &needed.0[gone.end..]].concat());
                oracle.runner.set_switch(&fewer);
                if let Answer::Fails(_) = oracle.prove(&best.candidate, oracle.rate, None) {
                    needed = fewer;
                }
                oracle.forgive_error();
            }
        }
        oracle.runner.set_switch(&needed);
        needed.0.len() < count
    }

    /// Goes on until nothing simpler fails within the oracle's present number of repeats.
    fn descend(&mut self) {
        if self.best.candidate.script.is_none() && !self.guess() && !self.fold() {
            self.cut_statements();
            self.fold();
        }
        self.guess();
        let Some(start) = self.best.candidate.script.clone() else { return };
        descend(start, &mut |script| {
            let fails = self.oracle.admit(script.clone()).is_some_and(|it| self.keep(it));
            (fails || !self.oracle.is_halted()).then_some(fails)
        });
    }

    /// Whether `candidate` fails, and so has become the best.
    fn keep(&mut self, candidate: Candidate) -> bool {
        let answer = self.oracle.ask(&candidate);
        let fails = matches!(answer, Answer::Fails(_));
        match answer {
            Answer::Fails(failure) => {
                (self.best, self.other_kind) = (Case { candidate, failure }, None)
            }
            Answer::Passes(_) => self.passing = Some(candidate),
            Answer::Unclear => {
                let other = self
                    .oracle
                    .other_failure(&candidate)
                    .filter(|it| it.symptom.is_stop() || self.best.failure.symptom.is_stop())
                    .map(|failure| Case { candidate, failure });
                self.other_kind = self.other_kind.take().or(other);
            }
        }
        fails
    }

    fn scenario(&self) -> Scenario {
        let Candidate { scenario, plan, .. } = &self.best.candidate;
        scenario.clone().unwrap_or_else(|| Scenario::lift(plan, self.oracle.profile()))
    }

    /// Jumps to the first guess that is simpler and fails.
    fn guess(&mut self) -> bool {
        let (Case { candidate, failure }, scenario) = (&self.best, self.scenario());
        let has_queue = self.oracle.runner.capabilities().queued;
        let Guesses { mut small, counted } =
            Guesses::new(&scenario, &candidate.facts, failure, has_queue);
        if self.oracle.needs_fresh_ranks {
            small.truncate(8);
        }
        small.extend(counted);
        let limit = Complexity::of(&candidate.script.clone().unwrap_or_else(|| scenario.fold()));
        small.retain(|script| Complexity::of(script) < limit);
        first_failing(self.oracle, &small).map(|case| self.best = case).is_some()
    }

    /// Replaces the best case with the script nearest to it, if that fails too.
    fn fold(&mut self) -> bool {
        self.oracle.admit(self.scenario().fold()).is_some_and(|candidate| self.keep(candidate))
    }

    /// For a failure that depends on something that a script can't say.
    fn cut_statements(&mut self) {
        let schedule = self.best.candidate.schedule.clone();
        let mut keep = |schedule: &_| {
            self.oracle.admit_schedule(schedule).is_some_and(|candidate| self.keep(candidate))
        };
        let tidied = reduce(&schedule, &mut keep);
        keep(&tidied);
    }
}
