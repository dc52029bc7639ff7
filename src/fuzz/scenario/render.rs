//! From a scenario to its schedule: the buffers, reads and writes that its messages call for.

use std::ops::Range;

use p2pfuzz_schedule::{
    Action, Buffer, Direction, Dtype, Group, Member, Name, Names, Part, Rank, Ref, Schedule,
    Statement, Transfer, View,
};

use super::program::Item;
use super::streams::SideStreams;
use super::{BUSY_BYTES, Call, End, Handle, Message, Op, PostedOn, Scenario, Storage, Wait};

/// How many ends back to look for a buffer to share or to free.
const RECENT_ENDS: usize = 8;
/// Only so many batches, of so many ops, are used again. Otherwise each would in time grow to the
/// widest.
const MOST_SPARE: usize = 64;
/// Libraries tell addresses apart modulo this.
pub(super) const ALIGNMENT: u64 = 16;
/// The name of the buffer whose fill keeps a device busy. Other buffers are numbered from 1.
pub(super) const BUSY_BUFFER: Name = Name::numbered(0);

/// Renders one scenario after another without allocating anew.
#[derive(Debug, Default)]
pub(crate) struct Renderer {
    programs: Vec<Vec<Item>>,
    state: State,
}

/// Of the current rank.
#[derive(Debug, Default)]
struct State {
    buffers: Vec<BufferState>,
    /// Its ends so far.
    placed: Vec<Placed>,
    /// The next of the buffers that were allocated at the top.
    next_hoisted: usize,
    /// The posts that are waited for later, those that are last, and those that get a second wait.
    later: Vec<Post>,
    last: Vec<Post>,
    waited_twice: Vec<Name>,
    spare_batches: Vec<Vec<Member>>,
}

#[derive(Debug)]
struct Post {
    handle: Name,
    /// Its entries of `placed`.
    ends: Range<usize>,
    /// What they ask for together.
    usage: End,
}

#[derive(Debug)]
struct BufferState {
    buffer: Buffer,
    /// The index of its `buf`.
    statement: usize,
    ops_in_flight: u32,
    receives_in_flight: u32,
    /// It holds a message that nothing has looked at.
    unread: bool,
    freed: bool,
}

#[derive(Clone, Debug)]
struct Placed {
    item: Item,
    buffer: usize,
    elements: Range<u64>,
}

impl Renderer {
    pub fn render(&mut self, scenario: &Scenario, schedule: &mut Schedule) {
        let groups = &scenario.world.groups;
        if !schedule.groups.iter().map(|group| &group.members).eq(groups) {
            let named = groups.iter().cloned().zip((0..).map(Name::numbered));
            schedule.groups =
                named.map(|(members, name)| Group { name, members, profile: None }).collect();
        }
        let Self { programs, state } = self;
        scenario.write_programs(programs);
        schedule.ranks.resize_with(programs.len(), Vec::new);
        for ((program, out), rank) in programs.iter().zip(&mut schedule.ranks).zip(0..) {
            for statement in out.iter_mut() {
                if let Action::Batch { members, .. } = &mut statement.action
                    && members.capacity().max(state.spare_batches.len()) <= MOST_SPARE
                {
                    state.spare_batches.push(std::mem::take(members));
                }
            }
            out.clear();
            state.buffers.clear();
            state.placed.clear();
            state.next_hoisted = 0;
            // Busy work only delays the fills that come after it.
            let allocates_late = scenario.allocate_late || program.iter().any(|it| it.end.busy);
            let (names, has_busy_buffer, synced_until) = (&mut schedule.names, false, 0);
            RankRenderer {
                state,
                scenario,
                out,
                names,
                allocates_late,
                has_busy_buffer,
                synced_until,
            }
            .render(rank, program);
        }
    }
}

struct RankRenderer<'a> {
    state: &'a mut State,
    scenario: &'a Scenario,
    out: &'a mut Vec<Statement>,
    names: &'a mut Names,
    allocates_late: bool,
    has_busy_buffer: bool,
    /// No fill before this statement is still queued.
    synced_until: usize,
}

