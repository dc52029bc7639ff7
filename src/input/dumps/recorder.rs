//! The parts of torch that write entries. All use the same keys, but mean different things by them.

/// What wrote a dump's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Recorder {
    /// `ProcessGroupNCCL`: the default up to torch 2.14, and `nccl-legacy` after it.
    ///
    /// A batch's members stay `scheduled`, and a `coalesced` entry after them has their state. An op
    /// reads `completed` while the host is still inside the call, and after a timeout aborts it.
    #[default]
    Nccl,
    /// `ProcessGroupXCCL`. It is like [`Self::Nccl`], but retires an entry when the op is posted,
    /// and never looks at its state again.
    ///
    /// 2.9 records an unbatched send or receive twice, and its `op_id` leaves out collectives. 2.10
    /// to 2.12 write no `coalesced` entry.
    Xccl,
    /// `ProcessGroupGloo`, up to torch 2.15.
    ///
    /// It records only collectives. They stay `scheduled`, and are retired when they end, whether
    /// or not they failed. It doesn't list the members of subgroups.
    Gloo,
    /// `FlightRecorderHook`, which records Gloo from torch 2.16, and any backend with no recorder.
    ///
    /// Each op has its own entry and number, with nothing to mark a batch. `op_id` counts from 0,
    /// and a group's status holds that. A receive's buffer is an output. Only success reads
    /// `completed`, and for a send or a receive on Gloo only once it has been waited for. In torch
    /// 2.14 it is attached by hand, retires each op when it is posted, and records no peers.
    Hook,
    /// The hook on `nccl2`, the default from torch 2.15. A batch's members read `completed` as soon
    /// as they are posted, and the batch itself has no entry.
    Nccl2,
}

impl Recorder {
    pub fn is_hook(self) -> bool {
        matches!(self, Self::Hook | Self::Nccl2)
    }
}
