//! The shortest cycle in a strongly connected component of waits.

use std::collections::VecDeque;

use p2pfuzz_schedule::plan::PostId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::milestones::{Milestones, Why};
use super::waits::{Node, Waits};
use super::{Hold, Hop, Meeting};
use crate::check::{Checker, Site};

/// An exact search is quadratic. Once it has looked at this many edges in a plan, each component
/// gets the shortest cycle through one of its waits, which keeps the whole check linear.
const SEARCH_EDGES: usize = 4_000_000;

pub(super) struct CycleSearch<'a> {
    milestones: Milestones<'a>,
    waits: &'a Waits,
    edges_left: usize,
}

impl<'a> CycleSearch<'a> {
    pub fn new(milestones: Milestones<'a>, waits: &'a Waits) -> Self {
        Self { milestones, waits, edges_left: SEARCH_EDGES }
    }

    /// The cycle with the fewest hops in `component`.
    pub fn shortest(&mut self, component: &[Node]) -> Vec<Hop> {
        let mut inside: FxHashSet<_> = component.iter().copied().collect();
        // Unless the component is a single cycle, every cycle in it passes a fork.
        let mut forks: Vec<_> =
            component.iter().copied().filter(|&node| self.waits.edges(node).len() > 1).collect();
        forks.sort_unstable();
        let mut best: Option<(usize, Vec<Why>)> = None;
        for &start in if forks.is_empty() { &component[..1] } else { &forks } {
            let to_beat = best.as_ref().map_or(usize::MAX, |(hops, _)| *hops);
            if best.is_some() && self.edges_left == 0 {
                break;
            }
            best = self.through(start, &inside, to_beat).or(best);
            inside.remove(&start);
        }
        self.hops(best.map(|(_, cycle)| cycle).unwrap_or_default())
    }

    /// The shortest cycle through `start`, if it has fewer hops than `to_beat`.
    fn through(
        &mut self,
        start: Node,
        inside: &FxHashSet<Node>,
        to_beat: usize,
    ) -> Option<(usize, Vec<Why>)> {
        let mut came_by = FxHashMap::default();
        let mut queue = VecDeque::from([(0, start, None)]);
        while let Some((hops, node, step)) = queue.pop_front().filter(|next| next.0 < to_beat) {
            if let Some(step) = step {
                if came_by.contains_key(&node) {
                    continue;
                }
                came_by.insert(node, step);
                if node == start {
                    return Some((hops, way_back(start, &came_by)));
                }
            }
            let edges = self.waits.edges(node);
            self.edges_left = self.edges_left.saturating_sub(edges.len());
            for edge in edges.iter().filter(|edge| inside.contains(&edge.to)) {
                let step = Some((node, edge.why));
                if starts_hop(edge.why) {
                    queue.push_back((hops + 1, edge.to, step));
                } else {
                    queue.push_front((hops, edge.to, step));
                }
            }
        }
        None
    }

    /// Puts a cycle of edges in the user's terms, starting from its lowest rank.
    fn hops(&self, mut cycle: Vec<Why>) -> Vec<Hop> {
        let Checker { plan, matching, .. } = self.milestones.checker;
        let first = cycle.iter().position(|&why| starts_hop(why)).unwrap_or(0);
        cycle.rotate_left(first);
        let mut hops: Vec<Hop> = Vec::new();
        // Only the rounds of a batch hold an op back without a `Held` edge.
        let hop = |waiter, awaited| Hop {
            waiter,
            meeting: Meeting::Message,
            awaited,
            hold: Hold::Round,
            host_waits: None,
            stream_waits: None,
            via: None,
        };
        for why in cycle {
            match (why, hops.last_mut()) {
                (Why::Message(op), _) => {
                    hops.push(hop(Site::Op(op), Site::Op(matching.partner(op).unwrap_or(op))));
                }
                (Why::Joins(post), _) => hops.push(hop(Site::Post(post), Site::Post(post))),
                (Why::Member(post, meeting), Some(last)) => {
                    (last.awaited, last.meeting) = (Site::Post(post), meeting);
                    if meeting == Meeting::Connection {
                        last.via = self.link(post, last.waiter);
                    }
                }
                (Why::HostWaits(step), Some(last)) => last.host_waits = Some(step),
                (Why::StreamWaits(step), Some(last)) => last.stream_waits = Some(step),
                (Why::Held(hold), Some(last)) => last.hold = hold,
                _ => {}
            }
        }
        let lowest = (0..hops.len()).min_by_key(|&hop| hops[hop].waiter.step(plan));
        hops.rotate_left(lowest.unwrap_or(0));
        hops
    }

    /// A post that `awaited` connects with, unless `waiter` is one.
    fn link(&self, awaited: PostId, waiter: Site) -> Option<PostId> {
        let Checker { plan, matching, .. } = self.milestones.checker;
        let connection = |post: PostId| self.milestones.dependencies.posts[post.index()].connection;
        let mut linked = (plan[awaited].transfers().iter())
            .filter_map(|op| Some(plan[matching.partner(op)?].post))
            .filter(|&post| post != awaited && connection(post) == connection(awaited));
        if linked.clone().any(|post| Site::Post(post) == waiter) { None } else { linked.next() }
    }
}

fn starts_hop(why: Why) -> bool {
    matches!(why, Why::Message(_) | Why::Joins(_))
}

fn way_back(start: Node, came_by: &FxHashMap<Node, (Node, Why)>) -> Vec<Why> {
    let steps = std::iter::successors(Some(came_by[&start]), |(from, _)| {
        (*from != start).then(|| came_by[from])
    });
    let mut cycle: Vec<_> = steps.map(|(_, why)| why).collect();
    cycle.reverse();
    cycle
}
