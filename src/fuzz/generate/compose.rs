//! Lays messages out over the ranks so that nothing can deadlock.
//!
//! A scenario is a series of phases that every rank goes through in the same order. Within a
//! phase, either each rank posts all its ends as one batch, or all ranks post theirs one by one
//! in one shared order. So the earliest unfinished post always has its partners at hand, even if
//! every post blocks. A wait may then come anywhere after its post.

use std::ops::Range;

use p2pfuzz_schedule::{Direction, GroupId, Rank};
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::setting::Focus;
use super::style::{Quirks, Style, draw_dtype};
use super::{Random, Setting, Space, sizes};
use crate::fuzz::scenario::{
    End, Item, Memory, Message, MessageId, PostKey, Scenario, Storage, Touch,
};

#[derive(Debug, Default)]
pub(super) struct Scratch {
    /// By rank: the posts whose waits are put off.
    deferred: Vec<Vec<PostKey>>,
    /// By rank: the length of its program when the current phase began.
    phase_starts: Vec<usize>,
    /// The groups whose communicator every member has used.
    created: Vec<GroupId>,
    memory_left: u64,
    /// The ends of the batch being shuffled, each with its new place.
    places: Vec<(u64, End)>,
}

pub(super) struct Composer<'a> {
    pub space: &'a Space,
    pub setting: &'a Setting,
    pub style: &'a Style,
    pub random: &'a mut Random,
    pub scratch: &'a mut Scratch,
    pub scenario: &'a mut Scenario,
}

/// Where the messages of one phase go.
#[derive(Clone, Copy)]
struct Phase {
    group: GroupId,
    batched: bool,
    focus: Option<Focus>,
    /// A rank that is at one end of every message.
    hub: Option<Rank>,
}

