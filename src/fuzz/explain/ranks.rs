//! Experiments that move a failure between two ranks to other ranks, as a bad link calls for.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::fault::{Comparison, Condition, Quantity};

use super::{Outcome, Study};
use crate::fuzz::scenario::Item;

/// Every pair of this many ranks is tried, and of the failure's own.
const MOST_RANKS: u32 = 4;

impl Study<'_, '_, '_> {
    pub(super) fn study_ranks(&mut self) {
        let own = (self.facts.src, self.facts.dst);
        let mut ranks: Vec<_> =
            (0..self.lab.limits.max_ranks.min(MOST_RANKS)).chain([own.0, own.1]).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let is_own = |rank| rank == own.0 || rank == own.1;
        let stays_between =
            self.scenario.messages.iter().all(|m| is_own(m.source) && is_own(m.destination));
        if !stays_between {
            return;
        }
        let every_pair = ranks.iter().flat_map(|&source| ranks.iter().map(move |&to| (source, to)));
        let pairs: Vec<_> =
            every_pair.filter(|pair| (pair.0 == pair.1) == (own.0 == own.1)).collect();
        // On hardware each probe costs a launch. If a pair unlike its own fails too, ranks don't matter.
        let unlike = pairs.iter().rev().find(|pair| pair.0 != own.0 && pair.1 != own.1);
        if !self.lab.is_simulated() && !unlike.is_some_and(|&pair| self.try_between(pair).passes())
        {
            return;
        }
        let mut failing = pairs;
        failing.retain(|&pair| pair == own || !self.try_between(pair).passes());

        let (sources, destinations): (Vec<_>, Vec<_>) = failing.into_iter().unzip();
        for (quantity, role, these, others) in [
            (Quantity::Src, "sender", &sources, &destinations),
            (Quantity::Dst, "receiver", &destinations, &sources),
        ] {
            // A rank that is always at the other end can't be at this one too.
            let is_taken = |rank| own.0 != own.1 && others.iter().all(|&other| other == rank);
            let spared: Vec<_> = ranks
                .iter()
                .copied()
                .filter(|&rank| !these.contains(&rank) && !is_taken(rank))
                .collect();
            let compare =
                |comparison, rank: Rank| Condition::Compare(quantity, comparison, rank.into());
            if spared.is_empty() {
                continue;
            } else if these.iter().all(|&rank| rank == these[0]) {
                let words = format!("rank {} as the {role}", these[0]);
                self.note_need(words, [compare(Comparison::Equal, these[0])]);
            } else {
                let names: Vec<_> = spared.iter().map(Rank::to_string).collect();
                let words = format!("a {role} other than rank {}", names.join(" or "));
                self.note_need(
                    words,
                    spared.iter().map(|&rank| compare(Comparison::NotEqual, rank)),
                );
            }
        }
    }

    /// In the smallest world that has both ranks and is no smaller than the minimal one.
    fn try_between(&mut self, (source, destination): (Rank, Rank)) -> Outcome {
        let own = (self.facts.src, self.facts.dst);
        let ranks = self.scenario.world.ranks.max(source.max(destination) + 1);
        self.try_edit(|scenario| {
            scenario.retain_items(|item| !matches!(item, Item::Collective(..) | Item::Barrier(_)));
            let mut places = vec![None; scenario.world.ranks as usize];
            (places[own.0 as usize], places[own.1 as usize]) = (Some(source), Some(destination));
            scenario.move_ranks(ranks, &places);
        })
    }
}
