//! Draws the collectives that move data.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::{CollectiveKind, GroupId, World};
use rand::Rng;

use super::style::draw_dtype;
use super::{Random, Space, sizes};
use crate::fuzz::scenario::{Call, Message, Splits};

/// One in this many phases begins with a call, where runs are costly.
const ONE_IN: u32 = 8;
/// On the simulator, a call on four ranks takes as long as a whole schedule.
const SIMULATED_ONE_IN: u32 = 32;

/// Now and then, a call in `group` whose parts have about so many `bytes` and which fits `memory`.
pub(super) fn draw(
    space: &Space,
    world: &World,
    group: GroupId,
    bytes: &RangeInclusive<u64>,
    memory: u64,
    random: &mut Random,
) -> Option<Call> {
    let members = u64::from(world.size(group));
    let one_in = if space.costly { ONE_IN } else { SIMULATED_ONE_IN };
    if space.collectives.is_empty() || members < 2 || !random.random_ratio(1, one_in) {
        return None;
    }
    // All-to-all gets more than its share, having the most ways to go wrong.
    let kind =
        *Call::KINDS[..3].get(random.random_range(0..5)).unwrap_or(&CollectiveKind::AllToAll);
    let splits = match (kind, random.random_range(0..6)) {
        (CollectiveKind::AllToAll, 0) => Splits::Listed,
        (CollectiveKind::AllToAll, 1) => Splits::Sparse(random.random()),
        (CollectiveKind::AllToAll, 2 | 3) => Splits::Uneven(random.random()),
        _ => Splits::Even,
    };
    let root = if kind.has_root() { random.random_range(0..members) as u8 } else { 0 };
    let dtype = draw_dtype(random);
    // Half of the memory is left for the messages that follow.
    let fitting = Message::largest_in(memory / 2 / members) / members / dtype.size();
    let elements = sizes::draw_elements(bytes, dtype, random).min(fitting);
    let elements = u32::try_from(elements).ok().filter(|&elements| elements > 0)?;
    space.collectives.contains(&kind).then_some(Call {
        splits,
        dtype,
        root,
        elements,
        ..Call::plain(kind, group)
    })
}
