//! Which send meets which receive, and which collectives meet each other.

use p2pfuzz_schedule::plan::{CollectiveCall, Op, OpId, PostId, PostKind};
use p2pfuzz_schedule::{Direction, GroupId, Plan, ProfileName, Rank};

use crate::numbering::{Key, Numbering};
use crate::{Profile, refill};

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
    /// The tag where tags select, or else 0. Collectives use the highest.
    pub tag: u32,
}

const COLLECTIVE_TAG: u32 = u32::MAX;

impl Channel {
    #[inline]
    fn of(op: &Op, comm: CommId, tag: u32) -> Self {
        let (source, destination) = match op.direction {
            Direction::Send => (op.rank, op.peer),
            Direction::Recv => (op.peer, op.rank),
        };
        Self { comm, source, destination, tag }
    }
}

impl Key for Channel {
    #[inline]
    fn fields(self) -> [(u32, u32); 4] {
        [(self.tag, 2), (self.comm.0, 4), (self.source, 3), (self.destination, 3)]
    }
}

/// A communicator, under a key that is the same in every plan of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LastingComm {
    pub group: GroupId,
    /// The ascending ranks of a two-rank communicator.
    pub pair: Option<[Rank; 2]>,
}

impl Key for LastingComm {
    #[inline]
    fn fields(self) -> [(u32, u32); 4] {
        let [low, high] = self.pair.unwrap_or_default();
        [(self.group.0, 5), (self.pair.is_some().into(), 1), (low, 3), (high, 3)]
    }
}

/// A channel, under a key that is the same in every plan of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LastingChannel(Channel);

impl Key for LastingChannel {
    #[inline]
    fn fields(self) -> [(u32, u32); 4] {
        self.0.fields()
    }
}

/// The pairing of a plan's ops under one profile. The text fixes it; timing can't change it.
#[derive(Clone, Debug, Default)]
pub struct Matching {
    /// None until a plan is matched.
    profile: Option<Profile>,
    /// The profiles that groups with posts name.
    group_profiles: Vec<ProfileName>,
    /// By post.
    comms: Vec<CommId>,
    /// By op.
    partners: Vec<Option<OpId>>,
    /// By op: an index into `channels`.
    channel_indices: Vec<u32>,
    channels: Numbering<Channel>,
    groups: u32,
    /// The two-rank communicators.
    pairs: Numbering<LastingComm>,
    /// By group, then by k: the posts that are their rank's k-th collective or barrier there.
    collectives: Vec<Vec<Vec<PostId>>>,
    scratch: Scratch,
}

