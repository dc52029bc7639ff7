//! When a message suffers a fault.

use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype, Reduction};

use super::{Facts, Flag};

/// One thing that must hold of a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// `batched`: true of either end.
    Flag(Flag),
    /// `recv.batched`: true of that end.
    FlagAt(Direction, Flag),
    /// `bytes>64KiB`
    Compare(Quantity, Comparison, u64),
    /// `bytes%4096=0`: its size is a multiple of this.
    MultipleOf(u64),
    /// `dtype=bf16`
    Dtype(Dtype),
    /// `p=0.05`: drawn afresh for each message on every run.
    Chance(f64),
    /// `all-to-all`: it moves data for a collective of this kind.
    Collective(CollectiveKind),
    /// `op=avg`: it brings the result of a collective that reduces in this way.
    Reduction(Reduction),
}

impl Condition {
    /// Whether it holds of a message. A chance above 0 is taken to come true.
    #[inline]
    pub fn holds(&self, facts: &Facts) -> bool {
        match *self {
            Self::Flag(flag) => facts.has(flag),
            Self::FlagAt(end, flag) => facts.flags_at(end).has(flag),
            Self::Compare(quantity, comparison, bound) => {
                comparison.holds(facts.quantity(quantity), bound)
            }
            Self::MultipleOf(bytes) => facts.bytes.is_multiple_of(bytes),
            Self::Dtype(dtype) => facts.dtype == dtype,
            Self::Chance(chance) => chance > 0.0,
            Self::Collective(kind) => facts.collective == Some(kind),
            Self::Reduction(op) => facts.reduction == Some(op),
        }
    }
}

/// Conditions that must all hold. Their text joins them with commas; none is the empty text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// Whether each [holds](Condition::holds). Unless one names a collective or an op, they describe
    /// only sends and receives.
    #[inline]
    pub fn hold(&self, facts: &Facts) -> bool {
        let names_a_call =
            |it: &_| matches!(it, Condition::Collective(_) | Condition::Reduction(_));
        self.0.iter().all(|condition| condition.holds(facts))
            && (facts.collective.is_none() || self.0.iter().any(names_a_call))
    }

    /// The kind of collective that they are about.
    pub fn collective(&self) -> Option<CollectiveKind> {
        self.0.iter().find_map(|condition| match *condition {
            Condition::Collective(kind) => Some(kind),
            _ => None,
        })
    }

    /// How likely it is that all their chances come true.
    pub fn chance(&self) -> f64 {
        let chance = |condition: &Condition| match *condition {
            Condition::Chance(chance) => chance,
            _ => 1.0,
        };
        self.0.iter().map(chance).product()
    }
}

impl FromIterator<Condition> for Conditions {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        Self(conditions.into_iter().collect())
    }
}

/// A number that a message has; see [`Quantity::description`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Quantity {
    Bytes,
    BatchOps,
    Nth,
    Src,
    Dst,
    InFlight,
    Chunks,
}

impl Quantity {
    /// Every quantity.
    pub const ALL: &'static [Self] = &[
        Self::Bytes,
        Self::BatchOps,
        Self::Nth,
        Self::Src,
        Self::Dst,
        Self::InFlight,
        Self::Chunks,
    ];

    /// Its name in a fault's text.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What it counts.
    pub fn description(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Bytes => ("bytes", "The send's size, as in `4096`, `64KiB` or `1GiB`"),
            Self::BatchOps => ("batch-ops", "Ops in the larger batch of the two ends; 0 unbatched"),
            Self::Nth => ("nth", "Its place on its channel since the backend started, from 1"),
            Self::Src => ("src", "The sender's global rank"),
            Self::Dst => ("dst", "The receiver's global rank"),
            Self::InFlight => {
                ("in-flight", "The most ops in flight on either end's rank while that end is")
            }
            Self::Chunks => ("chunks", "Messages of its channel in one batch; 0 unbatched"),
        }
    }
}

/// How a quantity is compared with a bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// Every comparison.
    pub const ALL: &'static [Self] =
        &[Self::Equal, Self::NotEqual, Self::Less, Self::AtMost, Self::Greater, Self::AtLeast];

    /// Its spelling, such as `>=`.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
        }
    }

    /// Whether `value` compares so with `bound`.
    #[inline]
    pub fn holds(self, value: u64, bound: u64) -> bool {
        match self {
            Self::Equal => value == bound,
            Self::NotEqual => value != bound,
            Self::Less => value < bound,
            Self::AtMost => value <= bound,
            Self::Greater => value > bound,
            Self::AtLeast => value >= bound,
        }
    }
}
