//! Which send meets which receive, and which collectives meet each other.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind};
use p2pfuzz_schedule::{Direction, GroupId, Plan, Rank};
use rustc_hash::FxHashMap;

use crate::Profile;

/// A communicator. A group's own has the group's number; two-rank ones follow those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommId(pub u32);

/// The messages that keep their order among themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    /// The communicator.
    pub comm: CommId,
    /// The sender's global rank.
    pub source: Rank,
    /// The receiver's global rank.
    pub destination: Rank,
    /// The tag where tags select, or else 0.
    pub tag: u32,
}

/// A channel, named so that all the plans of a launch agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LastingChannel {
    /// The group, and whether it is on one of the group's two-rank communicators.
    comm: u64,
    /// The source and the destination.
    ranks: u64,
    tag: u32,
}

/// The pairing of a plan's ops under one profile. The text fixes it; timing can't change it.
#[derive(Clone, Debug, Default)]
pub struct Matching {
    /// None until a plan is matched.
    profile: Option<Profile>,
    /// By post.
    comms: Vec<CommId>,
    /// By op.
    partners: Vec<Option<OpId>>,
    /// By op: an index into `channels`.
    channel_indices: Vec<u32>,
    channels: Vec<Channel>,
    groups: u32,
    /// The group and the ascending ranks of each two-rank communicator.
    pairs: Vec<(GroupId, [Rank; 2])>,
    /// By group, then by k: the posts that are their rank's k-th collective or barrier there.
    collectives: Vec<Vec<Vec<PostId>>>,
    scratch: Scratch,
}

#[derive(Clone, Debug, Default)]
struct Scratch {
    pair_comms: FxHashMap<(GroupId, [Rank; 2]), CommId>,
    channel_indices: FxHashMap<Channel, u32>,
    /// By channel: the first and last op that has no partner yet. All are of one direction.
    unmatched: Vec<Option<(OpId, OpId)>>,
    /// By op: the one after it in its channel's unmatched list.
    next_unmatched: Vec<OpId>,
    /// By group: the rank that last posted a collective there, and how many it has posted.
    collectives_posted: Vec<(Rank, usize)>,
}

impl Matching {
    /// Matches `plan`.
    pub fn new(plan: &Plan, profile: &Profile) -> Self {
        let mut matching = Self::default();
        matching.rematch(plan, profile);
        matching
    }

    /// Matches another plan without allocating anew.
    pub fn rematch(&mut self, plan: &Plan, profile: &Profile) {
        self.reset(plan);
        self.profile = Some(profile.clone());
        for id in plan.post_ids() {
            let post = &plan[id];
            let comm = match post.kind {
                PostKind::Single if profile.pair_communicators => {
                    self.pair_comm(post.group, post.rank, plan[post.ops.start()].peer)
                }
                _ => CommId(post.group.0),
            };
            self.comms.push(comm);
            if post.ops.is_empty() {
                self.meet(id, post.group, post.rank);
            }
            for op in post.ops {
                self.pair(plan, profile, comm, op);
            }
        }
    }

    fn reset(&mut self, plan: &Plan) {
        self.comms.clear();
        self.partners.clear();
        self.channel_indices.clear();
        self.channels.clear();
        self.pairs.clear();
        self.groups = plan.world.groups.len() as u32 + 1;
        self.collectives.resize_with(self.groups as usize, Vec::new);
        self.collectives.iter_mut().for_each(Vec::clear);
        self.scratch.pair_comms.clear();
        self.scratch.channel_indices.clear();
        self.scratch.unmatched.clear();
        self.scratch.next_unmatched.clear();
        self.scratch.collectives_posted.clear();
        self.scratch.collectives_posted.resize(self.groups as usize, (0, 0));
    }

    fn pair_comm(&mut self, group: GroupId, rank: Rank, peer: Rank) -> CommId {
        let pair = (group, [rank.min(peer), rank.max(peer)]);
        *self.scratch.pair_comms.entry(pair).or_insert_with(|| {
            self.pairs.push(pair);
            CommId(self.groups + self.pairs.len() as u32 - 1)
        })
    }

