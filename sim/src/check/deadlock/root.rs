//! How a deadlock is described.

use p2pfuzz_schedule::plan::{OpId, PostId, StepId};
use p2pfuzz_schedule::{Plan, Rank};

use crate::check::Site;

/// Something that never completes, and isn't merely stuck behind something else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Deadlock {
    /// The cause.
    pub root: Root,
    /// The ranks that are stuck behind it and have no part in any root, ascending.
    pub behind: Vec<Rank>,
    /// What would let the root's ranks finish all the same: the hang that comes and goes.
    pub hidden_by: Option<HiddenBy>,
}

/// The cause of a deadlock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// A shortest wait cycle. What each hop awaits is held up by the next hop's waiter.
    Cycle(Vec<Hop>),
    /// An op that nothing meets.
    NoPartner {
        /// Which op.
        op: OpId,
        /// An op of the peer's that has no partner either, and would be this one's but for its
        /// tag or its communicator.
        near_miss: Option<OpId>,
    },
    /// A collective, or the creation of a communicator, that some member never joins.
    Absent {
        /// The lowest rank's post that waits there.
        post: PostId,
        /// Which of the two it is.
        meeting: Meeting,
        /// The lowest member that never joins.
        rank: Rank,
        /// How many members never join.
        count: u32,
    },
}

/// One rank's wait for another, in a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hop {
    /// The op or post that has got as far as it can.
    pub waiter: Site,
    /// What it waits in.
    pub meeting: Meeting,
    /// The op or post that it needs there.
    pub awaited: Site,
    /// What keeps `awaited` behind the next hop's waiter, which is on the same rank.
    pub hold: Hold,
    /// The `sync stream` or `sync event` in which that hold reaches the host.
    pub host_waits: Option<StepId>,
    /// The `wait_stream` or `wait_event` in which that hold first reaches another stream.
    pub stream_waits: Option<StepId>,
    /// In a connection, a post that `awaited` is linked to, where `waiter` isn't one itself.
    pub via: Option<PostId>,
}

/// What several posts wait for each other in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meeting {
    /// A send and its receive.
    Message,
    /// A collective or a barrier.
    Collective,
    /// Creating a communicator.
    Creation,
    /// Connecting the directions that some linked posts open.
    Connection,
}

/// Why something can't start before an earlier op or post of its rank has got on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    /// This step waits for the earlier post. A post with no handle has a wait of its own.
    Wait(StepId),
    /// This `sync` completes the earlier post.
    Sync(StepId),
    /// The earlier post's set-up blocks the host. It may be the awaited post itself.
    SetUp,
    /// Posting may block the host.
    BlockingPost,
    /// Posts run in order.
    Order,
    /// It is in a later round of the same batch.
    Round,
}

/// A leniency that the profile doesn't promise, but that a library may show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HiddenBy {
    /// Sends that complete before their receives start.
    Buffering,
    /// Posts that return at once.
    NonBlockingPosts,
    /// Either of those.
    Either,
    /// Only both together.
    Both,
    /// Buffered sends, but only on directions that earlier messages have connected.
    BufferingOnceConnected,
}

impl Hold {
    /// The wait or the `sync`.
    pub fn step(self) -> Option<StepId> {
        match self {
            Self::Wait(step) | Self::Sync(step) => Some(step),
            _ => None,
        }
    }
}

impl Root {
    /// The ops and posts that it consists of, the first waiter first. One may be listed twice.
    pub fn sites(&self) -> Vec<Site> {
        match *self {
            Self::Cycle(ref hops) => hops
                .iter()
                .flat_map(|hop| {
                    [hop.waiter, hop.awaited].into_iter().chain(hop.via.map(Site::Post))
                })
                .collect(),
            Self::NoPartner { op, near_miss } => {
                [op].into_iter().chain(near_miss).map(Site::Op).collect()
            }
            Self::Absent { post, .. } => vec![Site::Post(post)],
        }
    }

    /// The ranks of its sites, ascending.
    pub fn ranks(&self, plan: &Plan) -> Vec<Rank> {
        let mut ranks: Vec<_> = self.sites().into_iter().map(|site| site.rank(plan)).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }
}
