//! What can be wrong with a schedule, in terms of its plan's ids.

use std::fmt;

use p2pfuzz_schedule::plan::{OpId, PostId, StepId};
use p2pfuzz_schedule::{Plan, Rank, Schedule, Source};
use serde::{Deserialize, Serialize};

use super::Deadlock;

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
    /// The profile refuses an op.
    Unsupported {
        /// Which op.
        op: OpId,
        /// Why.
        refusal: Refusal,
    },
    /// The two ends of a message disagree, or two members of a collective do. For those, `send` and
    /// `recv` are the first operands of the member in the minority and of one that it differs from,
    /// and [`CallDifference::between`](super::CallDifference::between) their posts tells how.
    Mismatch {
        /// The send.
        send: OpId,
        /// The receive that it meets.
        recv: OpId,
        /// The most telling way in which they differ.
        difference: Difference,
    },
    /// One member's barrier meets another's collective.
    BarrierMeetsCollective {
        /// The lowest rank's barrier.
        barrier: PostId,
        /// The lowest rank's collective.
        collective: PostId,
    },
    /// Elements of an op in flight are used.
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
            Self::Mismatch { .. } | Self::BarrierMeetsCollective { .. } => Verdict::Mismatch,
            Self::Race(_) | Self::NeverWaited { .. } => Verdict::Race,
            Self::Deadlock(_) => Verdict::Deadlock,
        }
    }

    /// The places involved, the one at fault first. Ranks that are merely stuck have none.
    pub fn sites(&self) -> Vec<Site> {
        match *self {
            Self::Unsupported { op, .. } => vec![Site::Op(op)],
            Self::Mismatch { send, recv, .. } => vec![Site::Op(send), Site::Op(recv)],
            Self::BarrierMeetsCollective { barrier, collective } => {
                vec![Site::Post(barrier), Site::Post(collective)]
            }
            Self::Race(Race { op, access, until }) => {
                vec![access.site(), Site::Op(op), Site::Step(until)]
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
    /// A send or a receive, batched or not, or an op of a collective.
    Op(OpId),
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

/// A use of elements that an op in flight owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Race {
    /// The op in flight.
    pub op: OpId,
    /// What uses its elements.
    pub access: Access,
    /// The step that ends its flight: a wait, a `sync`, or the rank's `Finish`.
    pub until: StepId,
}

/// A use of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// `read`
    Read(StepId),
    /// `write`
    Write(StepId),
    /// `free`
    Free(StepId),
    /// A send, a receive, or an operand of a collective.
    Op(OpId),
}

impl Access {
    /// Where it is.
    pub fn site(self) -> Site {
        match self {
            Self::Read(step) | Self::Write(step) | Self::Free(step) => Site::Step(step),
            Self::Op(op) => Site::Op(op),
        }
    }
}
