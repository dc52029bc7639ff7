//! What a run does to memory: compute, reads, and the delivery of messages.

use std::collections::BTreeSet;
use std::ops::Range;

use p2pfuzz_schedule::plan::{Extent, FillId, OpId, PostId, ReadId, SlotId};
use p2pfuzz_schedule::{Diff, Direction, GuardHit, Plan};
use rustc_hash::FxHashMap;

use super::corrupt::Corrupter;
use super::diff::{Source, diff, is_same};
use super::random::Random;
use super::reduce::Results;
use crate::Matching;
use crate::fault::{Effect, Effects};
use crate::matching::LastingChannel;
use crate::memory::{self, Memory, Piece};
use crate::refill;

/// What is kept of a send when some fault confuses one message with another.
#[derive(Clone, Debug, Default)]
struct TrackedSend {
    /// Its neighbours on the channel, empty messages aside.
    previous: Option<OpId>,
    next: Option<OpId>,
    /// Where in `Storage::captured` its content is, once its buffer has been read.
    content: Option<Range<usize>>,
    /// The send whose content its receive gets instead.
    swapped_with: Option<OpId>,
}

/// The parts of [`Data`] that outlive a run.
#[derive(Clone, Debug, Default)]
pub(super) struct Storage {
    memory: Memory<Source>,
    scratch: Vec<Piece<Source>>,
    /// By op. Empty in a run that moves each message straight from buffer to buffer.
    sends: Vec<TrackedSend>,
    captured: Vec<Piece<Source>>,
    /// The receives that were reported done and have yet to land, by slot and first byte.
    promised: BTreeSet<(SlotId, u64, OpId)>,
    /// The last message of each channel in the launch's earlier plans.
    last_messages: FxHashMap<LastingChannel, Vec<Piece<Source>>>,
}

impl Storage {
    pub fn restart(&mut self) {
        self.last_messages.clear();
    }
}

pub(super) struct Data<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    storage: &'a mut Storage,
    corrupter: Corrupter<'a>,
    fills_late: bool,
    results: Results<'a>,
    pub diffs: Vec<Diff>,
    pub guard_hits: Vec<GuardHit>,
}

impl<'a> Data<'a> {
    /// `tracks_sends` must be set if any message has a fault, or a later plan's may be stale.
    pub fn new(
        plan: &'a Plan,
        matching: &'a Matching,
        storage: &'a mut Storage,
        tracks_sends: bool,
    ) -> Self {
        storage.memory.reset(plan);
        storage.sends.clear();
        storage.captured.clear();
        storage.promised.clear();
        if tracks_sends || plan.collectives.iter().any(|call| call.kind.reduces()) {
            link_sends(&mut storage.sends, plan, matching);
        }
        // With streams, a fault can let a message overtake the first fill of its buffer.
        let fills_late = tracks_sends && plan.has_streams();
        for (slot, id) in
            plan.slots.iter().zip(0..).filter(|(slot, _)| fills_late && !slot.is_unfilled)
        {
            let all = Extent { slot: SlotId(id), offset: 0, len: slot.bytes };
            storage.memory.store(all, Piece::whole(Source::Byte(0), 0, slot.bytes));
        }
        let corrupter = Corrupter::new(plan, matching);
        let results = Results::new(plan);
        Self {
            plan,
            matching,
            storage,
            corrupter,
            fills_late,
            results,
            diffs: Vec::new(),
            guard_hits: Vec::new(),
        }
    }

    /// As a rule, every slot already has its first content. This overwrites the freed slot whose storage it
    /// takes, so that a send which reads that slot too late gets wrong data.
    #[inline]
    pub fn allocate(&mut self, slot: SlotId) {
        let new = &self.plan[slot];
        if self.fills_late {
            self.storage.memory.fill(Extent { slot, offset: 0, len: new.bytes }, new.write);
        }
        if let Some(freed) = new.replaces.filter(|_| !self.storage.sends.is_empty()) {
            let len = new.bytes.min(self.plan[freed].bytes);
            self.storage.memory.fill(Extent { slot: freed, offset: 0, len }, new.write);
        }
    }

    #[inline]
    pub fn fill(&mut self, fill: FillId) {
        self.storage.memory.fill(self.plan[fill].extent, self.plan[fill].write);
    }

    #[inline]
    pub fn read(&mut self, read: ReadId) {
        let found = self.storage.memory.uniform(self.plan[read].extent);
        if !matches!((self.plan.expected(read).runs, found), ([run], Some(found)) if is_same(run, &found))
        {
            self.read_pieces(read);
        }
    }

    fn read_pieces(&mut self, read: ReadId) {
        let Storage { memory, scratch, promised, .. } = &mut *self.storage;
        let extent = self.plan[read].extent;
        scratch.clear();
        memory.load(extent, scratch);
        if let Some(mut diff) = diff(read, self.plan.expected(read), scratch) {
            let byte = extent.offset + diff.first;
            let from_before = (extent.slot, 0, OpId(0))..(extent.slot, byte + 1, OpId(0));
            let mut coming = promised.range(from_before).rev();
            diff.healed = coming.any(|&(.., recv)| byte < self.plan[recv].extent.range().end);
            self.diffs.push(diff);
        }
    }

