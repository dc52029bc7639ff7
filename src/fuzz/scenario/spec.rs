//! One message, described by its properties and counts alone, and the scenario built from that.
//!
//! Removing things one at a time from a batch of 1,000 ops or a run of 5,000 messages takes
//! thousands of runs. In a spec they are numbers, which can be bisected. The other messages that
//! the numbers call for are *fillers*: one plain byte each.

use p2pfuzz_schedule::{Direction, GroupId, Rank, World};
use p2pfuzz_sim::fault::{Facts, Flag, Quantity};

use super::builder::{Builder, Entry};
use super::render::ALIGNMENT;
use super::{DIRECTIONS, Item, Message, Scenario, Storage, Usage};
use crate::fuzz::property::{Described, Layout, Properties, Property, Role};

/// The *subject* is the message that is described. A count is raised to what the other counts and
/// the properties imply: `in_flight` to `batch_ops`, and that to `chunks`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    /// It has one declared group at most.
    pub world: World,
    /// The subject's ranks, group, dtype and size.
    pub message: Message,
    /// The properties of its send, then of its receive.
    pub ends: [Properties; 2],
    pub nth: u64,
    /// 0 if it is unbatched.
    pub batch_ops: u64,
    pub chunks: u64,
    pub in_flight: u64,
    pub partner: Option<Partner>,
}

/// A second message, posted with the subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Partner {
    /// One like it follows on the same channel.
    Twin,
    /// One like it, with the same counts, goes the other way in the same batch. An end that is
    /// `not-last` lists it second.
    Mirror,
    /// At this end, a byte for a third rank is listed behind the subject. The other end doesn't post
    /// until that byte has arrived. So a library hangs if the subject alone holds its batch back.
    Gate(Direction),
    /// A byte from a third rank is listed behind the subject's receive, and may arrive before it.
    Follower,
}

impl Spec {
    /// One plain byte from rank 0 to rank 1.
    pub fn plain() -> Self {
        Self {
            world: World { ranks: 2, groups: Vec::new() },
            message: Message::plain(0, 1, GroupId::WORLD),
            ends: [Properties::with_role(Role::Default); 2],
            nth: 1,
            batch_ops: 0,
            chunks: 0,
            in_flight: 1,
            partner: None,
        }
    }

    /// The spec of one message of `scenario`.
    pub fn of(scenario: &Scenario, subject: &Described) -> Self {
        let Message { source, destination, mut group, dtype, elements, .. } =
            *scenario.message(subject.message);
        let mut world = World { ranks: scenario.world.ranks, groups: Vec::new() };
        if let Some(index) = group.declared_index() {
            world.groups.push(scenario.world.groups[index].clone());
            group = GroupId::declared(0);
        }
        let message = Message { dtype, elements, ..Message::plain(source, destination, group) };
        let mut spec = Self { world, message, ends: subject.ends, ..Self::plain() };
        spec.take_counts(&subject.facts);
        spec
    }

