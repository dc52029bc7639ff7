//! Removes pieces of a schedule, and with them whatever would be left dangling.

use p2pfuzz_schedule::plan::{Access, OpId, PostId, SlotId, StepId, StepKind};
use p2pfuzz_schedule::{Action, Plan, Schedule, Statement};
use smallvec::{SmallVec, smallvec};

use super::reducer::{Case, Pins};

/// Above this [`Case::size`], removing a buffer's last op removes the buffer too, which makes later
/// tries cheaper. Below it, each buffer gets a try of its own, since allocations can matter.
const SWEEP_ABOVE: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Piece {
    Op(OpId),
    /// A collective or a barrier.
    Post(PostId),
    /// A buffer with no ops, and every statement that names it.
    Buffer(SlotId),
    /// The statement that begins with this step.
    Statement(StepId),
}

/// Pieces that go together.
pub(super) type Unit = SmallVec<[Piece; 2]>;

/// Each statement of `rank`, with its first step.
pub(super) fn statements(case: &Case, rank: usize) -> impl Iterator<Item = (StepId, &Statement)> {
    let plan = &case.plan;
    let mut previous = None;
    let steps = plan.ranks[rank].steps.iter();
    steps
        .filter(move |&step| previous.replace(plan[step].statement) != Some(plan[step].statement))
        .zip(&case.schedule.ranks[rank])
}

fn all_statements(case: &Case) -> impl Iterator<Item = (StepId, &Statement)> {
    (0..case.plan.ranks.len()).flat_map(|rank| statements(case, rank))
}

/// The buffers that no op uses.
pub(super) fn idle_buffers(case: &Case, pins: &Pins) -> Vec<Unit> {
    let plan = &case.plan;
    let mut is_idle = vec![true; plan.slots.len()];
    plan.posted_extents().for_each(|(_, extent)| is_idle[extent.slot.index()] = false);
    let idle = all_statements(case).filter_map(|(step, statement)| match plan[step].kind {
        StepKind::Alloc(slot) if is_idle[slot.index()] => {
            (!pins.contains(&statement.source.span)).then(|| smallvec![Piece::Buffer(slot)])
        }
        _ => None,
    });
    idle.collect()
}

/// The statements that neither post nor allocate.
pub(super) fn local_statements(case: &Case, pins: &Pins) -> Vec<Unit> {
    let local = all_statements(case).filter(|&(step, statement)| {
        !matches!(case.plan[step].kind, StepKind::Alloc(_) | StepKind::Post(_))
            && !pins.contains(&statement.source.span)
    });
    local.map(|(step, _)| smallvec![Piece::Statement(step)]).collect()
}

pub(super) fn without(case: &Case, units: &[Unit]) -> Schedule {
    without_pieces(case, units.iter().flatten().copied())
}

pub(super) fn without_pieces(case: &Case, pieces: impl Iterator<Item = Piece>) -> Schedule {
    let cut = Cut::new(case, pieces);
    let remains = |rank| {
        statements(case, rank).filter_map(|(step, statement)| cut.apply(step, statement)).collect()
    };
    let ranks = (0..case.plan.ranks.len()).map(remains).collect();
    Schedule { groups: case.schedule.groups.clone(), ranks, ..Schedule::default() }
}

/// Whether each entry of a plan's tables goes.
struct Cut<'a> {
    plan: &'a Plan,
    ops: Vec<bool>,
    posts: Vec<bool>,
    slots: Vec<bool>,
    steps: Vec<bool>,
}

impl<'a> Cut<'a> {
    fn new(case: &'a Case, pieces: impl Iterator<Item = Piece>) -> Self {
        let plan = &case.plan;
        let [mut ops, mut posts, mut slots, mut steps] =
            [plan.ops.len(), plan.posts.len(), plan.slots.len(), plan.steps.len()]
                .map(|len| vec![false; len]);
        for piece in pieces {
            match piece {
                Piece::Op(op) => ops[op.index()] = true,
                Piece::Post(post) => posts[post.index()] = true,
                Piece::Buffer(slot) => slots[slot.index()] = true,
                Piece::Statement(step) => steps[step.index()] = true,
            }
        }
        for (post, goes) in plan.posts.iter().zip(&mut posts) {
            let transfers = &ops[post.transfers().indices()];
            *goes |= !transfers.is_empty() && !transfers.contains(&false);
        }
        // A buffer stays while a post uses it. In a large case it goes with the last one.
        let mut is_used = vec![false; slots.len()];
        for id in plan.post_ids() {
            plan.uses(plan[id].step, |used| {
                let goes =
                    posts[id.index()] || matches!(used.access, Access::Op(op) if ops[op.index()]);
                is_used[used.slot.index()] |= !goes;
                slots[used.slot.index()] |= goes && case.size() > SWEEP_ABOVE;
            });
        }
        slots.iter_mut().zip(is_used).for_each(|(goes, is_used)| *goes &= !is_used);
        Self { plan, ops, posts, slots, steps }
    }

    /// What is left of the statement that begins with `step`.
    fn apply(&self, step: StepId, statement: &Statement) -> Option<Statement> {
        let plan = self.plan;
        let dangles = match plan[step].kind {
            StepKind::Post(post) | StepKind::Wait(post) | StepKind::Drop(post) => {
                self.posts[post.index()]
            }
            _ => {
                let mut uses_what_goes = false;
                plan.uses(step, |used| uses_what_goes |= self.slots[used.slot.index()]);
                uses_what_goes
            }
        };
        if dangles || self.steps[step.index()] {
            return None;
        }
        let mut statement = statement.clone();
        if let (Action::Batch { members, .. }, StepKind::Post(post)) =
            (&mut statement.action, plan[step].kind)
        {
            let mut goes = self.ops[plan[post].ops.indices()].iter();
            members.retain(|_| goes.next() == Some(&false));
        }
        Some(statement)
    }
}
