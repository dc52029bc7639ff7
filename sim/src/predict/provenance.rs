//! The buffers that a read's bytes passed through, and what a fault in each would have left instead.

use std::ops::Range;

use p2pfuzz_schedule::plan::{Extent, OpId, ReadId, SlotId, StepId, StepKind};
use p2pfuzz_schedule::{Direction, Invalid, Plan};

use super::{Predictor, Writer, indices};
use crate::Matching;
use crate::memory::{self, Piece};

/// How many forwardings of a byte are followed back.
const MOST_STAGES: usize = 32;
/// How many substitutes of one kind are offered for each byte compared. With many, a few bytes
/// would match one by chance, so a short message is only compared with its nearest neighbours.
const SUBSTITUTES_PER_BYTE: usize = 4;

/// How other bytes could have got where the right ones belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// They were there before the receive.
    Old,
    /// They are those of this other send of the channel.
    Neighbour(OpId),
    /// This step put them in the send's buffer, after the send.
    Rewritten(StepId),
    /// They continue the message of this receive, which ends just before them.
    Spill(OpId),
    /// This receive brought them, though it was over before the right ones were written.
    LateReceive(OpId),
}

/// Bytes that a [`Stage`]'s window could hold instead of the right ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Substitute {
    /// How they would have got there.
    pub source: Source,
    /// As many as the window has.
    pub bytes: Vec<u8>,
}

/// One buffer that some bytes of a read have been in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Where in the read the bytes are.
    pub window: Range<u64>,
    /// Where they were at this stage.
    pub place: Extent,
    /// The receive that put them there; none if compute did.
    pub recv: Option<OpId>,
    /// What a fault at this stage could have left, the likeliest first.
    pub substitutes: Vec<Substitute>,
}

/// A step that changes bytes of a slot.
#[derive(Clone, Copy, Debug)]
struct Change {
    step: StepId,
    offset: u64,
    content: Piece<Writer>,
}

impl Change {
    fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + self.content.len
    }

    fn receive(&self) -> Option<OpId> {
        match self.content.source {
            Writer::Receive(recv) => Some(recv),
            Writer::Compute(_) => None,
        }
    }
}

/// Where each byte of a plan comes from. It is made only when some byte is wrong.
#[derive(Debug)]
pub struct Provenance<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    predictor: Predictor,
    /// By slot, in list order. The first fill of the slot that takes its storage comes last.
    changes: Vec<Vec<Change>>,
    /// By channel: its sends that aren't empty, in order.
    sends: Vec<Vec<OpId>>,
}

impl<'a> Provenance<'a> {
    /// Traces `plan`. Fails where [predicting](super::predict) it would.
    pub fn new(plan: &'a Plan, matching: &'a Matching) -> Result<Self, Invalid> {
        let mut predictor = Predictor::default();
        predictor.trace(plan, matching, true)?;
        let mut sends = vec![Vec::new(); matching.channels().len()];
        for op in plan.op_ids() {
            if plan[op].direction == Direction::Send && plan[op].extent.len > 0 {
                sends[matching.channel_index(op)].push(op);
            }
        }
        Ok(Self { plan, matching, predictor, changes: changes(plan, matching), sends })
    }

    /// The buffers that byte `focus` of `read` has been in, from the read's own back to the first,
    /// or to a reduction's. Each stage has as much of `window` as came the same way.
    pub fn stages(&self, read: ReadId, mut window: Range<u64>, focus: u64) -> Vec<Stage> {
        let mut found = &self.predictor.found_by_read[read.index()];
        let (mut extent, mut step) = (self.plan[read].extent, self.plan[read].step);
        // Where the focus is in `extent`.
        let mut at = focus;
        let mut stages = Vec::new();
        while stages.len() < MOST_STAGES {
            let content = &self.predictor.found[indices(found)];
            let Some(piece) = content[memory::reaching(content, &(at..at + 1))].first() else {
                break;
            };
            let before = (focus - window.start).min(at - piece.start);
            window = focus - before..focus + (window.end - focus).min(piece.end() - at);
            let len = window.end - window.start;
            let place = Extent { slot: extent.slot, offset: extent.offset + at - before, len };
            let right = piece.clip(&(at - before..at - before + len));
            let recv = Change { step, offset: 0, content: right }.receive();
            let substitutes = self.substitutes(place, step, Piece { start: 0, ..right });
            stages.push(Stage { window: window.clone(), place, recv, substitutes });

            let moved = recv.filter(|&recv| self.plan.reduction_of(recv).is_none());
            let Some(send) = moved.and_then(|recv| self.matching.partner(recv)) else { break };
            at = piece.offset + (at - piece.start);
            found = &self.predictor.found_by_op[send.index()];
            (extent, step) = (self.plan[send].extent, self.step_of(send));
        }
        stages
    }

