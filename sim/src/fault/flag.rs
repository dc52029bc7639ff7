//! What is either true or false of one end of a message.

use std::ops::BitOr;

use p2pfuzz_schedule::plan::{OpId, PostKind, StreamId};
use p2pfuzz_schedule::{GroupId, Plan};

const ALIGNMENT: u64 = 16;

/// Something that is true or false of one end of a message; see [`Flag::description`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Flag {
    Batched,
    Single,
    ToSelf,
    Subgroup,
    Misaligned,
    NotLast,
    Reused,
    SecondWait,
    Dropped,
    RecvFirst,
    Overwritten,
    Strided,
    Tagged,
    Specials,
    Shared,
    Renumbered,
    Unsynced,
    Busy,
    SideStream,
    AfterEvent,
    SideWait,
}

impl Flag {
    /// Every flag, in the order of their [bits](Flags::bits).
    pub const ALL: &'static [Self] = &[
        Self::Batched,
        Self::Single,
        Self::ToSelf,
        Self::Subgroup,
        Self::Misaligned,
        Self::NotLast,
        Self::Reused,
        Self::SecondWait,
        Self::Dropped,
        Self::RecvFirst,
        Self::Overwritten,
        Self::Strided,
        Self::Tagged,
        Self::Specials,
        Self::Shared,
        Self::Renumbered,
        Self::Unsynced,
        Self::Busy,
        Self::SideStream,
        Self::AfterEvent,
        Self::SideWait,
    ];

    /// The smallest fill that makes a rank [busy](Flag::Busy).
    pub const BUSY_BYTES: u64 = 16 << 20;

    /// Its name in a fault's text.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What it says of an op, in one sentence.
    pub fn description(self) -> &'static str {
        self.words().1
    }

    /// Whether only a schedule with streams can have it.
    pub fn needs_streams(self) -> bool {
        matches!(self, Self::SideStream | Self::AfterEvent | Self::SideWait)
    }

    /// Whether it can be seen from the op alone, as [`Flags::plain`] does.
    pub(super) fn is_plain(self) -> bool {
        !matches!(
            self,
            Self::SecondWait
                | Self::Dropped
                | Self::RecvFirst
                | Self::Overwritten
                | Self::Shared
                | Self::Unsynced
                | Self::Busy
                | Self::AfterEvent
                | Self::SideWait
        )
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Batched => ("batched", "It is in a batch"),
            Self::Single => ("single", "It is not in a batch"),
            Self::ToSelf => ("self", "Its peer is its own rank"),
            Self::Subgroup => ("subgroup", "It is in a group other than `world`"),
            Self::Misaligned => ("misaligned", "Its address is not a multiple of 16"),
            Self::NotLast => ("not-last", "Another op follows it in its batch"),
            Self::Reused => ("reused", "Its buffer's storage was freed and allocated again"),
            Self::SecondWait => ("second-wait", "Its handle is waited more than once"),
            Self::Dropped => ("dropped", "Its handle is dropped without a wait"),
            Self::RecvFirst => ("recv-first", "It is a receive listed before a send in its batch"),
            Self::Overwritten => {
                ("overwritten", "It is a send whose buffer is written or freed after its wait")
            }
            Self::Strided => ("strided", "Its view is not contiguous"),
            Self::Tagged => ("tagged", "Its tag is not 0"),
            Self::Specials => {
                ("specials", "Its buffer is filled with NaNs, infinities and subnormals")
            }
            Self::Shared => ("shared", "An earlier op used the same buffer"),
            Self::Renumbered => {
                ("renumbered", "Its peer's rank in the group is not its global rank")
            }
            Self::Unsynced => {
                ("unsynced", "Its rank has filled or read memory since its last `sync`")
            }
            Self::Busy => ("busy", "That includes 16 MiB or more of another buffer"),
            Self::SideStream => ("side-stream", "It is posted on a stream other than `default`"),
            Self::AfterEvent => {
                ("after-event", "That stream has waited for an event since its previous post")
            }
            Self::SideWait => ("side-wait", "It is waited on a stream other than `default`"),
        }
    }
}

/// A set of flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(u32);

impl Flags {
    /// Those of an op that don't depend on what its rank does before or after.
    #[inline]
    pub(super) fn plain(id: OpId, plan: &Plan) -> Self {
        let op = &plan[id];
        let (post, slot) = (&plan[op.post], &plan[op.extent.slot]);
        Self::default()
            .with(Flag::Batched, post.kind == PostKind::Batch)
            .with(Flag::Single, post.kind == PostKind::Single)
            .with(Flag::ToSelf, op.peer == op.rank && plan.reduction_of(id).is_none())
            .with(Flag::Subgroup, post.group != GroupId::WORLD)
            .with(Flag::Misaligned, !op.extent.offset.is_multiple_of(ALIGNMENT))
            .with(Flag::NotLast, id.0 + 1 < post.transfers().end().0)
            .with(Flag::Reused, slot.replaces.is_some())
            .with(Flag::Strided, op.layout.is_some())
            .with(Flag::SideStream, plan[post.step].stream != StreamId::DEFAULT)
            .with(Flag::Tagged, op.tag != 0)
            .with(Flag::Specials, slot.write.specials.is_some())
            .with(Flag::Renumbered, op.group_peer != op.peer)
    }

    /// Whether `flag` is in it.
    #[inline]
    pub fn has(self, flag: Flag) -> bool {
        self.0 & (1 << flag as u32) != 0
    }

    /// This set, and `flag` too if it `holds`.
    #[inline]
    #[must_use]
    pub fn with(self, flag: Flag, holds: bool) -> Self {
        Self(self.0 | u32::from(holds) << flag as u32)
    }

    /// Bit `i` stands for `Flag::ALL[i]`.
    #[inline]
    pub fn bits(self) -> u32 {
        self.0
    }

    /// Each flag in it.
    pub fn iter(self) -> impl Iterator<Item = Flag> {
        Flag::ALL.iter().copied().filter(move |&flag| self.has(flag))
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
