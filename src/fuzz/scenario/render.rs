//! From a scenario to its schedule: the buffers, reads and writes that its messages call for.

use std::ops::Range;

use p2pfuzz_schedule::{
    Action, Buffer, Direction, Group, Member, Name, Part, Ref, Schedule, Statement, Transfer, View,
};

use super::{End, Item, Message, PostKey, Scenario, Storage, Touch};

/// How many ends back to look for a buffer to share or to free.
const RECENT_ENDS: usize = 8;

/// Renders one scenario after another without allocating anew.
#[derive(Debug, Default)]
pub(crate) struct Renderer {
    /// The current rank's.
    buffers: Vec<BufferState>,
    /// The current rank's ends so far.
    placed: Vec<Placed>,
    /// By post: its entries of `placed`, until its first wait.
    in_flight: Vec<Range<usize>>,
    /// The next of the buffers that were allocated at the top.
    next_hoisted: usize,
    spare_batches: Vec<Vec<Member>>,
}

#[derive(Debug)]
struct BufferState {
    buffer: Buffer,
    /// The index of its `buf`.
    statement: usize,
    /// The first entry of `placed` that is in it.
    first_user: usize,
    ops_in_flight: u32,
    receiving: bool,
    /// It holds a message that nothing has looked at.
    unread: bool,
    freed: bool,
}

#[derive(Clone, Debug)]
struct Placed {
    end: End,
    buffer: usize,
    elements: Range<u64>,
}

impl Renderer {
    pub fn render(&mut self, scenario: &Scenario, schedule: &mut Schedule) {
        let groups = &scenario.world.groups;
        if !schedule.groups.iter().map(|group| &group.members).eq(groups) {
            let named = groups.iter().cloned().zip((0..).map(Name::numbered));
            schedule.groups = named.map(|(members, name)| Group { name, members }).collect();
        }
        schedule.ranks.resize_with(scenario.programs.len(), Vec::new);
        for (program, out) in scenario.programs.iter().zip(&mut schedule.ranks) {
            for statement in out.iter_mut() {
                if let Action::Batch { members, .. } = &mut statement.action {
                    self.spare_batches.push(std::mem::take(members));
                }
            }
            out.clear();
            self.buffers.clear();
            self.placed.clear();
            self.next_hoisted = 0;
            RankRenderer { state: self, scenario, out }.render(program);
        }
    }
}

struct RankRenderer<'a> {
    state: &'a mut Renderer,
    scenario: &'a Scenario,
    out: &'a mut Vec<Statement>,
}

