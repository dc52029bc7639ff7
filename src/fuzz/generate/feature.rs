//! The properties of a message that coverage is counted in.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::{Facts, Flag};
use p2pfuzz_sim::profile::SelfSend;

use super::Space;
use super::sizes::{GIB, KIB, MIB};
use crate::fuzz::scenario::Message;

bitflags::bitflags! {
    /// The bits from [`FIRST_DTYPE_BIT`] on stand for the dtypes, in order.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Features: u64 {
        const UNBATCHED = 1 << 0;
        const BATCHED = 1 << 1;
        const WIDE_BATCH = 1 << 2;
        const HUGE_BATCH = 1 << 3;

        const EMPTY = 1 << 4;
        const BYTES = 1 << 5;
        const KIBIBYTES = 1 << 6;
        const MEBIBYTES = 1 << 7;
        const GIBIBYTES = 1 << 8;

        const COLD = 1 << 9;
        const WARM = 1 << 10;
        const LONG_RUN = 1 << 11;

        const TO_SELF = 1 << 12;
        const SUBGROUP = 1 << 13;
        const MISALIGNED = 1 << 14;
        const REUSED = 1 << 15;
        const SHARED = 1 << 16;
        const OVERWRITTEN = 1 << 17;
        const SPECIALS = 1 << 18;
        const STRIDED = 1 << 19;
        const TAGGED = 1 << 20;
        const SECOND_WAIT = 1 << 21;
        const DROPPED = 1 << 22;
        const RECV_FIRST = 1 << 23;
        const CROWDED = 1 << 24;
        const LATE_SENDER = 1 << 25;
        const LATE_RECEIVER = 1 << 26;

        const _ = (1 << COUNT) - 1;
    }
}

const FIRST_DTYPE_BIT: usize = 27;
pub(super) const COUNT: usize = FIRST_DTYPE_BIT + Dtype::ALL.len();
pub(super) const SMALL_BATCH_OPS: u64 = 16;
const CROWD: u64 = 3;

const NAMES: [&str; FIRST_DTYPE_BIT] = [
    "unbatched",
    "batched",
    "batch of over 16 ops",
    "batch of over 1,000 ops",
    "empty",
    "up to 1 KiB",
    "up to 1 MiB",
    "up to 1 GiB",
    "over 1 GiB",
    "first on its channel",
    "warm channel",
    "past 4,096 on its channel",
    "to self",
    "subgroup",
    "misaligned",
    "freed and reused buffer",
    "shared buffer",
    "overwritten after its wait",
    "NaNs and infinities",
    "transposed",
    "tagged",
    "second wait",
    "dropped handle",
    "receive listed first",
    "3 or more ops in flight",
    "late sender",
    "late receiver",
];

/// Classes that divide up a number: each feature, with its greatest value.
pub(super) type Scale = [(Features, u64)];

pub(super) const WIDTHS: [(Features, u64); 4] = [
    (Features::UNBATCHED, 0),
    (Features::BATCHED, SMALL_BATCH_OPS),
    (Features::WIDE_BATCH, 1000),
    (Features::HUGE_BATCH, u64::MAX),
];
pub(super) const SIZES: [(Features, u64); 5] = [
    (Features::EMPTY, 0),
    (Features::BYTES, KIB),
    (Features::KIBIBYTES, MIB),
    (Features::MEBIBYTES, GIB),
    (Features::GIBIBYTES, u64::MAX),
];
const AGES: [(Features, u64); 3] =
    [(Features::COLD, 1), (Features::WARM, 4096), (Features::LONG_RUN, u64::MAX)];

const FLAGS: [(Features, Flag); 12] = [
    (Features::TO_SELF, Flag::ToSelf),
    (Features::SUBGROUP, Flag::Subgroup),
    (Features::MISALIGNED, Flag::Misaligned),
    (Features::REUSED, Flag::Reused),
    (Features::SHARED, Flag::Shared),
    (Features::OVERWRITTEN, Flag::Overwritten),
    (Features::SPECIALS, Flag::Specials),
    (Features::STRIDED, Flag::Strided),
    (Features::TAGGED, Flag::Tagged),
    (Features::SECOND_WAIT, Flag::SecondWait),
    (Features::DROPPED, Flag::Dropped),
    (Features::RECV_FIRST, Flag::RecvFirst),
];

