//! Experiments that move a failure between two ranks to other ranks, as a bad link calls for.

use p2pfuzz_schedule::{Direction, GroupId, Rank};
use p2pfuzz_sim::fault::{Comparison, Condition, Facts, Flag, Quantity};

use super::{Claim, Experiments, Outcome};
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::scenario::{Partner, Scenario};
use crate::words;

/// Every pair of this many ranks is tried, and of the failure's own.
const MOST_RANKS: u32 = 4;

/// A sender and a receiver.
type Pair = (Rank, Rank);

/// Moves the two ranks of `own` to those of `other`, and the rest to the places that are left.
pub(super) fn move_between(scenario: &mut Scenario, own: Pair, other: Pair) {
    let ranks = scenario.world.ranks.max(other.0.max(other.1) + 1);
    let mut free = (0..ranks).filter(|&rank| rank != other.0 && rank != other.1);
    let place = |rank| match rank {
        _ if rank == own.0 => Some(other.0),
        _ if rank == own.1 => Some(other.1),
        _ => free.next(),
    };
    let places: Vec<_> = (0..scenario.world.ranks).map(place).collect();
    if ranks > scenario.world.ranks {
        scenario.remove_collectives(|group, _| group == GroupId::WORLD);
    }
    scenario.move_ranks(ranks, &places);
}

impl Experiments<'_, '_, '_> {
    pub(super) fn try_other_ranks(&mut self) {
        let own = (self.subject.facts.src, self.subject.facts.dst);
        let mut ranks: Vec<_> =
            (0..self.oracle.limits.max_ranks.min(MOST_RANKS)).chain([own.0, own.1]).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let every_pair = ranks.iter().flat_map(|&source| ranks.iter().map(move |&to| (source, to)));
        let pairs = every_pair.filter(|pair| (pair.0 == pair.1) == (own.0 == own.1));

        // A pair that can't have the other needs says nothing either way.
        let scenario = self.lone.candidate.scenario.as_ref().unwrap_or(self.scenario);
        let mut passing = Vec::new();
        let mut others = vec![own];
        for pair in pairs.filter(|&pair| pair != own) {
            match self.try_scenario(scenario.edited(|it| move_between(it, own, pair))) {
                Outcome::Passes(..) => passing.push(pair),
                Outcome::Fails(_) | Outcome::Unclear => others.push(pair),
                Outcome::Confounded => {}
            }
        }
        self.conclude_ranks(Quantity::Src, &ranks, &passing, &others);
        self.conclude_ranks(Quantity::Dst, &ranks, &passing, &others);
    }

    /// Rank 0 is never renumbered. If it is spared in a role, and so is rank 1 in a group that
    /// keeps its number, then it is the other end that needs a renumbered peer. Says whether so.
    fn narrow_renumbered(&mut self, role: Quantity) -> bool {
        let is_it = |claim: &Claim| claim.conditions == [Condition::Flag(Flag::Renumbered)];
        let Some(index) = self.needs.iter().position(is_it) else { return false };
        let own = (self.subject.facts.src, self.subject.facts.dst);
        let (end, pair) = match role {
            Quantity::Src => (Direction::Recv, (1, 3)),
            _ => (Direction::Send, (3, 1)),
        };
        let moved = self.scenario.edited(|scenario| {
            move_between(scenario, own, pair);
            scenario.remove_collectives(|_, _| true);
            scenario.world.groups.fill(vec![0, 1, 3]);
        });
        if self.oracle.limits.max_ranks < moved.world.ranks || !self.try_scenario(moved).passes() {
            return false;
        }
        let claim = &mut self.needs[index];
        *claim = Claim::at_ends(&claim.words, vec![Condition::FlagAt(end, Flag::Renumbered)]);
        true
    }

    /// In a hang with its mirror image, each rank is sender and receiver. A reply may be such an
    /// image too, if the ranks that are spared are the same either way round.
    fn has_both_roles(&self, passing: &[Pair]) -> bool {
        let Facts { src, dst, .. } = self.subject.facts;
        let Case { candidate, failure, spec } = self.lone;
        let has_reply =
            src != dst && candidate.facts.iter().any(|it| (it.dst, it.src) == (src, dst));
        let is_symmetric = passing.iter().all(|&(one, other)| passing.contains(&(other, one)));
        spec.as_ref().is_some_and(|it| it.partner == Some(Partner::Mirror))
            || (failure.symptom == Symptom::Hang && has_reply && is_symmetric)
    }

    /// Notes the ranks that are spared in one role. `others` are the pairs not seen to pass.
    fn conclude_ranks(
        &mut self,
        role: Quantity,
        ranks: &[Rank],
        passing: &[Pair],
        others: &[Pair],
    ) {
        let in_role = |pair: &Pair| if role == Quantity::Src { pair.0 } else { pair.1 };
        let peer = |pair: &Pair| if role == Quantity::Src { pair.1 } else { pair.0 };
        // A pass speaks of this role only if its other rank can fail in the other role.
        let tells_of_role = |pair: &&Pair| others.iter().any(|other| peer(other) == peer(pair));
        let is_spared = |rank: &Rank| {
            passing.iter().filter(tells_of_role).any(|pair| in_role(pair) == *rank)
                && others.iter().all(|pair| in_role(pair) != *rank)
        };
        let is_spared_self =
            |rank: &Rank| role == Quantity::Src && passing.contains(&(*rank, *rank));
        let mut spared: Vec<_> =
            ranks.iter().copied().filter(|rank| is_spared(rank) || is_spared_self(rank)).collect();

        let name = if role == Quantity::Src { "sender" } else { "receiver" };
        let compare = |comparison, rank: Rank| Condition::Compare(role, comparison, rank.into());
        let first = in_role(&others[0]);
        let is_one_rank = others.iter().all(|pair| in_role(pair) == first);
        if !is_one_rank && spared.first() == Some(&0) && self.narrow_renumbered(role) {
            spared.remove(0);
        }
        if spared.is_empty() {
            return;
        }
        let claims =
            if self.has_both_roles(passing) { &mut self.untested } else { &mut self.needs };
        claims.push(match is_one_rank {
            true => Claim::new(
                format!("rank {first} as the {name}"),
                [compare(Comparison::Equal, first)],
            ),
            false => Claim::new(
                format!("a {name} other than rank {}", words::or(&spared)),
                spared.iter().map(|&rank| compare(Comparison::NotEqual, rank)),
            ),
        });
    }
}
