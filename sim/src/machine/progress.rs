//! The library's side of a run: posts start, messages move, and faults act on their timing.

use p2pfuzz_schedule::plan::{OpId, PostId, StepId};
use p2pfuzz_schedule::{Direction, Stop, StopKind};

use super::execution::Execution;
use super::scheduler::Task;
use super::state::Startable;
use crate::fault::{Effect, Effects};
use crate::profile::SelfSend;

const NOT_CONTIGUOUS: &str = "the view is not contiguous";

impl Execution<'_> {
    /// Removes one of the blockers of `post`, and starts it if none is left.
    pub fn unblock_post(&mut self, post: PostId) {
        let blockers = &mut self.state.posts[post.index()].blockers;
        *blockers -= 1;
        if *blockers == 0 {
            self.start(post);
            self.settle();
        }
    }

    #[inline]
    fn start(&mut self, post: PostId) {
        if self.plan[post].is_collective() {
            self.start_collective(post);
        } else {
            self.plan[post].ops.iter().for_each(|op| self.unblock_op(op));
        }
    }

    /// Starts all that can start. An op reported done at once lets others start in turn, in
    /// chains too long to recurse.
    #[inline]
    fn settle(&mut self) {
        while let Some(startable) = self.state.startable.pop() {
            match startable {
                Startable::Post(post) => self.start(post),
                Startable::Op(op) => self.unblock_op(op),
            }
        }
    }

    /// It is done once every member has started it, and its own messages have moved.
    fn start_collective(&mut self, post: PostId) {
        let plan = self.plan;
        let mut operands = plan.collective(post).into_iter().flat_map(|call| call.operands());
        if operands.any(|operand| plan[operand].layout.is_some_and(|it| !plan[it].dense)) {
            return self.kill(post, StopKind::Error(NOT_CONTIGUOUS.to_owned()));
        }
        if !self.reduces(post) {
            plan[post].ops.iter().for_each(|op| self.unblock_op(op));
        }
        self.join_collective(post);
    }

    fn reduces(&self, post: PostId) -> bool {
        self.plan.collective(post).is_some_and(|call| call.kind.reduces())
    }

    fn join_collective(&mut self, post: PostId) {
        let group = self.plan[post].group;
        let (k, meeting) = self.state.meetings.of_post[post.index()];
        let started = &mut self.state.meetings.started[meeting as usize];
        *started += 1;
        if *started == self.plan.world.size(group) {
            let members = &self.matching.collectives(group)[k as usize];
            // The messages of a reduction need every member's input.
            self.data.reduce(members);
            for &member in members {
                if self.reduces(member) {
                    self.plan[member].ops.iter().for_each(|op| self.unblock_op(op));
                }
                self.count_done(member);
            }
        }
    }

    #[inline]
    fn unblock_op(&mut self, op: OpId) {
        let state = &mut self.state.ops[op.index()];
        state.blockers -= 1;
        if state.blockers > 0 {
            return;
        }
        let effects = state.effects;
        if let Some(refusal) = self.refusal(op) {
            return self.kill(self.plan[op].post, StopKind::Error(refusal.to_owned()));
        }
        let partner = self.matching.partner(op).filter(|&other| self.state.has_started(other));
        let ends = |other| match self.plan[op].direction {
            Direction::Send => (op, other),
            Direction::Recv => (other, op),
        };
        match partner.map(ends) {
            ends if !effects.is_empty() => self.start_faulty(op, ends, effects),
            Some((_, recv)) => self.state.scheduler.add(Task::Transfer(recv)),
            None => {}
        }
    }

    /// Why the library turns `op` down, which only a plan that isn't `ok` gives it cause to.
    #[inline]
    fn refusal(&self, op: OpId) -> Option<&'static str> {
        let op = &self.plan[op];
        if op.peer == op.rank
            && self.profile.self_send == SelfSend::Never
            && !self.plan[op.post].is_collective()
        {
            return Some("a rank may not send to itself");
        }
        let is_taken = self.plan[op.layout?].dense && self.profile.dense_views;
        (!is_taken).then_some(NOT_CONTIGUOUS)
    }

    /// `ends` are the send and the receive, if both have now started.
    #[cold]
    fn start_faulty(&mut self, op: OpId, ends: Option<(OpId, OpId)>, effects: Effects) {
        if effects.has(Effect::Hang) {
            return;
        }
        if let Some((send, recv)) = ends {
            if effects.has(Effect::EarlySend) {
                self.data.capture(send);
            }
            if effects.has(Effect::Late) && op == send {
                // The receive was reported done before this send started, so let its rank run first.
                self.state.scheduler.add_after(0, Task::Transfer(recv));
            } else {
                self.state.scheduler.add(Task::Transfer(recv));
            }
        }
        match self.plan[op].direction {
            Direction::Send if effects.has(Effect::EarlySend) => self.finish(op),
            Direction::Recv if effects.has(Effect::Late) => {
                self.data.promise(op);
                self.finish(op);
                // Both ends of a reduction's message are in one post, which is now reported done.
                if let Some((send, _)) = ends.filter(|_| self.reduces(self.plan[op].post)) {
                    self.finish(send);
                }
            }
            _ => {}
        }
    }

    /// Moves the message of `recv`, whose two ends have started.
    pub fn transfer(&mut self, recv: OpId) {
        let Some(send) = self.matching.partner(recv) else { return };
        let effects = self.state.ops[recv.index()].effects;
        if let Some(kind) = self.failure(send, recv, effects) {
            return self.kill(self.plan[recv].post, kind);
        }
        let (plan, state) = (self.plan, &*self.state);
        let is_posted = |op: OpId| {
            let step = plan[plan[op].post].step;
            state.has_reached(plan[op].rank, plan[step].stream, StepId(step.0 + 1))
        };
        if !self.is_worst_case {
            self.data.deliver(send, recv, effects, is_posted, self.random);
        }
        self.finish(send);
        self.finish(recv);
        self.settle();
    }

    #[inline]
    fn failure(&self, send: OpId, recv: OpId, effects: Effects) -> Option<StopKind> {
        if effects.has(Effect::Crash) {
            Some(StopKind::Crash("killed by an injected fault".to_owned()))
        } else if effects.has(Effect::Error) {
            Some(StopKind::Error("an injected fault refused the message".to_owned()))
        } else if self.plan[send].extent.len > self.plan[recv].extent.len {
            Some(StopKind::Error("the message is longer than its receive".to_owned()))
        } else {
            None
        }
    }

    #[cold]
    fn kill(&mut self, post: PostId, kind: StopKind) {
        let (rank, step) = (self.plan[post].rank, self.plan[post].step);
        if !std::mem::replace(&mut self.rank(rank).dead, true) {
            self.state.stops.push(Stop { rank, step: Some(step), kind });
        }
    }

    /// Reports `op` done, unless a fault already has.
    #[inline]
    fn finish(&mut self, op: OpId) {
        if std::mem::replace(&mut self.state.ops[op.index()].done, true) {
            return;
        }
        let mut next = self.state.holds.first_of(op);
        while let Some(hold) = next.map(|index| self.state.holds.all[index as usize]) {
            self.state.startable.push(Startable::Op(hold.held));
            next = hold.next;
        }
        self.count_done(self.plan[op].post);
    }

    #[inline]
    fn count_done(&mut self, post: PostId) {
        let state = &mut self.state.posts[post.index()];
        state.unfinished -= 1;
        if state.unfinished > 0 {
            return;
        }
        if let Some(successor) = state.successor {
            let blockers = &mut self.state.posts[successor.index()].blockers;
            *blockers -= 1;
            if *blockers == 0 {
                self.state.startable.push(Startable::Post(successor));
            }
        }
        let rank = self.plan[post].rank;
        self.rank(rank).unfinished_posts -= 1;
        self.notify(rank);
    }
}