impl<'a> RankRenderer<'a> {
    fn render(&mut self, rank: Rank, program: &[Item]) {
        let lines = &self.scenario.lines;
        if !self.allocates_late {
            let ends = program.iter().filter(|it| lines[it.line as usize].message().is_some());
            ends.filter(|it| it.end.storage == Storage::Fresh)
                .for_each(|it| _ = self.allocate(it, None));
        }
        for (items, handle) in program.chunk_by(Item::same_post).zip((0..).map(Name::numbered)) {
            let (start, usage) = (self.state.placed.len(), post_usage(items));
            match lines[items[0].line as usize].op {
                Op::Message(_) => self.post(handle, items, usage),
                Op::Call(call, _) => self.call(rank, handle, call),
                Op::Barrier(group) => self.emit(Action::Barrier(group)),
                Op::Collective(group, _) => {
                    self.emit(Action::BareCollective { handle: Some(handle), group, label: None });
                }
            }
            let post = Post { handle, ends: start..self.state.placed.len(), usage };
            match usage.wait {
                Wait::Now | Wait::Later => self.state.later.push(post),
                Wait::Last => self.state.last.push(post),
                Wait::Never => {}
            }
            if usage.wait == Wait::Now {
                self.wait_for_later();
            }
        }
        self.state.later.extend(self.state.last.drain(..).rev());
        self.wait_for_later();
        self.out.extend(self.state.waited_twice.drain(..).map(|it| Action::Wait(it).into()));
        if self.has_busy_buffer {
            // A buffer that is live at the end is compared, which would double its cost.
            self.emit(Action::Free(BUSY_BUFFER));
        }
    }

