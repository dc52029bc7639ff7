//! Schedules that stress a library's resources, and the features that count them.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{Op, StepKind};
use p2pfuzz_sim::fault::Flag;
use rand::Rng;
use rustc_hash::FxHashMap;

use super::feature::Features;
use super::sizes::{GIB, KIB, MIB};
use super::style::{Options, Posting, Routes, Style, Wide, draw_dtype};
use super::{Random, Space};
use crate::fuzz::property::{Layout, Properties, Property};
use crate::fuzz::scenario::Message;

/// How many large messages, or allocations, count as many.
const MANY: usize = 16;
/// Where 32-bit sizes overflow, and next to that. The first sizes cost least.
const HUGE_SIZES: [u64; 7] =
    [2 * GIB, GIB + 16, 4 * GIB + 256, 2 * GIB - 16, 4 * GIB, 2 * GIB + 16, 4 * GIB - 16];
const BESIDE: u64 = 4 * KIB;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Load {
    /// Dozens of messages of about 1 MiB between two ranks, all in flight.
    LargeMessages,
    /// Dozens of buffers, each with a few small messages in flight.
    Allocations,
    /// One message of the next huge size that fits, counting from this number.
    Huge(u64),
}

impl Load {
    pub(super) fn style(self, space: &Space, options: &Options, random: &mut Random) -> Style {
        let mut style = Style::draw(space, options, None, random);
        style.phases = 1;
        style.dtype = Some(draw_dtype(random));
        style.enabled.layout -= Layout::EMPTY | Layout::TO_SELF | Layout::SYNC;
        let posting = if random.random() { Posting::Singles } else { Posting::OneBatch };
        let wide = |ops, routes| Some(Wide { ops, posting, routes, holds_waits: true });
        match self {
            Self::LargeMessages => {
                style.wide = wide(random.random_range(32..=48), Routes::BothWays);
                style.bytes = MIB..=if random.random() { MIB } else { 2 * MIB };
            }
            Self::Allocations => {
                style.wide = wide(random.random_range(96..=192), Routes::OneChannel);
                style.bytes = 513..=4 * KIB;
                let shared = Properties::from(Property::of(Flag::Shared));
                style.enabled.properties = shared;
                style.frequent.properties = shared;
            }
            Self::Huge(turn) => {
                let largest = Message::largest_in(options.memory_for_messages(space));
                let sizes = HUGE_SIZES.iter().cycle().skip(turn as usize % HUGE_SIZES.len());
                let fitting = sizes.take(HUGE_SIZES.len()).find(|&&size| size <= largest);
                let bytes = fitting.copied().unwrap_or(largest).max(1);
                style.wide = wide(1, Routes::OneChannel);
                style.bytes = bytes..=bytes;
                // Some properties take further buffers and reads, for which there is seldom room.
                style.enabled.properties = Properties::default();
            }
        }
        style
    }
}

/// The features that a schedule has as a whole, each with the memory that it takes.
pub(super) const FEATURES: [(&str, u64); 5] = [
    ("16 messages of 1 MiB in flight", MANY as u64 * Message::memory_for(MIB)),
    ("over 16 allocations in flight", (MANY as u64 + 1) * Message::memory_for(1)),
    ("past 1 GiB in one launch", MANY as u64 * Message::memory_for(MIB)),
    ("beside 2 GiB", Message::memory_for(2 * GIB)),
    ("beside 4 GiB", Message::memory_for(4 * GIB)),
];

impl Features {
    /// The load that `plan` puts on a launch that has by then moved `launch_bytes`.
    pub fn of_load(plan: &Plan, launch_bytes: u64) -> impl Iterator<Item = Self> {
        let is_beside =
            |size: u64| plan.ops.iter().any(|op| op.extent.len.abs_diff(size) <= BESIDE);
        let (large_sends, allocations) = most_in_flight(plan);
        let holds: [bool; FEATURES.len()] = [
            large_sends >= MANY,
            allocations > MANY,
            launch_bytes > GIB,
            is_beside(2 * GIB),
            is_beside(4 * GIB),
        ];
        (0..holds.len()).filter(move |&index| holds[index]).map(Self::load)
    }
}

/// The most large ops, and the most buffers, that one rank has posted and not yet waited for.
fn most_in_flight(plan: &Plan) -> (usize, usize) {
    let (mut most_large, mut most_buffers) = (0, 0);
    if plan.ops.len() <= 2 * MANY {
        return (most_large, most_buffers);
    }
    let count_large = |ops: &[Op]| ops.iter().filter(|op| op.extent.len >= MIB).count();
    for rank in &plan.ranks {
        let mut posts = FxHashMap::default();
        let mut ops_by_buffer = FxHashMap::default();
        let mut large = 0;
        for step in rank.steps {
            match plan[step].kind {
                StepKind::Post(post) => {
                    let ops = &plan.ops[plan[post].ops.indices()];
                    posts.insert(post, ops);
                    large += count_large(ops);
                    ops.iter()
                        .for_each(|op| *ops_by_buffer.entry(op.extent.slot).or_insert(0) += 1);
                    most_large = most_large.max(large);
                    most_buffers = most_buffers.max(ops_by_buffer.len());
                }
                StepKind::Wait(post) | StepKind::Drop(post) => {
                    let ops = posts.remove(&post).unwrap_or_default();
                    large -= count_large(ops);
                    for op in ops {
                        let left = ops_by_buffer.remove(&op.extent.slot).unwrap_or(1) - 1;
                        ops_by_buffer.extend((left > 0).then_some((op.extent.slot, left)));
                    }
                }
                _ => {}
            }
        }
    }
    (most_large, most_buffers)
}
