//! Which parts of the language one schedule uses, and how much.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::feature::{self, Features};
use super::{Random, Space, sizes};

bitflags::bitflags! {
    /// The ways in which a message, a post or a phase can differ from the plainest one.
    #[derive(Clone, Copy, Debug)]
    pub(super) struct Quirks: u32 {
        const TO_SELF = 1 << 0;
        const SAME_CHANNEL = 1 << 1;
        const SAME_SIZE = 1 << 2;
        const EMPTY = 1 << 3;
        const SPECIALS = 1 << 4;
        const TRANSPOSED = 1 << 5;
        const TAGGED = 1 << 6;
        const LONGER_RECEIVE = 1 << 7;

        const MISALIGNED = 1 << 8;
        const REUSED = 1 << 9;
        const SHARED = 1 << 10;
        const ADJACENT = 1 << 11;
        const READ = 1 << 12;
        const OVERWRITE = 1 << 13;

        const DEFERRED_WAIT = 1 << 14;
        const SECOND_WAIT = 1 << 15;
        const DROPPED = 1 << 16;

        const BATCHED = 1 << 17;
        const SHUFFLED = 1 << 18;
        const MIXED_POSTING = 1 << 19;
        const SUBGROUP = 1 << 20;
        const COLLECTIVE = 1 << 21;
        const BARRIER = 1 << 22;
        const SYNC = 1 << 23;
        const LATE_RANK = 1 << 24;
        const ALLOCATE_LATE = 1 << 25;
    }
}

impl Quirks {
    /// These hide other defects, by ordering the ranks or by failing first.
    const RARE: Self = Self::TO_SELF
        .union(Self::EMPTY)
        .union(Self::SECOND_WAIT)
        .union(Self::DROPPED)
        .union(Self::COLLECTIVE)
        .union(Self::BARRIER)
        .union(Self::SYNC);

    fn allowed_by(profile: &Profile) -> Self {
        let mut allowed = Self::all();
        allowed.set(Self::TO_SELF, profile.self_send != SelfSend::Never);
        allowed.set(Self::TRANSPOSED, profile.dense_views);
        allowed.set(Self::LONGER_RECEIVE, profile.longer_receives);
        allowed.set(Self::DROPPED, !profile.must_wait);
        allowed.set(Self::MIXED_POSTING, !profile.posts_may_block && !profile.posts_in_order);
        allowed
    }

    fn random(random: &mut Random) -> Self {
        Self::from_bits_retain(random.random())
    }
}

const FORCED_BY: [(Features, Quirks); 15] = [
    (Features::BATCHED, Quirks::BATCHED),
    (Features::EMPTY, Quirks::EMPTY),
    (Features::TO_SELF, Quirks::TO_SELF.union(Quirks::BATCHED)),
    (Features::SUBGROUP, Quirks::SUBGROUP),
    (Features::MISALIGNED, Quirks::MISALIGNED),
    (Features::REUSED, Quirks::REUSED),
    (Features::SHARED, Quirks::SHARED.union(Quirks::SAME_SIZE).union(Quirks::SAME_CHANNEL)),
    (Features::OVERWRITTEN, Quirks::OVERWRITE),
    (Features::SPECIALS, Quirks::SPECIALS),
    (Features::STRIDED, Quirks::TRANSPOSED),
    (Features::TAGGED, Quirks::TAGGED),
    (Features::SECOND_WAIT, Quirks::SECOND_WAIT),
    (Features::DROPPED, Quirks::DROPPED),
    (Features::RECV_FIRST, Quirks::BATCHED.union(Quirks::SHUFFLED)),
    (Features::LATE_SENDER.union(Features::LATE_RECEIVER), Quirks::LATE_RANK),
];

/// The widest batch. It is prime, so that a sweep with any stride visits every width.
const WIDEST: u64 = 1103;
/// Near the golden section of [`WIDEST`], which keeps any stretch of the sweep evenly spread.
const SWEEP_STRIDE: u64 = 682;

#[derive(Clone, Debug)]
pub(super) struct Style {
    /// Each happens a quarter of the time.
    enabled: Quirks,
    /// Each happens three quarters of the time.
    frequent: Quirks,
    pub phases: u32,
    /// The most messages in an ordinary phase.
    pub phase_messages: u32,
    /// The number of ops that one rank has in the first phase, where that is to be many.
    pub wide: Option<u32>,
    /// Whether a wide phase is one batch rather than a long run of unbatched ops.
    pub wide_is_batched: bool,
    /// The dtype of all messages, or else each has its own.
    pub dtype: Option<Dtype>,
    pub bytes: RangeInclusive<u64>,
    /// Bit `r % 64` says whether rank `r` ever defers a wait.
    pub deferring_ranks: u64,
}

