//! Experiments on a message's counts: its place on its channel, and how many ops are in its batch
//! and in flight with it. A spec changes one count and holds the others.

use p2pfuzz_sim::fault::{Comparison, Condition, Facts, Flag, Quantity};

use super::{Claim, Experiments, Outcome};
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Symptom;
use crate::fuzz::property::{Properties, Property, Role};
use crate::fuzz::scenario::Spec;
use crate::fuzz::shrink::bisect::least;
use crate::words::{count, thousands};

/// A channel's messages in a batch are among its ops, and those among the ops in flight. So a need
/// for one of these implies the same number of the next. `Nth` is independent.
const COUNTS: [Quantity; 4] =
    [Quantity::Chunks, Quantity::BatchOps, Quantity::InFlight, Quantity::Nth];
/// The counts that are tried in search of an upper bound, up to about what a campaign of the
/// default length reaches. Those up to `SMALL` are all tried.
const WIDTH_PROBES: [u64; 3] = [32, 512, 16_384];
const NTH_PROBES: [u64; 3] = [32, 1024, 65_536];
const SMALL: u64 = 12;
/// More ops in flight may make a race this many times as rare.
const RARER_WHEN_CROWDED: f64 = 20.0;

/// As in `3 ops in its batch`.
fn words(quantity: Quantity, value: u64) -> String {
    match quantity {
        Quantity::Chunks => format!("{} of its channel in one batch", count(value, "message")),
        Quantity::BatchOps => format!("{} in its batch", count(value, "op")),
        Quantity::InFlight => format!("{} in flight on one rank", count(value, "op")),
        _ => format!("{} on its channel", count(value, "message")),
    }
}

fn at_least(quantity: Quantity, bound: u64) -> Claim {
    let condition = Condition::Compare(quantity, Comparison::AtLeast, bound);
    Claim::new(format!("at least {}", words(quantity, bound)), [condition])
}

