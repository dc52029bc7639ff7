//! A report's structure, before it is Markdown or HTML.

use p2pfuzz_schedule::Schedule;

use super::escape;
use crate::words::first_lines;

const SCHEDULE_LINES_MAX: usize = 100;

pub(super) enum Block {
    Title(Vec<Span>),
    Heading(&'static str),
    Paragraph(Vec<Span>),
    /// What a reader must know before believing the rest.
    Notice(Vec<Span>),
    List(Vec<Vec<Span>>),
    /// Its text has no control characters but newlines.
    Code {
        language: &'static str,
        text: String,
    },
    /// Only a page can hold it.
    Picture(String),
}

/// Its text has no control characters.
#[derive(Clone)]
pub(super) enum Span {
    /// Holds nothing that Markdown gives a meaning.
    Text(String),
    Code(String),
}

/// Our own words, with `code` in backticks.
pub(super) fn prose(text: &str) -> Vec<Span> {
    let pieces = text.split('`').enumerate().filter(|(_, piece)| !piece.is_empty());
    pieces
        .map(|(index, piece)| if index % 2 == 1 { code(piece) } else { Span::Text(piece.into()) })
        .collect()
}

/// Words from a schedule, a path or a backend. Unless they are harmless, they are set as code,
/// which is the one place where Markdown, links and mentions all leave text alone.
pub(super) fn untrusted(text: &str) -> Span {
    let is_harmless = |c: char| c.is_alphanumeric() || " ,.;:'()-%".contains(c);
    let starts_a_list =
        text.split(' ').next().is_some_and(|first| first.ends_with(['.', ')', '-']));
    match text.chars().all(is_harmless) && !starts_a_list && !text.contains("www.") {
        true => Span::Text(text.into()),
        false => code(text),
    }
}

pub(super) fn code(text: &str) -> Span {
    Span::Code(escape::line(text))
}

impl Block {
    pub fn code(language: &'static str, text: &str) -> Self {
        Self::Code { language, text: escape::lines(text) }
    }

    pub fn schedule(schedule: &Schedule) -> Self {
        Self::code("text", &first_lines(&schedule.to_string(), SCHEDULE_LINES_MAX, "#"))
    }

    pub fn prose(text: &str) -> Self {
        Self::Paragraph(prose(text))
    }
}

impl Span {
    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Code(text)) = self;
        text
    }
}
