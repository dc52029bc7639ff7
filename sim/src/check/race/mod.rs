//! Uses of elements that an op in flight owns.
//!
//! A race lies within one rank, since only a rank's own waits end its ops' flights. A first pass
//! ignores offsets, and clears most buffers. Only the rest are compared range by range.

mod claims;
mod flight;

use std::ops::Range;

use p2pfuzz_schedule::plan::{
    Call, Extent, OpId, PostId, PostKind, RankPlan, SlotId, StepId, StepKind,
};
use p2pfuzz_schedule::{Direction, Plan};

use super::{Access, Checker, Problem, Race, Site};
use claims::{Claim, Claims};
use flight::Flights;

pub(super) fn races(checker: Checker<'_>) -> Vec<Problem> {
    let plan = checker.plan;
    let flights = Flights::new(checker);
    let mut slots = vec![SlotUse::default(); plan.slots.len()];
    let mut races = Vec::new();
    for rank in &plan.ranks {
        let mut touches = contended_touches(plan, rank, &flights, &mut slots);
        touches.sort_by_key(|touch| touch.slot);
        for of_slot in touches.chunk_by(|a, b| a.slot == b.slot) {
            compare_ranges(checker, &flights, of_slot, &mut races);
        }
    }
    races.sort_by_key(|race| statement_of(plan, race.access));
    races.dedup_by_key(|race| statement_of(plan, race.access));

    let is_reported = |post: PostId| {
        let key = (plan[post].rank, plan[plan[post].step].statement, None);
        matches!(plan[post].kind, PostKind::Single | PostKind::Collective)
            && races.binary_search_by_key(&key, |race| statement_of(plan, race.access)).is_ok()
    };
    let mut problems: Vec<_> = races.iter().copied().map(Problem::Race).collect();
    let unwaited = flights.never_waited().filter(|&(post, _)| !is_reported(post));
    problems.extend(unwaited.map(|(post, dropped)| Problem::NeverWaited { post, dropped }));
    problems
}

/// Tells statements apart, a batch's members included. A view with gaps takes many steps.
fn statement_of(plan: &Plan, access: Access) -> (u32, u32, Option<OpId>) {
    let site = access.site();
    let member = match site {
        Site::Op(op) if plan[plan[op].post].kind == PostKind::Batch => Some(op),
        _ => None,
    };
    (site.rank(plan), plan[site.step(plan)].statement, member)
}

/// A use of contiguous bytes, at least one.
struct Touch {
    slot: SlotId,
    bytes: Range<u64>,
    step: StepId,
    access: Access,
    writes: bool,
}

fn for_each_touch(plan: &Plan, rank: &RankPlan, mut visit: impl FnMut(Touch)) {
    for step in rank.steps {
        let mut touch = |slot, bytes: Range<u64>, access, writes| {
            if !bytes.is_empty() {
                visit(Touch { slot, bytes, step, access, writes });
            }
        };
        let mut whole = |extent: Extent, access, writes| {
            touch(extent.slot, extent.range(), access, writes);
        };
        match plan[step].kind {
            StepKind::Read(read) => whole(plan[read].extent, Access::Read(step), false),
            StepKind::Fill(fill) => whole(plan[fill].extent, Access::Write(step), true),
            StepKind::Free(slot) => touch(slot, 0..plan[slot].bytes, Access::Free(step), true),
            StepKind::Post(post) => {
                let call = plan.call(post);
                let rewritten = call.as_ref().and_then(|call| rewritten_input(plan, call));
                for id in call.map_or(plan[post].ops, |call| call.operands()) {
                    let op = &plan[id];
                    let hull = [op.extent.range()];
                    let writes = op.direction == Direction::Recv;
                    for piece in op.layout.map_or(&hull[..], |layout| &plan[layout].pieces) {
                        let mut touch =
                            |bytes| touch(op.extent.slot, bytes, Access::Op(id), writes);
                        match &rewritten {
                            Some(output) if !writes => {
                                touch(piece.start..piece.end.min(output.start));
                                touch(piece.start.max(output.end)..piece.end);
                            }
                            _ => touch(piece.clone()),
                        }
                    }
                }
            }
            StepKind::Finish => return,
            _ => {}
        }
    }
}

/// Where a call works in place, the bytes of its output. Reading them too is no race with itself.
fn rewritten_input(plan: &Plan, call: &Call<'_>) -> Option<Range<u64>> {
    call.nested_operand().map(|_| plan[call.outputs().start()].extent.range())
}

/// What the first pass knows of a slot.
#[derive(Clone, Copy, Default)]
struct SlotUse {
    /// The step at which the last of its sends so far completes.
    sent_until: u32,
    received_until: u32,
    contended: bool,
}

/// The touches of those slots that would have a race if every touch covered its whole slot.
fn contended_touches(
    plan: &Plan,
    rank: &RankPlan,
    flights: &Flights,
    slots: &mut [SlotUse],
) -> Vec<Touch> {
    for_each_touch(plan, rank, |Touch { slot, step, access, writes, .. }| {
        let slot = &mut slots[slot.index()];
        slot.contended |= step.0 < slot.received_until || (writes && step.0 < slot.sent_until);
        if let Access::Op(op) = access {
            let until = if writes { &mut slot.received_until } else { &mut slot.sent_until };
            *until = flights.completion(plan[op].post).0.max(*until);
        }
    });
    let mut touches = Vec::new();
    if slots[rank.slots.indices()].iter().any(|slot| slot.contended) {
        for_each_touch(plan, rank, |touch| {
            if slots[touch.slot.index()].contended {
                touches.push(touch);
            }
        });
    }
    touches
}

/// Finds the races among one slot's touches, which are in list order.
fn compare_ranges(
    checker: Checker<'_>,
    flights: &Flights,
    touches: &[Touch],
    races: &mut Vec<Race>,
) {
    let Checker { plan, matching, .. } = checker;
    let mut edges: Vec<_> = touches.iter().flat_map(|t| [t.bytes.start, t.bytes.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let cell = |byte| edges.partition_point(|&edge| edge < byte);
    let (mut sends, mut receives) = (Claims::new(edges.len()), Claims::new(edges.len()));

    for &Touch { ref bytes, step, access, writes, .. } in touches {
        let cells = cell(bytes.start)..cell(bytes.end);
        let post = if let Access::Op(op) = access { Some(plan[op].post) } else { None };
        let runs_before = |claim: &Claim| {
            post.is_some_and(|post| {
                checker.profile_of(post).posts_in_order
                    && claim.comm == matching.comm(post)
                    && plan[claim.op].post != post
            })
        };
        let rival = |claims: &Claims| {
            let mut in_flight =
                claims.last_to_complete(cells.clone()).filter(|c| step < c.completion);
            in_flight.find(|claim| !runs_before(claim))
        };
        if let Some(claim) = rival(&receives).or_else(|| writes.then(|| rival(&sends))?) {
            races.push(Race { op: claim.op, access, until: claim.completion });
        }
        if let (Access::Op(op), Some(post)) = (access, post) {
            let claim =
                Claim { completion: flights.completion(post), op, comm: matching.comm(post) };
            if writes { &mut receives } else { &mut sends }.add(cells, claim);
        }
    }
}