#[derive(Clone, Debug, Default)]
struct Scratch {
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
        for (post, id) in plan.posts.iter().zip(plan.post_ids()) {
            let mut comm = CommId(post.group.0);
            if let Some(name) = post.profile.filter(|it| !self.group_profiles.contains(it)) {
                self.group_profiles.push(name);
            }
            let profile = profile.for_post(post);
            if post.is_collective() {
                self.meet(id, post.group, post.rank);
            } else if post.kind == PostKind::Single && profile.pair_communicators {
                let peer = plan[post.ops.start()].peer;
                let pair = Some([post.rank.min(peer), post.rank.max(peer)]);
                comm.0 = self.groups + self.pairs.number(LastingComm { group: post.group, pair }).0;
            }
            self.comms.push(comm);
            match plan.collective(id) {
                Some(call) => self.pair_collective(plan, call),
                None => post.ops.iter().for_each(|op| self.pair(plan, profile, comm, op)),
            }
        }
    }

    fn reset(&mut self, plan: &Plan) {
        self.comms.clear();
        self.group_profiles.clear();
        refill(&mut self.partners, plan.ops.len(), None);
        self.channel_indices.resize(plan.ops.len(), 0);
        self.channels.clear();
        self.pairs.clear();
        self.groups = plan.world.groups.len() as u32 + 1;
        self.collectives.resize_with(self.groups as usize, Vec::new);
        self.collectives.iter_mut().for_each(Vec::clear);
        self.scratch.unmatched.clear();
        self.scratch.next_unmatched.resize(plan.ops.len(), OpId(0));
        refill(&mut self.scratch.collectives_posted, self.groups as usize, (0, 0));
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

    /// Pairs the messages of `call`, which has just been met, with those of the lower ranks and
    /// with its own.
    fn pair_collective(&mut self, plan: &Plan, call: &CollectiveCall) {
        let post = &plan[call.post];
        let posted = self.scratch.collectives_posted[post.group.0 as usize].1;
        let meeting = &self.collectives[post.group.0 as usize][posted - 1];
        for id in post.ops {
            let op = &plan[id];
            let channel = Channel::of(op, CommId(post.group.0), COLLECTIVE_TAG);
            let (index, is_new) = self.channels.number(channel);
            self.channel_indices[id.index()] = index;
            self.scratch.unmatched.extend(is_new.then_some(None));
            if let Some(partner) = other_end(plan, meeting, call, op) {
                self.partners[id.index()] = Some(partner);
                self.partners[partner.index()] = Some(id);
            }
        }
    }

    #[inline]
    fn pair(&mut self, plan: &Plan, profile: &Profile, comm: CommId, id: OpId) {
        let op = &plan[id];
        let tag = if profile.tags_select { op.tag } else { 0 };
        let channel = Channel::of(op, comm, tag);
        let Scratch { unmatched, next_unmatched, .. } = &mut self.scratch;
        let (index, is_new) = self.channels.number(channel);
        self.channel_indices[id.index()] = index;
        if is_new {
            return unmatched.push(Some((id, id)));
        }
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
    #[inline]
    pub fn partner(&self, op: OpId) -> Option<OpId> {
        self.partners[op.index()]
    }

    /// The communicator that `post` runs on.
    #[inline]
    pub fn comm(&self, post: PostId) -> CommId {
        self.comms[post.index()]
    }

    /// How many communicators there are, used or not.
    pub fn comm_count(&self) -> usize {
        self.groups as usize + self.pairs.keys().len()
    }

    /// The group that `comm` belongs to.
    pub fn group_of(&self, comm: CommId) -> GroupId {
        self.lasting_comm(comm).group
    }

    /// The ascending ranks of a two-rank communicator; equal for an unbatched op to self.
    pub fn pair_of(&self, comm: CommId) -> Option<[Rank; 2]> {
        self.lasting_comm(comm).pair
    }

    pub(crate) fn lasting_comm(&self, comm: CommId) -> LastingComm {
        match comm.0.checked_sub(self.groups) {
            Some(pair) => self.pairs.keys()[pair as usize],
            None => LastingComm { group: GroupId(comm.0), pair: None },
        }
    }

    /// Every channel that some op is on.
    #[inline]
    pub fn channels(&self) -> &[Channel] {
        self.channels.keys()
    }

    /// The channel's ranks identify a two-rank communicator, so its key only says whether it is one.
    #[inline]
    pub(crate) fn lasting_channel(&self, op: OpId) -> LastingChannel {
        let channel = self.channels()[self.channel_index(op)];
        let LastingComm { group, pair } = self.lasting_comm(channel.comm);
        LastingChannel(Channel { comm: CommId(2 * group.0 + u32::from(pair.is_some())), ..channel })
    }

    /// The profile that the plan was matched under.
    pub(crate) fn profile(&self) -> &Profile {
        self.profile.as_ref().expect("a plan has been matched")
    }

    /// Whether `rule` holds for that profile, or for that of some group.
    #[inline]
    pub(crate) fn any_profile(&self, rule: impl Fn(&Profile) -> bool) -> bool {
        rule(self.profile()) || self.group_profiles.iter().any(|&it| rule(Profile::of_group(it)))
    }

    /// Where in [`Matching::channels`] the channel of `op` is.
    #[inline]
    pub fn channel_index(&self, op: OpId) -> usize {
        self.channel_indices[op.index()] as usize
    }

    /// Each collective or barrier of `group` in turn, as the posts that meet in it, by rank.
    /// It has fewer posts than the group has members if some never get there.
    pub fn collectives(&self, group: GroupId) -> &[Vec<PostId>] {
        &self.collectives[group.0 as usize]
    }
}

/// The other end of `op`, a message of `call`, among the posts of `meeting`.
fn other_end(plan: &Plan, meeting: &[PostId], call: &CollectiveCall, op: &Op) -> Option<OpId> {
    let peer = meeting.binary_search_by_key(&op.peer, |&post| plan[post].rank).ok()?;
    let other = plan.collective(meeting[peer]).filter(|other| other.kind == call.kind)?;
    let messages = plan[other.post].ops;
    let wanted = (op.direction.opposite(), op.rank);
    let ops = &plan.ops[messages.indices()];
    let index = ops.binary_search_by_key(&wanted, |other| (other.direction, other.peer)).ok()?;
    Some(OpId(messages.start().0 + index as u32))
}
