//! Variations on given scenarios. Unlike a composed one, one that is varied has to be checked.

use p2pfuzz_schedule::GroupId;
use rand::Rng;
use rand::seq::IteratorRandom;

use super::style::draw_dtype;
use super::{Random, Space, sizes};
use crate::fuzz::bounds::Bounds;
use crate::fuzz::property::{Property, Role, Scope};
use crate::fuzz::scenario::{DIRECTIONS, End, Line, Message, Scenario, Wait};
use crate::fuzz::soundness::Soundness;

/// Ways to post a message otherwise.
const POSTINGS: [fn(Message) -> Message; 7] = [
    |it| Message {
        ends: [End { priority: 1, ..it.ends[0] }, End { priority: 0, ..it.ends[1] }],
        ..it
    },
    |it| Message {
        ends: [End { priority: 0, ..it.ends[0] }, End { priority: 1, ..it.ends[1] }],
        ..it
    },
    |it| it.apart(Wait::Now).batched(false),
    |it| it.apart(Wait::Later).batched(false),
    |it| it.apart(Wait::Last).batched(false),
    |it| it.apart(Wait::Now).in_new_batch(),
    Message::reversed,
];

impl Space {
    /// A variation of `base` that is as sound as it is.
    pub(crate) fn mutate(&self, base: &Scenario, random: &mut Random) -> Scenario {
        const ATTEMPTS: usize = 4;
        let least = soundness_wanted(self).min(base.soundness(self.profile));
        let mutants = std::iter::repeat_with(|| {
            base.edited(|scenario| {
                if random.random_ratio(1, 4) {
                    scenario.lines.retain(|_| random.random_ratio(3, 4));
                }
                self.vary(scenario, random);
            })
        });
        mutants.take(ATTEMPTS).find(|it| is_within(it, self, least)).unwrap_or_else(|| base.clone())
    }

    /// Gives the ops other sizes, ways of posting and properties. It adds and removes none.
    pub(crate) fn vary(&self, scenario: &mut Scenario, random: &mut Random) {
        if random.random_ratio(1, 4) {
            resize(scenario, self, random);
        }
        scenario.allocate_late ^= random.random_ratio(1, 4);
        let mut edit_some = |random: &mut Random, edit: &dyn Fn(&mut Message)| {
            let one_in = random.random_range(1..=2);
            scenario.messages_mut().filter(|_| random.random_ratio(1, one_in)).for_each(edit);
        };
        while random.random_ratio(2, 5) {
            let posting = POSTINGS[random.random_range(0..POSTINGS.len())];
            edit_some(random, &|it| *it = posting(*it));
        }
        let one_in = random.random_range(3..=20);
        for property in Property::all().filter(|it| it.scope != Scope::Layout && (it.allowed)(self))
        {
            if random.random_ratio(1, if property.role == Role::Timing { 4 } else { one_in }) {
                let ends = [&DIRECTIONS[..], &DIRECTIONS[..1], &DIRECTIONS[1..]]
                    [random.random_range(0..3)];
                edit_some(random, &|it| property.force_at(it, ends));
            }
        }
    }
}

/// Appends two messages between one pair of ranks, on two groups, that the two post in opposite
/// orders. The same two go first in one order, since a library may set itself up at a first use.
pub(super) fn cross_groups(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let shares_pair = |it: &&Message| it.group != GroupId::WORLD && !it.is_self();
    let Some(&model) = scenario.messages().find(shares_pair) else { return };
    let mut one =
        Message { ends: Default::default(), ..model }.apart(Wait::Later).batched(random.random());
    let is_reply = random.random();
    let mut other =
        Message { group: GroupId::WORLD, ..if is_reply { one.reversed() } else { one } };
    let mutant = scenario.edited(|mutant| {
        mutant.lines.extend([one.apart(Wait::Later), other.apart(Wait::Now)].map(|it| it.times(1)));
        (one.batch, other.batch) = (Message::NEW_BATCH, Message::NEW_BATCH);
        other.ends[usize::from(is_reply)].priority = 1;
        mutant.lines.extend([one.times(1), other.times(1)]);
    });
    if is_within(&mutant, space, soundness_wanted(space)) {
        *scenario = mutant;
    }
}

/// Splits a batch in two at one end only, where the profile allows it.
pub(super) fn regroup(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let mut mutant = scenario.clone();
    if let Some(end) = mutant.ends_mut().filter(|end| end.batched).choose(random) {
        (end.closes_batch, end.wait) = (true, Wait::Later);
    }
    if is_within(&mutant, space, Soundness::Unpromised) {
        *scenario = mutant;
    }
}

fn soundness_wanted(space: &Space) -> Soundness {
    if space.unpromised { Soundness::Unpromised } else { Soundness::Sound }
}

fn is_within(scenario: &Scenario, space: &Space, least: Soundness) -> bool {
    !scenario.lines.is_empty()
        && scenario.memory() <= space.max_memory
        && scenario.soundness(space.profile) >= least
}

/// Gives all ops a new size, and keeps their proportions. A reduction keeps its dtype.
fn resize(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let share = Message::largest_in(space.max_memory / scenario.ops().max(1));
    let bounds = Bounds::new(space.budget, space.max_memory);
    let most = share.min(*sizes::draw_range(bounds.bytes / 4, random).end()).max(1);
    let dtype = draw_dtype(random);
    let new_largest = sizes::draw_elements(&(1..=most), dtype, random) * dtype.size();
    let old_largest = scenario.lines.iter().map(Line::bytes).max().unwrap_or(0).max(1);
    for line in &mut scenario.lines {
        let scaled = u128::from(line.bytes()) * u128::from(new_largest);
        if line.call().is_none_or(|call| !call.kind.reduces()) {
            line.retype(dtype);
        }
        line.resize(scaled.div_ceil(old_largest.into()) as u64);
    }
}
