//! Comparing descriptions. Only the bytes near the edges of a difference are ever made.

use std::ops::Range;

use p2pfuzz_schedule::Diff;
use p2pfuzz_schedule::payload::{Expected, Formulas, Run, Write};
use p2pfuzz_schedule::plan::ReadId;

use crate::memory::{self, Piece};

/// How many bytes are compared at each end of a stretch whose descriptions differ.
/// All those in between count as wrong, though one in 255 would be right by chance.
const EDGE_BYTES: u64 = Diff::SAMPLE_BYTES;

/// Where some bytes of the simulator's memory come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Write(Write),
    /// The same byte at every position.
    Byte(u8),
}

impl From<Write> for Source {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}

#[inline]
pub(super) fn is_same(run: &Run, piece: &Piece<Source>) -> bool {
    (piece.source, piece.offset, piece.len) == (run.write.into(), run.offset, run.len)
}

/// How `actual` differs from `expected`.
pub(super) fn diff(read: ReadId, expected: Expected, actual: &[Piece<Source>]) -> Option<Diff> {
    if expected.len() == actual.len()
        && expected.iter().zip(actual).all(|(run, piece)| is_same(run, piece))
    {
        return None;
    }
    let mut wrong = Wrong { formulas: expected.formulas, ends: None, bytes: 0 };
    let mut start = 0;
    for &Run { write, offset, len } in expected.runs {
        let run = Piece { start, len, source: write.into(), offset };
        for found in memory::within(actual, start..run.end()) {
            let wanted = run.clip(&(found.start..found.end()));
            if found != wanted && write != Write::UNKNOWN {
                wrong.compare(wanted, found);
            }
        }
        start += len;
    }
    let (first, last) = wrong.ends?;
    let sample = bytes_of(actual, Diff::sample_range(first, start), expected.formulas);
    Some(Diff { read, first, last, wrong_bytes: wrong.bytes, sample, healed: false })
}

struct Wrong<'a> {
    formulas: &'a Formulas,
    ends: Option<(u64, u64)>,
    bytes: u64,
}

impl Wrong<'_> {
    fn compare(&mut self, wanted: Piece<Source>, found: Piece<Source>) {
        let head_end = found.end().min(found.start + EDGE_BYTES);
        let tail_start = head_end.max(found.end().saturating_sub(EDGE_BYTES));
        self.compare_bytes(wanted, found, found.start..head_end);
        self.add(head_end..tail_start);
        self.compare_bytes(wanted, found, tail_start..found.end());
    }

    fn compare_bytes(&mut self, wanted: Piece<Source>, found: Piece<Source>, range: Range<u64>) {
        let [wanted, found] =
            [wanted, found].map(|piece| bytes_of(&[piece], range.clone(), self.formulas));
        for ((wanted, found), at) in wanted.iter().zip(&found).zip(range) {
            if wanted != found {
                self.add(at..at + 1);
            }
        }
    }

    fn add(&mut self, bytes: Range<u64>) {
        if !bytes.is_empty() {
            self.ends = Some((self.ends.map_or(bytes.start, |(first, _)| first), bytes.end - 1));
            self.bytes += bytes.end - bytes.start;
        }
    }
}

fn bytes_of(content: &[Piece<Source>], range: Range<u64>, formulas: &Formulas) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    for piece in memory::within(content, range.clone()) {
        let target = &mut bytes[(piece.start - range.start) as usize..][..piece.len as usize];
        match piece.source {
            Source::Write(write) => formulas.fill(write, piece.offset, target),
            Source::Byte(byte) => target.fill(byte),
        }
    }
    bytes
}

pub(super) fn byte_at(content: &[Piece<Source>], at: u64, formulas: &Formulas) -> u8 {
    bytes_of(content, at..at + 1, formulas)[0]
}
