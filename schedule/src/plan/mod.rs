//! A schedule with every name resolved: flat tables that backends only have to follow.
//!
//! The tables hold rank 0's entries first, then rank 1's, each in list order. So within a rank,
//! a smaller id is earlier. Index a plan with an id to get its entry: `plan[op].peer`.

mod collective;
mod effect;
mod ids;
mod layout;
mod lower;
mod lower_collective;
mod lower_streams;
mod scope;
mod uncompared;

use std::borrow::Cow;
use std::ops::Range;

pub use collective::{CollectiveCall, Operand};
pub use effect::{Access, Effect, Signal, Use};
pub use ids::{
    CollectiveId, EventId, FillId, IdIter, Ids, LayoutId, OpId, OperandId, PostId, ReadId, SlotId,
    StepId, StreamId,
};
pub use layout::Layout;
pub use lower::Lowering;
pub use uncompared::Uncompared;

use crate::payload::{self, Expected, Formulas, Run, Write};
use crate::{
    Action, Direction, Dtype, GroupId, Invalid, Name, ProfileName, Rank, Schedule, Source,
    Statement, World,
};

/// A lowered schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The ranks and groups.
    pub world: World,
    /// Each rank's share of the tables below.
    pub ranks: Vec<RankPlan>,
    /// What the ranks do, in order.
    pub steps: Vec<Step>,
    /// One for each `buf`.
    pub slots: Vec<Slot>,
    /// One for each unbatched op, batch, collective and barrier.
    pub posts: Vec<Post>,
    /// One for each end of a message: a send, a receive, or a part of a collective's data.
    pub ops: Vec<Op>,
    /// One for each collective with operands.
    pub collectives: Vec<CollectiveCall>,
    /// Their operands.
    pub operands: Vec<Operand>,
    /// One for each contiguous piece of a `write`.
    pub fills: Vec<Fill>,
    /// One for each contiguous piece of a `read`, and for each buffer that is live at the end.
    pub reads: Vec<Read>,
    /// One for each op and operand whose elements aren't contiguous.
    pub layouts: Vec<Layout>,
    /// One for each `record`, and for each wait for an event that was never recorded.
    pub events: Vec<Event>,
    /// The names of each rank's streams, from [`StreamId::FIRST_NAMED`] on, by rank.
    pub stream_names: Vec<(Rank, Name)>,
    /// What the reads must hold. Empty until the simulator has predicted them.
    pub runs: Vec<Run>,
    /// The content of the writes that reach reductions, and of the results. Empty until then too.
    pub formulas: Formulas,
    /// What the prediction doesn't cover.
    pub uncompared: Vec<Uncompared>,
    /// The ids of this plan's writes. Those of the results of reductions follow them.
    pub writes: Range<u32>,
}

/// One rank's entries in a plan's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct RankPlan {
    pub steps: Ids<StepId>,
    pub slots: Ids<SlotId>,
    pub posts: Ids<PostId>,
    pub reads: Ids<ReadId>,
    /// How many [`StreamId`]s it has. That is one unless it has a statement about streams.
    pub streams: u16,
}

/// One thing that a rank does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it does.
    pub kind: StepKind,
    /// The index of its statement in the rank's list; one past the last from `Finish` on.
    pub statement: u32,
    /// The stream that it is on.
    pub stream: StreamId,
}

/// What a step does. [`Plan::effects`] has what that means for the steps around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// Allocate the slot and fill it with its first write, on the stream, unless it is empty.
    Alloc(SlotId),
    /// Refill some bytes, on the stream.
    Fill(FillId),
    /// Copy some bytes aside on the stream, without synchronizing, to be compared at the end.
    Read(ReadId),
    /// Let the slot's storage be reused, in stream order.
    Free(SlotId),
    /// Post, without waiting. A post with no handle is followed by its `Wait`.
    Post(PostId),
    /// Wait for a post, perhaps not for the first time.
    Wait(PostId),
    /// Let go of a post's handle.
    Drop(PostId),
    /// Synchronize the device.
    Sync,
    /// Pause the host for this many microseconds.
    Sleep(u32),
    /// Mark the stream's work so far.
    Record(EventId),
    /// Hold the stream until the event's work is done. The host goes on.
    WaitEvent(EventId),
    /// Hold the stream until that stream's work so far is done. The host goes on.
    WaitStream(StreamId),
    /// Hold the host until the event's work is done.
    SyncEvent(EventId),
    /// Hold the host until that stream's work so far is done.
    SyncStream(StreamId),
    /// Finish everything posted. Each rank has one; only the reads of its live slots follow it.
    Finish,
}

