//! Which events ever happen.

use super::events::{Event, Events};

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
    pub events: Events<'a>,
    /// By [`Events::index`].
    states: Vec<State>,
}

impl<'a> Progress<'a> {
    /// One depth-first walk, which looks at each need at most twice.
    pub fn of(events: Events<'a>) -> Self {
        let mut states = vec![State::Unseen; events.count()];
        states[events.index(Event::Never)] = State::Stuck;
        let mut stack = Vec::with_capacity(64);
        for post in events.checker.plan.post_ids() {
            stack.push(Event::Done(post));
            while let Some(&event) = stack.last() {
                let (index, depth) = (events.index(event), stack.len());
                if matches!(states[index], State::Unseen | State::Open) {
                    states[index] = State::Open;
                    let mut outcome = State::Happens;
                    events.needs(event, &mut |need, _| {
                        match states[events.index(need)] {
                            State::Unseen => stack.push(need),
                            State::Open | State::Stuck => outcome = State::Stuck,
                            State::Happens => {}
                        }
                        true
                    });
                    if stack.len() > depth {
                        continue;
                    }
                    states[index] = outcome;
                }
                stack.pop();
            }
        }
        Self { events, states }
    }

    /// Only meaningful for the `Done` of a post, and for what that needs, directly or not.
    pub fn happens(&self, event: Event) -> bool {
        self.states[self.events.index(event)] == State::Happens
    }

    pub fn finishes(&self) -> bool {
        self.events.checker.plan.post_ids().iter().all(|post| self.happens(Event::Done(post)))
    }

    /// By rank: whether it finishes.
    pub fn finishers(&self) -> Vec<bool> {
        let ranks = self.events.checker.plan.ranks.iter();
        ranks.map(|rank| rank.posts.iter().all(|post| self.happens(Event::Done(post)))).collect()
    }
}
