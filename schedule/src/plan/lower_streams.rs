//! Lowers streams and events: numbers them, and says which stream each step is on.

use foldhash::HashMap;

use super::lower::Lowerer;
use super::{Event, EventId, RankPlan, StepKind, StreamId};
use crate::{Action, Invalid, Name, ProfileName, Statement, limits};

/// The streams and events of the rank being lowered.
#[derive(Debug, Default)]
pub(super) struct Streams {
    ids: HashMap<Name, StreamId>,
    /// The latest record of each name.
    events: HashMap<Name, EventId>,
    /// How many ids the rank has so far, or 0 before its first statement about streams.
    count: u16,
}

impl Streams {
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.count) > 0 {
            *self = Self::default();
        }
    }

    pub fn count(&self) -> u16 {
        self.count.max(1)
    }

    fn note_use(&mut self) {
        self.count = self.count.max(StreamId::FIRST_NAMED.0);
    }
}

impl Lowerer<'_> {
    /// The stream of the block that `statement` is in.
    #[inline]
    pub(super) fn stream_of(&mut self, statement: &Statement) -> Result<StreamId, Invalid> {
        let Some(name) = statement.stream else { return Ok(StreamId::DEFAULT) };
        let stream = self.stream(name)?;
        let is_for_host = matches!(
            statement.action,
            Action::Buf(_) | Action::Read(_) | Action::Write(_) | Action::Free(_)
        );
        if stream == StreamId::HOST && !is_for_host {
            return Err(Invalid::new("`stream host` holds only `buf`, `read`, `write` and `free`"));
        }
        Ok(stream)
    }

    /// The stream that a `wait_stream` or a `sync stream` names.
    pub(super) fn awaited_stream(&mut self, name: Name) -> Result<StreamId, Invalid> {
        match self.stream(name)? {
            StreamId::HOST => Err(Invalid::new("nothing needs to wait for `host`")
                .help("what the host has done comes before all that it queues afterwards")),
            stream => Ok(stream),
        }
    }

    fn stream(&mut self, name: Name) -> Result<StreamId, Invalid> {
        self.streams.note_use();
        if let Some(&known) = self.streams.ids.get(&name) {
            return Ok(known);
        }
        let stream = match &*self.schedule.names.stream(name) {
            "default" => StreamId::DEFAULT,
            "host" => StreamId::HOST,
            _ if usize::from(self.streams.count - StreamId::FIRST_NAMED.0) == limits::STREAMS => {
                let most = limits::STREAMS;
                return Err(Invalid::new(format!("a rank may name {most} streams at most")));
            }
            _ => {
                self.plan.stream_names.push((self.rank, name));
                self.streams.count += 1;
                StreamId(self.streams.count - 1)
            }
        };
        self.streams.ids.insert(name, stream);
        Ok(stream)
    }

    /// A new event, which the next step records.
    pub(super) fn recorded_event(&mut self, name: Name) -> Result<EventId, Invalid> {
        let event = self.add_event(Event { name, step: Some(self.next_step()) });
        self.streams.events.insert(name, event);
        if self.streams.events.len() > limits::EVENTS {
            return Err(Invalid::new(format!("a rank may name {} events at most", limits::EVENTS)));
        }
        Ok(event)
    }

    /// The latest record of `name`, or else an event that orders nothing.
    pub(super) fn awaited_event(&mut self, name: Name) -> EventId {
        let recorded = self.streams.events.get(&name).copied();
        recorded.unwrap_or_else(|| self.add_event(Event { name, step: None }))
    }

    fn add_event(&mut self, event: Event) -> EventId {
        self.streams.note_use();
        self.plan.events.push(event);
        EventId(self.plan.events.len() as u32 - 1)
    }

    /// Moves the steps of a rank with streams that aren't on the stream of their block.
    ///
    /// A buffer that only Gloo groups use is host memory, so the host posts it and, outside any
    /// block, uses it. Gloo follows the stream where it is given a buffer that a GPU library uses too.
    /// A buffer is freed on the stream that allocated it, and only that stream reuses its storage.
    pub(super) fn place_steps(&mut self, rank: &RankPlan) {
        let plan = &mut *self.plan;
        let first_slot = rank.slots.indices().start;
        // By slot: whether each of its posts is on Gloo.
        let mut on_gloo = vec![None; rank.slots.len()];
        for post in &plan.posts[rank.posts.indices()] {
            plan.uses(post.step, |used| {
                *on_gloo[used.slot.index() - first_slot].get_or_insert(true) &=
                    post.profile == Some(ProfileName::Gloo);
            });
        }
        let mut freed = vec![Vec::new(); rank.streams.into()];
        for id in rank.steps {
            let (mut step, mut has_uses, mut in_host_memory) = (plan[id], false, true);
            plan.uses(id, |used| {
                has_uses = true;
                in_host_memory &= on_gloo[used.slot.index() - first_slot] == Some(true);
            });
            let statement = self.schedule.ranks[self.rank as usize].get(step.statement as usize);
            let may_move = match step.kind {
                StepKind::Post(post) => plan[post].profile == Some(ProfileName::Gloo),
                _ => has_uses && statement.is_some_and(|it| it.stream.is_none()),
            };
            if may_move && in_host_memory {
                step.stream = StreamId::HOST;
            }
            if let StepKind::Alloc(slot) = step.kind {
                let slot = &mut plan.slots[slot.index()];
                (slot.stream, slot.replaces) = (step.stream, freed[step.stream.index()].pop());
            } else if let StepKind::Free(slot) = step.kind {
                step.stream = plan[slot].stream;
                freed[step.stream.index()].push(slot);
            }
            plan.steps[id.index()] = step;
        }
    }
}
