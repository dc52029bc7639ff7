//! Which milestones ever happen.

use p2pfuzz_schedule::plan::PostId;

use super::milestones::{Milestone, Milestones};

/// The walk starts from this many posts of each rank in turn. That keeps all ranks at about the
/// same place in their lists, so that the milestones being visited fit in the CPU's caches.
const POSTS_IN_A_TURN: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unseen,
    /// Its needs are being looked at. Whatever needs it meanwhile is on a cycle with it.
    Open,
    Happens,
    Stuck,
}

/// How far a plan gets.
pub(super) struct Progress<'a> {
    pub milestones: Milestones<'a>,
    /// By [`Milestones::index`].
    states: Vec<State>,
    is_any_stuck: bool,
}

impl<'a> Progress<'a> {
    /// One depth-first walk, which looks at each need at most twice.
    pub fn of(milestones: Milestones<'a>) -> Self {
        let mut states = vec![State::Unseen; milestones.count()];
        states[milestones.index(Milestone::Never)] = State::Stuck;
        let mut progress = Self { milestones, states, is_any_stuck: false };
        let mut stack = Vec::with_capacity(64);
        let mut ranks: Vec<_> =
            milestones.checker.plan.ranks.iter().map(|r| r.posts.iter()).collect();
        while !ranks.is_empty() {
            ranks.retain_mut(|posts| {
                posts.take(POSTS_IN_A_TURN).for_each(|post| progress.walk(post, &mut stack));
                posts.len() > 0
            });
        }
        progress
    }

    fn walk(&mut self, post: PostId, stack: &mut Vec<Milestone>) {
        stack.push(Milestone::Done(post));
        while let Some(&milestone) = stack.last() {
            if self.settle(milestone, stack) {
                stack.pop();
            }
        }
    }

    /// Decides `milestone` if it can, or else pushes the needs that must be decided first.
    #[inline]
    fn settle(&mut self, milestone: Milestone, stack: &mut Vec<Milestone>) -> bool {
        let Self { milestones, states, is_any_stuck } = self;
        let (index, depth) = (milestones.index(milestone), stack.len());
        let mut outcome = State::Happens;
        match std::mem::replace(&mut states[index], State::Open) {
            decided @ (State::Happens | State::Stuck) => outcome = decided,
            // Its needs have all been decided by now, and none can be stuck.
            State::Open if !*is_any_stuck => {}
            State::Unseen | State::Open => milestones.needs(milestone, &mut |need, _| {
                match states[milestones.index(need)] {
                    State::Unseen => stack.push(need),
                    State::Open | State::Stuck => (outcome, *is_any_stuck) = (State::Stuck, true),
                    State::Happens => {}
                }
                true
            }),
        }
        let is_decided = stack.len() == depth;
        if is_decided {
            states[index] = outcome;
        }
        is_decided
    }

    /// Only meaningful for the `Done` of a post, and for what that needs, directly or not.
    pub fn happens(&self, milestone: Milestone) -> bool {
        self.states[self.milestones.index(milestone)] == State::Happens
    }

    pub fn finishes(&self) -> bool {
        !self.is_any_stuck
    }

    /// By rank: whether it finishes.
    pub fn finishers(&self) -> Vec<bool> {
        let ranks = self.milestones.checker.plan.ranks.iter();
        ranks
            .map(|rank| rank.posts.iter().all(|post| self.happens(Milestone::Done(post))))
            .collect()
    }
}
