//! What never completes, and why.
//!
//! Every rule of execution has the form "this happens once all of those have". So a plan is a
//! graph of [`milestones`], and it finishes under every timing or under none. Where it doesn't, the
//! ranks all stop in the same places, and [`waits`] has who is waiting for whom there.

mod cycle;
mod dependencies;
mod milestones;
mod progress;
mod root;
mod roots;
mod waits;

use std::cell::LazyCell;

use super::Checker;
use dependencies::Dependencies;
use milestones::{Assumptions, Milestones};
use progress::Progress;
pub use root::{Deadlock, HiddenBy, Hold, Hop, Meeting, Root};

pub(super) fn finishes(checker: Checker<'_>) -> bool {
    let dependencies = Dependencies::new(checker);
    Progress::of(Milestones::new(checker, &dependencies, Assumptions::worst(checker.matching)))
        .finishes()
}

pub(super) fn deadlocks(checker: Checker<'_>) -> Vec<Deadlock> {
    let dependencies = Dependencies::new(checker);
    let run = |assumptions| Progress::of(Milestones::new(checker, &dependencies, assumptions));
    let worst = Assumptions::worst(checker.matching);
    let mut deadlocks = roots::find(&run(worst));

    let finishers = |assumptions| LazyCell::new(move || run(assumptions).finishers());
    let buffered = finishers(Assumptions { sends_buffered: true, ..worst });
    let unblocked = finishers(Assumptions { posts_block: false, ..worst });
    let both = finishers(Assumptions { sends_buffered: true, posts_block: false, ..worst });
    let connected = finishers(Assumptions { sends_buffered: true, connecting: false, ..worst });
    for deadlock in &mut deadlocks {
        let ranks = deadlock.root.ranks(checker.plan);
        let frees = |finishers: &[bool]| ranks.iter().all(|&rank| finishers[rank as usize]);
        deadlock.hidden_by = match (frees(&buffered), worst.posts_block && frees(&unblocked)) {
            (true, true) => Some(HiddenBy::Either),
            (true, false) => Some(HiddenBy::Buffering),
            (false, true) => Some(HiddenBy::NonBlockingPosts),
            _ if worst.posts_block && frees(&both) => Some(HiddenBy::Both),
            _ if worst.connecting && frees(&connected) => Some(HiddenBy::BufferingOnceConnected),
            _ => None,
        };
    }
    deadlocks
}

/// The wait cycles that there would be if each rank ran its posts one after another.
pub(super) fn cycles_in_one_order(checker: Checker<'_>) -> impl Iterator<Item = Vec<Hop>> {
    let dependencies = Dependencies::new(checker);
    let assumptions = Assumptions { one_order: true, ..Assumptions::worst(checker.matching) };
    let deadlocks =
        roots::find(&Progress::of(Milestones::new(checker, &dependencies, assumptions)));
    deadlocks.into_iter().filter_map(|deadlock| match deadlock.root {
        Root::Cycle(hops) => Some(hops),
        _ => None,
    })
}
