//! The verdict on a schedule, for every interleaving at once.
//!
//! The text fixes which ops meet, so timing can't change a verdict and nothing here searches.
//!
//! ```
//! use p2pfuzz_schedule::Plan;
//! use p2pfuzz_sim::Profile;
//! use p2pfuzz_sim::check::{Verdict, check};
//!
//! let schedule = "
//!     ranks 2
//!     rank 0: buf a f32[3]; send a to 1
//!     rank 1: buf x f32[5]; recv x from 0
//! ";
//! let plan = Plan::lower(&schedule.parse()?)?;
//! assert_eq!(check(&plan, Profile::MPI).verdict(), Verdict::Ok);
//! assert_eq!(check(&plan, Profile::NCCL).verdict(), Verdict::Mismatch);
//! # Ok::<(), p2pfuzz_schedule::Invalid>(())
//! ```

mod caution;
mod collectives;
mod deadlock;
mod ends;
mod problem;
mod race;

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::PostId;

pub use caution::Caution;
pub use collectives::CollectiveDifference;
pub use deadlock::{Deadlock, HiddenBy, Hold, Hop, Meeting, Root};
pub use problem::{Difference, Problem, Race, Refusal, Site, Verdict};

use crate::{Matching, Profile};

/// Everything that is wrong with a plan under one profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The gravest kind first. No statement is at fault twice in one kind.
    pub problems: Vec<Problem>,
}

impl Report {
    /// The kind of the gravest problem.
    pub fn verdict(&self) -> Verdict {
        self.problems.first().map_or(Verdict::Ok, Problem::kind)
    }

    /// Whether every interleaving finishes, and every read has one possible result.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }
}

/// Finds every problem of `plan` under `profile`.
pub fn check(plan: &Plan, profile: &Profile) -> Report {
    Checker::new(plan, profile, &Matching::new(plan, profile)).report()
}

/// Finds where an `ok` plan leans on something that a GPU library doesn't clearly promise.
pub fn cautions(plan: &Plan, profile: &Profile) -> Vec<Caution> {
    Checker::new(plan, profile, &Matching::new(plan, profile)).cautions()
}

/// Answers several questions about a plan that is already matched.
#[derive(Clone, Copy, Debug)]
pub struct Checker<'a> {
    plan: &'a Plan,
    profile: &'a Profile,
    matching: &'a Matching,
}

impl<'a> Checker<'a> {
    /// `matching` must be that of `plan` under `profile`.
    pub fn new(plan: &'a Plan, profile: &'a Profile, matching: &'a Matching) -> Self {
        Self { plan, profile, matching }
    }

    /// See [`check`].
    pub fn report(self) -> Report {
        let mut problems = Vec::new();
        problems.extend(ends::refusals(self));
        problems.extend(ends::mismatches(self));
        problems.extend(race::races(self));
        problems.extend(deadlock::deadlocks(self).into_iter().map(Box::new).map(Problem::Deadlock));
        Report { problems }
    }

    /// The verdict of [`Checker::report`], without the cost of explaining it.
    pub fn verdict(self) -> Verdict {
        if ends::refusals(self).next().is_some() {
            Verdict::Unsupported
        } else if ends::mismatches(self).next().is_some() {
            Verdict::Mismatch
        } else if !race::races(self).is_empty() {
            Verdict::Race
        } else if !deadlock::finishes(self) {
            Verdict::Deadlock
        } else {
            Verdict::Ok
        }
    }

    /// See [`cautions`].
    pub fn cautions(self) -> Vec<Caution> {
        caution::cautions(self)
    }

    /// The profile that `post` follows.
    #[inline]
    fn profile_of(self, post: PostId) -> &'a Profile {
        self.profile.for_post(&self.plan[post])
    }
}
