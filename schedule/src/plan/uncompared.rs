//! What a plan runs without its bytes being checked.

use super::{CollectiveId, Plan, ReadId, StepId};

/// Something whose bytes prediction couldn't give. A verdict has to name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncompared {
    /// One member's call of a reduction whose result can't be made exact, or not all of it.
    Reduction(CollectiveId),
    /// A read of bytes that may hold anything.
    Read(ReadId),
}

impl Uncompared {
    /// The step that posts it, or reads.
    pub fn step(self, plan: &Plan) -> StepId {
        match self {
            Self::Reduction(call) => plan[plan[call].post].step,
            Self::Read(read) => plan[read].step,
        }
    }

    /// What it is, in words that don't depend on where it stands.
    pub fn describe(self, plan: &Plan) -> String {
        let Self::Reduction(call) = self else {
            return "elements whose content is undefined".into();
        };
        let super::CollectiveCall { kind, reduction, dtype, members, .. } = plan[call];
        let op = reduction.map(|op| format!(" op {op}")).unwrap_or_default();
        format!("`{kind}{op}` of `{dtype}` in a group of {members}, which can't be made exact")
    }
}
