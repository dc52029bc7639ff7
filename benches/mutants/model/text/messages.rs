//! The messages of a scene, and the buffers that they use.

use p2pfuzz::schedule::{Dtype, Rank};
use p2pfuzz::sim::fault::{Effect, Flag, Flags};

use super::Writer;
use crate::model::enumerate::least_factor;
use crate::model::scene::{Scene, Sharer};
use crate::model::{ENDS, RECV, SEND};

/// So many elements of any dtype keep the next part of a buffer aligned.
const ALIGNMENT: u64 = 16;

/// A message's two ops: its send, and its receive.
pub type Ops = [String; 2];

pub struct Buffer {
    pub rank: Rank,
    pub dtype: Dtype,
    pub len: u64,
    pub flags: Flags,
}

/// A message yet to be written.
#[derive(Clone, Copy)]
pub struct Message {
    pub ends: [Rank; 2],
    pub dtype: Dtype,
    pub elements: u64,
    pub flags: [Flags; 2],
    /// The buffer of each end, unless it gets a new one.
    pub buffers: [Option<usize>; 2],
    pub group: &'static str,
}

impl Writer<'_> {
    pub fn declarations(&self, rank: Rank) -> String {
        let mut lines = String::new();
        for (id, buffer) in self.buffers.iter().enumerate().filter(|(_, it)| it.rank == rank) {
            if buffer.flags.has(Flag::Reused) {
                lines += "buf old u8[1]; free old\n";
            }
            let specials = if buffer.flags.has(Flag::Specials) { " specials" } else { "" };
            lines += &format!("buf b{id} {}[{}]{specials}\n", buffer.dtype, buffer.len);
        }
        lines
    }

    pub fn filler(&self, ends: [Rank; 2]) -> Message {
        let group = if self.scene.place.subgroup.is_some() { " in g" } else { "" };
        let flags = [Flags::default(); 2];
        Message { ends, dtype: Dtype::U8, elements: 1, flags, buffers: [None; 2], group }
    }

    /// The buffer that an end of the victim uses.
    fn buffer_of(&self, end: usize) -> usize {
        if self.scene.has_one_buffer { self.scene.side(end) } else { end }
    }

    pub fn victim(&self) -> Message {
        let Scene { place, dtype, elements, chosen, .. } = *self.scene;
        let buffers = [SEND, RECV].map(|end| Some(self.buffer_of(end)));
        Message { dtype, elements, flags: chosen, buffers, ..self.filler(place.ends) }
    }

    pub fn twin(&self) -> Message {
        Message { elements: self.scene.bytes(), ..self.filler(self.scene.place.ends) }
    }

    /// One of the messages after the victim on its channel and in its batch.
    pub fn follower(&self, index: u64) -> Message {
        let victim = self.victim();
        let buffers = [SEND, RECV].map(|end| victim.flags[end].has(Flag::Shared).then_some(end));
        match self.scene.effect {
            Effect::EarlySend => Message { buffers, ..victim },
            Effect::Swap if index == 0 => self.twin(),
            _ => self.filler(victim.ends),
        }
    }

    pub fn crossing(&self) -> Message {
        let ends = self.scene.place.reversed().ends;
        let buffers = [RECV, SEND].map(|end| self.scene.has_one_buffer.then_some(end));
        if self.scene.is_mirrored() {
            return Message { ends, buffers, ..self.victim() };
        }
        if !self.scene.has_one_buffer {
            return self.filler(ends);
        }
        // Only the op that is listed before the victim's needs its buffer.
        let is_earlier = |end: &usize| self.scene.batch.first != Some(ENDS[*end]);
        self.sharing(self.filler(ends), buffers.map(|end| end.filter(is_earlier)))
    }

    /// `message`, with each of its ops in the buffer of that end of the victim, if any.
    pub fn sharing(&self, message: Message, victim_ends: [Option<usize>; 2]) -> Message {
        let buffers = victim_ends.map(|end| end.map(|end| self.buffer_of(end)));
        let (dtype, elements) = (self.scene.dtype, self.scene.sharer_elements());
        Message { dtype, elements, buffers, ..message }
    }

    /// The ops of a message between the victim's ranks that comes before the victim.
    pub fn earlier(&mut self, message: Message) -> Ops {
        let scene = self.scene;
        if self.sharer.take_if(|sharer| !matches!(sharer, Sharer::Third(_))).is_none() {
            return self.ops(message);
        }
        let is_needed = |end| scene.needs_sharer(end) || scene.is_mirrored();
        let ends = if message.ends == scene.place.ends { [SEND, RECV] } else { [RECV, SEND] };
        self.ops(self.sharing(message, ends.map(|end| is_needed(end).then_some(end))))
    }

    pub fn ops(&mut self, message: Message) -> Ops {
        let Message { ends: [src, dst], flags, group, .. } = message;
        let [from, into] = [SEND, RECV].map(|end| self.reference(&message, end));
        if flags[SEND].has(Flag::Overwritten) {
            self.overwrites[src as usize] += &format!("write {from}\n");
        }
        let tag = if flags[SEND].has(Flag::Tagged) { " tag 1" } else { "" };
        [format!("send {from} to {dst}{group}{tag}"), format!("recv {into} from {src}{group}{tag}")]
    }

    /// Takes a part of a buffer that nothing else uses.
    fn reference(&mut self, message: &Message, end: usize) -> String {
        let Message { dtype, elements, .. } = *message;
        let flags = message.flags[end];
        let id = message.buffers[end].unwrap_or_else(|| {
            self.buffers.push(Buffer { rank: message.ends[end], dtype, len: 0, flags });
            self.buffers.len() - 1
        });
        let len = &mut self.buffers[id].len;
        let start = len.next_multiple_of(ALIGNMENT) + u64::from(flags.has(Flag::Misaligned));
        *len = start + elements;
        match flags.has(Flag::Strided).then(|| least_factor(elements)).flatten() {
            Some(rows) => {
                format!("b{id}[offset={start} shape={rows},{} strides=1,{rows}]", elements / rows)
            }
            None => format!("b{id}[{start}..{len}]"),
        }
    }
}
