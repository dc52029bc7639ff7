//! What a run does to memory: compute, reads, and the delivery of messages.

use std::collections::BTreeSet;
use std::ops::Range;

use p2pfuzz_schedule::plan::{Extent, FillId, OpId, ReadId, SlotId};
use p2pfuzz_schedule::{Diff, Direction, GuardHit, Plan};
use rustc_hash::FxHashMap;

use super::dice::Dice;
use super::diff::{Ink, diff, is_same};
use super::spoil::Spoiler;
use crate::Matching;
use crate::fault::{Effect, Effects};
use crate::matching::LastingChannel;
use crate::memory::{self, Memory, Piece};
use crate::refill;

/// What is kept of a send when some fault confuses one message with another.
#[derive(Clone, Debug, Default)]
struct Parcel {
    /// Its neighbours on the channel, empty messages aside.
    previous: Option<OpId>,
    next: Option<OpId>,
    /// Where in `Storage::picked_up` its content is, once its buffer has been read.
    content: Option<Range<usize>>,
    /// The send whose content its receive gets instead.
    traded_with: Option<OpId>,
}

/// The parts of [`Data`] that outlive a run.
#[derive(Clone, Debug, Default)]
pub(super) struct Storage {
    memory: Memory<Ink>,
    scratch: Vec<Piece<Ink>>,
    /// By op. Empty in a run that moves each message straight from buffer to buffer.
    parcels: Vec<Parcel>,
    picked_up: Vec<Piece<Ink>>,
    /// The receives that were reported done and have yet to land, by slot and first byte.
    promised: BTreeSet<(SlotId, u64, OpId)>,
    /// The last message of each channel in the launch's earlier plans.
    last_messages: FxHashMap<LastingChannel, Vec<Piece<Ink>>>,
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
    spoiler: Spoiler<'a>,
    pub diffs: Vec<Diff>,
    pub guard_hits: Vec<GuardHit>,
}

impl<'a> Data<'a> {
    /// `keeps_parcels` must be set if any message is afflicted, or a later plan's may be stale.
    pub fn new(
        plan: &'a Plan,
        matching: &'a Matching,
        storage: &'a mut Storage,
        keeps_parcels: bool,
    ) -> Self {
        storage.memory.reset(plan);
        storage.parcels.clear();
        storage.picked_up.clear();
        storage.promised.clear();
        if keeps_parcels {
            link_parcels(&mut storage.parcels, plan, matching);
        }
        let spoiler = Spoiler::new(plan, matching);
        Self { plan, matching, storage, spoiler, diffs: Vec::new(), guard_hits: Vec::new() }
    }

    /// Every slot has its first content from the start. What is left to do is to overwrite the
    /// freed slot whose storage it takes, for the sake of a send that is read too late.
    #[inline]
    pub fn allocate(&mut self, slot: SlotId) {
        let new = &self.plan[slot];
        if let Some(freed) = new.replaces.filter(|_| !self.storage.parcels.is_empty()) {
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
        if !matches!((self.plan.expected(read), found), ([run], Some(found)) if is_same(run, &found))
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

    /// Notes that `recv` is reported done with its data still to come.
    pub fn promise(&mut self, recv: OpId) {
        let extent = self.plan[recv].extent;
        self.storage.promised.insert((extent.slot, extent.offset, recv));
    }

    /// Reads the buffer of `send`, unless that has been done, and says where its content is.
    pub fn pick_up(&mut self, send: OpId) -> Range<usize> {
        let Storage { memory, parcels, picked_up, .. } = &mut *self.storage;
        let content = parcels[send.index()].content.get_or_insert_with(|| {
            let start = picked_up.len();
            memory.load(self.plan[send].extent, picked_up);
            start..picked_up.len()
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
        dice: &mut Dice,
    ) {
        self.storage.scratch.clear();
        if self.storage.parcels.is_empty() {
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
        self.guard_hits.extend(self.spoiler.land(recv, scratch, effects, memory, dice));
    }

    /// Puts in `scratch` what the receive of `send` gets: its own message, or another.
    fn choose_content(&mut self, send: OpId, effects: Effects, is_posted: impl Fn(OpId) -> bool) {
        let own = self.pick_up(send);
        if effects.has(Effect::Swap) {
            self.trade(send, is_posted);
        }
        let Parcel { previous, traded_with, .. } = self.storage.parcels[send.index()];
        let instead = previous.filter(|_| effects.has(Effect::Stale)).or(traded_with);
        let content = instead.map_or(own, |other| self.pick_up(other));

        let Storage { scratch, picked_up, last_messages, .. } = &mut *self.storage;
        let from_earlier_plan = (effects.has(Effect::Stale) && previous.is_none())
            .then(|| last_messages.get(&self.matching.lasting_channel(send)))
            .flatten();
        let content = from_earlier_plan.map_or(&picked_up[content], Vec::as_slice);
        scratch.extend(memory::within(content, 0..self.plan[send].extent.len));
    }

    fn trade(&mut self, send: OpId, is_posted: impl Fn(OpId) -> bool) {
        let parcels = &mut self.storage.parcels;
        let Parcel { next: Some(next), traded_with: None, .. } = parcels[send.index()] else {
            return;
        };
        let is_waiting = is_posted(next) && parcels[next.index()].content.is_none();
        if is_waiting && self.plan[next].extent.len == self.plan[send].extent.len {
            parcels[send.index()].traded_with = Some(next);
            parcels[next.index()].traded_with = Some(send);
        }
    }

    /// Keeps the last message of each channel for the launch's next plans.
    pub fn remember_last_messages(&mut self) {
        let Storage { parcels, picked_up, last_messages, .. } = &mut *self.storage;
        for (parcel, send) in parcels.iter().zip(self.plan.op_ids()) {
            if let (None, Some(content)) = (parcel.next, &parcel.content)
                && !content.is_empty()
            {
                let last = last_messages.entry(self.matching.lasting_channel(send)).or_default();
                picked_up[content.clone()].clone_into(last);
            }
        }
    }
}

fn link_parcels(parcels: &mut Vec<Parcel>, plan: &Plan, matching: &Matching) {
    refill(parcels, plan.ops.len(), Parcel::default());
    let mut latest = vec![None; matching.channels().len()];
    for send in plan.op_ids() {
        if plan[send].direction == Direction::Send && plan[send].extent.len > 0 {
            let previous = latest[matching.channel_index(send)].replace(send);
            parcels[send.index()].previous = previous;
            if let Some(previous) = previous {
                parcels[previous.index()].next = Some(send);
            }
        }
    }
}
