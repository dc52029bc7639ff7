//! General passes that make any scenario simpler.
//!
//! A pass is a numbered series of edits, the largest first. An edit may give a scenario that is
//! unsound or no simpler; whoever applies it checks.

use std::ops::Range;

use p2pfuzz_schedule::{Dtype, GroupId, Rank};

use crate::fuzz::property::{Edit, Property, Role};
use crate::fuzz::scenario::{Call, Item, Message, MessageId, Scenario, Splits, extend_program};

/// Makes edit number `index` to the scenario, or says that the series has ended.
pub(super) type Pass = fn(&mut Scenario, usize) -> Option<()>;

pub(super) const PASSES: [Pass; 16] = [
    remove_rank,
    remove_messages,
    simplify_whole,
    remove_property_everywhere,
    make_fillers,
    dissolve_group,
    leave_group,
    remove_collective,
    merge_ranks,
    wait_at_once,
    remove_property_of_one_end,
    simplify_message,
    simplify_call,
    remove_rank_with_other_splits,
    reorder_batch,
    swap_ranks,
];

/// `scenario` with edit number `index` of `pass` made to it.
pub(super) fn apply(pass: Pass, index: usize, scenario: &Scenario) -> Option<Scenario> {
    let mut exists = None;
    let edited = scenario.edited(|scenario| exists = pass(scenario, index));
    exists.map(|()| edited)
}

/// Passes that go over single messages, ends or pairs of ranks stop after this many.
const MOST_SINGLED_OUT: usize = 64;

/// Stretch number `index` of `len` things: the halves, then the quarters, down to single things.
/// Of the finer levels it takes only a few. If no 32nd of a schedule can go, the failure needs
/// a count, and no smaller part can go either.
fn stretch(len: usize, index: usize) -> Option<Range<usize>> {
    const FULL_LEVELS: u32 = 5;
    const SPREAD: usize = 8;
    let (level, part) = match index.checked_sub((2 << FULL_LEVELS) - 2) {
        None => ((index + 2).ilog2(), index + 2 - (1 << (index + 2).ilog2())),
        Some(beyond) => {
            let level = FULL_LEVELS + 1 + (beyond / SPREAD) as u32;
            (level, ((1 << level) - 1) * (beyond % SPREAD) / (SPREAD - 1))
        }
    };
    // Start from the end: what comes after the failure is the likeliest to be unneeded.
    (1 << (level - 1) < len.max(2))
        .then(|| len - ((len * (part + 1)) >> level)..len - ((len * part) >> level))
}

fn remove_messages(scenario: &mut Scenario, index: usize) -> Option<()> {
    let gone = stretch(scenario.messages.len(), index)?;
    scenario.retain_messages(|id| !gone.contains(&(id as usize)));
    Some(())
}

fn remove_rank(scenario: &mut Scenario, index: usize) -> Option<()> {
    let ranks = scenario.world.ranks as usize;
    let gone = stretch(ranks, index).filter(|_| ranks > 1)?;
    let place = |rank| {
        (!gone.contains(&rank))
            .then(|| (rank - if rank < gone.end { 0 } else { gone.len() }) as Rank)
    };
    scenario.move_ranks((ranks - gone.len()) as u32, &(0..ranks).map(place).collect::<Vec<_>>());
    Some(())
}

fn simplify_whole(scenario: &mut Scenario, index: usize) -> Option<()> {
    let edits: [fn(&mut Scenario); 7] = [
        |it| it.remove_collectives(|_, _| true),
        |it| it.ends_mut().for_each(|end| end.usage.synced = false),
        |it| it.allocate_late = false,
        |it| it.wait_at_once(|_, _| true),
        wait_in_order,
        |it| it.sort_batches(|end| end.message),
        |it| it.messages.iter_mut().for_each(|message| message.retype(Dtype::U8)),
    ];
    edits.get(index).map(|edit| edit(scenario))
}

fn removable() -> impl Iterator<Item = Property> {
    Property::all().filter(|property| property.is_removable())
}

