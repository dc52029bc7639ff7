//! Which accesses hold a stretch of one buffer, in logarithmic time however many there are.
//!
//! The end of an access is known when it begins, so no claim is ever removed: a stretch is busy
//! until the last of the claims on it ends. A *cell* is a stretch in which no access starts or stops.

use std::iter::successors;
use std::ops::Range;

use p2pfuzz_schedule::plan::{Access, StepId};

use crate::CommId;

/// An access's hold on some cells. Of two claims, the greater ends later or was made later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    /// Its place in its chain.
    pub place: StepId,
    /// The step that makes it.
    pub step: StepId,
    pub access: Access,
    /// The communicator of its post.
    pub comm: Option<CommId>,
}

/// The greatest of some claims, then the greatest on any other communicator. The second is
/// needed because an earlier op on the same communicator may be no race, and mustn't hide one that is.
/// Each is an index into `Claims::claims`, plus one; 0 is none.
#[derive(Clone, Copy, Default)]
struct Greatest([u32; 2]);

#[derive(Clone, Copy, Default)]
struct Node {
    /// Of the claims on all of the node's cells.
    throughout: Greatest,
    /// Of the claims that begin in one of them.
    beginning: Greatest,
}

/// A segment tree over cells.
pub(super) struct Claims {
    claims: Vec<Claim>,
    /// Node `n` has the children `2n` and `2n + 1`. The second half are the cells.
    nodes: Vec<Node>,
}

impl Claims {
    pub fn new(cells: usize) -> Self {
        Self { claims: Vec::new(), nodes: vec![Node::default(); 2 * cells] }
    }

    pub fn add(&mut self, cells: Range<usize>, claim: Claim) {
        self.claims.push(claim);
        let new = Greatest([self.claims.len() as u32, 0]);
        let leaves = self.leaves(cells);
        for node in covering(leaves.clone()) {
            self.nodes[node].throughout = self.merge(self.nodes[node].throughout, new);
        }
        for node in with_ancestors(leaves.start) {
            self.nodes[node].beginning = self.merge(self.nodes[node].beginning, new);
        }
    }

    /// The greatest claim on any of `cells`, then the greatest on another communicator.
    pub fn last_to_end(&self, cells: Range<usize>) -> impl Iterator<Item = Claim> {
        let leaves = self.leaves(cells);
        let begun_before = with_ancestors(leaves.start).map(|node| self.nodes[node].throughout);
        let begun_inside = covering(leaves).map(|node| self.nodes[node].beginning);
        let greatest =
            begun_before.chain(begun_inside).fold(Greatest::default(), |a, b| self.merge(a, b));
        greatest.0.into_iter().filter_map(|entry| self.claim(entry))
    }

    fn leaves(&self, cells: Range<usize>) -> Range<usize> {
        let first = self.nodes.len() / 2;
        first + cells.start..first + cells.end
    }

    fn claim(&self, entry: u32) -> Option<Claim> {
        Some(self.claims[entry.checked_sub(1)? as usize])
    }

    fn merge(&self, a: Greatest, b: Greatest) -> Greatest {
        if a.0[0] == 0 || b.0[0] == 0 {
            return if a.0[0] == 0 { b } else { a };
        }
        let greater = |x, y| if self.claim(x) < self.claim(y) { y } else { x };
        let comm = |entry| self.claim(entry).map(|claim| claim.comm);
        let first = greater(a.0[0], b.0[0]);
        let elsewhere = |Greatest([one, two])| if comm(one) == comm(first) { two } else { one };
        Greatest([first, greater(elsewhere(a), elsewhere(b))])
    }
}

/// A node and its ancestors.
fn with_ancestors(node: usize) -> impl Iterator<Item = usize> {
    successors(Some(node), |&node| (node > 1).then_some(node / 2))
}

/// The fewest nodes that together hold exactly `leaves`.
fn covering(leaves: Range<usize>) -> impl Iterator<Item = usize> {
    let levels = successors(Some(leaves), |level| Some(level.start.div_ceil(2)..level.end / 2));
    levels.take_while(|level| !level.is_empty()).flat_map(|Range { start, end }| {
        [(start % 2 == 1).then_some(start), (end % 2 == 1).then(|| end - 1)].into_iter().flatten()
    })
}
