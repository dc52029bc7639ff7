//! Tells the dumps of the latest run from those that an earlier run left in the folder.
//!
//! The ranks of one run are active at the same time. So the latest run is the latest dump and those
//! that overlap it in time, directly or through others.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use p2pfuzz_schedule::Rank;

use super::format::Entry;
use crate::input::dumps::history::{History, State};

/// How far the clocks of a job's machines may differ. It is less than a restart takes.
const CLOCK_SKEW_NS: u64 = 5_000_000_000;

/// The times in which the rank was active. It is empty if the dump doesn't tell.
///
/// A rank can be silent for a whole timeout while it waits, or while others wait for it. Where the
/// dump leaves room for that, the range is that much longer.
pub(super) fn active_ns(entries: &[Entry<'_>], history: &History) -> Range<u64> {
    let Some((first, last)) = entries.first().zip(entries.last()) else { return 0..0 };
    if first.time_created_ns == 0 || history.is_filtered && history.is_idle() {
        return 0..0;
    }
    let latest = |entry: &Entry<'_>| entry.time_created_ns.max(entry.completed_ns().unwrap_or(0));
    let mut active = first.time_created_ns..entries.iter().map(latest).max().unwrap_or(0);
    let timeout_ns = last.deadline_ns().map_or(0, |deadline| deadline - last.time_created_ns);
    let has_met_all = history.posts.iter().any(|post| {
        let is_world = history.groups[post.group as usize].is_default();
        is_world && post.collective().is_some() && post.state != State::Open
    });
    if history.is_filtered || history.is_wrapped && !has_met_all {
        active.start = active.start.saturating_sub(timeout_ns);
    }
    let has_gone_on = entries.len() > 1 || first.is_completed();
    if history.is_filtered || !has_gone_on || history.posts.first().is_some_and(|p| p.is_open()) {
        active.end = active.end.saturating_add(timeout_ns);
    }
    active.start..active.end.saturating_add(CLOCK_SKEW_NS)
}

/// The ranks whose dumps end before the latest run begins, and by how much at least.
pub(super) fn earlier_runs(mut dumps: Vec<(Rank, Range<u64>)>) -> Vec<(Rank, Duration)> {
    dumps.retain(|(_, active)| !active.is_empty());
    dumps.sort_by_key(|(_, active)| Reverse(active.end));
    let mut run_start = dumps.first().map_or(0, |(_, active)| active.start);
    let mut stale = Vec::new();
    for (rank, active) in dumps {
        if active.end >= run_start {
            run_start = run_start.min(active.start);
        } else {
            let gap_ns = (run_start - active.end).saturating_add(CLOCK_SKEW_NS);
            stale.push((rank, Duration::from_secs(gap_ns / 1_000_000_000)));
        }
    }
    stale
}