    /// Reads the inputs of a reduction that all its members have started, and gives each of its
    /// messages its part of the result.
    pub fn reduce(&mut self, members: &[PostId]) {
        let (plan, Storage { memory, scratch, sends, captured, .. }) =
            (self.plan, &mut *self.storage);
        let calls = members.iter().filter_map(|&post| plan.collective(post));
        let calls: Vec<_> = calls.filter(|call| call.kind.reduces()).collect();
        let Some(first) = calls.first() else { return };
        scratch.clear();
        calls.iter().for_each(|call| memory.load(plan[call.inputs.start()].extent, scratch));
        let result = self.results.reduce(first, scratch);
        for call in calls {
            if let Some(send) = plan[call.post].ops.iter().next() {
                let (own, start) = (call.result_range(plan), captured.len());
                let parts = memory::within(&result, own.clone());
                captured.extend(parts.map(|part| Piece { start: part.start - own.start, ..part }));
                sends[send.index()].content = Some(start..captured.len());
            }
        }
    }

    /// Notes that `recv` is reported done with its data still to come.
    pub fn promise(&mut self, recv: OpId) {
        let extent = self.plan[recv].extent;
        self.storage.promised.insert((extent.slot, extent.offset, recv));
    }

    /// Reads the buffer of `send`, unless that has been done, and says where its content is.
    pub fn capture(&mut self, send: OpId) -> Range<usize> {
        let Storage { memory, sends, captured, .. } = &mut *self.storage;
        let content = sends[send.index()].content.get_or_insert_with(|| {
            let start = captured.len();
            memory.load(self.plan[send].extent, captured);
            start..captured.len()
        });
        content.clone()
    }

    #[inline]
    pub fn deliver(
        &mut self,
        send: OpId,
        recv: OpId,
        effects: Effects,
        is_posted: impl Fn(OpId) -> bool,
        random: &mut Random,
    ) {
        self.storage.scratch.clear();
        if self.storage.sends.is_empty() {
            self.storage.memory.load(self.plan[send].extent, &mut self.storage.scratch);
        } else {
            self.choose_content(send, effects, is_posted);
        }
        let Storage { memory, scratch, promised, .. } = &mut *self.storage;
        let extent = self.plan[recv].extent;
        if effects.is_empty() {
            return scratch.iter().for_each(|&piece| memory.store(extent, piece));
        }
        promised.remove(&(extent.slot, extent.offset, recv));
        self.guard_hits.extend(self.corrupter.land(recv, scratch, effects, memory, random));
    }

    /// Puts in `scratch` what the receive of `send` gets: its own message, or another.
    fn choose_content(&mut self, send: OpId, effects: Effects, is_posted: impl Fn(OpId) -> bool) {
        let own = self.capture(send);
        if effects.has(Effect::Swap) {
            self.swap(send, is_posted);
        }
        let TrackedSend { previous, swapped_with, .. } = self.storage.sends[send.index()];
        let instead = previous.filter(|_| effects.has(Effect::Stale)).or(swapped_with);
        let content = instead.map_or(own, |other| self.capture(other));

        let Storage { scratch, captured, last_messages, .. } = &mut *self.storage;
        let from_earlier_plan = (effects.has(Effect::Stale) && previous.is_none())
            .then(|| last_messages.get(&self.matching.lasting_channel(send)))
            .flatten();
        let content = from_earlier_plan.map_or(&captured[content], Vec::as_slice);
        scratch.extend(memory::within(content, 0..self.plan[send].extent.len));
    }

    fn swap(&mut self, send: OpId, is_posted: impl Fn(OpId) -> bool) {
        let sends = &mut self.storage.sends;
        let TrackedSend { next: Some(next), swapped_with: None, .. } = sends[send.index()] else {
            return;
        };
        let is_waiting = is_posted(next) && sends[next.index()].content.is_none();
        if is_waiting && self.plan[next].extent.len == self.plan[send].extent.len {
            sends[send.index()].swapped_with = Some(next);
            sends[next.index()].swapped_with = Some(send);
        }
    }

    /// Keeps the last message of each channel for the launch's next plans.
    pub fn remember_last_messages(&mut self) {
        let Storage { sends, captured, last_messages, .. } = &mut *self.storage;
        for (tracked, send) in sends.iter().zip(self.plan.op_ids()) {
            if let (None, Some(content)) = (tracked.next, &tracked.content)
                && !content.is_empty()
            {
                let last = last_messages.entry(self.matching.lasting_channel(send)).or_default();
                captured[content.clone()].clone_into(last);
            }
        }
    }
}

fn link_sends(sends: &mut Vec<TrackedSend>, plan: &Plan, matching: &Matching) {
    refill(sends, plan.ops.len(), TrackedSend::default());
    let mut latest = vec![None; matching.channels().len()];
    for send in plan.op_ids() {
        if plan[send].direction == Direction::Send && plan[send].extent.len > 0 {
            let previous = latest[matching.channel_index(send)].replace(send);
            sends[send.index()].previous = previous;
            if let Some(previous) = previous {
                sends[previous.index()].next = Some(send);
            }
        }
    }
}
