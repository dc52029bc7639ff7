//! Tries edits in chunks, the largest first, and keeps those that are accepted.

use std::mem;

use p2pfuzz_schedule::plan::{Lowering, OpId, Post};
use p2pfuzz_schedule::{Plan, Schedule, Span};
use p2pfuzz_sim::Profile;
use rustc_hash::FxHashSet;

use super::{cut, messages, ranks};

/// A valid schedule and its plan.
#[derive(Default)]
pub(super) struct Case {
    pub schedule: Schedule,
    pub plan: Plan,
}

impl Case {
    pub fn size(&self) -> usize {
        self.plan.steps.len() + self.plan.ops.len() + self.plan.operands.len()
    }

    /// The sends and receives, in order: the ops that are not of collectives.
    pub fn transfers(&self) -> impl Iterator<Item = OpId> + Clone {
        self.plan.posts.iter().flat_map(Post::transfers)
    }

    /// A copy to edit. Its names and origins are left out, since copying them is slow; [`Reducer::offer`] puts
    /// them back.
    pub fn draft(&self) -> Schedule {
        let Schedule { groups, ranks, .. } = &self.schedule;
        Schedule { groups: groups.clone(), ranks: ranks.clone(), ..Schedule::default() }
    }
}

/// The statements and batch members whose removal isn't worth trying.
pub(super) type Pins = FxHashSet<Span>;

pub(super) struct Reducer<'a> {
    pub best: Case,
    pub pins: Pins,
    /// How much more may be tried, as a sum of [`Case::size`].
    pub effort_left: usize,
    keep: &'a mut dyn FnMut(&Case) -> bool,
    accepted: usize,
    lowering: Lowering,
}

impl<'a> Reducer<'a> {
    pub fn new(case: Case, keep: &'a mut dyn FnMut(&Case) -> bool) -> Self {
        let (pins, lowering) = Default::default();
        Self { best: case, pins, effort_left: usize::MAX, keep, accepted: 0, lowering }
    }

    pub fn finish(self) -> Schedule {
        self.best.schedule
    }

    /// Repeats `passes` until they achieve nothing.
    pub fn until_settled(&mut self, passes: impl Fn(&mut Self)) {
        let mut accepted_before = None;
        while accepted_before.replace(self.accepted) != Some(self.accepted) {
            passes(self);
        }
    }

    /// Every pass that takes something away. Ops are paired as each of `profiles` does, in turn.
    pub fn remove(&mut self, profiles: &[&Profile]) {
        self.in_chunks(ranks::unpinned, ranks::without);
        for profile in profiles {
            self.in_chunks(|case, pins| messages::unpinned(case, profile, pins), cut::without);
        }
        self.in_chunks(cut::idle_buffers, cut::without);
        self.in_chunks(cut::local_statements, cut::without);
        self.in_chunks(
            |case, _| ranks::relays(case),
            |case, r| ranks::bypass(case, profiles[0], r),
        );
        self.in_chunks(|case, _| ranks::unused_groups(case), ranks::without_groups);
    }

    /// Applies `edit` to all of `units` at once, then to halves, and so on down to single ones.
    /// After an accepted edit, `units` must no longer list the edited ones, and must list the rest in
    /// the same order.
    pub fn in_chunks<U>(
        &mut self,
        units: impl Fn(&Case, &Pins) -> Vec<U>,
        edit: impl Fn(&Case, &[U]) -> Schedule,
    ) {
        let mut left = units(&self.best, &self.pins);
        let mut chunk = left.len();
        while chunk > 0 {
            let mut start = 0;
            while start < left.len() && self.effort_left > 0 {
                let end = left.len().min(start + chunk);
                if self.offer(edit(&self.best, &left[start..end])) {
                    left = units(&self.best, &self.pins);
                } else {
                    start = end;
                }
            }
            chunk = if chunk > 1 { chunk.min(left.len()).div_ceil(2) } else { 0 };
        }
    }

    /// Makes a draft the best so far, if it is valid and accepted.
    pub fn offer(&mut self, schedule: Schedule) -> bool {
        self.effort_left = self.effort_left.saturating_sub(self.best.size());
        let mut case = Case { schedule, plan: Plan::default() };
        mem::swap(&mut case.schedule.names, &mut self.best.schedule.names);
        mem::swap(&mut case.schedule.origins, &mut self.best.schedule.origins);
        let is_kept =
            self.lowering.lower(&case.schedule, &mut case.plan).is_ok() && (self.keep)(&case);
        if is_kept {
            self.best = case;
            self.accepted += 1;
        } else {
            self.best.schedule.names = case.schedule.names;
            self.best.schedule.origins = case.schedule.origins;
        }
        is_kept
    }
}
