//! A victim and the messages around it, as counts.

use p2pfuzz::schedule::{Direction, Dtype};
use p2pfuzz::sim::fault::{Effect, Flag, Flags, Quantity};

use super::place::Place;
use super::{ENDS, Query, RECV, SEND, Size};

/// Flags that belong to a post, and so to all its ops.
pub const POST_FLAGS: [Flag; 4] = [Flag::SecondWait, Flag::Dropped, Flag::Unsynced, Flag::Busy];
/// Flags that belong to a buffer, and so to all ops that use it.
pub const BUFFER_FLAGS: [Flag; 2] = [Flag::Reused, Flag::Specials];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scene {
    pub effect: Effect,
    pub place: Place,
    pub dtype: Dtype,
    pub elements: u64,
    /// The flags that each end was given. The others follow from the rest of the scene.
    pub chosen: [Flags; 2],
    pub is_batched: bool,
    /// Empty if it isn't batched.
    pub batch: Batch,
    pub nth: u64,
    /// Ops of earlier posts that are still in flight at each end.
    pub pending_ops: u64,
    /// Whether the two ops that [`Batch::first`] orders use one buffer.
    pub has_one_buffer: bool,
}

/// What else is in the victim's two batches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Batch {
    /// Messages of its channel that are listed before it, and after it.
    pub before: u64,
    pub after: u64,
    /// The same for the opposite direction.
    pub reverse_before: u64,
    pub reverse_after: u64,
    /// The end that is listed before its counterpart, as the other end is listed after its own.
    /// The counterpart of a send to self is its other end. Any other victim crosses one more
    /// message in the opposite direction, as in an exchange.
    pub first: Option<Direction>,
    /// Sends to the third rank that each end lists before it.
    pub third_before: [u64; 2],
    /// The op with the third rank that each end lists last.
    pub third_after: [Option<Direction>; 2],
}

/// The message that uses the victim's buffers before it does, so that they are `shared`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharer {
    /// The first of those between the two ranks.
    Earliest,
    /// The first that this end sends to the third rank.
    Third(usize),
    /// One that is there for nothing else.
    Added,
}

