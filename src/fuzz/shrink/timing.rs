//! Makes a failure more frequent with the properties that only shift timing: a late rank, and
//! earlier work on a device. Each is kept only where it clearly raises the rate.

use p2pfuzz_schedule::Direction;
use p2pfuzz_sim::fault::Flag;

use crate::fuzz::candidate::Case;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::property::{Described, Properties, Property, Role};
use crate::fuzz::runner::Tally;

/// Measured rates are rough, so one has to be this many times another to count as higher.
const MARGIN: f64 = 1.5;
/// It also has to be this many standard deviations above it.
const DEVIATIONS: f64 = 2.0;

/// `tally` is a sample of `best`. Both are replaced where another timing is better.
pub(super) fn tune(oracle: &mut Oracle, best: &mut Case, tally: &mut Tally) {
    let additions = timing_choices(oracle.runner.capabilities().queued);
    let additions = additions.into_iter().map(|choice| (choice, true));
    let removals = timing_choices(true).into_iter().rev().map(|choice| (choice, false));
    let mut added = Vec::new();
    for ((property, end), adds) in additions.chain(removals) {
        let Some(scenario) = best.candidate.scenario.as_ref() else { return };
        let changed = scenario.edited(|scenario| match best.subject().filter(|_| adds) {
            Some(Described { place, .. }) => {
                scenario.edit_messages(place..place + 1, |it| property.force_at(it, &[end]));
            }
            None if adds => {}
            None => scenario.messages_mut().for_each(|it| property.remove_at(it, &[end])),
        });
        if changed == *scenario
            || (adds && tally.is_nearly_steady())
            || added.contains(&(property, end))
        {
            continue;
        }
        let Some(candidate) = oracle.admit(changed) else { continue };
        let mut new = oracle.sample(&candidate);
        // A sample of slow runs is short, and may be too short to show that none would pass.
        for _ in 0..2 {
            if adds && new.is_steady() && !is_higher(&new, tally) {
                new.merge(oracle.sample(&candidate));
            }
        }
        let is_kept = if adds { is_higher(&new, tally) } else { !is_higher(tally, &new) };
        if let Some(failure) = new.first_failure.clone().filter(|_| is_kept) {
            (*best, *tally) = (Case { candidate, failure }, new);
            added.push((property, end));
        }
    }
}

/// Each timing property with each end that can have it, the receiver's first.
pub(super) fn timing_choices(has_queue: bool) -> Vec<(Property, Direction)> {
    let mut choices = Vec::new();
    for property in Properties::with_role(Role::Timing).each() {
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
    is_significant && (one.is_nearly_steady() || one.rate() > other.rate() * MARGIN)
}
