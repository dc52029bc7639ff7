//! What can be wrong with a schedule, in terms of its plan's ids.

use std::fmt;

use p2pfuzz_schedule::plan::{Access, OpId, OperandId, PostId, StepId};
use p2pfuzz_schedule::{Plan, Rank, Schedule, Source};
use serde::{Deserialize, Serialize};

use super::{CollectiveDifference, Deadlock};

/// The gravest kind of problem that a schedule has. A graver one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The profile refuses an op.
    Unsupported,
    /// Two ends that meet disagree.
    Mismatch,
    /// What a read finds depends on timing.
    Race,
    /// Something never completes.
    Deadlock,
    /// Every interleaving finishes, and every read has one possible result.
    Ok,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unsupported => "unsupported",
            Self::Mismatch => "mismatch",
            Self::Race => "race",
            Self::Deadlock => "deadlock",
            Self::Ok => "ok",
        })
    }
}

/// One thing that is wrong with a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    /// The profile refuses an op, or an operand.
    Unsupported {
        /// Which one.
        site: Site,
        /// Why.
        refusal: Refusal,
    },
    /// The two ends of a message disagree.
    Mismatch {
        /// The send.
        send: OpId,
        /// The receive that it meets.
        recv: OpId,
        /// The most telling way in which they differ.
        difference: Difference,
    },
    /// Two members of a collective disagree.
    CollectiveMismatch {
        /// The post of a member in the minority.
        odd: PostId,
        /// One that it differs from.
        other: PostId,
        /// The most telling way in which they differ.
        difference: CollectiveDifference,
    },
    /// One member's barrier meets another's collective.
    BarrierMeetsCollective {
        /// The lowest rank's barrier.
        barrier: PostId,
        /// The lowest rank's collective.
        collective: PostId,
    },
    /// Two uses of the same elements have no order.
    Race(Race),
    /// A handle is never waited, where every handle must be.
    NeverWaited {
        /// The post that it names.
        post: PostId,
        /// The step that drops it.
        dropped: Option<StepId>,
    },
    /// Something never completes.
    Deadlock(Box<Deadlock>),
}

impl Problem {
    /// The verdict that it would give alone.
    pub fn kind(&self) -> Verdict {
        match self {
            Self::Unsupported { .. } => Verdict::Unsupported,
            Self::Mismatch { .. }
            | Self::CollectiveMismatch { .. }
            | Self::BarrierMeetsCollective { .. } => Verdict::Mismatch,
            Self::Race(_) | Self::NeverWaited { .. } => Verdict::Race,
            Self::Deadlock(_) => Verdict::Deadlock,
        }
    }

    /// The places involved, the one at fault first. Ranks that are merely stuck have none.
    pub fn sites(&self) -> Vec<Site> {
        match *self {
            Self::Unsupported { site, .. } => vec![site],
            Self::Mismatch { send, recv, .. } => vec![Site::Op(send), Site::Op(recv)],
            Self::CollectiveMismatch { odd, other, .. } => vec![Site::Post(odd), Site::Post(other)],
            Self::BarrierMeetsCollective { barrier, collective } => {
                vec![Site::Post(barrier), Site::Post(collective)]
            }
            Self::Race(Race { earlier, later, until }) => {
                vec![later.into(), earlier.into(), Site::Step(until)]
            }
            Self::NeverWaited { post, dropped } => {
                [Site::Post(post)].into_iter().chain(dropped.map(Site::Step)).collect()
            }
            Self::Deadlock(ref deadlock) => deadlock.root.sites(),
        }
    }
}

/// A place in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// A send or a receive, batched or not, or a message of a collective.
    Op(OpId),
    /// An operand of a collective.
    Operand(OperandId),
    /// A whole post.
    Post(PostId),
    /// Any other step. A rank's `Finish` has no statement.
    Step(StepId),
}

impl Site {
    /// The step that holds it.
    pub fn step(self, plan: &Plan) -> StepId {
        match self {
            Self::Op(op) => plan[plan[op].post].step,
            Self::Operand(operand) => plan[plan[operand].post].step,
            Self::Post(post) => plan[post].step,
            Self::Step(step) => step,
        }
    }

    /// Where in `schedule`, which `plan` was lowered from, it came from.
    pub fn source(self, plan: &Plan, schedule: &Schedule) -> Option<Source> {
        match self {
            Self::Op(op) => Some(plan.op_source(schedule, op)),
            _ => plan.statement(schedule, self.step(plan)).map(|statement| statement.source),
        }
    }

    /// The rank that holds it.
    pub fn rank(self, plan: &Plan) -> Rank {
        match self {
            Self::Op(op) => plan[op].rank,
            Self::Operand(operand) => plan[plan[operand].post].rank,
            Self::Post(post) => plan[post].rank,
            Self::Step(step) => plan.rank_of(step),
        }
    }
}

/// Why a profile refuses an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// Its peer is its own rank.
    SelfSend,
    /// Its peer is its own rank, and the other end isn't in the same batch.
    SelfSendOutsideBatch,
    /// Its view has gaps or overlaps.
    SparseView,
    /// Its view is dense, but not contiguous.
    DenseView,
}

/// How the two ends of a message differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    /// Both have a label, and not the same.
    Label,
    /// In their tags, where tags don't select.
    Tag,
    /// In the type of their elements.
    Dtype,
    /// In the number of their elements.
    Count,
    /// In shape or strides.
    Layout,
}

/// Two uses of the same elements, of which one writes and neither is sure to come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Race {
    /// The one that comes first in the list.
    pub earlier: Access,
    /// The other.
    pub later: Access,
    /// The step by which `earlier` is over. For a post, that is a wait, a `sync` or the `Finish`.
    pub until: StepId,
}

impl From<Access> for Site {
    fn from(access: Access) -> Self {
        match access {
            Access::Read(step) | Access::Write(step) | Access::Free(step) => Self::Step(step),
            Access::Op(op) => Self::Op(op),
            Access::Operand(operand) => Self::Operand(operand),
        }
    }
}
