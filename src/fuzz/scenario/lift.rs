//! From any sound schedule to the scenario nearest to it.
//!
//! Messages, and the order of each rank's posts, carry over. A wait may come later than it did, and
//! which ops share which memory carries over only roughly. So a scenario that is lifted from a
//! failing schedule has to be run to see if it still fails.

use std::cmp::Reverse;

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind, RankPlan, SlotId, StepKind, StreamId};
use p2pfuzz_schedule::{Direction, Plan, Rank};
use p2pfuzz_sim::fault::Flag;
use p2pfuzz_sim::{Matching, Profile};
use rustc_hash::{FxHashMap, FxHashSet};

use super::render::ALIGNMENT;
use super::{Call, End, Handle, Line, Message, Op, PostedOn, Scenario, Storage, Wait};

impl Scenario {
    /// Ops with no partner are left out, and a collective that no [`Call`] expresses becomes bare.
    pub fn lift(plan: &Plan, profile: &Profile) -> Self {
        let matching = &Matching::new(plan, profile);
        let meetings = plan.world.group_ids().flat_map(|group| matching.collectives(group));
        let mut lifter = Lifter {
            plan,
            matching,
            meetings: meetings.flat_map(|all| all.iter().map(|&it| (it, &all[..]))).collect(),
            posted_slots: plan.posted_extents().map(|(_, extent)| extent.slot).collect(),
            ends: vec![End::default(); plan.ops.len()],
            waits: vec![Wait::Never; plan.posts.len()],
            allocate_late: false,
            next: plan.ranks.iter().map(|rank| rank.posts.start()).collect(),
            taken: FxHashSet::default(),
            lines: Vec::new(),
            line_of: FxHashMap::default(),
        };
        plan.ranks.iter().for_each(|rank| lifter.describe_ends(rank));
        for (share, rank) in plan.ranks.iter().zip(0..) {
            lifter.add_lines_up_to(rank, share.posts.end());
        }
        lifter.assign_batches_and_priorities();
        Self { allocate_late: lifter.allocate_late, ..Self::new(plan.world.clone(), lifter.lines) }
    }
}

struct Lifter<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    /// All members' posts of a collective or a barrier.
    meetings: FxHashMap<PostId, &'a [PostId]>,
    posted_slots: FxHashSet<SlotId>,
    /// By op.
    ends: Vec<End>,
    /// By post.
    waits: Vec<Wait>,
    allocate_late: bool,
    /// By rank: its first post that hasn't been looked at.
    next: Vec<PostId>,
    /// The posts that have their lines, or are about to get them.
    taken: FxHashSet<PostId>,
    lines: Vec<Line>,
    line_of: FxHashMap<OpId, usize>,
}