impl Style {
    pub fn draw(space: &Space, swept_width: Option<u32>, random: &mut Random) -> Self {
        let is_rather_wide = random.random_ratio(1, if space.costly { 128 } else { 48 });
        let wide = swept_width
            .or_else(|| is_rather_wide.then(|| sizes::log_uniform(8..=128, random) as u32));
        let mut enabled = Quirks::random(random) - (Quirks::RARE & Quirks::random(random));
        if space.costly && random.random_ratio(3, 4) {
            enabled -= Quirks::LATE_RANK;
        }
        if wide.is_some() {
            // Wide phases are few, so each should hold most kinds of message.
            enabled |= Quirks::random(random);
        }
        enabled = (enabled | Quirks::BATCHED) & Quirks::allowed_by(space.profile);
        let dice: u32 = random.random();
        let has_one_dtype = dice & 3 == 0 && wide.is_none();
        Self {
            enabled,
            frequent: enabled & Quirks::random(random),
            phases: [1, 1, 2, 3][(dice >> 2 & 3) as usize],
            phase_messages: [1, 2, 2, 3, 3, 4, 4, 10][(dice >> 4 & 7) as usize],
            wide,
            wide_is_batched: swept_width.is_some() || dice >> 7 & 3 != 0,
            dtype: has_one_dtype.then(|| draw_dtype(random)),
            bytes: sizes::draw_range(space.costly && wide.is_none(), random),
            deferring_ranks: random.random::<u64>() | random.random::<u64>(),
        }
        .kept_cheap(space)
    }

    fn kept_cheap(mut self, space: &Space) -> Self {
        if space.costly && self.wide.is_some() {
            self.bytes = 1..=16 * sizes::KIB;
        }
        self
    }

    /// Makes it likely that one message has all the `wanted` features.
    pub fn force(&mut self, wanted: Features, space: &Space, random: &mut Random) {
        if wanted.is_empty() {
            return;
        }
        for (_, quirks) in FORCED_BY.iter().filter(|(feature, _)| wanted.intersects(*feature)) {
            self.enabled |= *quirks & Quirks::allowed_by(space.profile);
            self.frequent |= *quirks;
        }
        if wanted.contains(Features::UNBATCHED) {
            self.enabled -= Quirks::BATCHED;
        }
        if wanted.contains(Features::CROWDED) {
            self.phase_messages = self.phase_messages.max(8);
            self.enabled |= Quirks::DEFERRED_WAIT;
            self.frequent |= Quirks::DEFERRED_WAIT;
        }
        self.dtype = wanted.dtype().or(self.dtype);
        self.wide = feature::wanted_range(&feature::WIDTHS, wanted)
            .filter(|widths| *widths.start() > feature::SMALL_BATCH_OPS)
            .map(|widths| random.random_range(*widths.start()..=WIDEST.min(*widths.end())) as u32);
        self.wide_is_batched = true;
        *self = self.clone().kept_cheap(space);
        if let Some(bytes) = feature::wanted_range(&feature::SIZES, wanted - Features::EMPTY) {
            self.bytes = *bytes.start()..=*bytes.end().min(&(bytes.start() * 64));
        }
    }

    /// The quirks of one message, end, post or phase.
    pub fn roll(&self, random: &mut Random) -> Quirks {
        let (a, b) = (Quirks::random(random), Quirks::random(random));
        self.enabled & ((a & b) | (self.frequent & (a | b)))
    }
}

/// The width that a campaign's `turn`-th schedule is due. A defect may sit at one exact width, so
/// widths are swept rather than drawn: briskly once, and from then on at leisure.
pub(super) fn swept_width(turn: u64, costly: bool) -> Option<u32> {
    const BRISK: u64 = 90;
    let period = if costly || turn >= BRISK * WIDEST { 8 * BRISK } else { BRISK };
    let step = (turn % period == period - 1).then_some(turn / period)?;
    Some((step % WIDEST * SWEEP_STRIDE % WIDEST) as u32 + 1)
}

pub(super) fn draw_dtype(random: &mut Random) -> Dtype {
    Dtype::ALL[random.random_range(0..Dtype::ALL.len() as u32) as usize]
}
