//! The total order on scenarios, which gives one defect one minimum.

use p2pfuzz_schedule::Rank;

use crate::fuzz::scenario::{Item, Message, Scenario};

/// Compared field by field. A message or an end with a property sorts after one without it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Complexity<'a> {
    size: Size,
    groups: usize,
    batched_ends: usize,
    collectives: usize,
    deferred_waits: usize,
    allocate_late: bool,
    spelling: (&'a [Vec<Rank>], &'a [Message], &'a [Vec<Item>]),
}

/// What minimal means.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    /// A collective with one member is only a local copy.
    has_lone_call: bool,
    /// Libraries take other paths for these two, so a maintainer might dismiss a case with one.
    has_self: bool,
    has_empty: bool,
    ranks: u32,
    messages: usize,
    /// Counting each member's.
    calls: usize,
    empty_messages: usize,
    bytes: u64,
}

impl Size {
    pub fn of(scenario: &Scenario) -> Self {
        let messages = &scenario.messages;
        let empty_messages = messages.iter().filter(|message| message.elements == 0).count();
        Self {
            has_lone_call: scenario.calls().any(|call| scenario.world.size(call.group) == 1),
            has_self: messages.iter().any(Message::is_self),
            has_empty: empty_messages > 0,
            ranks: scenario.world.ranks,
            messages: messages.len(),
            calls: scenario.calls().count(),
            empty_messages,
            bytes: scenario.bytes(),
        }
    }
}

impl<'a> Complexity<'a> {
    /// `scenario` is normalized.
    pub fn of(scenario: &'a Scenario) -> Self {
        let Scenario { world, messages, programs, allocate_late, .. } = scenario;
        Self {
            size: Size::of(scenario),
            groups: world.groups.len(),
            batched_ends: scenario.ends().filter(|end| end.batched).count(),
            collectives: scenario.items().filter_map(Item::meets).count(),
            deferred_waits: programs.iter().map(|program| deferred_waits(program)).sum(),
            allocate_late: *allocate_late,
            spelling: (&world.groups, messages, programs),
        }
    }
}

/// The posts that aren't followed by their wait.
fn deferred_waits(program: &[Item]) -> usize {
    let posts = program.chunk_by(Item::same_post).filter(|items| items[0].posted().is_some());
    let waited_at_once =
        program.windows(2).filter(|pair| pair[0].posted().map(Item::Wait) == Some(pair[1]));
    posts.count() - waited_at_once.count()
}
