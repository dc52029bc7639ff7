//! Lists the scenes that could be the cheapest for a query.
//!
//! Each step decides one more part of a scene, in every way that is worth trying. Counts are tried
//! only at their least, and where one kind of message can stand in for another.

use p2pfuzz::schedule::{Direction, Dtype};
use p2pfuzz::sim::fault::{Condition, Effect, Flag, Flags, Quantity};

use super::place::Place;
use super::scene::{BUFFER_FLAGS, Batch, POST_FLAGS, Scene};
use super::{ENDS, Query, RECV, SEND};

type Step = fn(Scene, &Query) -> Vec<Scene>;

pub fn scenes(query: &Query) -> Vec<Scene> {
    let places = Place::all(query);
    let mut scenes = Vec::new();
    for chosen in choices(query) {
        let Some((dtype, elements)) = payload(query, chosen[SEND] | chosen[RECV]) else { continue };
        scenes.extend(places.iter().map(|&place| Scene {
            effect: query.fault.effect,
            place,
            dtype,
            elements,
            chosen,
            is_batched: false,
            batch: Batch::default(),
            nth: 1,
            pending_ops: 0,
            has_one_buffer: false,
        }));
    }
    let steps: [Step; 5] = [orders, joint_flags, widths, places_on_channel, ops_in_flight];
    for step in steps {
        scenes = scenes.into_iter().flat_map(|scene| step(scene, query)).collect();
    }
    scenes.retain(|scene| scene.fits(query));
    scenes
}

/// Each way to give the two ends the wanted flags that don't follow from the rest of a scene.
fn choices(query: &Query) -> Vec<[Flags; 2]> {
    let mut needed = [Flags::default(); 2];
    needed[SEND] = needed[SEND].with(Flag::Overwritten, query.fault.effect == Effect::EarlySend);
    let mut choices = vec![needed];
    for condition in &query.fault.conditions.0 {
        let (flag, ends) = match *condition {
            Condition::Flag(flag) => (flag, vec![SEND, RECV]),
            Condition::FlagAt(end, flag) => (flag, vec![end as usize]),
            Condition::Compare(..) | Condition::Dtype(_) => continue,
            _ => panic!("the benchmark's model lacks the condition `{condition}`"),
        };
        let extend = |chosen| ends.iter().filter_map(move |&end| give(chosen, flag, end));
        choices = choices.into_iter().flat_map(extend).collect();
        choices.dedup();
    }
    choices
}

fn give(mut chosen: [Flags; 2], flag: Flag, end: usize) -> Option<[Flags; 2]> {
    use Flag::*;
    match flag {
        Batched | Single | ToSelf | Subgroup | Renumbered | NotLast | RecvFirst => {}
        Strided | Tagged => chosen = chosen.map(|flags| flags.with(flag, true)),
        Overwritten if end == RECV => return None,
        // The model has no streams.
        SideStream | AfterEvent | SideWait => return None,
        Busy => chosen[end] = chosen[end].with(Busy, true).with(Unsynced, true),
        Misaligned | Reused | SecondWait | Dropped | Overwritten | Specials | Shared | Unsynced => {
            chosen[end] = chosen[end].with(flag, true);
        }
    }
    Some(chosen)
}

/// The victim's dtype and elements: as few bytes as can be, and none only if it must be empty.
fn payload(query: &Query, flags: Flags) -> Option<(Dtype, u64)> {
    /// More than any gap between the sizes that a dtype, a transposition and a `!=` leave.
    const STEPS: u64 = 8;
    let effect = query.fault.effect;
    let fewest_bytes = if effect == Effect::Truncate { 2 } else { 1 };
    let is_possible = |&(dtype, elements): &(Dtype, u64)| {
        let bytes = elements * dtype.size();
        (bytes >= fewest_bytes || !effect.is_on_data())
            && query.allows(Quantity::Bytes, bytes)
            && query.allows_dtype(dtype)
            && (dtype.is_float() || !flags.has(Flag::Specials))
            && (!flags.has(Flag::Strided) || least_factor(elements).is_some())
    };
    let candidates = Dtype::BASIC.iter().flat_map(|&dtype| {
        let starts = query.edges(Quantity::Bytes).chain([0]).map(move |edge| edge / dtype.size());
        starts.flat_map(move |start| (start..start + STEPS).map(move |elements| (dtype, elements)))
    });
    let cost =
        |&(dtype, elements): &(Dtype, u64)| (elements == 0, elements * dtype.size(), dtype.size());
    candidates.filter(is_possible).min_by_key(cost)
}

/// A transposed view has two dimensions of more than one element, so its size isn't prime.
pub fn least_factor(elements: u64) -> Option<u64> {
    (2..=elements.isqrt()).find(|&factor| elements.is_multiple_of(factor))
}

/// Unbatched, and batched with each choice of what is listed after the victim.
fn orders(scene: Scene, _: &Query) -> Vec<Scene> {
    let is_self = scene.place.is_self();
    let directions = [None, Some(Direction::Send), Some(Direction::Recv)];
    let thirds = |is_possible| &directions[..if is_possible { 3 } else { 1 }];
    let has_third = scene.place.third.is_some();
    let mut scenes = if is_self { Vec::new() } else { vec![scene] };
    for &first in &directions[usize::from(is_self)..] {
        for (after, reverse_after) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
            for &at_sender in thirds(has_third) {
                for &at_receiver in thirds(has_third && !is_self) {
                    let third_after = [at_sender, at_receiver];
                    let batch = Batch { first, after, reverse_after, third_after, ..scene.batch };
                    scenes.push(Scene { is_batched: true, batch, ..scene });
                }
            }
        }
    }
    scenes.retain(|scene| !is_self || scene.batch.reverse_after == 0);
    scenes
}

