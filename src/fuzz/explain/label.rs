//! Which entry of the catalogue fails the same way. It only labels a finding: what the finding
//! needs is always measured.

use p2pfuzz_schedule::Environment;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Defect, catalogue};
use p2pfuzz_sim::machine::Simulator;

use crate::fuzz::candidate::Case;
use crate::fuzz::runner::Runner;
use crate::fuzz::signature::Signature;

/// Some defects show only under some timings.
const TIMINGS: u32 = 64;

/// The entry that fits the environment and whose model fails like `case`. Of several, that is one
/// of the backend's own profile, then one with the very symptom, then the first.
pub(crate) fn resembles(
    case: &Case,
    profile: &'static Profile,
    environment: &Environment,
) -> Option<&'static Defect> {
    let Case { candidate, failure, .. } = case;
    let model_failure = |defect: &Defect| {
        let fault = defect.fault();
        let mut harmed = candidate.facts.iter().filter(|facts| fault.applies_to(facts));
        harmed.find(|facts| candidate.implicates(failure, facts))?;
        let mut simulator = Simulator::new(profile, vec![fault]);
        let mut runner = Runner::new(&mut simulator).ok()?;
        runner.repeat(&candidate.schedule, TIMINGS).ok()?.first_failure
    };
    let fitting = catalogue().iter().filter(|defect| defect.fits(environment));
    let alike = fitting.filter_map(|defect| {
        let modelled = model_failure(defect)?;
        let has_symptom = modelled.could_be(failure.symptom) || failure.could_be(modelled.symptom);
        // Only real memory can make one defect look like another kind of wrong data.
        let is_alike = has_symptom
            || (!environment.libraries.is_empty() && Signature::of(failure).looks_like(&modelled));
        is_alike.then_some((!defect.affects(profile), !has_symptom, defect))
    });
    alike.min_by_key(|&(is_foreign, differs, _)| (is_foreign, differs)).map(|(.., defect)| defect)
}
