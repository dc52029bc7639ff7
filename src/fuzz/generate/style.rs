//! Which parts of the language one schedule uses, and how much.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::{Flag, Quantity};
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::feature::Features;
use super::{Random, Space, sizes};
use crate::fuzz::property::{Frequency, Layout, Properties, Property, Scope};
use crate::fuzz::scenario::{BUSY_BYTES, DIRECTIONS};

/// These hide other defects, by ordering the ranks or by failing first.
const RARE_LAYOUT: Layout = Layout::TO_SELF
    .union(Layout::EMPTY)
    .union(Layout::NEVER_WAITED)
    .union(Layout::COLLECTIVE)
    .union(Layout::BARRIER)
    .union(Layout::SYNC);
/// On a real backend, the most bytes in a message of a wide phase.
const WIDE_BYTES: u64 = 16 * sizes::KIB;

/// The ways in which a phase, a message, a post or an end differs from the simplest one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choices {
    pub layout: Layout,
    pub properties: Properties,
}

impl Choices {
    #[inline]
    fn from_bits(bits: u64) -> Self {
        let layout = Layout::from_bits_retain((bits >> 32) as u32);
        Self { layout, properties: Properties(bits as u32) }
    }

    #[inline]
    fn bits(self) -> u64 {
        u64::from(self.layout.bits()) << 32 | u64::from(self.properties.0)
    }
}

/// What a space allows, sorted for the generator once.
#[derive(Debug)]
pub(super) struct Options {
    allowed: Choices,
    rare: Choices,
    slow: Properties,
    pub of_phases: Properties,
    pub of_messages: Properties,
    pub of_posts: Properties,
    /// Of sends, then of receives.
    pub of_ends: [Properties; 2],
    pub may_be_busy: bool,
}

impl Options {
    pub fn of(space: &Space) -> Self {
        let profile = space.profile;
        let mut layout = Layout::all();
        layout.set(Layout::TO_SELF, profile.self_send != SelfSend::Never);
        layout.set(Layout::NEVER_WAITED, !profile.must_wait);
        layout.set(Layout::MIXED_POSTING, !profile.posts_may_block && !profile.posts_in_order);
        let properties = Properties::select(|it| (it.allowed)(space));
        let with_frequency = |frequency| Properties::select(|it| it.frequency == frequency);
        let with_scope = |scope| Properties::select(|it| it.scope == scope);
        Self {
            allowed: Choices { layout, properties },
            rare: Choices { layout: RARE_LAYOUT, properties: with_frequency(Frequency::Rare) },
            slow: with_frequency(Frequency::Slow),
            of_phases: with_scope(Scope::Phase),
            of_messages: with_scope(Scope::Message),
            of_posts: with_scope(Scope::Post),
            of_ends: DIRECTIONS.map(|end| {
                with_scope(Scope::End) & Properties::select(|it| it.ends.contains(&end))
            }),
            may_be_busy: properties.contains(Property::of(Flag::Busy)),
        }
    }

    /// The space's memory, less what busy work may take.
    pub fn memory_for_messages(&self, space: &Space) -> u64 {
        let busy_ranks = if self.may_be_busy { space.max_ranks } else { 0 };
        space.max_memory - u64::from(busy_ranks) * BUSY_BYTES
    }
}

