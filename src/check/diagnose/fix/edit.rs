//! Small changes to a schedule that leave every message with the data that it was meant to have.

use p2pfuzz_schedule::plan::{OpId, PostId, StepId, StepKind, StreamId};
use p2pfuzz_schedule::{Action, Member, Name, Plan, Schedule, Statement};
use p2pfuzz_sim::check::Site;

use crate::check::diagnose::places::Places;
use crate::check::diagnose::words;

/// A larger batch isn't moved, since each of its ops is compared with everything it passes.
pub(super) const OPS_MOVED: usize = 64;
/// How many of a cycle's batches are spelled out.
const BATCHES_NAMED: usize = 3;

#[derive(Clone)]
pub(super) enum Edit {
    /// Each list of posts becomes one batch, where its first was. The lists ascend.
    Batch(Vec<Vec<PostId>>),
    /// A batch of one becomes an unbatched op.
    Unbatch(PostId),
    /// A post moves up, and every op keeps its partner.
    Move { post: PostId, before: PostId },
    /// An op moves up, so as to get another partner.
    Uncross { op: OpId, before: OpId },
    /// A collective moves up, so as to meet other calls.
    Reorder { post: PostId, before: PostId },
    /// A post is waited earlier.
    Wait { post: PostId, before: Site },
    /// The stream of the step `before` waits for the stream of `after`, just ahead of that step.
    Join { after: StepId, before: StepId },
    /// Every member of this post's group begins with a barrier in it.
    Barrier(PostId),
}

impl Edit {
    /// The edited schedule, which may be invalid. None if the edit would change what is sent.
    pub fn apply(&self, schedule: &Schedule, plan: &Plan) -> Option<Schedule> {
        let mut draft = Draft { plan, schedule: schedule.clone() };
        match *self {
            Self::Batch(ref batches) => {
                let ranks_differ = batches.is_sorted_by(|a, b| plan[a[0]].rank < plan[b[0]].rank);
                ranks_differ.then_some(())?;
                let numbers = plan.posts.iter().filter_map(|post| post.handle?.number());
                let handle = Name::numbered(numbers.max().map_or(0, |last| last + 1));
                batches.iter().try_for_each(|posts| draft.batch(posts, handle))?;
            }
            Self::Unbatch(post) => {
                let action = &mut draft.statement(plan[post].step).action;
                let transfer = action.transfers().next()?.clone();
                *action = Action::Single { handle: action.handle(), transfer };
            }
            Self::Move { post, before } => {
                keeps_partners(plan, post, before, &[]).then_some(())?;
                draft.hoist(post, before)?;
            }
            Self::Uncross { op, before } if plan[op].post == plan[before].post => {
                let post = &plan[plan[op].post];
                let [from, to] = [op, before].map(|op| op.index() - post.ops.start().index());
                if let Action::Batch { members, .. } = &mut draft.statement(post.step).action {
                    members[to..=from].rotate_right(1);
                }
            }
            Self::Uncross { op, before } => draft.hoist(plan[op].post, plan[before].post)?,
            Self::Reorder { post, before } => draft.hoist(post, before)?,
            Self::Wait { post, before } => {
                draft.insert(Action::Wait(plan[post].handle?), before.step(plan));
            }
            Self::Join { after, before } => {
                let awaited = draft.stream_name(after);
                let on_host = plan[before].stream == StreamId::HOST;
                draft.insert(
                    if on_host { Action::SyncStream(awaited) } else { Action::WaitStream(awaited) },
                    before,
                );
            }
            Self::Barrier(post) => {
                let group = plan[post].group;
                for member in plan.world.members(group) {
                    draft.schedule.ranks[member as usize].insert(0, Action::Barrier(group).into());
                }
            }
        }
        Some(draft.schedule)
    }