fn remove_property_everywhere(scenario: &mut Scenario, index: usize) -> Option<()> {
    removable().nth(index).map(|property| property.remove_everywhere(scenario))
}

fn remove_property_of_one_end(scenario: &mut Scenario, index: usize) -> Option<()> {
    let properties: Vec<_> = removable().filter(|it| it.remove.is_local()).collect();
    let property = properties[index % properties.len()];
    let chosen = *scenario.ends().take(MOST_SINGLED_OUT).nth(index / properties.len())?;
    property.edit(property.remove, scenario, |end| *end == chosen);
    Some(())
}

fn wait_in_order(scenario: &mut Scenario) {
    for program in &mut scenario.programs {
        let are_waits = |a: &Item, b: &Item| matches!((a, b), (Item::Wait(_), Item::Wait(_)));
        program.chunk_by_mut(are_waits).for_each(<[_]>::sort_unstable);
    }
}

/// Turns messages into fillers: one byte each, with no properties of their own.
fn make_fillers(scenario: &mut Scenario, index: usize) -> Option<()> {
    let len = scenario.messages.len();
    let chosen = index.checked_sub(1).map_or(Some(0..len), |index| stretch(len, index))?;
    for message in &mut scenario.messages[chosen.clone()] {
        *message = Message::plain(message.source, message.destination, message.group);
    }
    let is_plain_edit =
        |it: &Property| it.role == Role::Ordinary && matches!(it.remove, Edit::End(_));
    for property in Property::all().filter(is_plain_edit) {
        property.edit(property.remove, scenario, |end| chosen.contains(&(end.message as usize)));
    }
    Some(())
}

fn dissolve_group(scenario: &mut Scenario, index: usize) -> Option<()> {
    (index < scenario.world.groups.len()).then(|| scenario.dissolve_group(GroupId::declared(index)))
}

fn leave_group(scenario: &mut Scenario, index: usize) -> Option<()> {
    let members =
        |(group, members): (usize, &Vec<Rank>)| (0..members.len()).map(move |at| (group, at));
    let (group, at) = scenario.world.groups.iter().enumerate().flat_map(members).nth(index)?;
    if scenario.world.groups[group].len() > 1 {
        scenario.world.groups[group].remove(at);
        scenario.remove_collectives(|id, _| id == GroupId::declared(group));
    }
    Some(())
}

fn remove_collective(scenario: &mut Scenario, index: usize) -> Option<()> {
    let groups = scenario.world.groups.len() + 1;
    let most =
        scenario.programs.iter().map(|items| items.iter().filter_map(Item::meets).count()).max()?;
    let gone = (GroupId((index % groups) as u32), index / groups);
    (gone.1 < most.min(MOST_SINGLED_OUT))
        .then(|| scenario.remove_collectives(|group, turn| (group, turn) == gone))
}

fn rank_pair(scenario: &Scenario, index: usize) -> Option<(Rank, Rank)> {
    let ranks = scenario.world.ranks;
    let pairs = (0..ranks).rev().flat_map(|high| (0..high).map(move |low| (low, high)));
    pairs.take(MOST_SINGLED_OUT).nth(index)
}

/// Has one rank do another's work too, before or after its own.
fn merge_ranks(scenario: &mut Scenario, index: usize) -> Option<()> {
    let (kept, gone) = rank_pair(scenario, index / 2).filter(|_| scenario.world.ranks > 2)?;
    let is_between =
        |m: &Message| [m.source.min(m.destination), m.source.max(m.destination)] == [kept, gone];
    let stays: Vec<_> = scenario.messages.iter().map(|message| !is_between(message)).collect();
    scenario.retain_messages(|id| stays[id as usize]);
    scenario.remove_collectives(|_, _| true);
    for message in &mut scenario.messages {
        for rank in [&mut message.source, &mut message.destination] {
            *rank = if *rank == gone { kept } else { *rank };
        }
    }
    if index % 2 == 1 {
        scenario.programs.swap(kept as usize, gone as usize);
    }
    let more = std::mem::take(&mut scenario.programs[gone as usize]);
    extend_program(&mut scenario.programs[kept as usize], more);
    scenario.remove_rank(gone);
    Some(())
}

