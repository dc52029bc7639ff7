//! The rules of execution: what each milestone needs before it can happen.

use p2pfuzz_schedule::Direction;
use p2pfuzz_schedule::plan::{OpId, PostId, StepId, StepKind};

use super::dependencies::{Dependencies, Rendezvous, RendezvousId, StepDependencies};
use super::{Hold, Meeting};
use crate::Matching;
use crate::check::Checker;

/// Something that happens at most once in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Milestone {
    /// The host has come to the post.
    Reached(PostId),
    /// The post's set-up is over.
    SetUp(PostId),
    /// Its stream has come to the post.
    Streamed(PostId),
    /// A stream has got past its step. Only a plan with streams has these.
    Passed(StepId),
    Started(PostId),
    Done(PostId),
    /// Of this post and its rank's earlier ones, all that a `sync` completes are done.
    Drained(PostId),
    /// The round with this index in [`Dependencies::rounds`] has started.
    Round(u32),
    Met(RendezvousId),
    /// What an op with no partner waits for.
    Never,
}

impl Milestone {
    /// The milestone with which `post` comes to a rendezvous.
    pub fn arrival(post: PostId, meeting: Meeting) -> Self {
        if meeting == Meeting::Collective { Self::Started(post) } else { Self::Reached(post) }
    }
}

const MILESTONES_OF_A_POST: usize = 6;

/// Why one milestone needs another. Each edge of the graph has one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Why {
    /// It is an earlier stage of the same thing.
    Stage,
    /// It is earlier on the same rank.
    Held(Hold),
    /// The host waits for it in this `sync stream` or `sync event`.
    HostWaits(StepId),
    /// Another stream waits for it in this `wait_stream` or `wait_event`.
    StreamWaits(StepId),
    /// This op needs its other end.
    Message(OpId),
    /// This post waits in a rendezvous.
    Joins(PostId),
    /// A rendezvous needs this post.
    Member(PostId, Meeting),
    /// This rendezvous lacks a post.
    Lacking(RendezvousId),
}

/// What a profile leaves open.
#[derive(Clone, Copy)]
pub(super) struct Assumptions {
    pub sends_buffered: bool,
    /// The posts that may block do.
    pub posts_block: bool,
    /// Directions are still to be connected.
    pub connecting: bool,
    /// A rank's posts run in order even across communicators.
    pub one_order: bool,
}

impl Assumptions {
    pub fn worst(matching: &Matching) -> Self {
        Self {
            sends_buffered: false,
            posts_block: matching.any_profile(|profile| profile.posts_may_block),
            connecting: matching.any_profile(|profile| profile.lazy_connections),
            one_order: false,
        }
    }
}

/// Is called with each milestone that another needs. It returns false to skip the needs that only arise
/// once that milestone has happened.
pub(super) trait Need: FnMut(Milestone, Why) -> bool {}

impl<F: FnMut(Milestone, Why) -> bool> Need for F {}

/// The graph of a plan's milestones. Its edges are worked out when asked for, and never stored.
#[derive(Clone, Copy)]
pub(super) struct Milestones<'a> {
    pub checker: Checker<'a>,
    pub dependencies: &'a Dependencies,
    assumptions: Assumptions,
    all_posts_block: bool,
}

impl<'a> Milestones<'a> {
    pub fn new(
        checker: Checker<'a>,
        dependencies: &'a Dependencies,
        assumptions: Assumptions,
    ) -> Self {
        let any_returns = checker.matching.any_profile(|profile| !profile.posts_may_block);
        let all_posts_block = assumptions.posts_block && !any_returns;
        Self { checker, dependencies, assumptions, all_posts_block }
    }

    pub fn count(&self) -> usize {
        self.index(Milestone::Never) + 1
    }

