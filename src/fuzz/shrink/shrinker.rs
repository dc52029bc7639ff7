//! The descent from a failing case to the simplest one that fails the same way.

use p2pfuzz_schedule::Plan;

use super::bisect::least;
use super::order::{Complexity, Size};
use super::passes::{self, PASSES, sets_to_resize};
use crate::check::reduce::reduce;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::oracle::{Isolation, Oracle};
use crate::fuzz::scenario::Scenario;

/// How often the descent starts over because the failure has turned out rarer.
const MOST_ROUNDS: u32 = 6;
/// A case that was built from a spec and has more messages than this is as small as its counts
/// allow. The general passes would only try to remove its fillers, one stretch after another.
const LARGE_SPEC_MESSAGES: usize = 8;

pub(super) struct Shrinker<'o, 'a, 'b> {
    pub oracle: &'o mut Oracle<'a, 'b>,
    /// The simplest that has failed.
    pub best: Case,
    /// The last candidate that didn't fail.
    passing: Option<Candidate>,
}

impl<'o, 'a, 'b> Shrinker<'o, 'a, 'b> {
    pub fn new(oracle: &'o mut Oracle<'a, 'b>, start: Case) -> Self {
        Self { oracle, best: start, passing: None }
    }

    /// Descends, measures the rate, and descends again if the rate calls for more repeats.
    pub fn shrink(&mut self) {
        let mut tuned_size = None;
        for _ in 0..MOST_ROUNDS {
            self.descend();
            let assumed_rate = self.oracle.rate;
            self.age_the_ranks();
            let mut tally = self.oracle.sample(&self.best.candidate);
            if self.oracle.is_halted() {
                return;
            }
            if tally.failures == 0 && self.oracle.isolation() == Isolation::None {
                // It fails only on young ranks, so the passes on older ones showed nothing.
                self.oracle.isolate(Isolation::EachSchedule);
                continue;
            }
            let untuned = self.best.candidate.key;
            // Tuning takes seconds, so it is repeated only for a case that has become smaller.
            let size = self.best.candidate.scenario.as_ref().map(Size::of);
            if tuned_size.as_ref() != Some(&size) {
                tally = self.tune_timing(tally);
                tuned_size = Some(size);
            }
            if tally.failures == 0 {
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

    /// Candidates have passed on ranks that had run before. That shows something only if the best
    /// case fails on such ranks, so its sample must not come first on its launch.
    fn age_the_ranks(&mut self) {
        let world = &self.best.candidate.plan.world;
        if self.oracle.isolation() > Isolation::None || self.oracle.runner.age_for(world) > 0 {
            return;
        }
        match self.passing.take().filter(|passing| passing.plan.world == *world) {
            Some(passing) => self.oracle.warm_up(&passing),
            None => self.oracle.isolate(Isolation::EachSchedule),
        }
    }

    /// Goes on until nothing simpler fails within the oracle's present number of repeats.
    fn descend(&mut self) {
        if self.best.candidate.scenario.is_none() && !self.lift() {
            self.cut_statements();
            if !self.lift() {
                return;
            }
        }
        let mut visited = Vec::new();
        while !visited.contains(&self.best.candidate.key) && !self.oracle.is_halted() {
            visited.push(self.best.candidate.key);
            self.rebuild();
            if self.best.spec.is_none() || self.scenario().messages.len() <= LARGE_SPEC_MESSAGES {
                self.apply_passes();
                if self.replace_calls() {
                    continue;
                }
                self.lower_sizes();
            }
            if self.best.spec.is_some() {
                return;
            }
        }
    }

    /// The best case's scenario, which it has from the start of the descent on.
    pub fn scenario(&self) -> &Scenario {
        self.best.candidate.scenario.as_ref().expect("a schedule is lifted before it is edited")
    }

    /// Runs a candidate, and gives it as a case if it fails.
    pub fn run(&mut self, candidate: Candidate) -> Option<Case> {
        match self.oracle.fails(&candidate) {
            Some(failure) => Some(Case { candidate, failure, spec: None }),
            None => {
                self.passing = Some(candidate);
                None
            }
        }
    }

    /// Replaces a user's schedule with the nearest scenario, if that fails too.
    fn lift(&mut self) -> bool {
        let plan: &Plan = &self.best.candidate.plan;
        let candidate = self.oracle.admit(Scenario::lift(plan, self.oracle.profile()));
        let lifted = candidate.and_then(|candidate| self.run(candidate));
        lifted.map(|case| self.best = case).is_some()
    }

    /// For a failure that depends on something that a scenario can't express.
    fn cut_statements(&mut self) {
        let schedule = self.best.candidate.schedule.clone();
        let mut smallest = None;
        let reduced = reduce(&schedule, &mut |schedule| {
            let case = self.oracle.admit_schedule(schedule).and_then(|it| self.run(it));
            case.map(|case| smallest = Some(case)).is_some()
        });
        let tidied = self.oracle.admit_schedule(&reduced).and_then(|it| self.run(it));
        if let Some(case) = tidied.or(smallest) {
            self.best = case;
        }
    }

    /// Whether `scenario` is simpler than the best and fails, and so has become the best.
    fn try_simpler(&mut self, scenario: Scenario) -> bool {
        // A spec builds the same text whichever schedule failed first, so only size can beat it.
        let is_simpler = |scenario: &Scenario| match self.best.spec {
            Some(_) => Size::of(scenario) < Size::of(self.scenario()),
            None => Complexity::of(scenario) < Complexity::of(self.scenario()),
        };
        let admitted = is_simpler(&scenario).then(|| self.oracle.admit(scenario)).flatten();
        let simpler = admitted.filter(|it| it.scenario.as_ref().is_some_and(is_simpler));
        let failed = simpler.and_then(|candidate| self.run(candidate));
        failed.map(|case| self.best = case).is_some()
    }

    fn apply_passes(&mut self) {
        for pass in PASSES {
            let mut index = 0;
            while let Some(edited) = passes::apply(pass, index, self.scenario())
                && !self.oracle.is_halted()
            {
                // After a success the same number stands for another edit of the same size.
                if !self.try_simpler(edited) {
                    index += 1;
                }
            }
        }
    }

    /// Whether the case also fails with sends and receives in place of one kind of call. It has
    /// then grown, but its messages can go one by one, which a call's can't.
    fn replace_calls(&mut self) -> bool {
        let replaced = self.scenario().distinct_calls().into_iter().find_map(|call| {
            let candidate =
                self.oracle.admit(self.scenario().edited(|it| it.batch_calls(call.kind)))?;
            self.run(candidate)
        });
        replaced.map(|case| self.best = case).is_some()
    }

    fn lower_sizes(&mut self) {
        for call in self.scenario().distinct_calls() {
            let start = self.scenario().clone();
            least(call.elements.into(), |elements| {
                self.try_simpler(start.edited(|scenario| {
                    scenario.edit_calls(call, |call| call.elements = elements as u32)
                }))
            });
        }
        for set in sets_to_resize(self.scenario()) {
            // The sizes of a spec's messages have been bisected together already.
            if self.best.spec.is_some() && set.len() == self.scenario().messages.len() {
                continue;
            }
            least(self.scenario().message(set[0]).elements, |elements| {
                self.try_simpler(self.scenario().edited(|scenario| {
                    set.iter().for_each(|&id| scenario.messages[id as usize].elements = elements);
                }))
            });
        }
    }
}
