//! Typed indices into a plan's tables.

use std::marker::PhantomData;
use std::ops::Index;

use serde::{Deserialize, Serialize};

use super::call::Attributes;
use super::{Fill, Layout, Op, Plan, Post, Read, Slot, Step};

macro_rules! ids {
    ($($id:ident => $table:ident: $entry:ty,)*) => {$(
        #[doc = concat!("An index into [`Plan::", stringify!($table), "`].")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $id(pub u32);

        impl $id {
            /// For indexing a table that runs parallel to the plan's.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<u32> for $id {
            #[inline]
            fn from(index: u32) -> Self {
                Self(index)
            }
        }

        impl Index<$id> for Plan {
            type Output = $entry;

            #[inline]
            fn index(&self, id: $id) -> &$entry {
                &self.$table[id.index()]
            }
        }
    )*};
}

ids! {
    StepId => steps: Step,
    SlotId => slots: Slot,
    PostId => posts: Post,
    OpId => ops: Op,
    FillId => fills: Fill,
    ReadId => reads: Read,
    LayoutId => layouts: Layout,
}

/// Consecutive ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids<Id> {
    start: u32,
    end: u32,
    /// Only set for the ops of a post.
    pub(super) attributes: Attributes,
    id: PhantomData<Id>,
}

impl<Id: From<u32>> Ids<Id> {
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
            attributes: Attributes::default(),
            id: PhantomData,
        }
    }

    /// The first id, unless there are none.
    pub fn start(self) -> Id {
        self.start.into()
    }

    /// One past the last id.
    pub fn end(self) -> Id {
        self.end.into()
    }

    /// How many there are.
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// For slicing the table.
    pub fn indices(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Each id in turn.
    pub fn iter(self) -> IdIter<Id> {
        IdIter(self.start..self.end, PhantomData)
    }
}

impl<Id: From<u32>> IntoIterator for Ids<Id> {
    type Item = Id;
    type IntoIter = IdIter<Id>;

    fn into_iter(self) -> IdIter<Id> {
        self.iter()
    }
}

/// Iterates over [`Ids`].
#[derive(Clone, Debug)]
pub struct IdIter<Id>(std::ops::Range<u32>, PhantomData<Id>);

impl<Id: From<u32>> Iterator for IdIter<Id> {
    type Item = Id;

    fn next(&mut self) -> Option<Id> {
        self.0.next().map(Id::from)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<Id: From<u32>> DoubleEndedIterator for IdIter<Id> {
    fn next_back(&mut self) -> Option<Id> {
        self.0.next_back().map(Id::from)
    }
}

impl<Id: From<u32>> ExactSizeIterator for IdIter<Id> {}
