//! One message, in the simplest surroundings that give it certain facts.
//!
//! Removing things one at a time from a batch of 1,000 ops or a run of 5,000 takes thousands of
//! runs. A sketch has the same place in its batch and on its channel as the message that was
//! blamed, as two numbers that can be bisected.

use std::ops::Range;

use p2pfuzz_schedule::{Direction, GroupId, Rank, World};
use p2pfuzz_sim::fault::{Facts, Flag};

use super::SLEEP_MICROS;
use crate::fuzz::scenario::{
    End, Item, Memory, Message, MessageId, PostKey, Scenario, Storage, Touch,
};

const DIRECTIONS: [Direction; 2] = [Direction::Send, Direction::Recv];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sketch {
    pub world: World,
    pub message: Message,
    /// The sender's, then the receiver's.
    pub sides: [Side; 2],
    pub batched: bool,
    /// Its place on its channel, from 1.
    pub nth: u64,
    /// The least number of ops in its batch.
    pub batch_ops: u64,
    /// Whether another op follows it in its batch.
    pub not_last: bool,
    pub company: Company,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Side {
    pub memory: Memory,
    pub ending: Ending,
    /// Whether its rank sleeps before posting it.
    pub late: bool,
}

/// What becomes of a post's handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    #[default]
    Waited,
    WaitedTwice,
    Dropped,
}

/// A second message, in flight with the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Company {
    Alone,
    /// One like it follows on the same channel.
    Twin,
    /// One like it goes the other way in the same batch; with what the sender and the receiver list first.
    Reply([Direction; 2]),
    /// One plain byte goes the other way. The end of this direction lists it second in its batch;
    /// the other end deals with it first, in a batch of its own.
    EarlyReply(Direction),
}

impl Company {
    pub const REPLIES: [Self; 6] = [
        Self::Reply([Direction::Send, Direction::Send]),
        Self::Reply([Direction::Send, Direction::Recv]),
        Self::Reply([Direction::Recv, Direction::Send]),
        Self::Reply([Direction::Recv, Direction::Recv]),
        Self::EarlyReply(Direction::Send),
        Self::EarlyReply(Direction::Recv),
    ];

    pub fn is_reply(self) -> bool {
        matches!(self, Self::Reply(_) | Self::EarlyReply(_))
    }
}

impl Sketch {
    /// The message of `scenario` that has these facts.
    pub fn of(scenario: &Scenario, id: MessageId, facts: &Facts) -> Self {
        let message = *scenario.message(id);
        let sides = DIRECTIONS.map(|direction| {
            let program = &scenario.programs[message.rank(direction) as usize];
            let is_it = |end: &&End| end.message == id && end.direction == direction;
            let end =
                program.iter().filter_map(Item::end).find(is_it).expect("a message has both ends");
            let ending = match program.iter().filter(|&&item| item == Item::Wait(end.post)).count()
            {
                0 => Ending::Dropped,
                1 => Ending::Waited,
                _ => Ending::WaitedTwice,
            };
            let late = program.iter().any(|item| matches!(item, Item::Sleep(_)));
            // Its address and its storage may have come from a neighbour that the sketch won't have.
            let flags = facts.flags_at(direction);
            let memory = Memory {
                lead: if flags.has(Flag::Misaligned) { end.memory.lead.max(1) } else { 0 },
                storage: if flags.has(Flag::Reused) { Storage::Reused } else { Storage::Fresh },
                touch: if flags.has(Flag::Overwritten) {
                    Touch::Overwrite
                } else {
                    end.memory.touch
                },
            };
            Side { memory, ending, late }
        });
        let mut world = World { ranks: scenario.world.ranks, groups: Vec::new() };
        let mut message = message;
        if let Some(index) = message.group.declared_index() {
            world.groups.push(scenario.world.groups[index].clone());
            message.group = GroupId::declared(0);
        }
        Self {
            world,
            message,
            sides,
            batched: facts.has(Flag::Batched),
            nth: facts.nth,
            batch_ops: u64::from(facts.batch_ops).max(1),
            not_last: facts.has(Flag::NotLast),
            company: Company::Alone,
        }
    }

    /// The same message with no other around it.
    pub fn bare(&self) -> Self {
        Self { nth: 1, batch_ops: 1, not_last: false, company: Company::Alone, ..self.clone() }
    }

    /// The same surroundings for one byte in memory of its own, looked at when it was before.
    pub fn plain(&self) -> Self {
        let Message { source, destination, group, .. } = self.message;
        let sides = self.sides.map(|side| Side {
            memory: Memory { touch: side.memory.touch, ..Memory::default() },
            ..side
        });
        Self { message: Message::plain(source, destination, group), sides, ..self.clone() }
    }

    /// The same with each buffer used again at the earliest moment, so that bad timing shows.
    pub fn watched(mut self) -> Self {
        let [sender, receiver] = &mut self.sides;
        sender.memory.touch = Touch::Overwrite;
        receiver.memory.touch = receiver.memory.touch.max(Touch::Read);
        self
    }

