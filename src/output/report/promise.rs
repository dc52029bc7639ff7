//! Which promise a finding breaks.

use p2pfuzz_schedule::plan::{OpId, PostKind, StepKind};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::Matching;
use p2pfuzz_sim::fault::{Defect, Effect};

use super::outline::Block;
use crate::backends::{Basis, Batching, Library, Promise};
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Finding;
use crate::words::and;

/// The report's section on it. `plan` is that of the finding's minimal schedule.
pub(super) fn section(finding: &Finding, plan: &Plan) -> Vec<Block> {
    let promise = broken_by(finding, plan);
    let basis = match Library::of(finding).map(|library| (library.basis)(promise, batching(plan))) {
        Some(Basis::Documented(source)) => format!("Source: {source}"),
        Some(Basis::Convention(why)) => {
            format!("This is only a convention, not a documented promise: {why}")
        }
        None => format!("Source: the profile `{}`, which the backend declares.", finding.profile),
    };
    let mut blocks = vec![
        Block::Heading("The promise that was broken"),
        Block::prose(promise.text()),
        Block::prose(&basis),
    ];
    let conventions = other_conventions(plan, promise);
    if !conventions.is_empty() {
        blocks.push(Block::prose(&format!(
            "The schedule also has {}, which libraries take by convention more than by promise.",
            and(conventions),
        )));
    }
    blocks
}

/// The most specific promise that fits the symptom, the schedule and its workarounds.
fn broken_by(finding: &Finding, plan: &Plan) -> Promise {
    let matching = Matching::new(plan, finding.profile);
    let sends = transfers(plan).filter(|&op| plan[op].direction == Direction::Send);
    let shares_a_channel = sends.clone().count() > matching.channels().len();
    let is_sent = |slot| sends.clone().any(|op| plan[op].extent.slot == slot);
    let reuses_a_send_buffer = has_step(plan, |kind| match kind {
        StepKind::Fill(fill) => is_sent(plan[fill].extent.slot),
        StepKind::Free(slot) => is_sent(slot),
        _ => false,
    });
    let has_batch_of_several = plan.posts.iter().any(|post| post.transfers().len() > 1);
    let resembled = finding.resembles.and_then(Defect::named);
    let resembles_a_swap = resembled.is_some_and(|defect| defect.fault().effect == Effect::Swap);
    let first_suspect = finding.failure.suspects.first().and_then(|op| plan.ops.get(op.index()));
    let has_collectives = !plan.collectives.is_empty();
    let is_in_a_collective = match first_suspect {
        Some(op) => plan.collective(op.post).is_some(),
        None => has_collectives && transfers(plan).next().is_none(),
    };
    match finding.failure.symptom {
        symptom if symptom.is_stop() && waits_twice(plan) => Promise::SecondWait,
        _ if is_in_a_collective && !passes_with_a_sync(finding, plan) => Promise::Collective,
        Symptom::Hang if has_batch_of_several => Promise::BatchProgress,
        // Messages of unequal sizes that trade places make a library abort.
        Symptom::Crash | Symptom::Error if resembles_a_swap => Promise::Order,
        symptom if symptom.is_stop() => Promise::Completion,
        Symptom::Overrun => Promise::Bounds,
        Symptom::Late => Promise::ReceiveIsDone,
        _ if passes_with_a_sync(finding, plan) => Promise::QueueOrder,
        Symptom::Untouched => Promise::ReceiveIsDone,
        Symptom::WrongMessage if reuses_a_send_buffer => Promise::SendIsDone,
        Symptom::WrongMessage if shares_a_channel => Promise::Order,
        _ => Promise::Delivery,
    }
}

/// Whether a workaround adds a `sync` right before a post.
fn passes_with_a_sync(finding: &Finding, plan: &Plan) -> bool {
    let synced_posts = |plan: &Plan| {
        let pairs = plan.steps.windows(2).map(|pair| (pair[0].kind, pair[1].kind));
        pairs.filter(|pair| matches!(pair, (StepKind::Sync, StepKind::Post(_)))).count()
    };
    let workarounds = finding.explanation.passes_when.iter();
    let mut changed = workarounds.filter_map(|workaround| Plan::lower(&workaround.schedule).ok());
    changed.any(|changed| synced_posts(&changed) > synced_posts(plan))
}

fn batching(plan: &Plan) -> Batching {
    let has_post = |kind| plan.posts.iter().any(|post| post.kind == kind);
    match (has_post(PostKind::Batch), has_post(PostKind::Single)) {
        (false, _) => Batching::None,
        (true, true) => Batching::Some,
        (true, false) => Batching::All,
    }
}

/// Other things in the schedule that libraries accept, but don't document.
fn other_conventions(plan: &Plan, promise: Promise) -> Vec<&'static str> {
    let drops = has_step(plan, |kind| matches!(kind, StepKind::Drop(_)));
    let conventions = [
        (transfers(plan).any(|op| plan[op].peer == plan[op].rank), "a send to self"),
        (transfers(plan).any(|op| plan[op].elements == 0), "an empty message"),
        (drops, "a handle that is dropped unwaited"),
        (promise != Promise::SecondWait && waits_twice(plan), "a second wait on one handle"),
    ];
    conventions.into_iter().filter_map(|(has, words)| has.then_some(words)).collect()
}

/// The sends and receives, without the ops of collectives.
fn transfers(plan: &Plan) -> impl Iterator<Item = OpId> + Clone {
    plan.op_ids().iter().filter(|&op| !plan[plan[op].post].is_collective())
}

fn has_step(plan: &Plan, wanted: impl Fn(StepKind) -> bool) -> bool {
    plan.steps.iter().any(|step| wanted(step.kind))
}

fn waits_twice(plan: &Plan) -> bool {
    let mut waited = vec![false; plan.posts.len()];
    plan.steps.iter().any(|step| match step.kind {
        StepKind::Wait(post) => std::mem::replace(&mut waited[post.index()], true),
        _ => false,
    })
}