    fn message(&self, item: &Item) -> &'a Message {
        self.scenario.lines[item.line as usize].message().expect("it is an end")
    }

    // Building a statement anywhere but in its place costs a twentieth of a simulated run.
    #[inline(always)]
    fn emit(&mut self, action: Action) {
        self.out.extend(std::iter::once_with(|| Statement::from(action)));
    }

    fn post(&mut self, handle: Name, items: &[Item], usage: End) {
        if usage.late {
            self.emit(Action::Sleep { micros: self.scenario.sleep_millis * 1000 });
        }
        if usage.busy {
            self.queue_busy_work();
        }
        let start = self.state.placed.len();
        items.iter().for_each(|item| self.place(item));
        if usage.synced {
            self.sync_if_queued();
        }
        let ends = start..self.state.placed.len();
        let handle = Some(handle);
        let action = if usage.batched {
            let mut members = self.state.spare_batches.pop().unwrap_or_default();
            members.clear();
            members.extend(ends.clone().map(|end| Member::from(self.transfer(end))));
            Action::Batch { handle, members }
        } else {
            Action::Single { handle, transfer: self.transfer(start) }
        };
        match usage.posted_on {
            PostedOn::Default => self.emit(action),
            side => SideStreams { out: self.out, names: self.names }.post(action, side),
        }
        for (index, item) in ends.zip(items) {
            if item.direction == Direction::Send && item.end.read {
                self.emit(Action::Read(self.elements(index)));
            }
        }
    }

    /// A call gets buffers of its own, which are compared at the end.
    fn call(&mut self, rank: Rank, handle: Name, call: Call) {
        let world = &self.scenario.world;
        let collective = call.render(world, rank, |len| {
            let name = self.next_buffer_name();
            self.add_buffer(Buffer::new(name, call.dtype, len));
            name.into()
        });
        self.emit(collective.action(Some(handle)));
    }

    /// A sync also ends the flight of earlier posts, so none is made that has no work to wait for.
    fn sync_if_queued(&mut self) {
        let is_queued = |it: &Statement| {
            matches!(it.action, Action::Buf(_) | Action::Write(_) | Action::Read(_))
        };
        if self.out[self.synced_until..].iter().any(is_queued) {
            self.emit(Action::Sync);
        }
        self.synced_until = self.out.len();
    }

    fn queue_busy_work(&mut self) {
        if std::mem::replace(&mut self.has_busy_buffer, true) {
            self.emit(Action::Write(BUSY_BUFFER.into()));
        } else {
            let (name, len) = (BUSY_BUFFER, BUSY_BYTES);
            self.emit(Action::Buf(Buffer::new(name, Dtype::U8, len)));
        }
    }

    fn wait_for_later(&mut self) {
        let mut posts = std::mem::take(&mut self.state.later);
        posts.drain(..).for_each(|post| self.wait(post));
        self.state.later = posts;
    }

    fn wait(&mut self, Post { handle, ends, usage }: Post) {
        let first_statement = self.out.len();
        if usage.handle == Handle::Dropped {
            self.emit(Action::Drop(handle));
            if !usage.overwrite {
                return;
            }
            // With the handle gone, only a sync makes the buffers safe to touch.
            self.emit(Action::Sync);
        } else {
            self.emit(Action::Wait(handle));
        }
        if usage.handle == Handle::WaitedTwice {
            self.state.waited_twice.push(handle);
        }
        for placed in &self.state.placed[ends.clone()] {
            let buffer = &mut self.state.buffers[placed.buffer];
            buffer.ops_in_flight -= 1;
            buffer.receives_in_flight -= u32::from(placed.item.direction == Direction::Recv);
        }
        for index in ends {
            let Placed { item: Item { direction, end, .. }, buffer, .. } = self.state.placed[index];
            if direction == Direction::Recv {
                if end.read || end.overwrite {
                    self.emit(Action::Read(self.elements(index)));
                } else {
                    self.state.buffers[buffer].unread = true;
                }
            }
            if end.overwrite && self.state.buffers[buffer].ops_in_flight == 0 {
                self.emit(Action::Write(self.elements(index)));
            }
        }
        if usage.waited_aside && usage.handle != Handle::Dropped {
            SideStreams { out: self.out, names: self.names }.move_wait(first_statement);
        }
    }

    /// Finds memory for the end of `item`.
    fn place(&mut self, item: &Item) {
        let mut elements = self.wanted_elements(item);
        let buffer = match item.end.storage {
            Storage::Fresh if self.allocates_late => None,
            Storage::Fresh => {
                self.state.next_hoisted += 1;
                Some(self.state.next_hoisted - 1)
            }
            Storage::Shared => self
                .share(item, elements.end)
                .or_else(|| self.append(item, ALIGNMENT, &mut elements)),
            Storage::Reused => Some(self.reuse(item)),
            Storage::Adjacent => self.append(item, 1, &mut elements),
        };
        let buffer = buffer.unwrap_or_else(|| self.allocate(item, None));
        let state = &mut self.state.buffers[buffer];
        state.ops_in_flight += 1;
        state.receives_in_flight += u32::from(item.direction == Direction::Recv);
        self.state.placed.push(Placed { item: *item, buffer, elements });
    }

    fn wanted_elements(&self, item: &Item) -> Range<u64> {
        let message = self.message(item);
        let spare = message.longer_receive && item.direction == Direction::Recv;
        let lead = u64::from(item.end.lead);
        lead..lead + message.elements + u64::from(spare)
    }

    fn allocate(&mut self, item: &Item, name: Option<Name>) -> usize {
        let dtype = self.message(item).dtype;
        let buffer = Buffer {
            name: name.unwrap_or(self.next_buffer_name()),
            dtype,
            len: self.wanted_elements(item).end + u64::from(item.end.has_tail),
            specials: item.end.specials && dtype.is_float(),
            empty: false,
        };
        self.add_buffer(buffer)
    }

    fn next_buffer_name(&self) -> Name {
        Name::numbered(self.state.buffers.len() as u32 + 1)
    }

    #[inline]
    fn add_buffer(&mut self, buffer: Buffer) -> usize {
        self.state.buffers.push(BufferState {
            buffer,
            statement: self.out.len(),
            ops_in_flight: 0,
            receives_in_flight: 0,
            unread: false,
            freed: false,
        });
        self.emit(Action::Buf(buffer));
        self.state.buffers.len() - 1
    }

    /// Changes a buffer's `buf` so that it can hold `item` too. Ops name their elements as a range,
    /// so earlier ones keep theirs.
    fn grow(&mut self, buffer: usize, item: &Item, len: u64) {
        let state = &mut self.state.buffers[buffer];
        state.buffer.len = state.buffer.len.max(len);
        state.buffer.specials |= item.end.specials && state.buffer.dtype.is_float();
        self.out[state.statement].action = Action::Buf(state.buffer);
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

    fn share(&mut self, item: &Item, len: u64) -> Option<usize> {
        let dtype = self.message(item).dtype;
        let buffer = self.recent(|state| {
            let conflicts = match item.direction {
                Direction::Send => state.receives_in_flight,
                Direction::Recv => state.ops_in_flight,
            };
            conflicts == 0 && state.buffer.dtype == dtype
        })?;
        self.grow(buffer, item, len);
        if item.direction == Direction::Recv || item.end.overwrite {
            self.read_if_unread(buffer);
        }
        Some(buffer)
    }

    fn reuse(&mut self, item: &Item) -> usize {
        let idle = self.recent(|state| state.ops_in_flight == 0);
        let old = idle.unwrap_or_else(|| self.allocate(item, None));
        self.read_if_unread(old);
        self.state.buffers[old].freed = true;
        let name = self.state.buffers[old].buffer.name;
        self.emit(Action::Free(name));
        self.allocate(item, Some(name))
    }

    /// Moves `elements` behind all else in the previous end's buffer, to a multiple of `step`.
    fn append(&mut self, item: &Item, step: u64, elements: &mut Range<u64>) -> Option<usize> {
        let index = self.state.placed.last()?.buffer;
        let buffer = self.state.buffers[index].buffer;
        if buffer.dtype != self.message(item).dtype {
            return None;
        }
        let start = buffer.len.next_multiple_of(step);
        *elements = start + elements.start..start + elements.end;
        self.grow(index, item, elements.end);
        Some(index)
    }

    #[inline(always)]
    fn elements(&self, placed: usize) -> Ref {
        let Placed { buffer, ref elements, .. } = self.state.placed[placed];
        Ref::range(self.state.buffers[buffer].buffer.name, elements.clone())
    }

    #[inline(always)]
    fn transfer(&self, placed: usize) -> Transfer {
        let Placed { ref item, ref elements, .. } = self.state.placed[placed];
        let (message, direction) = (self.message(item), item.direction);
        let mut data = self.elements(placed);
        if message.transposed
            && let Some(rows) = small_factor(message.elements)
        {
            let shape = [rows, message.elements / rows].into();
            let strides = [1, rows].into();
            data.part = Part::View(Box::new(View { offset: elements.start, shape, strides }));
        }
        let peer = message.rank(direction.opposite());
        Transfer { direction, data, peer, tag: message.tag, group: message.group, label: None }
    }
}

/// What the ends of one post ask for together.
#[inline]
fn post_usage(items: &[Item]) -> End {
    let mut post = items[0].end;
    for Item { end: usage, .. } in &items[1..] {
        post.wait = post.wait.max(usage.wait);
        post.handle = post.handle.max(usage.handle);
        post.overwrite |= usage.overwrite;
        post.synced |= usage.synced;
        post.busy |= usage.busy;
        post.late |= usage.late;
        post.posted_on = post.posted_on.max(usage.posted_on);
        post.waited_aside |= usage.waited_aside;
    }
    post
}

/// A number of rows that makes a matrix of `elements`.
fn small_factor(elements: u64) -> Option<u64> {
    let primes = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31];
    primes.into_iter().find(|&rows| rows < elements && elements.is_multiple_of(rows))
}
