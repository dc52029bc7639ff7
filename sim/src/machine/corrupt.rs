//! The effects that spoil a message's bytes as they land.

use p2pfuzz_schedule::payload::Write;
use p2pfuzz_schedule::plan::{Extent, OpId};
use p2pfuzz_schedule::{GuardHit, Plan};

use super::diff::{Source, byte_at};
use super::random::Random;
use crate::Matching;
use crate::fault::{Effect, Effects};
use crate::memory::{self, Memory, Piece};
use crate::predict::Provenance;

/// Garbage is the content of writes from here on, which no launch gets to.
pub(super) const FIRST_NOISE_WRITE: u32 = 0x7000_0000;
const NOISE_WRITES: u64 = 1 << 20;
const SCATTERED_ELEMENTS: u64 = 5;

/// One wrong byte can pass for almost anything: a flipped bit, the buffer's old content, the
/// channel's next message. So that a fault shows one symptom at any size, garbage and flipped
/// bits are chosen to look like nothing else.
pub(super) struct Corrupter<'a> {
    plan: &'a Plan,
    matching: &'a Matching,
    /// Traced when it is first needed.
    provenance: Option<Box<Option<Provenance<'a>>>>,
}

impl<'a> Corrupter<'a> {
    pub fn new(plan: &'a Plan, matching: &'a Matching) -> Self {
        Self { plan, matching, provenance: None }
    }

    /// Stores `content` for `recv`, as `effects` leave it.
    #[cold]
    pub fn land(
        &mut self,
        recv: OpId,
        content: &[Piece<Source>],
        effects: Effects,
        memory: &mut Memory<Source>,
        random: &mut Random,
    ) -> Option<GuardHit> {
        let last = *content.last().filter(|_| !effects.has(Effect::Untouched))?;
        let (extent, element) = (self.plan[recv].extent, self.plan[recv].dtype.size());
        let len = last.end() - if effects.has(Effect::Truncate) { last.end() / 2 } else { 0 };
        let mut store = |piece| memory.store(extent, piece);

        memory::within(content, 0..len).for_each(&mut store);
        if effects.has(Effect::Zeros) {
            store(Piece::whole(Source::Byte(0), 0, len));
        }
        if effects.has(Effect::Garbage) {
            store(self.garbage(recv, content, 0, len, random));
        }
        if effects.has(Effect::Scatter) {
            for _ in 0..SCATTERED_ELEMENTS {
                let start = random.below(len.div_ceil(element)) * element;
                store(self.garbage(recv, content, start, element.min(len - start), random));
            }
        }
        if effects.has(Effect::Bitflip) {
            store(self.flipped(recv, content, random.below(len), random));
        }
        let beyond = Piece::whole(last.source, last.offset + last.len, element);
        effects.has(Effect::Overrun).then(|| self.overrun(extent, beyond, memory))?
    }

    fn overrun(
        &self,
        of: Extent,
        beyond: Piece<Source>,
        memory: &mut Memory<Source>,
    ) -> Option<GuardHit> {
        let end = of.range().end;
        if end < self.plan[of.slot].bytes {
            memory.store(Extent { offset: end, len: beyond.len, ..of }, beyond);
            return None;
        }
        Some(GuardHit { slot: of.slot, offset: end as i64, wrong_bytes: beyond.len })
    }

    fn garbage(
        &mut self,
        recv: OpId,
        content: &[Piece<Source>],
        start: u64,
        len: u64,
        random: &mut Random,
    ) -> Piece<Source> {
        let right = byte_at(content, start, &self.plan.formulas);
        let lookalikes = self.lookalikes(recv, start);
        loop {
            let id = FIRST_NOISE_WRITE + random.below(NOISE_WRITES) as u32;
            let noise = Piece::whole(Source::Write(Write { id, specials: None }), 0, len);
            let first = byte_at(&[noise], 0, &self.plan.formulas);
            if (first ^ right).count_ones() > 1 && !lookalikes.contains(&first) {
                return Piece { start, ..noise };
            }
        }
    }

    fn flipped(
        &mut self,
        recv: OpId,
        content: &[Piece<Source>],
        at: u64,
        random: &mut Random,
    ) -> Piece<Source> {
        let right = byte_at(content, at, &self.plan.formulas);
        let lookalikes = self.lookalikes(recv, at);
        let bit = 1_u8 << random.below(8);
        let mut flips = (0..8).map(|turn| right ^ bit.rotate_left(turn));
        let byte = flips.find(|byte| *byte != 0 && !lookalikes.contains(byte));
        Piece { start: at, ..Piece::whole(Source::Byte(byte.unwrap_or(right ^ bit)), 0, 1) }
    }

    fn lookalikes(&mut self, recv: OpId, at: u64) -> Vec<u8> {
        let trace = || Box::new(Provenance::new(self.plan, self.matching).ok());
        let provenance = self.provenance.get_or_insert_with(trace);
        provenance.as_ref().as_ref().map_or_else(Vec::new, |known| known.lookalikes(recv, at))
    }
}