    /// The receives that the message of `recv` was made from, the nearest first.
    pub fn upstream(&self, recv: OpId) -> Vec<OpId> {
        let (mut receives, mut next) = (vec![recv], 0);
        while let Some(send) = receives.get(next).and_then(|&recv| self.matching.partner(recv)) {
            for piece in &self.predictor.found[indices(&self.predictor.sources(send, self.plan))] {
                if let Writer::Receive(recv) = piece.source
                    && receives.len() < MOST_STAGES
                    && !receives.contains(&recv)
                {
                    receives.push(recv);
                }
            }
            next += 1;
        }
        receives.split_off(1)
    }

    /// The reads that should see what `recv` put at byte `byte` of its slot.
    pub fn witnesses(&self, recv: OpId, byte: u64) -> impl Iterator<Item = ReadId> {
        let op = &self.plan[recv];
        self.plan.ranks[op.rank as usize].reads.iter().filter(move |&read| {
            let extent = self.plan[read].extent;
            extent.slot == op.extent.slot && extent.range().contains(&byte) && {
                let found = indices(&self.predictor.found_by_read[read.index()]);
                let at = byte - extent.offset;
                memory::within(&self.predictor.found[found], at..at + 1)
                    .any(|piece| piece.source == Writer::Receive(recv))
            }
        })
    }

    /// The values that byte `at` of the message of `recv` has, or could be mistaken for.
    pub(crate) fn lookalikes(&self, recv: OpId, at: u64) -> Vec<u8> {
        let extent = self.plan[recv].extent;
        let place = Extent { offset: extent.offset + at, len: 1, ..extent };
        let right = Piece::whole(Writer::Receive(recv), at, 1);
        let substitutes = self.substitutes(place, StepId(u32::MAX), right);
        substitutes.iter().map(|substitute| substitute.bytes[0]).collect()
    }

    /// What `place`, which should hold `right` at `step`, could hold instead.
    fn substitutes(&self, place: Extent, step: StepId, right: Piece<Writer>) -> Vec<Substitute> {
        let mut expected = vec![0; place.len as usize];
        self.paint(&mut expected, 0, &[right]);
        let mut substitutes = Vec::new();
        if let Writer::Receive(recv) = right.source {
            self.channel_substitutes(recv, right.offset, expected.len(), &mut substitutes);
            self.rewrite_substitutes(recv, right.offset, &expected, &mut substitutes);
            self.older_substitutes(recv, place, &mut substitutes);
        }
        self.buffer_substitutes(place, step, right.source, &expected, &mut substitutes);
        substitutes
    }

    /// For `len` bytes of the message of `recv`, from `from` on.
    fn channel_substitutes(
        &self,
        recv: OpId,
        from: u64,
        len: usize,
        substitutes: &mut Vec<Substitute>,
    ) {
        let mut old = vec![0; len];
        self.paint(&mut old, from, self.found_by(recv));
        substitutes.push(Substitute { source: Source::Old, bytes: old.clone() });

        let sends = &self.sends[self.matching.channel_index(recv)];
        let own = sends.partition_point(|&send| Some(send) < self.matching.partner(recv));
        let nearest_first = (1..=SUBSTITUTES_PER_BYTE * len)
            .flat_map(|distance| [own.checked_sub(distance), Some(own + distance)])
            .filter_map(|index| sends.get(index?));
        for &send in nearest_first {
            let mut bytes = old.clone();
            self.paint(&mut bytes, from, self.found_by(send));
            substitutes.push(Substitute { source: Source::Neighbour(send), bytes });
        }
    }

    fn rewrite_substitutes(
        &self,
        recv: OpId,
        from: u64,
        expected: &[u8],
        substitutes: &mut Vec<Substitute>,
    ) {
        let Some(send) = self.matching.partner(recv) else { return };
        let extent = self.plan[send].extent;
        let source = Extent { offset: extent.offset + from, len: expected.len() as u64, ..extent };
        let changes = &self.changes[source.slot.index()];
        let later = &changes[changes.partition_point(|c| c.step <= self.step_of(send))..];
        let mut bytes = expected.to_vec();
        let mut relevant = later.iter().filter(|change| overlap(change.bytes(), source.range()));
        let last = relevant.next_back();
        for change in relevant.take(SUBSTITUTES_PER_BYTE * expected.len()).chain(last) {
            self.paint_change(&mut bytes, source.offset, change);
            substitutes
                .push(Substitute { source: Source::Rewritten(change.step), bytes: bytes.clone() });
        }
    }

    /// What `place` would still hold if the receives into it before `recv` had left it alone too.
    fn older_substitutes(&self, recv: OpId, place: Extent, substitutes: &mut Vec<Substitute>) {
        let changes = &self.changes[place.slot.index()];
        let earlier = changes[..changes.partition_point(|c| c.step < self.step_of(recv))].iter();
        let covering = earlier.rev().filter(|change| overlap(change.bytes(), place.range()));
        let mut bytes = substitutes[0].bytes.clone();
        for other in covering.map_while(Change::receive).take(SUBSTITUTES_PER_BYTE * bytes.len()) {
            let start = self.plan[other].extent.offset;
            let skipped = start.saturating_sub(place.offset) as usize;
            self.paint(
                &mut bytes[skipped..],
                place.offset.saturating_sub(start),
                self.found_by(other),
            );
            substitutes.push(Substitute { source: Source::Old, bytes: bytes.clone() });
        }
    }