/// The storage of one `buf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Whose it is.
    pub rank: Rank,
    /// The buffer's name.
    pub name: Name,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its length in bytes, without guards.
    pub bytes: u64,
    /// What it is first filled with.
    pub write: Write,
    /// Whether a guard precedes it as well as following it. Every second slot of a rank has none
    /// in front, so that it starts where its allocation does, as users' tensors do.
    pub front_guard: bool,
    /// Whether it is allocated without that fill. A backend with one stream may fill it anyway.
    pub is_unfilled: bool,
    /// The stream that allocates it, and so frees it.
    pub stream: StreamId,
    /// The freed slot whose storage it may take: its stream's latest one that isn't taken yet.
    pub replaces: Option<SlotId>,
}

/// What a `record` marks. Recording the same name again makes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its name.
    pub name: Name,
    /// The step that records it. Without one, waiting for it orders nothing.
    pub step: Option<StepId>,
}

/// Contiguous bytes of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Which slot.
    pub slot: SlotId,
    /// The first byte.
    pub offset: u64,
    /// How many bytes.
    pub len: u64,
}

/// What a post hands to the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PostKind {
    /// One unbatched op.
    Single,
    /// One or more ops as a unit.
    Batch,
    /// A collective with operands.
    Collective(CollectiveId),
    /// A collective that only has its ordering. Backends post a small all-reduce.
    BareCollective,
    /// A collective whose wait blocks the host.
    Barrier,
}

/// One call into the library that yields one handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Post {
    /// What it is.
    pub kind: PostKind,
    /// Who posts it.
    pub rank: Rank,
    /// The group that it runs in.
    pub group: GroupId,
    /// The profile that its group follows, if the group names one.
    pub profile: Option<ProfileName>,
    /// Its ends of messages. A collective that moves data has its sends and then its receives, each
    /// by ascending peer; past [`COLLECTIVE_MESSAGES`](crate::limits::COLLECTIVE_MESSAGES), only if
    /// it has splits.
    pub ops: Ids<OpId>,
    /// The step that posts it.
    pub step: StepId,
    /// The name that makes it asynchronous.
    pub handle: Option<Name>,
    /// The label of a collective.
    pub label: Option<Name>,
}

/// One end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    /// The post that holds it.
    pub post: PostId,
    /// Which end it is.
    pub direction: Direction,
    /// Who posts it.
    pub rank: Rank,
    /// The global rank at the other end.
    pub peer: Rank,
    /// The number that the post's group gives the peer.
    pub group_peer: u32,
    /// Its tag.
    pub tag: u32,
    /// Its label.
    pub label: Option<Name>,
    /// The type of its elements.
    pub dtype: Dtype,
    /// How many elements it has.
    pub elements: u64,
    /// Its memory, from the first byte to the last. This is what travels, in storage order.
    pub extent: Extent,
    /// Its shape and strides, where it isn't contiguous.
    pub layout: Option<LayoutId>,
}

/// Bytes to refill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// Which bytes.
    pub extent: Extent,
    /// They get this write's bytes from position `extent.offset` on.
    pub write: Write,
}

/// Bytes to look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// Which bytes.
    pub extent: Extent,
    /// The step that reads them.
    pub step: StepId,
    /// Where in [`Plan::runs`] their expected content is.
    pub expected: Range<u32>,
}

impl Plan {
    /// Resolves and checks every name, peer and bound of `schedule`.
    pub fn lower(schedule: &Schedule) -> Result<Self, Invalid> {
        let mut plan = lower::with_room_for(schedule);
        Lowering::default().lower(schedule, &mut plan)?;
        Ok(plan)
    }

