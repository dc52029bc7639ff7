//! Follows a plan, and writes down what each rank does.

use std::collections::BTreeSet;

use p2pfuzz_schedule::payload::{GUARD_BYTES, Write};
use p2pfuzz_schedule::plan::{
    Extent, LayoutId, OpId, PostId, PostKind, ReadId, SlotId, StepId, StepKind,
};
use p2pfuzz_schedule::{Direction, Origin, Plan, Rank, Schedule};
use rustc_hash::FxHashMap;

use super::node::{Data, Field, Kind, Node, Transfer};
use super::variables::{Role, Table, Variable};
use super::{Guards, Language, Options, roll};

/// What every rank does.
pub(super) struct Program<'a> {
    pub schedule: &'a Schedule,
    pub plan: &'a Plan,
    /// A `Rank` for each rank that does anything, or a `Loop` over several.
    pub ranks: Vec<Node>,
    pub variables: Vec<Vec<Variable>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    None,
    /// The buffer is longer than the schedule has it, and its payload goes on to the end.
    Behind,
    /// The buffer lies between two pages of payload 0, which no write has.
    Around,
}

impl<'a> Program<'a> {
    /// `plan` is that of `schedule`, with its reads predicted.
    pub fn new(schedule: &'a Schedule, plan: &'a Plan, options: &Options) -> Self {
        let mut follower = Follower {
            schedule,
            plan,
            options,
            guards: guards(plan, &options.guards),
            layouts: first_equal_layouts(plan),
            table: Table::default(),
            unwaited: BTreeSet::new(),
            has_dropped: false,
            nodes: Vec::new(),
        };
        let (mut ranks, mut variables) = (Vec::new(), Vec::<Vec<Variable>>::new());
        for rank in 0..plan.world.ranks {
            let (body, table) = follower.rank(rank);
            if variables.last() != Some(&table) {
                variables.push(table);
            }
            if !body.is_empty() {
                let node = Node::new(Kind::Rank { variables: variables.len() - 1 });
                ranks.push(Node { body, ..node.with(Field::Peer, rank.into()) });
            }
        }
        let neighbours = ranks.chunk_by(|a, b| rank_of(a) + 1 == rank_of(b));
        let sizes: Vec<_> = neighbours.map(<[Node]>::len).collect();
        let mut ranks = ranks.into_iter();
        let roll_next = |size| roll::ranks(ranks.by_ref().take(size).collect());
        Self { schedule, plan, ranks: sizes.into_iter().flat_map(roll_next).collect(), variables }
    }

    /// Whether any statement is of this kind.
    pub fn has(&self, wanted: impl Fn(Kind) -> bool) -> bool {
        fn search(nodes: &[Node], wanted: &dyn Fn(Kind) -> bool) -> bool {
            nodes.iter().any(|node| wanted(node.kind) || search(&node.body, wanted))
        }
        search(&self.ranks, &wanted)
    }
}

/// The number of the rank that a `Rank` node stands for.
pub(super) fn rank_of(node: &Node) -> i64 {
    node.numbers[Field::Peer as usize]
}

fn guards(plan: &Plan, wanted: &Guards) -> Vec<Guard> {
    let mut guards = vec![Guard::None; plan.slots.len()];
    match wanted {
        Guards::BehindReceives => {
            let receives = plan.ops.iter().filter(|op| op.direction == Direction::Recv);
            receives.for_each(|op| guards[op.extent.slot.index()] = Guard::Behind);
        }
        Guards::Hit(hits) => {
            for hit in hits {
                if let Some(guard) = guards.get_mut(hit.slot.index()) {
                    let in_front = hit.offset < 0 || *guard == Guard::Around;
                    *guard = if in_front { Guard::Around } else { Guard::Behind };
                }
            }
        }
    }
    guards
}

fn first_equal_layouts(plan: &Plan) -> Vec<LayoutId> {
    let mut first = FxHashMap::default();
    (plan.layouts.iter().zip(0..))
        .map(|(layout, id)| *first.entry((&layout.shape, &layout.strides)).or_insert(LayoutId(id)))
        .collect()
}

struct Follower<'a> {
    schedule: &'a Schedule,
    plan: &'a Plan,
    options: &'a Options,
    /// By slot.
    guards: Vec<Guard>,
    layouts: Vec<LayoutId>,
    table: Table,
    /// The named posts that are neither waited nor dropped.
    unwaited: BTreeSet<PostId>,
    has_dropped: bool,
    nodes: Vec<Node>,
}

