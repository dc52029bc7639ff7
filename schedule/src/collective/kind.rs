//! The kinds of collective, and the ways to reduce.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::suggest::choose;

/// A collective with operands, as in `torch.distributed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum CollectiveKind {
    AllToAll,
    AllGather,
    Broadcast,
    AllReduce,
    ReduceScatter,
    Reduce,
    Gather,
    Scatter,
}

impl CollectiveKind {
    /// Every kind, in order.
    pub const ALL: &'static [Self] = &[
        Self::AllToAll,
        Self::AllGather,
        Self::Broadcast,
        Self::AllReduce,
        Self::ReduceScatter,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
    ];

    /// Its keyword, as in `all_to_all`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AllToAll => "all_to_all",
            Self::AllGather => "all_gather",
            Self::Broadcast => "broadcast",
            Self::AllReduce => "all_reduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
        }
    }

    /// Whether it computes its result. The others only move data.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether it needs only one operand, which is then both its input and its output.
    pub const fn is_in_place(self) -> bool {
        matches!(self, Self::Broadcast | Self::AllReduce | Self::Reduce)
    }

    /// Whether it can be given an output.
    pub const fn takes_output(self) -> bool {
        !matches!(self, Self::Broadcast)
    }

    /// Whether one member is its source or its destination.
    pub const fn has_root(self) -> bool {
        self.root_word().is_some()
    }

    /// The word before its root in the text.
    pub(crate) const fn root_word(self) -> Option<&'static str> {
        match self {
            Self::Broadcast | Self::Scatter => Some("from"),
            Self::Reduce | Self::Gather => Some("to"),
            Self::AllToAll | Self::AllGather | Self::AllReduce | Self::ReduceScatter => None,
        }
    }
}

impl fmt::Display for CollectiveKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a collective combines its members' elements, as in torch's `ReduceOp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
    Avg,
    Band,
    Bor,
    Bxor,
    PremulSum,
}

impl Reduction {
    /// Every reduction, in order.
    pub const ALL: &'static [Self] = &[
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::Avg,
        Self::Band,
        Self::Bor,
        Self::Bxor,
        Self::PremulSum,
    ];

    /// Its name after `op`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::Band => "band",
            Self::Bor => "bor",
            Self::Bxor => "bxor",
            Self::PremulSum => "premul_sum",
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Reduction {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // NCCL, MPI and oneCCL call it `prod`.
        if text.eq_ignore_ascii_case("prod") {
            return Ok(Self::Product);
        }
        choose("op", text, Self::ALL, Self::name)
    }
}
