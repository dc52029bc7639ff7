//! The smallest schedule that trips a fault, worked out from the fault alone.
//!
//! A schedule that fails has a message that meets the conditions: the victim. Its ranks, its size,
//! its place on its channel and the size of its batch each force a least cost, whatever else the
//! schedule does. That is a lower bound, and a [witness](crate::witness) shows that it is reached.

use std::fmt;

use p2pfuzz::schedule::{Direction, Dtype, Plan, Rank};
use p2pfuzz::sim::fault::{Condition, Effect, Fault, Flag, Quantity};

use crate::MOST_RANKS;

/// The order of schedules: sends to self and empty messages only where a failure needs them,
/// then fewest ranks, messages and bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    has_self: bool,
    has_empty: bool,
    pub ranks: u32,
    messages: u64,
    bytes: u64,
}

impl Size {
    pub fn of(plan: &Plan) -> Self {
        let sends = || plan.ops.iter().filter(|op| op.direction == Direction::Send);
        Self {
            has_self: sends().any(|op| op.peer == op.rank),
            has_empty: sends().any(|op| op.extent.len == 0),
            ranks: plan.world.ranks,
            messages: sends().count() as u64,
            bytes: sends().map(|op| op.extent.len).sum(),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ranks, {} messages, {} bytes", self.ranks, self.messages, self.bytes)?;
        f.write_str(if self.has_self { ", self" } else { "" })?;
        f.write_str(if self.has_empty { ", empty" } else { "" })
    }
}

/// A message that meets a fault's conditions, and on which its effect can show.
#[derive(Clone, Copy, Debug)]
pub struct Victim {
    pub src: Rank,
    pub dst: Rank,
    pub dtype: Dtype,
    pub bytes: u64,
    pub nth: u64,
    pub batch_ops: u64,
    /// Whether an equally long message must follow it on its channel.
    pub has_twin: bool,
    /// Whether another message must follow it in its batch.
    pub has_follower: bool,
}

impl Victim {
    /// The cheapest victim of `fault` on `xccl`, if any `ok` schedule has one.
    pub fn cheapest(fault: &Fault) -> Option<Self> {
        let dtype = fault.conditions.0.iter().find_map(|condition| match *condition {
            Condition::Dtype(dtype) => Some(dtype),
            _ => None,
        });
        let dtype = dtype.unwrap_or(Dtype::U8);
        let least_bytes = if fault.effect == Effect::Truncate { 2 } else { 1 };
        let empty = (!fault.effect.is_on_data() && allows(fault, Quantity::Bytes, 0)).then_some(0);
        let bytes = values(fault, Quantity::Bytes, least_bytes, dtype.size()).min().or(empty)?;
        let least_nth = if fault.effect == Effect::Stale { 2 } else { 1 };
        let nth = values(fault, Quantity::Nth, least_nth, 1).min()?;

        let ranks =
            |quantity| (0..MOST_RANKS).filter(move |&rank| allows(fault, quantity, rank.into()));
        let ends =
            ranks(Quantity::Src).flat_map(|src| ranks(Quantity::Dst).map(move |dst| (src, dst)));
        ends.flat_map(|(src, dst)| {
            let has_twin = fault.effect == Effect::Swap;
            let has_follower =
                src != dst && (fault.effect == Effect::Serial || asks(fault, Flag::NotLast));
            values(fault, Quantity::BatchOps, 0, 1).map(move |batch_ops| Self {
                src,
                dst,
                dtype,
                bytes,
                nth,
                batch_ops,
                has_twin,
                has_follower,
            })
        })
        .filter(|victim| victim.is_possible(fault))
        .min_by_key(Self::least_size)
    }

    /// On `xccl` a batched op meets only a batched one, and a send to self has both its ends in
    /// one batch. Those start together and are waited together, so neither is ever early or late.
    fn is_possible(&self, fault: &Fault) -> bool {
        let to_self = self.src == self.dst;
        let least_ops =
            if to_self || self.has_follower { 2 } else { asks(fault, Flag::Batched).into() };
        self.batch_ops >= least_ops
            && (self.batch_ops == 0 || !asks(fault, Flag::Single))
            && (to_self || !asks(fault, Flag::ToSelf))
            && !(to_self && matches!(fault.effect, Effect::Late | Effect::EarlySend))
    }

    /// The size of every message but the victim and its twin.
    pub fn filler_bytes(&self) -> u64 {
        self.bytes.min(1)
    }

    /// What any schedule with this victim costs at least.
    pub fn least_size(&self) -> Size {
        let has_self = self.src == self.dst;
        // A message to self is two ops of a batch; an odd op takes another rank.
        let (in_batch, odd) =
            if has_self { (self.batch_ops / 2, self.batch_ops % 2) } else { (self.batch_ops, 0) };
        let messages = in_batch.max(self.nth + u64::from(self.has_twin || self.has_follower)) + odd;
        let full_size = 1 + u64::from(self.has_twin);
        Size {
            has_self,
            has_empty: self.bytes == 0,
            ranks: (self.src.max(self.dst) + 1).max(1 + odd as u32),
            messages,
            bytes: full_size * self.bytes + (messages - full_size) * self.filler_bytes(),
        }
    }
}

/// Whether `fault` has this flag, at any end.
pub fn asks(fault: &Fault, flag: Flag) -> bool {
    let is_it = |condition: &Condition| matches!(*condition, Condition::Flag(asked) | Condition::FlagAt(_, asked) if asked == flag);
    fault.conditions.0.iter().any(is_it)
}

fn allows(fault: &Fault, quantity: Quantity, value: u64) -> bool {
    fault.conditions.0.iter().all(|condition| match *condition {
        Condition::Compare(asked, comparison, bound) if asked == quantity => {
            comparison.holds(value, bound)
        }
        _ => true,
    })
}

/// The allowed multiples of `step` that could be the cheapest: those just above `least` or a bound.
fn values(fault: &Fault, quantity: Quantity, least: u64, step: u64) -> impl Iterator<Item = u64> {
    let bounds = fault.conditions.0.iter().filter_map(move |condition| match *condition {
        Condition::Compare(asked, _, bound) if asked == quantity => Some(bound),
        _ => None,
    });
    (bounds.chain([least]))
        .flat_map(move |start| (0..4).map(move |steps| start.next_multiple_of(step) + steps * step))
        .filter(move |&value| value >= least && allows(fault, quantity, value))
}
