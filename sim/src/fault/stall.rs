//! Whether receives that block the rest of their batch bring a plan to a halt.
//!
//! The worst case is that every post blocks, so each rank is one sequence of ops and needs no more
//! than a cursor. That is many times cheaper than the [machine](crate::machine), and `check` runs it
//! on whole training steps.

use p2pfuzz_schedule::plan::{OpId, Post, PostId};
use p2pfuzz_schedule::{GroupId, Plan, Rank};

use crate::{CommId, Matching};

#[derive(Clone, Copy)]
struct Cursor {
    post: PostId,
    /// The first op that hasn't started, and the first that isn't known to be complete.
    started: OpId,
    complete: OpId,
    /// It has joined the collective that its post is.
    has_joined: bool,
    /// It waits for the rest of a group.
    is_held: bool,
    is_queued: bool,
}

#[derive(Clone, Copy)]
struct Group {
    is_created: bool,
    arrivals: u32,
}

struct Stall<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    blocks: &'a [bool],
    cursors: Vec<Cursor>,
    groups: Vec<Group>,
    queue: Vec<Rank>,
}

/// The ops that block for ever, of those that `blocks` says hold back the rest of their batch.
pub(super) fn stalled(plan: &Plan, matching: &Matching, blocks: &[bool]) -> Vec<OpId> {
    let cursor = |post: PostId| {
        let op = plan.posts.get(post.index()).map_or(plan.op_ids().end(), |post| post.ops.start());
        Cursor {
            post,
            started: op,
            complete: op,
            has_joined: false,
            is_held: false,
            is_queued: true,
        }
    };
    let group = Group { is_created: !matching.profile().lazy_communicators, arrivals: 0 };
    let mut stall = Stall {
        plan,
        matching,
        blocks,
        cursors: plan.ranks.iter().map(|rank| cursor(rank.posts.start())).collect(),
        groups: vec![group; plan.world.groups.len() + 1],
        queue: (0..plan.world.ranks).collect(),
    };
    while let Some(rank) = stall.queue.pop() {
        stall.cursors[rank as usize].is_queued = false;
        stall.advance(rank);
    }
    let unfinished = stall.cursors.iter().filter(|cursor| cursor.complete < cursor.started);
    unfinished
        .map(|cursor| OpId(cursor.started.0 - 1))
        .filter(|&op| stall.is_blocking(op))
        .collect()
}

impl Stall<'_> {
    fn advance(&mut self, rank: Rank) {
        let end = self.plan.ranks[rank as usize].posts.end();
        while let Cursor { post: id, is_held: false, has_joined, .. } = self.cursors[rank as usize]
            && id < end
        {
            let post = &self.plan[id];
            // A two-rank communicator needs only the ranks that its message needs anyway.
            let is_shared = self.matching.comm(id) == CommId(post.group.0);
            if is_shared && !self.groups[post.group.0 as usize].is_created {
                self.arrive(rank, post.group);
            } else if post.is_collective() && !has_joined {
                self.cursors[rank as usize].has_joined = true;
                self.arrive(rank, post.group);
            } else if self.work_through(rank, post) {
                let cursor = &mut self.cursors[rank as usize];
                (cursor.post, cursor.has_joined) = (PostId(id.0 + 1), false);
            } else {
                return;
            }
        }
    }

    fn arrive(&mut self, rank: Rank, id: GroupId) {
        self.cursors[rank as usize].is_held = true;
        let group = &mut self.groups[id.0 as usize];
        group.arrivals += 1;
        if group.arrivals == self.plan.world.size(id) {
            *group = Group { is_created: true, arrivals: 0 };
            for member in self.plan.world.members(id) {
                self.cursors[member as usize].is_held = false;
                self.wake(member);
            }
        }
    }

    /// Starts the ops of `post` that can start, and says whether all are complete.
    fn work_through(&mut self, rank: Rank, post: &Post) -> bool {
        let Cursor { mut started, mut complete, .. } = self.cursors[rank as usize];
        if post.is_collective() {
            // Every member has joined it by now.
            (started, complete) = (post.ops.end(), post.ops.end());
            self.cursors[rank as usize].started = started;
        }
        while started < post.ops.end()
            && (started == complete || !self.is_blocking(OpId(started.0 - 1)))
        {
            self.wake(self.plan[started].peer);
            started.0 += 1;
            self.cursors[rank as usize].started = started;
        }
        while complete < started && self.is_complete(complete) {
            complete.0 += 1;
        }
        self.cursors[rank as usize].complete = complete;
        complete == post.ops.end()
    }

    /// Of an op that has started.
    fn is_complete(&self, op: OpId) -> bool {
        let peer = &self.cursors[self.plan[op].peer as usize];
        self.matching.partner(op).is_some_and(|partner| partner < peer.started)
    }

    fn is_blocking(&self, op: OpId) -> bool {
        self.blocks[op.index()] && !self.is_complete(op)
    }

    fn wake(&mut self, rank: Rank) {
        if !std::mem::replace(&mut self.cursors[rank as usize].is_queued, true) {
            self.queue.push(rank);
        }
    }
}