    /// A number below [`Milestones::count`] that no other milestone has.
    #[inline]
    pub fn index(&self, milestone: Milestone) -> usize {
        let Dependencies { steps, posts, rounds, rendezvous, .. } = self.dependencies;
        let of_posts = posts.len() * MILESTONES_OF_A_POST;
        match milestone {
            Milestone::Reached(post) => post.index() * MILESTONES_OF_A_POST,
            Milestone::SetUp(post) => post.index() * MILESTONES_OF_A_POST + 1,
            Milestone::Streamed(post) => post.index() * MILESTONES_OF_A_POST + 2,
            Milestone::Started(post) => post.index() * MILESTONES_OF_A_POST + 3,
            Milestone::Done(post) => post.index() * MILESTONES_OF_A_POST + 4,
            Milestone::Drained(post) => post.index() * MILESTONES_OF_A_POST + 5,
            Milestone::Round(round) => of_posts + round as usize,
            Milestone::Met(id) => of_posts + rounds.len() + id.index(),
            Milestone::Passed(step) => of_posts + rounds.len() + rendezvous.len() + step.index(),
            Milestone::Never => of_posts + rounds.len() + rendezvous.len() + steps.len(),
        }
    }

    /// Tells `need` what `milestone` needs.
    #[inline]
    pub fn needs(&self, milestone: Milestone, need: &mut impl Need) {
        match milestone {
            Milestone::Reached(post) => self.reached(post, need),
            Milestone::SetUp(post) => self.set_up(post, need),
            Milestone::Streamed(post) => self.streamed(post, need),
            Milestone::Passed(step) => self.passed(step, need),
            Milestone::Started(post) => self.started(post, need),
            Milestone::Done(post) => self.done(post, need),
            Milestone::Drained(post) => {
                if self
                    .before(post)
                    .is_none_or(|before| need(Milestone::Drained(before), Why::Stage))
                    && self.checker.profile_of(post).sync_completes
                {
                    need(Milestone::Done(post), Why::Stage);
                }
            }
            Milestone::Round(round) => {
                let round = &self.dependencies.rounds[round as usize];
                if need(Milestone::Started(round.post), Why::Stage) {
                    round.after.into_iter().flatten().for_each(|op| self.complete(op, need));
                }
            }
            Milestone::Met(id) => self.met(id, need),
            Milestone::Never => {}
        }
    }

    /// The milestone after which the host has handed `post` over.
    #[inline]
    pub fn posted(&self, post: PostId) -> Milestone {
        let dependencies = &self.dependencies.posts[post.index()];
        let has_set_up = dependencies.creation.is_some() || dependencies.connection.is_some();
        if has_set_up { Milestone::SetUp(post) } else { Milestone::Reached(post) }
    }

    fn reached(&self, post: PostId, need: &mut impl Need) {
        let Checker { plan, matching, .. } = self.checker;
        let Some(before) = self.before(post) else { return };
        if !need(self.posted(before), Why::Held(Hold::SetUp)) {
            return;
        }
        let may_block = self.blocks_host(before) && plan[before].handle.is_some();
        if may_block && !need(Milestone::Done(before), Why::Held(Hold::BlockingPost)) {
            return;
        }
        let blocks = |waited: PostId| {
            self.checker.profile.wait_blocks_host(&plan[waited]) || self.blocks_host(waited)
        };
        self.steps_between(before, post).all(|(step, kind)| match kind {
            StepKind::Wait(waited) if blocks(waited) => {
                need(Milestone::Done(waited), Why::Held(Hold::Wait(step)))
            }
            StepKind::Sync if matching.any_profile(|profile| profile.sync_completes) => {
                need(Milestone::Drained(before), Why::Held(Hold::Sync(step)))
            }
            _ => match self.dependencies.steps.get(step.index()) {
                Some(&StepDependencies { awaited: Some(awaited), holds_host: true, .. }) => {
                    need(Milestone::Passed(awaited), Why::HostWaits(step))
                }
                _ => true,
            },
        });
    }

    #[inline]
    fn blocks_host(&self, post: PostId) -> bool {
        self.assumptions.posts_block && self.checker.profile_of(post).posts_may_block
    }

    fn set_up(&self, post: PostId, need: &mut impl Need) {
        let dependencies = &self.dependencies.posts[post.index()];
        let connection = dependencies.connection.filter(|_| self.assumptions.connecting);
        if need(Milestone::Reached(post), Why::Stage) {
            let mut rendezvous = dependencies.creation.into_iter().chain(connection);
            rendezvous.all(|id| need(Milestone::Met(id), Why::Joins(post)));
        }
    }

