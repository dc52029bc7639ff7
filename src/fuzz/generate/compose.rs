//! Lays messages out over the ranks so that nothing can deadlock.
//!
//! A scenario is a series of phases that every rank goes through in the same order. Within a
//! phase, either each rank posts all its ends as one batch, or all ranks post theirs one by one
//! in one shared order. So the earliest unfinished post always has its partners at hand, even if
//! every post blocks. A wait may then come anywhere after its post. Where no post blocks, a rank may
//! also post the ops of its batch singly.

use p2pfuzz_schedule::{Direction, GroupId, Rank};
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::style::{Choices, Options, Posting, Routes, Style, Wide, draw_dtype};
use super::topology::Focus;
use super::{Random, Space, Topology, sizes};
use crate::fuzz::property::{Layout, Properties};
use crate::fuzz::scenario::{BUSY_BYTES, DIRECTIONS, Line, Message, Op, Scenario, Wait};

/// A phase that has more messages repeats each, which is quicker to draw and to shrink.
const MOST_LINES: u32 = 256;

pub(super) struct Composer<'a> {
    pub space: &'a Space,
    pub options: &'a Options,
    pub topology: &'a Topology,
    pub style: &'a Style,
    pub random: &'a mut Random,
    pub created: &'a mut Vec<GroupId>,
    pub memory_left: u64,
    pub scenario: &'a mut Scenario,
}

/// Where the messages of one phase go, and how they are posted.
#[derive(Clone, Copy)]
struct Phase {
    group: GroupId,
    posting: Posting,
    focus: Option<Focus>,
    wide: Option<Wide>,
    /// The two ranks that a wide phase's [`Routes`] refer to.
    pair: (Rank, Rank),
}

/// The batches of a phase. Bit `r % 64` of a mask stands for rank `r`.
struct Batches {
    /// The ranks that have their first end, which speaks for their post.
    started: u64,
    /// The ranks that post their ends singly, all before any wait.
    split: u64,
    /// Or else only those of this direction, whose partners may then be waited for in any order.
    leading: Option<Direction>,
    /// It decides the order in which a rank lists its channels.
    salt: u32,
}

