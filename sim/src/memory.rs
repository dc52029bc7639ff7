//! Buffers as descriptions: a 1 GiB buffer costs what a 4-byte one does.

use std::collections::BTreeMap;
use std::ops::Range;

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::payload::Write;
use p2pfuzz_schedule::plan::{Extent, SlotId};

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
#[inline]
pub(crate) fn reaching<S: Copy>(content: &[Piece<S>], range: &Range<u64>) -> Range<usize> {
    if range.is_empty() {
        return 0..0;
    }
    if let [only] = content {
        return 0..usize::from(only.start < range.end && range.start < only.end());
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

/// Cuts contents, given one after another, wherever any of them changes. Each item has the piece
/// of each content for one stretch. It ends with the shortest.
pub(crate) fn side_by_side<S: Copy>(all: &[Piece<S>]) -> impl Iterator<Item = Vec<Piece<S>>> {
    let mut contents: Vec<_> = all.chunk_by(|_, next| next.start > 0).collect();
    let mut start = 0;
    std::iter::from_fn(move || {
        // An empty content gives `None`, which is the least.
        let end = contents.iter().map(|rest| rest.first().map(Piece::end)).min()??;
        let stretch = std::mem::replace(&mut start, end)..end;
        let take = |rest: &mut &[Piece<S>]| {
            let piece = rest[0];
            *rest = &rest[usize::from(piece.end() == end)..];
            piece.clip(&stretch)
        };
        Some(contents.iter_mut().map(take).collect())
    })
}

/// What a slot holds from some byte on: byte `b` is position `b + shift` of `source`, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark<S> {
    source: S,
    shift: u64,
}

impl<S> Mark<S> {
    /// It covers `bytes` of the slot, for a content that begins at byte `origin`.
    #[inline]
    fn piece(self, bytes: Range<u64>, origin: u64) -> Piece<S> {
        let offset = bytes.start.wrapping_add(self.shift);
        Piece {
            start: bytes.start - origin,
            len: bytes.end - bytes.start,
            source: self.source,
            offset,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Content<S> {
    /// As most buffers are for all their life.
    Uniform(Mark<S>),
    /// The second mark holds from this byte on: a message and what is in front of it, or behind.
    Split(Mark<S>, u64, Mark<S>),
    /// Which of `Memory::marks` describes it.
    Mixed(usize),
}

/// By first byte. There is always one at 0.
type Marks<S> = BTreeMap<u64, Mark<S>>;

/// The content of every slot of a plan.
#[derive(Clone, Debug)]
pub(crate) struct Memory<S> {
    /// By slot, with its length.
    contents: Vec<(Content<S>, u64)>,
    marks: Vec<Marks<S>>,
}

impl<S> Default for Memory<S> {
    fn default() -> Self {
        Self { contents: Vec::new(), marks: Vec::new() }
    }
}

impl<S: Copy + PartialEq + From<Write>> Memory<S> {
    /// Gives each slot of `plan` its first content.
    pub fn reset(&mut self, plan: &Plan) {
        let first = |write: Write| Content::Uniform(Mark { source: write.into(), shift: 0 });
        self.marks.clear();
        self.contents.clear();
        self.contents.extend(plan.slots.iter().map(|slot| (first(slot.write), slot.bytes)));
    }

    /// The content of `extent`, if its slot is all of a piece.
    #[inline]
    pub fn uniform(&self, extent: Extent) -> Option<Piece<S>> {
        match self.contents[extent.slot.index()].0 {
            Content::Uniform(mark) => Some(mark.piece(extent.range(), extent.offset)),
            Content::Split(..) | Content::Mixed(_) => None,
        }
    }

    /// Appends the content of `extent` to `out`, in as few pieces as describe it.
    #[inline(always)]
    pub fn load(&self, extent: Extent, out: &mut Vec<Piece<S>>) {
        match self.contents[extent.slot.index()].0 {
            _ if extent.len == 0 => {}
            Content::Uniform(mark) => out.push(mark.piece(extent.range(), extent.offset)),
            Content::Split(front, at, back) => {
                let Range { start, end } = extent.range();
                if start < at {
                    out.push(front.piece(start..end.min(at), start));
                }
                if at < end {
                    out.push(back.piece(start.max(at)..end, start));
                }
            }
            Content::Mixed(index) => load_mixed(&self.marks[index], extent.range(), out),
        }
    }

    /// Puts `piece` in `extent`, which it must fit.
    #[inline(always)]
    pub fn store(&mut self, extent: Extent, piece: Piece<S>) {
        let (content, len) = &mut self.contents[extent.slot.index()];
        let start = extent.offset + piece.start;
        let mark = Mark { source: piece.source, shift: piece.offset.wrapping_sub(start) };
        if piece.len == *len {
            *content = Content::Uniform(mark);
        } else if piece.len > 0 {
            self.store_part(extent.slot, start..start + piece.len, mark);
        }
    }

    /// Fills `extent` as compute does: byte `b` of the slot gets position `b` of `write`.
    pub fn fill(&mut self, extent: Extent, write: Write) {
        self.store(extent, Piece::whole(write.into(), extent.offset, extent.len));
    }

    fn store_part(&mut self, slot: SlotId, bytes: Range<u64>, mark: Mark<S>) {
        let (content, len) = &mut self.contents[slot.index()];
        let (is_front, is_back) = (bytes.start == 0, bytes.end == *len);
        let split = |front, at, back| {
            if front == back { Content::Uniform(front) } else { Content::Split(front, at, back) }
        };
        let index = match *content {
            Content::Uniform(old) if is_front => return *content = split(mark, bytes.end, old),
            Content::Uniform(old) if is_back => return *content = split(old, bytes.start, mark),
            Content::Split(old, at, _) if is_back && bytes.start == at => {
                return *content = split(old, at, mark);
            }
            Content::Uniform(old) => push_marks(&mut self.marks, &[(0, old)]),
            Content::Split(front, at, back) => {
                push_marks(&mut self.marks, &[(0, front), (at, back)])
            }
            Content::Mixed(index) => index,
        };
        *content = Content::Mixed(index);
        let marks = &mut self.marks[index];
        let following = mark_at(marks, bytes.end);
        marks.extract_if(bytes.start + 1..bytes.end, |_, _| true).for_each(drop);
        marks.insert(bytes.start, mark);
        if !is_back {
            marks.insert(bytes.end, following);
        }
    }
}

fn push_marks<S: Copy>(all: &mut Vec<Marks<S>>, first: &[(u64, Mark<S>)]) -> usize {
    all.push_mut(Marks::new()).extend(first.iter().copied());
    all.len() - 1
}

fn mark_at<S: Copy>(marks: &Marks<S>, byte: u64) -> Mark<S> {
    *marks.range(..=byte).next_back().expect("there is a mark at 0").1
}

/// Goes backwards, which takes one search and not two.
fn load_mixed<S: Copy + PartialEq>(marks: &Marks<S>, bytes: Range<u64>, out: &mut Vec<Piece<S>>) {
    let first = out.len();
    let (mut end, mut following) = (bytes.end, None);
    for (&byte, &mark) in marks.range(..bytes.end).rev() {
        if following.replace(mark) == Some(mark) {
            end += out.pop().map_or(0, |piece| piece.len);
        }
        out.push(mark.piece(byte.max(bytes.start)..end, bytes.start));
        end = byte;
        if byte <= bytes.start {
            break;
        }
    }
    out[first..].reverse();
}
