//! Tries the backend's switches on a minimal case. Each takes a launch of its own.

use p2pfuzz_schedule::Switch;
use p2pfuzz_sim::fault::Flag;

use super::RARER_BY_CHANCE;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::finding::Workaround;
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::property::Property;

/// A path that ignores queued work fails at least this often behind a busy device, however rare
/// the failure under study is.
const BUSY_RATE: f64 = 0.75;

/// The switches that make `case` pass, on top of the variables that it needs.
pub(crate) fn curing_switches(oracle: &mut Oracle, case: &Case) -> Vec<Workaround> {
    let settings = oracle.runner.switch().clone();
    let with_settings = |switch: &Switch| {
        let is_overridden = |name: &String| switch.0.iter().any(|(other, _)| other == name);
        let kept = settings.0.iter().filter(|(name, _)| !is_overridden(name));
        Switch(kept.chain(&switch.0).cloned().collect())
    };
    let switches = oracle.runner.capabilities().switches.clone();
    let busy = with_busy_devices(oracle, case);
    let rarer = if oracle.is_flaky(case) { RARER_BY_CHANCE } else { 1.0 };
    let mut cures = Vec::new();
    for switch in &switches {
        oracle.runner.set_switch(&with_settings(switch));
        if let Answer::Passes(runs) = oracle.prove(&case.candidate, oracle.rate / rarer, None)
            && busy
                .iter()
                .all(|busy| matches!(oracle.prove(busy, BUSY_RATE, None), Answer::Passes(_)))
        {
            let mut cure =
                Workaround::new(switch.to_string(), case.candidate.schedule.clone(), runs);
            cure.switch = switch.clone();
            cures.push(cure);
        }
        // That the ranks won't start with some switch is no reason to lose the finding.
        oracle.forgive_error();
    }
    oracle.runner.set_switch(&settings);
    cures
}

/// A switch leads down another path of the library, which may ignore queued work where this one
/// doesn't. It is a cure only if it passes behind such work too.
fn with_busy_devices(oracle: &Oracle, case: &Case) -> Option<Candidate> {
    let busy = Property::of(Flag::Busy);
    let scenario = case.candidate.scenario.as_ref().filter(|it| it.ops() <= 8)?;
    let force = |it: &mut _| busy.force_at(it, busy.ends);
    let has_queue = oracle.runner.capabilities().queued;
    has_queue.then(|| oracle.admit(scenario.edited(|it| it.messages_mut().for_each(force))))?
}
