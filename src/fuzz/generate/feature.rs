//! What coverage is counted in: a message's properties, the ranges that its numbers fall in and its
//! dtype; a collective's kind and its reduction.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::{CollectiveKind, Dtype, Reduction};
use p2pfuzz_sim::fault::{Flag, Quantity};
use p2pfuzz_sim::profile::SelfSend;

use super::Space;
use super::call::Calls;
use super::sizes::{GIB, KIB, MIB};
use crate::fuzz::bounds::Bounds;
use crate::fuzz::property::{Described, Layout, Properties, Property, set_bits};
use crate::fuzz::scenario::Call;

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
    ("warm channel", Quantity::Nth, 2..=1000),
    ("past 1,000 on its channel", Quantity::Nth, 1001..=u64::MAX),
    ("3 or more ops in flight", Quantity::InFlight, 3..=u64::MAX),
];

const FIRST_RANGE: usize = Property::COUNT;
const FIRST_DTYPE: usize = FIRST_RANGE + RANGES.len();
const FIRST_KIND: usize = FIRST_DTYPE + Dtype::BASIC.len();
const FIRST_REDUCTION: usize = FIRST_KIND + Call::KINDS.len();
pub(super) const COUNT: usize = FIRST_REDUCTION + Reduction::ALL.len();

/// What the bit at some index stands for.
#[derive(Clone)]
enum Feature {
    Property(Property),
    Range(Quantity, RangeInclusive<u64>),
    Dtype(Dtype),
    Kind(CollectiveKind),
    Reduction(Reduction),
}

fn feature(index: usize) -> (&'static str, Feature) {
    if let Some(property) = Property::all().nth(index) {
        (property.name, Feature::Property(property))
    } else if let Some((name, quantity, range)) = RANGES.get(index - FIRST_RANGE) {
        (name, Feature::Range(*quantity, range.clone()))
    } else if let Some(&dtype) = Dtype::BASIC.get(index - FIRST_DTYPE) {
        (dtype.name(), Feature::Dtype(dtype))
    } else if let Some(&kind) = Call::KINDS.get(index - FIRST_KIND) {
        (kind.name(), Feature::Kind(kind))
    } else {
        let reduction = Reduction::ALL[index - FIRST_REDUCTION];
        (reduction.name(), Feature::Reduction(reduction))
    }
}

bitflags::bitflags! {
    /// A set of features.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Features: u64 {
        const _ = !0;
    }
}

const _: () = assert!(COUNT <= u64::BITS as usize);

impl Features {
    pub fn of(message: &Described) -> Self {
        let mut bits = u64::from(message.properties().bits());
        for (index, (_, quantity, range)) in RANGES.iter().enumerate() {
            let is_within = range.contains(&message.facts.quantity(*quantity));
            bits |= u64::from(is_within) << (FIRST_RANGE + index);
        }
        let dtype = Dtype::BASIC.iter().position(|&dtype| dtype == message.facts.dtype);
        Self::from_bits_retain(bits)
            | dtype.map_or(Self::empty(), |index| Self::nth(FIRST_DTYPE + index))
    }

    pub(super) fn nth(index: usize) -> Self {
        Self::from_bits_retain(1 << index)
    }

    pub(super) fn of_call(call: Call) -> Self {
        let kind = Call::KINDS.iter().position(|&kind| kind == call.kind);
        let reduction =
            Reduction::ALL.iter().position(|&it| it == call.reduction && call.kind.reduces());
        let indices = [kind.map(|it| FIRST_KIND + it), reduction.map(|it| FIRST_REDUCTION + it)];
        indices.into_iter().flatten().map(Self::nth).collect()
    }

    pub(super) fn name(index: usize) -> &'static str {
        feature(index).0
    }

    fn select(chosen: impl Fn(Feature) -> bool) -> Self {
        (0..COUNT).filter(|&index| chosen(feature(index).1)).map(Self::nth).collect()
    }

    /// What the generator can aim for when channels have had `age` messages. Slow messages and
    /// batches are left out unless `slow_too`.
    pub fn attainable(age: u64, has_subgroups: bool, slow_too: bool) -> Self {
        Self::select(|feature| match feature {
            Feature::Property(it) => has_subgroups || !it.layout.contains(Layout::SUBGROUP),
            Feature::Range(Quantity::Nth, range) => range.contains(&(age + 1)),
            Feature::Range(Quantity::Bytes, range) if *range.start() > GIB => false,
            Feature::Range(Quantity::Bytes, range) => slow_too || *range.end() <= MIB,
            Feature::Range(Quantity::BatchOps, range) => slow_too || *range.end() <= 1000,
            Feature::Range(..) | Feature::Dtype(_) => true,
            Feature::Kind(_) | Feature::Reduction(_) => false,
        })
    }

    /// The features that the schedules of `space` can have.
    pub(super) fn within(space: &Space) -> Self {
        let (bounds, calls) = (Bounds::new(space.budget, space.max_memory), Calls::of(space));
        Self::select(|feature| match feature {
            Feature::Property(property) => (property.allowed)(space),
            Feature::Range(Quantity::Bytes, range) => *range.start() <= bounds.bytes,
            Feature::Range(Quantity::BatchOps, range) => *range.start() <= bounds.messages,
            Feature::Range(..) | Feature::Dtype(_) => true,
            Feature::Kind(kind) => calls.kinds.contains(&kind),
            Feature::Reduction(it) => calls.reductions.iter().any(|listed| listed.0 == it),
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
        Properties::from_bits_retain((self.bits() & ((1 << FIRST_RANGE) - 1)) as u32)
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

    /// The index of each feature in it.
    pub(super) fn indices(self) -> impl Iterator<Item = usize> {
        set_bits(self.bits())
    }
}

/// Whether the two make no pair: nothing has both, or one is too slow to be tried with every other.
fn excludes(one: &Feature, other: &Feature, space: &Space) -> bool {
    let flag = |feature: &Feature| match feature {
        Feature::Property(property) => property.flag(),
        _ => None,
    };
    match (one, flag(one), other) {
        (Feature::Kind(kind), _, Feature::Reduction(_)) => !kind.reduces(),
        (Feature::Reduction(_), _, Feature::Kind(_)) => false,
        (Feature::Kind(_) | Feature::Reduction(_), ..) => true,
        (Feature::Range(_, range), ..) if *range.start() > GIB => true,
        (Feature::Dtype(_), _, Feature::Dtype(_)) => true,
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
