//! Where a statement came from.

use std::ops::Range;

use crate::OriginId;

/// A range of bytes in the text that a schedule was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

impl Span {
    /// The span of a statement that was built rather than read.
    pub const NONE: Self = Self { start: 0, end: 0 };

    /// The span of `range`, in a text within [`FILE_BYTES`](crate::limits::FILE_BYTES).
    pub fn of(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }

    /// For slicing the text.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A statement's place in the schedule's text and in the user's program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The statement's text, without its `@ FILE:LINE`.
    pub span: Span,
    /// Its `@ FILE:LINE`.
    pub origin: Option<OriginId>,
}

/// Turns byte offsets in a text into line numbers.
#[derive(Clone, Debug)]
pub struct Lines {
    /// Never empty. The last entry is one past the text's end, as if a newline followed it.
    starts: Vec<u32>,
}

impl Lines {
    /// Indexes `text`.
    pub fn new(text: &str) -> Self {
        let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
        Self { starts: [0].into_iter().chain(ends.map(|end| end as u32 + 1)).collect() }
    }

    /// The line that holds the byte at `offset`, from 1.
    pub fn line_of(&self, offset: u32) -> usize {
        self.starts.partition_point(|&start| start <= offset)
    }

    /// The text of line `line`, counted from 1, without its newline.
    pub fn span_of(&self, line: usize) -> Span {
        Span { start: self.starts[line - 1], end: self.starts[line] - 1 }
    }
}
