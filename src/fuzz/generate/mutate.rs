//! Variations on given schedules. Unlike a composed one, one that is reordered has to be checked.

use p2pfuzz_schedule::{Direction, GroupId, Plan, World};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rustc_hash::FxHashMap;

use super::style::draw_dtype;
use super::{Random, Space, sizes};
use crate::fuzz::bounds::Bounds;
use crate::fuzz::property::{Property, Scope};
use crate::fuzz::scenario::{End, Item, Message, MessageId, PostKey, Scenario, Usage};
use crate::fuzz::soundness::Soundness;
use crate::input::workload::{self, Pattern};

/// Ways to post the same messages otherwise. They can make a deadlock.
const REORDERINGS: [fn(&mut Scenario); 5] = [
    |scenario| scenario.list_first(Direction::Send),
    |scenario| scenario.list_first(Direction::Recv),
    |scenario| scenario.sort_batches(|end| end.message),
    Scenario::unbatch,
    |scenario| scenario.remove_collectives(|_, _| true),
];

/// Real programs' patterns, by their place in [`Pattern::ALL`], ranks, rounds and reordering. To
/// build and check one takes far longer than to run it. Those that aren't sound are `None`.
#[derive(Debug, Default)]
pub(super) struct Workloads(FxHashMap<(usize, u32, u32, usize), Option<Scenario>>);

impl Workloads {
    /// One of them in `world`, with random sizes and a few variations.
    pub fn draw(&mut self, space: &Space, world: &World, random: &mut Random) -> Option<Scenario> {
        const MOST_RANKS: u32 = 16;
        let ranks = Some(world.ranks).filter(|ranks| (2..=MOST_RANKS).contains(ranks))?;
        let (pattern, rounds) =
            (random.random_range(0..Pattern::ALL.len()), random.random_range(1..=2));
        let order = random.random_range(0..2 * REORDERINGS.len()).min(REORDERINGS.len());
        let build = || {
            let schedule =
                Pattern::ALL[pattern].build(&workload::Options::new(ranks, rounds)).ok()?;
            let mut scenario = Scenario::lift(&Plan::lower(&schedule).ok()?, space.profile);
            scenario.retain_items(|item| !matches!(item, Item::Call(..)));
            scenario.dissolve_groups();
            REORDERINGS.get(order).inspect(|reorder| reorder(&mut scenario));
            scenario.normalize();
            (scenario.soundness(space.profile) >= soundness_wanted(space)).then_some(scenario)
        };
        let mut scenario =
            self.0.entry((pattern, ranks, rounds, order)).or_insert_with(build).clone()?;
        scenario.world.clone_from(world);
        resize(&mut scenario, space, random);
        let is_sound = vary(&mut scenario, space, random)
            || is_within(&scenario, space, soundness_wanted(space));
        (is_sound && scenario.memory() <= space.max_memory).then_some(scenario)
    }
}

/// A variation of `base` that is as sound as it is.
pub(super) fn mutate(base: &Scenario, space: &Space, random: &mut Random) -> Scenario {
    const ATTEMPTS: usize = 4;
    let least = soundness_wanted(space).min(base.soundness(space.profile));
    let mutants = std::iter::repeat_with(|| {
        base.edited(|scenario| {
            REORDERINGS
                .get(random.random_range(0..2 * REORDERINGS.len()))
                .inspect(|reorder| reorder(scenario));
            vary(scenario, space, random);
        })
    });
    mutants.take(ATTEMPTS).find(|it| is_within(it, space, least)).unwrap_or_else(|| base.clone())
}

/// Makes a few changes, and says whether they are sure to have left it as sound as it was.
fn vary(scenario: &mut Scenario, space: &Space, random: &mut Random) -> bool {
    let messages = scenario.messages.len();
    for _ in 0..random.random_range(1..=3) {
        match random.random_range(0..6) {
            0 => resize(scenario, space, random),
            1 => scenario.allocate_late ^= true,
            2 => {
                let stays: Vec<_> =
                    scenario.messages.iter().map(|_| random.random_ratio(3, 4)).collect();
                scenario.retain_messages(|id| stays[id as usize]);
                scenario.normalize();
            }
            _ => force_a_property(scenario, space, random),
        }
    }
    // A rank that has lost its part in a batch may no longer help to create a communicator.
    scenario.messages.len() == messages
}

