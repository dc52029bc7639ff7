//! What each post and op depends on, worked out once for a plan.

use std::num::NonZeroU32;

use p2pfuzz_schedule::plan::{Effect, OpId, Post, PostId, Signal, StepId, StreamId};
use p2pfuzz_schedule::{Direction, Plan};
use smallvec::SmallVec;

use super::Meeting;
use super::milestones::Milestone;
use crate::check::Checker;

/// Names a [`Rendezvous`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RendezvousId(NonZeroU32);

impl RendezvousId {
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Some posts that all wait until the last of them has arrived.
pub(super) struct Rendezvous {
    pub meeting: Meeting,
    /// By rank.
    pub posts: SmallVec<[PostId; 4]>,
    /// Whether every rank that it needs has a post in it.
    pub is_complete: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct PostDependencies {
    /// How many posts back its rank's previous one on the same communicator is.
    pub previous_on_comm: Option<NonZeroU32>,
    pub creation: Option<RendezvousId>,
    pub connection: Option<RendezvousId>,
    pub collective: Option<RendezvousId>,
}

/// A batch's k-th send to one peer and k-th receive from it, for k > 1.
pub(super) struct Round {
    pub post: PostId,
    /// The send and the receive of the round before.
    pub after: [Option<OpId>; 2],
}

/// The earlier steps that a step comes after, besides those of the host.
#[derive(Clone, Copy, Default)]
pub(super) struct StepDependencies {
    pub previous_on_stream: Option<StepId>,
    /// The last step of the event or the stream that it waits for.
    pub awaited: Option<StepId>,
    /// Whether the host waits for that, rather than its stream.
    pub holds_host: bool,
}

pub(super) struct Dependencies {
    /// By step. Empty in a plan without streams.
    pub steps: Vec<StepDependencies>,
    /// By post.
    pub posts: Vec<PostDependencies>,
    /// By op: the milestone with which it starts.
    pub starts: Vec<Milestone>,
    pub rendezvous: Vec<Rendezvous>,
    pub rounds: Vec<Round>,
}

impl Dependencies {
    pub fn new(checker: Checker<'_>) -> Self {
        let Checker { plan, matching, .. } = checker;
        let mut dependencies = Self {
            steps: if plan.has_streams() { step_dependencies(plan) } else { Vec::new() },
            posts: vec![PostDependencies::default(); plan.posts.len()],
            starts: Vec::with_capacity(plan.ops.len()),
            rendezvous: Vec::new(),
            rounds: Vec::new(),
        };
        for post in plan.post_ids() {
            dependencies.starts.extend(plan[post].ops.iter().map(|_| Milestone::Started(post)));
        }
        dependencies.add_collectives(checker);
        dependencies.add_communicators(checker);
        if matching.any_profile(|profile| profile.lazy_connections) {
            dependencies.add_connections(checker);
        }
        if matching.any_profile(|profile| profile.batch_rounds) {
            dependencies.add_rounds(checker);
        }
        dependencies
    }

    fn new_rendezvous(&mut self, meeting: Meeting) -> RendezvousId {
        let id = RendezvousId(NonZeroU32::MIN.saturating_add(self.rendezvous.len() as u32));
        self.rendezvous.push(Rendezvous { meeting, posts: SmallVec::new(), is_complete: true });
        id
    }

    fn add_collectives(&mut self, Checker { plan, matching, .. }: Checker<'_>) {
        for group in plan.world.group_ids() {
            for posts in matching.collectives(group) {
                let id = self.new_rendezvous(Meeting::Collective);
                let rendezvous = &mut self.rendezvous[id.index()];
                rendezvous.posts.extend_from_slice(posts);
                rendezvous.is_complete = posts.len() == plan.world.size(group) as usize;
                posts.iter().for_each(|post| self.posts[post.index()].collective = Some(id));
            }
        }
    }