impl RankRenderer<'_> {
    fn render(&mut self, program: &[Item]) {
        if !self.scenario.allocate_late {
            let ends = program.iter().filter_map(Item::end);
            for end in ends.filter(|end| end.memory.storage == Storage::Fresh) {
                self.allocate(end, None);
            }
        }
        for items in program.chunk_by(Item::same_post) {
            match items[0] {
                Item::End(first) => self.post(first, items),
                Item::Collective(post, group) => {
                    self.set_in_flight(post, 0..0);
                    self.emit(Action::Collective { handle: Some(Name::numbered(post)), group });
                }
                Item::Barrier(group) => self.emit(Action::Barrier(group)),
                Item::Wait(post) => self.wait(post),
                Item::Drop(post) => self.emit(Action::Drop(Name::numbered(post))),
                Item::Sync => self.emit(Action::Sync),
                Item::Sleep(micros) => self.emit(Action::Sleep { micros }),
            }
        }
    }

    // Building a statement anywhere but in its place costs a twentieth of a simulated run.
    #[inline(always)]
    fn emit(&mut self, action: Action) {
        self.out.extend(std::iter::once_with(|| Statement::from(action)));
    }

    fn set_in_flight(&mut self, post: PostKey, ends: Range<usize>) {
        let in_flight = &mut self.state.in_flight;
        if in_flight.len() <= post as usize {
            in_flight.resize(post as usize + 1, 0..0);
        }
        in_flight[post as usize] = ends;
    }

    fn post(&mut self, first: End, items: &[Item]) {
        let start = self.state.placed.len();
        for end in items.iter().filter_map(Item::end) {
            self.place(end, start);
        }
        let ends = start..self.state.placed.len();
        let handle = Some(Name::numbered(first.post));
        let action = if first.batched {
            let mut members = self.state.spare_batches.pop().unwrap_or_default();
            members.clear();
            members.extend(ends.clone().map(|end| Member::from(self.transfer(end))));
            Action::Batch { handle, members }
        } else {
            Action::Single { handle, transfer: self.transfer(start) }
        };
        self.emit(action);
        for index in ends.clone() {
            let End { direction, memory, .. } = self.state.placed[index].end;
            if direction == Direction::Send && memory.touch == Touch::Read {
                self.emit(Action::Read(self.elements(index)));
            }
        }
        self.set_in_flight(first.post, ends);
    }

    fn wait(&mut self, post: PostKey) {
        self.emit(Action::Wait(Name::numbered(post)));
        let ends = std::mem::take(&mut self.state.in_flight[post as usize]);
        for placed in &self.state.placed[ends.clone()] {
            let buffer = &mut self.state.buffers[placed.buffer];
            buffer.ops_in_flight -= 1;
            buffer.receiving = false;
        }
        for index in ends {
            let Placed { end: End { direction, memory, .. }, buffer, .. } =
                self.state.placed[index];
            if direction == Direction::Recv {
                if memory.touch == Touch::Nothing {
                    self.state.buffers[buffer].unread = true;
                } else {
                    self.emit(Action::Read(self.elements(index)));
                }
            }
            if memory.touch == Touch::Overwrite && self.state.buffers[buffer].ops_in_flight == 0 {
                self.emit(Action::Write(self.elements(index)));
            }
        }
    }

    /// Finds memory for `end`, whose post's ends start at `post_start` in `placed`.
    fn place(&mut self, end: &End, post_start: usize) {
        let mut elements = self.wanted_elements(end);
        let buffer = match end.memory.storage {
            Storage::Fresh if self.scenario.allocate_late => None,
            Storage::Fresh => {
                self.state.next_hoisted += 1;
                Some(self.state.next_hoisted - 1)
            }
            Storage::Shared => self.share(end, elements.end),
            Storage::Reused => Some(self.reuse(end)),
            Storage::Adjacent => self.extend(end, post_start, &mut elements),
        };
        let buffer = buffer.unwrap_or_else(|| self.allocate(end, None));
        let state = &mut self.state.buffers[buffer];
        state.first_user = state.first_user.min(self.state.placed.len());
        state.ops_in_flight += 1;
        state.receiving |= end.direction == Direction::Recv;
        self.state.placed.push(Placed { end: *end, buffer, elements });
    }

    fn wanted_elements(&self, end: &End) -> Range<u64> {
        let message = self.scenario.message(end.message);
        let spare = message.longer_receive && end.direction == Direction::Recv;
        let lead = u64::from(end.memory.lead);
        lead..lead + message.elements + u64::from(spare)
    }

    fn allocate(&mut self, end: &End, name: Option<Name>) -> usize {
        let Message { dtype, specials, .. } = *self.scenario.message(end.message);
        let buffer = Buffer {
            name: name.unwrap_or(Name::numbered(self.state.buffers.len() as u32)),
            dtype,
            len: self.wanted_elements(end).end,
            specials: specials && dtype.is_float() && end.direction == Direction::Send,
        };
        self.state.buffers.push(BufferState {
            buffer,
            statement: self.out.len(),
            first_user: usize::MAX,
            ops_in_flight: 0,
            receiving: false,
            unread: false,
            freed: false,
        });
        self.emit(Action::Buf(buffer));
        self.state.buffers.len() - 1
    }

    fn recent(&self, suits: impl Fn(&BufferState) -> bool) -> Option<usize> {
        let recent = self.state.placed.iter().rev().take(RECENT_ENDS).map(|placed| placed.buffer);
        recent.into_iter().find(|&index| {
            let buffer = &self.state.buffers[index];
            !buffer.freed && suits(buffer)
        })
    }

    /// A message must be looked at before its buffer is given to another use.
    fn read_if_unread(&mut self, buffer: usize) {
        if std::mem::take(&mut self.state.buffers[buffer].unread) {
            self.emit(Action::Read(self.state.buffers[buffer].buffer.name.into()));
        }
    }

    fn share(&mut self, end: &End, len: u64) -> Option<usize> {
        let dtype = self.scenario.message(end.message).dtype;
        let buffer = self.recent(|state| {
            let is_available = match end.direction {
                Direction::Send => !state.receiving,
                Direction::Recv => state.ops_in_flight == 0,
            };
            is_available && state.buffer.dtype == dtype && state.buffer.len >= len
        })?;
        if end.direction == Direction::Recv || end.memory.touch == Touch::Overwrite {
            self.read_if_unread(buffer);
        }
        Some(buffer)
    }

    fn reuse(&mut self, end: &End) -> usize {
        let idle = self.recent(|state| state.ops_in_flight == 0);
        let old = idle.unwrap_or_else(|| self.allocate(end, None));
        self.read_if_unread(old);
        self.state.buffers[old].freed = true;
        let name = self.state.buffers[old].buffer.name;
        self.emit(Action::Free(name));
        self.allocate(end, Some(name))
    }

    fn extend(&mut self, end: &End, post_start: usize, elements: &mut Range<u64>) -> Option<usize> {
        let previous = self.state.placed[post_start..].last()?;
        let state = &mut self.state.buffers[previous.buffer];
        // An earlier post may have named the whole buffer, which fixes its length.
        let may_grow = state.first_user >= post_start;
        let is_alike = previous.end.direction == end.direction
            && state.buffer.dtype == self.scenario.message(end.message).dtype;
        (may_grow && is_alike).then(|| {
            *elements = state.buffer.len + elements.start..state.buffer.len + elements.end;
            state.buffer.len = elements.end;
            self.out[state.statement].action = Action::Buf(state.buffer);
            previous.buffer
        })
    }

    #[inline(always)]
    fn elements(&self, placed: usize) -> Ref {
        let Placed { buffer, ref elements, .. } = self.state.placed[placed];
        let Buffer { name, len, .. } = self.state.buffers[buffer].buffer;
        if *elements == (0..len) { name.into() } else { Ref::range(name, elements.clone()) }
    }

    #[inline(always)]
    fn transfer(&self, placed: usize) -> Transfer {
        let Placed { end: End { direction, message, .. }, ref elements, .. } =
            self.state.placed[placed];
        let message = self.scenario.message(message);
        let mut data = self.elements(placed);
        if message.transposed && message.elements >= 4 && message.elements.is_multiple_of(2) {
            let (shape, strides) = ([2, message.elements / 2].into(), [1, 2].into());
            data.part = Part::View(Box::new(View { offset: elements.start, shape, strides }));
        }
        let peer = message.rank(direction.opposite());
        Transfer { direction, data, peer, tag: message.tag, group: message.group, label: None }
    }
}
