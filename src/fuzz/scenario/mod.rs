//! A schedule seen as messages rather than statements: the form that is generated.
//!
//! In a schedule, one message is spread over two ranks' buffers, posts and reads, which must all
//! agree. A scenario states it once, and [`Renderer`] derives the rest. No edit of a scenario can
//! give a race, and only reordering can give a mismatch or a deadlock. A [`Script`] is a
//! scenario folded into lines with repeat counts.

mod call;
mod edit;
mod fold;
mod lift;
mod present;
mod render;
mod script;
mod streams;

use p2pfuzz_schedule::payload::GUARD_BYTES;
use p2pfuzz_schedule::{Direction, Dtype, GroupId, Rank, Schedule, World};
use p2pfuzz_sim::fault::Flag;

pub(crate) use call::{Call, Splits};
pub(crate) use render::Renderer;
pub(crate) use script::{Delivery, Line, Op, Script, Side, Wait};
pub(crate) use streams::PostedOn;

/// The size of the buffer whose fill keeps a rank's device busy.
pub(crate) const BUSY_BYTES: u64 = 2 * Flag::BUSY_BYTES;
/// How late a late rank is, unless the generator has chosen otherwise.
const SLEEP_MILLIS: u32 = 20;

/// A message's two ends, in the order that arrays of them have.
pub(crate) const DIRECTIONS: [Direction; 2] = [Direction::Send, Direction::Recv];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scenario {
    pub world: World,
    pub messages: Vec<Message>,
    /// By rank. Each message has exactly one [`End`] of each direction in these.
    pub programs: Vec<Vec<Item>>,
    /// Whether each buffer is allocated just before its post, rather than all at the top.
    pub allocate_late: bool,
    /// How long a rank sleeps before an end that is [late](Usage::late).
    pub sleep_millis: u32,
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
    Call(PostKey, Call),
    Barrier(GroupId),
    /// Where the post's [`Handle`] is dealt with. A post has one at most.
    Wait(PostKey),
}

/// A send or a receive. The order of the fields is the order of simplicity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    pub direction: Direction,
    pub batched: bool,
    pub post: PostKey,
    pub message: MessageId,
    pub usage: Usage,
}

/// What a rank does around one end. The default is the simplest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Usage {
    pub storage: Storage,
    /// Elements of the buffer in front of the message.
    pub lead: u8,
    /// Its buffer holds NaNs and the like. Ignored unless the dtype is a float.
    pub specials: bool,
    /// A send is read while it is in flight, or a receive right after its wait.
    pub read: bool,
    /// Its elements are filled again right after the wait. A receive is read first.
    pub overwrite: bool,
    // The rest belong to the post, which has what any of its ends has.
    pub handle: Handle,
    /// The rank synchronizes its device right before the post, if it has filled or read anything.
    pub synced: bool,
    /// The rank fills [`BUSY_BYTES`] of other memory, and then the post's buffers.
    pub busy: bool,
    /// The rank sleeps before the post.
    pub late: bool,
    pub posted_on: PostedOn,
    /// The wait, and what follows it at once, are on a side stream. Ignored for a dropped handle.
    pub waited_aside: bool,
}

/// What becomes of a post's handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Handle {
    #[default]
    Waited,
    /// The second wait ends the rank's program.
    WaitedTwice,
    Dropped,
}

/// Where an end's buffer comes from. Where that would race, the end gets a fresh one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Storage {
    #[default]
    Fresh,
    /// A recent end's buffer.
    Shared,
    /// A new buffer, allocated right after an idle one is freed.
    Reused,
    /// The slice that follows the previous end's, in one flat buffer.
    Adjacent,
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
            transposed: false,
            longer_receive: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.size()
    }

    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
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
            Self::End(End { post, .. }) | Self::Collective(post, _) | Self::Call(post, _) => {
                Some(post)
            }
            _ => None,
        }
    }

    /// Its group, if it is a barrier or a collective of any kind.
    pub fn meets(&self) -> Option<GroupId> {
        match *self {
            Self::Collective(_, group) | Self::Barrier(group) => Some(group),
            Self::Call(_, call) => Some(call.group),
            Self::End(_) | Self::Wait(_) => None,
        }
    }

    /// For cutting a program into posts and single items.
    pub fn same_post(&self, next: &Self) -> bool {
        matches!((self, next), (Self::End(a), Self::End(b)) if a.post == b.post)
    }
}

impl Scenario {
    pub fn new(world: World) -> Self {
        let programs = vec![Vec::new(); world.ranks as usize];
        Self { world, programs, sleep_millis: SLEEP_MILLIS, ..Self::default() }
    }

    pub fn message(&self, id: MessageId) -> &Message {
        &self.messages[id as usize]
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.programs.iter().flatten()
    }

    /// Every end, in the order of the rendered plan's sends and receives.
    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.items().filter_map(Item::end)
    }

    pub fn ends_mut(&mut self) -> impl Iterator<Item = &mut End> {
        self.programs.iter_mut().flatten().filter_map(Item::end_mut)
    }

    /// The most memory that all its ranks together can take.
    pub fn memory(&self) -> u64 {
        let each = self.messages.iter().map(|message| Message::memory_for(message.bytes()));
        let busy_ranks = self.programs.iter().filter(|program| is_busy(program)).count();
        let each = each.chain(self.calls().map(|call| call.memory(&self.world)));
        each.fold(busy_ranks as u64 * BUSY_BYTES, u64::saturating_add)
    }

    /// The schedule as a person would write it.
    pub fn to_schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        Renderer::default().render(self, &mut schedule);
        present::present(&mut schedule);
        schedule
    }
}

fn is_busy(program: &[Item]) -> bool {
    program.iter().filter_map(Item::end).any(|end| end.usage.busy)
}
