//! One thing that a failure may need of a message.

use p2pfuzz_schedule::{Direction, Dtype, Rank};
use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use crate::fuzz::property::{Described, Property};
use crate::words::{count, thousands};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// At that end, or at either.
    Has(Property, Option<Direction>),
    Above(Quantity, u64),
    Below(Quantity, u64),
    Dtype(Dtype),
    /// Its sender or receiver is not this rank.
    NotRank(Quantity, Rank),
}

/// A channel's messages in a batch are among its ops, and those among the ops in flight.
const NESTED: [Quantity; 3] = [Quantity::Chunks, Quantity::BatchOps, Quantity::InFlight];

fn is_within(inner: Quantity, outer: Quantity) -> bool {
    inner == outer || NESTED.iter().skip_while(|&&it| it != inner).any(|&it| it == outer)
}

impl Claim {
    pub fn holds(self, message: &Described) -> bool {
        match self {
            Self::Has(property, None) => message.properties().has(property),
            Self::Has(property, Some(end)) => message.ends[end as usize].has(property),
            _ => self.condition().is_some_and(|it| it.holds(&message.facts)),
        }
    }

    /// Whether every message that meets this claim meets `other`.
    pub fn implies(self, other: Self) -> bool {
        let flag = |property: Property| property.flag();
        match (self, other) {
            (Self::Has(own, at), Self::Has(its, wanted)) => {
                let is_there = wanted.is_none_or(|end| at == Some(end) || own.ends == [end]);
                is_there && (own == its || flag(its).is_some_and(|its| own.implies.contains(&its)))
            }
            (Self::Has(own, _), Self::Above(Quantity::BatchOps | Quantity::InFlight, ..=1)) => {
                flag(own) == Some(Flag::NotLast) || own.implies.contains(&Flag::NotLast)
            }
            (Self::Has(own, _), Self::Below(Quantity::Chunks | Quantity::BatchOps, _)) => {
                flag(own) == Some(Flag::Single)
            }
            (Self::Above(Quantity::Chunks | Quantity::BatchOps, _), Self::Has(its, _)) => {
                flag(its) == Some(Flag::Batched)
            }
            (Self::Below(Quantity::Chunks | Quantity::BatchOps, ..=1), Self::Has(its, _)) => {
                flag(its) == Some(Flag::Single)
            }
            (Self::Above(own, bound), Self::Above(its, lower)) => {
                is_within(own, its) && bound >= lower
            }
            (Self::Below(own, bound), Self::Below(its, upper)) => {
                is_within(its, own) && bound <= upper
            }
            _ => self == other,
        }
    }

    /// The same in the fault language, if that has words for it.
    pub fn condition(self) -> Option<Condition> {
        use Comparison::{AtLeast, AtMost, Equal, Greater, NotEqual};
        Some(match self {
            Self::Has(property, None) => Condition::Flag(property.flag()?),
            Self::Has(property, Some(end)) => Condition::FlagAt(end, property.flag()?),
            Self::Above(Quantity::Bytes, bytes) => {
                Condition::Compare(Quantity::Bytes, Greater, bytes)
            }
            Self::Above(quantity, bound) => Condition::Compare(quantity, AtLeast, bound + 1),
            Self::Below(Quantity::Bytes, 1) => Condition::Compare(Quantity::Bytes, Equal, 0),
            Self::Below(quantity, bound) => Condition::Compare(quantity, AtMost, bound - 1),
            Self::Dtype(dtype) => Condition::Dtype(dtype),
            Self::NotRank(role, rank) => Condition::Compare(role, NotEqual, rank.into()),
        })
    }

    /// What follows "it needs".
    pub fn words(self) -> String {
        match self {
            Self::Has(property, None) => property.need.into(),
            Self::Has(property, Some(Direction::Send)) => {
                format!("{} at the sender", property.need)
            }
            Self::Has(property, Some(Direction::Recv)) => {
                format!("{} at the receiver", property.need)
            }
            Self::Above(Quantity::Bytes, bytes) => format!("more than {}", count(bytes, "byte")),
            Self::Above(quantity, bound) => format!("at least {}", amount(quantity, bound + 1)),
            Self::Below(Quantity::Bytes, 1) => "an empty message".into(),
            Self::Below(Quantity::Nth, bound) => {
                format!("among the first {} on its channel", thousands(bound - 1))
            }
            Self::Below(quantity, bound) => format!("at most {}", amount(quantity, bound - 1)),
            Self::Dtype(dtype) => format!("dtype {dtype}"),
            Self::NotRank(role, rank) => format!("a {} other than rank {rank}", role_name(role)),
        }
    }

    /// What follows "it passes with", for a `message` that doesn't meet it.
    pub fn workaround(self, message: &Described) -> String {
        match self {
            Self::Has(property, _) => property.workaround.into(),
            Self::Above(quantity, bound) => format!("at most {}", amount(quantity, bound)),
            Self::Below(quantity, bound) => amount(quantity, bound),
            Self::Dtype(_) => format!("dtype {}", message.facts.dtype),
            Self::NotRank(role, rank) => format!("rank {rank} as the {}", role_name(role)),
        }
    }

    /// Sorts the broadest property first, then counts, size, dtype and ranks.
    pub fn order(self) -> impl Ord {
        let place = |quantity| NESTED.iter().position(|&it| it == quantity).unwrap_or(NESTED.len());
        match self {
            Self::Has(property, end) => {
                (0, Property::COUNT - property.index(), end.map_or(0, |it| it as u32))
            }
            Self::Above(Quantity::Bytes, _) => (2, 0, 0),
            Self::Below(Quantity::Bytes, _) => (2, 0, 1),
            Self::Above(quantity, _) => (1, place(quantity), 0),
            Self::Below(quantity, _) => (1, place(quantity), 1),
            Self::Dtype(_) => (3, 0, 0),
            Self::NotRank(role, rank) => (4, role as usize, rank),
        }
    }
}

pub(super) fn role_name(role: Quantity) -> &'static str {
    if role == Quantity::Src { "sender" } else { "receiver" }
}

/// As in `3 ops in its batch`.
fn amount(quantity: Quantity, value: u64) -> String {
    match quantity {
        Quantity::Bytes => count(value, "byte"),
        Quantity::Chunks => format!("{} of its channel in one batch", count(value, "message")),
        Quantity::BatchOps => format!("{} in its batch", count(value, "op")),
        Quantity::InFlight => format!("{} in flight on one rank", count(value, "op")),
        _ => format!("{} on its channel", count(value, "message")),
    }
}
