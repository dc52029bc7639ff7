//! The one place where the language is interpreted.

use std::ops::Range;

use super::layout::Coverage;
use super::lower_collective;
use super::lower_streams::Streams;
use super::scope::Scope;
use super::{
    Extent, Fill, FillId, Ids, Layout, LayoutId, Op, Plan, Post, PostId, PostKind, RankPlan, Read,
    ReadId, Slot, SlotId, Step, StepId, StepKind, StreamId,
};
use crate::payload::Write;
use crate::{
    Action, Buffer, GroupId, Invalid, Member, Name, Part, Rank, Ref, Schedule, Statement, Transfer,
    World, limits,
};

/// Lowers one schedule after another without allocating anew; see [`Plan::lower`].
#[derive(Debug, Default)]
pub struct Lowering {
    scope: Scope,
    /// The current rank's freed slots that no later slot replaces.
    freed: Vec<SlotId>,
    streams: Streams,
}

impl Lowering {
    /// Replaces `plan` with that of `schedule`. After an error, `plan` is of no use.
    pub fn lower(&mut self, schedule: &Schedule, plan: &mut Plan) -> Result<(), Invalid> {
        clear(plan);
        lower_world(schedule, &mut self.scope, &mut plan.world)?;
        let mut lowerer = Lowerer {
            schedule,
            plan,
            scope: &mut self.scope,
            freed: &mut self.freed,
            streams: &mut self.streams,
            stream: StreamId::DEFAULT,
            pieces_left: limits::VIEW_PIECES,
            rank: 0,
            statement: 0,
            first_slot: 0,
            lists_messages: None,
            any_splits: false,
        };
        (0..schedule.ranks.len()).try_for_each(|rank| lowerer.lower_rank(rank as Rank))?;
        if lowerer.any_splits {
            lower_collective::share_splits(plan);
        }
        Ok(())
    }
}

/// An empty plan with room for `schedule`, since growing large tables by steps copies them.
pub(super) fn with_room_for(schedule: &Schedule) -> Plan {
    let (mut statements, mut slots, mut posts, mut ops, mut reads) = (0, 0, 0, 0, 0);
    for Statement { action, .. } in schedule.ranks.iter().flatten() {
        statements += 1;
        match action {
            Action::Buf(_) => slots += 1,
            Action::Read(_) => reads += 1,
            Action::Single { .. } => (posts, ops) = (posts + 1, ops + 1),
            Action::Batch { members, .. } => (posts, ops) = (posts + 1, ops + members.len()),
            Action::Collective { .. } | Action::BareCollective { .. } | Action::Barrier(_) => {
                posts += 1
            }
            _ => {}
        }
    }
    Plan {
        steps: Vec::with_capacity(statements + posts + slots + schedule.ranks.len()),
        slots: Vec::with_capacity(slots),
        posts: Vec::with_capacity(posts),
        ops: Vec::with_capacity(ops),
        reads: Vec::with_capacity(reads + slots),
        ..Plan::default()
    }
}

fn clear(plan: &mut Plan) {
    let Plan {
        world: _,
        ranks,
        steps,
        slots,
        posts,
        ops,
        collectives,
        operands,
        fills,
        reads,
        layouts,
        events,
        stream_names,
        runs,
        formulas,
        uncompared,
        writes,
    } = plan;
    ranks.clear();
    steps.clear();
    slots.clear();
    posts.clear();
    ops.clear();
    collectives.clear();
    operands.clear();
    fills.clear();
    reads.clear();
    layouts.clear();
    events.clear();
    stream_names.clear();
    runs.clear();
    formulas.0.clear();
    uncompared.clear();
    *writes = 1..1;
}

fn lower_world(schedule: &Schedule, scope: &mut Scope, world: &mut World) -> Result<(), Invalid> {
    world.ranks = World::check_size(schedule.ranks.len() as u64)?;
    World::check_group_count(schedule.groups.len())?;
    scope.clear();
    world.groups.resize_with(schedule.groups.len(), Vec::new);
    for (group, members) in schedule.groups.iter().zip(&mut world.groups) {
        scope.declare_group(group.name, &schedule.names)?;
        members.clone_from(&group.members);
        World::sort_members(members, world.ranks)?;
    }
    Ok(())
}

pub(super) struct Lowerer<'a> {
    pub schedule: &'a Schedule,
    pub plan: &'a mut Plan,
    scope: &'a mut Scope,
    freed: &'a mut Vec<SlotId>,
    pub streams: &'a mut Streams,
    /// The stream of the block that the statement is in.
    stream: StreamId,
    pieces_left: u64,
    pub rank: Rank,
    statement: u32,
    first_slot: usize,
    /// Whether the collectives have few enough messages to list them, once that has been asked.
    pub lists_messages: Option<bool>,
    pub any_splits: bool,
}

