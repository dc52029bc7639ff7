//! How long each post is in flight.

use p2pfuzz_schedule::plan::{PostId, StepId, StepKind};

use crate::check::Checker;

const NEVER: StepId = StepId(u32::MAX);

pub(super) struct Flights {
    /// By post: the step that ends its flight.
    completions: Vec<StepId>,
    /// The posts that no step waits for, the last first, each with the step that drops it.
    never_waited: Vec<(PostId, Option<StepId>)>,
}

impl Flights {
    /// Walks the steps backwards. The tables need no reset between ranks: a step of a higher rank
    /// comes after this rank's `Finish`, so it is never the earliest end of a flight.
    pub fn new(Checker { plan, profile, matching }: Checker<'_>) -> Self {
        let mut completions = vec![NEVER; plan.posts.len()];
        let any_must_wait = matching.any_profile(|profile| profile.must_wait);
        let mut drops = vec![NEVER; if any_must_wait { plan.posts.len() } else { 0 }];
        let mut never_waited = Vec::new();
        let mut next_on_comm_completes = vec![NEVER; matching.comm_count()];
        let (mut finish, mut next_sync) = (NEVER, NEVER);
        for (index, step) in plan.steps.iter().enumerate().rev() {
            let here = StepId(index as u32);
            match step.kind {
                StepKind::Finish => finish = here,
                StepKind::Sync => next_sync = here,
                StepKind::Wait(post) => completions[post.index()] = here,
                StepKind::Drop(post) if any_must_wait => drops[post.index()] = here,
                StepKind::Post(post) => {
                    let profile = profile.for_post(&plan[post]);
                    let completion = &mut completions[post.index()];
                    if profile.must_wait && *completion == NEVER {
                        let dropped = drops[post.index()];
                        never_waited.push((post, (dropped != NEVER).then_some(dropped)));
                    }
                    *completion = finish.min(*completion);
                    if profile.sync_completes {
                        *completion = next_sync.min(*completion);
                    }
                    if profile.posts_in_order {
                        let next = &mut next_on_comm_completes[matching.comm(post).0 as usize];
                        *completion = (*next).min(*completion);
                        *next = *completion;
                    }
                }
                _ => {}
            }
        }
        Self { completions, never_waited }
    }

    /// The wait, `sync` or `Finish` that ends the flight of `post`.
    pub fn completion(&self, post: PostId) -> StepId {
        self.completions[post.index()]
    }

    /// The posts that must be waited and aren't, each with the step that drops it.
    pub fn never_waited(&self) -> impl Iterator<Item = (PostId, Option<StepId>)> {
        self.never_waited.iter().rev().copied()
    }
}