fn swap_ranks(scenario: &mut Scenario, index: usize) -> Option<()> {
    let (a, b) = rank_pair(scenario, index)?;
    let mut places: Vec<_> = (0..scenario.world.ranks).map(Some).collect();
    places.swap(a as usize, b as usize);
    scenario.move_ranks(scenario.world.ranks, &places);
    Some(())
}

/// First for all the posts of a rank, then for one.
fn wait_at_once(scenario: &mut Scenario, index: usize) -> Option<()> {
    let whole_ranks = (0..scenario.world.ranks).map(|rank| (rank, None));
    let posts = scenario.programs.iter().zip(0..).flat_map(|(program, rank)| {
        program
            .chunk_by(Item::same_post)
            .filter_map(move |items| Some((rank, Some(items[0].posted()?))))
    });
    let (rank, post) = whole_ranks.chain(posts).take(MOST_SINGLED_OUT).nth(index)?;
    scenario.wait_at_once(|poster, key| poster == rank && post.is_none_or(|post| post == key));
    Some(())
}

fn simplify_message(scenario: &mut Scenario, index: usize) -> Option<()> {
    let edits: [fn(&mut Message); 2] =
        [|message| message.elements = message.elements.max(1), |message| message.retype(Dtype::U8)];
    let mut messages = scenario.messages.iter_mut().take(MOST_SINGLED_OUT);
    messages.nth(index / edits.len()).map(edits[index % edits.len()])
}

fn simplify_call(scenario: &mut Scenario, index: usize) -> Option<()> {
    let edits: [fn(&mut Call); 4] = [
        |call| call.splits = Splits::Even,
        |call| call.splits = call.splits.min(Splits::Listed),
        |call| call.retype(Dtype::U8),
        |call| call.root = 0,
    ];
    let call =
        scenario.distinct_calls().into_iter().take(MOST_SINGLED_OUT).nth(index / edits.len())?;
    scenario.edit_calls(call, edits[index % edits.len()]);
    Some(())
}

/// The part that a failure needs may be the last rank's, and among the others only by another seed.
fn remove_rank_with_other_splits(scenario: &mut Scenario, index: usize) -> Option<()> {
    const SEEDS: usize = 8;
    let call = scenario.calls().find(|call| call.splits > Splits::Listed)?;
    (index < SEEDS && scenario.world.ranks > 2).then(|| {
        scenario.edit_calls(call, |call| call.splits = Splits::Uneven(index as u8));
        scenario.remove_rank(scenario.world.ranks - 1);
    })
}

/// Lists the sends first in the batches of one rank.
fn reorder_batch(scenario: &mut Scenario, index: usize) -> Option<()> {
    for post in scenario.programs.get_mut(index)?.chunk_by_mut(Item::same_post) {
        post.sort_by_key(|item| item.end().map(|end| end.direction));
    }
    (index < MOST_SINGLED_OUT).then_some(())
}

/// The sets of messages whose size is to be lowered together: those of one size, which a defect
/// may need to be equal, and then each by itself.
pub(super) fn sets_to_resize(scenario: &Scenario) -> Vec<Vec<MessageId>> {
    let large =
        (0..scenario.messages.len() as MessageId).filter(|&id| scenario.message(id).elements > 1);
    let mut large: Vec<_> = large.collect();
    let shape = |&id: &MessageId| (scenario.message(id).dtype, scenario.message(id).elements);
    large.sort_by_key(shape);
    let alike = large.chunk_by(|a, b| shape(a) == shape(b)).filter(|set| set.len() > 1);
    alike.chain(large.chunks(1)).take(MOST_SINGLED_OUT).map(<[_]>::to_vec).collect()
}