impl Experiments<'_, '_, '_> {
    /// The spec to vary, with the counts that its subject really has.
    fn measured_spec(&self) -> Option<Spec> {
        let subject = self.lone.subject()?;
        Some(self.lone.spec.as_ref()?.edited(|spec| spec.take_counts(&subject.facts)))
    }

    fn with_count(&self, spec: &Spec, quantity: Quantity, value: u64) -> Spec {
        spec.edited(|spec| {
            spec.set(quantity, value);
            if quantity == Quantity::Chunks {
                spec.batch_ops = spec.batch_ops.max(1);
            } else if spec.message.is_self() {
                // An odd op has to go to another rank.
                spec.chunks = spec.chunks.min(spec.batch_ops / 2);
            }
            let needs_other_channel = spec.batch_ops > spec.chunks.max(1) * spec.ops_per_message();
            if needs_other_channel && self.oracle.limits.max_ranks > 1 {
                spec.add_peer();
            }
        })
    }

    /// The facts that the subject has when all its counts are as low as its properties allow.
    fn floors(&self, spec: &Spec) -> Option<Facts> {
        self.facts_of(&spec.edited(|spec| {
            spec.set(Quantity::InFlight, 1);
            spec.nth = 1;
        }))
    }

    /// The counts that the subject really gets, which its properties and the others may raise.
    fn facts_of(&self, spec: &Spec) -> Option<Facts> {
        let candidate = Candidate::of_scenario(spec.build(), self.oracle.profile()).ok()?;
        candidate.facts.into_iter().find(|facts| spec.is_subject(facts))
    }

    pub(super) fn try_lower_counts(&mut self) {
        let spec = self.measured_spec();
        let floors = spec.as_ref().and_then(|spec| self.floors(spec));
        let ops_each = 1 + u64::from(self.subject.facts.has(Flag::ToSelf));
        // What the counts before this one have been shown to imply of it.
        let mut implied = 0;
        for quantity in COUNTS {
            let value = self.subject.facts.quantity(quantity);
            let own = floors.map_or(1, |floors| floors.quantity(quantity));
            let floor = if quantity == Quantity::Nth { own } else { own.max(implied) };
            let bound = match spec.as_ref().filter(|_| floors.is_some()) {
                _ if value <= floor => None,
                Some(spec) => self.try_lower(spec, quantity, floor, value),
                None => {
                    self.untested.push(at_least(quantity, value));
                    Some(value)
                }
            };
            let ops = if quantity == Quantity::Chunks { ops_each } else { 1 };
            implied = implied.max(bound.unwrap_or(0) * ops);
        }
    }

    /// The least count above `floor` that the failure needs, if it needs any.
    fn try_lower(&mut self, spec: &Spec, quantity: Quantity, floor: u64, own: u64) -> Option<u64> {
        let try_count = |this: &mut Self, value| {
            this.try_scenario(this.with_count(spec, quantity, value).build())
        };
        let mut bound = own;
        let mut outcome = try_count(self, own - 1);
        if outcome.fails() && own - 1 > floor && try_count(self, floor).passes() {
            bound = least(own - 1, |value| value > floor && !try_count(self, value).passes());
            outcome = try_count(self, bound - 1);
        }
        let is_stop = self.case.failure.symptom.is_stop();
        let is_confounded = match quantity {
            // The one filler of the batch may be at fault, and it leaves the batch too.
            Quantity::Chunks
                if bound == 2 && is_stop && spec.batch_ops > 2 * spec.ops_per_message() =>
            {
                true
            }
            Quantity::Chunks if bound == 2 && spec.is_crossed() => true,
            // The op that takes its place in the batch is a receive, and the wait for that hides
            // a send that is done too early.
            Quantity::Chunks
                if self.needed_properties.contains(Property::of(Flag::Overwritten))
                    && self.is_early_use() =>
            {
                true
            }
            Quantity::Chunks | Quantity::BatchOps => {
                bound == floor + 1 && self.has_traded_with_filler()
            }
            // Only fillers have moved behind the subject, and waiting for those can hide a race.
            Quantity::Nth => bound > 2 && bound <= spec.packed_nth() && self.is_early_use(),
            _ => false,
        };
        if is_confounded && outcome.passes() {
            outcome = Outcome::Unclear;
        }
        let workaround = format!("at most {}", words(quantity, bound - 1));
        self.conclude(at_least(quantity, bound), workaround, outcome).then_some(bound)
    }

    /// Whether the failure may be an op that is done too early. Any other op that its rank has to
    /// wait for hides that.
    fn is_early_use(&self) -> bool {
        let watchful = self.needed_properties & Properties::with_role(Role::Watchful);
        let is_race = matches!(self.case.failure.symptom, Symptom::Late | Symptom::WrongMessage);
        self.scenario.ends().any(|end| end.usage.late)
            || ((is_race || self.is_flaky()) && watchful != Properties::default())
    }

    /// Either of two messages that trade places may be the one at fault.
    fn has_traded_with_filler(&self) -> bool {
        self.has_traded_with(|nth| nth < self.subject.facts.nth)
    }

    pub(super) fn has_traded_places(&self) -> bool {
        self.has_traded_with(|nth| nth != self.subject.facts.nth)
    }

    fn has_traded_with(&self, is_its_place: impl Fn(u64) -> bool) -> bool {
        let Case { candidate, failure, .. } = self.case;
        let mut others = candidate.facts.iter().filter(|facts| is_its_place(facts.nth));
        failure.symptom == Symptom::WrongMessage
            && others.any(|it| candidate.implicates(failure, it))
    }

    /// Few failures have an upper bound, and each experiment that finds none costs a launch.
    pub(super) fn try_higher_counts(&mut self) {
        let Some(spec) = self.measured_spec() else { return };
        if !self.is_early_use() {
            self.try_wider(&spec);
        }
        // A higher `nth` moves fillers in front of the subject, which may have traded places with one.
        let needs_followers =
            self.case.failure.symptom == Symptom::WrongMessage && spec.nth < spec.packed_nth();
        if !needs_followers && let Some(value) = self.first_sparing(&spec, Quantity::Nth) {
            self.try_higher(&spec, Quantity::Nth, value, Quantity::Nth);
        }
    }

    fn try_wider(&mut self, spec: &Spec) {
        let mut widths = match self.needed_properties.contains(Property::of(Flag::Single)) {
            true => &[Quantity::InFlight][..],
            false => &[Quantity::InFlight, Quantity::BatchOps, Quantity::Chunks],
        };
        // A wait for another post gives late data the time to land.
        if self.case.failure.symptom == Symptom::Late {
            widths = &widths[1..];
        }
        // The last of them raises the others with it, so one probe serves all.
        while let Some(&narrowest) = widths.last()
            && let Some(value) = self.first_sparing(spec, narrowest)
            && let Some(spared) = self.facts_of(&self.with_count(spec, narrowest, value))
            && let Some(bounded) = widths
                .iter()
                .position(|&it| self.try_higher(spec, it, spared.quantity(it), narrowest))
        {
            widths = &widths[..bounded];
        }
    }

    fn is_spared(&mut self, spec: &Spec, quantity: Quantity, value: u64) -> bool {
        let mut raised = self.with_count(spec, quantity, value);
        if quantity == Quantity::BatchOps && self.has_traded_places() {
            // The batch's new ops are on another channel, and must not push that message out of flight.
            raised.in_flight = raised.in_flight.max(value + 1);
        }
        let is_crowded = self.is_flaky() && quantity != Quantity::Nth;
        let rarer = if is_crowded { RARER_WHEN_CROWDED } else { 1.0 };
        let outcome = self.try_as_rare(raised.build(), rarer);
        // Raising one count may move another, and so take a known need from the subject.
        self.spares_subject(&raised, &outcome)
            && self.facts_of(&raised).is_some_and(|facts| self.lasting_needs().hold(&facts))
    }

    /// The first count that is tried above the subject's own and with which it is spared.
    fn first_sparing(&mut self, spec: &Spec, quantity: Quantity) -> Option<u64> {
        let own = self.subject.facts.quantity(quantity);
        let large = if quantity == Quantity::Nth { NTH_PROBES } else { WIDTH_PROBES };
        let probes = (own + 2..=SMALL).chain(large).filter(|&value| value > own + 1);
        [own + 1].into_iter().chain(probes).find(|&value| self.is_spared(spec, quantity, value))
    }

    /// Says whether the subject is spared at `value`, and then finds where that starts. Raising
    /// `narrowest` raises `quantity` too.
    fn try_higher(
        &mut self,
        spec: &Spec,
        quantity: Quantity,
        value: u64,
        narrowest: Quantity,
    ) -> bool {
        let own = self.subject.facts.quantity(quantity);
        if value <= own || !self.is_spared(spec, quantity, value) {
            return false;
        }
        let first = least(value, |value| value > own && self.is_spared(spec, quantity, value));
        let built = self.facts_of(&self.with_count(spec, quantity, first));
        let first = built.map_or(first, |facts| facts.quantity(quantity));
        let is_one_gap = !self.is_spared(spec, quantity, first + 1);
        // Among large counts a probe meets a single gap only by chance: one wrong byte in 256 is right.
        if is_one_gap && first > own + SMALL {
            return false;
        }
        // A bound has to hold however it is passed.
        if !is_one_gap && !self.is_spared(spec, narrowest, first + 1) {
            return false;
        }
        let (words, comparison, bound) = match (is_one_gap, quantity) {
            (true, _) => {
                (format!("other than {}", words(quantity, first)), Comparison::NotEqual, first)
            }
            (false, Quantity::Nth) => {
                let words = format!("among the first {} on its channel", thousands(first - 1));
                (words, Comparison::AtMost, first - 1)
            }
            (false, _) => {
                (format!("at most {}", words(quantity, first - 1)), Comparison::AtMost, first - 1)
            }
        };
        let claim = Claim::new(words, [Condition::Compare(quantity, comparison, bound)]);
        match self.try_scenario(self.with_count(spec, quantity, first).build()) {
            _ if is_one_gap && quantity == Quantity::Nth && self.has_traded_with_filler() => {
                self.untested.push(claim);
            }
            passed @ Outcome::Passes(..) => {
                self.conclude(claim, self::words(quantity, first), passed);
            }
            // A filler failed in the subject's place, so this is no workaround.
            _ => self.needs.push(claim),
        }
        true
    }
}
