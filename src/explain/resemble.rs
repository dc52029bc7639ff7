//! Which known defect would fail the same way.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Defect, catalogue};
use p2pfuzz_sim::machine::Simulator;

use crate::compare::Symptom;
use crate::runner::Runner;
use crate::shrink::lab::facts_of;

/// Some defects show only under some timings.
const TIMINGS: u32 = 64;

/// The first catalogue entry whose model gives this symptom on `minimal`, the backend's own first.
pub(crate) fn resembles(
    minimal: &Schedule,
    symptom: Symptom,
    profile: &'static Profile,
) -> Option<&'static Defect> {
    let facts = facts_of(minimal, profile);
    let mut defects: Vec<_> = catalogue().iter().collect();
    defects.sort_by_key(|defect| !defect.affects(profile));
    defects.into_iter().find(|defect| {
        let fault = defect.fault();
        if !facts.iter().any(|facts| fault.applies_to(facts)) {
            return false;
        }
        let mut simulator = Simulator::new(profile, vec![fault]);
        let tally =
            Runner::new(&mut simulator).and_then(|mut runner| runner.repeat(minimal, TIMINGS));
        tally
            .ok()
            .and_then(|tally| tally.first_failure)
            .is_some_and(|modelled| modelled.could_be(symptom))
    })
}
