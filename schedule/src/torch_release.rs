//! All that differs from one release of torch to another.
//!
//! What XCCL does is from `src/xccl` on each release branch of intel/torch-xpu-ops.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A major and a minor version of torch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TorchRelease(pub u32, pub u32);

impl TorchRelease {
    /// The oldest release that is supported.
    pub const OLDEST: Self = Self(2, 9);

    /// A release whose XCCL backend calls the oneCCL of this major version.
    pub fn for_oneccl(major: u32) -> Self {
        if major >= 2022 { Self(2, 14) } else { Self::OLDEST }
    }

    /// Whether XCCL puts an unbatched op between `group_start` and `group_end`.
    pub fn groups_unbatched_ops(self) -> bool {
        self.nests_groups() || self >= Self(2, 12)
    }

    /// Whether XCCL puts every op in a group of its own, even within a batch's group.
    pub fn nests_groups(self) -> bool {
        self == Self(2, 10)
    }

    /// Whether XCCL makes an all-to-all with splits of sends and receives, not with `alltoallv`.
    pub fn sends_splits_in_a_group(self) -> bool {
        self >= Self(2, 11)
    }

    /// Whether XCCL calls oneCCL's C API. 2.11 to 2.13 can too, but only with `USE_CCL_V2=1`.
    pub fn uses_c_api(self) -> bool {
        self >= Self(2, 14)
    }

    /// Whether XCCL reads `TORCH_XCCL_HIGH_PRIORITY` and `TORCH_XCCL_XPU_EVENT_CACHE`.
    pub fn has_xccl_stream_settings(self) -> bool {
        self >= Self(2, 10)
    }

    /// Whether `nccl` is the second implementation, which makes each group's communicator at once
    /// and takes only contiguous tensors. `use_nccl2` is the value of `TORCH_DIST_USE_NCCL2`, and
    /// `has_legacy` says whether this build still has the first implementation.
    pub fn uses_nccl2(self, use_nccl2: Option<&str>, has_legacy: bool) -> bool {
        match use_nccl2 {
            _ if !has_legacy => true,
            Some("0") => false,
            Some("1") => self >= Self(2, 14),
            _ => self >= Self(2, 15),
        }
    }
}

/// Takes a supported version, with or without the rest: `2.10`, `2.10.0+xpu`.
impl FromStr for TorchRelease {
    type Err = &'static str;

    fn from_str(version: &str) -> Result<Self, Self::Err> {
        let mut numbers = version.split(['.', '+']).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if Self(major, minor) >= Self::OLDEST => {
                Ok(Self(major, minor))
            }
            _ => Err("give a version of torch from 2.9 on, such as 2.10"),
        }
    }
}

impl fmt::Display for TorchRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_and_one_variable_decide_which_nccl_it_is() {
        for (version, use_nccl2, is_eager) in [
            ("2.9.1+cu128", None, false),
            ("2.13.0", Some("1"), false),
            ("2.14.0", None, false),
            ("2.14.0", Some("1"), true),
            ("2.15.0.dev20261002+cu134", None, true),
            ("2.15.0", Some("0"), false),
            ("3.0.0", None, true),
        ] {
            let release: TorchRelease = version.parse().unwrap();
            assert_eq!(release.uses_nccl2(use_nccl2, true), is_eager, "{version} {use_nccl2:?}");
        }
        assert!(TorchRelease(2, 16).uses_nccl2(Some("0"), false));
    }
}
