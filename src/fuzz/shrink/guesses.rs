//! Small scenarios that may fail as a large one did. They are tried before any descent.
//!
//! A run that passes takes a millisecond, and one that hangs takes seconds and a launch. Cutting a
//! case down step by step fails at every step, while guesses pass until one is nearly minimal.

use std::cmp::Reverse;

use p2pfuzz_schedule::{Direction, GroupId, World};
use p2pfuzz_sim::fault::{Facts, Flag};
use rustc_hash::FxHashSet;

use super::order::Complexity;
use super::timing::timing_choices;
use crate::fuzz::compare::Failure;
use crate::fuzz::property::{Described, Properties, Role, describe};
use crate::fuzz::scenario::{Call, DIRECTIONS, End, Line, Message, Op, Scenario, Storage, Wait};

/// The most ops in a small guess.
pub(super) const SMALL_OPS: u64 = 3;
const MOST_SUSPECTS: usize = 16;
/// So many of them are also tried with other messages beside them.
const LIKELIEST_SUSPECTS: usize = 4;

/// A message that may be at fault, taken out of its scenario.
#[derive(Clone)]
pub(crate) struct Suspect {
    pub world: World,
    pub message: Message,
    /// For its counts, and for whether it is last in its batch.
    pub facts: Facts,
}

impl Suspect {
    /// It keeps the properties that it had only through other ops, as far as one message can.
    pub fn of(world: &World, described: &Described) -> Self {
        let Described { message: own, facts, .. } = *described;
        let mut forced = own;
        for end in DIRECTIONS {
            forced[end] = End { batched: own[end].batched, synced: true, ..End::default() };
            described.ends[end as usize].each().for_each(|it| it.force_at(&mut forced, &[end]));
            forced[end].lead = forced[end].lead.max(own[end].lead);
            if own[end].storage != Storage::Fresh {
                forced[end].storage = own[end].storage;
            }
        }
        let message = Message { ends: forced.ends, batch: None, ..own };
        Self { world: world.clone(), message, facts }
    }

    /// The same between the two ranks of a world with no groups.
    fn between_first_ranks(&self) -> Self {
        let mut moved = Self { world: pair_of_ranks(), ..self.clone() };
        let message = &mut moved.message;
        (message.source, message.destination, message.group) = (0, 1, GroupId::WORLD);
        moved
    }

    /// `message` alone, in flight with copies of itself, and in a batch with a reply.
    pub fn small_scenarios(&self, message: Message) -> Vec<Scenario> {
        let scenario = |lines: &[Line]| Scenario::new(self.world.clone(), lines.iter().copied());
        let mut scenarios = vec![scenario(&[message.times(1)])];
        let together = match message.ends.iter().any(|end| end.batched) {
            true => Message { batch: Message::NEW_BATCH, ..message },
            false => message.apart(Wait::Later),
        };
        let counts = 2..=u64::from(self.facts.in_flight).min(SMALL_OPS);
        scenarios.extend(counts.map(|count| scenario(&[together.times(count)])));
        scenarios.extend((self.facts.nth > 1).then(|| scenario(&[message.times(2)])));
        if self.facts.batch_ops > 1 && !message.is_self() {
            // Both ranks list one message first, or both their receive, or both their send.
            for first in [None, Some(Direction::Recv), Some(Direction::Send)] {
                let mut reply = together.reversed().without_timing();
                first.into_iter().for_each(|end| reply[end].priority = 1);
                scenarios.push(scenario(&[together.times(1), reply.times(1)]));
            }
        }
        scenarios
    }

    /// The suspect among as many copies of `other` as give it its counts. They go before it on its
    /// channel where they can, since they then add to all the counts at once.
    pub fn among(&self, other: Message) -> Scenario {
        let Facts { nth, chunks, batch_ops, in_flight, .. } = self.facts;
        let (own, other) = (self.message, other.without_timing());
        let ops_each = 1 + u64::from(own.is_self());
        let (chunks, batch_ops) = (u64::from(chunks).max(1), u64::from(batch_ops));
        let replies = batch_ops.saturating_sub(chunks * ops_each);
        let is_followed = self.facts.has(Flag::NotLast);
        let last_replies = replies.min(is_followed.into());
        let followers = u64::from(is_followed && replies == 0 && ops_each == 1);
        let before = (chunks - 1).saturating_sub(followers).min(nth - 1);
        let flying =
            u64::from(in_flight).saturating_sub(batch_ops.max(ops_each)).div_ceil(ops_each);
        let flying_before = flying.min(nth - 1 - before);

        let mut reply = other.reversed();
        if own.is_self() {
            let mut peers = self.world.members(own.group);
            let peer = peers.find(|&rank| rank != own.source);
            reply.source = peer.unwrap_or(own.source);
        }
        let wait = if flying > flying_before { Wait::Later } else { Wait::Now };
        let batched = |it: Message| Message { batch: Message::NEW_BATCH, ..it.apart(wait) };
        let lines = [
            other.apart(Wait::Now).times(nth - 1 - before - flying_before),
            other.apart(Wait::Later).times(flying_before),
            batched(reply).times(replies - last_replies),
            batched(other).times(before),
            batched(own).times(1),
            batched(other).times(chunks - 1 - before),
            batched(reply).times(last_replies),
            other.apart(Wait::Later).times(flying - flying_before),
        ];
        Scenario::new(self.world.clone(), lines)
    }