/// Whether two ops have one buffer, and the flags that ops with one post or buffer have in common.
fn joint_flags(scene: Scene, _: &Query) -> Vec<Scene> {
    let either = scene.chosen[SEND] | scene.chosen[RECV];
    let joined = |scene: Scene, flags: &[Flag]| {
        let join =
            |end: Flags| flags.iter().fold(end, |end, &flag| end.with(flag, either.has(flag)));
        Scene { chosen: scene.chosen.map(join), ..scene }
    };
    let mut scenes = if scene.place.is_self() {
        vec![joined(scene, &POST_FLAGS)]
    } else if scene.is_mirrored() {
        vec![scene, joined(scene, &POST_FLAGS)]
    } else {
        vec![scene]
    };
    scenes.dedup();
    if either.has(Flag::Shared) && scene.batch.first.is_some() {
        let holds_both_ends = scene.place.is_self() || scene.is_mirrored();
        let flags: &[Flag] = if holds_both_ends { &BUFFER_FLAGS } else { &[] };
        let share = |&scene| Scene { has_one_buffer: true, ..joined(scene, flags) };
        scenes.extend(scenes.iter().map(share).collect::<Vec<_>>());
    }
    let is_waited_or_dropped = |end: &Flags| !(end.has(Flag::Dropped) && end.has(Flag::SecondWait));
    scenes.retain(|scene| scene.chosen.iter().all(is_waited_or_dropped));
    scenes
}

/// Fills the batch up to an allowed width: from its own channel, and then from each other source.
fn widths(scene: Scene, query: &Query) -> Vec<Scene> {
    if !scene.is_batched {
        return vec![scene];
    }
    let per_message = scene.ops_per_message();
    let own = scene.quantity(Quantity::Chunks);
    let Some(fewest) = query.least(Quantity::Chunks, own) else { return Vec::new() };
    // A mirrored victim has chunks of its own.
    let reverse = 1 + scene.batch.reverse_after;
    let for_mirror = if scene.is_mirrored() { fewest.saturating_sub(reverse) } else { 0 };
    let other_ops = scene.post_ops() - own * per_message + for_mirror;

    let mut scenes = Vec::new();
    for width in two_least(query, Quantity::BatchOps, other_ops + fewest * per_message) {
        let room = (width - other_ops) / per_message;
        let nth = query.least(Quantity::Nth, 1).unwrap_or(1);
        let ceilings = [fewest, nth + own - 1, room - 1, room];
        let mut counts: Vec<_> = (ceilings.into_iter())
            .filter_map(|ceiling| query.greatest(Quantity::Chunks, ceiling.min(room)))
            .filter(|&chunks| chunks >= fewest)
            .collect();
        counts.dedup();
        for chunks in counts {
            let batch = Batch { before: chunks - own, reverse_before: for_mirror, ..scene.batch };
            scenes.extend(padded(Scene { batch, ..scene }, width));
        }
    }
    scenes
}

fn padded(scene: Scene, width: u64) -> Vec<Scene> {
    let missing = width - scene.post_ops();
    if missing == 0 {
        return vec![scene];
    }
    let mut batches = Vec::new();
    if !scene.place.is_self() {
        batches.push(Batch { reverse_before: scene.batch.reverse_before + missing, ..scene.batch });
    }
    if scene.place.third.is_some() {
        for end in ENDS.map(|end| scene.side(end as usize)) {
            let mut batch = scene.batch;
            batch.third_before[end] = missing;
            batches.push(batch);
        }
    }
    batches.dedup();
    batches.into_iter().map(|batch| Scene { batch, ..scene }).collect()
}

/// Chooses `nth`, and lists after the victim those of its batch that don't fit before it.
fn places_on_channel(scene: Scene, query: &Query) -> Vec<Scene> {
    let lowest = if scene.effect == Effect::Stale { 2 } else { 1 };
    let floors = query.edges(Quantity::Nth).chain([lowest, scene.batch.before + 1]);
    let mut values: Vec<_> =
        floors.filter_map(|floor| query.least(Quantity::Nth, floor.max(lowest))).collect();
    values.sort_unstable();
    values.dedup();
    let place = |nth: u64| {
        let mut batch = scene.batch;
        let most_before = if scene.effect == Effect::EarlySend { 0 } else { nth - 1 };
        let excess = batch.before.saturating_sub(most_before);
        batch.before -= excess;
        batch.after += excess;
        if scene.is_mirrored() {
            let excess = batch.reverse_before.saturating_sub(most_before);
            batch.reverse_before -= excess;
            batch.reverse_after += excess;
        }
        Scene { nth, batch, ..scene }
    };
    values.into_iter().map(place).collect()
}

fn ops_in_flight(scene: Scene, query: &Query) -> Vec<Scene> {
    let own = scene.quantity(Quantity::InFlight);
    let values = two_least(query, Quantity::InFlight, own);
    values.map(|ops| Scene { pending_ops: ops - own, ..scene }).collect()
}

/// The second may be the cheaper, since sends to self add ops two at a time.
fn two_least(query: &Query, quantity: Quantity, floor: u64) -> impl Iterator<Item = u64> {
    let least = query.least(quantity, floor);
    least.into_iter().chain(least.and_then(|least| query.least(quantity, least + 1)))
}
