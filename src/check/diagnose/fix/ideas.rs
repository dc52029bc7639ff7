//! The edits that are worth trying on a problem, the likeliest first.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Access, Op, OpId, PostId, PostKind, StepKind};
use p2pfuzz_sim::check::{CollectiveDifference, Hop, Meeting, Problem, Race, Refusal, Root, Site};

use super::edit::{Edit, OPS_MOVED};

/// Moving one post breaks a cycle, so a few hops of a long one are enough to try.
const HOPS_TRIED: usize = 4;

pub(super) fn of(plan: &Plan, problem: &Problem) -> Vec<Edit> {
    match *problem {
        Problem::Unsupported { site: Site::Op(op), refusal: Refusal::SelfSendOutsideBatch } => {
            let other = later_op(plan, op, |a, b| a.peer == b.peer && a.direction != b.direction);
            other
                .map(|other| Edit::Batch(vec![vec![plan[op].post, plan[other].post]]))
                .into_iter()
                .collect()
        }
        Problem::Mismatch { send, recv, .. } => {
            uncross(plan, recv, send).into_iter().chain(uncross(plan, send, recv)).collect()
        }
        Problem::CollectiveMismatch { odd, other, .. } => {
            reorder(plan, other, odd).into_iter().chain(reorder(plan, odd, other)).collect()
        }
        Problem::Race(race) => {
            let (after, before) = (race.until, race.later.step(plan));
            let join = (after < before).then_some(Edit::Join { after, before });
            wait_earlier(plan, race).into_iter().chain(join).collect()
        }
        Problem::Deadlock(ref deadlock) => match deadlock.root {
            Root::Cycle(ref hops) => break_cycle(plan, hops),
            Root::NoPartner { op, near_miss: Some(other) } => batch_alike(plan, [op, other]),
            Root::Absent { post, meeting: Meeting::Creation, .. } => vec![Edit::Barrier(post)],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The first send or receive after `op` on its rank that `fits` it.
fn later_op(plan: &Plan, op: OpId, fits: impl Fn(&Op, &Op) -> bool) -> Option<OpId> {
    let later = (op.0 + 1..plan.ops.len() as u32).map(OpId);
    let mut on_rank = later.take_while(|&id| plan[id].rank == plan[op].rank);
    on_rank.find(|&id| plan.collective_of(id).is_none() && fits(&plan[op], &plan[id]))
}

/// Puts the op that `other_end` was meant for ahead of `op`, which it meets instead.
fn uncross(plan: &Plan, op: OpId, other_end: OpId) -> Option<Edit> {
    let traits = |op: &Op| (plan[op.post].group, op.label, op.tag, op.dtype, op.elements);
    let meant = later_op(plan, op, |op, later| {
        (op.peer, op.direction) == (later.peer, later.direction)
            && traits(later) == traits(&plan[other_end])
    })?;
    Some(Edit::Uncross { op: meant, before: op })
}

/// Puts the call that `other` was meant for ahead of `post`, which it meets instead.
fn reorder(plan: &Plan, post: PostId, other: PostId) -> Option<Edit> {
    let posts = plan.ranks[plan[post].rank as usize].posts.iter();
    let mut later = posts.filter(|&later| later > post && plan[later].group == plan[post].group);
    let meant = later.find(|&later| {
        plan.collective(later).is_some()
            && CollectiveDifference::between(plan, later, other).is_none()
    })?;
    Some(Edit::Reorder { post: meant, before: post })
}

/// Waits for the post of a race before the use that races with it.
fn wait_earlier(plan: &Plan, Race { earlier, later, .. }: Race) -> Option<Edit> {
    let post = earlier.post(plan)?;
    let can_wait = plan[post].handle.is_some() && plan[post].step < later.step(plan);
    // Waiting between two receives into one buffer would only throw the first away.
    let overwrites = |access: Access| {
        let Some(post) = access.post(plan) else { return false };
        let reads_too = plan.collective(post).is_some_and(|call| {
            call.kind.reduces() && call.outputs.is_empty() || call.nested_operand(plan).is_some()
        });
        access.writes(plan) && !reads_too
    };
    let is_useful = can_wait && !(overwrites(earlier) && overwrites(later));
    is_useful.then_some(Edit::Wait { post, before: later.into() })
}

fn batch_alike(plan: &Plan, ends: [OpId; 2]) -> Vec<Edit> {
    let edit = |post: PostId| match plan[post].kind {
        PostKind::Single => Some(Edit::Batch(vec![vec![post]])),
        _ => (plan[post].ops.len() == 1).then_some(Edit::Unbatch(post)),
    };
    ends.into_iter().filter_map(|op| edit(plan[op].post)).collect()
}

fn break_cycle(plan: &Plan, hops: &[Hop]) -> Vec<Edit> {
    let post = |site: Site| match plan[site.step(plan)].kind {
        StepKind::Post(post) => Some(post),
        _ => None,
    };
    // On each rank of the cycle, the post that blocks and the later one that it holds up.
    let holds: Vec<_> = (hops.iter().zip(hops.iter().cycle().skip(1)))
        .filter_map(|(hop, next)| Some((post(next.waiter)?, post(hop.awaited)?)))
        .filter(|(blocker, held)| blocker < held)
        .collect();
    let pairs: Vec<_> = holds.iter().map(|&(blocker, held)| vec![blocker, held]).collect();
    let spans = holds
        .iter()
        .map(|&(blocker, held)| (blocker.0..=held.0).map(PostId).take(OPS_MOVED + 1).collect());
    let mut batchings = vec![pairs, spans.collect()];
    batchings.dedup();
    batchings.retain(|batches| !batches.is_empty());
    batchings.iter_mut().for_each(|batches| batches.sort_unstable());

    // An early receive is always harmless, while a send may not have its data yet.
    let mut moves: Vec<_> = holds.iter().copied().take(HOPS_TRIED).collect();
    let sends = |post: PostId| {
        let mut reads = false;
        plan.uses(plan[post].step, |used| reads |= !used.writes);
        reads
    };
    moves.sort_by_key(|&(blocker, held)| (sends(held), blocker));
    let moves = moves.into_iter().map(|(before, post)| Edit::Move { post, before });
    batchings.into_iter().map(Edit::Batch).chain(moves).collect()
}
