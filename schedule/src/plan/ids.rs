//! Typed indices into a plan's tables.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::Index;

use serde::{Deserialize, Serialize};

use super::{CollectiveCall, Event, Fill, Layout, Op, Operand, Plan, Post, Read, Slot, Step};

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
    CollectiveId => collectives: CollectiveCall,
    OperandId => operands: Operand,
    EventId => events: Event,
}

/// An index into [`Plan::layouts`]. Every op has room for one, so it is kept small as an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LayoutId(NonZeroU32);

impl LayoutId {
    /// For indexing a table that runs parallel to the plan's.
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl From<u32> for LayoutId {
    fn from(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }
}

impl Index<LayoutId> for Plan {
    type Output = Layout;

    fn index(&self, id: LayoutId) -> &Layout {
        &self.layouts[id.index()]
    }
}

/// One of a rank's queues of work. Each runs its own steps in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u16);

impl StreamId {
    /// The device's first stream.
    pub const DEFAULT: Self = Self(0);
    /// The host itself. It queues the other streams' steps, so they all come after its earlier ones.
    pub const HOST: Self = Self(1);

    /// The first stream that the schedule names itself.
    pub const FIRST_NAMED: Self = Self(2);

    /// For indexing a table of a rank's streams.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Consecutive ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids<Id> {
    start: u32,
    end: u32,
    id: PhantomData<Id>,
}

impl<Id: From<u32>> Ids<Id> {
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32, id: PhantomData }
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
