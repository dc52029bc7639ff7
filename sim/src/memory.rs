//! Buffers as descriptions: a 1 GiB buffer costs what a 4-byte one does.

use std::collections::BTreeMap;
use std::ops::Range;

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::payload::Write;
use p2pfuzz_schedule::plan::Extent;

/// `len` bytes of `source` from position `offset` on, which stand at `start` in some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece<S> {
    pub start: u64,
    pub len: u64,
    pub source: S,
    pub offset: u64,
}

impl<S: Copy> Piece<S> {
    /// A content that is all one piece.
    pub fn whole(source: S, offset: u64, len: u64) -> Self {
        Self { start: 0, len, source, offset }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    /// The part of it within `range`, which it must reach.
    pub fn clip(&self, range: &Range<u64>) -> Self {
        let (start, end) = (self.start.max(range.start), self.end().min(range.end));
        Self { start, len: end - start, offset: self.offset + (start - self.start), ..*self }
    }
}

/// Which of `content`'s pieces reach into `range`.
pub(crate) fn reaching<S: Copy>(content: &[Piece<S>], range: &Range<u64>) -> Range<usize> {
    if range.is_empty() {
        return 0..0;
    }
    let first = content.partition_point(|piece| piece.end() <= range.start);
    first..content.partition_point(|piece| piece.start < range.end)
}

/// The parts of `content` within `range`.
pub(crate) fn within<S: Copy>(
    content: &[Piece<S>],
    range: Range<u64>,
) -> impl Iterator<Item = Piece<S>> {
    content[reaching(content, &range)].iter().map(move |piece| piece.clip(&range))
}

/// What a slot holds from some byte on: byte `b` is position `b + shift` of `source`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark<S> {
    source: S,
    shift: u64,
}

#[derive(Clone, Debug)]
struct Buffer<S> {
    len: u64,
    /// The mark at byte 0, kept apart so that a buffer in one piece allocates nothing.
    first: Mark<S>,
    later: BTreeMap<u64, Mark<S>>,
}

impl<S: Copy> Buffer<S> {
    fn mark_at(&self, byte: u64) -> Mark<S> {
        self.later.range(..=byte).next_back().map_or(self.first, |(_, &mark)| mark)
    }
}

/// The content of every slot of a plan.
#[derive(Clone, Debug)]
pub(crate) struct Memory<S> {
    buffers: Vec<Buffer<S>>,
}

impl<S> Default for Memory<S> {
    fn default() -> Self {
        Self { buffers: Vec::new() }
    }
}

impl<S: Copy + PartialEq + From<Write>> Memory<S> {
    /// Gives each slot of `plan` its first content.
    pub fn reset(&mut self, plan: &Plan) {
        self.buffers.clear();
        self.buffers.extend(plan.slots.iter().map(|slot| Buffer {
            len: slot.bytes,
            first: Mark { source: slot.write.into(), shift: 0 },
            later: BTreeMap::new(),
        }));
    }

    /// Appends the content of `extent` to `out`, in as few pieces as describe it.
    #[inline]
    pub fn load(&self, extent: Extent, out: &mut Vec<Piece<S>>) {
        let buffer = &self.buffers[extent.slot.index()];
        if extent.len == 0 {
            return;
        }
        if buffer.later.is_empty() {
            let Mark { source, shift } = buffer.first;
            out.push(Piece::whole(source, extent.offset.wrapping_add(shift), extent.len));
        } else {
            load_pieces(buffer, extent.range(), out);
        }
    }

    /// Puts `piece` in `extent`, which it must fit.
    #[inline]
    pub fn store(&mut self, extent: Extent, piece: Piece<S>) {
        let buffer = &mut self.buffers[extent.slot.index()];
        let start = extent.offset + piece.start;
        let mark = Mark { source: piece.source, shift: piece.offset.wrapping_sub(start) };
        if piece.len == buffer.len && buffer.later.is_empty() {
            buffer.first = mark;
        } else if piece.len > 0 {
            store_part(buffer, start..start + piece.len, mark);
        }
    }

    /// Fills `extent` as compute does: byte `b` of the slot gets position `b` of `write`.
    #[inline]
    pub fn fill(&mut self, extent: Extent, write: Write) {
        self.store(extent, Piece::whole(write.into(), extent.offset, extent.len));
    }
}

fn load_pieces<S: Copy + PartialEq>(
    buffer: &Buffer<S>,
    bytes: Range<u64>,
    out: &mut Vec<Piece<S>>,
) {
    let mut emit = |from: u64, to: u64, Mark { source, shift }| {
        let (start, offset) = (from - bytes.start, from.wrapping_add(shift));
        out.push(Piece { start, len: to - from, source, offset });
    };
    let (mut from, mut current) = (bytes.start, buffer.mark_at(bytes.start));
    for (&byte, &mark) in buffer.later.range(bytes.start + 1..bytes.end) {
        if mark != current {
            emit(from, byte, current);
            (from, current) = (byte, mark);
        }
    }
    emit(from, bytes.end, current);
}

fn store_part<S: Copy>(buffer: &mut Buffer<S>, bytes: Range<u64>, mark: Mark<S>) {
    if bytes.end < buffer.len {
        buffer.later.insert(bytes.end, buffer.mark_at(bytes.end));
    }
    buffer.later.extract_if(bytes.start + 1..bytes.end, |_, _| true).for_each(drop);
    if bytes.start == 0 {
        buffer.first = mark;
    } else {
        buffer.later.insert(bytes.start, mark);
    }
}
