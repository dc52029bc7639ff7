//! Variations on given schedules. Unlike a composed one, each has to be checked.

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

type Mutation = fn(&mut Scenario, &Space, &mut Random);

const MUTATIONS: [Mutation; 9] = [
    resize,
    thin_out,
    reorder_batches,
    force_a_property,
    force_a_property,
    force_a_property,
    |scenario, _, _| scenario.unbatch(),
    |scenario, _, _| scenario.allocate_late ^= true,
    |scenario, _, _| scenario.remove_collectives(|_, _| true),
];

/// Real programs' patterns, by their place in [`Pattern::ALL`], ranks and rounds. To build one takes
/// far longer than to vary it. Those that can't be built, or aren't sound, are `None`.
#[derive(Debug, Default)]
pub(super) struct Workloads(FxHashMap<(usize, u32, u32), Option<Scenario>>);

impl Workloads {
    /// One of them in `world`, with random sizes and a few mutations.
    pub fn draw(&mut self, space: &Space, world: &World, random: &mut Random) -> Option<Scenario> {
        const MOST_RANKS: u32 = 16;
        let ranks = Some(world.ranks).filter(|ranks| (2..=MOST_RANKS).contains(ranks))?;
        let (pattern, rounds) =
            (random.random_range(0..Pattern::ALL.len()), random.random_range(1..=2));
        let build = || {
            let schedule =
                Pattern::ALL[pattern].build(&workload::Options::new(ranks, rounds)).ok()?;
            let mut scenario = Scenario::lift(&Plan::lower(&schedule).ok()?, space.profile);
            scenario.retain_items(|item| !matches!(item, Item::Call(..)));
            let scenario = scenario.edited(Scenario::dissolve_groups);
            (scenario.soundness(space.profile) >= soundness_wanted(space)).then_some(scenario)
        };
        let mut scenario = self.0.entry((pattern, ranks, rounds)).or_insert_with(build).clone()?;
        scenario.world = world.clone();
        resize(&mut scenario, space, random);
        let fits = scenario.memory() <= space.max_memory;
        fits.then(|| mutate(&scenario, Soundness::Sound, space, random))
    }
}

/// `base` with a few mutations. It may be as unpromised as `own` says that `base` is.
pub(super) fn mutate(
    base: &Scenario,
    own: Soundness,
    space: &Space,
    random: &mut Random,
) -> Scenario {
    let least = soundness_wanted(space).min(own);
    let mutants = (1..=random.random_range(1..=3)).rev().map(|mutations| {
        let mut mutant = base.clone();
        for _ in 0..mutations {
            MUTATIONS[random.random_range(0..MUTATIONS.len())](&mut mutant, space, random);
            mutant.normalize();
        }
        mutant
    });
    let is_fit = |it: &Scenario| !it.messages.is_empty() && is_within(it, space, least);
    { mutants }.find(is_fit).unwrap_or_else(|| base.clone())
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
    scenario.memory() <= space.max_memory && scenario.soundness(space.profile) >= least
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

fn thin_out(scenario: &mut Scenario, _: &Space, random: &mut Random) {
    let stays: Vec<_> = scenario.messages.iter().map(|_| random.random_ratio(3, 4)).collect();
    scenario.retain_messages(|id| stays[id as usize]);
}

fn reorder_batches(scenario: &mut Scenario, _: &Space, random: &mut Random) {
    match [Some(Direction::Send), Some(Direction::Recv), None][random.random_range(0..3)] {
        Some(first) => scenario.list_first(first),
        None => scenario.sort_batches(|end| end.message),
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
