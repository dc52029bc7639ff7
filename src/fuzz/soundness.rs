//! Whether a failure on a schedule could be held against the backend.

use p2pfuzz_schedule::{Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict, check};
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::runner::Error;
use crate::fuzz::scenario::{Renderer, Scenario};

/// Ordered from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Soundness {
    /// Its verdict isn't `ok`.
    Faulty,
    /// It is `ok`, but relies on something that the library doesn't clearly promise.
    Unpromised,
    Sound,
}

impl Soundness {
    pub fn of(plan: &Plan, profile: &Profile, matching: &Matching) -> Self {
        let checker = Checker::new(plan, profile, matching);
        if checker.verdict() != Verdict::Ok {
            Self::Faulty
        } else if checker.cautions().is_empty() {
            Self::Sound
        } else {
            Self::Unpromised
        }
    }
}

impl Scenario {
    pub fn soundness(&self, profile: &Profile) -> Soundness {
        let mut schedule = Schedule::default();
        Renderer::default().render(self, &mut schedule);
        match Plan::lower(&schedule) {
            Ok(plan) => Soundness::of(&plan, profile, &Matching::new(&plan, profile)),
            Err(_) => Soundness::Faulty,
        }
    }
}

/// A failure counts against a backend only if the schedule is `ok`.
pub(crate) fn require_ok(schedule: &Schedule, profile: &'static Profile) -> Result<(), Error> {
    match check(&Plan::lower(schedule)?, profile).verdict() {
        Verdict::Ok => Ok(()),
        verdict => Err(Error::Unsound { profile, verdict }),
    }
}
