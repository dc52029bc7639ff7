//! Draws the collectives that move data.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::{CollectiveKind, Dtype, Feature, GroupId, Reduction, World};
use p2pfuzz_sim::predict::can_compare;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::style::draw_dtype;
use super::{Random, Space, sizes};
use crate::fuzz::scenario::{Call, Message, Splits};

/// A kind of collective, and its op if it reduces.
pub(crate) type CallKind = (CollectiveKind, Reduction);

/// The calls that a backend can run.
#[derive(Debug)]
pub(super) struct Calls {
    /// Those with the most algorithms are listed twice.
    pub kinds: Vec<CollectiveKind>,
    /// Sorted by op.
    pub reductions: Vec<(Reduction, Dtype)>,
    out_of_place: bool,
}

impl Calls {
    pub fn of(space: &Space) -> Self {
        let reduction = |feature: &Feature| match *feature {
            Feature::Reduction(reduction, dtype) => Some((reduction, dtype)),
            _ => None,
        };
        let mut reductions: Vec<_> = space.features.iter().filter_map(reduction).collect();
        reductions.retain(|&(op, dtype)| {
            can_compare(op, dtype, 2)
                && (dtype.is_basic() || space.features.contains(&Feature::Dtype(dtype)))
        });
        reductions.sort_by_key(|&(op, _)| op);
        let kinds =
            Call::KINDS.into_iter().chain([CollectiveKind::AllToAll, CollectiveKind::AllReduce]);
        let kinds = kinds.filter(|&kind| space.features.contains(&Feature::Collective(kind)));
        Self {
            kinds: kinds.filter(|kind| !kind.reduces() || !reductions.is_empty()).collect(),
            reductions,
            out_of_place: space.features.contains(&Feature::OutOfPlace),
        }
    }

    /// Each kind of call once.
    pub fn each(&self) -> Vec<CallKind> {
        let ops = self.reductions.chunk_by(|a, b| a.0 == b.0).map(|dtypes| dtypes[0].0);
        let with_ops = |kind: CollectiveKind| match kind.reduces() {
            true => ops.clone().map(|op| (kind, op)).collect(),
            false => vec![(kind, Reduction::Sum)],
        };
        Call::KINDS.into_iter().filter(|it| self.kinds.contains(it)).flat_map(with_ops).collect()
    }

    pub fn draw_kind(&self, random: &mut Random) -> Option<CallKind> {
        let kind = *self.kinds.choose(random)?;
        Some((
            kind,
            if kind.reduces() { self.reductions.choose(random)?.0 } else { Reduction::Sum },
        ))
    }

    /// A call in `group` whose parts have about so many `bytes`, if one fits `memory`.
    pub fn draw(
        &self,
        (kind, reduction): CallKind,
        (world, group): (&World, GroupId),
        bytes: &RangeInclusive<u64>,
        memory: u64,
        random: &mut Random,
    ) -> Option<Call> {
        let members = u64::from(world.size(group));
        let mut call = Call { dtype: draw_dtype(random), reduction, ..Call::plain(kind, group) };
        if kind.reduces() {
            let mut ops = self.reductions.chunk_by(|a, b| a.0 == b.0);
            call.dtype = ops.find(|dtypes| dtypes[0].0 == reduction)?.choose(random)?.1;
            can_compare(reduction, call.dtype, world.size(group)).then_some(())?;
            let has_a_choice = self.out_of_place && kind != CollectiveKind::ReduceScatter;
            call.out_of_place = has_a_choice && random.random();
        }
        if kind.has_root() {
            call.root = random.random_range(0..members) as u8;
        }
        if kind == CollectiveKind::AllToAll {
            let seed = random.random();
            call.splits = match random.random_range(0..6) {
                0 => Splits::Listed,
                1 => Splits::Sparse(seed),
                2 | 3 => Splits::Uneven(seed),
                _ => Splits::Even,
            };
        }
        // Half of the memory is left for the messages that follow.
        let fitting = Message::largest_in(memory / 2 / members) / members / call.dtype.size();
        let elements = sizes::draw_elements(bytes, call.dtype, random).min(fitting);
        (elements > 0).then_some(Call { elements, ..call })
    }
}
