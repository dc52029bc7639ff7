//! One rank's statements while its trace is replayed. Posts take their final form only at the end,
//! when it is known which were waited at once, and whom each receive from any source met.

use p2pfuzz_schedule::{
    Action, Buffer, Collective, Dtype, GroupId, Member, Name, OriginId, Source, Statement, Transfer,
};

use super::event::Id;

#[derive(Default)]
pub(super) struct List {
    lines: Vec<(Line, Option<OriginId>)>,
    pub posts: Vec<Post>,
    /// The numbers in the next names that it gives.
    next_buffer: u32,
    next_handle: u32,
}

enum Line {
    Plain(Action),
    Post(usize),
    Wait(usize),
    Drop(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Single,
    Batch,
    Collective,
    Barrier,
}

pub(super) struct Post {
    pub kind: Kind,
    pub group: GroupId,
    pub origin: Option<OriginId>,
    /// Its sends and receives, or its operands.
    pub ops: Vec<PostedOp>,
    pub call: Option<Box<Collective>>,
    /// Whether it stays out of the schedule, because torch refused it.
    pub withdrawn: bool,
    /// How many of its ops are no longer [`State::Held`].
    pub settled: usize,
    listed: bool,
    /// How many statements wait for it or drop it.
    uses: u32,
}

pub(super) struct PostedOp {
    pub id: Id,
    pub storage: Id,
    pub transfer: Transfer,
    pub origin: Option<OriginId>,
    pub any_source: bool,
    /// Whether it stays out of the schedule: torch refused it, or its peer isn't known.
    pub withdrawn: bool,
    pub state: State,
}

/// What the program has done with an op's own handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Held,
    Waited,
    Dropped,
}

/// A finished list.
pub(super) struct Listed {
    pub statements: Vec<Statement>,
    /// The groups with a barrier that wasn't waited at once, and so became a collective.
    pub late_barriers: Vec<GroupId>,
}

impl Post {
    pub fn new(kind: Kind, group: GroupId, origin: Option<OriginId>) -> Self {
        Self {
            kind,
            group,
            origin,
            ops: Vec::new(),
            call: None,
            withdrawn: false,
            settled: 0,
            listed: false,
            uses: 0,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.listed && self.uses == 0
    }

    fn is_left_out(&self) -> bool {
        let moves_data = matches!(self.kind, Kind::Single | Kind::Batch);
        self.withdrawn || moves_data && self.ops.iter().all(|op| op.withdrawn)
    }

    fn action(&mut self, handle: Option<Name>) -> Action {
        if let Some(call) = self.call.take() {
            return Action::Collective { handle, collective: call };
        }
        let mut ops = self.ops.drain(..).filter(|op| !op.withdrawn);
        let member = |op: PostedOp| Member {
            transfer: op.transfer,
            source: source(op.origin.filter(|&origin| Some(origin) != self.origin)),
        };
        match (self.kind, ops.next()) {
            (Kind::Single, Some(op)) => Action::Single { handle, transfer: op.transfer },
            (_, Some(first)) => Action::Batch {
                handle,
                members: [first].into_iter().chain(ops).map(member).collect(),
            },
            (Kind::Barrier, _) if handle.is_none() => Action::Barrier(self.group),
            _ => Action::BareCollective { handle, group: self.group, label: None },
        }
    }
}

impl List {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn push(&mut self, action: Action, origin: Option<OriginId>) {
        self.lines.push((Line::Plain(action), origin));
    }

    /// Lists a `buf`, and gives its name and its index.
    pub fn allocate(&mut self, dtype: Dtype, len: u64) -> (Name, usize) {
        let name = next_name(&mut self.next_buffer);
        self.push(Action::Buf(Buffer::new(name, dtype, len)), None);
        (name, self.lines.len() - 1)
    }

    /// Makes the `buf` at `line` hold at least `len` elements, and gives how many it holds.
    pub fn grow(&mut self, line: usize, len: u64) -> u64 {
        let Line::Plain(Action::Buf(buffer)) = &mut self.lines[line].0 else { return len };
        buffer.len = buffer.len.max(len);
        buffer.len
    }

    /// Lists `post`, unless it is listed already.
    pub fn post(&mut self, post: usize) {
        if !std::mem::replace(&mut self.posts[post].listed, true) {
            self.lines.push((Line::Post(post), self.posts[post].origin));
        }
    }

    pub fn wait(&mut self, post: usize, origin: Option<OriginId>) {
        self.post(post);
        self.posts[post].uses += 1;
        self.lines.push((Line::Wait(post), origin));
    }

    pub fn drop(&mut self, post: usize, origin: Option<OriginId>) {
        self.post(post);
        self.posts[post].uses += 1;
        self.lines.push((Line::Drop(post), origin));
    }

    /// The statements, ending in a wait for each of `closing`.
    pub fn finish(&mut self, closing: &[usize]) -> Listed {
        let recorded_lines = self.lines.len();
        closing.iter().for_each(|&post| self.wait(post, None));
        let mut listed = Listed { statements: Vec::new(), late_barriers: Vec::new() };
        let mut handles = vec![None; self.posts.len()];
        let mut lines = std::mem::take(&mut self.lines).into_iter().enumerate().peekable();
        while let Some((_, (line, origin))) = lines.next() {
            let action = match line {
                Line::Plain(action) => Some(action),
                Line::Wait(post) => handles[post].map(Action::Wait),
                Line::Drop(post) => handles[post].map(Action::Drop),
                Line::Post(post) if self.posts[post].is_left_out() => None,
                Line::Post(id) => {
                    let post = &mut self.posts[id];
                    let is_barrier = post.kind == Kind::Barrier;
                    let blocks = lines.peek().is_some_and(|&(next, (ref line, at))| {
                        matches!(*line, Line::Wait(waited) if waited == id)
                            && (is_barrier
                                || post.uses == 1 && at == origin && next < recorded_lines)
                    });
                    handles[id] = (!blocks).then(|| next_name(&mut self.next_handle));
                    listed.late_barriers.extend((is_barrier && !blocks).then_some(post.group));
                    Some(post.action(handles[id]))
                }
            };
            let statement =
                action.map(|action| Statement { source: source(origin), ..action.into() });
            listed.statements.extend(statement);
        }
        listed
    }
}

fn next_name(number: &mut u32) -> Name {
    *number += 1;
    Name::numbered(*number - 1)
}

fn source(origin: Option<OriginId>) -> Source {
    Source { origin, ..Source::default() }
}
