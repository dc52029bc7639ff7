//! The lines of the user's own program that statements came from.

use std::borrow::Cow;
use std::iter::successors;
use std::num::NonZeroU32;
use std::ops::Index;

use foldhash::HashMap;

use crate::{Name, Names};

/// An entry of a schedule's [`Origins`]. Two are equal if their whole call stacks are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OriginId(NonZeroU32);

/// One `FILE:LINE` of a statement's `@ FILE:LINE < FILE:LINE ...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    file: Name,
    /// The line in its file.
    pub line: u32,
    /// The line that called it.
    pub caller: Option<OriginId>,
}

/// Each origin once, since a loop gives thousands of statements the same few.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    files: Names,
    origins: Vec<Origin>,
    ids: HashMap<Origin, OriginId>,
}

impl Origins {
    /// The origin with this file, line and caller.
    pub fn intern(&mut self, file: &str, line: u32, caller: Option<OriginId>) -> OriginId {
        let origin = Origin { file: self.files.intern(file), line, caller };
        *self.ids.entry(origin).or_insert_with(|| {
            self.origins.push(origin);
            OriginId(NonZeroU32::MIN.saturating_add(self.origins.len() as u32 - 1))
        })
    }

    /// The path of the file of `origin`.
    pub fn file(&self, origin: OriginId) -> Cow<'_, str> {
        self.files.label(self[origin].file)
    }

    /// As in `stage.py:41`.
    pub fn place(&self, origin: OriginId) -> String {
        format!("{}:{}", self.file(origin), self[origin].line)
    }

    /// The lines that called `origin`, the nearest first.
    pub fn callers(&self, origin: OriginId) -> impl Iterator<Item = OriginId> {
        successors(self[origin].caller, |&caller| self[caller].caller)
    }
}

impl Index<OriginId> for Origins {
    type Output = Origin;

    fn index(&self, id: OriginId) -> &Origin {
        &self.origins[id.0.get() as usize - 1]
    }
}
