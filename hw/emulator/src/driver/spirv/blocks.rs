//! An order of a function's blocks that brings the lanes of a sub-group together again.
//!
//! Of lanes that have gone different ways, those at the earliest instruction run first. They catch
//! up with the others if every block comes before its successors, and a loop before its exits.

use std::collections::{HashMap, HashSet};

use super::Id;
use super::module::Raw;
use super::opcode::{BRANCH, BRANCH_CONDITIONAL, SWITCH};

/// Each block's successors.
pub(super) type Graph = HashMap<Id, Vec<Id>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Block(Id),
    /// The end of the loop that starts with this block. Its lanes meet there before they repeat it.
    LoopEnd(Id),
}

/// The instruction that ends a block, with the blocks that it may go on to.
pub(super) struct Branch {
    pub selector: Option<Id>,
    pub cases: Vec<(u64, Id)>,
    pub otherwise: Id,
}

impl Branch {
    /// `None` if `raw` is no branch. `size_of` gives the bytes of a value.
    pub fn of(raw: Raw, size_of: impl Fn(Id) -> Option<usize>) -> Option<Self> {
        let (selector, cases, otherwise) = match raw {
            (BRANCH, &[to]) => (None, Vec::new(), to),
            (BRANCH_CONDITIONAL, &[condition, then, otherwise, ..]) => {
                (Some(condition), vec![(1, then)], otherwise)
            }
            (SWITCH, &[selector, otherwise, ref cases @ ..]) => {
                // A case's number has the selector's size, padded to whole words.
                let size = size_of(selector).filter(|size| (1..=8).contains(size))?;
                let words = size.div_ceil(4);
                let cases = cases.chunks_exact(words + 1).map(|case| {
                    let number = u64::from(case[0]) | u64::from(case[words - 1]) << 32;
                    (number & u64::MAX >> (64 - 8 * size), case[words])
                });
                (Some(selector), cases.collect(), otherwise)
            }
            _ => return None,
        };
        Some(Self { selector, cases, otherwise })
    }

    pub fn targets(&self) -> impl Iterator<Item = Id> {
        self.cases.iter().map(|&(_, target)| target).chain([self.otherwise])
    }
}

/// The blocks that `entry` leads to. `None` if a loop can be entered other than at its start.
pub(super) fn order(graph: &Graph, entry: Id) -> Option<Vec<Place>> {
    let mut blocks = Vec::new();
    post_order(graph, entry, &mut HashSet::new(), &mut blocks)?;
    blocks.reverse();
    let index: HashMap<Id, usize> = blocks.iter().copied().zip(0..).collect();
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (from, block) in blocks.iter().enumerate() {
        graph[block].iter().for_each(|to| predecessors[index[to]].push(from));
    }

    // A place is sorted by the starts of the loops around it, outermost first, and then by itself.
    let mut loops_around = vec![Vec::new(); blocks.len()];
    let mut places = Vec::new();
    for (at, &block) in blocks.iter().enumerate() {
        let members = loop_from(at, &predecessors)?;
        members.iter().for_each(|&member| loops_around[member].push(at));
        let key = |last| [&loops_around[at][..], &[last]].concat();
        places.push((key(at), Place::Block(block)));
        if !members.is_empty() {
            places.push((key(usize::MAX), Place::LoopEnd(block)));
        }
    }
    places.sort_by(|(left, _), (right, _)| left.cmp(right));
    Some(places.into_iter().map(|(_, place)| place).collect())
}

fn post_order(graph: &Graph, block: Id, seen: &mut HashSet<Id>, order: &mut Vec<Id>) -> Option<()> {
    if seen.insert(block) {
        graph.get(&block)?.iter().try_for_each(|&next| post_order(graph, next, seen, order))?;
        order.push(block);
    }
    Some(())
}

/// The blocks that lead back to `start`, which are none unless it starts a loop.
fn loop_from(start: usize, predecessors: &[Vec<usize>]) -> Option<HashSet<usize>> {
    let mut pending: Vec<_> =
        predecessors[start].iter().copied().filter(|&at| at >= start).collect();
    let mut members: HashSet<_> = pending.first().map(|_| start).into_iter().collect();
    while let Some(block) = pending.pop() {
        if block < start {
            return None;
        }
        if members.insert(block) {
            pending.extend(&predecessors[block]);
        }
    }
    Some(members)
}

#[cfg(test)]
mod tests {
    use super::Place::{Block, LoopEnd};
    use super::*;

    #[test]
    fn a_loop_stands_before_its_exit_whichever_way_its_branch_is_written() {
        for branch in [vec![3, 4], vec![4, 3]] {
            let graph = Graph::from([(1, vec![2]), (2, branch), (3, vec![2]), (4, vec![])]);
            assert_eq!(
                order(&graph, 1).unwrap(),
                [Block(1), Block(2), Block(3), LoopEnd(2), Block(4)]
            );
        }
    }

    #[test]
    fn a_loop_with_two_ways_in_has_no_order() {
        assert_eq!(order(&Graph::from([(1, vec![2, 3]), (2, vec![3]), (3, vec![2])]), 1), None);
    }
}
