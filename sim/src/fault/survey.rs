//! Works out the facts of every message of a plan, in linear time.

use p2pfuzz_schedule::plan::{
    OpId, Post, PostId, PostKind, RankPlan, SlotId, Step, StepId, StepKind, StreamId,
};
use p2pfuzz_schedule::{Direction, Plan};

use super::{Facts, Flag, Flags};
use crate::matching::LastingChannel;
use crate::numbering::Numbering;
use crate::{Matching, refill};

/// Gives the [`Facts`] of one plan after another, and counts messages through a launch.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The launch's channels, and how many messages each has had.
    channels: Numbering<LastingChannel>,
    sent: Vec<u64>,
    facts: Vec<Facts>,
    /// Where in `sent` each of `facts` was counted.
    counted: Vec<u32>,
    /// By op.
    ends: Vec<End>,
    posts: Vec<PostUse>,
    slots: Vec<SlotUse>,
    /// By channel and direction: the ops of the batch at hand.
    chunks: Vec<[u32; 2]>,
    flight: Flight,
    queued: Queued,
    /// By stream: whether it has waited for an event since its last post.
    after_event: Vec<bool>,
}

#[derive(Clone, Copy, Debug)]
struct End {
    flags: Flags,
    chunks: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct PostUse {
    waits: u32,
    dropped: bool,
    is_after_event: bool,
    is_waited_aside: bool,
    /// The step at which it is no longer in flight, and the most ops in flight until then.
    completed: Option<(u32, u32)>,
    /// The rank's previous post on the same communicator.
    previous: Option<PostId>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SlotUse {
    has_op: bool,
    /// The last step that writes, frees or receives into it.
    last_change: u32,
}

/// The ops in flight on the rank at hand.
#[derive(Clone, Debug, Default)]
struct Flight {
    ops: u32,
    /// Each post after which `ops` was higher than it has been since, with that number. The first
    /// entry from some post on is the peak since that post.
    peaks: Vec<(PostId, u32)>,
    /// The first post that no `sync` has completed.
    unsynced: u32,
    /// By communicator: its latest post.
    latest: Vec<Option<PostId>>,
}

/// The fills and reads of the rank at hand since its last `sync`.
#[derive(Clone, Copy, Debug, Default)]
struct Queued {
    any: bool,
    /// The last two slots with a large fill. At most one of them is an op's own.
    large: [Option<SlotId>; 2],
}

impl Queued {
    #[inline]
    fn add(&mut self, slot: SlotId, bytes: u64) {
        self.any = true;
        if bytes >= Flag::BUSY_BYTES && self.large[0] != Some(slot) {
            self.large = [Some(slot), self.large[0]];
        }
    }

    #[inline]
    fn has_large_besides(&self, own: SlotId) -> bool {
        self.large.iter().flatten().any(|&slot| slot != own)
    }
}

impl Survey {
    /// Forgets the messages so far, as a fresh launch does.
    pub fn restart(&mut self) {
        self.channels.clear();
        self.sent.clear();
        self.counted.clear();
    }

    /// Forgets the messages of the last plan, as if it had not been run.
    pub fn take_back(&mut self) {
        self.counted.drain(..).for_each(|channel| self.sent[channel as usize] -= 1);
    }

    /// The messages of the launch's next plan, in the order of their sends.
    /// An op with no partner is no message.
    pub fn messages(&mut self, plan: &Plan, matching: &Matching) -> &[Facts] {
        let mut facts = std::mem::take(&mut self.facts);
        facts.clear();
        self.visit(plan, matching, |message| facts.push(*message));
        self.facts = facts;
        &self.facts
    }

    /// Only counts the messages of the launch's next plan, and gives their number.
    pub fn skip(&mut self, plan: &Plan, matching: &Matching) -> usize {
        self.count(plan, matching, |_, _, _, _| {});
        self.counted.len()
    }

    /// Like [`Survey::messages`], without keeping them.
    #[inline]
    pub(crate) fn visit(
        &mut self,
        plan: &Plan,
        matching: &Matching,
        mut visit: impl FnMut(&Facts),
    ) {
        self.reset(plan, matching);
        for rank in &plan.ranks {
            self.follow(rank, plan, matching);
        }
        self.count(plan, matching, |survey, send, recv, nth| {
            visit(&survey.message(send, recv, nth, plan))
        });
    }

    /// Gives `visit` each message's two ends and its place on its channel.
    #[inline]
    fn count(
        &mut self,
        plan: &Plan,
        matching: &Matching,
        mut visit: impl FnMut(&Self, OpId, OpId, u64),
    ) {
        self.counted.clear();
        for send in plan.op_ids() {
            if let (Direction::Send, Some(recv)) = (plan[send].direction, matching.partner(send)) {
                let (channel, is_new) = self.channels.number(matching.lasting_channel(send));
                self.sent.extend(is_new.then_some(0));
                self.sent[channel as usize] += 1;
                self.counted.push(channel);
                visit(self, send, recv, self.sent[channel as usize]);
            }
        }
    }

    fn reset(&mut self, plan: &Plan, matching: &Matching) {
        self.ends.clear();
        self.ends.reserve(plan.ops.len());
        refill(&mut self.posts, plan.posts.len(), PostUse::default());
        refill(&mut self.slots, plan.slots.len(), SlotUse::default());
        self.chunks.resize(matching.channels().len(), [0; 2]);
        refill(&mut self.flight.latest, matching.comm_count(), None);
    }

    fn follow(&mut self, rank: &RankPlan, plan: &Plan, matching: &Matching) {
        self.flight.peaks.clear();
        self.flight.unsynced = rank.posts.start().0;
        let mut posted = self.flight.unsynced;
        self.queued = Queued::default();
        refill(&mut self.after_event, rank.streams.into(), false);
        for step in rank.steps {
            let Step { kind, stream, .. } = plan[step];
            if matches!(kind, StepKind::Sync | StepKind::SyncEvent(_) | StepKind::SyncStream(_)) {
                self.queued = Queued::default();
            }
            match kind {
                StepKind::Alloc(slot) => self.queued.add(slot, plan[slot].bytes),
                StepKind::Fill(fill) => {
                    let extent = plan[fill].extent;
                    self.change(extent.slot, step.0);
                    self.queued.add(extent.slot, extent.len);
                }
                StepKind::Read(_) => self.queued.any = true,
                StepKind::Free(slot) => self.change(slot, step.0),
                StepKind::Post(post) => {
                    self.posts[post.index()].is_after_event =
                        std::mem::take(&mut self.after_event[stream.index()]);
                    self.start_flight(post, plan, matching);
                    self.describe_ops(post, plan, matching);
                    posted = post.0 + 1;
                }
                StepKind::Wait(post) => {
                    self.posts[post.index()].waits += 1;
                    self.posts[post.index()].is_waited_aside |= stream != StreamId::DEFAULT;
                    let mut next = Some(post);
                    while let Some(post) = next.filter(|&post| self.end_flight(post, step.0, plan))
                    {
                        next = self.posts[post.index()].previous;
                    }
                }
                StepKind::WaitEvent(_) => {
                    self.after_event[stream.index()] = stream != StreamId::DEFAULT
                }
                StepKind::Drop(post) => self.posts[post.index()].dropped = true,
                StepKind::Sync if !matching.profile().sync_completes => {}
                StepKind::Sync | StepKind::Finish => {
                    for post in std::mem::replace(&mut self.flight.unsynced, posted)..posted {
                        self.end_flight(PostId(post), step.0, plan);
                    }
                }
                StepKind::Record(_)
                | StepKind::WaitStream(_)
                | StepKind::SyncEvent(_)
                | StepKind::SyncStream(_)
                | StepKind::Sleep(_) => {}
            }
        }
    }

    fn change(&mut self, slot: SlotId, step: u32) {
        self.slots[slot.index()].last_change = step;
    }

    fn start_flight(&mut self, post: PostId, plan: &Plan, matching: &Matching) {
        let Flight { ops, peaks, latest, unsynced } = &mut self.flight;
        *ops += ops_in_flight(&plan[post]);
        while peaks.pop_if(|&mut (_, peak)| peak <= *ops).is_some() {}
        peaks.push((post, *ops));
        if matching.profile().posts_in_order {
            let previous = latest[matching.comm(post).0 as usize].replace(post);
            self.posts[post.index()].previous = previous.filter(|post| post.0 >= *unsynced);
        }
    }

    /// Ends the flight of `post`, and says whether it was in flight.
    fn end_flight(&mut self, post: PostId, step: u32, plan: &Plan) -> bool {
        let completed = &mut self.posts[post.index()].completed;
        if completed.is_some() {
            return false;
        }
        let peaks = &self.flight.peaks;
        *completed = Some((step, peaks[peaks.partition_point(|&(after, _)| after < post)].1));
        self.flight.ops -= ops_in_flight(&plan[post]);
        true
    }

    fn describe_ops(&mut self, id: PostId, plan: &Plan, matching: &Matching) {
        let post = &plan[id];
        let batched = post.kind == PostKind::Batch;
        let last_send = post.transfers().iter().rfind(|&op| plan[op].direction == Direction::Send);
        let tally = |op: OpId| (matching.channel_index(op), plan[op].direction as usize);
        let members = || post.ops.iter().take(if batched { usize::MAX } else { 0 }).map(tally);
        members().for_each(|(channel, direction)| self.chunks[channel][direction] += 1);
        for id in post.ops {
            let op = &plan[id];
            let slot_use = &mut self.slots[op.extent.slot.index()];
            let receives = op.direction == Direction::Recv;
            let flags = Flags::plain(id, plan)
                .with(Flag::RecvFirst, receives && Some(id) < last_send)
                .with(Flag::Shared, slot_use.has_op)
                .with(Flag::Unsynced, self.queued.any)
                .with(Flag::Busy, self.queued.has_large_besides(op.extent.slot));
            slot_use.has_op |= !post.is_collective();
            slot_use.last_change = if receives { post.step.0 } else { slot_use.last_change };
            let (channel, direction) = tally(id);
            self.ends.push(End { flags, chunks: self.chunks[channel][direction] });
        }
        members().for_each(|(channel, direction)| self.chunks[channel][direction] = 0);
        // The ops of one collective aren't earlier than one another.
        for operand in plan.collective(id).iter().flat_map(|call| call.operands()) {
            self.slots[plan[operand].extent.slot.index()].has_op = true;
        }
    }

    #[inline]
    fn message(&self, send: OpId, recv: OpId, nth: u64, plan: &Plan) -> Facts {
        let [(send_flags, send_batch, send_flight), (recv_flags, recv_batch, recv_flight)] =
            [send, recv].map(|op| self.end(op, plan));
        Facts {
            send,
            recv,
            bytes: plan[send].extent.len,
            dtype: plan[send].dtype,
            src: plan[send].rank,
            dst: plan[recv].rank,
            nth,
            batch_ops: send_batch.max(recv_batch),
            in_flight: send_flight.max(recv_flight),
            chunks: self.ends[send.index()].chunks.max(self.ends[recv.index()].chunks),
            send_flags,
            recv_flags,
            collective: plan.collective_of(send).map(|call| call.kind),
            reduction: plan.reduction_of(send),
            send_over: StepId(self.posts[plan[send].post.index()].completed.unwrap_or_default().0),
        }
    }

    /// The flags of `op`, the ops in its batch, and the most ops in flight with it.
    #[inline]
    fn end(&self, id: OpId, plan: &Plan) -> (Flags, u32, u32) {
        let op = &plan[id];
        let PostUse { waits, dropped, completed, is_after_event, is_waited_aside, .. } =
            self.posts[op.post.index()];
        let (completed_at, in_flight) = completed.unwrap_or_default();
        let changed = self.slots[op.extent.slot.index()].last_change > completed_at;
        let flags = (self.ends[id.index()].flags)
            .with(Flag::AfterEvent, is_after_event)
            .with(Flag::SideWait, is_waited_aside)
            .with(Flag::SecondWait, waits > 1)
            .with(Flag::Dropped, dropped && waits == 0)
            .with(Flag::Overwritten, changed && op.direction == Direction::Send);
        let batch_ops = if flags.has(Flag::Batched) { plan[op.post].ops.len() as u32 } else { 0 };
        (flags, batch_ops, in_flight)
    }
}

/// How many ops `post` puts in flight. A collective with operands counts as one.
#[inline]
fn ops_in_flight(post: &Post) -> u32 {
    if matches!(post.kind, PostKind::Collective(_)) { 1 } else { post.ops.len() as u32 }
}
