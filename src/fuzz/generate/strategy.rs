//! Sound schedules for property tests.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::Profile;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::Space;
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::simpler_scenarios;

/// A proptest strategy for schedules that are `ok` under `profile`, and stay so as they shrink.
///
/// ```
/// use p2pfuzz::schedule::Plan;
/// use p2pfuzz::sim::Profile;
/// use p2pfuzz::sim::check::{Verdict, check};
///
/// proptest::proptest!(|(schedule in p2pfuzz::generate::schedules(Profile::NCCL))| {
///     let plan = Plan::lower(&schedule).unwrap();
///     assert_eq!(check(&plan, Profile::NCCL).verdict(), Verdict::Ok);
/// });
/// ```
pub fn schedules(profile: &'static Profile) -> impl Strategy<Value = Schedule> {
    Space::new(profile).strategy()
}

impl Space {
    /// Like [`schedules`], within this space's limits.
    pub fn strategy(self) -> impl Strategy<Value = Schedule> {
        Schedules(self)
    }
}

#[derive(Debug)]
struct Schedules(Space);

impl Strategy for Schedules {
    type Tree = Shrinking;
    type Value = Schedule;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let seed = proptest::num::u64::ANY.new_tree(runner)?.current();
        let current = self.0.scenario(seed).edited(|_| {});
        Ok(Shrinking {
            profile: self.0.profile,
            failing: current.clone(),
            current,
            untried: Vec::new(),
        })
    }
}

struct Shrinking {
    profile: &'static Profile,
    /// The simplest that is known to fail.
    failing: Scenario,
    current: Scenario,
    /// The remaining simplifications of `failing`, the largest last.
    untried: Vec<Scenario>,
}

impl ValueTree for Shrinking {
    type Value = Schedule;

    fn current(&self) -> Schedule {
        self.current.to_schedule()
    }

    fn simplify(&mut self) -> bool {
        self.failing = self.current.clone();
        self.untried = simpler_scenarios(&self.failing, self.profile);
        self.untried.reverse();
        self.complicate()
    }

    fn complicate(&mut self) -> bool {
        let next = self.untried.pop();
        let has_next = next.is_some();
        self.current = next.unwrap_or_else(|| self.failing.clone());
        has_next
    }
}
