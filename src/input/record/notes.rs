//! What a program did that its schedule can't say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use p2pfuzz_schedule::{OriginId, Origins, Rank, printable};
use serde::Serialize;

use crate::words;

pub(super) const ON_GLOO: &str =
    "this group asks for Gloo, so it follows Gloo's rules whichever profile is checked";
pub(super) const WAITED_ONE_BY_ONE: &str = "this batch's handles are waited one by one, with work \
    in between; NCCL and XCCL give one handle for a batch, and so does the schedule";
pub(super) const TWO_DTYPES: &str = "this op shares memory with one of another dtype that is in \
    flight; it is also listed as a read or write of that one's buffer";

/// By how a note starts. Those in quotes are written by the recorder's session.py.
const EFFECTS: [(&str, Effect); 6] = [
    (ON_GLOO, Effect::Harmless),
    (WAITED_ONE_BY_ONE, Effect::Harmless),
    (TWO_DTYPES, Effect::Harmless),
    ("the write before this wait", Effect::Harmless),
    ("user streams", Effect::Unordered),
    ("several threads", Effect::Unordered),
];

/// What a note means for the verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing.
    Harmless,
    /// The schedule may lack a problem that the program has.
    LeftOut,
    /// That too, and its line is listed in an order that the program doesn't keep to. So the
    /// schedule may also have a wait cycle that the program lacks.
    Unordered,
}

impl Effect {
    /// Traces and stored files hold only a note's text, so its effect follows from that.
    pub fn of(message: &str) -> Self {
        let known = EFFECTS.iter().find(|(start, _)| message.starts_with(start));
        known.map_or(Self::LeftOut, |&(_, effect)| effect)
    }
}

/// Something that the program did and a schedule can't hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    /// What it is, and what the schedule has in its place.
    pub message: String,
    /// The user's `FILE:LINE`.
    pub at: Option<String>,
    /// The ranks that did it, ascending.
    pub ranks: Vec<Rank>,
}

/// Gathers notes, each once for all ranks.
#[derive(Debug, Default)]
pub(super) struct Notes(BTreeMap<(Option<FileAndLine>, String), BTreeSet<Rank>>);

type FileAndLine = (String, u32);

impl Notes {
    pub fn add(&mut self, rank: Rank, origin: Option<OriginId>, origins: &Origins, message: &str) {
        let at = origin.map(|origin| (origins.file(origin).into_owned(), origins[origin].line));
        self.0.entry((at, printable(message).into())).or_default().insert(rank);
    }

    pub fn merge(&mut self, other: Self) {
        for (note, ranks) in other.0 {
            self.0.entry(note).or_default().extend(ranks);
        }
    }

    pub fn into_list(self) -> Vec<Note> {
        let notes = self.0.into_iter().map(|((at, message), ranks)| Note {
            message,
            at: at.map(|(file, line)| format!("{}:{line}", printable(&file))),
            ranks: ranks.into_iter().collect(),
        });
        notes.collect()
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(at) = &self.at {
            write!(f, "{at}, ")?;
        }
        write!(f, "{}: {}", words::ranks(&self.ranks), self.message)
    }
}

/// The user's `FILE:LINE`.
pub(crate) fn place(origin: OriginId, origins: &Origins) -> String {
    printable(&origins.place(origin)).into()
}

/// The `FILE:LINE` of each caller of `origin`, the nearest first.
pub(crate) fn callers(origin: OriginId, origins: &Origins) -> Vec<String> {
    origins.callers(origin).map(|caller| place(caller, origins)).collect()
}

/// As in "a.py:3 < b.py:40".
pub(crate) fn stack(at: &str, callers: &[String]) -> String {
    callers.iter().fold(at.into(), |stack, caller| format!("{stack} < {caller}"))
}
