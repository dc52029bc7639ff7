//! What one rank posted, as far as its dump tells.

use std::ops::Range;
use std::sync::Arc;

use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype, Rank, limits};
use serde::Serialize;

use super::recorder::Recorder;

/// The name of the group of all ranks.
pub(super) const DEFAULT_NAME: &str = "0";
/// Its description.
pub(super) const DEFAULT_GROUP: &str = "default_pg";

/// One rank's dump.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// As in `nccl`. It is empty if there are no entries.
    pub library: String,
    pub recorder: Recorder,
    /// When the rank was active. It is empty if the dump doesn't tell.
    pub active_ns: Range<u64>,
    /// In the order of posting.
    pub posts: Vec<Post>,
    /// The sends and receives of all the posts.
    pub ops: Vec<Op>,
    /// The user's frames of each distinct stack, the innermost first.
    pub stacks: Vec<Vec<Frame>>,
    pub groups: Vec<Membership>,
    /// The ring buffer has dropped its oldest entries.
    pub is_wrapped: bool,
    /// The dump was made without the entries that had completed.
    pub is_filtered: bool,
    pub loss: Loss,
    /// The rank has posted sends or receives that have no entry with a peer.
    pub has_unrecorded_messages: bool,
}

/// Which unfinished posts may be among the entries that the ring buffer dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    #[default]
    None,
    Collectives,
    Any,
}

/// A collective, an unbatched send or receive, or a batch.
#[derive(Debug)]
pub(crate) struct Post {
    pub kind: PostKind,
    /// An index into the job's groups; until the job is put together, into the rank's own.
    pub group: u32,
    /// Its number among the group's collectives, or else among this rank's other posts there.
    /// The hook numbers each op, so there a batch has its first op's number.
    pub seq: u64,
    /// How many sends and receives the rank had posted in the group before.
    pub earlier_ops: u64,
    pub ops: Range<u32>,
    pub stack: u32,
    pub state: State,
    /// The device was seen to begin it. Only a job with timing turned on records that.
    pub has_started: bool,
    /// A later entry was left out of the dump for having completed.
    pub precedes_gap: bool,
    /// The rank is seen to have gone on without waiting for it.
    pub is_passed: bool,
    /// It is open, and no earlier post of its rank can be holding it up.
    pub is_running: bool,
    /// For a collective, an index into the job's meetings.
    pub meeting: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PostKind {
    Single,
    Batch,
    Collective(RecordedCollective),
}

/// What an entry tells of a collective: no root, reduce op or splits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RecordedCollective {
    /// With the operand that is as long on every member; for an all-to-all, with its input.
    Known(CollectiveKind, Data),
    Barrier,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Data {
    pub dtype: Dtype,
    pub elements: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Finished,
    /// It was posted, and the dump can't be trusted on whether it has finished.
    Unsure,
    /// It hasn't finished, or only a timeout ended it.
    Open,
}

/// A send or a receive.
#[derive(Debug)]
pub(crate) struct Op {
    pub direction: Direction,
    /// A global rank; until the job is put together, a rank within the group.
    pub peer: Rank,
    pub data: Data,
    pub post: u32,
    pub stack: u32,
    pub partner: Partner,
}

/// The other end of a send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Partner {
    /// An index into the peer's ops.
    Op(u32),
    /// It has finished, and its entry is gone.
    Gone,
    /// The peer hasn't posted it.
    Lacking,
    Unknown,
}

/// A line of the user's program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
}

/// What one rank's dump says of one of its groups.
#[derive(Debug, Default)]
pub(crate) struct Membership {
    pub name: String,
    pub description: String,
    /// Global ranks, in the group's order. Gloo's own recorder leaves them out.
    pub members: Option<Arc<[Rank]>>,
    /// An index into the job's groups.
    pub group: u32,
    /// The rank within the group that its sends and receives give for themselves.
    pub own_rank: Option<u32>,
    /// The highest `collective_seq_id` of its entries.
    pub collectives: u64,
    /// The highest `p2p_seq_id` of its entries.
    pub transfer_posts: u64,
    /// The number of its latest post, by either count. From the hook, that post's `op_id`.
    pub last_enqueued: Option<u64>,
    /// The two counts above are final: no later post is left out.
    pub is_counted: bool,
}

impl History {
    pub fn ops_of(&self, post: &Post) -> &[Op] {
        &self.ops[post.ops.start as usize..post.ops.end as usize]
    }

    pub fn post_of(&self, op: u32) -> &Post {
        &self.posts[self.ops[op as usize].post as usize]
    }

    /// The unfinished posts, with their indices.
    pub fn open_posts(&self) -> impl Iterator<Item = (u32, &Post)> {
        (0..).zip(&self.posts).filter(|(_, post)| post.is_open())
    }

    /// The `seq` of the send, receive or batch that follows `post` in its group.
    pub fn next_seq(&self, post: &Post) -> u64 {
        post.seq + if self.recorder.is_hook() { post.ops.len() as u64 } else { 1 }
    }

    pub fn may_have_lost_open(&self) -> bool {
        self.loss != Loss::None
    }

    /// Whether it has nothing left to finish.
    pub fn is_idle(&self) -> bool {
        !self.may_have_lost_open() && self.open_posts().next().is_none()
    }
}

impl Membership {
    pub fn is_default(&self) -> bool {
        self.description == DEFAULT_GROUP
    }
}

impl Post {
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn collective(&self) -> Option<RecordedCollective> {
        match self.kind {
            PostKind::Collective(call) => Some(call),
            _ => None,
        }
    }
}

impl RecordedCollective {
    /// What all the members of a sound collective have alike.
    pub fn signature(self) -> Self {
        match self {
            Self::Known(kind @ CollectiveKind::AllToAll, data) => {
                Self::Known(kind, Data { elements: 0, ..data })
            }
            _ => self,
        }
    }

    /// Whether no member can finish it before all have begun. Such a call also has no root or
    /// splits, which dumps don't record.
    pub fn needs_all_members(self) -> bool {
        match self {
            Self::Known(kind, _) => !kind.has_root() && kind != CollectiveKind::AllToAll,
            Self::Barrier => true,
            Self::Other => false,
        }
    }
}

impl Data {
    /// As many of `elements` as a buffer of any dtype can hold.
    pub fn with_elements(self, elements: u64) -> Self {
        Self { elements: elements.min(limits::BUFFER_BYTES / Dtype::C128.size()), ..self }
    }

    pub fn bytes(self) -> u64 {
        self.elements * self.dtype.size()
    }
}