/// Appends two messages between one pair of ranks, on two groups, that the two post in opposite
/// orders. The same two go first in one order, since a library may set itself up at a first use.
pub(super) fn cross_groups(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let shares_pair = |it: &&Message| it.group != GroupId::WORLD && !it.is_self();
    let Some(&one) = scenario.messages.iter().find(shares_pair) else { return };
    let other =
        Message { group: GroupId::WORLD, ..if random.random() { one } else { one.reversed() } };
    let (batched, mut mutant) = (random.random(), scenario.clone());
    for is_crossed in [false, true] {
        let first = mutant.messages.len() as MessageId;
        mutant.messages.extend([one, other]);
        for rank in [one.source, one.destination] {
            let program = &mut mutant.programs[rank as usize];
            let (start, flip) =
                (program.len() as PostKey, u32::from(is_crossed && rank == one.source));
            for (post, message) in [(start, first + flip), (start + 1, first + 1 - flip)] {
                let sends = mutant.messages[message as usize].source == rank;
                let direction = if sends { Direction::Send } else { Direction::Recv };
                program.push(Item::End(End {
                    direction,
                    batched,
                    post,
                    message,
                    usage: Usage::default(),
                }));
            }
            program.extend([start, start + 1].map(Item::Wait));
        }
    }
    if is_within(&mutant, space, soundness_wanted(space)) {
        *scenario = mutant;
    }
}

/// Splits some batches in two at one end only, where the profile allows it.
pub(super) fn regroup(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let rank = random.random_range(0..scenario.programs.len());
    let program = &scenario.programs[rank];
    let joints: Vec<_> =
        (1..program.len()).filter(|&i| program[i - 1].same_post(&program[i])).collect();
    let Some(&joint) = joints.choose(random) else { return };
    let mutant = scenario.edited(|scenario| {
        let program = &mut scenario.programs[rank];
        let (old, new) = (program[joint].posted(), program.len() as u32);
        let tail = program[joint..].iter_mut().filter_map(Item::end_mut);
        tail.filter(|end| Some(end.post) == old).for_each(|end| end.post = new);
        program.push(Item::Wait(new));
    });
    if is_within(&mutant, space, Soundness::Unpromised) {
        *scenario = mutant;
    }
}

fn soundness_wanted(space: &Space) -> Soundness {
    if space.unpromised { Soundness::Unpromised } else { Soundness::Sound }
}

fn is_within(scenario: &Scenario, space: &Space, least: Soundness) -> bool {
    !scenario.messages.is_empty()
        && scenario.memory() <= space.max_memory
        && scenario.soundness(space.profile) >= least
}

/// Gives all messages a new size, and keeps their proportions.
fn resize(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let share = Message::largest_in(space.max_memory / scenario.messages.len().max(1) as u64);
    let bounds = Bounds::new(space.budget, space.max_memory);
    let most = share.min(*sizes::draw_range(bounds, random).end()).max(1);
    let dtype = draw_dtype(random);
    let new_largest = sizes::draw_elements(&(1..=most), dtype, random);
    let old_largest = scenario.messages.iter().map(|m| m.elements).max().unwrap_or(0).max(1);
    for message in &mut scenario.messages {
        let scaled = u128::from(message.elements) * u128::from(new_largest);
        (message.dtype, message.elements) = (dtype, scaled.div_ceil(old_largest.into()) as u64);
    }
}

fn force_a_property(scenario: &mut Scenario, space: &Space, random: &mut Random) {
    let can_be_forced = |it: &Property| it.scope != Scope::Layout && (it.allowed)(space);
    let Some(property) = Property::all().filter(can_be_forced).choose(random) else { return };
    let count = scenario.messages.len().max(1) as u32;
    let one_in = if property.scope == Scope::Phase { count } else { random.random_range(1..=3) };
    let chosen: Vec<_> = (0..count).map(|_| random.random_ratio(1, one_in)).collect();
    property.edit(property.force, scenario, |end| chosen[end.message as usize]);
}
