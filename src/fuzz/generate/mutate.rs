//! Variations on given schedules. Unlike a composed one, each has to be checked.

use p2pfuzz_schedule::{Direction, Plan, World};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::style::draw_dtype;
use super::{Random, Space, sizes};
use crate::fuzz::property::{Property, Scope};
use crate::fuzz::scenario::{Item, Message, Scenario};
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

/// A real program's pattern, in `world`, with random sizes and a few mutations.
pub(super) fn workload(space: &Space, world: &World, random: &mut Random) -> Option<Scenario> {
    const MOST_RANKS: u32 = 16;
    if !(2..=MOST_RANKS).contains(&world.ranks) {
        return None;
    }
    let options = workload::Options::new(world.ranks, random.random_range(1..=2));
    let schedule = Pattern::ALL.choose(random)?.build(&options).ok()?;
    let mut scenario = Scenario::lift(&Plan::lower(&schedule).ok()?, space.profile);
    scenario.dissolve_groups();
    scenario.world = world.clone();
    resize(&mut scenario, space, random);
    is_within(&scenario, space, soundness_wanted(space)).then(|| mutate(scenario, space, random))
}

pub(super) fn mutate(mut scenario: Scenario, space: &Space, random: &mut Random) -> Scenario {
    // A variation may be as unpromised as the base is.
    let least = soundness_wanted(space).min(scenario.soundness(space.profile));
    for _ in 0..random.random_range(1..=3) {
        let mutation = MUTATIONS[random.random_range(0..MUTATIONS.len())];
        let mutant = scenario.edited(|scenario| mutation(scenario, space, random));
        if !mutant.messages.is_empty() && is_within(&mutant, space, least) {
            scenario = mutant;
        }
    }
    scenario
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
    let most = share.min(*sizes::draw_range(space.costly, random).end()).max(1);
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
