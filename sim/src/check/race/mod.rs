//! Two uses of the same elements race if one writes and neither [happens before](Order) the other.
//!
//! Only a rank's own statements order its work, so a race lies within one rank. A first pass
//! ignores offsets, and clears most buffers. Only the rest are compared range by range.

mod claims;
mod reuse;

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Access, OpId, PostId, PostKind, RankPlan, StepId, StepKind, Use};

use super::{Checker, Problem, Race, Site};
use crate::order::{Moment, Order};
use claims::{Claim, Claims};

pub(super) fn races(checker: Checker<'_>) -> Vec<Problem> {
    let plan = checker.plan;
    let mut order = Order::new(plan, checker.matching);
    let (mut slots, mut races) = (Vec::new(), Vec::new());
    for rank in &plan.ranks {
        order.follow(rank);
        let mut uses = contended_uses(plan, rank, &order, &mut slots);
        uses.sort_by_key(|used| used.slot);
        for of_slot in uses.chunk_by(|a, b| a.slot == b.slot) {
            races.extend(compare_ranges(checker, &order, of_slot));
        }
        races.extend(reuse::races(plan, rank, &order));
    }
    races.sort_by_key(|race| statement_of(plan, race.later));
    races.dedup_by_key(|race| statement_of(plan, race.later));

    let is_reported = |post: PostId| {
        let key = (plan[post].rank, plan[plan[post].step].statement, None);
        races.binary_search_by_key(&key, |race| statement_of(plan, race.later)).is_ok()
    };
    let mut problems: Vec<_> = races.iter().copied().map(Problem::Race).collect();
    let unwaited = never_waited(checker).filter(|&(post, _)| !is_reported(post));
    problems.extend(unwaited.map(|(post, dropped)| Problem::NeverWaited { post, dropped }));
    problems
}

/// Tells statements apart, a batch's members included. A view with gaps takes many steps.
fn statement_of(plan: &Plan, access: Access) -> (u32, u32, Option<OpId>) {
    let member = match access {
        Access::Op(op) if plan[plan[op].post].kind == PostKind::Batch => Some(op),
        _ => None,
    };
    (Site::from(access).rank(plan), plan[access.step(plan)].statement, member)
}

/// The posts that must be waited and aren't, each with the step that drops it.
fn never_waited(checker: Checker<'_>) -> impl Iterator<Item = (PostId, Option<StepId>)> {
    let plan = checker.plan;
    let any_must_wait = checker.matching.any_profile(|profile| profile.must_wait);
    // By post: whether it is waited, and what drops it.
    let mut fates = vec![(false, None); if any_must_wait { plan.posts.len() } else { 0 }];
    for (step, id) in plan.steps.iter().zip(0..).take_while(|_| any_must_wait) {
        if let StepKind::Wait(post) = step.kind {
            fates[post.index()].0 = true;
        } else if let StepKind::Drop(post) = step.kind {
            fates[post.index()].1 = Some(StepId(id));
        }
    }
    (plan.post_ids().iter().zip(fates))
        .filter(move |&(post, (is_waited, _))| !is_waited && checker.profile_of(post).must_wait)
        .map(|(post, (_, dropped))| (post, dropped))
}

/// What the first pass knows of a slot.
#[derive(Clone, Copy, Default)]
struct SlotUse {
    /// When all its reads so far are over.
    reads_end: Option<Moment>,
    writes_end: Option<Moment>,
    is_contended: bool,
}

/// The uses of those slots that might have a race if every use covered its whole slot.
fn contended_uses(
    plan: &Plan,
    rank: &RankPlan,
    order: &Order<'_>,
    slots: &mut Vec<SlotUse>,
) -> Vec<Use> {
    let first = rank.slots.start().index();
    crate::refill(slots, rank.slots.len(), SlotUse::default());
    for step in rank.steps {
        plan.uses(step, |used| {
            let (slot, end) = (&mut slots[used.slot.index() - first], order.end(used.access));
            let is_over = |end: Option<Moment>| end.is_none_or(|it| order.has_passed(it, step));
            slot.is_contended |= !is_over(slot.writes_end);
            if used.writes {
                slot.is_contended |= !is_over(slot.reads_end);
                slot.writes_end = Some(end);
            } else if let Some(earlier) = slot.reads_end.filter(|_| !is_over(slot.reads_end)) {
                // One moment can't stand for the ends of reads on two streams.
                slot.is_contended |= earlier.stream != end.stream;
                slot.reads_end = Some(Moment { step: earlier.step.max(end.step), ..end });
            } else {
                slot.reads_end = Some(end);
            }
        });
    }
    let mut uses = Vec::new();
    if slots.iter().any(|slot| slot.is_contended) {
        for step in rank.steps {
            plan.uses(step, |used| {
                if slots[used.slot.index() - first].is_contended && !used.bytes.is_empty() {
                    uses.push(used);
                }
            });
        }
    }
    uses
}

/// The races among one slot's uses, which are in list order.
///
/// The accesses of one [chain](Order::chain) end in order. So a use races with some earlier access
/// of a chain only if it races with the last that it conflicts with, and [`Claims`] finds that one.
fn compare_ranges(
    checker: Checker<'_>,
    order: &Order<'_>,
    uses: &[Use],
) -> impl Iterator<Item = Race> {
    let Checker { plan, matching, .. } = checker;
    let mut edges: Vec<_> = uses.iter().flat_map(|it| [it.bytes.start, it.bytes.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let cell = |byte| edges.partition_point(|&edge| edge < byte);
    let mut chains: Vec<_> = uses.iter().map(|it| (!it.writes, order.chain(it.access).0)).collect();
    chains.sort_unstable();
    chains.dedup();

    // By use. A race with a write says more than one with a read, so those chains come first.
    let mut races: Vec<Option<Race>> = vec![None; uses.len()];
    for (of_reads, chain) in chains {
        let mut claims = Claims::new(edges.len());
        for (&Use { access, ref bytes, writes, .. }, race) in uses.iter().zip(&mut races) {
            let cells = cell(bytes.start)..cell(bytes.end);
            if race.is_none() && (writes || !of_reads) {
                let mut rivals = claims.last_to_end(cells.clone()).map(|claim| claim.access);
                let earlier = rivals.find(|&earlier| !order.precedes(earlier, access));
                *race = earlier.map(|it| Race {
                    earlier: it,
                    later: access,
                    until: order.end(it).step,
                });
            }
            let (own_chain, place) = order.chain(access);
            if (!writes, own_chain) == (of_reads, chain) {
                let comm = access.post(plan).map(|post| matching.comm(post));
                claims.add(cells, Claim { place, step: access.step(plan), access, comm });
            }
        }
    }
    races.into_iter().flatten()
}
