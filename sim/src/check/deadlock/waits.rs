//! Who is waiting for whom, once nothing more can happen.
//!
//! This is a small part of the graph of milestones. A host stands at one step, and an op waits for
//! its other end only once it has itself started. So every cycle here is one that a debugger
//! would find, and a fault further down a rank's list doesn't show.

use p2pfuzz_schedule::plan::PostId;
use rustc_hash::FxHashMap;

use super::milestones::{Milestone, Why};
use super::progress::Progress;

/// A milestone that something waits for, and that never happens.
pub(super) type Node = u32;

/// The node of [`Milestone::Never`].
pub(super) const NEVER: Node = 0;

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub to: Node,
    pub why: Why,
}

pub(super) struct Waits {
    /// The posts that have got as far as waiting for another post, in order, each with its node.
    pub waiters: Vec<(PostId, Node)>,
    edges: Vec<Edge>,
    /// By node, and one more: where its edges start. Only [`NEVER`] has none.
    edge_starts: Vec<usize>,
}

impl Waits {
    pub fn new(progress: &Progress<'_>) -> Self {
        let mut milestones = vec![Milestone::Never];
        let mut nodes = FxHashMap::from_iter([(Milestone::Never, NEVER)]);
        let mut node_of = |milestone, milestones: &mut Vec<Milestone>| {
            *nodes.entry(milestone).or_insert_with(|| {
                milestones.push(milestone);
                milestones.len() as Node - 1
            })
        };
        let posts = progress.milestones.checker.plan.post_ids().iter();
        let waiters = posts
            .filter_map(|post| Some((post, node_of(waits_for(progress, post)?, &mut milestones))))
            .collect();
        let (mut edges, mut edge_starts) = (Vec::new(), vec![0]);
        while let Some(&milestone) = milestones.get(edge_starts.len() - 1) {
            progress.milestones.needs(milestone, &mut |need, why| {
                if !progress.happens(need) {
                    edges.push(Edge { to: node_of(need, &mut milestones), why });
                }
                progress.happens(need)
            });
            edge_starts.push(edges.len());
        }
        Self { waiters, edges, edge_starts }
    }

    pub fn len(&self) -> usize {
        self.edge_starts.len() - 1
    }

    pub fn edges(&self, node: Node) -> &[Edge] {
        &self.edges[self.edge_starts[node as usize]..self.edge_starts[node as usize + 1]]
    }

    /// Visits each strongly connected component after all those that it waits for (Tarjan).
    pub fn for_each_component(&self, mut visit: impl FnMut(&[Node])) {
        const UNSEEN: usize = 0;
        const VISITED: usize = usize::MAX;
        // By node: the lowest height in `pending` that it is known to reach.
        let mut lowest = vec![UNSEEN; self.len()];
        let mut pending = Vec::new();
        let mut path = Vec::new();
        for start in 0..self.len() as Node {
            let mut entering = (lowest[start as usize] == UNSEEN).then_some(start);
            loop {
                if let Some(node) = entering.take() {
                    pending.push(node);
                    lowest[node as usize] = pending.len();
                    path.push((node, pending.len(), self.edges(node)));
                }
                let Some((node, height, edges)) = path.last_mut() else { break };
                match edges.split_first() {
                    Some((edge, _)) if lowest[edge.to as usize] == UNSEEN => {
                        entering = Some(edge.to)
                    }
                    Some((edge, rest)) => {
                        lowest[*node as usize] =
                            lowest[*node as usize].min(lowest[edge.to as usize]);
                        *edges = rest;
                    }
                    None => {
                        if lowest[*node as usize] == *height {
                            visit(&pending[*height - 1..]);
                            pending.drain(*height - 1..).for_each(|n| lowest[n as usize] = VISITED);
                        }
                        path.pop();
                    }
                }
            }
        }
    }
}

/// The milestone that `post` is stuck on, if its own rank has done its part and it waits for others.
fn waits_for(progress: &Progress<'_>, post: PostId) -> Option<Milestone> {
    let stages = [
        (Milestone::Reached(post), progress.milestones.posted(post)),
        (Milestone::Started(post), Milestone::Done(post)),
    ];
    let stuck =
        stages.into_iter().find(|&(from, to)| progress.happens(from) && !progress.happens(to));
    stuck.map(|(_, to)| to)
}
