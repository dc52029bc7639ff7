//! What must hold of a victim, and what must not.

use p2pfuzz::schedule::Dtype;
use p2pfuzz::sim::fault::{Condition, Fault, Flag, Flags, Quantity};

/// Asks for a message on which a fault shows, and of which one more condition may be false.
pub struct Query {
    /// With any chance taken to come true.
    pub fault: Fault,
    unwanted: Option<Condition>,
}

impl Query {
    pub fn new(fault: &Fault) -> Self {
        let certain = fault.conditions.0.iter().filter(|it| !matches!(it, Condition::Chance(_)));
        Self { fault: Fault::new(fault.effect, certain.copied()), unwanted: None }
    }

    pub fn without(fault: &Fault, unwanted: Condition) -> Self {
        Self { unwanted: Some(unwanted), ..Self::new(fault) }
    }

    /// Whether each condition that `test` can judge comes out as it should.
    fn agrees(&self, test: impl Fn(Condition) -> Option<bool>) -> bool {
        let mut wanted = self.fault.conditions.0.iter();
        wanted.all(|&condition| test(condition) != Some(false))
            && self.unwanted.and_then(test) != Some(true)
    }

    pub(super) fn allows(&self, quantity: Quantity, value: u64) -> bool {
        self.agrees(|condition| match condition {
            Condition::Compare(asked, comparison, bound) if asked == quantity => {
                Some(comparison.holds(value, bound))
            }
            _ => None,
        })
    }

    pub(super) fn allows_dtype(&self, dtype: Dtype) -> bool {
        self.agrees(|condition| match condition {
            Condition::Dtype(asked) => Some(asked == dtype),
            _ => None,
        })
    }

    /// Judges only the flags that are `known`.
    pub(super) fn allows_flags(&self, ends: [Flags; 2], known: &[Flag]) -> bool {
        self.agrees(|condition| match condition {
            Condition::Flag(flag) if known.contains(&flag) => Some((ends[0] | ends[1]).has(flag)),
            Condition::FlagAt(end, flag) if known.contains(&flag) => {
                Some(ends[end as usize].has(flag))
            }
            _ => None,
        })
    }

    /// The values at and beside each bound: the only ones at which being allowed can change.
    pub(super) fn edges(&self, quantity: Quantity) -> impl Iterator<Item = u64> {
        let conditions = self.fault.conditions.0.iter().chain(&self.unwanted);
        let bounds = conditions.filter_map(move |condition| match *condition {
            Condition::Compare(asked, _, bound) if asked == quantity => Some(bound),
            _ => None,
        });
        bounds.flat_map(|bound| [bound.saturating_sub(1), bound, bound.saturating_add(1)])
    }

    /// The least allowed value from `floor` on.
    pub(super) fn least(&self, quantity: Quantity, floor: u64) -> Option<u64> {
        let values = self.edges(quantity).chain([floor]);
        values.filter(|&value| value >= floor && self.allows(quantity, value)).min()
    }

    /// The greatest allowed value up to `ceiling`.
    pub(super) fn greatest(&self, quantity: Quantity, ceiling: u64) -> Option<u64> {
        let values = self.edges(quantity).chain([ceiling]);
        values.filter(|&value| value <= ceiling && self.allows(quantity, value)).max()
    }
}
