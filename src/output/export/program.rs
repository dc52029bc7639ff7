//! What each rank of an exported program does, in neither language yet.

use std::collections::BTreeSet;

use p2pfuzz_schedule::{Dtype, Plan, Schedule};

use super::Options;
use super::follow::Follower;
use super::loops::fold_ranks;
use super::node::{Field, Kind, Node};
use super::variables::Variable;

/// What every rank does.
pub(super) struct Program<'a> {
    pub schedule: &'a Schedule,
    pub plan: &'a Plan,
    /// A `Rank` for each rank that does anything, or a `Loop` over several.
    pub ranks: Vec<Node>,
    pub variables: Vec<Vec<Variable>>,
    /// By slot.
    pub is_busy_work: Vec<bool>,
    pub splits: Vec<Splits>,
    /// What it calls its streams.
    pub streams: Vec<String>,
}

/// The elements that an all-to-all sends to each member, and receives from each.
#[derive(PartialEq, Eq)]
pub(super) struct Splits {
    pub sending: Vec<u64>,
    pub receiving: Vec<u64>,
}

impl<'a> Program<'a> {
    /// `plan` is that of `schedule`, with its reads predicted.
    pub fn new(schedule: &'a Schedule, plan: &'a Plan, options: &Options) -> Self {
        let mut follower = Follower::new(schedule, plan, options);
        let (mut ranks, mut variables) = (Vec::new(), Vec::<Vec<Variable>>::new());
        for rank in 0..plan.world.ranks {
            let (body, table) = follower.rank(rank);
            if variables.last() != Some(&table) {
                variables.push(table);
            }
            if !body.is_empty() {
                let node = Node::new(Kind::Rank { variables: variables.len() - 1 });
                ranks.push(Node { body, ..node.with(Field::Peer, rank.into()) });
            }
        }
        let neighbours = ranks.chunk_by(|a, b| rank_of(a) + 1 == rank_of(b));
        let sizes: Vec<_> = neighbours.map(<[Node]>::len).collect();
        let mut ranks = ranks.into_iter();
        let fold_next = |size| fold_ranks(ranks.by_ref().take(size).collect());
        let ranks = sizes.into_iter().flat_map(fold_next).collect();
        let Follower { is_busy_work, splits, streams, .. } = follower;
        Self { schedule, plan, ranks, variables, is_busy_work, splits, streams: streams.names }
    }

    /// Whether any statement is of this kind.
    pub fn has(&self, wanted: impl Fn(Kind) -> bool) -> bool {
        Node::any(&self.ranks, &wanted)
    }

    /// In bytes; 0 if there is none.
    pub fn longest_busy_work(&self) -> u64 {
        let slots = self.plan.slots.iter().zip(&self.is_busy_work);
        slots.filter(|(_, is_busy)| **is_busy).map(|(slot, _)| slot.bytes).max().unwrap_or(0)
    }

    pub fn dtypes_with_specials(&self) -> impl Iterator<Item = Dtype> {
        let dtypes = self.plan.slots.iter().filter_map(|slot| slot.write.specials);
        BTreeSet::from_iter(dtypes).into_iter()
    }
}

/// The number of the rank that a `Rank` node stands for.
pub(super) fn rank_of(node: &Node) -> i64 {
    node.numbers[Field::Peer as usize]
}
