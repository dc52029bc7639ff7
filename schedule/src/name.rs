//! Names of buffers, handles, groups, labels and files.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Origin, ProfileName};

/// A word of a schedule: either text kept in its [`Names`], or a bare number, which lets a
/// generator make up names without making strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(NonZeroU32);

impl Name {
    /// Marks an operand of a collective. No schedule has enough names to get this far.
    pub(crate) const OPERAND: Self = Self::numbered((1 << 31) - 2);
    /// Marks the splits of an all-to-all.
    pub(crate) const SPLITS: Self = Self::numbered((1 << 31) - 3);

    /// The made-up name with this number. Keep numbers small: tables are indexed by them.
    pub const fn numbered(number: u32) -> Self {
        Self::from_index(number << 1 | 1)
    }

    /// The number of a made-up name.
    pub const fn number(self) -> Option<u32> {
        if self.index() & 1 == 1 { Some(self.index() as u32 >> 1) } else { None }
    }

    /// A small number that no other name of the schedule has.
    pub const fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    const fn from_index(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }
}

/// The texts of a schedule's names, and the profiles of its groups.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Arc<str>>,
    /// Seeded at random, so that no file can be made of names that collide.
    by_text: HashMap<Arc<str>, Name>,
    /// By a group's name: its `on PROFILE`.
    pub(crate) group_profiles: HashMap<Name, ProfileName>,
    /// By the name of an origin's file: the lines that called that origin.
    callers: HashMap<Name, Arc<[Origin]>>,
    by_callers: HashMap<(Name, Arc<[Origin]>), Name>,
}

impl Names {
    /// The name with this text.
    #[inline]
    pub fn intern(&mut self, text: &str) -> Name {
        self.by_text.get(text).copied().unwrap_or_else(|| self.add(text))
    }

    /// The name of `file` in an [`Origin`] that was called from `callers`, the nearest first. The
    /// same line has another origin for each way that it was reached.
    pub fn intern_called_from(&mut self, file: &str, callers: &[Origin]) -> Name {
        let plain = self.intern(file);
        if callers.is_empty() {
            return plain;
        }
        let key = (plain, Arc::from(callers));
        if let Some(&known) = self.by_callers.get(&key) {
            return known;
        }
        let name = self.push(self.texts[plain.index() >> 1].clone());
        self.callers.insert(name, key.1.clone());
        self.by_callers.insert(key, name);
        name
    }

    /// The lines that called an [`Origin`] with this `file`, the nearest first.
    pub fn callers(&self, file: Name) -> &[Origin] {
        self.callers.get(&file).map_or(&[], |callers| callers)
    }

    fn add(&mut self, text: &str) -> Name {
        let text: Arc<str> = text.into();
        let name = self.push(text.clone());
        self.by_text.insert(text, name);
        name
    }

    fn push(&mut self, text: Arc<str>) -> Name {
        self.texts.push(text);
        Name::from_index((self.texts.len() as u32 - 1) << 1)
    }

    /// The text of a buffer's name.
    pub fn buffer(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "b")
    }

    /// The text of a handle's name.
    pub fn handle(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "h")
    }

    /// The text of a group's name.
    pub fn group(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "g")
    }

    /// The text of a label.
    pub fn label(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "m")
    }

    /// The path of a file.
    pub fn file(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "file")
    }

    fn text(&self, name: Name, prefix: &str) -> Cow<'_, str> {
        let Some(number) = name.number() else {
            return Cow::Borrowed(&self.texts[name.index() >> 1]);
        };
        let mut text = format!("{prefix}{number}");
        while self.by_text.contains_key(text.as_str()) {
            text.push('_');
        }
        Cow::Owned(text)
    }
}
