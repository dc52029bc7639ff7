//! Removes ranks and groups, and renumbers the rest.

use p2pfuzz_schedule::plan::{CollectiveCall, OpId};
use p2pfuzz_schedule::{Action, Direction, GroupId, Plan, Rank, Schedule};
use p2pfuzz_sim::{Matching, Profile};
use rustc_hash::FxHashMap;

use super::collectives;
use super::cut::{self, Piece};
use super::reducer::{Case, Pins};

/// The ranks that hold nothing pinned, and are the peer of nothing pinned.
pub(super) fn unpinned(case: &Case, pins: &Pins) -> Vec<Rank> {
    let Case { schedule, plan } = case;
    let mut is_pinned: Vec<_> = (schedule.ranks.iter())
        .map(|statements| statements.iter().any(|statement| pins.contains(&statement.source.span)))
        .collect();
    for op in case.transfers().filter(|&op| pins.contains(&plan.op_source(schedule, op).span)) {
        is_pinned[plan[op].rank as usize] = true;
        is_pinned[plan[op].peer as usize] = true;
    }
    let pinned = schedule.ranks.iter().flatten().filter(|it| pins.contains(&it.source.span));
    for root in pinned.filter_map(|statement| statement.action.collective()?.root) {
        is_pinned[root as usize] = true;
    }
    (0..plan.world.ranks).filter(|&rank| !is_pinned[rank as usize]).collect()
}

/// Removes `ranks`, with every op to or from them and every collective that one is the root of.
pub(super) fn without(case: &Case, ranks: &[Rank]) -> Schedule {
    remove(case, &membership(case, ranks), &FxHashMap::default())
}

/// The ranks that have one receive and one send, with different peers, as in a ring.
pub(super) fn relays(case: &Case) -> Vec<Rank> {
    (0..case.plan.world.ranks).filter(|&rank| relay_ends(&case.plan, rank).is_some()).collect()
}

/// The receive and the send of a relay.
fn relay_ends(plan: &Plan, rank: Rank) -> Option<[OpId; 2]> {
    let mut ops = plan.ranks[rank as usize].posts.iter().flat_map(|post| plan[post].transfers());
    let (a, b, None) = (ops.next()?, ops.next()?, ops.next()) else { return None };
    let is_relay = plan[a].direction != plan[b].direction && plan[a].peer != plan[b].peer;
    is_relay.then_some(if plan[a].direction == Direction::Recv { [a, b] } else { [b, a] })
}

/// Removes `relays`, and has what was sent into a chain of them go straight to its far end.
pub(super) fn bypass(case: &Case, profile: &Profile, relays: &[Rank]) -> Schedule {
    let plan = &case.plan;
    let (goes, matching) = (membership(case, relays), Matching::new(plan, profile));
    let far_end = |send: OpId| {
        let mut recv = matching.partner(send)?;
        while goes[plan[recv].rank as usize] {
            recv = matching.partner(relay_ends(plan, plan[recv].rank)?[1])?;
        }
        Some(recv).filter(|&recv| plan[recv].rank != plan[send].rank)
    };
    let mut joined = FxHashMap::default();
    for send in case.transfers() {
        let op = &plan[send];
        let enters = !goes[op.rank as usize] && goes[op.peer as usize];
        if enters
            && op.direction == Direction::Send
            && let Some(recv) = far_end(send)
        {
            joined.extend([(send, recv), (recv, send)]);
        }
    }
    remove(case, &goes, &joined)
}

fn membership(case: &Case, ranks: &[Rank]) -> Vec<bool> {
    let mut is_member = vec![false; case.plan.ranks.len()];
    ranks.iter().for_each(|&rank| is_member[rank as usize] = true);
    is_member
}