impl Composer<'_> {
    pub fn compose(&mut self) {
        let ranks = self.setting.world.ranks as usize;
        let (scenario, scratch) = (&mut *self.scenario, &mut *self.scratch);
        if scenario.world != self.setting.world {
            scenario.world = self.setting.world.clone();
        }
        scenario.messages.clear();
        scenario.programs.resize_with(ranks, Vec::new);
        scenario.programs.iter_mut().for_each(Vec::clear);
        scratch.deferred.resize_with(ranks, Vec::new);
        scratch.created.clear();
        scratch.memory_left = self.space.max_memory;

        for phase in 0..self.style.phases {
            self.phase(self.style.wide.filter(|_| phase == 0));
        }
        for rank in 0..ranks {
            self.wait_for_deferred(rank as Rank);
        }
    }

    fn roll(&mut self) -> Quirks {
        self.style.roll(self.random)
    }

    fn program(&mut self, rank: Rank) -> &mut Vec<Item> {
        &mut self.scenario.programs[rank as usize]
    }

    fn draw_member(&mut self, group: GroupId) -> Rank {
        let world = &self.setting.world;
        world.member(group, self.random.random_range(0..world.size(group)))
    }

    fn phase(&mut self, wide: Option<u32>) {
        let quirks = self.roll();
        self.scenario.allocate_late = quirks.contains(Quirks::ALLOCATE_LATE);
        let phase = self.draw_phase(quirks, wide.is_some());
        let messages = self.draw_messages(phase, wide);
        if messages.is_empty() {
            return;
        }
        self.interlude(quirks, phase, messages.clone());
        if phase.batched {
            self.post_batches(quirks, messages);
        } else {
            messages.for_each(|message| self.post_singles(message));
        }
    }

    fn draw_phase(&mut self, quirks: Quirks, is_wide: bool) -> Phase {
        let world = &self.setting.world;
        let must_batch = is_wide && self.style.wide_is_batched;
        let focus = (self.setting.focus)
            .filter(|focus| (focus.batched || !must_batch) && self.random.random_ratio(7, 8));
        let group = match (focus, world.groups.len()) {
            (Some(focus), _) => focus.group,
            (None, groups @ 1..) if quirks.contains(Quirks::SUBGROUP) => {
                GroupId::declared(self.random.random_range(0..groups))
            }
            (None, _) => GroupId::WORLD,
        };
        let batched = match focus {
            Some(focus) => focus.batched,
            None if is_wide => must_batch,
            None => quirks.contains(Quirks::BATCHED),
        } || world.size(group) == 1;
        let hub =
            is_wide.then(|| focus.map_or_else(|| self.draw_member(group), |focus| focus.source));
        Phase { group, batched, focus, hub }
    }

    fn draw_messages(&mut self, phase: Phase, wide: Option<u32>) -> Range<MessageId> {
        let first = self.scenario.messages.len();
        // With no wide batches to help, an unbatched channel needs longer phases to age as fast.
        let stretch = if phase.focus.is_some() && !phase.batched { 3 } else { 1 };
        let mut ops_left = wide
            .unwrap_or_else(|| self.random.random_range(1..=self.style.phase_messages * stretch));
        while ops_left > 0 && self.scratch.memory_left >= Message::memory_for(8) {
            let mut quirks = self.roll();
            let self_is_single = self.space.profile.self_send == SelfSend::Always;
            if !(phase.batched || self_is_single) || (wide.is_some() && ops_left == 1) {
                quirks -= Quirks::TO_SELF;
            }
            let previous = self.scenario.messages[first..].last().copied();
            let (source, destination) = self.draw_route(phase, quirks, previous);
            let route = Message::plain(source, destination, phase.group);
            let message = self.draw_content(route, quirks);
            self.scratch.memory_left -= Message::memory_for(message.bytes());
            ops_left = ops_left.saturating_sub(1 + u32::from(wide.is_some() && message.is_self()));
            self.scenario.messages.push(message);
        }
        first as MessageId..self.scenario.messages.len() as MessageId
    }

    fn draw_route(
        &mut self,
        phase: Phase,
        quirks: Quirks,
        previous: Option<Message>,
    ) -> (Rank, Rank) {
        if let Some(focus) = phase.focus.filter(|_| self.random.random_ratio(3, 4)) {
            return (focus.source, focus.destination);
        }
        let is_repeatable = |previous: &Message| !previous.is_self();
        if let Some(previous) = previous.filter(is_repeatable)
            && quirks.contains(Quirks::SAME_CHANNEL)
        {
            return (previous.source, previous.destination);
        }
        let world = &self.setting.world;
        let one = phase.hub.unwrap_or_else(|| self.draw_member(phase.group));
        let size = world.size(phase.group);
        if size == 1 || quirks.contains(Quirks::TO_SELF) {
            return (one, one);
        }
        let drawn = world.member(phase.group, self.random.random_range(0..size - 1));
        let other = if drawn == one { world.member(phase.group, size - 1) } else { drawn };
        if phase.hub.is_some() && self.random.random() { (other, one) } else { (one, other) }
    }

    fn draw_content(&mut self, route: Message, quirks: Quirks) -> Message {
        let (dtype, elements) = match self.scenario.messages.last() {
            Some(previous) if quirks.contains(Quirks::SAME_SIZE) => {
                (previous.dtype, previous.elements)
            }
            _ => {
                let dtype = self.style.dtype.unwrap_or_else(|| draw_dtype(self.random));
                (dtype, sizes::draw_elements(&self.style.bytes, dtype, self.random))
            }
        };
        let fitting = Message::largest_in(self.scratch.memory_left) >> dtype.size().ilog2();
        let tagged = quirks.contains(Quirks::TAGGED);
        Message {
            dtype,
            elements: if quirks.contains(Quirks::EMPTY) { 0 } else { elements.min(fitting) },
            tag: if tagged { self.random.random_range(1..=3) } else { 0 },
            specials: quirks.contains(Quirks::SPECIALS),
            transposed: quirks.contains(Quirks::TRANSPOSED),
            longer_receive: quirks.contains(Quirks::LONGER_RECEIVE),
            ..route
        }
    }

    fn draw_end(&mut self, message: MessageId, direction: Direction, post: PostKey) -> End {
        let quirks = self.roll();
        let first_of =
            |choices: &[Quirks]| choices.iter().position(|&quirk| quirks.contains(quirk));
        let storage = first_of(&[Quirks::SHARED, Quirks::REUSED, Quirks::ADJACENT])
            .map_or(Storage::Fresh, |i| [Storage::Shared, Storage::Reused, Storage::Adjacent][i]);
        let touch = first_of(&[Quirks::OVERWRITE, Quirks::READ])
            .map_or(Touch::Nothing, |i| [Touch::Overwrite, Touch::Read][i]);
        let misaligned = quirks.contains(Quirks::MISALIGNED);
        let lead = if misaligned { self.random.random_range(1..16) } else { 0 };
        End { direction, batched: false, post, message, memory: Memory { lead, storage, touch } }
    }

    /// What comes before the posts of a phase.
    fn interlude(&mut self, quirks: Quirks, phase: Phase, messages: Range<MessageId>) {
        let group = phase.group;
        let is_uncreated = self.space.profile.lazy_communicators
            && phase.batched
            && !self.scratch.created.contains(&group);
        let meets = quirks.intersects(Quirks::BARRIER | Quirks::COLLECTIVE)
            || (is_uncreated && !self.involves_all(group, messages.clone()));
        if meets || phase.batched {
            self.scratch.created.push(group);
        }
        for rank in self.setting.world.members(group).filter(|_| meets) {
            let post = self.program(rank).len() as PostKey;
            if quirks.contains(Quirks::BARRIER) {
                self.program(rank).push(Item::Barrier(group));
            } else {
                self.program(rank).push(Item::Collective(post, group));
                self.finish(rank, post);
            }
        }
        if quirks.contains(Quirks::SYNC) {
            let rank = self.draw_member(group);
            self.program(rank).push(Item::Sync);
        }
        if quirks.contains(Quirks::LATE_RANK) {
            let message = self.scenario.message(self.random.random_range(messages));
            let rank = if self.random.random() { message.source } else { message.destination };
            let micros = self.random.random_range(1..=5) * 1000;
            self.program(rank).push(Item::Sleep(micros));
        }
    }

    fn involves_all(&self, group: GroupId, messages: Range<MessageId>) -> bool {
        let messages = &self.scenario.messages[messages.start as usize..messages.end as usize];
        let has_end = |rank| messages.iter().any(|m| m.source == rank || m.destination == rank);
        self.setting.world.members(group).all(has_end)
    }

    fn post_singles(&mut self, id: MessageId) {
        let message = *self.scenario.message(id);
        for direction in [Direction::Send, Direction::Recv] {
            let rank = message.rank(direction);
            let post = self.program(rank).len() as PostKey;
            let end = self.draw_end(id, direction, post);
            self.program(rank).push(Item::End(end));
            if message.is_self() && direction == Direction::Send {
                self.scratch.deferred[rank as usize].push(post);
            } else {
                self.finish(rank, post);
            }
        }
    }

    fn post_batches(&mut self, quirks: Quirks, messages: Range<MessageId>) {
        self.scratch.phase_starts.clear();
        self.scratch.phase_starts.extend(self.scenario.programs.iter().map(Vec::len));
        for id in messages.clone() {
            for direction in [Direction::Send, Direction::Recv] {
                let rank = self.scenario.message(id).rank(direction);
                let post = self.scratch.phase_starts[rank as usize] as PostKey;
                let end = self.draw_end(id, direction, post);
                self.program(rank).push(Item::End(End { batched: true, ..end }));
            }
        }
        for rank in 0..self.setting.world.ranks {
            let start = self.scratch.phase_starts[rank as usize];
            if self.program(rank).len() == start {
                continue;
            }
            if quirks.contains(Quirks::SHUFFLED) {
                self.shuffle(rank, start, messages.len() as u32);
            }
            if quirks.contains(Quirks::MIXED_POSTING) && self.random.random() {
                self.split_batch(rank, start);
            } else {
                self.finish(rank, start as PostKey);
            }
        }
    }

    /// Shifts each channel's ends by a random distance, which keeps their order among themselves.
    fn shuffle(&mut self, rank: Rank, start: usize, message_count: u32) {
        let salt = self.random.random::<u32>() | 1;
        let tags_select = self.space.profile.tags_select;
        let Scenario { programs, messages, .. } = &mut *self.scenario;
        let (program, places) = (&mut programs[rank as usize], &mut self.scratch.places);
        places.extend(program[start..].iter().filter_map(Item::end).map(|&end| {
            let message = &messages[end.message as usize];
            let peer = message.rank(end.direction.opposite());
            let tag = if tags_select { message.tag } else { 0 };
            let channel = (peer * 4 + tag) * 2 + end.direction as u32 + 1;
            let shift = (channel.wrapping_mul(salt) >> 16) % (2 * message_count);
            let place = u64::from(end.message + shift) << 32 | u64::from(end.message);
            (place << 1 | end.direction as u64, end)
        }));
        places.sort_unstable_by_key(|&(place, _)| place);
        program.truncate(start);
        program.extend(places.drain(..).map(|(_, end)| Item::End(end)));
    }

    /// Where no post blocks or queues, a batch is no more than its ops, posted before any wait.
    fn split_batch(&mut self, rank: Rank, start: usize) {
        let posts = start as PostKey..self.program(rank).len() as PostKey;
        let ends = self.program(rank)[start..].iter_mut().filter_map(Item::end_mut);
        for (end, post) in ends.zip(posts.clone()) {
            (end.batched, end.post) = (false, post);
        }
        posts.for_each(|post| self.finish(rank, post));
    }

    /// Waits for a post, now or later, or lets go of it.
    fn finish(&mut self, rank: Rank, post: PostKey) {
        let quirks = self.roll();
        let defers = self.style.deferring_ranks >> (rank % 64) & 1 == 1;
        if quirks.contains(Quirks::DROPPED) {
            if quirks.contains(Quirks::DEFERRED_WAIT) {
                return;
            }
            self.program(rank).push(Item::Drop(post));
            return;
        }
        if quirks.contains(Quirks::SECOND_WAIT) {
            self.scratch.deferred[rank as usize].push(post);
        }
        if defers && quirks.contains(Quirks::DEFERRED_WAIT) {
            self.scratch.deferred[rank as usize].push(post);
            return;
        }
        self.program(rank).push(Item::Wait(post));
        if self.random.random() {
            self.wait_for_deferred(rank);
        }
    }

    fn wait_for_deferred(&mut self, rank: Rank) {
        let deferred = &mut self.scratch.deferred[rank as usize];
        if deferred.len() > 1 && self.random.random_ratio(1, 4) {
            deferred.reverse();
        }
        self.scenario.programs[rank as usize].extend(deferred.drain(..).map(Item::Wait));
    }
}
