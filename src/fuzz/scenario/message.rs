//! A message, and what its two ranks do around it. The order of fields and variants is the order of
//! simplicity, and the defaults are the simplest.

use std::ops::{Index, IndexMut};

use p2pfuzz_schedule::payload::GUARD_BYTES;
use p2pfuzz_schedule::{Direction, Dtype, GroupId, Rank};

use super::{Line, Op, PostedOn};

/// A message's two ends, in the order that arrays of them have.
pub(crate) const DIRECTIONS: [Direction; 2] = [Direction::Send, Direction::Recv];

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
    pub ends: [End; 2],
    /// Neighbours with one number are posted together. With none, each copy is posted by itself.
    pub batch: Option<u32>,
}

/// A send or a receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    pub batched: bool,
    pub wait: Wait,
    /// Among lines that are posted together, its rank posts the ends with higher numbers first.
    pub priority: u16,
    /// Its rank's next end among those lines begins another batch.
    pub closes_batch: bool,
    pub storage: Storage,
    /// Elements of the buffer in front of the message.
    pub lead: u8,
    /// Whether the buffer goes on behind the message.
    pub has_tail: bool,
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
    /// The rank fills a large buffer, and then the post's.
    pub busy: bool,
    /// The rank sleeps before the post.
    pub late: bool,
    pub posted_on: PostedOn,
    /// The wait, and what follows it at once, are on a side stream. Ignored for a dropped handle.
    pub waited_aside: bool,
}

/// When a rank waits for a post. A batch takes the latest that any of its ends asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Wait {
    #[default]
    Now,
    /// Together with the rank's next post that is waited for at once, or at its end.
    Later,
    /// At the rank's end, the latest post first.
    Last,
    Never,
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

impl End {
    /// Posted the same way, and with nothing else to it.
    pub fn plain(self) -> Self {
        let Self { batched, wait, priority, closes_batch, late, busy, .. } = self;
        Self { batched, wait, priority, closes_batch, late, busy, ..Self::default() }
    }
}

impl Message {
    /// A batch number that no normalized scenario has.
    pub const NEW_BATCH: Option<u32> = Some(u32::MAX);

    /// The simplest message between two ranks.
    pub fn new(source: Rank, destination: Rank, group: GroupId) -> Self {
        Self {
            source,
            destination,
            group,
            tag: 0,
            dtype: Dtype::U8,
            elements: 1,
            transposed: false,
            longer_receive: false,
            ends: Default::default(),
            batch: None,
        }
    }

    pub fn times(self, count: u64) -> Line {
        Line { op: Op::Message(self), count }
    }

    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.size()
    }

    pub fn route(&self) -> (Rank, Rank, GroupId) {
        (self.source, self.destination, self.group)
    }

    /// The rank that posts its end of this direction.
    pub fn rank(&self, direction: Direction) -> Rank {
        [self.source, self.destination][direction as usize]
    }

    pub fn is_self(&self) -> bool {
        self.source == self.destination
    }

    pub fn has_timing(&self) -> bool {
        self.ends.iter().any(|end| end.late || end.busy)
    }

    pub fn with_ends(mut self, edit: impl FnMut(&mut End)) -> Self {
        self.ends.iter_mut().for_each(edit);
        self
    }

    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    pub fn without_timing(self) -> Self {
        self.with_ends(|end| (end.late, end.busy) = (false, false))
    }

    /// One byte in a buffer of its own, on the same route and posted the same way.
    pub fn plain(self) -> Self {
        let ends = self.ends.map(End::plain);
        Self { ends, batch: self.batch, ..Self::new(self.source, self.destination, self.group) }
    }

    /// Each copy in a post of its own.
    pub fn apart(self, wait: Wait) -> Self {
        Self { batch: None, ..self }
            .with_ends(|end| (end.wait, end.priority, end.closes_batch) = (wait, 0, false))
    }

    pub fn batched(self, batched: bool) -> Self {
        self.with_ends(|end| end.batched = batched)
    }

    /// All copies in one batch, with any neighbours that are treated so too.
    pub fn in_new_batch(self) -> Self {
        Self { batch: Self::NEW_BATCH, ..self.batched(true) }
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

impl Index<Direction> for Message {
    type Output = End;

    fn index(&self, direction: Direction) -> &End {
        &self.ends[direction as usize]
    }
}

impl IndexMut<Direction> for Message {
    fn index_mut(&mut self, direction: Direction) -> &mut End {
        &mut self.ends[direction as usize]
    }
}
