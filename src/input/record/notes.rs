//! What a program did that its schedule can't say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use p2pfuzz_schedule::{Names, Origin, Rank, printable};
use serde::Serialize;

/// The most ranks that a note's text lists.
const LISTED_RANKS: usize = 8;

/// Something that the program did and a schedule can't hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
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
    pub fn add(&mut self, rank: Rank, origin: Option<Origin>, names: &Names, message: &str) {
        let at = origin.map(|origin| (names.file(origin.file).into_owned(), origin.line));
        self.0.entry((at, printable(message).into())).or_default().insert(rank);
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
        write!(f, "{}: {}", ranks_in_words(&self.ranks), self.message)
    }
}

/// As in "ranks 0, 1 and 3".
pub(super) fn ranks_in_words(ranks: &[Rank]) -> String {
    let mut words: Vec<_> = ranks.iter().take(LISTED_RANKS).map(Rank::to_string).collect();
    if ranks.len() > LISTED_RANKS {
        words.push(format!("{} more", ranks.len() - LISTED_RANKS));
    }
    match words.split_last() {
        None => "no rank".into(),
        Some((only, [])) => format!("rank {only}"),
        Some((last, others)) => format!("ranks {} and {last}", others.join(", ")),
    }
}

/// The user's `FILE:LINE`.
pub(super) fn place(origin: Origin, names: &Names) -> String {
    format!("{}:{}", printable(&names.file(origin.file)), origin.line)
}
