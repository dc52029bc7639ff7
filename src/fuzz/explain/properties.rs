//! Experiments that take one property of the table away.

use p2pfuzz_schedule::Direction;
use p2pfuzz_sim::fault::{Condition, Flag};

use super::{Claim, Experiments, Outcome, conditions_of};
use crate::fuzz::candidate::Candidate;
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Workaround;
use crate::fuzz::property::{Edit, Properties, Property, Role};
use crate::fuzz::scenario::{DIRECTIONS, Partner, Spec};
use crate::fuzz::steer::property_of;

/// Without a property that shifts timing, a race may be this many times as rare and still be there.
const RARER_WITHOUT_TIMING: f64 = 100.0;

impl Experiments<'_, '_, '_> {
    /// The narrowest come first, so that a broad one may take those away too, as `unbatched` does
    /// with `recv-first`.
    pub(super) fn try_properties(&mut self) {
        for property in self.subject.properties().iter() {
            if property.role != Role::Default && !property.need.is_empty() {
                self.try_without(property);
            }
        }
        // A report names the broadest need first.
        self.needs.reverse();
        self.try_without_twin();
    }

    fn try_without(&mut self, property: Property) {
        let rarer = if property.role == Role::Timing { RARER_WITHOUT_TIMING } else { 1.0 };
        let outcome = self.without(property).map_or(Outcome::Unclear, |it| self.run(it, rarer));
        let alone = outcome.passes().then(|| self.without_only(property)).flatten();
        match (outcome, alone) {
            (Outcome::Passes(schedule, runs), Some(alone)) if !alone.passes() => {
                if !alone.fails() {
                    let condition = property.flag().map(Condition::Flag);
                    self.untested.push(Claim::new(property.need, condition));
                }
                self.workarounds.push(Workaround::new(property.workaround, *schedule, runs));
            }
            (outcome, _) => self.conclude_property(property, outcome),
        }
    }

    /// Some removals take a second property along. Gives what came of removing only this one, unless
    /// shrinking has already seen that pass.
    fn without_only(&mut self, property: Property) -> Option<Outcome> {
        let spec = self.case.spec.as_ref();
        match property.flag()? {
            // Listing the sends first also leaves the receive last. Shrinking puts another receive
            // behind it instead, but a hang may need the send to cross.
            Flag::RecvFirst if spec.is_none() || self.case.failure.symptom == Symptom::Hang => {
                Some(Outcome::Unclear)
            }
            // That receive was on the same channel, and waiting for it can hide a race.
            Flag::RecvFirst if self.is_flaky() && !spec?.message.is_self() => {
                Some(self.try_with_follower(spec?))
            }
            // Splitting the batch also narrows it. Shrinking lists the subject last instead, but a
            // message that it trades places with has to follow it, and a race may have been missed.
            Flag::NotLast if spec?.batch_ops > 2 => {
                let has_twin = spec?.partner == Some(Partner::Twin);
                (has_twin || self.has_traded_places() || self.is_flaky())
                    .then_some(Outcome::Unclear)
            }
            _ => None,
        }
    }

    /// Lists a receive from a third rank behind the subject, in place of the send.
    fn try_with_follower(&mut self, spec: &Spec) -> Outcome {
        let followed = spec.followed_by(Partner::Follower, Direction::Recv);
        if followed.world.ranks > self.oracle.limits.max_ranks {
            return Outcome::Unclear;
        }
        // With only its sender late, the follower is sure to arrive first.
        let late_sender =
            Properties::select(|it| it.role == Role::Timing && it.ends == [Direction::Send]);
        let overtaken = followed.edited(|spec| {
            spec.remove(Properties::with_role(Role::Timing));
            spec.ends[Direction::Send as usize] |= late_sender;
        });
        match self.try_scenario(overtaken.build()) {
            failed @ Outcome::Fails(_) => failed,
            _ => self.try_scenario(followed.build()),
        }
    }

    pub(super) fn conclude_property(&mut self, property: Property, outcome: Outcome) {
        let conditions = match property.flag() {
            Some(flag) if outcome.passes() => self.ends_that_need(property, flag),
            // Most messages have a default. Only one that steering can remove should narrow a defect.
            _ if property.role == Role::Default && !property.remove.is_local() => Vec::new(),
            flag => Vec::from_iter(flag.map(Condition::Flag)),
        };
        let claim = Claim::at_ends(property.need, conditions);
        if self.conclude(claim, property.workaround, outcome) {
            self.needed_properties |= property.into();
        }
    }

    /// The minimal case without `property`, if it can lose that and keep the others.
    fn without(&self, property: Property) -> Option<Candidate> {
        let scenario = match (property.remove, &self.case.spec) {
            (Edit::Spec(remove), spec) => spec.as_ref()?.edited(remove).build(),
            _ => self.scenario.edited(|scenario| property.remove_everywhere(scenario)),
        };
        let candidate = self.oracle.admit(scenario)?;
        let described = candidate.described();
        let is_gone = described.iter().all(|it| !it.properties().contains(property));
        // A change of layout takes narrower properties along, and those have been tried.
        let later = Properties::select(|it| it > property && it.role == Role::Ordinary);
        let others = self.subject.properties() & later;
        let keeps_others = !matches!(property.remove, Edit::End(_))
            || described.iter().any(|it| it.properties() & others == others);
        (is_gone && keeps_others).then_some(candidate)
    }

    /// An end needs the property if the case passes with it at the other end alone.
    fn ends_that_need(&mut self, property: Property, flag: Flag) -> Vec<Condition> {
        // A channel's other messages in the batch are `not-last` at both ends, and may fail too.
        let can_be_last = flag == Flag::NotLast && self.subject.facts.chunks <= 2;
        let can_move = matches!(property.force, Edit::End(_)) || can_be_last;
        let is_per_end = can_move && property.ends.len() > 1;
        // Where a launch is dear, a race's ends aren't worth one: it shows at either, more or less.
        let is_about_timing = matches!(property.role, Role::Timing | Role::Default);
        let is_worth_it = !is_about_timing;
        // A mirror image has the subject's properties at the other rank, all but its place.
        let tells_ends_apart = |spec: &&Spec| match spec.partner {
            Some(Partner::Mirror) => flag == Flag::NotLast,
            Some(Partner::Gate(_)) => flag != Flag::NotLast,
            _ => true,
        };
        let specs = [self.lone, self.case].into_iter().filter_map(|case| case.spec.as_ref());
        let Some(spec) = { specs }.find(tells_ends_apart).filter(|_| is_per_end && is_worth_it)
        else {
            return vec![Condition::Flag(flag)];
        };
        // The move may take another need away, as a sync at a busy end does with the earlier work.
        let needs = conditions_of(&self.needs);
        let recv_first = Property::of(Flag::RecvFirst);
        let claimed = conditions_of(self.needs.iter().chain(&self.untested));
        let may_need_send = claimed.0.iter().any(|it| property_of(it) == Some(recv_first));
        let mut conditions = Vec::new();
        for end in DIRECTIONS {
            let other = end.opposite();
            let moved = spec.edited(|spec| {
                spec.remove(property.into());
                spec.ends[other as usize] |= property.into();
                if flag == Flag::NotLast {
                    // Nothing may follow it on its own channel, which both ends would list.
                    spec.chunks = spec.chunks.min(spec.nth);
                    if !may_need_send {
                        spec.remove(recv_first.into());
                    }
                }
            });
            let has_moved = |candidate: &Candidate| {
                let subject = candidate.facts.iter().find(|facts| moved.is_subject(facts));
                subject.is_some_and(|it| {
                    it.flags_at(other).has(flag) && !it.flags_at(end).has(flag) && needs.hold(it)
                })
            };
            let candidate = self.oracle.admit(moved.build()).filter(has_moved);
            let outcome = candidate.map(|candidate| self.run(candidate, 1.0));
            if outcome.is_some_and(|outcome| self.spares_subject(&moved, &outcome)) {
                conditions.push(Condition::FlagAt(end, flag));
            }
        }
        // To trade places takes a follower in flight. Either end loses that with `not-last`, and
        // may lose it to a sync.
        let may_need_follower = self.case.failure.symptom == Symptom::WrongMessage
            && match flag {
                Flag::NotLast => conditions.len() > 1,
                Flag::Unsynced => self.subject.facts.in_flight > 1,
                _ => false,
            };
        if conditions.is_empty() || may_need_follower {
            vec![Condition::Flag(flag)]
        } else {
            conditions
        }
    }

    fn try_without_twin(&mut self) {
        let Some(spec) = self.case.spec.as_ref().filter(|it| it.partner == Some(Partner::Twin))
        else {
            return;
        };
        let outcome = self.try_scenario(spec.edited(|spec| spec.partner = None).build());
        let claim = Claim::new("a second message like it, in flight on its channel", []);
        self.conclude(claim, "one message at a time", outcome);
    }

    /// Whether the subject of `spec` came to no harm. A filler may have, where that is sure to be
    /// the same in every run.
    pub(super) fn spares_subject(&self, spec: &Spec, outcome: &Outcome) -> bool {
        let Outcome::Fails(failed) = outcome else { return outcome.passes() };
        let (candidate, failure) = &**failed;
        let subject = candidate.facts.iter().find(|facts| spec.is_subject(facts));
        !self.is_flaky() && subject.is_some_and(|subject| !candidate.implicates(failure, subject))
    }
}
