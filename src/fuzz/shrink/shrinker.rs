//! Runs the descent on a backend, whose failure may not come on every run.

use p2pfuzz_schedule::Switch;
use rand::{Rng, SeedableRng};

use super::descent::descend;
use super::guesses::{Guesses, SMALL_OPS};
use super::order::Complexity;
use super::timing::tune;
use crate::check::reduce::reduce;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::generate::{Random, Space};
use crate::fuzz::oracle::{Answer, Oracle, QUESTION_TIME};
use crate::fuzz::scenario::{Message, Scenario};

/// How often the descent starts over because the failure has turned out rarer.
const MOST_ROUNDS: u32 = 6;
const MOST_VARIATIONS: u32 = 256;

pub(super) struct Shrinker<'o, 'a, 'b> {
    oracle: &'o mut Oracle<'a, 'b>,
    /// The simplest that has failed.
    pub best: Case,
    /// Whether the best case passed on used ranks, where other passes then showed nothing.
    pub has_passed_on_used_ranks: bool,
    /// Whether a descent from the best case has run to its end.
    pub is_minimal: bool,
    /// The key of the last case whose rate was measured.
    measured: Option<u64>,
    /// The last candidate that didn't fail.
    passing: Option<Candidate>,
    /// An edit of the best case that failed in another way.
    other_kind: Option<Case>,
}

impl<'o, 'a, 'b> Shrinker<'o, 'a, 'b> {
    pub fn run(oracle: &'o mut Oracle<'a, 'b>, best: Case) -> Self {
        let mut it = Self {
            oracle,
            best,
            has_passed_on_used_ranks: false,
            is_minimal: false,
            measured: None,
            passing: None,
            other_kind: None,
        };
        // A race is tuned first, since each question costs less once it fails often.
        let is_small = it.best.candidate.scenario.as_ref().is_some_and(|it| it.ops() <= SMALL_OPS);
        if is_small && it.is_cheap() {
            it.measure(1.0);
        }
        it.shrink();
        // A setting that isn't needed may have made a smaller case pass.
        if it.drop_settings() {
            it.shrink();
        }
        while it.change_kind() {
            it.shrink();
        }
        it.is_minimal = !it.oracle.is_halted();
        while it.trade_op_for_details() {}
        it
    }

    fn is_cheap(&self) -> bool {
        self.oracle.failure_cost < self.oracle.runner.launch_cost() / 2
    }

    /// Descends, measures the rate, and descends again if the rate calls for more repeats.
    fn shrink(&mut self) {
        for _ in 0..MOST_ROUNDS {
            let assumed_rate = self.oracle.rate;
            self.descend();
            if !self.measure(assumed_rate) || self.oracle.is_halted() {
                return;
            }
        }
    }

    /// Tunes the timing and sets the rate. Says whether simpler schedules deserve another try.
    fn measure(&mut self, assumed_rate: f64) -> bool {
        let untuned = self.best.candidate.key;
        // Where a failure costs a launch, one sample has too few to go by.
        if self.measured == Some(untuned) && self.is_cheap() {
            return false;
        }
        let world = &self.best.candidate.plan.world;
        if let Some(passing) = self.passing.take().filter(|it| it.plan.world == *world)
            && !self.oracle.needs_fresh_ranks
            && self.oracle.runner.age_for(world) == 0
        {
            self.oracle.warm_up(&passing);
        }
        let mut tally = self.oracle.sample(&self.best.candidate);
        tune(self.oracle, &mut self.best, &mut tally);
        self.has_passed_on_used_ranks = tally.failures == 0;
        if tally.failures == 0 {
            return false;
        }
        (self.oracle.rate, self.measured) = (tally.rate(), Some(self.best.candidate.key));
        tally.rate() < assumed_rate / 2.0
            || (assumed_rate == 1.0 && !tally.is_nearly_steady())
            || self.best.candidate.key != untuned
    }

