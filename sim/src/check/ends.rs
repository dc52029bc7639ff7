//! Problems that show in one op, or in the ends that meet, whatever surrounds them.

use p2pfuzz_schedule::plan::{Op, OpId, PostId, PostKind};
use p2pfuzz_schedule::{Direction, Plan};

use super::{Checker, Difference, Problem, Refusal, Site, collectives};
use crate::profile::SelfSend;

pub(super) fn refusals(checker: Checker<'_>) -> impl Iterator<Item = Problem> {
    let plan = checker.plan;
    plan.posts.iter().zip(plan.post_ids()).flat_map(move |(post, id)| {
        let ops = (post.transfers().iter())
            .filter_map(move |op| Some((Site::Op(op), refusal(checker, op)?)));
        // torch copies the tensors of a list through one flat buffer, whatever their strides.
        let operands = (plan.collective(id).filter(|call| !call.has_lists()).into_iter())
            .flat_map(|call| call.operands())
            .filter(|&operand| plan[operand].layout.is_some_and(|layout| !plan[layout].dense))
            .map(|operand| (Site::Operand(operand), Refusal::SparseView));
        ops.chain(operands).map(|(site, refusal)| Problem::Unsupported { site, refusal })
    })
}

#[inline]
fn refusal(checker: Checker<'_>, id: OpId) -> Option<Refusal> {
    let Checker { plan, matching, .. } = checker;
    let op = &plan[id];
    if op.peer != op.rank && op.layout.is_none() {
        return None;
    }
    let profile = checker.profile_of(op.post);
    if op.peer == op.rank {
        let in_one_batch = matching.partner(id).is_some_and(|other| plan[other].post == op.post);
        match profile.self_send {
            SelfSend::Never => return Some(Refusal::SelfSend),
            SelfSend::OneBatch if !in_one_batch => return Some(Refusal::SelfSendOutsideBatch),
            SelfSend::OneBatch | SelfSend::Always => {}
        }
    }
    if plan[op.layout?].dense {
        (!profile.dense_views).then_some(Refusal::DenseView)
    } else {
        Some(Refusal::SparseView)
    }
}

pub(super) fn mismatches(checker: Checker<'_>) -> impl Iterator<Item = Problem> {
    let Checker { plan, matching, .. } = checker;
    let sends = plan.op_ids().iter().filter(|&op| plan[op].direction == Direction::Send);
    let messages = sends.filter_map(move |send| {
        let recv = matching.partner(send)?;
        let difference = difference(checker, &plan[send], &plan[recv])?;
        let is_of_collective = plan[plan[send].post].is_collective();
        (!is_of_collective).then_some(Problem::Mismatch { send, recv, difference })
    });
    let meetings = plan.world.group_ids().flat_map(|group| matching.collectives(group));
    messages.chain(meetings.filter_map(|posts| {
        barrier_meets_collective(plan, posts).or_else(|| collectives::mismatch(plan, posts))
    }))
}

/// Labels and tags come first: where they differ the wrong ends have met, which explains the rest.
#[inline]
fn difference(checker: Checker<'_>, send: &Op, recv: &Op) -> Option<Difference> {
    let plan = checker.plan;
    let layout = |op: &Op| op.layout.map(|id| (&plan[id].shape, &plan[id].strides));
    let fits = recv.elements == send.elements
        || (recv.elements > send.elements && checker.profile_of(recv.post).longer_receives);
    if send.label.zip(recv.label).is_some_and(|(sent, expected)| sent != expected) {
        Some(Difference::Label)
    } else if send.tag != recv.tag {
        Some(Difference::Tag)
    } else if send.dtype != recv.dtype {
        Some(Difference::Dtype)
    } else if !fits {
        Some(Difference::Count)
    } else {
        (layout(send) != layout(recv)).then_some(Difference::Layout)
    }
}

fn barrier_meets_collective(plan: &Plan, posts: &[PostId]) -> Option<Problem> {
    let first = |is_barrier| {
        posts.iter().copied().find(|&post| (plan[post].kind == PostKind::Barrier) == is_barrier)
    };
    let (barrier, collective) = (first(true)?, first(false)?);
    Some(Problem::BarrierMeetsCollective { barrier, collective })
}
