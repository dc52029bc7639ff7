//! What a plan runs without its bytes being checked.

use super::{CollectiveCall, CollectiveId, OpId, Plan, ReadId, StepId};

/// Something whose bytes no run checks. A verdict has to name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncompared {
    /// One member's call of a reduction whose result can't be made exact, or not all of it.
    Reduction(CollectiveId),
    /// A read of bytes that may hold anything.
    Read(ReadId),
    /// A receive whose bytes are overwritten or freed before any read sees them.
    Unread(OpId),
}

impl Uncompared {
    /// The step that posts it, or reads.
    pub fn step(self, plan: &Plan) -> StepId {
        match self {
            Self::Reduction(call) => plan[plan[call].post].step,
            Self::Read(read) => plan[read].step,
            Self::Unread(recv) => plan[plan[recv].post].step,
        }
    }

    /// What it is, in words that don't depend on where it stands.
    pub fn describe(self, plan: &Plan) -> String {
        let CollectiveCall { kind, reduction, dtype, members, .. } = match self {
            Self::Reduction(call) => plan[call],
            Self::Read(_) => return "elements whose content is undefined".into(),
            Self::Unread(_) => return "data that is overwritten or freed before any `read`".into(),
        };
        let op = reduction.map(|op| format!(" op {op}")).unwrap_or_default();
        format!("`{kind}{op}` of `{dtype}` in a group of {members}, which can't be made exact")
    }
}
