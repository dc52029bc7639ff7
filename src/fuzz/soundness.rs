//! Whether a failure on a schedule could be held against the backend.

use p2pfuzz_schedule::{Plan, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Verdict, cautions, check};

use crate::fuzz::scenario::{Renderer, Scenario};

/// Ordered from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Soundness {
    /// Its verdict isn't `ok`.
    Faulty,
    /// It is `ok`, but leans on something that the library doesn't clearly promise.
    Unpromised,
    Sound,
}

impl Soundness {
    pub fn of(schedule: &Schedule, profile: &Profile) -> Self {
        match Plan::lower(schedule) {
            Ok(plan) if check(&plan, profile).verdict() == Verdict::Ok => {
                if cautions(&plan, profile).is_empty() { Self::Sound } else { Self::Unpromised }
            }
            _ => Self::Faulty,
        }
    }
}

impl Scenario {
    pub fn soundness(&self, profile: &Profile) -> Soundness {
        let mut schedule = Schedule::default();
        Renderer::default().render(self, &mut schedule);
        Soundness::of(&schedule, profile)
    }
}