    /// One defect can hang with one message, and spoil data with the next. So where nothing simpler
    /// fails the same way, the descent goes on from a simpler case that fails in another.
    fn change_kind(&mut self) -> bool {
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
    fn drop_settings(&mut self) -> bool {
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
        if self.best.candidate.scenario.is_none() && !self.guess() && !self.lift() {
            self.cut_statements();
            self.lift();
        }
        self.guess();
        let Some(start) = self.best.candidate.scenario.clone() else { return };
        descend(start, &mut |scenario| {
            let fails = self.oracle.admit(scenario.clone()).is_some_and(|it| self.keep(it));
            (fails || !self.oracle.is_halted()).then_some(fails)
        });
    }

    /// Whether `candidate` fails, and so has become the best.
    fn keep(&mut self, candidate: Candidate) -> bool {
        match self.oracle.ask(&candidate) {
            Answer::Fails(failure) => {
                (self.best, self.other_kind) = (Case { candidate, failure }, None);
                return true;
            }
            Answer::FailsOtherwise(failure)
                if failure.symptom.is_stop() || self.best.failure.symptom.is_stop() =>
            {
                self.other_kind.get_or_insert(Case { candidate, failure });
            }
            Answer::Passes(_) => self.passing = Some(candidate),
            _ => {}
        }
        false
    }

    /// Whether one of `scenarios` fails, and so has become the best.
    fn jump(&mut self, scenarios: &[Scenario]) -> bool {
        self.oracle.first_failing(scenarios).map(|case| self.best = case).is_some()
    }

    /// Jumps to a guess that is simpler.
    fn guess(&mut self) -> bool {
        let Case { candidate, failure } = &self.best;
        let scenario = candidate.to_scenario(self.oracle.profile());
        let has_queue = self.oracle.runner.capabilities().queued;
        let Guesses { mut small, counted } =
            Guesses::new(&scenario, &candidate.facts, failure, has_queue);
        if self.oracle.needs_fresh_ranks {
            small.truncate(8);
        }
        // Slow guesses have had their turn, though with too few runs if the failure is a race.
        if candidate.scenario.is_some() && !self.oracle.has_varied {
            small.retain(|it| !it.messages().any(Message::has_timing));
        }
        small.extend(counted);
        // Timing is tuned by the rate, which a guess must not undo.
        let size = |it: &Scenario| {
            Complexity::of(
                &it.edited(|it| it.messages_mut().for_each(|it| *it = it.without_timing())),
            )
        };
        let limit = size(candidate.scenario.as_ref().unwrap_or(&scenario));
        small.retain(|guess| size(guess) < limit);
        self.jump(&small)
    }

    /// Jumps to the scenario nearest to the best case.
    fn lift(&mut self) -> bool {
        self.jump(&[self.best.candidate.to_scenario(self.oracle.profile())])
    }

    /// An op may be there only for what a detail of the others can do as well, such as a sleep or a
    /// shared buffer. No pass adds details, so random ones are tried with an op fewer, or with a
    /// peer in place of a send to self.
    fn trade_op_for_details(&mut self) -> bool {
        let Some(best) = self.best.candidate.scenario.clone() else { return false };
        let has_self = best.messages().any(Message::is_self);
        let Ok(mut space) = Space::of(self.oracle.runner.capabilities()) else { return false };
        space.max_memory = self.oracle.limits.max_memory;
        let before = (self.has_passed_on_used_ranks, self.oracle.rate);
        let mut random = Random::seed_from_u64(self.best.candidate.key);
        // They seldom fail, so they get only a share of the time, unless some is set aside.
        let end =
            self.oracle.limits.max_elapsed.unwrap_or(self.oracle.elapsed() * 9 / 8 + QUESTION_TIME);
        for _ in (0..MOST_VARIATIONS).filter(|_| has_self || best.ops() > 1) {
            if self.oracle.elapsed() > end || self.oracle.is_halted() {
                break;
            }
            let varied = best.edited(|it| {
                match has_self && (best.ops() == 1 || random.random()) {
                    true => {
                        it.send_to_peer(random.random_range(0..=best.world.ranks), random.random())
                    }
                    false => it.lines[random.random_range(0..best.lines.len())].count -= 1,
                }
                space.vary(it, &mut random);
            });
            if Complexity::of(&varied) < Complexity::of(&best)
                && let Some(candidate) = self.oracle.admit(varied)
                && let Answer::Fails(failure) = self.oracle.ask_briefly(&candidate)
                && failure.could_be(self.best.failure.symptom)
            {
                let old = std::mem::replace(&mut self.best, Case { candidate, failure });
                self.shrink();
                let new = self.best.candidate.scenario.as_ref().map(Complexity::of);
                // A case that has little left of the old one is probably another defect's.
                if new.is_some_and(|new| new.follows_from(&Complexity::of(&best))) {
                    self.is_minimal = !self.oracle.is_halted();
                    return true;
                }
                (self.best, self.oracle.reached) = (old, None);
                (self.has_passed_on_used_ranks, self.oracle.rate) = before;
                return false;
            }
        }
        false
    }

    /// For a failure that depends on something that a scenario can't say.
    fn cut_statements(&mut self) {
        let schedule = self.best.candidate.schedule.clone();
        let mut keep = |schedule: &_| {
            self.oracle.admit_schedule(schedule).is_some_and(|candidate| self.keep(candidate))
        };
        let tidied = reduce(&schedule, &mut keep);
        keep(&tidied);
    }
}