    pub fn describe(&self, places: &Places<'_>) -> String {
        let plan = places.plan;
        let on = |post: PostId| format!("on rank {}", plan[post].rank);
        let moving = |post, what, before| {
            format!("{}, move {} before {}", on(post), places.cite(what), places.cite(before))
        };
        match *self {
            Self::Batch(ref batches) => describe_batches(places, batches),
            Self::Unbatch(post) => {
                format!(
                    "{}, post {} unbatched",
                    on(post),
                    places.cite(Site::Op(plan[post].ops.start()))
                )
            }
            Self::Move { post, before } | Self::Reorder { post, before } => {
                moving(post, Site::Post(post), Site::Post(before))
            }
            Self::Uncross { op, before } if plan[op].post == plan[before].post => {
                moving(plan[op].post, Site::Op(op), Site::Op(before))
            }
            Self::Uncross { op, before } => {
                moving(plan[op].post, Site::Post(plan[op].post), Site::Post(plan[before].post))
            }
            Self::Wait { post, before } => {
                let (handle, before) = (places.handle(post), Site::Step(before.step(plan)));
                let place = on_stream(places, before.step(plan));
                format!(
                    "wait for {}{place} before {}",
                    handle.unwrap_or_default(),
                    places.cite(before)
                )
            }
            Self::Join { after, before } => {
                let on_host = plan[before].stream == StreamId::HOST;
                let keyword = if on_host { "sync stream" } else { "wait_stream" };
                let wait = words::quote(&format!("{keyword} {}", places.stream_name(after)));
                let place = on_stream(places, before);
                format!("add {wait}{place} before {}", places.cite(Site::Step(before)))
            }
            Self::Barrier(post) => {
                format!("begin with a barrier on every member of {}", places.group(post))
            }
        }
    }
}

/// " on stream `s`", where a wait for the sake of `step` must be on one of several streams.
fn on_stream(places: &Places<'_>, step: StepId) -> String {
    let plan = places.plan;
    let has_choice = plan.ranks[plan.rank_of(step) as usize].streams > 1;
    match has_choice && plan[step].stream != StreamId::HOST {
        true => format!(" on {}", places.stream_of(step)),
        false => String::new(),
    }
}

fn describe_batches(places: &Places<'_>, batches: &[Vec<PostId>]) -> String {
    let named = batches.iter().take(BATCHES_NAMED).map(|posts| {
        let name = |post| format!("the {}", places.name(Site::Post(post)));
        let posts_named = match posts[..] {
            [first, _, .., last] => format!("everything from {} to {}", name(first), name(last)),
            _ => words::and(posts.iter().copied().map(name)),
        };
        format!("on rank {}, {posts_named}", places.plan[posts[0]].rank)
    });
    let mut named: Vec<_> = named.collect();
    if batches.len() > BATCHES_NAMED {
        let rest = words::count(batches.len() - BATCHES_NAMED, "other rank");
        named.push(format!("and likewise on the cycle's {rest}"));
    }
    format!("post in one batch: {}", named.join("; "))
}

/// A copy of the schedule that `plan` was lowered from. Each rank may be edited once.
struct Draft<'a> {
    plan: &'a Plan,
    schedule: Schedule,
}