    fn add_communicators(&mut self, Checker { plan, profile, matching }: Checker<'_>) {
        let mut latest: Vec<Option<PostId>> = vec![None; matching.comm_count()];
        let mut creations = vec![None; matching.comm_count()];
        for rank in &plan.ranks {
            for post in rank.posts {
                let comm = matching.comm(post);
                let previous = latest[comm.0 as usize].replace(post);
                if let Some(previous) = previous.filter(|&post| post >= rank.posts.start()) {
                    self.posts[post.index()].previous_on_comm =
                        NonZeroU32::new(post.0 - previous.0);
                } else if profile.for_post(&plan[post]).lazy_communicators {
                    let id = *creations[comm.0 as usize]
                        .get_or_insert_with(|| self.new_rendezvous(Meeting::Creation));
                    let members = match matching.pair_of(comm) {
                        Some([low, high]) => 1 + u32::from(low != high),
                        None => plan.world.size(matching.group_of(comm)),
                    };
                    let rendezvous = &mut self.rendezvous[id.index()];
                    rendezvous.posts.push(post);
                    rendezvous.is_complete = rendezvous.posts.len() == members as usize;
                    self.posts[post.index()].creation = Some(id);
                }
            }
        }
    }

    fn add_connections(&mut self, Checker { plan, profile, matching }: Checker<'_>) {
        let mut links = Links(plan.post_ids().iter().collect());
        let mut opened = vec![false; matching.channels().len()];
        let mut openers = Vec::with_capacity(2 * opened.len());
        let lazy = plan.posts.iter().filter(|post| profile.for_post(post).lazy_connections);
        for op in lazy.flat_map(Post::transfers) {
            if !std::mem::replace(&mut opened[matching.channel_index(op)], true) {
                let partner = matching.partner(op);
                openers.push((plan[op].post, partner.is_some()));
                if let Some(partner) = partner {
                    openers.push((plan[partner].post, true));
                    links.join(plan[op].post, plan[partner].post);
                }
            }
        }
        openers.sort_unstable();
        for (post, has_other_end) in openers {
            // The leader is the lowest of the linked posts, so this loop has already seen it.
            let known = self.posts[links.leader(post).index()].connection;
            let id = known.unwrap_or_else(|| self.new_rendezvous(Meeting::Connection));
            let rendezvous = &mut self.rendezvous[id.index()];
            rendezvous.is_complete &= has_other_end;
            if self.posts[post.index()].connection.replace(id).is_none() {
                rendezvous.posts.push(post);
            }
        }
    }

    fn add_rounds(&mut self, Checker { plan, profile, .. }: Checker<'_>) {
        let mut ops = Vec::new();
        let has_rounds =
            |post: &Post| post.transfers().len() > 1 && profile.for_post(post).batch_rounds;
        for post in plan.post_ids().iter().filter(|&post| has_rounds(&plan[post])) {
            ops.clear();
            ops.extend(plan[post].ops.iter().map(|op| (plan[op].peer, plan[op].direction, op)));
            ops.sort_unstable();
            for with_peer in ops.chunk_by(|a, b| a.0 == b.0) {
                let sends = with_peer.partition_point(|op| op.1 == Direction::Send);
                let (sends, receives) = with_peer.split_at(sends);
                let round = |k: usize| [sends, receives].map(|ops| ops.get(k).map(|op| op.2));
                for k in 1..sends.len().max(receives.len()) {
                    for op in round(k).into_iter().flatten() {
                        self.starts[op.index()] = Milestone::Round(self.rounds.len() as u32);
                    }
                    self.rounds.push(Round { post, after: round(k - 1) });
                }
            }
        }
    }
}

fn step_dependencies(plan: &Plan) -> Vec<StepDependencies> {
    let mut steps = Vec::with_capacity(plan.steps.len());
    for rank in &plan.ranks {
        let mut latest = vec![None; rank.streams.into()];
        for id in rank.steps {
            let mut step = StepDependencies::default();
            plan.effects(id, |effect| {
                let Effect::Waits { waiter, signal } = effect else { return };
                step.holds_host = waiter == StreamId::HOST;
                step.awaited = match signal {
                    Signal::Event(event) => plan[event].step,
                    Signal::Stream(stream) => latest[stream.index()],
                    Signal::Post(_) | Signal::Device | Signal::Everything => None,
                };
            });
            step.previous_on_stream = latest[plan[id].stream.index()].replace(id);
            steps.push(step);
        }
    }
    steps
}

/// A union-find forest: by post, a lower post that it is linked to, or itself.
struct Links(Vec<PostId>);

impl Links {
    fn leader(&mut self, mut post: PostId) -> PostId {
        while self.0[post.index()] != post {
            self.0[post.index()] = self.0[self.0[post.index()].index()];
            post = self.0[post.index()];
        }
        post
    }

    fn join(&mut self, a: PostId, b: PostId) {
        let (a, b) = (self.leader(a), self.leader(b));
        self.0[a.max(b).index()] = a.min(b);
    }
}