    /// One element on the suspect's channel, in a buffer that the suspect could share.
    pub fn neighbour(&self) -> Message {
        Message { dtype: self.message.dtype, tag: self.message.tag, ..self.message.plain() }
    }
}

fn pair_of_ranks() -> World {
    World { ranks: 2, groups: Vec::new() }
}

pub(super) struct Guesses {
    /// Of a few messages, or of one call.
    pub small: Vec<Scenario>,
    /// With all the counts of a suspect.
    pub counted: Vec<Scenario>,
}

impl Guesses {
    /// `facts` are those that the scenario's messages had when it failed.
    pub fn new(scenario: &Scenario, facts: &[Facts], failure: &Failure, has_queue: bool) -> Self {
        let (mut small, mut counted) = (Vec::new(), Vec::new());
        for (place, suspect) in suspects(scenario, facts, failure).into_iter().enumerate() {
            for suspect in [suspect.between_first_ranks(), suspect] {
                let own = suspect.message;
                let mut forms = vec![own.plain().without_timing(), own.without_timing(), own];
                let alone = |it: Message| Scenario::new(suspect.world.clone(), [it.times(1)]);
                if place >= LIKELIEST_SUSPECTS {
                    small.extend(forms.into_iter().map(alone));
                    continue;
                }
                if place == 0 && !failure.symptom.is_stop() {
                    // Each of these is slow, so only the plain message with a sleep gets company.
                    small.extend(with_timing(forms[1], has_queue).map(alone));
                    if suspect.world == pair_of_ranks() {
                        forms.extend(with_timing(forms[0], false));
                        small.extend(with_timing(forms[0], has_queue).map(alone));
                    }
                }
                small.extend(forms.into_iter().flat_map(|form| suspect.small_scenarios(form)));
                let mut other_place = suspect.clone();
                other_place.facts.nth = suspect.facts.nth.min(suspect.facts.in_flight.into());
                let others = [suspect.neighbour(), suspect.neighbour().batched(false), own];
                counted.extend(others.map(|other| suspect.among(other)));
                counted.push(other_place.among(suspect.neighbour()));
                // A rare failure far down a channel gets many chances on one that is twice as long.
                other_place.facts.nth = 2 * suspect.facts.nth;
                counted.extend((place == 0).then(|| other_place.among(own)));
            }
        }
        for call in scenario.distinct_calls().into_iter().take(MOST_SUSPECTS) {
            let moved = Call { group: GroupId::WORLD, ..call };
            for (world, call) in [(pair_of_ranks(), moved), (scenario.world.clone(), call)] {
                let alone = |it| Scenario::new(world.clone(), [Op::Call(it, Wait::Now).once()]);
                small.extend([Call::plain(call.kind, call.group), call].map(alone));
            }
        }
        Self { small: in_order(small), counted: in_order(counted) }
    }
}

/// The blamed messages and then the most unusual ones, less those that are like an earlier one.
fn suspects(scenario: &Scenario, facts: &[Facts], failure: &Failure) -> Vec<Suspect> {
    let blame: rustc_hash::FxHashMap<_, _> = failure.suspects.iter().zip(0..).collect();
    let blame_of = |it: &Described| blame.get(&it.facts.recv).copied().unwrap_or(u32::MAX);
    let mut messages: Vec<_> = describe(scenario, facts).collect();
    if !failure.symptom.is_stop() && !blame.is_empty() {
        messages.retain(|message| blame_of(message) != u32::MAX);
    }
    messages.sort_by_key(|it| (blame_of(it), Reverse(it.properties().each().count())));
    // A hang in a long run blames all of it, and its messages differ only in their counts.
    let latest = messages.iter().max_by_key(|it| it.facts.nth).copied();
    let widest = messages.iter().max_by_key(|it| (it.facts.in_flight, it.facts.chunks)).copied();
    let mut seen = FxHashSet::default();
    messages.retain(|it| {
        seen.insert((Message { ends: Default::default(), batch: None, ..it.message }, it.ends))
    });
    let early = messages.len().min(LIKELIEST_SUSPECTS - 2);
    messages.splice(early..early, latest.into_iter().chain(widest));
    messages
        .iter()
        .take(MOST_SUSPECTS)
        .map(|message| Suspect::of(&scenario.world, message))
        .collect()
}

/// `message` under each shift of timing. Behind a sleep, its buffers are used at the earliest moment.
fn with_timing(message: Message, has_queue: bool) -> impl Iterator<Item = Message> {
    timing_choices(has_queue).into_iter().map(move |(property, end)| {
        let mut form = message;
        property.force_at(&mut form, &[end]);
        if form.ends.iter().any(|end| end.late) {
            for early_use in Properties::with_role(Role::EarlyUse).each() {
                early_use.force_at(&mut form, &DIRECTIONS);
            }
        }
        form
    })
}

/// The simplest first, but world by world, since each other world takes a launch.
fn in_order(mut scenarios: Vec<Scenario>) -> Vec<Scenario> {
    scenarios.sort_by_cached_key(|scenario| {
        let is_slow = scenario.messages().any(Message::has_timing);
        (scenario.world != pair_of_ranks(), scenario.ops(), is_slow, Complexity::of(scenario))
    });
    scenarios.dedup();
    scenarios
}
