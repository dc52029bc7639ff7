//! A schedule seen as messages rather than statements: the form that is generated and shrunk.
//!
//! In a schedule, one message is spread over two ranks' buffers, posts and reads, which must all
//! agree. A scenario states it once, and [`Renderer`] derives the rest. No edit of a scenario can
//! give a race, and only reordering can give a mismatch or a deadlock.

mod edit;
mod lift;
mod present;
mod render;

use p2pfuzz_schedule::payload::GUARD_BYTES;
use p2pfuzz_schedule::{Direction, Dtype, GroupId, Rank, Schedule, World};

pub(crate) use edit::extend_program;
pub(crate) use render::Renderer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scenario {
    pub world: World,
    pub messages: Vec<Message>,
    /// By rank. Each message has exactly one [`End`] of each direction in these.
    pub programs: Vec<Vec<Item>>,
    /// Whether each buffer is allocated just before its post, rather than all at the top.
    pub allocate_late: bool,
}

/// An index into [`Scenario::messages`].
pub(crate) type MessageId = u32;

/// Names a post within its rank. Kept small, since tables are indexed by it.
pub(crate) type PostKey = u32;

/// What the two ends of a message agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Message {
    pub source: Rank,
    pub destination: Rank,
    pub group: GroupId,
    pub tag: u32,
    pub dtype: Dtype,
    pub elements: u64,
    /// Holds NaNs and the like. Ignored unless the dtype is a float.
    pub specials: bool,
    /// Both ends are the transpose of a matrix. Ignored unless the elements make one.
    pub transposed: bool,
    /// The receive is an element longer than the send.
    pub longer_receive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Item {
    /// Neighbouring ends with one key make one post.
    End(End),
    Collective(PostKey, GroupId),
    Barrier(GroupId),
    Wait(PostKey),
    Drop(PostKey),
    Sync,
    Sleep(u32),
}

/// A send or a receive. The order of the fields is the order of simplicity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    pub direction: Direction,
    pub batched: bool,
    pub post: PostKey,
    pub message: MessageId,
    pub memory: Memory,
}

/// How an end gets its buffer and what else happens to it. The default is the plainest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Memory {
    /// Elements of the buffer in front of the message.
    pub lead: u8,
    pub storage: Storage,
    pub touch: Touch,
}

/// Where an end's buffer comes from. Where that would race, the end gets a fresh one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Storage {
    #[default]
    Fresh,
    /// A recent end's buffer that is large enough.
    Shared,
    /// A new buffer, allocated right after an idle one is freed.
    Reused,
    /// The slice that follows the previous end of the batch, in one flat buffer.
    Adjacent,
}

/// What compute does to an end's elements at the earliest moment that it may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Touch {
    #[default]
    Nothing,
    /// Reads a send while it is in flight, or a receive right after its wait.
    Read,
    /// Refills them right after the wait, having first read what a receive brought.
    Overwrite,
}

impl Message {
    /// The simplest message between two ranks.
    pub fn plain(source: Rank, destination: Rank, group: GroupId) -> Self {
        Self {
            source,
            destination,
            group,
            tag: 0,
            dtype: Dtype::U8,
            elements: 1,
            specials: false,
            transposed: false,
            longer_receive: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.size()
    }

    pub fn is_self(&self) -> bool {
        self.source == self.destination
    }

    /// The rank that posts its end of this direction.
    pub fn rank(&self, direction: Direction) -> Rank {
        match direction {
            Direction::Send => self.source,
            Direction::Recv => self.destination,
        }
    }

    /// Takes another dtype, with at least as many bytes as before.
    pub fn retype(&mut self, dtype: Dtype) {
        self.elements = self.bytes().div_ceil(dtype.size());
        self.dtype = dtype;
    }

    /// The most memory that a message can take: at each end a guarded buffer and two reads of it.
    pub const fn memory_for(bytes: u64) -> u64 {
        2 * (3 * bytes + 2 * GUARD_BYTES)
    }

    /// The largest message that fits in `memory`.
    pub const fn largest_in(memory: u64) -> u64 {
        memory.saturating_sub(Self::memory_for(0)) / (Self::memory_for(1) - Self::memory_for(0))
    }
}

impl Item {
    pub fn end(&self) -> Option<&End> {
        match self {
            Self::End(end) => Some(end),
            _ => None,
        }
    }

    pub fn end_mut(&mut self) -> Option<&mut End> {
        match self {
            Self::End(end) => Some(end),
            _ => None,
        }
    }

    /// The post that it is, or is part of.
    pub fn posted(&self) -> Option<PostKey> {
        match *self {
            Self::End(End { post, .. }) | Self::Collective(post, _) => Some(post),
            _ => None,
        }
    }

    /// For cutting a program into posts and single items.
    pub fn same_post(&self, next: &Self) -> bool {
        matches!((self, next), (Self::End(a), Self::End(b)) if a.post == b.post)
    }
}

impl Scenario {
    pub fn new(world: World) -> Self {
        Self { programs: vec![Vec::new(); world.ranks as usize], world, ..Self::default() }
    }

    pub fn message(&self, id: MessageId) -> &Message {
        &self.messages[id as usize]
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.programs.iter().flatten()
    }

    /// Every end, in the order of the rendered plan's ops.
    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.items().filter_map(Item::end)
    }

    pub fn ends_mut(&mut self) -> impl Iterator<Item = &mut End> {
        self.programs.iter_mut().flatten().filter_map(Item::end_mut)
    }

    /// The message of each op of the rendered plan.
    pub fn messages_by_op(&self) -> Vec<MessageId> {
        self.ends().map(|end| end.message).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.messages.iter().map(Message::bytes).fold(0, u64::saturating_add)
    }

    /// The most memory that all its ranks together can take.
    pub fn memory(&self) -> u64 {
        let each = self.messages.iter().map(|message| Message::memory_for(message.bytes()));
        each.fold(0, u64::saturating_add)
    }

    /// The schedule as a person would write it.
    pub fn to_schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        Renderer::default().render(self, &mut schedule);
        present::present(&mut schedule);
        schedule
    }
}