impl Draft<'_> {
    fn statement(&mut self, step: StepId) -> &mut Statement {
        let rank = self.plan.rank_of(step) as usize;
        &mut self.schedule.ranks[rank][self.plan[step].statement as usize]
    }

    fn stream_name(&mut self, step: StepId) -> Name {
        let (rank, stream) = (self.plan.rank_of(step), self.plan[step].stream);
        let named = self.plan.stream_names.iter().filter(|&&(of, _)| of == rank);
        match stream.index().checked_sub(StreamId::FIRST_NAMED.index()) {
            Some(index) => named.map(|&(_, name)| name).nth(index).expect("it has a name"),
            None if stream == StreamId::HOST => self.schedule.names.intern("host"),
            None => self.schedule.names.intern("default"),
        }
    }

    /// Adds `action` just ahead of the statement of `step`, on the stream of that step.
    fn insert(&mut self, action: Action, step: StepId) {
        let is_named = self.plan[step].stream >= StreamId::FIRST_NAMED;
        let statement =
            Statement { stream: is_named.then(|| self.stream_name(step)), ..action.into() };
        let list = &mut self.schedule.ranks[self.plan.rank_of(step) as usize];
        list.insert(self.plan[step].statement as usize, statement);
    }

    /// Moves `post` ahead of `before`, with the buffers that it needs.
    fn hoist(&mut self, post: PostId, before: PostId) -> Option<()> {
        let plan = self.plan;
        let mut moved = allocations_needed(plan, post, before)?;
        moved.push(plan[post].step);
        self.move_up(&moved, before);
        Some(())
    }

    /// Moves the statements of `steps`, which ascend, to just ahead of `before`.
    fn move_up(&mut self, steps: &[StepId], before: PostId) {
        let plan = self.plan;
        let list = &mut self.schedule.ranks[plan[before].rank as usize];
        for (&step, to) in steps.iter().zip(plan[plan[before].step].statement as usize..) {
            list[to..=plan[step].statement as usize].rotate_right(1);
        }
    }

    /// Each of `posts` is waited as before, now through the batch's `handle`.
    fn batch(&mut self, posts: &[PostId], handle: Name) -> Option<()> {
        let (plan, first) = (self.plan, posts[0]);
        (posts.len() <= OPS_MOVED && posts.iter().all(|&post| !plan[post].is_collective()))
            .then_some(())?;
        let mut allocations = Vec::new();
        for &post in &posts[1..] {
            keeps_partners(plan, post, first, posts).then_some(())?;
            allocations.extend(allocations_needed(plan, post, first)?);
        }
        allocations.sort_unstable();
        allocations.dedup();

        let mut members = Vec::new();
        for &post in posts {
            let Statement { action, source, .. } = self.statement(plan[post].step).clone();
            members.extend(
                action.transfers().map(|transfer| Member { transfer: transfer.clone(), source }),
            );
        }
        for step in plan.ranks[plan[first].rank as usize].steps {
            let action = match plan[step].kind {
                StepKind::Wait(post) if posts.contains(&post) => Action::Wait(handle),
                StepKind::Post(post) | StepKind::Drop(post) if posts.contains(&post) => {
                    Action::Sleep { micros: 0 }
                }
                _ => continue,
            };
            self.statement(step).action = action;
        }
        self.move_up(&allocations, first);
        let index = plan[plan[first].step].statement as usize + allocations.len();
        let list = &mut self.schedule.ranks[plan[first].rank as usize];
        let batch = Action::Batch { handle: Some(handle), members };
        list.insert(index, Statement { stream: list[index].stream, ..batch.into() });
        Some(())
    }
}

/// Whether `post` passes nothing on its own channels on its way up to `before`, but `companions`.
fn keeps_partners(plan: &Plan, post: PostId, before: PostId, companions: &[PostId]) -> bool {
    let routes =
        |post: PostId| plan[post].transfers().iter().map(|op| (plan[op].peer, plan[op].direction));
    let shares_a_channel = |other: PostId| {
        let both_collective = plan[post].is_collective() && plan[other].is_collective();
        plan[other].group == plan[post].group
            && (both_collective || routes(other).any(|a| routes(post).any(|b| a == b)))
    };
    let mut passed = (before.0..post.0).map(PostId).filter(|other| !companions.contains(other));
    plan[post].transfers().len() <= OPS_MOVED && !passed.any(shares_a_channel)
}

/// The `buf`s that `post` must take along on its way up to `before`. None if it would pass
/// something that makes or uses its data.
fn allocations_needed(plan: &Plan, post: PostId, before: PostId) -> Option<Vec<StepId>> {
    let mut own = Vec::new();
    plan.uses(plan[post].step, |used| own.push(used));
    (own.len() <= OPS_MOVED).then_some(())?;
    let (mut allocations, mut conflicts) = (Vec::new(), false);
    for step in (plan[before].step.0..plan[post].step.0).map(StepId) {
        if let StepKind::Alloc(slot) = plan[step].kind {
            allocations.extend(own.iter().any(|used| used.slot == slot).then_some(step));
        } else {
            plan.uses(step, |used| conflicts |= own.iter().any(|it| it.conflicts_with(&used)));
        }
    }
    (!conflicts).then_some(allocations)
}