fn class_of(scale: &Scale, value: u64) -> Features {
    scale[scale.iter().filter(|&&(_, greatest)| greatest < value).count()].0
}

/// The values of the first class of `scale` that is among the `wanted`.
pub(super) fn wanted_range(scale: &Scale, wanted: Features) -> Option<RangeInclusive<u64>> {
    let index = scale.iter().position(|&(feature, _)| wanted.contains(feature))?;
    let least = index.checked_sub(1).map_or(0, |below| scale[below].1 + 1);
    Some(least..=scale[index].1)
}

impl Features {
    /// These take seconds on a real backend.
    pub const SLOW: Self = Self::HUGE_BATCH.union(Self::MEBIBYTES).union(Self::GIBIBYTES);

    /// Bit `r % 64` of `late_ranks` says whether rank `r` sleeps.
    pub fn of(facts: &Facts, late_ranks: u64) -> Self {
        let is_late = |rank: u32| late_ranks >> (rank % 64) & 1 == 1;
        let mut features = class_of(&WIDTHS, facts.batch_ops.into())
            | class_of(&SIZES, facts.bytes)
            | class_of(&AGES, facts.nth)
            | Self::of_dtype(facts.dtype);
        FLAGS.iter().for_each(|&(feature, flag)| features.set(feature, facts.has(flag)));
        features.set(Self::CROWDED, u64::from(facts.in_flight) >= CROWD);
        features.set(Self::LATE_SENDER, is_late(facts.src));
        features.set(Self::LATE_RECEIVER, is_late(facts.dst));
        features
    }

    pub fn nth(index: usize) -> Self {
        Self::from_bits_retain(1 << index)
    }

    fn of_dtype(dtype: Dtype) -> Self {
        Self::nth(FIRST_DTYPE_BIT + dtype as usize)
    }

    fn of_dtypes(chosen: impl Fn(Dtype) -> bool) -> Self {
        Dtype::ALL.iter().copied().filter(|&dtype| chosen(dtype)).map(Self::of_dtype).collect()
    }

    pub fn dtype(self) -> Option<Dtype> {
        Dtype::ALL.iter().copied().find(|&dtype| self.contains(Self::of_dtype(dtype)))
    }

    /// The index of each feature in it.
    pub fn indices(self) -> impl Iterator<Item = usize> {
        let rests =
            std::iter::successors(Some(self.bits()), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
    }

    pub fn name(index: usize) -> &'static str {
        NAMES.get(index).copied().unwrap_or_else(|| Dtype::ALL[index - FIRST_DTYPE_BIT].name())
    }

    /// The features that the schedules of `space` can have.
    pub fn within(space: &Space) -> Self {
        let (profile, largest) = (space.profile, Message::largest_in(space.max_memory));
        let mut features = Self::all();
        features.set(Self::TO_SELF, profile.self_send != SelfSend::Never);
        features.set(Self::STRIDED, profile.dense_views);
        features.set(Self::DROPPED, !profile.must_wait);
        features.set(Self::UNBATCHED, space.max_ranks > 1);
        for pair in SIZES.windows(2) {
            features.set(pair[1].0, largest > pair[0].1);
        }
        features
    }

    /// The features that no message can have together with this one.
    pub fn excluded_by(self, space: &Space) -> Self {
        let whole = |scale: &Scale| scale.iter().map(|&(feature, _)| feature).collect::<Self>();
        let alternatives = [whole(&WIDTHS), whole(&SIZES), whole(&AGES), Self::of_dtypes(|_| true)];
        let self_needs_batch = space.profile.self_send == SelfSend::OneBatch;
        let clashes = [
            (Self::UNBATCHED, Self::RECV_FIRST),
            (Self::UNBATCHED, if self_needs_batch { Self::TO_SELF } else { Self::empty() }),
            (Self::SPECIALS, Self::of_dtypes(|dtype| !dtype.is_float())),
            (Self::EMPTY, Self::STRIDED),
        ];
        let clashes = clashes.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        let exclusions = alternatives.into_iter().map(|set| (set, set)).chain(clashes);
        exclusions
            .filter(|(these, _)| these.contains(self))
            .map(|(_, those)| those)
            .collect::<Self>()
            - self
    }
}
