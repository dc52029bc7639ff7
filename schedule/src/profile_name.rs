//! The profiles that a group may follow.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::suggest::choose;

/// The `on gloo` of a `group` line. The simulator has each profile's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum ProfileName {
    Gloo,
    Mpi,
    Nccl,
    NcclEager,
    Xccl,
    Oneccl,
}

impl ProfileName {
    /// Every profile, in order.
    pub const ALL: &'static [Self] =
        &[Self::Gloo, Self::Mpi, Self::Nccl, Self::NcclEager, Self::Xccl, Self::Oneccl];

    /// Its name, as in `nccl-eager`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gloo => "gloo",
            Self::Mpi => "mpi",
            Self::Nccl => "nccl",
            Self::NcclEager => "nccl-eager",
            Self::Xccl => "xccl",
            Self::Oneccl => "oneccl",
        }
    }
}

impl fmt::Display for ProfileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ProfileName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        choose("profile", text, Self::ALL, Self::name)
    }
}