/// A phase in which one rank has many ops.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wide {
    pub ops: u32,
    pub posting: Posting,
    pub routes: Routes,
    /// Whether no post is waited for until all are posted.
    pub holds_waits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Posting {
    OneBatch,
    Singles,
    /// Each op in a batch of its own.
    BatchEach,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Routes {
    /// Between one rank and any other.
    Hub,
    OneChannel,
    /// Back and forth between two ranks.
    BothWays,
}

#[derive(Clone, Debug)]
pub(super) struct Style {
    /// Each is chosen a quarter of the time.
    pub enabled: Choices,
    /// Those of them that are chosen three quarters of the time.
    pub frequent: Choices,
    pub phases: u32,
    /// The most messages in an ordinary phase.
    pub phase_messages: u32,
    /// How many times that a phase on the launch's favoured channel has.
    pub focus_stretch: u32,
    /// The first phase, where that is wide.
    pub wide: Option<Wide>,
    /// The dtype of all messages, or else each has its own.
    pub dtype: Option<Dtype>,
    pub bytes: RangeInclusive<u64>,
    pub sleep_millis: u32,
    /// Bit `r % 64` says whether rank `r` ever defers a wait.
    pub deferring_ranks: u64,
}

impl Style {
    pub fn draw(space: &Space, options: &Options, wide: Option<Wide>, random: &mut Random) -> Self {
        let mut bits = random.random::<u64>() & !(options.rare.bits() & random.random::<u64>());
        if wide.is_some() {
            // Wide phases are few, so each should hold most kinds of message.
            bits |= random.random::<u64>() & !options.rare.bits();
        }
        let mut enabled = Choices::from_bits(bits & options.allowed.bits());
        enabled.layout |= Layout::BATCHED;
        if space.costly && random.random_ratio(7, 8) {
            enabled.properties = enabled.properties - options.slow;
        }
        let picks: u32 = random.random();
        let has_one_dtype = picks & 3 == 0 && wide.is_none();
        let mut style = Self {
            enabled,
            frequent: Choices::from_bits(random.random()),
            phases: [1, 1, 2, 3][(picks >> 2 & 3) as usize],
            phase_messages: [1, 2, 2, 3, 3, 4, 4, 10][(picks >> 4 & 7) as usize],
            focus_stretch: 1,
            wide: None,
            dtype: has_one_dtype.then(|| draw_dtype(random)),
            bytes: sizes::draw_range(space.costly, random),
            sleep_millis: 1 + (picks >> 7 & 3),
            deferring_ranks: random.random::<u64>() | random.random::<u64>(),
        };
        style.widen(wide, space);
        style
    }

    fn widen(&mut self, wide: Option<Wide>, space: &Space) {
        self.wide = wide;
        if space.costly && wide.is_some() {
            self.bytes = 1..=WIDE_BYTES;
        }
    }

    /// Makes it likely that one message has all the `wanted` features.
    pub fn aim_for(
        &mut self,
        wanted: Features,
        space: &Space,
        options: &Options,
        random: &mut Random,
    ) {
        let mut forced = Choices { layout: Layout::empty(), properties: wanted.properties() };
        forced.properties.iter().for_each(|property| forced.layout |= property.layout);
        if forced.layout.contains(Layout::TO_SELF) {
            forced.layout |= Layout::BATCHED;
        }
        if wanted.range_of(Quantity::InFlight).is_some() {
            self.phase_messages = self.phase_messages.max(8);
            forced.layout |= Layout::DEFERRED_WAIT;
        }
        if let Some(widths) = wanted.range_of(Quantity::BatchOps) {
            let (least, most) = widths.into_inner();
            let ops = random.random_range(least..=most.min(least + 100)) as u32;
            let wide =
                Wide { ops, posting: Posting::OneBatch, routes: Routes::Hub, holds_waits: false };
            self.widen(Some(wide), space);
        }
        match wanted.range_of(Quantity::Bytes).map(RangeInclusive::into_inner) {
            Some((0, _)) => forced.layout |= Layout::EMPTY,
            Some((least, most)) => self.bytes = least..=most.min(least * 16),
            None => {}
        }
        self.dtype = wanted.dtype().or(self.dtype);
        self.enabled =
            Choices::from_bits((self.enabled.bits() | forced.bits()) & options.allowed.bits());
        self.frequent = Choices::from_bits(self.frequent.bits() | forced.bits());
        if forced.properties.contains(Property::of(Flag::Single)) {
            self.enabled.layout -= Layout::BATCHED;
        }
    }

    /// The choices for one phase, message, post or end.
    #[inline]
    pub fn choose(&self, random: &mut Random) -> Choices {
        let first: u64 = random.random();
        // A second random word would take a tenth of the generator's time.
        let second = first.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
        let quarter = first & second;
        let three_quarters = first | second;
        Choices::from_bits(
            self.enabled.bits() & (quarter | (self.frequent.bits() & three_quarters)),
        )
    }
}

pub(super) fn draw_dtype(random: &mut Random) -> Dtype {
    Dtype::BASIC[random.random_range(0..Dtype::BASIC.len() as u32) as usize]
}
