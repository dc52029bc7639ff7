//! Creating communicators and connecting channels, which block the host the first time.

use p2pfuzz_schedule::plan::{OpId, Post, PostId};
use p2pfuzz_schedule::{Plan, Rank};

use crate::matching::{LastingChannel, LastingComm};
use crate::numbering::Numbering;
use crate::refill;
use crate::{CommId, Matching};

/// A place where hosts wait until all that belong there have come.
#[derive(Clone, Copy, Debug, Default)]
struct Rendezvous {
    /// How many have yet to come. One that can never be met has one too many.
    missing: u32,
    /// The latest rank to come, which leads to the others through `Setup::queue`.
    last: Option<Rank>,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    /// Its parent in a union-find forest of linked posts.
    parent: u32,
    /// Only used at the root of each tree.
    rendezvous: Rendezvous,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Setup {
    /// What the launch's earlier plans have set up.
    created: Numbering<LastingComm>,
    connected: Numbering<LastingChannel>,
    /// By communicator.
    creations: Vec<Rendezvous>,
    /// By post.
    links: Vec<Link>,
    /// By rank: the one that came to the same rendezvous before it.
    queue: Vec<Option<Rank>>,
}

impl Setup {
    pub fn restart(&mut self) {
        self.created.clear();
        self.connected.clear();
    }

    /// Finds what `plan` has to set up, and counts that as done for the plans after it.
    pub fn prepare(&mut self, plan: &Plan, matching: &Matching) {
        refill(&mut self.queue, plan.ranks.len(), None);
        if matching.profile().lazy_communicators {
            self.prepare_creations(plan, matching);
        }
        if matching.profile().lazy_connections {
            self.prepare_links(plan, matching);
        }
    }

    fn prepare_creations(&mut self, plan: &Plan, matching: &Matching) {
        refill(&mut self.creations, matching.comm_count(), Rendezvous::default());
        for comm in plan.post_ids().iter().map(|post| matching.comm(post)) {
            let lasting = matching.lasting_comm(comm);
            if let (_, true) = self.created.number(lasting) {
                self.creations[comm.0 as usize].missing = match lasting.pair {
                    Some([low, high]) => 1 + u32::from(low != high),
                    None => plan.world.size(lasting.group),
                };
            }
        }
    }

    fn prepare_links(&mut self, plan: &Plan, matching: &Matching) {
        let alone = Rendezvous { missing: 1, last: None };
        self.links.clear();
        self.links
            .extend((0..plan.posts.len() as u32).map(|parent| Link { parent, rendezvous: alone }));
        for op in plan.posts.iter().flat_map(Post::transfers) {
            if let (_, true) = self.connected.number(matching.lasting_channel(op)) {
                self.link(op, plan, matching);
            }
        }
    }

    fn link(&mut self, opener: OpId, plan: &Plan, matching: &Matching) {
        let this = self.leader(plan[opener].post);
        let Some(partner) = matching.partner(opener) else {
            self.links[this].rendezvous.missing += 1;
            return;
        };
        let that = self.leader(plan[partner].post);
        if this != that {
            self.links[that].parent = this as u32;
            self.links[this].rendezvous.missing += self.links[that].rendezvous.missing;
        }
    }

    fn leader(&mut self, post: PostId) -> usize {
        let mut at = post.index();
        while self.links[at].parent as usize != at {
            let grandparent = self.links[self.links[at].parent as usize].parent;
            self.links[at].parent = grandparent;
            at = grandparent as usize;
        }
        at
    }

    /// `rank` comes to use `comm`.
    #[inline]
    pub fn create(&mut self, comm: CommId, rank: Rank) -> Arrival {
        arrive(&mut self.creations[comm.0 as usize], rank, &mut self.queue)
    }

    /// `rank` comes to connect the channels that `post` opens.
    #[inline]
    pub fn connect(&mut self, post: PostId, rank: Rank) -> Arrival {
        let leader = self.leader(post);
        arrive(&mut self.links[leader].rendezvous, rank, &mut self.queue)
    }

    /// The rank that came to its rendezvous before `rank` did.
    pub fn ahead_of(&self, rank: Rank) -> Option<Rank> {
        self.queue[rank as usize]
    }
}

/// What a host finds at a rendezvous.
pub(super) enum Arrival {
    /// Others have yet to come.
    Early,
    /// It may go on, and so may this rank and all [ahead of](Setup::ahead_of) it.
    Last(Option<Rank>),
}

#[inline]
fn arrive(rendezvous: &mut Rendezvous, rank: Rank, queue: &mut [Option<Rank>]) -> Arrival {
    rendezvous.missing = rendezvous.missing.saturating_sub(1);
    if rendezvous.missing == 0 {
        return Arrival::Last(rendezvous.last.take());
    }
    queue[rank as usize] = rendezvous.last.replace(rank);
    Arrival::Early
}