    fn passed(&self, step: StepId, need: &mut impl Need) {
        let StepDependencies { previous_on_stream, awaited, holds_host } =
            self.dependencies.steps[step.index()];
        let awaited = awaited.filter(|_| !holds_host);
        if previous_on_stream.is_none_or(|it| need(Milestone::Passed(it), Why::Stage))
            && awaited.is_none_or(|it| need(Milestone::Passed(it), Why::StreamWaits(step)))
            && let StepKind::Wait(waited) = self.checker.plan[step].kind
        {
            need(Milestone::Done(waited), Why::Held(Hold::Wait(step)));
        }
    }

    fn streamed(&self, post: PostId, need: &mut impl Need) {
        if !self.dependencies.steps.is_empty() {
            return self.passed(self.checker.plan[post].step, need);
        }
        // One stream needs no milestone for each step: only the waits since the previous post hold it.
        let Some(before) = self.before(post) else { return };
        if need(Milestone::Streamed(before), Why::Stage) {
            self.steps_between(before, post).all(|(step, kind)| match kind {
                StepKind::Wait(waited) => {
                    need(Milestone::Done(waited), Why::Held(Hold::Wait(step)))
                }
                _ => true,
            });
        }
    }

    fn started(&self, post: PostId, need: &mut impl Need) {
        let profile = self.checker.profile_of(post);
        // If every post blocks the host, all earlier posts are done by the time it gets here.
        if !need(self.posted(post), Why::Held(Hold::SetUp)) || self.all_posts_block {
            return;
        }
        // On a rank with streams, Gloo too follows the stream where it is given a GPU's buffer.
        let Checker { plan, .. } = self.checker;
        let follows_stream = profile.gpu || plan.ranks[plan[post].rank as usize].streams > 1;
        if follows_stream && !need(Milestone::Streamed(post), Why::Stage) {
            return;
        }
        let previous = if self.assumptions.one_order && profile.gpu {
            let mut earlier = std::iter::successors(self.before(post), |&post| self.before(post));
            earlier.find(|&post| self.checker.profile_of(post).gpu)
        } else {
            let distance = self.dependencies.posts[post.index()].previous_on_comm;
            distance.filter(|_| profile.posts_in_order).map(|back| PostId(post.0 - back.get()))
        };
        if let Some(previous) = previous {
            need(Milestone::Done(previous), Why::Held(Hold::Order));
        }
    }

    fn done(&self, post: PostId, need: &mut impl Need) {
        if !need(Milestone::Started(post), Why::Stage) {
            return;
        }
        if let Some(id) = self.dependencies.posts[post.index()].collective {
            need(Milestone::Met(id), Why::Joins(post));
        }
        self.checker.plan[post].transfers().iter().for_each(|op| self.complete(op, need));
    }

    /// What an op of a post that has started needs to complete.
    #[inline]
    fn complete(&self, op: OpId, need: &mut impl Need) {
        let Checker { plan, matching, .. } = self.checker;
        let start = self.dependencies.starts[op.index()];
        if matches!(start, Milestone::Round(_)) && !need(start, Why::Stage) {
            return;
        }
        if !(self.assumptions.sends_buffered && plan[op].direction == Direction::Send) {
            let other_end =
                matching.partner(op).map(|partner| self.dependencies.starts[partner.index()]);
            need(other_end.unwrap_or(Milestone::Never), Why::Message(op));
        }
    }

    fn met(&self, id: RendezvousId, need: &mut impl Need) {
        let Rendezvous { meeting, ref posts, is_complete } =
            self.dependencies.rendezvous[id.index()];
        if !is_complete {
            need(Milestone::Never, Why::Lacking(id));
            return;
        }
        for &post in posts {
            need(Milestone::arrival(post, meeting), Why::Member(post, meeting));
        }
    }

    /// The previous post of the same rank.
    #[inline]
    fn before(&self, post: PostId) -> Option<PostId> {
        let plan = self.checker.plan;
        let before = PostId(post.0.checked_sub(1)?);
        (plan[before].rank == plan[post].rank).then_some(before)
    }

    fn steps_between(&self, a: PostId, b: PostId) -> impl Iterator<Item = (StepId, StepKind)> {
        let plan = self.checker.plan;
        (plan[a].step.0 + 1..plan[b].step.0).map(StepId).map(|step| (step, plan[step].kind))
    }
}
