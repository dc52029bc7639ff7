//! A finding on one simulated layer, replayed on another.

use p2pfuzz::Campaign;
use p2pfuzz::compare::Symptom;
use p2pfuzz::finding::Finding;
use p2pfuzz::hw::oneccl::{Device, OneCcl};
use p2pfuzz::hw::{Options, Supervisor};
use p2pfuzz::qualify::Replay;
use p2pfuzz::schedule::Patience;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;

fn simulator(profile: &'static Profile, faults: &[&str]) -> Simulator {
    Simulator::new(profile, faults.iter().map(|fault| fault.parse().unwrap()).collect())
}

pub fn finding(fault: &str) -> Finding {
    let mut campaign = Campaign::new(1);
    campaign.max_findings = Some(1);
    campaign.run(&mut simulator(Profile::XCCL, &[fault]), |_| {}).unwrap().findings.remove(0)
}

#[test]
fn only_the_same_failure_counts_as_reproduced() {
    let finding = finding("b60-batch-corruption");
    let on = |faults| Replay::of(&finding, &mut simulator(Profile::XCCL, faults), Patience::Long);
    assert_eq!(on(&["zeros if batched"]), Replay::Reproduced { runs: 1 });
    assert_eq!(on(&["zeros if nth=7"]), Replay::Reproduced { runs: 7 });
    assert_eq!(on(&["crash"]), Replay::FailedOtherwise { symptom: Symptom::Crash });
    assert!(on(&["zeros if single"]).to_string().starts_with("not reproduced in"));
}

#[test]
fn a_replay_that_cannot_run_is_skipped_with_the_reason() {
    let finding = finding("zeros if self");
    let unsound = Replay::of(&finding, &mut simulator(Profile::GLOO, &[]), Patience::Long);
    assert_eq!(unsound.to_string(), "skipped: the schedule's own verdict on gloo is unsupported");

    let mut oneccl = OneCcl::new(Device::Cpu);
    oneccl.root = Some("/no/oneccl".into());
    let mut backend = Supervisor::new(oneccl, Options::new(crate::common::BINARY));
    let missing = Replay::of(&finding, &mut backend, Patience::Long).to_string();
    assert!(missing.starts_with("skipped: no usable oneCCL"), "{missing}");
}
