//! The large cases: wide phases, and how far each thing grows.

use rand::Rng;

use super::style::{Posting, Routes, Wide};
use super::{Random, Shape};
use crate::fuzz::bounds::Bounds;

/// The schedules in a series that grows.
pub(crate) const STEPS: u64 = 5;
/// Ordinary phases are narrower than this.
const LEAST_WIDTH: u64 = 12;

/// What a series of schedules has more and more of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    /// Ops in one batch.
    Batch,
    /// Unbatched ops in flight.
    Singles,
    /// Collectives queued on one group.
    Collectives,
    /// Bytes in one message.
    Bytes,
}

impl Growth {
    /// The size at `step` of series number `turn`. The first series ends at the bound. Later ones
    /// end at or beside the powers of two below it, where sizes and counters overflow.
    pub fn size(self, bounds: Bounds, turn: u64, step: u64) -> u64 {
        let (bound, unit) = match self {
            Self::Batch | Self::Singles => (bounds.messages, 1),
            // Each has a few messages for every member.
            Self::Collectives => (bounds.messages / 8, 1),
            Self::Bytes => (bounds.bytes, 16),
        };
        let last = if turn == 0 { bound } else { (1 << bound.max(1).ilog2()) >> ((turn - 1) % 4) };
        let round = last >> (2 * (STEPS - 1 - step));
        [round, round + unit, round.saturating_sub(unit)][(turn % 3) as usize].min(bound).max(1)
    }
}

/// The wide phase of a schedule of this shape, if it has one.
pub(super) fn wide_phase(shape: Shape, bounds: Bounds, random: &mut Random) -> Option<Wide> {
    use Posting::{BatchEach, OneBatch, Singles};
    use Routes::{BothWays, Hub, OneChannel};
    let (ops, postings, routes): (u64, &[_], &[_]) = match shape {
        // On one channel, one batch has this many ops, chunks and ops in flight at once.
        Shape::Batch(ops) => (ops, &[OneBatch], &[OneChannel, OneChannel, Hub]),
        Shape::Mixed => (
            drawn_width(bounds, random)?,
            &[OneBatch, OneBatch, OneBatch, Singles, Singles, BatchEach],
            &[OneChannel, BothWays, Hub, Hub],
        ),
        Shape::LargeMessages => (random.random_range(32..=48), &[OneBatch, Singles], &[BothWays]),
        Shape::Allocations => (random.random_range(96..=192), &[OneBatch, Singles], &[OneChannel]),
        Shape::Growing(Growth::Batch, ops) => (ops, &[OneBatch], &[OneChannel, BothWays, Hub]),
        Shape::Growing(Growth::Singles, ops) => (ops, &[Singles], &[OneChannel, Hub]),
        Shape::Growing(Growth::Bytes, _) => {
            (random.random_range(1..=2), &[OneBatch, Singles], &[BothWays])
        }
        Shape::Growing(Growth::Collectives, _)
        | Shape::Collectives
        | Shape::OneCall(_)
        | Shape::OneMessage => {
            return None;
        }
    };
    Some(Wide {
        ops: ops as u32,
        posting: postings[random.random_range(0..postings.len())],
        routes: routes[random.random_range(0..routes.len())],
        holds_waits: !matches!(shape, Shape::Mixed) || random.random_ratio(3, 4),
    })
}

/// A power law, under which each doubling of the width gets a little less of the time than the last.
fn drawn_width(bounds: Bounds, random: &mut Random) -> Option<u64> {
    let width = (1.2 / random.random::<f32>()).powf(0.8) as u64;
    (LEAST_WIDTH..=bounds.messages / 4).contains(&width).then_some(width)
}
