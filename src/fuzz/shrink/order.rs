//! The total order on scenarios, which gives one defect one minimum.

use p2pfuzz_schedule::Rank;

use crate::fuzz::scenario::{Item, Memory, Message, Scenario, Storage, Touch};

/// Compared field by field. Sleeps don't count: they are chosen by what they do to the rate.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Complexity {
    pub size: Size,
    groups: usize,
    batched_ends: usize,
    oddities: usize,
    other_items: usize,
    unwaited_posts: usize,
    allocate_late: bool,
    spelling: (Vec<Vec<Rank>>, Vec<Message>, Vec<Vec<Item>>),
}

/// What minimal means.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    /// Sends to self and empty messages take other paths in a library, and may be dismissed.
    has_self: bool,
    has_empty: bool,
    ranks: u32,
    messages: usize,
    empty_messages: usize,
    bytes: u64,
}

impl Complexity {
    /// `scenario` is normalized.
    pub fn of(scenario: &Scenario) -> Self {
        let Scenario { world, messages, programs, allocate_late } = scenario;
        let empty_messages = messages.iter().filter(|message| message.elements == 0).count();
        let is_awake = |item: &Item| !matches!(item, Item::Sleep(_));
        let programs: Vec<Vec<_>> =
            programs.iter().map(|items| items.iter().copied().filter(is_awake).collect()).collect();
        let is_other =
            |item: &&Item| matches!(item, Item::Collective(..) | Item::Barrier(_) | Item::Sync);
        Self {
            size: Size {
                has_self: messages.iter().any(Message::is_self),
                has_empty: empty_messages > 0,
                ranks: world.ranks,
                messages: messages.len(),
                empty_messages,
                bytes: scenario.bytes(),
            },
            groups: world.groups.len(),
            batched_ends: scenario.ends().filter(|end| end.batched).count(),
            oddities: messages.iter().map(message_oddities).sum::<usize>()
                + scenario.ends().map(|end| memory_oddities(end.memory)).sum::<usize>(),
            other_items: scenario.items().filter(is_other).count(),
            unwaited_posts: programs.iter().map(|program| departures_from_blocking(program)).sum(),
            allocate_late: *allocate_late,
            spelling: (world.groups.clone(), messages.clone(), programs),
        }
    }
}

fn count(properties: &[bool]) -> usize {
    properties.iter().filter(|&&holds| holds).count()
}

fn message_oddities(message: &Message) -> usize {
    count(&[message.tag != 0, message.specials, message.transposed, message.longer_receive])
}

fn memory_oddities(Memory { lead, storage, touch }: Memory) -> usize {
    count(&[
        lead > 0,
        lead > 1,
        storage != Storage::Fresh,
        touch > Touch::Nothing,
        touch > Touch::Read,
    ])
}

/// Each post that isn't waited at once, and each wait or drop that isn't such a wait.
fn departures_from_blocking(program: &[Item]) -> usize {
    let posts =
        program.chunk_by(Item::same_post).filter(|items| items[0].posted().is_some()).count();
    let handled =
        program.iter().filter(|item| matches!(item, Item::Wait(_) | Item::Drop(_))).count();
    let at_once =
        program.windows(2).filter(|pair| pair[0].posted().map(Item::Wait) == Some(pair[1]));
    posts + handled - 2 * at_once.count()
}
