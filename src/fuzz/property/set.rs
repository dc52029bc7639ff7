//! One property, and a set of them.

use std::ops::{BitAnd, BitOr, BitOrAssign, Deref, Sub};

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

/// Bit `i` stands for row `i`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Properties(pub u32);

const _: () = assert!(Property::COUNT <= u32::BITS as usize);

impl Properties {
    pub fn select(chosen: impl Fn(Property) -> bool) -> Self {
        Self(Property::all().fold(0, |bits, it| bits | u32::from(chosen(it)) << it.0))
    }

    pub fn with_role(role: Role) -> Self {
        Self::select(|property| property.role == role)
    }

    #[inline]
    pub fn contains(self, property: Property) -> bool {
        self.0 >> property.0 & 1 == 1
    }

    /// In the table's order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Property> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| Property(rest.trailing_zeros() as u8))?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl From<Property> for Properties {
    fn from(property: Property) -> Self {
        Self(1 << property.0)
    }
}

impl BitOr for Properties {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Properties {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Properties {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Properties {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