    fn meet(&mut self, post: PostId, group: GroupId, rank: Rank) {
        let (poster, posted) = &mut self.scratch.collectives_posted[group.0 as usize];
        if *poster != rank {
            (*poster, *posted) = (rank, 0);
        }
        let meetings = &mut self.collectives[group.0 as usize];
        if meetings.len() == *posted {
            meetings.push(Vec::new());
        }
        meetings[*posted].push(post);
        *posted += 1;
    }

    fn pair(&mut self, plan: &Plan, profile: &Profile, comm: CommId, id: OpId) {
        let op = &plan[id];
        let (source, destination) = match op.direction {
            Direction::Send => (op.rank, op.peer),
            Direction::Recv => (op.peer, op.rank),
        };
        let tag = if profile.tags_select { op.tag } else { 0 };
        let channel = Channel { comm, source, destination, tag };
        let Scratch { channel_indices, unmatched, next_unmatched, .. } = &mut self.scratch;
        let index = *channel_indices.entry(channel).or_insert_with(|| {
            self.channels.push(channel);
            unmatched.push(None);
            unmatched.len() as u32 - 1
        });
        self.channel_indices.push(index);
        self.partners.push(None);
        next_unmatched.push(id);
        let list = &mut unmatched[index as usize];
        *list = match *list {
            None => Some((id, id)),
            Some((first, last)) if plan[first].direction == op.direction => {
                next_unmatched[last.index()] = id;
                Some((first, id))
            }
            Some((first, last)) => {
                self.partners[first.index()] = Some(id);
                self.partners[id.index()] = Some(first);
                (first != last).then(|| (next_unmatched[first.index()], last))
            }
        };
    }

    /// The other end of `op`'s message.
    pub fn partner(&self, op: OpId) -> Option<OpId> {
        self.partners[op.index()]
    }

    /// The communicator that `post` runs on.
    pub fn comm(&self, post: PostId) -> CommId {
        self.comms[post.index()]
    }

    /// How many communicators there are, used or not.
    pub fn comm_count(&self) -> usize {
        self.groups as usize + self.pairs.len()
    }

    /// The group that `comm` belongs to.
    pub fn group_of(&self, comm: CommId) -> GroupId {
        self.pair_entry(comm).map_or(GroupId(comm.0), |&(group, _)| group)
    }

    /// The ascending ranks of a two-rank communicator; equal for an unbatched op to self.
    pub fn pair_of(&self, comm: CommId) -> Option<[Rank; 2]> {
        self.pair_entry(comm).map(|&(_, ranks)| ranks)
    }

    fn pair_entry(&self, comm: CommId) -> Option<&(GroupId, [Rank; 2])> {
        Some(&self.pairs[comm.0.checked_sub(self.groups)? as usize])
    }

    /// Every channel that some op is on.
    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    pub(crate) fn lasting(&self, channel: &Channel) -> LastingChannel {
        let Channel { comm, source, destination, tag } = *channel;
        let comm = u64::from(self.group_of(comm).0) << 1 | u64::from(self.pair_of(comm).is_some());
        LastingChannel { comm, ranks: u64::from(source) << 32 | u64::from(destination), tag }
    }

    /// The profile that the plan was matched under.
    pub(crate) fn profile(&self) -> &Profile {
        self.profile.as_ref().expect("a plan has been matched")
    }

    /// Where in [`Matching::channels`] the channel of `op` is.
    pub fn channel_index(&self, op: OpId) -> usize {
        self.channel_indices[op.index()] as usize
    }

    /// Each collective or barrier of `group` in turn, as the posts that meet in it, by rank.
    /// It has fewer posts than the group has members if some never get there.
    pub fn collectives(&self, group: GroupId) -> &[Vec<PostId>] {
        &self.collectives[group.0 as usize]
    }
}
