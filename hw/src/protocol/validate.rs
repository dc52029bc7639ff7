//! Checks a worker's replies against the plan, so that later code can index by their ids.

use p2pfuzz_schedule::payload::GUARD_BYTES;
use p2pfuzz_schedule::plan::RankPlan;
use p2pfuzz_schedule::{Diff, GuardHit, Plan, Rank};

use super::Reply;

impl Reply {
    /// Whether every step, read, slot and offset that it names is one of `rank`'s in `plan`.
    pub fn fits(&self, plan: &Plan, rank: Rank) -> bool {
        let Some(share) = plan.ranks.get(rank as usize) else { return false };
        match self {
            Self::At { step } | Self::Error { step, .. } => *step as usize <= share.steps.len(),
            Self::Done { diffs, guard_hits } => {
                diffs.iter().all(|diff| diff_fits(diff, plan, share))
                    && guard_hits.iter().all(|hit| guard_hit_fits(hit, plan, share))
            }
            Self::Healed { reads } => {
                reads.iter().all(|read| share.reads.indices().contains(&read.index()))
            }
            _ => true,
        }
    }
}

fn diff_fits(diff: &Diff, plan: &Plan, share: &RankPlan) -> bool {
    if !share.reads.indices().contains(&diff.read.index()) {
        return false;
    }
    let len = plan[diff.read].extent.len;
    (diff.first..len).contains(&diff.last)
        && (1..=diff.last - diff.first + 1).contains(&diff.wrong_bytes)
        && Diff::sample_range(diff.first, len).count() == diff.sample.len()
}

fn guard_hit_fits(hit: &GuardHit, plan: &Plan, share: &RankPlan) -> bool {
    if !share.slots.indices().contains(&hit.slot.index()) {
        return false;
    }
    let slot = &plan[hit.slot];
    let (front, end) = (slot.front_guard_bytes() as i64, slot.bytes as i64);
    ((-front..0).contains(&hit.offset) || (end..end + GUARD_BYTES as i64).contains(&hit.offset))
        && (1..=2 * GUARD_BYTES).contains(&hit.wrong_bytes)
}
