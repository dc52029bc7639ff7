//! Keeps text from schedules, paths and backends as text, whatever it is written into.

use std::path::Path;

pub(crate) use html_escape::encode_double_quoted_attribute as markup;
use p2pfuzz_schedule::printable;

pub use crate::backends::shell::command;

/// `text` on one line, with an escape for each character that a terminal or XML can't just show.
pub fn line(text: &str) -> String {
    printable(text).replace('\u{FFFE}', r"\u{fffe}").replace('\u{FFFF}', r"\u{ffff}")
}

/// A path on one line.
pub fn path(path: &Path) -> String {
    line(&path.to_string_lossy())
}

/// `text` with its newlines kept, and its other control characters spelled out.
pub(crate) fn lines(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
