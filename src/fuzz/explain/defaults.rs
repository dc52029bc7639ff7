//! Experiments on what even the simplest message has: no sync before it, no batch, a dtype, two
//! ranks and a small size.
//!
//! A failure rarely needs any of these, so most experiments on them fail, and a failure costs a
//! launch. They are therefore all changed at once, and tried singly only if that doesn't fail.

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::Flag;

use super::content::{resize, retype, unlike};
use super::ranks::move_between;
use super::{Experiments, Outcome};
use crate::fuzz::property::{Properties, Property, Role};
use crate::fuzz::scenario::{Partner, Scenario};

#[derive(Clone, Copy)]
enum Aspect {
    Property(Property),
    Dtype,
    Size,
    Ranks,
}

impl Experiments<'_, '_, '_> {
    /// Whether the failure depends on timing.
    pub(super) fn is_flaky(&self) -> bool {
        self.oracle.is_flaky(self.case)
    }

    pub(super) fn try_defaults(&mut self) {
        let defaults = self.subject.properties() & Properties::with_role(Role::Default);
        let mut aspects: Vec<_> = defaults.iter().map(Aspect::Property).collect();
        let message = self.message();
        // Shrinking has seen these matter already.
        let mut suspected = Vec::new();
        if message.dtype == Dtype::U8 { &mut aspects } else { &mut suspected }.push(Aspect::Dtype);
        let is_between_first_ranks = message.source == 0 && message.destination <= 1;
        // At another size or between other ranks, a real race is often just rarer.
        if !self.is_flaky() {
            aspects.push(Aspect::Size);
            aspects.extend(is_between_first_ranks.then_some(Aspect::Ranks));
        }
        suspected.extend((!is_between_first_ranks).then_some(Aspect::Ranks));

        suspected.into_iter().for_each(|aspect| self.try_aspect(aspect));
        for (index, &aspect) in aspects.iter().enumerate() {
            if self.try_scenario(self.changed_in(&aspects[index..])).fails() {
                return;
            }
            self.try_aspect(aspect);
        }
    }

    fn changed_in(&self, aspects: &[Aspect]) -> Scenario {
        let message = self.message();
        self.scenario.edited(|scenario| {
            // The size comes before the dtype, which changes the number of elements.
            for aspect in aspects.iter().rev() {
                match *aspect {
                    Aspect::Property(property) => property.remove_everywhere(scenario),
                    Aspect::Dtype => retype(scenario, unlike(message.dtype)),
                    Aspect::Size if message.elements == 0 => {}
                    Aspect::Size => {
                        resize(scenario, message, self.large_elements().max(message.elements));
                    }
                    Aspect::Ranks => {
                        let own = (message.source, message.destination);
                        move_between(scenario, own, (own.1, own.0));
                    }
                }
            }
        })
    }

    fn try_aspect(&mut self, aspect: Aspect) {
        match aspect {
            Aspect::Property(property) => self.try_without_default(property),
            Aspect::Dtype => self.try_other_dtypes(),
            Aspect::Size => self.try_larger(),
            Aspect::Ranks => self.try_other_ranks(),
        }
    }

    /// Batches of one may have passed only because a library runs them one after another. Gives
    /// what came of all the ops in one batch, unless that passed too.
    fn try_in_one_batch(&mut self) -> Option<Outcome> {
        let spec = self.case.spec.as_ref()?.edited(|spec| {
            spec.batch_ops = u64::from(self.subject.facts.in_flight).max(2);
            if self.subject.facts.in_flight == 1 {
                // A plain second op could hide a race, by making the rank wait.
                spec.partner = Some(Partner::Twin);
            }
            spec.chunks = spec.most_chunks();
        });
        let outcome = self.try_scenario(spec.build());
        matches!(outcome, Outcome::Fails(_) | Outcome::Unclear).then_some(outcome)
    }

    fn try_without_default(&mut self, property: Property) {
        let changed = self.changed_in(&[Aspect::Property(property)]);
        // A sync also ends the flight of earlier posts, which may be all that it would show.
        let keeps_flight = self.oracle.admit(changed.clone()).is_none_or(|candidate| {
            candidate.facts.iter().any(|facts| facts.in_flight >= self.subject.facts.in_flight)
        });
        let outcome = if keeps_flight { self.try_scenario(changed) } else { Outcome::Confounded };
        let outcome = match outcome {
            passed @ Outcome::Passes(..) if property.flag() == Some(Flag::Single) => {
                self.try_in_one_batch().unwrap_or(passed)
            }
            outcome => outcome,
        };
        let workarounds = self.workarounds.len();
        self.conclude_property(property, outcome);
        // Workarounds are in the table's order, which these have come too late for.
        if self.workarounds.len() > workarounds && property.remove.is_local() {
            self.workarounds.rotate_right(1);
        }
    }
}
