//! Which schedules are worth asking about: those whose failure would be a new one of the backend.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::predict::can_compare;

use super::Oracle;
use crate::fuzz::candidate::Candidate;
use crate::fuzz::scenario::{Call, Scenario};
use crate::fuzz::soundness::Soundness;
use crate::fuzz::steer;

impl Oracle<'_, '_> {
    /// Makes a candidate of `asked`, if a failure of it would count. It gets the workarounds of
    /// known defects, and a barrier in front if a lazy communicator needs one.
    pub fn admit(&self, asked: Scenario) -> Option<Candidate> {
        let is_compared = |it: Call| {
            !it.kind.reduces() || can_compare(it.reduction, it.dtype, asked.world.size(it.group))
        };
        if self.is_halted()
            || !(1..=self.limits.max_ops).contains(&asked.ops())
            || asked.world.ranks > self.limits.max_ranks
            || !asked.calls().all(is_compared)
        {
            return None;
        }
        let mut candidate = Candidate::of_scenario(asked.clone(), self.profile()).ok()?;
        if candidate.soundness == Soundness::Faulty && self.profile().lazy_communicators {
            let mut scenario = candidate.rendered?;
            scenario.create_communicators_first();
            candidate = Candidate::of_scenario(scenario, self.profile()).ok()?;
        }
        if steer::trips(&self.avoided, &candidate.facts) {
            let mut scenario = candidate.rendered?;
            steer::work_around(&self.avoided, &mut scenario, &candidate.facts);
            candidate = Candidate::of_scenario(scenario, self.profile()).ok()?;
        }
        // The scenario's estimate gives every message buffers of its own.
        let held = candidate.plan.peak_memory().saturating_mul(asked.world.ranks.into());
        let fits = asked.memory().min(held) <= self.limits.max_memory;
        (fits && self.counts(&candidate))
            .then_some(Candidate { scenario: Some(asked), ..candidate })
    }

    /// The same for a schedule, which is taken as it is.
    pub fn admit_schedule(&self, schedule: &Schedule) -> Option<Candidate> {
        let candidate = Candidate::of_schedule(schedule.clone(), self.profile()).ok()?;
        (!self.is_halted() && self.counts(&candidate)).then_some(candidate)
    }

    /// Whether a failure of `candidate` would be the backend's, and no known defect's.
    pub fn counts(&self, candidate: &Candidate) -> bool {
        candidate.soundness >= self.least_soundness
            && !steer::trips(&self.avoided, &candidate.facts)
    }
}