impl Composer<'_> {
    pub fn compose(&mut self) {
        let world = &self.topology.world;
        let scenario = &mut *self.scenario;
        if scenario.world != *world {
            scenario.world = world.clone();
        }
        scenario.lines.clear();
        (scenario.sleep_millis, scenario.allocate_late) = (self.style.sleep_millis, false);
        self.created.clear();
        let busy_ranks = if self.options.may_be_busy { world.ranks.into() } else { 0 };
        self.memory_left = self.memory_left.saturating_sub(BUSY_BYTES * busy_ranks);

        if self.style.queued_calls > 0 {
            let group = self.draw_group();
            (0..self.style.queued_calls).for_each(|_| self.call(group, true));
        }
        for phase in 0..self.style.phases {
            let calls = 2.0 * self.style.calls * self.random.random::<f32>();
            for _ in 0..(calls + self.random.random::<f32>()) as u32 {
                let group = self.draw_group();
                self.call(group, false);
            }
            self.phase(self.style.wide.filter(|_| phase == 0));
        }
    }

    fn choose(&mut self) -> Choices {
        self.style.choose(self.random)
    }

    /// The world half of the time.
    fn draw_group(&mut self) -> GroupId {
        let groups = self.topology.world.groups.len();
        let index = self.random.random_range(0..=2 * groups);
        if index < groups { GroupId::declared(index) } else { GroupId::WORLD }
    }

    fn draw_member(&mut self, group: GroupId) -> Rank {
        let world = &self.topology.world;
        world.member(group, self.random.random_range(0..world.size(group)))
    }

    /// Another member than `one`, unless that is the only one.
    fn draw_peer(&mut self, group: GroupId, one: Rank) -> Rank {
        let world = &self.topology.world;
        let last = world.size(group) - 1;
        if last == 0 {
            return one;
        }
        let drawn = world.member(group, self.random.random_range(0..last));
        if drawn == one { world.member(group, last) } else { drawn }
    }

    fn phase(&mut self, wide: Option<Wide>) {
        let Choices { layout, properties } = self.choose();
        self.scenario.allocate_late = layout.contains(Layout::ALLOCATE_LATE);
        let phase = self.draw_phase(layout, wide);
        let start = self.scenario.lines.len();
        self.draw_messages(phase, layout);
        let lines = start..self.scenario.lines.len();
        if lines.is_empty() {
            return;
        }
        for property in (properties & self.options.of_phases).each() {
            let end = property.ends[self.random.random_range(0..property.ends.len())];
            let line = &mut self.scenario.lines[self.random.random_range(lines.clone())];
            line.message_mut().into_iter().for_each(|it| property.force_at(it, &[end]));
        }
        if layout.contains(Layout::SYNC) {
            let line = &mut self.scenario.lines[self.random.random_range(lines)];
            let end = self.random.random_range(0..2);
            line.message_mut().into_iter().for_each(|it| it.ends[end].synced = true);
        }
        self.meet_first(layout, phase, start);
    }

    fn draw_phase(&mut self, layout: Layout, wide: Option<Wide>) -> Phase {
        let world = &self.topology.world;
        let wide_posting = wide.map(|wide| wide.posting);
        let suits =
            |focus: &Focus| wide_posting.is_none_or(|it| focus.batched != (it == Posting::Singles));
        let focus = self.topology.focus.filter(|it| suits(it) && self.random.random_ratio(7, 8));
        let group = match (focus, world.groups.len()) {
            (Some(focus), _) => focus.group,
            (None, groups @ 1..) if layout.contains(Layout::SUBGROUP) => {
                let group = GroupId::declared(self.random.random_range(0..groups));
                if world.size(group) > 1 { group } else { GroupId::WORLD }
            }
            (None, _) => GroupId::WORLD,
        };
        let batched = focus.map_or(layout.contains(Layout::BATCHED), |focus| focus.batched);
        let is_to_self = focus.is_some_and(|focus| focus.source == focus.destination);
        let posting = match wide_posting {
            _ if world.size(group) == 1 || is_to_self => Posting::OneBatch,
            Some(posting) => posting,
            None if batched => Posting::OneBatch,
            None => Posting::Singles,
        };
        let pair = match (wide, focus) {
            (None, _) => (0, 0),
            (_, Some(focus)) => (focus.source, focus.destination),
            (_, None) => {
                let one = self.draw_member(group);
                (one, self.draw_peer(group, one))
            }
        };
        Phase { group, posting, focus, wide, pair }
    }

    fn draw_messages(&mut self, phase: Phase, layout: Layout) {
        let start = self.scenario.lines.len();
        let stretch = match phase.focus {
            None => 1,
            // With no wide batches to help, an unbatched channel needs longer phases.
            Some(focus) => 2 + u32::from(!focus.batched),
        };
        let mut ops_left = match phase.wide {
            Some(wide) => wide.ops,
            None => self.random.random_range(1..=self.style.phase_messages * stretch),
        };
        let most_copies = ops_left.div_ceil(MOST_LINES);
        let may_be_to_self =
            phase.posting == Posting::OneBatch || self.space.profile.self_send == SelfSend::Always;
        let mut batches = (phase.posting == Posting::OneBatch).then(|| Batches {
            started: 0,
            split: if layout.contains(Layout::MIXED_POSTING) { self.random.random() } else { 0 },
            leading: layout
                .contains(Layout::WAITED_LAST)
                .then(|| DIRECTIONS[self.random.random_range(0..2)]),
            salt: if layout.contains(Layout::SHUFFLED) { self.random.random() } else { 0 },
        });
        let mut previous = None;
        while ops_left > 0 && self.memory_left >= Message::memory_for(8) {
            let mut choices = self.choose();
            // A send to self is two of a wide phase's ops.
            if !may_be_to_self || (phase.wide.is_some() && ops_left == 1) {
                choices.layout -= Layout::TO_SELF;
            }
            let (source, destination) = self.draw_route(phase, choices.layout, previous);
            let mut message = Message::new(source, destination, phase.group);
            message.batch = batches.is_some().then_some(start as u32);
            self.draw_content(&mut message, choices);
            self.draw_ends(&mut message, phase, batches.as_mut());

            let (ops, memory) = (
                1 + u32::from(phase.wide.is_some() && message.is_self()),
                Message::memory_for(message.bytes()),
            );
            let copies = match most_copies {
                1 => 1,
                most => u64::from(most.min(ops_left / ops)).clamp(1, self.memory_left / memory),
            };
            self.memory_left -= copies * memory;
            ops_left = ops_left.saturating_sub(copies as u32 * ops);
            previous = Some((source, destination));
            self.scenario.lines.push(message.times(copies));
        }
    }

    fn draw_route(
        &mut self,
        phase: Phase,
        layout: Layout,
        previous: Option<(Rank, Rank)>,
    ) -> (Rank, Rank) {
        let (first, second) = phase.pair;
        match phase.wide.map(|wide| wide.routes) {
            Some(Routes::OneChannel) => return (first, second),
            Some(Routes::BothWays) if previous.is_some_and(|it| it.0 == first) => {
                return (second, first);
            }
            Some(Routes::BothWays) => return (first, second),
            Some(Routes::Hub) | None => {}
        }
        if let Some(focus) = phase.focus.filter(|_| self.random.random_ratio(3, 4)) {
            return (focus.source, focus.destination);
        }
        if let Some(previous) = previous.filter(|(from, to)| from != to)
            && layout.contains(Layout::SAME_CHANNEL)
        {
            return previous;
        }
        let one = if phase.wide.is_some() { first } else { self.draw_member(phase.group) };
        if layout.contains(Layout::TO_SELF) {
            return (one, one);
        }
        let other = self.draw_peer(phase.group, one);
        if phase.wide.is_some() && self.random.random() { (other, one) } else { (one, other) }
    }

    fn draw_content(&mut self, message: &mut Message, choices: Choices) {
        let (dtype, elements) = match self.scenario.lines.last().and_then(Line::message) {
            Some(previous) if choices.layout.contains(Layout::SAME_SIZE) => {
                (previous.dtype, previous.elements)
            }
            _ => {
                let dtype = self.style.dtype.unwrap_or_else(|| draw_dtype(self.random));
                (dtype, sizes::draw_elements(&self.style.bytes, dtype, self.random))
            }
        };
        let fitting = Message::largest_in(self.memory_left) >> dtype.size().ilog2();
        let is_empty = choices.layout.contains(Layout::EMPTY);
        (message.dtype, message.elements) =
            (dtype, if is_empty { 0 } else { elements.min(fitting) });
        self.force(choices.properties & self.options.of_messages, message, DIRECTIONS[0]);
        if message.tag != 0 && self.random.random() {
            let largest = self.space.most_tag.map_or(u32::MAX, |most| 1 << most.ilog2());
            message.tag += self.style.tag_offset.min(largest);
        }
    }

    fn force(&mut self, properties: Properties, message: &mut Message, end: Direction) {
        properties.each().for_each(|it| it.force.apply(message, end, self.random.random()));
    }

    fn draw_ends(
        &mut self,
        message: &mut Message,
        phase: Phase,
        mut batches: Option<&mut Batches>,
    ) {
        for direction in DIRECTIONS {
            let (choices, rank) = (self.choose(), 1 << (message.rank(direction) % 64));
            let is_held = phase.wide.is_some_and(|it| it.holds_waits)
                || (message.is_self() && direction == Direction::Send);
            let (mut starts_post, mut wait) = (true, is_held.then_some(Wait::Later));
            let Message { source, destination, tag, .. } = *message;
            let end = &mut message[direction];
            end.batched = phase.posting != Posting::Singles;
            if let Some(Batches { started, split, leading, salt }) = batches.as_deref_mut() {
                // One number for a whole channel keeps its order, and so the matching.
                let tag = if self.space.profile.tags_select { tag % 1021 } else { 0 };
                let channel = (source * 7 + destination) * 5 + tag;
                end.priority =
                    ((2 * channel + direction as u32 + 1).wrapping_mul(*salt) >> 30) as u16;
                end.batched = *split & rank == 0;
                starts_post = !end.batched || *started & rank == 0;
                *started |= rank;
                wait = (!end.batched && leading.is_none()).then_some(Wait::Later);
                if !end.batched && *leading == Some(direction) {
                    (end.priority, wait) = (end.priority + 4, Some(Wait::Last));
                }
            }
            let mut possible = self.options.of_ends[direction as usize];
            if starts_post {
                possible |= self.options.of_posts;
                end.wait = wait.unwrap_or_else(|| self.draw_wait(choices.layout, rank));
            }
            self.force(choices.properties & possible, message, direction);
        }
    }

    /// For a post of any of the `ranks`.
    fn draw_wait(&self, layout: Layout, ranks: u64) -> Wait {
        let is_deferred = self.style.deferring_ranks & ranks != 0;
        match is_deferred && layout.contains(Layout::DEFERRED_WAIT) {
            _ if layout.contains(Layout::NEVER_WAITED) => Wait::Never,
            true if layout.contains(Layout::WAITED_LAST) => Wait::Last,
            true => Wait::Later,
            false => Wait::Now,
        }
    }

    /// Starts some phases with a barrier or a bare collective. A lazy communicator needs one if not all
    /// of its members take part in its first batch.
    fn meet_first(&mut self, layout: Layout, Phase { group, posting, .. }: Phase, start: usize) {
        let messages = || self.scenario.lines[start..].iter().filter_map(Line::message);
        let takes_part = |rank| messages().any(|it| it.source == rank || it.destination == rank);
        let needs_creating = self.space.profile.lazy_communicators
            && posting != Posting::Singles
            && !self.created.contains(&group)
            && !(posting == Posting::OneBatch
                && self.topology.world.members(group).all(takes_part));
        let meets = needs_creating || layout.intersects(Layout::BARRIER | Layout::COLLECTIVE);
        self.created.extend((meets || posting != Posting::Singles).then_some(group));
        if meets {
            let Choices { layout: own, .. } = self.choose();
            let meeting = match layout.contains(Layout::BARRIER) {
                true => Op::Barrier(group),
                false => Op::Collective(group, self.draw_wait(own, u64::MAX)),
            };
            self.scenario.lines.insert(start, meeting.once());
        }
    }

    /// Has every member of `group` post a collective. A queue takes bare ones if there are no others.
    fn call(&mut self, group: GroupId, is_queued: bool) {
        let Choices { layout, .. } = self.choose();
        let wait = if is_queued { Wait::Later } else { self.draw_wait(layout, u64::MAX) };
        let (world, memory) = (&self.topology.world, self.memory_left);
        let (calls, bytes) = (&self.options.calls, &self.style.bytes);
        let kind = self.style.call_kind.or_else(|| calls.draw_kind(self.random));
        let call = kind.and_then(|it| calls.draw(it, (world, group), bytes, memory, self.random));
        if call.is_some() || is_queued {
            self.memory_left -= call.map_or(0, |it| it.memory(world));
            self.created.extend((!self.created.contains(&group)).then_some(group));
            let op = call.map_or(Op::Collective(group, wait), |it| Op::Call(it, wait));
            self.scenario.lines.push(op.once());
        }
    }
}
