//! Which promise a finding breaks, and who made it.

use p2pfuzz_schedule::plan::{PostKind, StepKind};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::{Matching, Profile};

use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Finding;

pub(super) struct Promise {
    pub text: &'static str,
    pub basis: Basis,
    /// What else the schedule leans on that nobody promises in so many words.
    pub caveats: Vec<&'static str>,
}

pub(super) enum Basis {
    /// Where the library says so.
    Documented(&'static str),
    /// Why programs rely on it all the same.
    Convention(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Delivery,
    Bounds,
    ReceiveIsDone,
    SendIsDone,
    Order,
    BatchProgress,
    SecondWait,
    Completion,
}

#[derive(Clone, Copy)]
enum Library {
    OneCcl,
    Torch,
    Nccl,
    Mpi,
}

/// How many of a schedule's ops are batched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Batching {
    None,
    Some,
    All,
}

impl Promise {
    /// `plan` is that of the finding's minimal schedule, so whatever it has, the failure needs.
    pub fn broken_by(finding: &Finding, plan: &Plan) -> Self {
        let library = match finding.profile {
            profile if profile == Profile::ONECCL || finding.target.name == "oneccl" => {
                Library::OneCcl
            }
            profile if profile == Profile::MPI => Library::Mpi,
            profile if profile.lazy_connections => Library::Nccl,
            _ => Library::Torch,
        };
        let rule = rule(finding, plan);
        let has_post = |kind| plan.posts.iter().any(|post| post.kind == kind);
        let batching = match (has_post(PostKind::Batch), has_post(PostKind::Single)) {
            (false, _) => Batching::None,
            (true, true) => Batching::Some,
            (true, false) => Batching::All,
        };
        let caveats = [
            (plan.ops.iter().any(|op| op.peer == op.rank), "a send to self"),
            (plan.ops.iter().any(|op| op.elements == 0), "an empty message"),
            (
                has_step(plan, |kind| matches!(kind, StepKind::Drop(_))),
                "a handle that is dropped unwaited",
            ),
            (rule != Rule::SecondWait && waits_twice(plan), "a second wait on one handle"),
        ];
        let caveats = caveats.into_iter().filter_map(|(has, words)| has.then_some(words)).collect();
        Self { text: text(rule), basis: basis(rule, library, batching), caveats }
    }
}

fn rule(finding: &Finding, plan: &Plan) -> Rule {
    let matching = Matching::new(plan, finding.profile);
    let sends = plan.op_ids().iter().filter(|&op| plan[op].direction == Direction::Send);
    let shares_a_channel = sends.clone().count() > matching.channels().len();
    let reuses = |slot| sends.clone().any(|op| plan[op].extent.slot == slot);
    let reuses_a_send = has_step(plan, |kind| match kind {
        StepKind::Fill(fill) => reuses(plan[fill].extent.slot),
        StepKind::Free(slot) => reuses(slot),
        _ => false,
    });
    let has_real_batch = plan.posts.iter().any(|post| post.ops.len() > 1);
    match finding.failure.symptom {
        symptom if symptom.is_stop() && waits_twice(plan) => Rule::SecondWait,
        Symptom::Hang if has_real_batch => Rule::BatchProgress,
        // Messages of unequal sizes that trade places make a library abort.
        Symptom::Crash | Symptom::Error if finding.resembles == Some("oneccl-reorder") => {
            Rule::Order
        }
        symptom if symptom.is_stop() => Rule::Completion,
        Symptom::Late | Symptom::Untouched => Rule::ReceiveIsDone,
        Symptom::Overrun => Rule::Bounds,
        Symptom::WrongMessage if reuses_a_send => Rule::SendIsDone,
        Symptom::WrongMessage if shares_a_channel => Rule::Order,
        _ => Rule::Delivery,
    }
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

fn text(rule: Rule) -> &'static str {
    match rule {
        Rule::Delivery => "A receive gets exactly the bytes of the send that it meets.",
        Rule::Bounds => "A receive writes its own elements and nothing else.",
        Rule::ReceiveIsDone => "Once a receive has been waited for, its data is in the buffer.",
        Rule::SendIsDone => "Once a send has been waited for, its buffer may be used again.",
        Rule::Order => "Messages from one rank to another meet their receives in the order posted.",
        Rule::BatchProgress => {
            "The sends and receives of one batch progress together, in whatever order they are listed."
        }
        Rule::SecondWait => "Waiting again for something that is done returns at once.",
        Rule::Completion => "A send and a receive that match complete without an error.",
    }
}

fn basis(rule: Rule, library: Library, batching: Batching) -> Basis {
    use Basis::{Convention, Documented};
    use Library::{Mpi, Nccl, OneCcl, Torch};
    match (rule, library) {
        (Rule::SecondWait, Torch | Nccl) => Convention(
            "torch doesn't say what a second `Work.wait()` does. It is harmless on NCCL, and code that is written for NCCL relies on that.",
        ),
        (Rule::SecondWait, OneCcl) => {
            Convention("oneCCL doesn't say what a second `ccl::event::wait()` does.")
        }
        (_, Mpi) => Documented("the MPI standard, chapter 3, Point-to-Point Communication."),
        (Rule::BatchProgress, OneCcl) => Documented(
            "the comment on `onecclSend` in oneCCL's C header, which tells callers to group the ops that have to progress concurrently. The C++ API's `group_end()` is documented to return once the ops are enqueued.",
        ),
        (Rule::BatchProgress, Torch | Nccl) => Documented(
            "the documentation of `torch.distributed.batch_isend_irecv` in torch 2.13, by which the order of sends and receives in the list doesn't matter and causes no deadlock.",
        ),
        (Rule::Order, OneCcl) => Convention(
            "oneCCL's documentation states no order. NCCL's and MPI's do, and with no tags a receiver has nothing else to tell two messages apart by.",
        ),
        (Rule::Order, Torch | Nccl) if batching == Batching::All => Documented(
            "the documentation of `torch.distributed.batch_isend_irecv` in torch 2.13, by which ops between two ranks in one direction are matched in list order.",
        ),
        (Rule::Order, Torch | Nccl) => Convention(
            "torch states an order only within a batch. NCCL and MPI keep it for unbatched ops too, and pipeline schedules rely on that.",
        ),
        (Rule::ReceiveIsDone | Rule::SendIsDone, OneCcl) if batching != Batching::None => {
            Convention(
                "oneCCL warns that `ccl::event::wait()` isn't supported for ops in a group, and `group_end()` promises only that they are enqueued. But once the group has ended, and its events and any queue have been waited for, a caller has nothing left to wait on.",
            )
        }
        (Rule::ReceiveIsDone | Rule::SendIsDone, OneCcl) => Documented(
            "`ccl::event::wait()` in `oneapi/ccl/event.hpp`, a blocking wait for the operation to complete.",
        ),
        (Rule::ReceiveIsDone | Rule::SendIsDone, Torch | Nccl) => Documented(
            "the documentation of `torch.distributed.Work.wait()`, after which the host, or the current stream on a GPU, is ordered behind the op.",
        ),
        (_, OneCcl) => Documented(
            "`ccl::send` and `ccl::recv` in oneCCL's Developer Guide, Point-To-Point Operations.",
        ),
        (_, Torch) => Documented("the documentation of `torch.distributed.isend` and `irecv`."),
        (_, Nccl) => Documented(
            "the documentation of `torch.distributed.isend` and `irecv`, and NCCL's User Guide, Point-to-point communication.",
        ),
    }
}
