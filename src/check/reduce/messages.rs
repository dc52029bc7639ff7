//! Which ops and posts belong together, and so must go together.

use std::collections::VecDeque;
use std::hash::Hash;

use p2pfuzz_schedule::plan::{Op, OpId, Post};
use p2pfuzz_schedule::{Direction, Plan};
use p2pfuzz_sim::{Matching, Profile};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::cut::{Piece, Unit};
use super::reducer::{Case, Pins};

/// Each message and each collective, with all its ends.
pub(super) fn unpinned(case: &Case, profile: &Profile, pins: &Pins) -> Vec<Unit> {
    let Case { schedule, plan } = case;
    let matching = Matching::new(plan, profile);
    let partners = intended_partners(plan, &matching);
    let messages = case.transfers().filter_map(|op| match partners[op.index()] {
        Some(partner) => (op < partner).then(|| smallvec![Piece::Op(op), Piece::Op(partner)]),
        None => Some(smallvec![Piece::Op(op)]),
    });
    let collectives = (plan.world.group_ids().flat_map(|group| matching.collectives(group)))
        .map(|posts| posts.iter().copied().map(Piece::Post).collect());
    let is_pinned = |piece: &Piece| match *piece {
        Piece::Op(op) => pins.contains(&plan.op_source(schedule, op).span),
        Piece::Post(post) => (plan.statement(schedule, plan[post].step))
            .is_some_and(|statement| pins.contains(&statement.source.span)),
        _ => false,
    };
    let units = messages.chain(collectives);
    units.filter(|unit: &Unit| pins.is_empty() || !unit.iter().any(is_pinned)).collect()
}

/// By op: the other end that its author meant. That is the one it meets, unless their labels or
/// tags differ. Removing two such ends would leave a mismatch that the schedule never had.
pub(super) fn intended_partners(plan: &Plan, matching: &Matching) -> Vec<Option<OpId>> {
    let agree = |a: &Op, b: &Op| a.tag == b.tag && a.label.zip(b.label).is_none_or(|(a, b)| a == b);
    let mut partners: Vec<_> = (plan.op_ids().iter())
        .map(|op| matching.partner(op).filter(|&partner| agree(&plan[op], &plan[partner])))
        .collect();
    pair_the_rest(plan, &mut partners, |op| op.label);
    pair_the_rest(plan, &mut partners, |op| Some(op.tag));
    pair_the_rest(plan, &mut partners, |_| Some(()));
    partners
}

/// Pairs, in list order, the sends and receives between the same ranks that have the same key.
fn pair_the_rest<K: Hash + Eq>(
    plan: &Plan,
    partners: &mut [Option<OpId>],
    key: impl Fn(&Op) -> Option<K>,
) {
    let mut queues: FxHashMap<_, VecDeque<OpId>> = FxHashMap::default();
    for id in plan.posts.iter().flat_map(Post::transfers) {
        let op = &plan[id];
        let (None, Some(key)) = (partners[id.index()], key(op)) else { continue };
        let route = match op.direction {
            Direction::Send => (op.rank, op.peer),
            Direction::Recv => (op.peer, op.rank),
        };
        let queue = queues.entry((route, key)).or_default();
        match queue.pop_front_if(|first| plan[*first].direction != op.direction) {
            Some(first) => {
                (partners[first.index()], partners[id.index()]) = (Some(id), Some(first))
            }
            None => queue.push_back(id),
        }
    }
}
