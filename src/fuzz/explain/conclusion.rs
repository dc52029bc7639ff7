//! From the experiments' outcomes to what is said of them.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::claim::{Claim, role_name};
use super::evidence::{NUMBERS, ROLES};
use super::experiments::{Experiments, Sizes};
use super::{RARER_BY_CHANCE, Statement, Statements};
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Workaround;
use crate::fuzz::oracle::Answer;
use crate::fuzz::property::{Described, Properties, Property, Role};
use crate::fuzz::scenario::DIRECTIONS;
use crate::fuzz::shrink::Suspect;
use crate::words::{count, or};

/// Without a property that shifts timing, a race may be this many times as rare and still be there.
const RARER_WITHOUT_TIMING: f64 = 100.0;

/// A claim that a pass has shown: the index of that pass, and its message that lacks the claim.
struct Shown {
    claim: Claim,
    pass: usize,
    message: Described,
}

impl Experiments<'_, '_, '_> {
    pub fn conclude(&mut self) -> Statements {
        let mut doubtful = Vec::new();
        // Only the passes that are reported are worth a proof. One may yet fail, and change the rest.
        let shown = loop {
            let shown = self.shown(&mut doubtful);
            let is_reported = |index: &usize| {
                self.passes[*index].removal.is_some() || shown.iter().any(|it| it.pass == *index)
            };
            match (0..self.passes.len())
                .filter(is_reported)
                .find(|&it| self.passes[it].proof.is_none())
            {
                Some(index) => self.prove(index),
                None => break shown,
            }
        };
        let mut needs: Vec<_> = shown.iter().map(|it| it.claim).collect();
        needs.sort_by_key(|claim| claim.order());
        let mut untested: Vec<Claim> = Vec::new();
        for claim in self.left_by_shrinking().into_iter().chain(doubtful) {
            // The last of the messages that have to be in flight is as far down its channel.
            let is_incidental = matches!(claim, Claim::Above(Quantity::Nth, bound) if needs.iter().any(|it| it.implies(Claim::Above(Quantity::InFlight, bound))));
            let is_implied = needs.iter().chain(&untested).any(|it| it.implies(claim));
            if claim.holds(&self.subject) && !is_implied && !is_incidental {
                untested.push(claim);
            }
        }

        untested.sort_by_key(|claim| claim.order());
        let mut said = Statements {
            conditions_suffice: self.try_needs_alone(&needs),
            needs: self.statements(&needs),
            untested: self.statements(&untested),
            workarounds: Vec::new(),
        };
        let bytes = self.subject.facts.bytes;
        let own_size = Condition::Compare(Quantity::Bytes, Comparison::Equal, bytes);
        match self.sizes {
            Some(Sizes::MultiplesOf(step)) => {
                let words = format!("a multiple of {}", count(step, "byte"));
                said.needs.push(Statement::new(words, [Condition::MultipleOf(step)]));
            }
            Some(Sizes::Irregular) => {
                let words = format!("a size such as {}", count(bytes, "byte"));
                said.untested.push(Statement::new(words, [own_size]));
            }
            None => {}
        }
        let mut removals: Vec<_> =
            self.passes.iter().filter_map(|it| Some((it.removal?, it))).collect();
        removals.sort_by_key(|&(property, _)| property);
        let removals =
            removals.into_iter().map(|(property, pass)| (property.workaround.into(), pass));
        let others =
            shown.iter().filter(|it| !matches!(it.claim, Claim::Has(..) | Claim::NotRank(..)));
        let others = others.map(|it| (it.claim.workaround(&it.message), &self.passes[it.pass]));
        for (words, pass) in removals.chain(others) {
            let schedule = pass.candidate.schedule.clone();
            said.workarounds.extend(pass.proof.map(|runs| Workaround::new(words, schedule, runs)));
        }
        said
    }

    /// The needs that the passes show, less the bounds that others imply. Those that they only
    /// suggest are added to `doubtful`.
    fn shown(&self, doubtful: &mut Vec<Claim>) -> Vec<Shown> {
        let rivals = self.rivals();
        let mut shown = Vec::<Shown>::new();
        doubtful.clear();
        for (pass, messages) in self.passes.iter().map(|pass| &pass.messages).enumerate() {
            // It has passed for a reason that no fact of one message tells.
            if messages.iter().any(|message| self.common.includes(message)) {
                continue;
            }
            for &message in messages {
                let Some(claim) =
                    self.common.need_shown_by(&message).filter(|&it| self.is_sharp(it))
                else {
                    continue;
                };
                let is_weaker = |own: Claim, other: Claim| match own {
                    Claim::Has(property, None) => {
                        matches!(other, Claim::Has(it, _) if it == property)
                    }
                    Claim::Has(..) => own == other,
                    _ => other.implies(own),
                };
                // Larger values aren't tried on a race, and may fail again.
                let is_unprobed = self.is_flaky() && matches!(claim, Claim::Below(..));
                if !rivals.iter().all(|rival| claim.holds(rival))
                    || self.may_need_neighbour(claim)
                    || is_unprobed
                {
                    doubtful.extend((!doubtful.contains(&claim)).then_some(claim));
                } else if !shown.iter().any(|old| is_weaker(claim, old.claim)) {
                    shown.retain(|old| !is_weaker(old.claim, claim));
                    shown.push(Shown { claim, pass, message });
                }
            }
        }
        shown
    }

    /// A bound is stated only where the value next to it has failed, and no gap lies beyond that.
    fn is_sharp(&self, claim: Claim) -> bool {
        let step = |quantity| match quantity {
            Quantity::Bytes => self.subject.facts.dtype.size(),
            _ => 1 + u64::from(self.subject.facts.has(Flag::ToSelf)),
        };
        match claim {
            Claim::Above(Quantity::Bytes, _) | Claim::Below(Quantity::Bytes, _)
                if self.sizes.is_some() =>
            {
                false
            }
            Claim::Above(quantity, bound) => {
                bound + step(quantity) >= self.common.range(quantity).0
            }
            Claim::Below(quantity, bound) => {
                bound <= self.common.range(quantity).1 + step(quantity)
            }
            Claim::Dtype(_) => !self.has_unclear_dtype,
            _ => true,
        }
    }

    /// The other messages of the minimal case that may be the one at fault: the failure points to
    /// them too, and none like them has passed.
    fn rivals(&self) -> Vec<Described> {
        let Self { case, passes, .. } = self;
        let outline = |it: &Described| {
            let numbers = NUMBERS.map(|number| it.facts.quantity(number));
            (it.ends, numbers, it.facts.dtype, it.facts.src, it.facts.dst)
        };
        let passed: rustc_hash::FxHashSet<_> =
            passes.iter().flat_map(|pass| &pass.messages).map(outline).collect();
        let mut messages = case.candidate.described();
        messages.retain(|it| {
            case.candidate.implicates(&case.failure, &it.facts) && !passed.contains(&outline(it))
        });
        // Shrinking has made plain what it could, so one that is plainer than the subject is no rival.
        messages.retain(|it| it.details() >= self.subject.details());
        messages
    }

    /// Whether taking `claim` away has also taken away a second message that the failure may need: the
    /// one that the subject trades places with, the other half of a cycle, or one that overtakes it.
    fn may_need_neighbour(&self, claim: Claim) -> bool {
        let trades_places =
            self.case.failure.symptom == Symptom::WrongMessage && self.scenario.ops() > 1;
        match claim {
            Claim::Has(property, _) => match property.flag() {
                Some(Flag::NotLast) => trades_places,
                Some(Flag::RecvFirst) => trades_places || self.case.is_cycle() || self.is_flaky(),
                _ => false,
            },
            Claim::Above(Quantity::Chunks | Quantity::BatchOps, 1) if trades_places => true,
            // The op that has taken its place is a receive, and waiting for that hides an early send.
            Claim::Above(Quantity::Chunks, _) => {
                self.is_flaky()
                    && self.subject.properties().each().any(|it| it.role == Role::EarlyUse)
            }
            Claim::Below(Quantity::Bytes, _) => false,
            Claim::NotRank(..) | Claim::Below(..) => self.case.is_cycle(),
            _ => false,
        }
    }

    fn prove(&mut self, index: usize) {
        let pass = &self.passes[index];
        let lacks_timing = |message: &Described| {
            let timing = self.common.properties() & Properties::with_role(Role::Timing);
            self.common
                .need_shown_by(message)
                .is_some_and(|it| timing.each().any(|own| it == Claim::Has(own, None)))
        };
        let rarer = match self.is_flaky() {
            true if pass.messages.iter().any(lacks_timing) => RARER_WITHOUT_TIMING,
            true => RARER_BY_CHANCE,
            false => 1.0,
        };
        match self.oracle.prove(&pass.candidate, self.oracle.rate / rarer, Some(self.case)) {
            Answer::Passes(runs) => self.passes[index].proof = Some(runs),
            Answer::Fails(failure) => {
                let pass = self.passes.remove(index);
                self.note_failure(&pass.candidate, &failure);
            }
            _ => drop(self.passes.remove(index)),
        }
    }

    /// What sets the subject apart from the simplest message, and no failure has done without.
    fn left_by_shrinking(&self) -> Vec<Claim> {
        let properties = self.common.properties() - Properties::with_role(Role::Default);
        let mut claims: Vec<_> = properties.each().map(|it| Claim::Has(it, None)).collect();
        let facts = &self.subject.facts;
        for quantity in
            NUMBERS.into_iter().filter(|&it| it != Quantity::Bytes || self.sizes.is_none())
        {
            let step = if quantity == Quantity::Bytes { facts.dtype.size() } else { 1 };
            let own = facts.quantity(quantity);
            let is_left = own > step && self.common.range(quantity).0 == own;
            claims.extend(is_left.then(|| Claim::Above(quantity, own - step)));
        }
        claims.extend((facts.bytes == 0).then_some(Claim::Below(Quantity::Bytes, 1)));
        claims.extend(
            self.common.dtype.filter(|&it| it != p2pfuzz_schedule::Dtype::U8).map(Claim::Dtype),
        );
        claims
    }

    /// The claims in words. Those on one property or one role make one statement.
    fn statements(&self, claims: &[Claim]) -> Vec<Statement> {
        let is_one = |a: &Claim, b: &Claim| match (a, b) {
            (Claim::Has(a, _), Claim::Has(b, _)) => a == b,
            (Claim::NotRank(a, _), Claim::NotRank(b, _)) => a == b,
            _ => false,
        };
        let statement = |claims: &[Claim]| {
            let conditions = claims.iter().filter_map(|claim| claim.condition());
            match *claims {
                [Claim::NotRank(role, _), ..] => self.ranks_statement(role, claims),
                [Claim::Has(property, _), _] => {
                    Statement::new(format!("{} at both ends", property.need), conditions)
                }
                _ => Statement::new(claims[0].words(), conditions),
            }
        };
        claims.chunk_by(is_one).map(statement).collect()
    }

    fn ranks_statement(&self, role: Quantity, claims: &[Claim]) -> Statement {
        let (own, name) = (self.subject.facts.quantity(role), role_name(role));
        let is_spared = |rank: &Rank| claims.contains(&Claim::NotRank(role, *rank));
        let ranks = self.oracle.limits.max_ranks.max(self.scenario.world.ranks);
        let spared: Vec<_> = (0..ranks).filter(is_spared).collect();
        let has_one_rank = self
            .common
            .ranks
            .iter()
            .flatten()
            .zip(ROLES)
            .any(|(ranks, it)| it == role && ranks.len() == 1);
        // One rank is named only if enough others were seen to be spared.
        if has_one_rank && spared.len() as u32 + 1 >= ranks.min(4) {
            let condition = Condition::Compare(role, Comparison::Equal, own);
            return Statement::new(format!("rank {own} as the {name}"), [condition]);
        }
        let conditions = claims.iter().filter_map(|claim| claim.condition());
        Statement::new(format!("a {name} other than rank {}", or(&spared)), conditions)
    }

    /// The check on an explanation: whether the plainest message with these needs fails too. It keeps
    /// what shifts the timing, without which a race might not show.
    fn try_needs_alone(&mut self, needs: &[Claim]) -> Option<bool> {
        let mut alone = Suspect::of(&self.scenario.world, &self.subject);
        let is_needed =
            |property: Property| needs.iter().any(|it| it.implies(Claim::Has(property, None)));
        for property in Property::all().filter(|&it| it.is_removable() && !is_needed(it)) {
            property.remove_at(&mut alone.message, &DIRECTIONS);
        }
        let least = |quantity| {
            let bound =
                |value: &u64| needs.iter().any(|it| it.implies(Claim::Above(quantity, *value)));
            let own = self.subject.facts.quantity(quantity);
            if own > 1 && bound(&(own - 1)) { own } else { own.min(1) }
        };
        alone.facts.nth = least(Quantity::Nth);
        [alone.facts.chunks, alone.facts.batch_ops, alone.facts.in_flight] =
            [Quantity::Chunks, Quantity::BatchOps, Quantity::InFlight].map(|it| least(it) as u32);
        let mut scenarios = vec![alone.among(alone.neighbour())];
        if self.case.is_cycle() || self.case.failure.symptom == Symptom::WrongMessage {
            // It takes two such messages to wait for each other, or to trade places.
            scenarios.push(alone.among(alone.message));
            scenarios.extend(alone.small_scenarios(alone.message));
        }
        let meets_needs = |message: &Described| needs.iter().all(|need| need.holds(message));
        let mut suffice = None;
        for scenario in scenarios {
            let candidate =
                self.oracle.admit(scenario).filter(|it| it.described().iter().any(meets_needs));
            match candidate.map(|it| self.oracle.ask(&it)) {
                Some(Answer::Fails(_)) => return Some(true),
                Some(Answer::Passes(_)) => suffice = Some(false),
                _ => {}
            }
        }
        suffice
    }
}
