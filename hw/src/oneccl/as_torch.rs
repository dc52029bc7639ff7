//! How each release of torch calls oneCCL, from `src/xccl` in intel/torch-xpu-ops.

use oneccl_sys::Grouping;

/// The XCCL backend of torch 2.x, for this x.
#[derive(Clone, Copy)]
pub(super) struct AsTorch(pub u32);

impl AsTorch {
    /// For an op outside a batch.
    pub fn single_grouping(self) -> Grouping {
        match self.0 {
            10 | 12.. => Grouping::Once,
            _ => Grouping::None,
        }
    }

    /// 2.10 puts every op in a group of its own, also within a batch's.
    pub fn batch_grouping(self) -> Grouping {
        if self.0 == 10 { Grouping::Nested } else { Grouping::Once }
    }

    /// From 2.11 on, an all-to-all with splits is a group of sends and receives, not `alltoallv`.
    pub fn sends_splits_in_a_group(self) -> bool {
        self.0 >= 11
    }

    /// 2.11 to 2.13 can too, but only with `USE_CCL_V2=1`.
    pub fn uses_c_api(self) -> bool {
        self.0 >= 14
    }
}
