//! Tells the roots of a plan's deadlocks from what is merely stuck behind them.

use std::collections::VecDeque;

use p2pfuzz_schedule::plan::{OpId, Post, PostId};
use p2pfuzz_schedule::{Direction, Rank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cycle::CycleSearch;
use super::dependencies::Rendezvous;
use super::milestones::{Milestone, Why};
use super::progress::Progress;
use super::waits::{NEVER, Node, Waits};
use super::{Deadlock, Meeting, Root};
use crate::check::Checker;

/// The deadlocks of a run, in list order. Their `hidden_by` is left for the caller to fill in.
pub(super) fn find(progress: &Progress<'_>) -> Vec<Deadlock> {
    if progress.finishes() {
        return Vec::new();
    }
    let plan = progress.milestones.checker.plan;
    let waits = Waits::new(progress);
    let mut roots = Roots::new(progress);
    let causes = roots.trace(&waits);

    let mut deadlocks: Vec<_> = (roots.found.into_iter())
        .map(|root| Deadlock { root, behind: Vec::new(), hidden_by: None })
        .collect();
    let mut accounted_for = vec![false; plan.ranks.len()];
    for rank in deadlocks.iter().flat_map(|deadlock| deadlock.root.ranks(plan)) {
        accounted_for[rank as usize] = true;
    }
    for &(post, node) in &waits.waiters {
        let rank = plan[post].rank;
        if !std::mem::replace(&mut accounted_for[rank as usize], true) {
            deadlocks[causes[node as usize]].behind.push(rank);
        }
    }
    deadlocks.sort_by_cached_key(|deadlock| deadlock.root.sites()[0].step(plan));
    deadlocks
}

struct Roots<'a> {
    progress: &'a Progress<'a>,
    found: Vec<Root>,
    /// The ops with no partner, by rank, peer and direction, in order.
    unmatched: FxHashMap<(Rank, Rank, Direction), VecDeque<OpId>>,
    /// Where in `found` an op with no partner is, as the op or as its near miss.
    reported: FxHashMap<OpId, usize>,
}

impl<'a> Roots<'a> {
    fn new(progress: &'a Progress<'a>) -> Self {
        let Checker { plan, matching, .. } = progress.milestones.checker;
        let mut unmatched: FxHashMap<_, VecDeque<_>> = FxHashMap::default();
        for id in
            plan.posts.iter().flat_map(Post::transfers).filter(|&op| matching.partner(op).is_none())
        {
            let op = &plan[id];
            unmatched.entry((op.rank, op.peer, op.direction)).or_default().push_back(id);
        }
        Self { progress, found: Vec::new(), unmatched, reported: FxHashMap::default() }
    }

    /// Finds the roots. Gives, by node, the index of one that it is part of or stuck behind.
    fn trace(&mut self, waits: &Waits) -> Vec<usize> {
        let mut search = CycleSearch::new(self.progress.milestones, waits);
        let mut causes = vec![0; waits.len()];
        waits.for_each_component(|component: &[Node]| {
            let edges = || component.iter().flat_map(|&node| waits.edges(node));
            let mut cause = edges().next().map(|edge| causes[edge.to as usize]);
            for edge in edges().filter(|edge| edge.to == NEVER) {
                cause = self.dead_end(edge.why);
            }
            if component.len() > 1 {
                cause = Some(self.add(Root::Cycle(search.shortest(component))));
            }
            component.iter().for_each(|&node| causes[node as usize] = cause.unwrap_or(0));
        });
        causes
    }

    fn add(&mut self, root: Root) -> usize {
        self.found.push(root);
        self.found.len() - 1
    }

    fn dead_end(&mut self, why: Why) -> Option<usize> {
        match why {
            Why::Message(op) => Some(self.no_partner(op)),
            Why::Lacking(id) => {
                self.lacking(&self.progress.milestones.dependencies.rendezvous[id.index()])
            }
            _ => None,
        }
    }

    fn no_partner(&mut self, id: OpId) -> usize {
        if let Some(&index) = self.reported.get(&id) {
            return index;
        }
        let op = &self.progress.milestones.checker.plan[id];
        let near_miss = (self.unmatched.get_mut(&(op.peer, op.rank, op.direction.opposite())))
            .and_then(|ops| {
                std::iter::from_fn(|| ops.pop_front()).find(|op| !self.reported.contains_key(op))
            });
        let index = self.add(Root::NoPartner { op: id, near_miss });
        self.reported.extend([id].into_iter().chain(near_miss).map(|op| (op, index)));
        index
    }

    /// The root of a rendezvous that lacks a member. If some op in it has no partner, that is the root.
    fn lacking(&mut self, &Rendezvous { meeting, ref posts, .. }: &Rendezvous) -> Option<usize> {
        let Checker { plan, matching, .. } = self.progress.milestones.checker;
        let is_absent = |rank| posts.binary_search_by_key(&rank, |&post| plan[post].rank).is_err();
        let mut channels_seen = FxHashSet::default();
        let mut cause = None;
        for op in posts.iter().flat_map(|&post| plan[post].transfers()) {
            let is_lacking = matching.partner(op).is_none()
                && (meeting == Meeting::Connection || is_absent(plan[op].peer));
            if is_lacking && channels_seen.insert(matching.channel_index(op)) {
                cause = cause.or(Some(self.no_partner(op)));
            }
        }
        cause.or_else(|| {
            let post = self.first_to_wait(posts, meeting)?;
            let mut members = plan.world.members(plan[post].group);
            let count = (members.len() - posts.len()) as u32;
            let rank = members.find(|&member| is_absent(member))?;
            Some(self.add(Root::Absent { post, meeting, rank, count }))
        })
    }

    fn first_to_wait(&self, posts: &[PostId], meeting: Meeting) -> Option<PostId> {
        posts.iter().copied().find(|&post| self.progress.happens(Milestone::arrival(post, meeting)))
    }
}
