//! The operands of collectives, which a [`Step`] has no room for.

use p2pfuzz_schedule::plan::{self, Ids, OpId, PostId};
use p2pfuzz_schedule::{CollectiveKind, Plan, Rank, Reduction};
use serde::{Deserialize, Serialize};

use super::{Op, Step, program, steps_of};

/// From the supervisor, to a rank that is ready. It is written like the
/// [`Request`](super::Request) of the same name, but a run has room for collectives with operands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Order {
    /// See [`Request::Run`](super::Request::Run).
    Run(Program),
    /// See [`Request::LookAgain`](super::Request::LookAgain).
    LookAgain {},
}

/// One rank's share of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Program {
    /// What it does, in order.
    pub steps: Vec<Step>,
    /// For each [`Step::Collective`] that isn't bare, in order: what to call. Only a worker whose
    /// [`Recipe::features`](crate::Recipe::features) has the kind is sent one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
}

/// A collective with operands. Each operand is flat: a dense view is given as its storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The post of its step.
    pub post: PostId,
    /// Which collective it is.
    pub kind: CollectiveKind,
    /// Its input, or its one operand if it works in place. Only a scatter's root has one.
    pub input: Option<Op>,
    /// Its output, unless it works in place. Only a gather's root has one.
    pub output: Option<Op>,
    /// The global rank of its root.
    pub root: Option<Rank>,
    /// The number that the group gives the root.
    pub group_root: Option<u32>,
    /// How it reduces.
    pub reduction: Option<Reduction>,
    /// The elements that an all-to-all with splits sends to each member.
    pub sending: Option<Vec<u64>>,
    /// Those that it receives from each. All members have both lists, or neither.
    pub receiving: Option<Vec<u64>>,
}

impl Program {
    /// `rank`'s share of `plan`.
    pub fn new(plan: &Plan, rank: Rank) -> Self {
        let posts = plan.ranks[rank as usize].posts.iter();
        let calls = posts.filter_map(|post| plan.call(post)).map(|call| Call::new(plan, &call));
        Self { steps: steps_of(plan, rank), calls: calls.collect() }
    }

    /// What the [`Step::Collective`] of `post` calls; none if it is bare.
    pub fn call(&self, post: PostId) -> Option<&Call> {
        let index = self.calls.binary_search_by_key(&post, |call| call.post).ok()?;
        Some(&self.calls[index])
    }
}

impl Call {
    fn new(plan: &Plan, call: &plan::Call<'_>) -> Self {
        let flat = |op: OpId| Op { view: None, ..program::op(plan, &plan[op]) };
        let operand = |operands: Ids<OpId>| operands.iter().next().map(flat);
        let members = || 0..plan.world.size(plan[call.post].group);
        Self {
            post: call.post,
            kind: call.kind,
            input: operand(call.inputs()),
            output: operand(call.outputs()),
            root: call.root,
            group_root: call.group_root,
            reduction: call.reduction,
            sending: call.has_splits.then(|| members().map(|it| call.sends_to(it)).collect()),
            receiving: call
                .has_splits
                .then(|| members().map(|it| call.receives_from(it)).collect()),
        }
    }
}
