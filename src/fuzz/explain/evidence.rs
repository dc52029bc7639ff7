//! What the experiments have shown: what all harmed messages had in common, and what passed.

use p2pfuzz_schedule::{Dtype, Rank};
use p2pfuzz_sim::fault::{Flag, Quantity};

use super::claim::Claim;
use crate::fuzz::candidate::Candidate;
use crate::fuzz::property::{Described, Properties, Property, Role, Scope};
use crate::fuzz::scenario::DIRECTIONS;

pub(super) const NUMBERS: [Quantity; 5] =
    [Quantity::Chunks, Quantity::BatchOps, Quantity::InFlight, Quantity::Nth, Quantity::Bytes];
pub(super) const ROLES: [Quantity; 2] = [Quantity::Src, Quantity::Dst];

/// What every message that has been seen to fail had. The failure needs no more than this.
pub(super) struct Common {
    /// At either end, at the sender, and at the receiver.
    properties: Properties,
    ends: [Properties; 2],
    /// The least and the most of each of the [`NUMBERS`].
    pub ranges: [(u64, u64); 5],
    /// Nothing once two have failed.
    pub dtype: Option<Dtype>,
    /// The senders and the receivers. Nothing if ranks aren't told apart.
    pub ranks: Option<[Vec<Rank>; 2]>,
}

impl Common {
    pub fn of(subject: &Described) -> Self {
        let facts = &subject.facts;
        let properties = subject.properties() & Properties::select(|it| !it.need.is_empty());
        let of_ends = Properties::select(|it| {
            it.ends.len() == 2
                && (it.can_differ_by_end()
                    || matches!(it.flag(), Some(Flag::NotLast | Flag::Renumbered)))
        });
        Self {
            properties,
            ends: subject.ends.map(|end| end & properties & of_ends),
            ranges: NUMBERS.map(|it| (facts.quantity(it), facts.quantity(it))),
            dtype: Some(facts.dtype),
            ranks: Some([vec![facts.src], vec![facts.dst]]),
        }
    }

    /// For a race. With more ops, at another size or between other ranks it is often just rarer,
    /// and so it is with the queued work at the other end. So a pass there would show nothing.
    pub fn ignore_what_shifts_timing(&mut self, keeps_ranks: bool) {
        let timing = Properties::with_role(Role::Timing) | Properties::with_role(Role::Default);
        self.ends = self.ends.map(|end| end - timing);
        self.ranges.iter_mut().filter(|it| **it != (0, 0)).for_each(|it| it.1 = u64::MAX);
        self.ranks.take_if(|_| !keeps_ranks);
    }

    /// For messages that fail only together. What one end of one has, the other end of another may
    /// stand in for.
    pub fn ignore_ends(&mut self) {
        self.ends = self.ends.map(|end| end & Property::of(Flag::NotLast).into());
    }

    pub fn range(&self, quantity: Quantity) -> (u64, u64) {
        self.ranges[NUMBERS.iter().position(|&it| it == quantity).expect("it is a number")]
    }

    /// Takes in a message that has failed.
    pub fn add(&mut self, message: &Described) {
        self.properties &= message.properties();
        self.ends = [0, 1].map(|end| self.ends[end] & message.ends[end]);
        for ((least, most), quantity) in self.ranges.iter_mut().zip(NUMBERS) {
            let value = message.facts.quantity(quantity);
            (*least, *most) = (value.min(*least), value.max(*most));
        }
        self.dtype.take_if(|dtype| *dtype != message.facts.dtype);
        for (ranks, role) in self.ranks.iter_mut().flatten().zip(ROLES) {
            let rank = message.facts.quantity(role) as Rank;
            ranks.extend((!ranks.contains(&rank)).then_some(rank));
        }
    }

    /// How `message` differs from all that have failed, as claims that it doesn't meet.
    pub fn differences(&self, message: &Described) -> Vec<Claim> {
        let lacking = self.properties - message.properties();
        let mut claims: Vec<_> = lacking.each().map(|it| Claim::Has(it, None)).collect();
        for end in DIRECTIONS {
            let lacking = self.ends[end as usize] - message.ends[end as usize];
            claims.extend(lacking.each().map(|it| Claim::Has(it, Some(end))));
        }
        for ((least, most), quantity) in self.ranges.into_iter().zip(NUMBERS) {
            let value = message.facts.quantity(quantity);
            claims.extend((value < least).then_some(Claim::Above(quantity, value)));
            claims.extend((value > most).then_some(Claim::Below(quantity, value)));
        }
        claims.extend(self.dtype.filter(|&it| it != message.facts.dtype).map(Claim::Dtype));
        for (ranks, role) in self.ranks.iter().flatten().zip(ROLES) {
            let rank = message.facts.quantity(role) as Rank;
            claims.extend((!ranks.contains(&rank)).then_some(Claim::NotRank(role, rank)));
        }
        claims
    }

    /// For telling which of several messages has failed. Shrinking has shown that what is the
    /// subject's own matters, so that counts most. What a message has on top counts least.
    pub fn distance(&self, message: &Described) -> impl Ord + use<> {
        let mut counts = [0; 3];
        let has_first_ranks =
            self.ranks.as_ref().is_none_or(|[from, to]| from[0] == 0 && to[0] <= 1);
        for claim in self.differences(message) {
            counts[match claim {
                Claim::NotRank(..) if has_first_ranks => 2,
                Claim::Has(property, _) if property.scope != Scope::Layout => 0,
                Claim::Above(Quantity::Bytes, _) | Claim::Dtype(_) | Claim::NotRank(..) => 0,
                Claim::Has(..) | Claim::Above(..) => 1,
                Claim::Below(Quantity::Bytes, _) if self.range(Quantity::Bytes).1 == 0 => 0,
                Claim::Below(..) => 2,
            }] += 1;
        }
        counts
    }

    pub fn includes(&self, message: &Described) -> bool {
        self.differences(message).is_empty()
    }

    /// If `message` has passed, the failure needs one of its differences. That shows a need only
    /// if one of them follows from each of the others.
    pub fn need_shown_by(&self, message: &Described) -> Option<Claim> {
        let differences = self.differences(message);
        differences.iter().copied().find(|&it| differences.iter().all(|other| other.implies(it)))
    }

    pub fn properties(&self) -> Properties {
        self.properties
    }
}

/// A variation on the minimal case that ran clean.
pub(super) struct Pass {
    pub candidate: Candidate,
    pub messages: Vec<Described>,
    /// Its clean runs, once they are enough to report.
    pub proof: Option<u32>,
    /// The property whose removal it is, if any. That is offered as a workaround.
    pub removal: Option<Property>,
}
