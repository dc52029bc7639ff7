//! The statements that choose a stream, and order streams.

use p2pfuzz_schedule::plan::{EventId, StreamId};
use rustc_hash::FxHashMap;

use super::{Follower, add_note};
use crate::output::export::node::{Field, Kind, Node, Stream};
use crate::output::export::variables::Identifiers;

/// The streams of all ranks, by their names in the schedule.
#[derive(Default)]
pub(in crate::output::export) struct Streams {
    /// Identifiers, which are safe inside any quotes.
    pub names: Vec<String>,
    numbers: FxHashMap<String, Stream>,
    identifiers: Identifiers,
}

impl Follower<'_> {
    pub(super) fn stream(&mut self, stream: StreamId) -> Stream {
        let name = self.plan.stream_name(self.schedule, self.rank, stream);
        let Streams { names, numbers, identifiers } = &mut self.streams;
        *numbers.entry(name.to_string()).or_insert_with(|| {
            // Both are reserved words, so no other stream's identifier is `default` or `host`.
            let is_named = stream >= StreamId::FIRST_NAMED;
            names.push(if is_named { identifiers.fresh(&name) } else { name.into() });
            Stream(names.len() - 1)
        })
    }

    /// Puts the statements that follow on `stream`.
    pub(super) fn use_stream(&mut self, stream: StreamId) {
        if std::mem::replace(&mut self.current_stream, stream) != stream {
            let kind = Kind::Use(self.stream(stream));
            self.nodes.push(Node::new(kind));
        }
    }

    pub(super) fn on_stream(&mut self, kind: fn(Stream) -> Kind, stream: StreamId) {
        let kind = kind(self.stream(stream));
        self.nodes.push(Node::new(kind));
    }

    /// A statement about `event`, unless nothing records that.
    pub(super) fn on_event(&mut self, kind: Kind, event: EventId) {
        if self.plan[event].step.is_some() {
            let mut node = Node::new(kind).with(Field::Event, event.0.into());
            add_note(&mut node, Some(self.schedule.names.event(self.plan[event].name).into()));
            self.nodes.push(node);
        }
    }
}
