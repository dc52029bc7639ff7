//! All that a condition can ask about a message.

use p2pfuzz_schedule::plan::{OpId, StepId};
use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype, Plan, Rank, Reduction};

use super::{Flag, Flags, Quantity, Survey};
use crate::{Matching, Profile};

/// All that a [`Condition`](super::Condition) can ask about one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// Its send.
    pub send: OpId,
    /// Its receive.
    pub recv: OpId,
    /// The send's size.
    pub bytes: u64,
    /// The send's dtype.
    pub dtype: Dtype,
    /// The sender's global rank.
    pub src: Rank,
    /// The receiver's global rank.
    pub dst: Rank,
    /// Its place on its channel since the launch, from 1.
    pub nth: u64,
    /// The ops in the larger batch of its two ends; 0 if neither is batched.
    pub batch_ops: u32,
    /// The most ops in flight on either end's rank while that end is, itself included.
    pub in_flight: u32,
    /// The messages of its channel in one batch, at the end with more; 0 if neither is batched.
    pub chunks: u32,
    /// What is true of its send.
    pub send_flags: Flags,
    /// What is true of its receive.
    pub recv_flags: Flags,
    /// The collective whose data it moves; none for a `send` and a `recv`.
    pub collective: Option<CollectiveKind>,
    /// How that collective reduces. The message then brings one member its result.
    pub reduction: Option<Reduction>,
    /// The step at which its send is no longer in flight.
    pub(super) send_over: StepId,
}

impl Facts {
    /// The messages of `plan` as a launch's first, in the order of their sends.
    pub fn of(plan: &Plan, profile: &Profile) -> Vec<Self> {
        Survey::default().messages(plan, &Matching::new(plan, profile)).to_vec()
    }

    /// What is true of either end.
    #[inline]
    pub fn flags(&self) -> Flags {
        self.send_flags | self.recv_flags
    }

    /// What is true of one end.
    #[inline]
    pub fn flags_at(&self, end: Direction) -> Flags {
        match end {
            Direction::Send => self.send_flags,
            Direction::Recv => self.recv_flags,
        }
    }

    /// Whether `flag` is true of either end.
    #[inline]
    pub fn has(&self, flag: Flag) -> bool {
        self.flags().has(flag)
    }

    /// One of its numbers.
    #[inline]
    pub fn quantity(&self, quantity: Quantity) -> u64 {
        match quantity {
            Quantity::Bytes => self.bytes,
            Quantity::BatchOps => self.batch_ops.into(),
            Quantity::Nth => self.nth,
            Quantity::Src => self.src.into(),
            Quantity::Dst => self.dst.into(),
            Quantity::InFlight => self.in_flight.into(),
            Quantity::Chunks => self.chunks.into(),
        }
    }
}
