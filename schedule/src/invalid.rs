//! Why an input is not a schedule.

use std::fmt;

use crate::{Span, printable};

/// What is wrong with a schedule or its text, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(Box<Details>);

// Boxed, so that a `Result` in the parser's inner loop stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    help: Option<String>,
    span: Option<Span>,
    line: Option<usize>,
}

impl Invalid {
    /// An error that has no place yet. Its message may quote users' text, and is made [`printable`].
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        let message = printable(&message.into()).into_owned();
        Self(Box::new(Details { message, help: None, span: None, line: None }))
    }

    /// Adds advice on how to mend it.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(printable(&help.into()).into_owned());
        self
    }

    /// Places it, unless it already has a more exact place.
    #[must_use]
    pub fn at(mut self, span: Span) -> Self {
        if self.0.span.is_none() && span != Span::NONE {
            self.0.span = Some(span);
        }
        self
    }

    /// Works out the line number, given the text that the span points into.
    #[must_use]
    pub fn within(mut self, text: &str) -> Self {
        let newlines_before = |span: Span| {
            text.bytes().take(span.start as usize).filter(|&byte| byte == b'\n').count()
        };
        self.0.line = self.0.span.map(|span| newlines_before(span) + 1);
        self
    }

    /// The cause, in one sentence.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How to mend it.
    pub fn advice(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The text at fault.
    pub fn span(&self) -> Option<Span> {
        self.0.span
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line() {
            write!(f, "line {line}: ")?;
        }
        f.write_str(self.message())?;
        self.advice().map_or(Ok(()), |help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Invalid {}
