//! The one rule for "the same defect".
//!
//! Conditions describe one message. A defect that takes several, or that is a race, also fails
//! outside its conditions, and those failures shrink to minimal cases of their own: its *forms*.
//! Shrinking leaves only what a failure needs. So a case that has all that a form has, and fails the
//! same way, is taken for that defect again.

use p2pfuzz_schedule::{Dtype, Schedule, StopKind, Switch};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Comparison, Condition, Conditions, Facts, Quantity};

use crate::fuzz::candidate::Candidate;
use crate::fuzz::compare::Failure;
use crate::fuzz::finding::{Finding, Known};
use crate::fuzz::property::{Properties, Role, describe};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::Complexity;
use crate::fuzz::signature::Signature;
use crate::fuzz::steer::property_of;

/// One way in which a defect has shown.
#[derive(Debug)]
pub(crate) struct Form {
    pub id: String,
    /// That of its minimal schedule.
    key: u64,
    pub is_confirmed: bool,
    /// The lowest is the one to report. One that sometimes passes may need what its repeats leave behind.
    pub order: (bool, Complexity),
    /// Its kind of failure, and its settings.
    signature: Signature,
    /// The messages that it can harm: those that meet any of these.
    at_risk: Vec<Conditions>,
    /// What it was shown to need.
    needs: Conditions,
    facts: Vec<Facts>,
    traits: Traits,
    /// The library's own words for an error, less any numbers.
    error: Option<String>,
    is_flaky: bool,
    /// Whether an earlier campaign found it. What is put down to it is then not reported at all.
    is_known: bool,
    /// Whether it fails steadily, by way of several messages, for a reason that its needs don't give.
    is_unexplained: bool,
    /// Whether its conditions cover all its failures. They don't if it takes several messages, or
    /// if something was left untested.
    pub is_exact: bool,
}

impl Form {
    pub fn of(finding: &Finding, at_risk: Vec<Conditions>, is_flaky: bool) -> Self {
        let Finding { failure, explanation, .. } = finding;
        let signature = Signature { settings: finding.settings.clone(), ..Signature::of(failure) };
        let stop = failure.observation.stops.iter().find(|stop| stop.rank == failure.rank);
        let mut form = Self::new(finding.id(), &finding.minimal, finding.profile, signature);
        form.order.0 = finding.failures < finding.runs;
        Self {
            is_confirmed: finding.is_confirmed(),
            at_risk,
            needs: explanation.conditions.parse().unwrap_or_default(),
            error: stop.and_then(|stop| match &stop.kind {
                StopKind::Error(text) => Some(text.replace(|it: char| it.is_ascii_digit(), "")),
                _ => None,
            }),
            is_flaky,
            is_exact: !form.takes_several()
                && (form.traits.has_call || explanation.untested.is_empty()),
            is_unexplained: form.takes_several()
                && !(is_flaky || form.traits.has_call)
                && explanation.conditions_suffice != Some(true),
            ..form
        }
    }

    /// `signature` has its conditions.
    pub fn of_known(known: &Known, signature: Signature, profile: &Profile) -> Self {
        Self {
            at_risk: vec![signature.conditions.clone()],
            needs: signature.conditions.clone(),
            is_flaky: known.failures < known.runs,
            is_known: true,
            ..Self::new(known.id.clone(), &known.minimal, profile, signature)
        }
    }

    fn new(id: String, minimal: &Schedule, profile: &Profile, signature: Signature) -> Self {
        let candidate = Candidate::of_schedule(minimal.clone(), profile).ok();
        let (scenario, facts, key) = candidate
            .map(|it| (Scenario::lift(&it.plan, profile), it.facts, it.key))
            .unwrap_or_default();
        Self {
            id,
            key,
            is_confirmed: true,
            order: (false, Complexity::of(&scenario)),
            signature,
            at_risk: Vec::new(),
            needs: Conditions::default(),
            traits: Traits::of(&scenario, &facts),
            facts,
            error: None,
            is_flaky: false,
            is_known: false,
            is_unexplained: false,
            is_exact: true,
        }
    }

    /// The key of its minimal schedule and how that fails, if it is known to with these variables.
    pub fn case_under(&self, settings: &Switch) -> Option<(u64, Signature)> {
        let is_known = self.is_confirmed && self.signature.applies_under(settings);
        is_known.then(|| (self.key, self.signature.clone()))
    }

    /// Whether `failure` can't be another form of it, however that shrinks.
    pub fn rules_out(&self, failure: &Failure) -> bool {
        self.is_confirmed && !self.is_unexplained && !self.signature.looks_like(failure)
    }

    /// Whether used ranks would give it in place of `failure`, whatever was run.
    pub fn hides_on_used_ranks(&self, failure: &Failure) -> bool {
        let is_late =
            |it: &_| matches!(it, Condition::Compare(Quantity::Nth, Comparison::AtLeast, _));
        self.needs.0.iter().any(is_late) && self.signature.looks_like(failure)
    }

