//! What minimal means.

use std::fmt;

use p2pfuzz::schedule::{Direction, Plan};

/// The order of schedules: sends to self and empty messages only where a failure needs them,
/// then fewest ranks, messages and bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub(super) has_self: bool,
    pub(super) has_empty: bool,
    pub(super) ranks: u32,
    pub(super) messages: u64,
    /// An empty message counts as one byte, so that emptying a message gains nothing.
    pub(super) bytes: u64,
}

impl Size {
    pub fn of(plan: &Plan) -> Self {
        let sends = || plan.ops.iter().filter(|op| op.direction == Direction::Send);
        Self {
            has_self: sends().any(|op| op.peer == op.rank),
            has_empty: sends().any(|op| op.extent.len == 0),
            ranks: plan.world.ranks,
            messages: sends().count() as u64,
            bytes: sends().map(|op| op.extent.len.max(1)).sum(),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ranks {}, messages {}, bytes {}", self.ranks, self.messages, self.bytes)?;
        f.write_str(if self.has_self { ", to self" } else { "" })?;
        f.write_str(if self.has_empty { ", empty" } else { "" })
    }
}
