//! Which known defect would fail the same way.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Defect, Effect, catalogue};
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
    defects.retain(|defect| {
        let fault = defect.fault();
        facts.iter().any(|facts| fault.applies_to(facts))
    });
    let fails_alike = |defect: &&&Defect| {
        let mut simulator = Simulator::new(profile, vec![defect.fault()]);
        let tally =
            Runner::new(&mut simulator).and_then(|mut runner| runner.repeat(minimal, TIMINGS));
        let failure = tally.ok().and_then(|tally| tally.first_failure);
        failure.is_some_and(|modelled| modelled.could_be(symptom))
    };
    // The simulator buffers no send, so there blocking sends can't trade places as real ones do.
    let trades_alike = |defect: &&&Defect| {
        symptom == Symptom::WrongMessage
            && defect.fault().effect == Effect::Swap
            && defect.affects(profile)
            && facts.iter().any(|facts| facts.nth > 1)
    };
    defects.iter().find(fails_alike).or_else(|| defects.iter().find(trades_alike)).copied()
}