    /// What `read` must hold.
    #[inline]
    pub fn expected(&self, read: ReadId) -> Expected<'_> {
        let Range { start, end } = self[read].expected;
        Expected { runs: &self.runs[start as usize..end as usize], formulas: &self.formulas }
    }

    /// Every op.
    pub fn op_ids(&self) -> Ids<OpId> {
        Ids::new(0, self.ops.len())
    }

    /// Every post.
    pub fn post_ids(&self) -> Ids<PostId> {
        Ids::new(0, self.posts.len())
    }

    /// Every read.
    pub fn read_ids(&self) -> Ids<ReadId> {
        Ids::new(0, self.reads.len())
    }

    /// How many messages it sends, those of collectives that move data included.
    pub fn messages(&self) -> usize {
        let reductions = self.collectives.iter().filter(|call| call.kind.reduces());
        let results = reductions.filter(|call| !self[call.post].ops.is_empty()).count();
        self.ops.iter().filter(|op| op.direction == Direction::Send).count() - results
    }

    /// All the memory that is handed to the library: that of each transfer and each operand.
    pub fn posted_extents(&self) -> impl Iterator<Item = (PostId, Extent)> {
        let transfers = self.posts.iter().flat_map(Post::transfers).map(|op| &self[op]);
        let operands = self.operands.iter().map(|operand| (operand.post, operand.extent));
        transfers.map(|op| (op.post, op.extent)).chain(operands)
    }

    /// The most memory that one rank needs: its slots with their guards, and a copy of each read.
    pub fn peak_memory(&self) -> u64 {
        let of_rank = |rank: &RankPlan| {
            let (mut held, mut peak) = (0_u64, 0);
            for step in rank.steps {
                held = match self[step].kind {
                    StepKind::Alloc(slot) => held.saturating_add(self[slot].guarded_bytes()),
                    StepKind::Free(slot) => held.saturating_sub(self[slot].guarded_bytes()),
                    StepKind::Read(read) => held.saturating_add(self[read].extent.len),
                    _ => held,
                };
                peak = peak.max(held);
            }
            peak
        };
        self.ranks.iter().map(of_rank).max().unwrap_or(0)
    }

    /// Numbers the writes from `first` on, so that data left over from an earlier run of the
    /// same launch can't pass for this one's.
    pub fn renumber_writes(&mut self, first: u32) {
        let shift = first.wrapping_sub(self.writes.start);
        let slots = self.slots.iter_mut().map(|slot| &mut slot.write);
        let fills = self.fills.iter_mut().map(|fill| &mut fill.write);
        let runs = self.runs.iter_mut().map(|run| &mut run.write);
        let known = slots.chain(fills).chain(runs).filter(|write| **write != Write::UNKNOWN);
        known.for_each(|write| write.id = write.id.wrapping_add(shift));
        self.formulas.renumber(shift);
        self.writes = first..self.writes.end.wrapping_add(shift);
    }

    /// Whether some rank has a statement about streams.
    pub fn has_streams(&self) -> bool {
        self.ranks.iter().any(|rank| rank.streams > 1)
    }

    /// What `schedule` calls a stream of `rank`.
    pub fn stream_name<'a>(
        &self,
        schedule: &'a Schedule,
        rank: Rank,
        stream: StreamId,
    ) -> Cow<'a, str> {
        match stream {
            StreamId::DEFAULT => "default".into(),
            StreamId::HOST => "host".into(),
            _ => {
                let first = self.stream_names.partition_point(|&(of, _)| of < rank);
                let index = first + stream.index() - StreamId::FIRST_NAMED.index();
                schedule.names.stream(self.stream_names[index].1)
            }
        }
    }

    /// The rank that takes `step`.
    pub fn rank_of(&self, step: StepId) -> Rank {
        self.ranks.partition_point(|rank| rank.steps.end() <= step) as Rank
    }

    /// The statement of `schedule` that `step` was lowered from; none from `Finish` on.
    pub fn statement<'a>(&self, schedule: &'a Schedule, step: StepId) -> Option<&'a Statement> {
        schedule.ranks[self.rank_of(step) as usize].get(self[step].statement as usize)
    }

    /// Where `op` came from. A member with no `@ FILE:LINE` of its own has its batch's.
    pub fn op_source(&self, schedule: &Schedule, op: OpId) -> Source {
        let post = &self[self[op].post];
        match self.statement(schedule, post.step) {
            Some(Statement { action: Action::Batch { members, .. }, source, .. }) => {
                let member = members[op.index() - post.ops.start().index()].source;
                Source { origin: member.origin.or(source.origin), ..member }
            }
            single => single.map(|statement| statement.source).unwrap_or_default(),
        }
    }
}

impl Post {
    /// Whether it meets all of its group: a barrier, or a collective with or without operands.
    #[inline]
    pub fn is_collective(&self) -> bool {
        !matches!(self.kind, PostKind::Single | PostKind::Batch)
    }

    /// The sends and receives that it was given: its ops, unless it is a collective.
    #[inline]
    pub fn transfers(&self) -> Ids<OpId> {
        if self.is_collective() { Ids::new(0, 0) } else { self.ops }
    }
}

impl Slot {
    /// The bytes in front of it in its allocation.
    pub fn front_guard_bytes(&self) -> u64 {
        if self.front_guard { payload::GUARD_BYTES } else { 0 }
    }

    /// The length of its allocation.
    pub fn guarded_bytes(&self) -> u64 {
        self.front_guard_bytes() + self.bytes + payload::GUARD_BYTES
    }
}

impl Extent {
    /// Its bytes within the slot.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.len
    }
}
