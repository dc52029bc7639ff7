//! Makes a failure more frequent with the properties that only shift timing: a late rank, and
//! earlier work on a device. Each is kept only where it clearly raises the rate.

use p2pfuzz_schedule::Direction;
use p2pfuzz_sim::fault::Flag;

use super::shrinker::Shrinker;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::property::{Properties, Property, Role};
use crate::fuzz::runner::Tally;
use crate::fuzz::scenario::Spec;

/// Measured rates are rough, so one has to be this many times another to count as higher.
const MARGIN: f64 = 1.5;
/// It also has to be this many standard deviations above it.
const DEVIATIONS: f64 = 2.0;

impl Shrinker<'_, '_, '_> {
    /// `tally` is a sample of the best case. Gives one of the case that is best afterwards.
    pub(super) fn tune_timing(&mut self, mut tally: Tally) -> Tally {
        if self.best.candidate.scenario.is_none() {
            return tally;
        }
        for (property, end) in timing_choices(self.oracle.runner.capabilities().queued) {
            if !tally.is_steady() {
                self.try_timing(property, end, true, &mut tally);
            }
        }
        for (property, end) in timing_choices(true).into_iter().rev() {
            self.try_timing(property, end, false, &mut tally);
        }
        tally
    }

    /// Adds the property at one end of the subject if that is clearly better, or takes it away from
    /// all ends of that direction unless that is clearly worse.
    fn try_timing(&mut self, property: Property, end: Direction, add: bool, tally: &mut Tally) {
        let Some((candidate, spec)) = self.with_timing(property, end, add) else { return };
        if candidate.key == self.best.candidate.key {
            self.best.spec = spec;
            return;
        }
        let new = self.oracle.sample(&candidate);
        let is_kept = if add { is_higher(&new, tally) } else { !is_higher(tally, &new) };
        if let Some(failure) = new.first_failure.clone().filter(|_| is_kept) {
            self.best = Case { candidate, failure, spec };
            *tally = new;
        }
    }

    fn with_timing(
        &self,
        property: Property,
        direction: Direction,
        add: bool,
    ) -> Option<(Candidate, Option<Spec>)> {
        let spec = self.best.spec.as_ref().map(|spec| {
            spec.edited(|spec| {
                let own = &mut spec.ends[direction as usize];
                *own = if add { *own | property.into() } else { *own - property.into() };
            })
        });
        let scenario = match &spec {
            Some(spec) if Some(spec) == self.best.spec.as_ref() => return None,
            Some(spec) => spec.build(),
            None => self.scenario().edited(|scenario| {
                let subject = self.best.subject().map(|subject| subject.message);
                let edit = if add { property.force } else { property.remove };
                property.edit(edit, scenario, |end| {
                    end.direction == direction && (!add || Some(end.message) == subject)
                });
            }),
        };
        Some((self.oracle.admit(scenario)?, spec))
    }
}

/// Each timing property with each end that can have it, the receiver's first.
pub(super) fn timing_choices(has_queue: bool) -> Vec<(Property, Direction)> {
    let mut choices = Vec::new();
    for property in Properties::with_role(Role::Timing).iter() {
        if has_queue || property.flag() != Some(Flag::Busy) {
            choices.extend(property.ends.iter().rev().map(|&end| (property, end)));
        }
    }
    choices
}

fn is_higher(one: &Tally, other: &Tally) -> bool {
    let expected = other.rate() * f64::from(one.runs);
    let deviation = (expected * (1.0 - other.rate())).sqrt();
    let is_significant = f64::from(one.failures) > (expected + DEVIATIONS * deviation).max(1.0);
    is_significant && (one.is_steady() || one.rate() > other.rate() * MARGIN)
}