impl Lifter<'_> {
    /// Notes what `rank` does around each of its ops.
    fn describe_ends(&mut self, rank: &RankPlan) {
        let plan = self.plan;
        // The syncs, sleeps and busy work since the last op. The next op gets them.
        let mut pending = End::default();
        let mut last_users = FxHashMap::<SlotId, OpId>::default();
        let (mut latest, mut last_now) = (None, None);
        for step in rank.steps.iter().map(|step| plan[step]) {
            let (slot, filled) = match step.kind {
                StepKind::Alloc(slot) => (Some(slot), plan[slot].bytes),
                StepKind::Fill(fill) => (Some(plan[fill].extent.slot), plan[fill].extent.len),
                StepKind::Read(read) => (Some(plan[read].extent.slot), 0),
                StepKind::Free(slot) => (Some(slot), 0),
                _ => (None, 0),
            };
            let user = slot.and_then(|it| last_users.get(&it)).map(|op| &mut self.ends[op.index()]);
            match step.kind {
                StepKind::Post(post) => {
                    pending.posted_on = match step.stream {
                        StreamId::DEFAULT => PostedOn::Default,
                        _ => pending.posted_on.max(PostedOn::Side),
                    };
                    latest = Some(post);
                    for op in plan[post].transfers() {
                        let previous = last_users.insert(plan[op].extent.slot, op);
                        self.ends[op.index()] =
                            self.end(op, previous, std::mem::take(&mut pending));
                    }
                }
                StepKind::Wait(post) | StepKind::Drop(post) => {
                    let wait = &mut self.waits[post.index()];
                    let handle = match (step.kind, *wait) {
                        (StepKind::Wait(_), Wait::Never) => Handle::Waited,
                        (StepKind::Wait(_), _) => Handle::WaitedTwice,
                        (_, Wait::Never) => Handle::Dropped,
                        _ => continue,
                    };
                    if *wait == Wait::Never && latest == Some(post) {
                        (*wait, last_now) = (Wait::Now, last_now.max(latest));
                    } else if *wait == Wait::Never {
                        // It must not come earlier than it did, which might deadlock.
                        *wait = if last_now > Some(post) { Wait::Last } else { Wait::Later };
                    }
                    if let Some(first) = plan[post].transfers().iter().next() {
                        self.ends[first.index()].handle = handle;
                        self.ends[first.index()].waited_aside |= step.stream != StreamId::DEFAULT;
                    }
                }
                StepKind::Read(_) => user.into_iter().for_each(|end| end.read = true),
                StepKind::Free(_) => user.into_iter().for_each(|end| end.overwrite = true),
                StepKind::Alloc(_) | StepKind::Fill(_) => {
                    let is_posted = slot.is_some_and(|it| self.posted_slots.contains(&it));
                    pending.synced = false;
                    pending.busy |= !is_posted && filled >= Flag::BUSY_BYTES;
                    self.allocate_late |= is_posted && user.is_none() && latest.is_some();
                    user.into_iter().for_each(|end| end.overwrite = true);
                }
                StepKind::Sync => pending.synced = true,
                StepKind::Sleep(_) => pending.late = true,
                StepKind::Record(_) => {}
                StepKind::WaitStream(_) => pending.posted_on = PostedOn::Side,
                StepKind::WaitEvent(_) => pending.posted_on = PostedOn::SideAfterEvent,
                StepKind::SyncStream(_) => pending.posted_on = PostedOn::SideAfterStreamSync,
                StepKind::SyncEvent(_) => pending.posted_on = PostedOn::SideAfterEventSync,
                StepKind::Finish => break,
            }
        }
    }

    /// `previous` is the last op that used the same buffer.
    fn end(&self, id: OpId, previous: Option<OpId>, pending: End) -> End {
        let (op, slot) = (&self.plan[id], &self.plan[self.plan[id].extent.slot]);
        let storage = match previous.map(|it| self.plan[it].extent.range().end) {
            Some(end) if end == op.extent.offset => Storage::Adjacent,
            Some(_) => Storage::Shared,
            None if slot.replaces.is_some() => Storage::Reused,
            None => Storage::Fresh,
        };
        let lead = (op.extent.offset % ALIGNMENT / op.dtype.size()) as u8;
        End {
            batched: self.plan[op.post].kind == PostKind::Batch,
            storage,
            lead: if storage == Storage::Adjacent { 0 } else { lead },
            has_tail: previous.is_none() && op.extent.range().end < slot.bytes,
            specials: slot.write.specials.is_some(),
            ..pending
        }
    }

    /// Makes the lines of a rank's posts up to `end`, each after what its partners post earlier.
    /// Such chains are too long to recurse.
    fn add_lines_up_to(&mut self, rank: Rank, end: PostId) {
        enum Task {
            Reach(Rank, PostId),
            Add(PostId),
        }
        let (plan, mut tasks) = (self.plan, vec![Task::Reach(rank, end)]);
        while let Some(task) = tasks.pop() {
            match task {
                Task::Add(post) => self.add_lines(post),
                Task::Reach(rank, end) if self.next[rank as usize] < end => {
                    let post = self.next[rank as usize];
                    self.next[rank as usize].0 += 1;
                    let mut linked = self.take_linked(post);
                    // The largest batch gives the order of the lines.
                    linked.sort_by_key(|&it| (Reverse(plan[it].transfers().len()), it));
                    let count = if self.meetings.contains_key(&post) { 1 } else { linked.len() };
                    tasks.push(task);
                    tasks.extend(linked.iter().take(count).rev().map(|&it| Task::Add(it)));
                    tasks.extend(linked.iter().map(|&it| Task::Reach(plan[it].rank, it)));
                }
                Task::Reach(..) => {}
            }
        }
    }

    /// The post and all that it meets, or is linked to by messages, unless they have been taken.
    fn take_linked(&mut self, start: PostId) -> Vec<PostId> {
        let members = self.meetings.get(&start).filter(|_| !self.taken.contains(&start));
        let (mut linked, mut open) = (Vec::new(), members.map_or(vec![start], |it| it.to_vec()));
        while let Some(post) = open.pop() {
            if self.taken.insert(post) {
                linked.push(post);
                let ops = self.plan[post].transfers().iter();
                open.extend(ops.filter_map(|op| Some(self.plan[self.matching.partner(op)?].post)));
            }
        }
        linked
    }

    fn add_lines(&mut self, post: PostId) {
        let (plan, group, wait) = (self.plan, self.plan[post].group, self.waits[post.index()]);
        if plan[post].kind == PostKind::Barrier {
            self.lines.push(Op::Barrier(group).once());
        } else if plan[post].is_collective() {
            let call = plan.collective(post).and_then(|call| Call::lift(plan, call));
            self.lines
                .push(call.map_or(Op::Collective(group, wait), |it| Op::Call(it, wait)).once());
        }
        for op in plan[post].transfers() {
            let partner = self.matching.partner(op).filter(|_| !self.line_of.contains_key(&op));
            let Some(mut ops) = partner.map(|partner| [op, partner]) else { continue };
            ops.sort_by_key(|&it| plan[it].direction);
            self.line_of.extend(ops.map(|it| (it, self.lines.len())));
            let [send, recv] = ops.map(|it| &plan[it]);
            let end =
                |op: OpId| End { wait: self.waits[plan[op].post.index()], ..self.ends[op.index()] };
            let message = Message {
                tag: send.tag,
                dtype: send.dtype,
                elements: send.elements,
                transposed: send.layout.is_some(),
                longer_receive: recv.elements > send.elements,
                ends: ops.map(end),
                ..Message::new(send.rank, send.peer, group)
            };
            self.lines.push(message.times(1));
        }
    }

    /// Gives one batch number to the lines that a post spans, or that a rank has in another order.
    /// Among those, it raises the ends that a rank posts ahead of an earlier line's.
    fn assign_batches_and_priorities(&mut self) {
        let Self { plan, lines, line_of, .. } = self;
        let placed = |post: PostId| {
            plan[post].transfers().iter().filter_map(|op| Some((*line_of.get(&op)?, &plan[op])))
        };
        // By line: the last one that has to be joined to it.
        let mut reach = vec![0; lines.len()];
        for rank in &plan.ranks {
            let mut furthest = 0;
            for post in rank.posts {
                furthest = placed(post).fold(furthest, |most, (line, _)| most.max(line));
                placed(post).for_each(|(line, _)| reach[line] = reach[line].max(furthest));
            }
        }
        let (mut number, mut last) = (0, 0);
        for (index, line) in lines.iter_mut().enumerate() {
            number += u32::from(index > last);
            last = last.max(reach[index]);
            line.message_mut().into_iter().for_each(|it| it.batch = Some(number));
        }
        for rank in &plan.ranks {
            let mut following = FxHashMap::default();
            for (line, op) in rank.posts.iter().flat_map(placed).rev() {
                let message = lines[line].message_mut().expect("it is a message's line");
                let own: ((usize, Direction), _) = ((line, op.direction), op.post);
                let (next, first) = following.entry(message.batch).or_insert((own, 0_u16));
                let end = &mut message[op.direction];
                end.closes_batch = end.batched && next.1 != own.1;
                end.priority = first.saturating_add((own.0 > next.0).into());
                (*next, *first) = (own, end.priority);
            }
        }
    }
}
