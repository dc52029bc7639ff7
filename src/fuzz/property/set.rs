//! One property, and a set of them.

use std::ops::Deref;

use p2pfuzz_sim::fault::Flag;

use super::table::TABLE;
use super::{Role, Row};

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Property(u8);

impl Property {
    pub const COUNT: usize = TABLE.len();

    /// In the table's order.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    pub fn of(flag: Flag) -> Self {
        Self::all().find(|property| property.flag() == Some(flag)).expect("each flag has a row")
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl Deref for Property {
    type Target = Row;

    #[inline]
    fn deref(&self) -> &Row {
        &TABLE[self.index()]
    }
}

bitflags::bitflags! {
    /// Bit `i` stands for row `i`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Properties: u32 {
        const _ = !0;
    }
}

const _: () = assert!(Property::COUNT <= u32::BITS as usize);

impl Properties {
    pub fn select(chosen: impl Fn(Property) -> bool) -> Self {
        Property::all().filter(|&it| chosen(it)).map(Self::from).collect()
    }

    pub fn with_role(role: Role) -> Self {
        Self::select(|property| property.role == role)
    }

    pub fn has(self, property: Property) -> bool {
        self.contains(property.into())
    }

    /// In the table's order.
    pub fn each(self) -> impl Iterator<Item = Property> {
        set_bits(self.bits().into()).map(|index| Property(index as u8))
    }
}

impl From<Property> for Properties {
    fn from(property: Property) -> Self {
        Self::from_bits_retain(1 << property.0)
    }
}

/// The places of the ones in `bits`, the lowest first.
#[inline]
pub(crate) fn set_bits(bits: u64) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}
