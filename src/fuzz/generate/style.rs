//! Which parts of the language one schedule uses, and how much.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::{Flag, Quantity};
use p2pfuzz_sim::profile::SelfSend;
use rand::Rng;

use super::call::{CallKind, Calls};
use super::feature::Features;
use super::growth::{self, Growth};
use super::sizes::{self, KIB, MIB};
use super::{Random, Shape, Space};
use crate::fuzz::bounds::Bounds;
use crate::fuzz::property::{Frequency, Layout, Properties, Property, Scope};
use crate::fuzz::scenario::DIRECTIONS;

/// These hide other defects, by ordering the ranks or by failing first.
const RARE_LAYOUT: Layout = Layout::TO_SELF
    .union(Layout::EMPTY)
    .union(Layout::NEVER_WAITED)
    .union(Layout::COLLECTIVE)
    .union(Layout::BARRIER)
    .union(Layout::SYNC);
/// The most bytes in all messages of a wide phase.
const WIDE_BYTES: u64 = 8 * MIB;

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
        Self { layout, properties: Properties::from_bits_retain(bits as u32) }
    }

    #[inline]
    fn bits(self) -> u64 {
        u64::from(self.layout.bits()) << 32 | u64::from(self.properties.bits())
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
    pub calls: Calls,
    pub bounds: Bounds,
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
            may_be_busy: properties.has(Property::of(Flag::Busy)),
            calls: Calls::of(space),
            bounds: Bounds::new(space.budget, space.max_memory),
        }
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

impl Wide {
    fn most_bytes(self) -> u64 {
        (WIDE_BYTES / u64::from(self.ops)).max(2 * KIB)
    }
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
    /// How many collectives come before a phase, on average.
    pub calls: f32,
    /// How many come before the first, on one group, with none waited for until all are posted.
    pub queued_calls: u32,
    /// The kind of all collectives, or else each has its own.
    pub call_kind: Option<CallKind>,
    /// The first phase, where that is wide.
    pub wide: Option<Wide>,
    /// The dtype of all messages, or else each has its own.
    pub dtype: Option<Dtype>,
    pub bytes: RangeInclusive<u64>,
    /// What is added to half of the tags. A library that cuts tags short mixes them up with the rest.
    pub tag_offset: u32,
    pub sleep_millis: u32,
    /// Bit `r % 64` says whether rank `r` ever defers a wait.
    pub deferring_ranks: u64,
}

impl Style {
    pub fn draw(shape: Shape, options: &Options, random: &mut Random) -> Self {
        let wide = growth::wide_phase(shape, options.bounds, random);
        let mut bits = random.random::<u64>() & !(options.rare.bits() & random.random::<u64>());
        if wide.is_some() {
            // Wide phases are few, so each should hold most kinds of message.
            bits |= random.random::<u64>() & !options.rare.bits();
        }
        let mut enabled = Choices::from_bits(bits & options.allowed.bits());
        enabled.layout |= Layout::BATCHED;
        let picks: u32 = random.random();
        if picks >> 9 & 7 != 0 && !matches!(shape, Shape::OneMessage) {
            enabled.properties -= options.slow;
        }
        let has_one_dtype = picks & 3 == 0 && wide.is_none();
        let mut style = Self {
            enabled,
            frequent: Choices::from_bits(random.random()),
            phases: [1, 1, 2, 3][(picks >> 2 & 3) as usize],
            phase_messages: [1, 2, 2, 3, 3, 4, 4, 10][(picks >> 4 & 7) as usize],
            calls: 1.0 / 8.0,
            queued_calls: 0,
            call_kind: None,
            wide,
            dtype: has_one_dtype.then(|| draw_dtype(random)),
            bytes: sizes::draw_range(
                wide.map_or(options.bounds.bytes / 4, Wide::most_bytes),
                random,
            ),
            tag_offset: if picks >> 12 & 1 == 0 { 0 } else { 1 << ((picks >> 13) % 31) },
            sleep_millis: 1 + (picks >> 7 & 3),
            deferring_ranks: random.random::<u64>() | random.random::<u64>(),
        };
        style.fit(shape, random);
        style
    }

    /// Makes the choices that `shape` calls for, beyond its wide phase.
    fn fit(&mut self, shape: Shape, random: &mut Random) {
        let bytes = match shape {
            Shape::Mixed | Shape::Batch(_) => return,
            Shape::OneMessage => {
                return (self.phases, self.phase_messages, self.calls) = (1, 1, 0.0);
            }
            Shape::Collectives => return self.calls = 2.0,
            Shape::OneCall(kind) => {
                (self.phases, self.queued_calls, self.call_kind) = (0, 1, Some(kind));
                return self.bytes = 1..=KIB;
            }
            Shape::Growing(Growth::Batch | Growth::Singles, _) => return self.bytes = 1..=KIB,
            Shape::Growing(Growth::Collectives, count) => {
                return (self.queued_calls, self.bytes) = (count as u32, 1..=KIB);
            }
            Shape::Growing(Growth::Bytes, bytes) => bytes..=bytes,
            Shape::LargeMessages => MIB..=MIB << random.random_range(0..2),
            Shape::Allocations => {
                let shared = Properties::from(Property::of(Flag::Shared));
                (self.enabled.properties, self.frequent.properties) = (shared, shared);
                KIB / 2 + 1..=4 * KIB
            }
        };
        (self.bytes, self.dtype) = (bytes, Some(draw_dtype(random)));
        (self.phases, self.calls) = (1, 0.0);
        self.enabled.layout -= Layout::EMPTY | Layout::TO_SELF | Layout::SYNC;
    }

    /// Makes it likely that one message has all the `wanted` features.
    pub fn aim_for(&mut self, wanted: Features, options: &Options, random: &mut Random) {
        let mut forced = Choices { layout: Layout::empty(), properties: wanted.properties() };
        forced.properties.each().for_each(|property| forced.layout |= property.layout);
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
            (self.wide, self.bytes) = (Some(wide), 1..=wide.most_bytes());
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
        if forced.properties.has(Property::of(Flag::Single)) {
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
