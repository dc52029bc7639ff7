//! Long schedules are unrolled loops, and copying a statement is several times faster than
//! parsing the same text again.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use crate::{Action, Name, Source, Span, Statement};

const PLACES: usize = 256;
/// Enough to tell apart two batches that open alike.
const BYTES_HASHED: usize = 48;

/// Text that was parsed in the current section, by the hash of how it starts. A collision only
/// forgets an entry.
pub(super) struct Repeats(Vec<Option<Parsed>>);

/// Some text, and what it added to the section.
#[derive(Clone)]
pub(super) struct Parsed {
    /// It ends at a newline, so the same text means the same wherever it recurs.
    pub text: Range<usize>,
    pub statements: Range<usize>,
}

impl Repeats {
    pub fn new() -> Self {
        Self(vec![None; PLACES])
    }

    pub fn clear(&mut self) {
        self.0.fill(None);
    }

    /// The entry for the statement that starts at `start`. It may hold some other text.
    pub fn entry(&mut self, text: &str, start: usize) -> &mut Option<Parsed> {
        let opening = text.as_bytes()[start..].first_chunk::<BYTES_HASHED>();
        let hash = opening.map_or(0, |opening| FixedState::default().hash_one(opening));
        &mut self.0[hash as usize % PLACES]
    }
}

impl Parsed {
    pub fn recurs_at(&self, text: &str, start: usize) -> bool {
        text.as_bytes()[start..].starts_with(&text.as_bytes()[self.text.start..=self.text.end])
    }

    /// Adds its statements to `section` again, as if read at `start` on `stream`. Gives their number, with
    /// the members of a batch and the operands of a collective.
    pub fn repeat(
        &self,
        start: usize,
        stream: Option<Name>,
        section: &mut Vec<Statement>,
    ) -> usize {
        let distance = (start - self.text.start) as u32;
        let shift = |Source { span, .. }: &mut Source| {
            *span = Span { start: span.start + distance, end: span.end + distance };
        };
        let mut count = self.statements.len();
        for index in self.statements.clone() {
            let mut statement = Statement { stream, ..section[index].clone() };
            shift(&mut statement.source);
            if let Action::Batch { members, .. } = &mut statement.action {
                members.iter_mut().for_each(|member| shift(&mut member.source));
                count += members.len();
            } else if statement.action.collective().is_some() {
                count += statement.action.refs().count();
            }
            section.push(statement);
        }
        count
    }
}