    /// A copy with `edit` made to it.
    pub fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy);
        copy
    }

    /// Takes on the counts and properties that the subject has only because others bring them along,
    /// so that they stay when those go.
    pub fn complete(&mut self, subject: &Described) {
        let can_be_forced = |it: Property| it.role == Role::Ordinary && it.force.is_local();
        for end in 0..2 {
            self.ends[end] |= subject.ends[end] & Properties::select(can_be_forced);
        }
        self.take_counts(&subject.facts);
    }

    pub fn take_counts(&mut self, subject: &Facts) {
        self.nth = subject.nth;
        self.chunks = subject.chunks.into();
        self.batch_ops = subject.batch_ops.into();
        self.in_flight = subject.in_flight.into();
    }

    /// Sets a count, and lowers the counts that would imply a higher one.
    pub fn set(&mut self, quantity: Quantity, value: u64) {
        match quantity {
            Quantity::Nth => self.nth = value,
            Quantity::Chunks => self.chunks = value,
            Quantity::BatchOps => {
                self.batch_ops = value;
                self.chunks = self.chunks.min(self.most_chunks());
            }
            Quantity::InFlight => {
                self.in_flight = value;
                self.set(Quantity::BatchOps, self.batch_ops.min(value));
            }
            _ => unreachable!("{} is not a count", quantity.name()),
        }
    }

    /// The `chunks` with which the batch needs no filler on another channel.
    pub fn most_chunks(&self) -> u64 {
        let most = match self.partner {
            Some(Partner::Mirror) => self.batch_ops / 2,
            _ => self.batch_ops.saturating_sub(self.partner_ops()).div_ceil(self.ops_per_message()),
        };
        most.max(self.batch_ops.min(1))
    }

    /// Takes away the other messages of its batch and of its flight.
    pub fn isolate(&mut self) {
        self.set(Quantity::InFlight, 1);
        self.remove(Property::of(Flag::NotLast).into());
        self.remove(Property::of(Flag::RecvFirst).into());
    }

    /// Takes `properties` away from both ends.
    pub fn remove(&mut self, properties: Properties) {
        self.nth = self.earlier_messages() + 1;
        self.ends = self.ends.map(|end| end - properties);
    }

    /// Moves it to other ranks of another world. A subgroup becomes just the ranks that it needs.
    pub fn place(&mut self, ranks: u32, source: Rank, destination: Rank) {
        let mut pair = vec![source, destination];
        if let Some(Partner::Gate(_) | Partner::Follower) = self.partner {
            // The highest leaves a gap below it, so a renumbered peer stays one.
            pair.extend((0..ranks).rfind(|rank| !pair.contains(rank)));
        }
        pair.sort_unstable();
        pair.dedup();
        self.world = World { ranks, groups: vec![pair; self.world.groups.len()] };
        self.message = Message { source, destination, ..self.message };
    }

    /// A copy with `partner`, which `end` lists behind the subject.
    pub fn followed_by(&self, partner: Partner, end: Direction) -> Self {
        let not_last = Properties::from(Property::of(Flag::NotLast));
        self.edited(|spec| {
            spec.partner = Some(partner);
            spec.remove(not_last | Property::of(Flag::RecvFirst).into());
            spec.ends[end as usize] |= not_last;
            let Message { source, destination, .. } = spec.message;
            if spec.third_rank().is_none() && partner != Partner::Mirror {
                spec.place(spec.world.ranks.max(3), source, destination);
            }
        })
    }

    pub fn leave_subgroup(&mut self) {
        self.message.group = GroupId::WORLD;
        self.world.groups.clear();
    }

    /// Gives a send to self another rank in its group, which fillers can then go to.
    pub fn add_peer(&mut self) {
        if self.off_channel_filler().is_none() {
            let peer = Rank::from(self.message.source == 0);
            self.world.ranks = self.world.ranks.max(peer + 1);
            for members in &mut self.world.groups {
                members.push(peer);
                members.sort_unstable();
            }
        }
    }

    /// The `nth` with which every filler that can go before the subject does, and no other is needed.
    pub fn packed_nth(&self) -> u64 {
        let fillers = Self { nth: u64::MAX, ..self.clone() }.count_fillers();
        (fillers.batched_before + fillers.in_flight_before) as u64 + 1
    }

    /// The ops that a message on the subject's channel is on one rank.
    pub fn ops_per_message(&self) -> u64 {
        1 + u64::from(self.message.is_self())
    }

    /// Whether `facts`, from the built scenario, are the subject's.
    pub fn is_subject(&self, facts: &Facts) -> bool {
        let Message { source, destination, .. } = self.message;
        facts.src == source && facts.dst == destination && facts.nth == self.earlier_messages() + 1
    }

    fn has(&self, end: Direction, flag: Flag) -> bool {
        self.ends[end as usize].contains(Property::of(flag))
    }

    /// Whether a property, such as a shared buffer, involves the channel's previous message.
    pub fn needs_predecessor(&self) -> bool {
        let both = self.ends[0] | self.ends[1];
        both.iter().any(|property| property.layout.contains(Layout::SAME_CHANNEL))
    }

    fn earlier_messages(&self) -> u64 {
        (self.nth - 1).max(self.needs_predecessor().into())
    }

    /// The subject with its properties forced. Those that only shift timing are left out, since
    /// they go on the first post that is in flight with it.
    fn subject(&self) -> Entry {
        let mut message = self.message;
        let mut usages = self.ends.map(|properties| {
            let mut usage = Usage { synced: true, ..Usage::default() };
            for property in (properties - Properties::with_role(Role::Timing)).iter() {
                property.force.apply(&mut message, &mut usage, 0);
            }
            usage
        });
        // The same elements, sent again, couldn't be told from a stale copy of the first message.
        if let [Usage { storage: Storage::Shared, lead: lead @ 0, .. }, _] = &mut usages {
            *lead = ALIGNMENT as u8;
        }
        (message, usages)
    }

    /// From the subject's own elements it would send the same bytes, and no swap could be seen.
    fn twin(&self, (message, [mut send, recv]): Entry) -> Option<Entry> {
        if send.storage == Storage::Shared {
            send.storage = Storage::Fresh;
        }
        (self.partner == Some(Partner::Twin)).then_some((message, [send, recv]))
    }

    /// A filler that shares the subject's batch and not its channel, if the group has room for one.
    fn off_channel_filler(&self) -> Option<Entry> {
        let Message { source, destination, group, .. } = self.message;
        let peer = match self.message.is_self() {
            true => self.world.members(group).find(|&rank| rank != source)?,
            false => destination,
        };
        Some((Message::plain(peer, source, group), Default::default()))
    }

    /// Another member of the group, with which the subject's batch can have a message.
    fn third_rank(&self) -> Option<Rank> {
        let Message { source, destination, group, .. } = self.message;
        let third = self.world.members(group).find(|&rank| rank != source && rank != destination);
        third.filter(|_| self.batch_ops > 0 && source != destination)
    }

    /// The gate's end and its third rank.
    fn gate(&self) -> Option<(Direction, Rank)> {
        let Some(Partner::Gate(end)) = self.partner else { return None };
        Some((end, self.third_rank()?))
    }

    fn follower(&self) -> Option<Entry> {
        let Message { destination, group, .. } = self.message;
        let third = self.third_rank().filter(|_| self.partner == Some(Partner::Follower))?;
        Some((Message::plain(third, destination, group), Default::default()))
    }

    /// Whether a message in its batch goes the other way or to a gate, so that it can be in a cycle.
    pub fn is_crossed(&self) -> bool {
        self.partner_ops() > 0
    }

    /// The ops that its reply, and its gate or follower, add to its batch.
    fn partner_ops(&self) -> u64 {
        let has_third = self.gate().is_some() || self.follower().is_some();
        u64::from(has_third) + u64::from(self.reply(self.subject()).is_some())
    }

    /// The message that goes the other way, where the order of the batch calls for one.
    fn reply(&self, (subject, usages): Entry) -> Option<Entry> {
        if self.batch_ops == 0
            || subject.is_self()
            || self.follower().is_some()
            || self.gate().is_some() && !self.has(Direction::Recv, Flag::RecvFirst)
        {
            return None;
        }
        if self.partner == Some(Partner::Mirror) {
            return Some((subject.reversed(), usages));
        }
        let [send_not_last, recv_not_last] = DIRECTIONS.map(|end| self.has(end, Flag::NotLast));
        let is_needed =
            send_not_last != recv_not_last || self.has(Direction::Recv, Flag::RecvFirst);
        self.off_channel_filler().filter(|_| is_needed)
    }

    /// The smallest scenario in which the subject has these properties and counts.
    pub fn build(&self) -> Scenario {
        let subject = self.subject();
        let Message { source, destination, group, tag, dtype, .. } = subject.0;
        let filler =
            (Message { tag, ..Message::plain(source, destination, group) }, <_>::default());
        let twin = self.twin(subject);
        let reply = self.reply(subject);
        let off_channel = self.off_channel_filler();
        let fillers = self.count_fillers();

        // The subject's channel, in order.
        let mut channel = vec![filler; self.earlier_messages() as usize];
        if let Some((previous, _)) = channel.last_mut().filter(|_| self.needs_predecessor()) {
            previous.dtype = dtype;
        }
        let batch_start = channel.len() - fillers.batched_before;
        let flight_start = batch_start - fillers.in_flight_before;
        channel.extend([subject].into_iter().chain(twin));
        channel.extend(vec![filler; fillers.batched_after]);
        let batch_end = channel.len();
        channel.extend(vec![filler; fillers.in_flight_after]);

        let mut builder = Builder::new(self);
        for &earlier in &channel[..flight_start] {
            builder.post(&[earlier]);
            builder.wait();
            if self.partner == Some(Partner::Mirror) {
                builder.post(&[(earlier.0.reversed(), earlier.1)]);
                builder.wait();
            }
        }
        let flight_starts = builder.lengths();
        channel[flight_start..batch_start].iter().for_each(|&entry| builder.post(&[entry]));
        let mut batch: Vec<_> = off_channel.iter().cycle().take(fillers.off_channel).collect();
        batch.extend(&channel[batch_start..batch_end]);
        batch.extend(&reply);
        let follower = self.follower();
        batch.extend(&follower);
        let gate = self.gate().map(|(end, third)| {
            builder.start_with_barrier(self.message.rank(end.opposite()), third);
            (Message::plain(self.message.rank(end), third, group), <_>::default())
        });
        batch.extend(&gate);
        let batch_starts = builder.lengths();
        builder.post(&batch.into_iter().copied().collect::<Vec<_>>());
        self.order_batch(&mut builder, batch_starts, fillers.off_channel, reply.is_some());
        channel[batch_end..].iter().for_each(|&entry| builder.post(&[entry]));
        builder.wait();

        if let Some((_, third)) = self.gate() {
            builder.join_barrier(third);
        }

        let mut scenario = builder.scenario;
        self.add_timing(&mut scenario, flight_starts);
        scenario.normalize();
        scenario
    }

    /// A filler counts toward as many of the numbers as it can, so it goes before the subject
    /// wherever `nth` leaves room.
    fn count_fillers(&self) -> Fillers {
        let has_twin = self.partner == Some(Partner::Twin);
        let partner_ops = self.partner_ops();
        let ops_each = self.ops_per_message();
        let own = 1 + u64::from(has_twin);
        let mut followers = 0;
        let mut on_channel = own;
        let mut off_channel = 0;
        if self.batch_ops > 0 {
            let is_followed =
                has_twin || partner_ops > 0 || self.has(Direction::Recv, Flag::RecvFirst);
            followers = u64::from(self.has(Direction::Recv, Flag::NotLast) && !is_followed);
            on_channel = self.chunks.max(own + followers);
            let missing = self.batch_ops.saturating_sub(on_channel * ops_each + partner_ops);
            match self.off_channel_filler().is_some() {
                true => off_channel = missing,
                false => on_channel += missing.div_ceil(ops_each),
            }
            if self.partner == Some(Partner::Mirror) && partner_ops > 0 {
                off_channel = off_channel.max(on_channel - 1);
            }
        }
        let ops = on_channel * ops_each + off_channel + partner_ops;
        let in_flight = self.in_flight.saturating_sub(ops).div_ceil(ops_each);
        let batched_before = (on_channel - own - followers).min(self.earlier_messages());
        let in_flight_before = in_flight.min(self.earlier_messages() - batched_before);
        Fillers {
            off_channel: off_channel as usize,
            batched_before: batched_before as usize,
            batched_after: (on_channel - own - batched_before) as usize,
            in_flight_before: in_flight_before as usize,
            in_flight_after: (in_flight - in_flight_before) as usize,
        }
    }

    /// The batch was posted with the reply last, and with each send to self before its receive.
    fn order_batch(
        &self,
        builder: &mut Builder,
        starts: [usize; 2],
        off_channel: usize,
        has_reply: bool,
    ) {
        let receives_first = self.has(Direction::Recv, Flag::RecvFirst);
        for (end, start) in DIRECTIONS.into_iter().zip(starts) {
            let batch = &mut builder.scenario.programs[self.message.rank(end) as usize][start..];
            if self.message.is_self() && receives_first && self.batch_ops > 0 {
                batch.sort_by_key(|item| item.end().map(|end| end.direction == Direction::Send));
            }
            let is_followed =
                self.has(end, Flag::NotLast) || (end == Direction::Recv && receives_first);
            if has_reply && !is_followed && self.gate().is_none() {
                // It stays behind the fillers on its own channel.
                batch[off_channel..].rotate_right(1);
            }
        }
    }

    fn add_timing(&self, scenario: &mut Scenario, starts: [usize; 2]) {
        let Scenario { programs, messages, .. } = scenario;
        for (end, start) in DIRECTIONS.into_iter().zip(starts) {
            let program = &mut programs[self.message.rank(end) as usize];
            let first =
                program[start..].iter_mut().find_map(Item::end_mut).expect("it has the subject");
            first.usage.synced |= !self.has(end, Flag::Unsynced);
            let timing = self.ends[end as usize] & Properties::with_role(Role::Timing);
            for property in timing.iter() {
                property.force.apply(&mut messages[first.message as usize], &mut first.usage, 0);
            }
        }
    }
}

/// How many fillers go where.
struct Fillers {
    /// In the subject's batch, on another channel.
    off_channel: usize,
    /// In its batch, on its channel.
    batched_before: usize,
    batched_after: usize,
    /// In posts of their own, in flight with it.
    in_flight_before: usize,
    in_flight_after: usize,
}