impl Follower<'_> {
    fn rank(&mut self, rank: Rank) -> (Vec<Node>, Vec<Variable>) {
        self.has_dropped = false;
        for step in self.plan.ranks[rank as usize].steps {
            let first = self.nodes.len();
            self.step(step);
            let origin = self.plan.statement(self.schedule, step).and_then(|s| s.source.origin);
            if let Some(node) = self.nodes.get_mut(first) {
                add_note(node, origin.map(|origin| place(self.schedule, origin)));
            }
        }
        (roll::statements(std::mem::take(&mut self.nodes), 0), self.table.take())
    }

    fn step(&mut self, step: StepId) {
        let plan = self.plan;
        match plan[step].kind {
            StepKind::Alloc(slot) => self.allocate(slot),
            StepKind::Fill(fill) => self.fill(plan[fill].extent, plan[fill].write),
            StepKind::Read(read) => {
                self.expect(read);
                if plan.statement(self.schedule, step).is_none() {
                    self.expect_guards(plan[read].extent.slot);
                }
            }
            StepKind::Free(slot) => {
                self.expect_guards(slot);
                let buffer = self.table.number(Role::Buffer, plan[slot].name);
                self.nodes.push(Node::new(Kind::Free).with(Field::Buffer, buffer));
            }
            StepKind::Post(post) => self.post(post),
            StepKind::Wait(post) => self.release(post, self.wait_kind(post)),
            StepKind::Drop(post) => {
                self.has_dropped = true;
                self.release(post, Kind::Drop);
            }
            StepKind::Sync => {
                // A SYCL queue doesn't always know of oneCCL's work, so its events are waited too.
                if self.options.language == Language::Cpp {
                    self.wait_for_the_rest();
                }
                self.nodes.push(Node::new(Kind::Sync));
            }
            StepKind::Sleep(micros) => self.nodes.push(Node::new(Kind::Sleep { micros })),
            StepKind::Finish => {
                self.wait_for_the_rest();
                self.nodes.extend(self.has_dropped.then(|| Node::new(Kind::Sync)));
            }
        }
    }

    /// The guard bytes in front of `slot` and behind it.
    fn margins(&self, slot: SlotId) -> (u64, u64) {
        match self.guards[slot.index()] {
            Guard::None => (0, 0),
            Guard::Behind => (0, GUARD_BYTES),
            Guard::Around => (GUARD_BYTES, GUARD_BYTES),
        }
    }

    /// A statement on `len` bytes of the allocation of `slot`, from byte `offset` on.
    fn on_bytes(
        &mut self,
        kind: impl Fn(Data) -> Kind,
        slot: SlotId,
        offset: u64,
        len: u64,
    ) -> Node {
        let ((front, behind), slot) = (self.margins(slot), &self.plan[slot]);
        let whole = len == front + slot.bytes + behind;
        Node::new(kind(Data { dtype: slot.dtype, whole, specials: false }))
            .with(Field::Buffer, self.table.number(Role::Buffer, slot.name))
            .with(Field::Start, offset / slot.dtype.size())
            .with(Field::Count, len / slot.dtype.size())
    }

    /// The same, for bytes that get or hold those of `write` from position `from` on.
    fn with_payload(
        &mut self,
        kind: fn(Data) -> Kind,
        at: Extent,
        write: Write,
        from: u64,
    ) -> Node {
        let specials = write.specials.is_some();
        self.on_bytes(|data| kind(Data { specials, ..data }), at.slot, at.offset, at.len)
            .with(Field::Seed, write.id.into())
            .with(Field::SeedStart, from / self.plan[at.slot].dtype.size())
    }

    fn background(&self, slot: SlotId) -> Write {
        match self.guards[slot.index()] {
            Guard::Around => Write { id: 0, specials: None },
            _ => self.plan[slot].write,
        }
    }

    fn allocate(&mut self, slot: SlotId) {
        let ((front, behind), bytes) = (self.margins(slot), self.plan[slot].bytes);
        let all = Extent { slot, offset: 0, len: front + bytes + behind };
        let mut node = self.with_payload(Kind::Alloc, all, self.background(slot), 0);
        add_note(&mut node, (behind > 0).then(|| "with a guard page".into()));
        self.nodes.push(node);
        if front > 0 {
            self.fill(Extent { slot, offset: 0, len: bytes }, self.plan[slot].write);
        }
    }

    fn fill(&mut self, extent: Extent, write: Write) {
        let at = Extent { offset: self.margins(extent.slot).0 + extent.offset, ..extent };
        let node = self.with_payload(Kind::Fill, at, write, extent.offset);
        self.nodes.push(node);
    }

    fn expect(&mut self, read: ReadId) {
        let Extent { slot, offset, .. } = self.plan[read].extent;
        let dtype = self.plan[slot].dtype;
        let mut offset = self.margins(slot).0 + offset;
        for run in self.plan.expected(read) {
            // Only a message between unlike dtypes fails this, and what it delivers is undefined.
            let is_whole_elements = (offset | run.offset | run.len).is_multiple_of(dtype.size())
                && run.write.specials.is_none_or(|specials| specials == dtype);
            if run.len > 0 && is_whole_elements {
                let at = Extent { slot, offset, len: run.len };
                let node = self.with_payload(Kind::Expect, at, run.write, run.offset);
                self.nodes.push(node);
            }
            offset += run.len;
        }
    }

    fn expect_guards(&mut self, slot: SlotId) {
        let (front, behind) = self.margins(slot);
        for (offset, len) in [(0, front), (front + self.plan[slot].bytes, behind)] {
            if len > 0 {
                let at = Extent { slot, offset, len };
                let node = self.with_payload(Kind::Expect, at, self.background(slot), offset);
                self.nodes.push(node);
            }
        }
    }

    fn post(&mut self, id: PostId) {
        let post = self.plan[id];
        let (group, named) = (post.group, post.handle.is_some());
        let mut node = match post.kind {
            PostKind::Single => self.op(post.ops.start(), |op| Kind::Single { op, named }),
            PostKind::Batch => {
                let members = post.ops.iter().map(|op| self.member(op)).collect();
                Node { body: roll::statements(members, 0), ..Node::new(Kind::Batch { named }) }
            }
            PostKind::Collective => Node::new(Kind::Collective { group, named }),
            PostKind::Barrier => Node::new(Kind::Barrier(group)),
        };
        if let Some(handle) = post.handle {
            node = node.with(Field::Handle, self.table.give(handle));
            self.unwaited.insert(id);
        }
        self.nodes.push(node);
    }

    fn member(&mut self, op: OpId) -> Node {
        let mut node = self.op(op, Kind::Member);
        let batch = self.plan.statement(self.schedule, self.plan[self.plan[op].post].step);
        let origin = self.plan.op_source(self.schedule, op).origin;
        let own = origin.filter(|_| batch.is_none_or(|batch| batch.source.origin != origin));
        add_note(&mut node, own.map(|origin| place(self.schedule, origin)));
        node
    }

    fn op(&mut self, id: OpId, kind: impl Fn(Transfer) -> Kind) -> Node {
        let op = self.plan[id];
        let (post, Extent { slot, offset, len }) = (self.plan[op.post], op.extent);
        let layout = op.layout.map(|layout| self.layouts[layout.index()]);
        let kind =
            |data| kind(Transfer { direction: op.direction, group: post.group, data, layout });
        let in_pair = post.kind == PostKind::Single && self.options.profile.pair_communicators;
        let comm_peer = if in_pair { u32::from(op.peer > op.rank) } else { op.group_peer };
        let mut node = (self.on_bytes(kind, slot, self.margins(slot).0 + offset, len))
            .with(Field::Peer, op.peer.into())
            .with(Field::CommPeer, comm_peer.into())
            .with(Field::Tag, op.tag.into());
        add_note(&mut node, op.label.map(|label| self.schedule.names.label(label).into()));
        node
    }

    fn wait_kind(&self, post: PostId) -> Kind {
        Kind::Wait { batch: self.plan[post].kind == PostKind::Batch }
    }

    /// A wait or a drop. A post with no handle is written together with its wait.
    fn release(&mut self, post: PostId, kind: Kind) {
        if let Some(handle) = self.plan[post].handle {
            self.unwaited.remove(&post);
            let handle = self.table.number(Role::Handle, handle);
            self.nodes.push(Node::new(kind).with(Field::Handle, handle));
        }
    }

    fn wait_for_the_rest(&mut self) {
        for post in std::mem::take(&mut self.unwaited) {
            self.release(post, self.wait_kind(post));
        }
    }
}

fn place(schedule: &Schedule, origin: Origin) -> String {
    format!("{}:{}", schedule.names.file(origin.file), origin.line)
}

fn add_note(node: &mut Node, more: Option<String>) {
    let parts = node.note.take().map(String::from).into_iter().chain(more);
    node.note = parts.reduce(|first, second| format!("{first}, {second}")).map(Into::into);
}
