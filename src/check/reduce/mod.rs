//! Cuts a schedule down statement by statement, keeping its names, labels and origins.
//!
//! ```
//! use p2pfuzz::sim::Profile;
//! use p2pfuzz::{Document, reduce};
//!
//! let text = "
//!     ranks 3
//!     rank 0: buf a f32[8]; send a to 1; send a[0..4] to 2
//!     rank 1: buf x f32[8]; recv x from 0
//!     rank 2: buf y f32[8]; recv y from 0
//! ";
//! let small = reduce::own_problem(&Document::parse("example", text)?, Profile::GLOO).unwrap();
//! assert_eq!((small.ranks.len(), small.messages()), (2, 1));
//! # Ok::<(), p2pfuzz::LoadError>(())
//! ```

mod collectives;
mod cut;
mod messages;
mod own;
mod ranks;
mod reducer;
mod simplify;

use std::hash::{BuildHasher, RandomState};

use p2pfuzz_schedule::{Plan, Schedule};
use p2pfuzz_sim::Profile;
use rustc_hash::FxHashSet;

pub use own::own_problem;
use reducer::{Case, Reducer};

/// The smallest schedule found that `keep` accepts, starting from one that it is taken to accept.
///
/// `keep` may be slow. It is offered only valid schedules, none of them twice, and the boldest
/// cuts first. A message goes with both its ends, so most offers are `ok` if `schedule` is.
pub fn reduce(schedule: &Schedule, keep: &mut dyn FnMut(&Schedule) -> bool) -> Schedule {
    let Ok(plan) = Plan::lower(schedule) else { return schedule.clone() };
    let (hasher, mut offered) = (RandomState::new(), FxHashSet::default());
    let mut keep = |case: &Case| {
        offered.insert(hasher.hash_one(case.schedule.to_string())) && keep(&case.schedule)
    };
    let mut reducer = Reducer::new(Case { schedule: schedule.clone(), plan }, &mut keep);
    reducer.until_settled(|reducer| {
        simplify::fold_waits(reducer);
        // Between them, these pair the ops as any profile does in an `ok` schedule.
        reducer.remove(&[Profile::MPI, Profile::NCCL, Profile::ONECCL]);
        simplify::simplify(reducer);
    });
    reducer.finish()
}