/// `joined` has a new other end for some of the ops whose peer goes.
fn remove(case: &Case, goes: &[bool], joined: &FxHashMap<OpId, OpId>) -> Schedule {
    let plan = &case.plan;
    let stays = |op: &OpId| {
        let [rank, peer] = [plan[*op].rank, plan[*op].peer].map(|rank| goes[rank as usize]);
        !rank && (!peer || joined.contains_key(op))
    };
    let call_stays = |call: &&CollectiveCall| {
        call.root.into_iter().chain([plan[call.post].rank]).all(|rank| !goes[rank as usize])
    };
    let (ops, calls) = (case.transfers(), plan.collectives.iter());
    let ops_gone = ops.clone().filter(|op| !stays(op)).map(Piece::Op);
    let calls_gone = calls.clone().filter(|it| !call_stays(it)).map(|it| Piece::Post(it.post));
    let mut schedule = cut::without_pieces(case, ops_gone.chain(calls_gone));

    let numbers = new_numbers(goes.iter().copied());
    let kept = collectives::kept_members(&plan.world, |rank| !goes[rank as usize]);
    let mut calls_left = calls.filter(call_stays);
    for statement in schedule.ranks.iter_mut().flatten() {
        if let Action::Collective { collective, .. } = &mut statement.action
            && let Some(call) = calls_left.next()
        {
            collectives::resize(collective, plan, call, &kept, u64::MAX);
            collective.root = call.root.map(|root| numbers[root as usize]);
        }
    }
    let actions = schedule.ranks.iter_mut().flatten().map(|statement| &mut statement.action);
    for (transfer, op) in actions.flat_map(Action::transfers_mut).zip(ops.filter(stays)) {
        if let Some(&other_end) = joined.get(&op) {
            transfer.peer = plan[other_end].rank;
            if transfer.direction == Direction::Recv {
                (transfer.tag, transfer.label) = (plan[other_end].tag, plan[other_end].label);
            }
        }
        transfer.peer = numbers[transfer.peer as usize];
    }
    let mut rank_goes = goes.iter();
    schedule.ranks.retain(|_| rank_goes.next() == Some(&false));
    for group in &mut schedule.groups {
        group.members.retain(|&member| !goes[member as usize]);
        group.members.iter_mut().for_each(|member| *member = numbers[*member as usize]);
    }
    let is_empty: Vec<_> = schedule.groups.iter().map(|group| group.members.is_empty()).collect();
    remove_groups(&mut schedule, &is_empty);
    schedule
}

/// By entry: how many earlier ones stay.
fn new_numbers(goes: impl Iterator<Item = bool>) -> Vec<u32> {
    goes.scan(0, |next, goes| Some(std::mem::replace(next, *next + u32::from(!goes)))).collect()
}

/// The declared groups that nothing is posted in, by index.
pub(super) fn unused_groups(case: &Case) -> Vec<usize> {
    let mut is_used = vec![false; case.schedule.groups.len()];
    let used = case.plan.posts.iter().filter_map(|post| post.group.declared_index());
    used.for_each(|index| is_used[index] = true);
    (0..is_used.len()).filter(|&index| !is_used[index]).collect()
}

/// Removes the declared groups with these indices. What was posted in them moves to `world`.
pub(super) fn without_groups(case: &Case, indices: &[usize]) -> Schedule {
    let mut goes = vec![false; case.schedule.groups.len()];
    indices.iter().for_each(|&index| goes[index] = true);
    let mut schedule = case.draft();
    remove_groups(&mut schedule, &goes);
    schedule
}

fn remove_groups(schedule: &mut Schedule, goes: &[bool]) {
    let numbers = new_numbers(goes.iter().copied());
    let renumber = |group: GroupId| match group.declared_index() {
        Some(index) if !goes[index] => GroupId::declared(numbers[index] as usize),
        _ => GroupId::WORLD,
    };
    schedule.ranks.iter_mut().flatten().for_each(|statement| statement.action.regroup(renumber));
    let mut group_goes = goes.iter();
    schedule.groups.retain(|_| group_goes.next() == Some(&false));
}
