//! Experiments on numbers: a message's size, and its place in its batch and on its channel.
//!
//! Shrinking has found the least of each. What is left is to see whether there is a greatest.

use std::iter::successors;

use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::{Outcome, Study};
use crate::fuzz::scenario::{Message, Scenario};
use crate::fuzz::shrink::bisect::least;
use crate::fuzz::shrink::lab::facts_of;
use crate::fuzz::shrink::sketch::Sketch;
use crate::words::{count, thousands};

fn at_least(quantity: Quantity, bound: u64) -> Condition {
    Condition::Compare(quantity, Comparison::AtLeast, bound)
}

fn bytes(number: u64) -> String {
    count(number, "byte")
}

impl Study<'_, '_, '_> {
    pub(super) fn study_counts(&mut self) {
        let facts = self.facts;
        let (nth, batch_ops) = (facts.nth, u64::from(facts.batch_ops));
        let own_ops = 1 + u64::from(facts.has(Flag::ToSelf));
        let has_crossing = self.conditions.0.contains(&Condition::Flag(Flag::RecvFirst));
        let sketch = self.shrunk.sketch.as_ref();
        let needs_follower =
            sketch.is_some_and(|it| it.not_last && it.batch_ops == 1 && own_ops == 1);
        if needs_follower && !has_crossing {
            self.note_need("another op after it in its batch", [Condition::Flag(Flag::NotLast)]);
        } else if batch_ops > own_ops && !has_crossing {
            let words = format!("at least {} ops in its batch", thousands(batch_ops));
            self.note_need(words, [at_least(Quantity::BatchOps, batch_ops)]);
        }
        let all = facts_of(&self.shrunk.minimal, self.lab.profile());
        let in_flight = all.iter().map(|facts| u64::from(facts.in_flight)).max().unwrap_or(0);
        let is_crowded =
            batch_ops == 0 && in_flight > own_ops && u64::from(facts.in_flight) > own_ops;
        if is_crowded {
            let outcome = self.try_edit(|scenario| scenario.wait_at_once(|_, _| true));
            if !outcome.still_fails() {
                let condition = at_least(Quantity::InFlight, facts.in_flight.into());
                self.note_need(format!("{in_flight} ops in flight on one rank"), [condition]);
                self.note_way_around("each op waited at once", outcome);
            }
        }
        let is_implied = sketch.is_none() && nth <= in_flight;
        if nth > 1 && !is_implied {
            let words = format!("at least {} messages on its channel", thousands(nth));
            self.note_need(words, [at_least(Quantity::Nth, nth)]);
        }
        // On hardware each of these probes would cost a launch, for a bound that is rarely there.
        // And filler changes the timing, which would pass for a bound.
        if let Some(sketch) =
            sketch.filter(|_| self.lab.is_simulated() && !self.lab.depends_on_timing())
        {
            self.study_greatest_counts(sketch);
        }
    }

    fn study_greatest_counts(&mut self, sketch: &Sketch) {
        const WIDE: u64 = 1200;
        const LONG: u64 = 6000;
        if !self.conditions.0.contains(&Condition::Flag(Flag::Single)) {
            let widened =
                |batch_ops| Sketch { batch_ops, batched: true, ..sketch.clone() }.scenario();
            if let Some((most, ops, outcome)) =
                self.greatest(self.facts.batch_ops.into(), WIDE, widened)
            {
                let condition = Condition::Compare(Quantity::BatchOps, Comparison::AtMost, most);
                self.note_need(
                    format!("at most {} ops in its batch", thousands(most)),
                    [condition],
                );
                self.note_way_around(format!("a batch of {} ops", thousands(ops)), outcome);
            }
        }
        let aged = |nth| Sketch { nth, ..sketch.clone() }.scenario();
        if let Some((most, ..)) = self.greatest(sketch.nth, LONG, aged) {
            let condition = Condition::Compare(Quantity::Nth, Comparison::AtMost, most);
            self.note_need(
                format!("among the first {} on its channel", thousands(most)),
                [condition],
            );
        }
    }

    pub(super) fn study_size(&mut self) {
        let Message { elements, dtype, .. } = *self.scenario.message(self.message);
        let scenario = self.scenario;
        let resized = |new: u64| {
            scenario.edited(|scenario| {
                let alike = scenario
                    .messages
                    .iter_mut()
                    .filter(|m| (m.dtype, m.elements) == (dtype, elements));
                alike.for_each(|message| message.elements = new);
            })
        };
        if elements == 0 {
            self.note_need(
                "an empty message",
                [Condition::Compare(Quantity::Bytes, Comparison::Equal, 0)],
            );
            let outcome = self.try_scenario(resized(1));
            return self.note_way_around("no empty message", outcome);
        }
        if elements > 1 {
            let (outcome, below) =
                (self.try_scenario(resized(elements - 1)), (elements - 1) * dtype.size());
            if !outcome.still_fails() {
                let condition = Condition::Compare(Quantity::Bytes, Comparison::Greater, below);
                self.note_need(format!("more than {}", bytes(below)), [condition]);
                self.note_way_around(format!("at most {}", bytes(below)), outcome);
            }
        }
        // A real failure that hangs on timing is often just rarer at another size.
        if !self.lab.is_simulated() && (self.lab.rate < 1.0 || self.lab.depends_on_timing()) {
            return;
        }
        let large_bytes: u64 = if self.lab.is_simulated() { 8 << 30 } else { 1 << 20 };
        if let Some((most, passing, outcome)) =
            self.greatest(elements, large_bytes / dtype.size(), resized)
        {
            let most = most * dtype.size();
            let condition = Condition::Compare(Quantity::Bytes, Comparison::AtMost, most);
            self.note_need(format!("at most {}", bytes(most)), [condition]);
            self.note_way_around(bytes(passing * dtype.size()), outcome);
        }
    }

    /// If the scenario passes with some number up to `far`: the greatest number from `own` on with
    /// which it fails, that other number, and its pass.
    fn greatest(
        &mut self,
        own: u64,
        far: u64,
        with: impl Fn(u64) -> Scenario,
    ) -> Option<(u64, u64, Outcome)> {
        // Another defect may be why it fails at `far`. Where runs are cheap, look in between too.
        let is_cheap = self.lab.is_simulated();
        let probes = successors(Some(far), |number| is_cheap.then_some(number / 4));
        let (passing, outcome) = (probes.take_while(|&number| number > own))
            .map(|number| (number, self.try_scenario(with(number))))
            .find(|(_, outcome)| outcome.passes())?;
        let first_passing =
            least(passing, |number| number > own && self.try_scenario(with(number)).passes());
        Some((first_passing - 1, passing, outcome))
    }
}
