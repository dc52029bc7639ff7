//! What coverage is counted in: a message's properties, the ranges that its numbers fall in, its
//! dtype, and the load of its schedule.

use std::ops::{BitAnd, BitOr, BitOrAssign, RangeInclusive, Sub};

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::{Flag, Quantity};
use p2pfuzz_sim::profile::SelfSend;

use super::sizes::{GIB, KIB, MIB};
use super::{Space, load};
use crate::fuzz::property::{Described, Layout, Properties, Property};
use crate::fuzz::scenario::Message;

/// The ranges of one quantity don't overlap.
const RANGES: [(&str, Quantity, RangeInclusive<u64>); 11] = [
    ("batch of over 16 ops", Quantity::BatchOps, 17..=1000),
    ("batch of over 1,000 ops", Quantity::BatchOps, 1001..=u64::MAX),
    ("empty", Quantity::Bytes, 0..=0),
    ("up to 1 KiB", Quantity::Bytes, 1..=KIB),
    ("up to 1 MiB", Quantity::Bytes, KIB + 1..=MIB),
    ("up to 1 GiB", Quantity::Bytes, MIB + 1..=GIB),
    ("over 1 GiB", Quantity::Bytes, GIB + 1..=u64::MAX),
    ("first on its channel", Quantity::Nth, 1..=1),
    ("warm channel", Quantity::Nth, 2..=4096),
    ("past 4,096 on its channel", Quantity::Nth, 4097..=u64::MAX),
    ("3 or more ops in flight", Quantity::InFlight, 3..=u64::MAX),
];

const FIRST_RANGE: usize = Property::COUNT;
const FIRST_DTYPE: usize = FIRST_RANGE + RANGES.len();
const FIRST_LOAD: usize = FIRST_DTYPE + Dtype::BASIC.len();
pub(super) const COUNT: usize = FIRST_LOAD + load::FEATURES.len();

/// What the bit at some index stands for.
#[derive(Clone)]
enum Feature {
    Property(Property),
    Range(Quantity, RangeInclusive<u64>),
    Dtype(Dtype),
    /// With the memory that it takes.
    Load(u64),
}

fn feature(index: usize) -> (&'static str, Feature) {
    if let Some(property) = Property::all().nth(index) {
        (property.name, Feature::Property(property))
    } else if let Some((name, quantity, range)) = RANGES.get(index - FIRST_RANGE) {
        (name, Feature::Range(*quantity, range.clone()))
    } else if let Some(&dtype) = Dtype::BASIC.get(index - FIRST_DTYPE) {
        (dtype.name(), Feature::Dtype(dtype))
    } else {
        let (name, memory) = load::FEATURES[index - FIRST_LOAD];
        (name, Feature::Load(memory))
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features(u64);

const _: () = assert!(COUNT < u64::BITS as usize);

impl Features {
    pub const NONE: Self = Self(0);

    pub fn of(message: &Described) -> Self {
        let mut bits = u64::from(message.properties().0);
        for (index, (_, quantity, range)) in RANGES.iter().enumerate() {
            let is_within = range.contains(&message.facts.quantity(*quantity));
            bits |= u64::from(is_within) << (FIRST_RANGE + index);
        }
        let dtype = Dtype::BASIC.iter().position(|&dtype| dtype == message.facts.dtype);
        Self(bits) | dtype.map_or(Self::NONE, |index| Self::nth(FIRST_DTYPE + index))
    }

    pub(super) fn nth(index: usize) -> Self {
        Self(1 << index)
    }

    pub(super) fn load(index: usize) -> Self {
        Self::nth(FIRST_LOAD + index)
    }

    pub(super) fn name(index: usize) -> &'static str {
        feature(index).0
    }

    fn select(chosen: impl Fn(Feature) -> bool) -> Self {
        Self((0..COUNT).fold(0, |bits, index| bits | u64::from(chosen(feature(index).1)) << index))
    }

    /// What the generator can aim for when channels have had `age` messages. Slow messages and
    /// batches are left out unless `slow_too`.
    pub fn attainable(age: u64, has_subgroups: bool, slow_too: bool, space: &Space) -> Self {
        Self::select(|feature| match feature {
            Feature::Property(it) => has_subgroups || !it.layout.contains(Layout::SUBGROUP),
            Feature::Range(Quantity::Nth, range) => range.contains(&(age + 1)),
            Feature::Range(Quantity::Bytes, range) if *range.start() > GIB => !space.costly,
            Feature::Range(Quantity::Bytes, range) => slow_too || *range.end() <= MIB,
            Feature::Range(Quantity::BatchOps, range) => slow_too || *range.end() <= 1000,
            Feature::Range(..) | Feature::Dtype(_) => true,
            Feature::Load(_) => false,
        })
    }

    /// The features that the schedules of `space` can have.
    pub(super) fn within(space: &Space) -> Self {
        Self::select(|feature| match feature {
            Feature::Property(property) => (property.allowed)(space),
            Feature::Range(Quantity::Bytes, range) => {
                *range.start() <= Message::largest_in(space.max_memory)
            }
            Feature::Range(..) | Feature::Dtype(_) => true,
            Feature::Load(memory) => memory <= space.max_memory,
        })
    }

    /// The features that aren't counted in a pair with the one at `index`.
    pub(super) fn excluded_by(index: usize, space: &Space) -> Self {
        let own = feature(index).1;
        let excluded =
            Self::select(|other| excludes(&own, &other, space) || excludes(&other, &own, space));
        excluded - Self::nth(index)
    }

    pub(super) fn properties(self) -> Properties {
        Properties((self.0 & ((1 << FIRST_RANGE) - 1)) as u32)
    }

    /// The first of its ranges of `quantity`.
    pub(super) fn range_of(self, quantity: Quantity) -> Option<RangeInclusive<u64>> {
        self.indices().find_map(|index| match feature(index).1 {
            Feature::Range(own, range) if own == quantity => Some(range),
            _ => None,
        })
    }

    pub(super) fn dtype(self) -> Option<Dtype> {
        self.indices().find_map(|index| match feature(index).1 {
            Feature::Dtype(dtype) => Some(dtype),
            _ => None,
        })
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self & other == other
    }

    /// The index of each feature in it.
    pub(super) fn indices(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

/// Whether no one message has both. A load is a schedule's, and is paired with nothing.
fn excludes(one: &Feature, other: &Feature, space: &Space) -> bool {
    let flag = |feature: &Feature| match feature {
        Feature::Property(property) => property.flag(),
        _ => None,
    };
    match (one, flag(one), other) {
        (Feature::Load(_), ..) | (Feature::Dtype(_), _, Feature::Dtype(_)) => true,
        (Feature::Range(one, _), _, Feature::Range(other, _)) => one == other,
        (_, Some(Flag::Single), Feature::Range(quantity, _)) => *quantity == Quantity::BatchOps,
        (_, Some(Flag::Single), Feature::Property(property)) => {
            let self_needs_batch = space.profile.self_send == SelfSend::OneBatch;
            property.layout.contains(Layout::BATCHED)
                || (property.layout.contains(Layout::TO_SELF) && self_needs_batch)
        }
        (_, Some(Flag::Specials), Feature::Dtype(dtype)) => !dtype.is_float(),
        (_, Some(Flag::Strided), Feature::Range(_, range)) => *range.end() == 0,
        _ => false,
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Features {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Features {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Features {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