    /// Its needs of size and dtype. Two defects seldom agree in several of those.
    fn data_needs(&self) -> Vec<&Condition> {
        let is_of_data =
            |it: &&_| matches!(it, Condition::Compare(Quantity::Bytes, ..) | Condition::Dtype(_));
        self.needs.0.iter().filter(is_of_data).collect()
    }

    /// Several messages can do the work of a detail, or of other details. That is too weak a sign
    /// to leave a failure unreported, so it doesn't count for what an earlier campaign found.
    fn is_other_way_to(&self, other: &Self) -> bool {
        let outline = |Self { signature, traits, .. }: &Self| {
            (signature.symptoms[0], traits.ops, traits.bytes, traits.others)
        };
        let is_alike = !self.signature.symptoms[0].is_stop() && outline(self) == outline(other);
        let has_same_data = self.data_needs().len() > 1 && self.data_needs() == other.data_needs();
        other.takes_several() && !(self.is_known || other.is_known) && (is_alike || has_same_data)
    }

    fn takes_several(&self) -> bool {
        self.traits.ops > 1
    }

    /// Whether `later` is this defect again. One that has grown steadily past what an earlier campaign
    /// found is news, unless it is that with another op or kind of collective.
    pub fn is_same(&self, later: &Self) -> bool {
        let may_be_wider = !self.is_known || later.is_flaky || later.at_risk.len() > 1;
        self.accounts_for(later)
            || (may_be_wider && later.accounts_for(self))
            || self.is_alike_and_unconfirmed(later)
    }

    /// Unconfirmed failures can't be told apart, so one of each kind stands for all.
    pub fn is_alike_and_unconfirmed(&self, other: &Self) -> bool {
        !self.is_confirmed && !other.is_confirmed && self.signature.shares_kind(&other.signature)
    }

    fn accounts_for(&self, other: &Self) -> bool {
        if !self.is_confirmed || !self.signature.applies_under(&other.signature.settings) {
            return false;
        }
        let is_at_risk = self.at_risk.iter().any(|it| other.facts.iter().any(|own| it.hold(own)));
        // Lower bounds are among the traits. Other forms may have other ends and upper bounds.
        let has_needs = self.needs.0.iter().all(|&need| match need {
            Condition::Compare(_, Comparison::AtLeast | Comparison::Greater, _) => true,
            Condition::Compare(..) if self.is_unexplained || self.is_flaky => true,
            // Without what shifts its timing, a race is only rarer.
            _ if other.is_flaky && property_of(&need).is_some_and(|it| it.role == Role::Timing) => {
                true
            }
            Condition::FlagAt(_, flag) => other.facts.iter().any(|it| it.has(flag)),
            _ => other.facts.iter().any(|it| need.holds(it)),
        });
        let has_all = has_needs && other.traits.include(&self.traits);
        let (is_several, is_race) = (self.takes_several(), self.is_flaky && other.is_flaky);
        match (self.signature.shares_kind(&other.signature), other.is_confirmed) {
            (true, true) => {
                let has_same_error = self.error.is_some() && self.error == other.error;
                is_at_risk
                    || (has_all && (is_several || is_race || !self.is_exact))
                    || self.is_other_way_to(other)
                    || (has_same_error && (self.is_unexplained || other.is_unexplained))
            }
            // The rest of what it took may have come earlier in its launch.
            (true, false) => {
                is_at_risk || (self.is_flaky && has_needs) || (is_several && !self.is_known)
            }
            // State that has gone wrong gives a hang as readily as wrong data.
            (false, true) => self.is_unexplained && has_all,
            // Shrinking avoids the messages at risk, and so the failure had no way to come back.
            (false, false) => self.is_unexplained || (is_at_risk && !self.is_known),
        }
    }
}

/// What sets a schedule apart from one plain message.
#[derive(Debug)]
struct Traits {
    properties: Properties,
    has_call: bool,
    /// A third rank, a group, a dtype other than `u8`, an empty message.
    others: [bool; 4],
    ops: u64,
    bytes: u64,
}

impl Traits {
    fn of(scenario: &Scenario, facts: &[Facts]) -> Self {
        let all = describe(scenario, facts).fold(Properties::default(), |a, b| a | b.properties());
        Self {
            properties: all & Properties::select(|it| it.is_removable()),
            has_call: scenario.calls().next().is_some(),
            others: [
                scenario.world.ranks > 2,
                !scenario.world.groups.is_empty(),
                facts.iter().any(|it| it.dtype != Dtype::U8),
                facts.iter().any(|it| it.bytes == 0),
            ],
            ops: scenario.ops(),
            bytes: facts.iter().fold(0, |sum, it| it.bytes.max(1).saturating_add(sum)),
        }
    }

    /// Forms trade a few messages for size, or the other way round, so the amounts need only be near.
    fn include(&self, other: &Self) -> bool {
        let is_near = |own: u64, its: u64| own >= its - its / 4;
        self.properties.contains(other.properties)
            && self.has_call == other.has_call
            && self.others.iter().zip(other.others).all(|(&own, its)| own || !its)
            && is_near(self.ops, other.ops)
            && is_near(self.bytes, other.bytes)
    }
}
