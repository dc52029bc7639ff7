//! Names of buffers, handles, groups, labels, streams and events.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

/// A word of a schedule: either text kept in its [`Names`], or a bare number, which lets a
/// generator make up names without making strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(NonZeroU32);

impl Name {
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

/// The texts of a schedule's names.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Arc<str>>,
    /// Seeded at random, so that no file can be made of names that collide.
    by_text: HashMap<Arc<str>, Name>,
}

impl Names {
    /// The name with this text.
    #[inline]
    pub fn intern(&mut self, text: &str) -> Name {
        self.by_text.get(text).copied().unwrap_or_else(|| self.add(text))
    }

    fn add(&mut self, text: &str) -> Name {
        let (name, text) = (Name::from_index((self.texts.len() as u32) << 1), Arc::from(text));
        self.texts.push(Arc::clone(&text));
        self.by_text.insert(text, name);
        name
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

    /// The text of a stream's name.
    pub fn stream(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "s")
    }

    /// The text of an event's name.
    pub fn event(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "e")
    }

    /// The text of a label.
    pub fn label(&self, name: Name) -> Cow<'_, str> {
        self.text(name, "m")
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
