//! Finds the cells of a pipeline's CSV, however a spreadsheet saved it.
//!
//! A CSV library would give a cell's text but not its place, which every diagnostic needs. No
//! action holds a quote or a newline, so splitting lines is enough.

use std::fmt;

use p2pfuzz_schedule::Span;

/// A cell of a pipeline's CSV. It displays as "`2RECV_B0` (row 2, column 11)".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    /// What it holds, without quotes.
    pub text: &'a str,
    /// Where that is in the file.
    pub span: Span,
    /// Its line, from 1.
    pub row: usize,
    /// Its place in the line, from 1, counting idle cells too.
    pub column: usize,
}

impl<'a> Cell<'a> {
    /// The cell of `text` in which `span` starts.
    pub fn at(text: &'a str, span: Span) -> Option<Self> {
        let before = text.get(..span.start as usize)?;
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next()?;
        let row = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        split(line, line_start, row).find(|cell| span.start < cell.span.end)
    }

    /// As in "row 2, column 11".
    pub fn position(&self) -> String {
        format!("row {}, column {}", self.row, self.column)
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.text, self.position())
    }
}

/// The cells that aren't idle, of each line that has any.
pub(super) fn rows(text: &str) -> impl Iterator<Item = impl Iterator<Item = Cell<'_>>> {
    lines(text).map(|(Place { start, row }, line)| split(line, start, row))
}

pub(super) struct Place {
    start: usize,
    row: usize,
}

/// Leaves out lines with nothing in them, comments, and Excel's `sep=;`.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (Place, &str)> {
    let placed = text.split('\n').zip(1..).scan(0, |next, (line, row)| {
        let start = std::mem::replace(next, *next + line.len() + 1);
        Some((Place { start, row }, line))
    });
    placed.filter(|(_, line)| {
        let content = line.trim_start_matches(is_padding_or_separator);
        !(content.is_empty() || content.starts_with('#') || content.starts_with("sep="))
    })
}

fn split(line: &str, line_start: usize, row: usize) -> impl Iterator<Item = Cell<'_>> {
    // The `;` of `(0F7;7B3)OVERLAP_F_B` separates no cells.
    let mut in_brackets = false;
    let ends_cell = move |c| {
        in_brackets = c == '(' || in_brackets && c != ')';
        is_separator(c) && !(in_brackets && c == ';')
    };
    let mut next = line_start;
    line.split(ends_cell).zip(1..).filter_map(move |(padded, column)| {
        let rest = padded.trim_start_matches(is_padding);
        let start = next + padded.len() - rest.len();
        next += padded.len() + 1;
        let text = rest.trim_end_matches(is_padding);
        let span = Span::of(start..start + text.len());
        (!text.is_empty()).then_some(Cell { text, span, row, column })
    })
}

fn is_separator(c: char) -> bool {
    matches!(c, ',' | ';' | '\t' | '|')
}

fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '\'' | '\u{FEFF}' | '\u{200B}' | '\u{1A}')
}

pub(super) fn is_padding_or_separator(c: char) -> bool {
    is_padding(c) || is_separator(c)
}
