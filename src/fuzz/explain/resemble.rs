//! Which known defect would fail the same way.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_schedule::plan::OpId;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Defect, Effect, Facts, catalogue};
use p2pfuzz_sim::machine::Simulator;

use crate::fuzz::compare::Symptom;
use crate::fuzz::runner::Runner;
use crate::fuzz::shrink::lab::facts_of;

/// Some defects show only under some timings.
const TIMINGS: u32 = 64;

/// The first catalogue entry whose model gives this symptom on `minimal`, the backend's own first.
/// Wrong data has to come in one of the `blamed` receives, if any are known.
pub(crate) fn resembles(
    minimal: &Schedule,
    symptom: Symptom,
    blamed: &[OpId],
    profile: &'static Profile,
) -> Option<&'static Defect> {
    let facts = facts_of(minimal, profile);
    let is_blamed = |recv: &OpId| symptom.is_stop() || blamed.is_empty() || blamed.contains(recv);
    let fails_alike = |defect: &&Defect| {
        let fault = defect.fault();
        if !facts.iter().any(|facts| fault.applies_to(facts) && is_blamed(&facts.recv)) {
            return false;
        }
        let mut simulator = Simulator::new(profile, vec![fault]);
        let tally =
            Runner::new(&mut simulator).and_then(|mut runner| runner.repeat(minimal, TIMINGS));
        let failure = tally.ok().and_then(|tally| tally.first_failure);
        failure.is_some_and(|modelled| modelled.could_be(symptom))
    };
    let own = || catalogue().iter().filter(|defect| defect.affects(profile));
    let swaps = |defect: &&Defect| defect.fault().effect == Effect::Swap;
    let has_traded =
        |it: &Facts| is_blamed(&it.recv) && may_have_traded_places(it, &facts, symptom);
    (own().find(fails_alike))
        .or_else(|| own().find(swaps).filter(|_| facts.iter().any(has_traded)))
        .or_else(|| catalogue().iter().filter(|it| !it.affects(profile)).find(fails_alike))
}

/// Real messages trade places in more ways than simulated ones: after blocking sends, which the
/// library has buffered, and with an empty message, which brings whatever a staging buffer held.
fn may_have_traded_places(message: &Facts, all: &[Facts], symptom: Symptom) -> bool {
    let is_neighbour = |other: &&Facts| {
        (other.src, other.dst) == (message.src, message.dst) && other.nth.abs_diff(message.nth) == 1
    };
    let looks_like_it = |other: &Facts| match symptom {
        Symptom::Zeros | Symptom::Garbage => other.bytes == 0,
        _ => symptom == Symptom::WrongMessage,
    };
    message.in_flight > 1 && all.iter().filter(is_neighbour).any(looks_like_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_forms_of_the_reordering_resemble_it() {
        let resembled = |last_len, symptom| {
            let text = format!(
                "ranks 2
                 rank 0: buf a u8[1]; buf b u8[{last_len}]; send a to 1; send b to 1
                 rank 1: buf x u8[1]; buf y u8[{last_len}]; h = recv x from 0; recv y from 0; wait h"
            );
            resembles(&text.parse().unwrap(), symptom, &[], Profile::ONECCL).map(|it| it.name)
        };
        assert_eq!(resembled(1, Symptom::WrongMessage), Some("oneccl-reorder"));
        assert_eq!(resembled(0, Symptom::Zeros), Some("oneccl-reorder"));
        assert_eq!(resembled(1, Symptom::Zeros), None);
    }
}