impl Lowerer<'_> {
    fn lower_rank(&mut self, rank: Rank) -> Result<(), Invalid> {
        let Plan { steps, slots, posts, reads, .. } = &*self.plan;
        let (first_step, first_post, first_read) = (steps.len(), posts.len(), reads.len());
        (self.rank, self.statement, self.first_slot) = (rank, 0, slots.len());
        self.scope.clear();
        self.freed.clear();
        self.streams.clear();

        for statement in &self.schedule.ranks[rank as usize] {
            self.lower_statement(statement).map_err(|e| e.at(statement.source.span))?;
            self.statement += 1;
        }
        self.stream = StreamId::DEFAULT;
        self.step(StepKind::Finish);
        let slots = Ids::<SlotId>::new(self.first_slot, self.plan.slots.len());
        for slot in slots {
            if self.scope.is_live(self.plan[slot].name, slot) {
                self.read(slot, &(0..self.plan[slot].bytes));
            }
        }
        let share = RankPlan {
            steps: Ids::new(first_step, self.plan.steps.len()),
            slots,
            posts: Ids::new(first_post, self.plan.posts.len()),
            reads: Ids::new(first_read, self.plan.reads.len()),
            streams: self.streams.count(),
        };
        if share.streams > 1 {
            self.place_steps(&share);
        }
        self.plan.ranks.push(share);
        Ok(())
    }

    fn lower_statement(&mut self, statement: &Statement) -> Result<(), Invalid> {
        self.stream = self.stream_of(statement)?;
        let names = &self.schedule.names;
        let first_op = self.plan.ops.len();
        match statement.action {
            Action::Buf(buffer) => self.allocate(buffer)?,
            Action::Single { handle, ref transfer } => {
                self.op(transfer)?;
                self.post(PostKind::Single, transfer.group, first_op, handle, None)?;
            }
            Action::Batch { handle, ref members } => {
                let group = self.batch_ops(members)?;
                self.post(PostKind::Batch, group, first_op, handle, None)?;
            }
            Action::Collective { handle, ref collective } => {
                let kind = PostKind::Collective(self.collective(collective)?);
                self.post(kind, collective.group, first_op, handle, collective.label)?;
            }
            Action::BareCollective { handle, group, label } => {
                self.post(PostKind::BareCollective, group, first_op, handle, label)?;
            }
            Action::Barrier(group) => self.post(PostKind::Barrier, group, first_op, None, None)?,
            Action::Wait(handle) => {
                let post = self.scope.wait(handle, names)?;
                self.step(StepKind::Wait(post));
            }
            Action::Drop(handle) => {
                let post = self.scope.drop(handle, names)?;
                self.step(StepKind::Drop(post));
            }
            Action::Read(ref data) => {
                let (slot, coverage) = self.resolve(data)?;
                coverage.pieces().iter().for_each(|piece| self.read(slot, piece));
            }
            Action::Write(ref data) => {
                let (slot, coverage) = self.resolve(data)?;
                let write = Write { id: self.next_write(), ..self.plan[slot].write };
                for piece in coverage.pieces() {
                    self.step(StepKind::Fill(FillId(self.plan.fills.len() as u32)));
                    self.plan.fills.push(Fill { extent: extent(slot, piece), write });
                }
            }
            Action::Free(buffer) => {
                let slot = self.scope.free(buffer, names)?;
                self.freed.push(slot);
                self.step(StepKind::Free(slot));
            }
            Action::Sync => self.step(StepKind::Sync),
            Action::Record(name) => {
                let event = self.recorded_event(name)?;
                self.step(StepKind::Record(event));
            }
            Action::WaitEvent(name) => {
                let event = self.awaited_event(name);
                self.step(StepKind::WaitEvent(event));
            }
            Action::SyncEvent(name) => {
                let event = self.awaited_event(name);
                self.step(StepKind::SyncEvent(event));
            }
            Action::WaitStream(name) => {
                let stream = self.awaited_stream(name)?;
                self.step(StepKind::WaitStream(stream));
            }
            Action::SyncStream(name) => {
                let stream = self.awaited_stream(name)?;
                self.step(StepKind::SyncStream(stream));
            }
            Action::Sleep { micros } if micros > limits::SLEEP_MICROS => {
                return Err(Invalid::new("a sleep may last an hour at most"));
            }
            Action::Sleep { micros } => self.step(StepKind::Sleep(micros)),
        }
        Ok(())
    }

    fn step(&mut self, kind: StepKind) {
        self.plan.steps.push(Step { kind, statement: self.statement, stream: self.stream });
    }

    pub(super) fn next_step(&self) -> StepId {
        StepId(self.plan.steps.len() as u32)
    }

    pub(super) fn next_post(&self) -> PostId {
        PostId(self.plan.posts.len() as u32)
    }

    fn next_write(&mut self) -> u32 {
        self.plan.writes.end += 1;
        self.plan.writes.end - 1
    }

    fn allocate(&mut self, buffer: Buffer) -> Result<(), Invalid> {
        let Buffer { name, dtype, len, specials, empty: is_unfilled } = buffer;
        let bytes = len.saturating_mul(dtype.size());
        if bytes > limits::BUFFER_BYTES {
            let most = limits::BUFFER_BYTES >> 40;
            return Err(Invalid::new(format!("a buffer may hold {most} TiB at most")));
        }
        if specials && !dtype.is_float() {
            return Err(Invalid::new(format!(
                "`specials` needs a float dtype of 16 bits or more, not {dtype}"
            )));
        }
        let slot = SlotId(self.plan.slots.len() as u32);
        self.scope.allocate(name, slot, &self.schedule.names)?;
        let write = Write { id: self.next_write(), specials: specials.then_some(dtype) };
        let front_guard = (slot.index() - self.first_slot) % 2 == 1;
        let (rank, stream, replaces) = (self.rank, self.stream, self.freed.pop());
        self.plan.slots.push(Slot {
            rank,
            name,
            dtype,
            bytes,
            write,
            front_guard,
            is_unfilled,
            stream,
            replaces,
        });
        self.step(StepKind::Alloc(slot));
        Ok(())
    }

    fn read(&mut self, slot: SlotId, bytes: &Range<u64>) {
        let step = self.next_step();
        self.step(StepKind::Read(ReadId(self.plan.reads.len() as u32)));
        self.plan.reads.push(Read { extent: extent(slot, bytes), step, expected: 0..0 });
    }

    #[inline(always)]
    pub(super) fn resolve(&mut self, data: &Ref) -> Result<(SlotId, Coverage), Invalid> {
        let slot = self.scope.slot(data.buffer, &self.schedule.names)?;
        let size = self.plan[slot].dtype.size();
        let len = self.plan[slot].bytes >> size.trailing_zeros();
        let coverage = match &data.part {
            Part::Whole => Coverage::contiguous(0..len, size),
            Part::Range(range) if range.start > range.end => {
                return Err(Invalid::new(format!("the range {range:?} is reversed")));
            }
            Part::Range(range) if range.end > len => {
                let message =
                    format!("the range {range:?} reaches past the buffer's {len} elements");
                return Err(Invalid::new(message));
            }
            Part::Range(range) => Coverage::contiguous(range.clone(), size),
            Part::View(view) => Coverage::of_view(view, len, size, &mut self.pieces_left)?,
        };
        Ok((slot, coverage))
    }

    fn batch_ops(&mut self, members: &[Member]) -> Result<GroupId, Invalid> {
        let first = members.first().ok_or_else(|| Invalid::new("a batch may not be empty"))?;
        let group = first.transfer.group;
        for Member { transfer, source } in members {
            if transfer.group != group {
                let [this, that] = [transfer.group, group].map(|id| self.schedule.group_name(id));
                let message = format!("this op is in `{this}`, but its batch began in `{that}`");
                return Err(Invalid::new(message)
                    .help("a batch stays in one group")
                    .at(source.span));
            }
            self.op(transfer).map_err(|e| e.at(source.span))?;
        }
        Ok(group)
    }

    #[inline]
    pub(super) fn keep_layout(&mut self, layout: Option<Box<Layout>>) -> Option<LayoutId> {
        self.plan.layouts.push(*layout?);
        Some(LayoutId::from(self.plan.layouts.len() as u32 - 1))
    }

    fn op(&mut self, transfer: &Transfer) -> Result<(), Invalid> {
        let Transfer { direction, peer, tag, group, label, .. } = *transfer;
        let (slot, Coverage { elements, bytes, layout }) = self.resolve(&transfer.data)?;
        let layout = self.keep_layout(layout);
        self.plan.ops.push(Op {
            post: self.next_post(),
            direction,
            rank: self.rank,
            peer,
            group_peer: self.group_rank(group, peer, "peer")?,
            tag,
            label,
            dtype: self.plan[slot].dtype,
            elements,
            extent: extent(slot, &bytes),
            layout,
        });
        Ok(())
    }

    #[inline]
    fn post(
        &mut self,
        kind: PostKind,
        group: GroupId,
        first_op: usize,
        handle: Option<Name>,
        label: Option<Name>,
    ) -> Result<(), Invalid> {
        self.group_rank(group, self.rank, "poster")?;
        let (post, step) = (self.next_post(), self.next_step());
        let ops = Ids::new(first_op, self.plan.ops.len());
        let profile = self.schedule.group_profile(group);
        self.plan.posts.push(Post {
            kind,
            rank: self.rank,
            group,
            profile,
            ops,
            step,
            handle,
            label,
        });
        self.step(StepKind::Post(post));
        match handle {
            Some(name) => self.scope.post(name, post, &self.schedule.names)?,
            None => self.step(StepKind::Wait(post)),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn group_rank(
        &self,
        group: GroupId,
        rank: Rank,
        role: &str,
    ) -> Result<u32, Invalid> {
        self.plan.world.group_rank(group, rank).ok_or_else(|| self.outsider(group, rank, role))
    }

    #[cold]
    fn outsider(&self, group: GroupId, rank: Rank, role: &str) -> Invalid {
        let name = self.schedule.group_name(group);
        let help = match group {
            GroupId::WORLD => format!("the ranks are 0 to {}", self.plan.world.ranks - 1),
            _ => "ranks are always global, also inside a group".to_owned(),
        };
        Invalid::new(format!("the {role}, rank {rank}, is not in group `{name}`")).help(help)
    }
}

pub(super) fn extent(slot: SlotId, bytes: &Range<u64>) -> Extent {
    Extent { slot, offset: bytes.start, len: bytes.end - bytes.start }
}
