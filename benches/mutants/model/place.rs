//! The ranks and the group of a victim.

use p2pfuzz::schedule::Rank;
use p2pfuzz::sim::fault::{Flag, Flags, Quantity};

use super::{MOST_RANKS, Query, RECV, SEND};

/// The flags that a place decides.
const FLAGS: [Flag; 3] = [Flag::ToSelf, Flag::Subgroup, Flag::Renumbered];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// The rank of each end.
    pub ends: [Rank; 2],
    /// Another member of the group, which the victim's batches may have messages with.
    pub third: Option<Rank>,
    /// A bit for each member. Without it the group is `world`.
    pub subgroup: Option<u32>,
}

impl Place {
    /// Of each kind of place that `query` allows, the one with the fewest ranks.
    pub fn all(query: &Query) -> Vec<Self> {
        let mut places = Vec::new();
        for (src, dst) in (0..MOST_RANKS).flat_map(|src| (0..MOST_RANKS).map(move |dst| (src, dst)))
        {
            let others = (0..MOST_RANKS).filter(|&rank| rank != src && rank != dst);
            for third in others.map(Some).chain([None]) {
                let needed = 1 << src | 1 << dst | third.map_or(0, |rank| 1 << rank);
                let subgroups = (1..1 << MOST_RANKS).filter(|members| members & needed == needed);
                for subgroup in [None].into_iter().chain(subgroups.map(Some)) {
                    places.push(Self { ends: [src, dst], third, subgroup });
                }
            }
        }
        places.retain(|place| place.fits(query));
        let kind = |it: &Self| (it.is_self(), it.third.is_some(), it.reversed().fits(query));
        places.sort_by_cached_key(|place| (kind(place), place.ranks()));
        places.dedup_by_key(|place| kind(place));
        places
    }

    fn fits(self, query: &Query) -> bool {
        query.allows(Quantity::Src, self.ends[SEND].into())
            && query.allows(Quantity::Dst, self.ends[RECV].into())
            && query.allows_flags([SEND, RECV].map(|end| self.flags(end)), &FLAGS)
    }

    pub fn is_self(self) -> bool {
        self.ends[SEND] == self.ends[RECV]
    }

    /// That of a message in the other direction.
    pub fn reversed(self) -> Self {
        Self { ends: [self.ends[RECV], self.ends[SEND]], ..self }
    }

    /// The size of the smallest world that has it.
    pub fn ranks(self) -> u32 {
        let highest = self.ends[SEND].max(self.ends[RECV]).max(self.third.unwrap_or(0));
        self.subgroup.map_or(highest, u32::ilog2) + 1
    }

    pub fn flags(self, end: usize) -> Flags {
        // A member's number changes if any lower rank is left out.
        let below_peer = (1 << self.ends[1 - end]) - 1;
        let is_renumbered = self.subgroup.is_some_and(|members| members & below_peer != below_peer);
        Flags::default()
            .with(Flag::ToSelf, self.is_self())
            .with(Flag::Subgroup, self.subgroup.is_some())
            .with(Flag::Renumbered, is_renumbered)
    }
}