    /// The same between two other ranks of another world, with a group of just those two.
    pub fn placed(&self, (ranks, source, destination): (u32, Rank, Rank)) -> Self {
        let mut pair = vec![source.min(destination), source.max(destination)];
        pair.dedup();
        let world = World { ranks, groups: vec![pair; self.world.groups.len()] };
        Self { world, message: Message { source, destination, ..self.message }, ..self.clone() }
    }

    pub fn scenario(&self) -> Scenario {
        let Message { source, destination, group, tag, .. } = self.message;
        let filler =
            (Message { tag, ..Message::plain(source, destination, group) }, [Side::default(); 2]);
        let fillers = |count| std::iter::repeat_n(filler, count as usize);
        let twin = (self.company == Company::Twin).then_some((self.message, self.sides));

        let ops_each = 1 + u64::from(self.message.is_self());
        let own = 1 + u64::from(self.company != Company::Alone);
        let followers = u64::from(self.batched && self.not_last && own == 1 && ops_each == 1);
        let room = if self.batched { self.batch_ops.div_ceil(ops_each) } else { 0 };
        let mates = room.saturating_sub(own).max(followers);
        let before = (mates - followers).min(self.nth - 1);

        let mut drawing =
            Drawing { scenario: Scenario::new(self.world.clone()), batched: self.batched };
        for earlier in fillers(self.nth - 1 - before) {
            drawing.exchange([earlier], [Ending::Waited; 2]);
        }
        let late_ends = DIRECTIONS.into_iter().zip(self.sides).filter(|(_, side)| side.late);
        for (direction, _) in late_ends.take(if ops_each == 1 { 2 } else { 1 }) {
            let rank = self.message.rank(direction) as usize;
            drawing.scenario.programs[rank].push(Item::Sleep(SLEEP_MICROS));
        }
        let reply = match self.company {
            Company::Reply(_) => Some((
                Message { source: destination, destination: source, ..self.message },
                self.sides,
            )),
            Company::EarlyReply(_) => Some((Message::plain(destination, source, group), filler.1)),
            Company::Alone | Company::Twin => None,
        };
        let together = (fillers(before).chain([(self.message, self.sides)]).chain(twin))
            .chain(reply)
            .chain(fillers(mates - before));
        let last_posts = drawing.exchange(together, self.sides.map(|side| side.ending));
        for (side, (rank, items)) in last_posts.into_iter().enumerate() {
            let (own, program) = (DIRECTIONS[side], &mut drawing.scenario.programs[rank]);
            match self.company {
                Company::Reply(firsts) => {
                    program[items]
                        .sort_by_key(|item| item.end().map(|end| end.direction != firsts[side]));
                }
                Company::EarlyReply(batching) if batching != own => {
                    post_apart(program, items, own.opposite())
                }
                _ => {}
            }
        }
        drawing.scenario.normalize();
        drawing.scenario
    }
}

/// Takes the op of this direction out of the batch at `items`, and posts it before.
fn post_apart(program: &mut Vec<Item>, items: Range<usize>, direction: Direction) {
    let is_it = |&at: &usize| program[at].end().is_some_and(|end| end.direction == direction);
    let post = program.len() as PostKey;
    if let Some(Item::End(end)) = items.clone().find(is_it).map(|at| program.remove(at)) {
        program
            .splice(items.start..items.start, [Item::End(End { post, ..end }), Item::Wait(post)]);
    }
}

struct Drawing {
    scenario: Scenario,
    batched: bool,
}

impl Drawing {
    /// Posts these messages between two ranks together, then ends their posts. Gives the first
    /// message's sender and receiver, each with where its ends are in its program.
    fn exchange(
        &mut self,
        messages: impl IntoIterator<Item = (Message, [Side; 2])>,
        endings: [Ending; 2],
    ) -> [(usize, Range<usize>); 2] {
        let Scenario { programs, messages: all, .. } = &mut self.scenario;
        let mut messages = messages.into_iter().peekable();
        let ranks =
            DIRECTIONS.map(|d| messages.peek().map_or(0, |(first, _)| first.rank(d) as usize));
        let starts = ranks.map(|rank| programs[rank].len());
        for (message, sides) in messages {
            for (Side { memory, .. }, direction) in sides.into_iter().zip(DIRECTIONS) {
                let rank = message.rank(direction) as usize;
                let start = starts[usize::from(rank != ranks[0])];
                let post = if self.batched { start } else { programs[rank].len() } as PostKey;
                let (batched, message) = (self.batched, all.len() as MessageId);
                programs[rank].push(Item::End(End { direction, batched, post, message, memory }));
            }
            all.push(message);
        }
        let posted = [0, 1].map(|side| (ranks[side], starts[side]..programs[ranks[side]].len()));
        let sides = if ranks[0] == ranks[1] { 1 } else { 2 };
        for ((rank, items), ending) in posted.iter().cloned().zip(endings).take(sides) {
            let posts = programs[rank][items].chunk_by(Item::same_post);
            for post in posts.filter_map(|items| items[0].posted()).collect::<Vec<_>>() {
                programs[rank].extend(match ending {
                    Ending::Waited => vec![Item::Wait(post)],
                    Ending::WaitedTwice => vec![Item::Wait(post); 2],
                    Ending::Dropped => vec![Item::Drop(post)],
                });
            }
        }
        posted
    }
}