    /// What other receives into the same slot could have done to `place`.
    fn buffer_substitutes(
        &self,
        place: Extent,
        step: StepId,
        writer: Writer,
        expected: &[u8],
        substitutes: &mut Vec<Substitute>,
    ) {
        let changes = &self.changes[place.slot.index()];
        let earlier = changes[..changes.partition_point(|change| change.step < step)].iter().rev();
        let others = earlier.filter(|change| change.content.source != writer);
        let receives = others.filter_map(|change| Some((change.receive()?, change)));
        let most = SUBSTITUTES_PER_BYTE * expected.len();

        let spills = receives.clone().filter_map(|(recv, _)| {
            let end = self.plan[recv].extent.range().end;
            let reach = end..end + self.plan[recv].dtype.size();
            overlap(reach, place.range()).then(|| (recv, self.spill(recv, end)))
        });
        // No receive ends at the start of a slot, which saves looking through a reused one's.
        let reachable = place.range().end > 1;
        for (recv, spill) in spills.take(if reachable { most } else { 0 }) {
            let mut bytes = expected.to_vec();
            self.paint(&mut bytes, place.offset, spill.as_slice());
            substitutes.push(Substitute { source: Source::Spill(recv), bytes });
        }
        if let Writer::Compute(_) = writer {
            let covering = receives.filter(|(_, change)| overlap(change.bytes(), place.range()));
            for (recv, change) in covering.take(most) {
                let mut bytes = expected.to_vec();
                self.paint_change(&mut bytes, place.offset, change);
                substitutes.push(Substitute { source: Source::LateReceive(recv), bytes });
            }
        }
    }

    /// The element that would follow the message of `recv`, placed at `start`.
    fn spill(&self, recv: OpId, start: u64) -> Option<Piece<Writer>> {
        let message = &self.predictor.resolved[self.predictor.message_indices(recv, self.matching)];
        let Piece { source, offset, len, .. } = *message.last()?;
        let element = self.plan[recv].dtype.size();
        Some(Piece { start, len: element, source: source.into(), offset: offset + len })
    }

    fn paint_change(&self, bytes: &mut [u8], from: u64, change: &Change) {
        self.paint(bytes, from, &[Piece { start: change.offset, ..change.content }]);
    }

    /// Overwrites `bytes`, which stand at `from` in some content, wherever `content` covers them.
    fn paint(&self, bytes: &mut [u8], from: u64, content: &[Piece<Writer>]) {
        for piece in memory::within(content, from..from + bytes.len() as u64) {
            self.predictor.expand(&piece, self.matching, |part| {
                let target = &mut bytes[(part.start - from) as usize..][..part.len as usize];
                self.plan.formulas.fill(part.source, part.offset, target);
            });
        }
    }

    /// What the buffer of `op` holds when it is posted.
    fn found_by(&self, op: OpId) -> &[Piece<Writer>] {
        &self.predictor.found[indices(&self.predictor.found_by_op[op.index()])]
    }

    fn step_of(&self, op: OpId) -> StepId {
        self.plan[self.plan[op].post].step
    }
}

fn changes(plan: &Plan, matching: &Matching) -> Vec<Vec<Change>> {
    let mut changes = vec![Vec::new(); plan.slots.len()];
    for (step, index) in plan.steps.iter().zip(0..) {
        let mut note = |slot: SlotId, offset, content: Piece<Writer>| {
            if content.len > 0 {
                changes[slot.index()].push(Change { step: StepId(index), offset, content });
            }
        };
        match step.kind {
            StepKind::Alloc(slot) => {
                if let Some(freed) = plan[slot].replaces {
                    note(freed, 0, Piece::whole(plan[slot].write.into(), 0, plan[slot].bytes));
                }
            }
            StepKind::Fill(fill) => {
                let Extent { slot, offset, len } = plan[fill].extent;
                note(slot, offset, Piece::whole(plan[fill].write.into(), offset, len));
            }
            StepKind::Post(post) => {
                for recv in
                    plan[post].ops.iter().filter(|&op| plan[op].direction == Direction::Recv)
                {
                    let Extent { slot, offset, len } = plan[recv].extent;
                    let sent = matching.partner(recv).map_or(0, |send| plan[send].extent.len);
                    note(slot, offset, Piece::whole(Writer::Receive(recv), 0, len.min(sent)));
                }
            }
            StepKind::Read(_)
            | StepKind::Free(_)
            | StepKind::Wait(_)
            | StepKind::Drop(_)
            | StepKind::Sync
            | StepKind::Record(_)
            | StepKind::WaitEvent(_)
            | StepKind::WaitStream(_)
            | StepKind::SyncEvent(_)
            | StepKind::SyncStream(_)
            | StepKind::Sleep(_)
            | StepKind::Finish => {}
        }
    }
    changes
}

fn overlap(a: Range<u64>, b: Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
