//! A schedule as one list of ops, each with a repeat count: the form that is generated and shrunk.
//!
//! In a schedule, one message is spread over two ranks' buffers, posts and reads, which must all
//! agree. A scenario states it once, and [`Renderer`] derives the rest, so no edit can give a race.
//! Every rank goes through the list in order and does its part of each line. A batch of 1,000 ops
//! or a run of 5,000 messages is one line, whose count can be bisected like any other number.

mod call;
mod edit;
mod lift;
mod message;
mod present;
mod program;
mod render;
mod streams;

use p2pfuzz_schedule::{Dtype, GroupId, Schedule, World};
use p2pfuzz_sim::fault::Flag;
use rustc_hash::FxHashSet;

pub(crate) use call::{Call, Splits};
pub(crate) use message::{DIRECTIONS, End, Handle, Message, Storage, Wait};
pub(crate) use render::Renderer;
pub(crate) use streams::PostedOn;

/// The size of the buffer whose fill keeps a rank's device busy.
pub(crate) const BUSY_BYTES: u64 = 2 * Flag::BUSY_BYTES;
/// How late a late rank is, unless the generator has chosen otherwise.
const SLEEP_MILLIS: u32 = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scenario {
    pub world: World,
    pub lines: Vec<Line>,
    /// Whether each buffer is allocated just before its post, rather than all at the top.
    pub allocate_late: bool,
    /// How long a rank sleeps before an end that is [late](End::late).
    pub sleep_millis: u32,
}

/// An op, `count` times in a row. A sleep or busy work comes before the first copy only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Line {
    pub op: Op,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Op {
    Barrier(GroupId),
    /// A collective that moves no data.
    Collective(GroupId, Wait),
    Call(Call, Wait),
    Message(Message),
}

impl Op {
    pub fn once(self) -> Line {
        Line { op: self, count: 1 }
    }
}

impl Line {
    pub fn message(&self) -> Option<&Message> {
        if let Op::Message(message) = &self.op { Some(message) } else { None }
    }

    pub fn message_mut(&mut self) -> Option<&mut Message> {
        if let Op::Message(message) = &mut self.op { Some(message) } else { None }
    }

    pub fn call(&self) -> Option<Call> {
        if let Op::Call(call, _) = self.op { Some(call) } else { None }
    }

    pub fn group_mut(&mut self) -> &mut GroupId {
        match &mut self.op {
            Op::Barrier(group) | Op::Collective(group, _) => group,
            Op::Call(Call { group, .. }, _) | Op::Message(Message { group, .. }) => group,
        }
    }

    /// The dtype and the elements of one copy, if it moves data.
    pub fn data_mut(&mut self) -> Option<(&mut Dtype, &mut u64)> {
        match &mut self.op {
            Op::Call(Call { dtype, elements, .. }, _)
            | Op::Message(Message { dtype, elements, .. }) => Some((dtype, elements)),
            _ => None,
        }
    }

    /// The size of one copy.
    pub fn bytes(&self) -> u64 {
        { *self }.data_mut().map_or(0, |(dtype, elements)| dtype.size() * *elements)
    }

    /// Gives each copy the fewest elements that make up `bytes`.
    pub fn resize(&mut self, bytes: u64) {
        if let Some((dtype, elements)) = self.data_mut() {
            *elements = bytes.div_ceil(dtype.size());
        }
    }

    /// Takes another dtype, with at least as many bytes as before.
    pub fn retype(&mut self, new: Dtype) {
        if let Some((dtype, elements)) = self.data_mut() {
            (*elements, *dtype) = ((*elements * dtype.size()).div_ceil(new.size()), new);
        }
    }

    pub fn same_batch(&self, next: &Self) -> bool {
        let batch = |line: &Self| line.message()?.batch;
        batch(self).is_some() && batch(self) == batch(next)
    }

    /// What its copies after the first are.
    fn later_op(&self) -> Op {
        self.message().map_or(self.op, |message| Op::Message(message.without_timing()))
    }
}

impl Scenario {
    pub fn new(world: World, lines: impl IntoIterator<Item = Line>) -> Self {
        let lines = lines.into_iter().collect();
        let mut new = Self { world, lines, allocate_late: false, sleep_millis: SLEEP_MILLIS };
        new.normalize();
        new
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.lines.iter().filter_map(Line::message)
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Message> {
        self.lines.iter_mut().filter_map(Line::message_mut)
    }

    pub fn ends_mut(&mut self) -> impl Iterator<Item = &mut End> {
        self.messages_mut().flat_map(|message| &mut message.ends)
    }

    pub fn calls(&self) -> impl Iterator<Item = Call> {
        self.lines.iter().filter_map(Line::call)
    }

    /// How many ops it has, counting each copy.
    pub fn ops(&self) -> u64 {
        ops(&self.lines)
    }

    /// The most memory that all its ranks together can take.
    pub fn memory(&self) -> u64 {
        let of_line = |line: &Line| match line.op {
            Op::Message(message) => Message::memory_for(message.bytes()).saturating_mul(line.count),
            Op::Call(call, _) => call.memory(&self.world).saturating_mul(line.count),
            _ => 0,
        };
        let busy_ranks: FxHashSet<_> = (self.messages())
            .flat_map(|it| DIRECTIONS.map(|end| it[end].busy.then(|| it.rank(end))))
            .flatten()
            .collect();
        let busy = busy_ranks.len() as u64 * BUSY_BYTES;
        self.lines.iter().map(of_line).fold(busy, u64::saturating_add)
    }

    /// The schedule as a person would write it.
    pub fn to_schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        Renderer::default().render(self, &mut schedule);
        present::present(&mut schedule);
        schedule
    }
}

pub(crate) fn ops(lines: &[Line]) -> u64 {
    lines.iter().map(|line| line.count).sum()
}