impl Scene {
    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.size()
    }

    /// The ops that a message of the victim's channel puts on the rank of one end.
    pub fn ops_per_message(&self) -> u64 {
        1 + u64::from(self.place.is_self())
    }

    pub fn is_crossed(&self) -> bool {
        self.batch.first.is_some() && !self.place.is_self()
    }

    /// The end at which the victim holds back an op with the third rank. A barrier makes the other
    /// end wait for that rank, which closes the cycle.
    pub fn holding_end(&self) -> Option<usize> {
        let ends: &[usize] = match self.effect {
            _ if self.place.is_self() => &[],
            Effect::Serial => &[SEND, RECV],
            Effect::SerialRecv => &[RECV],
            _ => &[],
        };
        ends.iter().copied().find(|&end| self.batch.third_after[end].is_some())
    }

    /// Whether the crossing message is a victim too. Between two ranks, one alone makes no cycle.
    pub fn is_mirrored(&self) -> bool {
        let is_serial = matches!(self.effect, Effect::Serial | Effect::SerialRecv);
        is_serial && self.is_crossed() && self.holding_end().is_none()
    }

    /// Whether the equally long message that `swap` needs is in a post of its own.
    pub fn has_twin_post(&self) -> bool {
        self.effect == Effect::Swap && self.batch.after == 0
    }

    /// The messages of earlier posts on its channel, and on that of a mirrored victim.
    pub fn history(&self) -> [u64; 2] {
        let mirror = if self.is_mirrored() { self.nth - 1 - self.batch.reverse_before } else { 0 };
        [self.nth - 1 - self.batch.before, mirror]
    }

    /// The messages in another group that the history is too short to keep in flight.
    pub fn aside(&self) -> u64 {
        (self.pending_ops / self.ops_per_message()).saturating_sub(self.history().iter().sum())
    }

    /// Whether an odd number of ops in flight takes a message to another rank.
    pub fn has_odd_op(&self) -> bool {
        !self.pending_ops.is_multiple_of(self.ops_per_message())
    }

    fn follows_in_buffer(&self, end: usize) -> bool {
        self.has_one_buffer && self.batch.first == Some(ENDS[1 - end])
    }

    pub fn needs_sharer(&self, end: usize) -> bool {
        self.chosen[end].has(Flag::Shared) && !self.follows_in_buffer(end)
    }

    pub fn sharer(&self) -> Option<Sharer> {
        let earlier = self.nth - 1 + self.batch.reverse_before + self.aside();
        let third_precedes = |end| self.batch.third_before[self.side(end)] > 0;
        match [SEND, RECV].map(|end| self.needs_sharer(end)) {
            [false, false] => None,
            _ if earlier > 0 => Some(Sharer::Earliest),
            [true, false] if third_precedes(SEND) => Some(Sharer::Third(SEND)),
            [false, true] if third_precedes(RECV) => Some(Sharer::Third(RECV)),
            _ => Some(Sharer::Added),
        }
    }

    /// Which entry of the batch's arrays is that of `end`. A send to self has only one batch.
    pub fn side(&self, end: usize) -> usize {
        if self.place.is_self() { SEND } else { end }
    }

    fn messages_between_ends(&self) -> u64 {
        let Batch { before, after, reverse_before, reverse_after, .. } = self.batch;
        1 + before + after + reverse_before + reverse_after + u64::from(self.is_crossed())
    }

    fn third_ops(&self, end: usize) -> u64 {
        self.batch.third_before[end] + u64::from(self.batch.third_after[end].is_some())
    }

    /// The ops in the larger of its two posts.
    pub fn post_ops(&self) -> u64 {
        self.messages_between_ends() * self.ops_per_message()
            + self.third_ops(SEND).max(self.third_ops(RECV))
    }

    pub fn quantity(&self, quantity: Quantity) -> u64 {
        let if_batched = |value| if self.is_batched { value } else { 0 };
        let twin_ops = u64::from(self.has_twin_post()) * self.ops_per_message();
        match quantity {
            Quantity::Bytes => self.bytes(),
            Quantity::BatchOps => if_batched(self.post_ops()),
            Quantity::Nth => self.nth,
            Quantity::Src => self.place.ends[SEND].into(),
            Quantity::Dst => self.place.ends[RECV].into(),
            Quantity::InFlight => self.pending_ops + self.post_ops() + twin_ops,
            Quantity::Chunks => if_batched(1 + self.batch.before + self.batch.after),
        }
    }

    pub fn flags(&self, end: usize) -> Flags {
        let Batch { after, reverse_after, first, third_after, .. } = self.batch;
        let last = third_after[self.side(end)];
        let is_first = first == Some(ENDS[end]);
        let precedes_send = is_first || reverse_after > 0 || last == Some(Direction::Send);
        let follows = self.follows_in_buffer(end);
        (self.chosen[end] | self.place.flags(end))
            .with(Flag::Batched, self.is_batched)
            .with(Flag::Single, !self.is_batched)
            .with(Flag::NotLast, is_first || after + reverse_after > 0 || last.is_some())
            .with(Flag::RecvFirst, end == RECV && precedes_send)
            .with(Flag::Shared, follows)
    }

    /// The same scene, with the crossing message as its victim.
    fn mirror(&self) -> Self {
        let Batch { before, after, reverse_before, reverse_after, .. } = self.batch;
        let Batch { mut third_before, mut third_after, .. } = self.batch;
        third_before.reverse();
        third_after.reverse();
        let batch = Batch {
            before: reverse_before,
            after: reverse_after,
            reverse_before: before,
            reverse_after: after,
            first: self.batch.first,
            third_before,
            third_after,
        };
        // Its send is in the post that has the victim's receive.
        let chosen = [SEND, RECV].map(|end| {
            let take = |flags: Flags, &flag| {
                let from = if POST_FLAGS.contains(&flag) { 1 - end } else { end };
                flags.with(flag, self.chosen[from].has(flag))
            };
            Flag::ALL.iter().fold(Flags::default(), take)
        });
        Self { place: self.place.reversed(), chosen, batch, ..*self }
    }

    /// The same scene, with the message that is `steps` later in its batch as its victim.
    fn later(&self, steps: u64) -> Self {
        let (before, after) = (self.batch.before + steps, self.batch.after - steps);
        Self { nth: self.nth + steps, batch: Batch { before, after, ..self.batch }, ..*self }
    }

    fn victim_fits(&self, query: &Query) -> bool {
        Quantity::ALL.iter().all(|&quantity| query.allows(quantity, self.quantity(quantity)))
            && query.allows_flags([SEND, RECV].map(|end| self.flags(end)), Flag::ALL)
    }

    /// Whether `query` holds of the victim, and its effect can be seen.
    pub fn fits(&self, query: &Query) -> bool {
        let is_self = self.place.is_self();
        let shows = || match self.effect {
            // Both ends of a send to self start together and are waited together.
            Effect::Late => !is_self,
            Effect::EarlySend => !is_self && self.whole_batch_is_early(query),
            Effect::Serial | Effect::SerialRecv if self.holding_end().is_some() => true,
            Effect::SerialRecv if self.batch.first != Some(Direction::Recv) => false,
            Effect::Serial | Effect::SerialRecv => is_self || self.mirror_fits(query),
            _ => true,
        };
        self.victim_fits(query) && shows()
    }

    fn mirror_fits(&self, query: &Query) -> bool {
        let is_shared = (self.chosen[SEND] | self.chosen[RECV]).has(Flag::Shared);
        self.is_mirrored()
            && self.batch.reverse_before < self.nth
            && is_shared == self.has_one_buffer
            && self.mirror().victim_fits(query)
    }

    /// The sender's wait ends before the receiver has posted only if every op between the two is
    /// a send that suffers the fault.
    fn whole_batch_is_early(&self, query: &Query) -> bool {
        let after = self.batch.after;
        let at_edges = query.edges(Quantity::Nth).filter_map(|nth| nth.checked_sub(self.nth));
        let mut steps = at_edges.filter(|&steps| steps < after).chain([after]);
        self.messages_between_ends() == 1 + after
            && steps.all(|steps| self.later(steps).victim_fits(query))
    }

    /// The size of a message that has no other need than to use one of the victim's buffers.
    pub fn sharer_elements(&self) -> u64 {
        self.elements.min(1)
    }

    pub fn size(&self) -> Size {
        let messages = self.history().iter().sum::<u64>()
            + self.aside()
            + self.messages_between_ends()
            + self.third_ops(SEND)
            + self.third_ops(RECV)
            + u64::from(self.has_odd_op())
            + u64::from(self.has_twin_post())
            + u64::from(self.sharer() == Some(Sharer::Added));
        let as_long = match self.effect {
            Effect::EarlySend => 1 + self.batch.after,
            Effect::Swap => 2,
            _ => 1 + u64::from(self.is_mirrored()),
        };
        let crossing_shares = self.has_one_buffer && self.is_crossed() && !self.is_mirrored();
        let sharers = u64::from(self.sharer().is_some()) + u64::from(crossing_shares);
        let sharer_bytes = (self.sharer_elements() * self.dtype.size()).max(1);
        Size {
            has_self: self.place.is_self(),
            has_empty: self.elements == 0,
            ranks: self.place.ranks().max(1 + u32::from(self.has_odd_op())),
            messages,
            bytes: as_long * self.bytes().max(1)
                + sharers * sharer_bytes
                + (messages - as_long - sharers),
        }
    }
}
