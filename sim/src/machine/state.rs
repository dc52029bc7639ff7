//! How far each rank, post and op of a run has got.

use p2pfuzz_schedule::plan::{OpId, PostId, StepId, StepKind, StreamId};
use p2pfuzz_schedule::{Plan, Rank, Stop};

use super::holds::Holds;
use super::scheduler::{Scheduler, Task};
use super::setup::Setup;
use super::streams::StreamState;
use crate::Matching;
use crate::fault::{Effect, Effects, Facts};
use crate::refill;

/// How far a host has got with the post at its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Posting {
    Creating,
    Connecting,
    Handing,
    /// The library keeps the host until the post is done.
    Blocking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// The rank can't go on until something changes.
    None,
    /// It has a turn or is about to, and nothing has changed since it began.
    Running,
    /// Something has changed, which a turn that is scheduled or under way will see.
    Due,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RankState {
    /// The step that the host is at.
    pub host: StepId,
    /// Where in [`State::streams`] its own begin.
    first_stream: usize,
    /// The first step that the host hasn't given its streams.
    pub issued: StepId,
    pub posting: Posting,
    /// The host sleeps, or waits at a rendezvous.
    pub paused: bool,
    /// The host has slept since it last posted.
    pub lagging: bool,
    pub turn: Turn,
    pub dead: bool,
    pub unfinished_posts: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PostState {
    /// What keeps it from starting: the stream, and the communicator's previous post.
    pub blockers: u8,
    /// Its messages that aren't done, and one more while a collective lacks a member.
    pub unfinished: u32,
    /// The post that runs after it on its communicator.
    pub successor: Option<PostId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OpState {
    /// What keeps it from starting: its post, and each op that holds it back.
    pub blockers: u32,
    pub done: bool,
    /// What its message suffers.
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Startable {
    /// It has no blocker left.
    Post(PostId),
    /// It loses one blocker.
    Op(OpId),
}

/// The members of a group that have started each of its collectives.
#[derive(Clone, Debug, Default)]
pub(super) struct Meetings {
    /// By post: the place of its collective among the group's, and in `started`.
    pub of_post: Vec<(u32, u32)>,
    pub started: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub ranks: Vec<RankState>,
    streams: Vec<StreamState>,
    /// By step: whether a fault lets its stream pass it. Empty if no fault does.
    skipped: Vec<bool>,
    pub posts: Vec<PostState>,
    pub ops: Vec<OpState>,
    pub holds: Holds,
    /// Empty between tasks.
    pub startable: Vec<Startable>,
    pub meetings: Meetings,
    pub setup: Setup,
    pub scheduler: Scheduler,
    /// The ranks that have died, in order.
    pub stops: Vec<Stop>,
    /// By communicator: its latest post.
    latest: Vec<Option<PostId>>,
}

impl State {
    /// Puts every rank at the start of `plan`.
    pub fn reset(&mut self, plan: &Plan, matching: &Matching) {
        self.ranks.clear();
        self.streams.clear();
        self.skipped.clear();
        self.ranks.extend(plan.ranks.iter().map(|rank| RankState {
            host: rank.steps.start(),
            first_stream: {
                let first = self.streams.len();
                self.streams
                    .resize(first + usize::from(rank.streams), StreamState::at(rank.steps.start()));
                first
            },
            issued: rank.steps.start(),
            posting: Posting::Creating,
            paused: false,
            lagging: false,
            turn: Turn::Due,
            dead: false,
            unfinished_posts: 0,
        }));
        self.scheduler.reset();
        (0..plan.world.ranks).for_each(|rank| self.scheduler.add(Task::Turn(rank)));
        let fresh = OpState { blockers: 1, done: false, effects: Effects::default() };
        refill(&mut self.ops, plan.ops.len(), fresh);
        self.reset_posts(plan, matching);
        self.reset_meetings(plan, matching);
        self.setup.prepare(plan, matching);
        self.stops.clear();
    }

    fn reset_posts(&mut self, plan: &Plan, matching: &Matching) {
        self.posts.clear();
        self.posts.extend(plan.post_ids().iter().map(|post| PostState {
            blockers: 1,
            unfinished: plan[post].ops.len() as u32 + u32::from(plan[post].is_collective()),
            successor: None,
        }));
        if matching.profile().posts_in_order {
            refill(&mut self.latest, matching.comm_count(), None);
            for post in plan.post_ids() {
                let latest = self.latest[matching.comm(post).0 as usize].replace(post);
                if let Some(previous) = latest.filter(|&other| plan[other].rank == plan[post].rank)
                {
                    self.posts[previous.index()].successor = Some(post);
                    self.posts[post.index()].blockers += 1;
                }
            }
        }
    }

    fn reset_meetings(&mut self, plan: &Plan, matching: &Matching) {
        let Meetings { of_post, started } = &mut self.meetings;
        started.clear();
        for group in plan.world.group_ids() {
            for (posts, k) in matching.collectives(group).iter().zip(0..) {
                of_post.resize(plan.posts.len(), (0, 0));
                posts.iter().for_each(|post| of_post[post.index()] = (k, started.len() as u32));
                started.push(0);
            }
        }
    }

    pub fn inject(&mut self, message: &Facts, effect: Effect) {
        self.ops[message.send.index()].effects.insert(effect);
        self.ops[message.recv.index()].effects.insert(effect);
    }

    /// Finds the waits that lead up to a post which skips them, once the faults have been injected.
    pub fn skip_waits(&mut self, plan: &Plan) {
        refill(&mut self.skipped, plan.steps.len(), false);
        for rank in &plan.ranks {
            // By stream: whether its next post skips them.
            let mut skips = vec![false; rank.streams.into()];
            for step in rank.steps.iter().rev() {
                let skips = &mut skips[plan[step].stream.index()];
                if let StepKind::Post(post) = plan[step].kind {
                    let ops = &self.ops[plan[post].ops.indices()];
                    *skips = ops.iter().any(|op| op.effects.has(Effect::SkipWait));
                }
                self.skipped[step.index()] = *skips;
            }
        }
    }

    /// Orders the ops within each batch, once the faults have been injected.
    pub fn hold_back(&mut self, plan: &Plan, matching: &Matching, any_faulty: bool) {
        self.holds.clear();
        let rounds = matching.profile().batch_rounds;
        if !rounds && !any_faulty {
            return;
        }
        for post in plan.posts.iter().filter(|post| post.ops.len() > 1) {
            if rounds && !post.is_collective() {
                self.holds.add_rounds(post, plan);
            }
            if any_faulty {
                self.holds.add_serial(post, plan, |op| self.ops[op.index()].effects);
            }
        }
        self.holds.all.iter().for_each(|hold| self.ops[hold.held.index()].blockers += 1);
    }

    #[inline]
    pub fn stream(&mut self, rank: Rank, stream: StreamId) -> &mut StreamState {
        &mut self.streams[self.ranks[rank as usize].first_stream + stream.index()]
    }

    /// Whether `stream` has run all its steps before `step`.
    #[inline]
    pub fn has_reached(&self, rank: Rank, stream: StreamId, step: StepId) -> bool {
        self.streams[self.ranks[rank as usize].first_stream + stream.index()].step >= step
    }

    pub fn skips(&self, step: StepId) -> bool {
        self.skipped.get(step.index()) == Some(&true)
    }

    #[inline]
    pub fn is_done(&self, post: PostId) -> bool {
        self.posts[post.index()].unfinished == 0
    }

    #[inline]
    pub fn has_started(&self, op: OpId) -> bool {
        self.ops[op.index()].blockers == 0
    }
}
