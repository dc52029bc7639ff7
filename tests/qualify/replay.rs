//! A finding on one simulated layer, replayed on another.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use p2pfuzz::compare::Symptom;
use p2pfuzz::finding::Finding;
use p2pfuzz::hw::oneccl::{Device, OneCcl};
use p2pfuzz::hw::{Options, Supervisor};
use p2pfuzz::output::finding::as_known;
use p2pfuzz::qualify::Replay;
use p2pfuzz::schedule::Backend;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::{Campaign, Runner};

fn simulator(profile: &'static Profile, faults: &[&str]) -> Simulator {
    Simulator::new(profile, faults.iter().map(|fault| fault.parse().unwrap()).collect())
}

pub fn finding(fault: &str) -> Finding {
    let mut campaign = Campaign::new(1);
    campaign.max_findings = Some(1);
    campaign.run(&mut simulator(Profile::XCCL, &[fault]), |_| {}).unwrap().findings.remove(0)
}

pub fn replay(finding: &Finding, backend: &mut dyn Backend) -> Replay {
    let mut runner = Runner::new(backend).unwrap();
    Replay::of(&as_known(finding), &mut runner, Duration::MAX, &AtomicBool::new(false))
}

#[test]
fn only_the_same_failure_counts_as_reproduced() {
    let finding = finding("b60-batch-corruption");
    let on = |faults| replay(&finding, &mut simulator(Profile::XCCL, faults));
    assert_eq!(on(&["zeros if batched"]), Replay::Reproduced { runs: 1 });
    assert_eq!(on(&["untouched if batched"]), Replay::Reproduced { runs: 1 });
    assert_eq!(on(&["zeros if nth=7"]), Replay::Reproduced { runs: 7 });
    assert_eq!(on(&["crash"]), Replay::FailedOtherwise { symptom: Symptom::Crash });
    assert!(on(&["zeros if single"]).to_string().starts_with("not reproduced in"));
}

#[test]
fn a_replay_that_cannot_run_is_skipped_with_the_reason() {
    let finding = finding("zeros if self");
    let unsound = replay(&finding, &mut simulator(Profile::GLOO, &[]));
    assert_eq!(unsound.to_string(), "skipped: the schedule's own verdict on gloo is unsupported");

    let mut oneccl = OneCcl::new(Device::Cpu);
    oneccl.root = Some("/no/oneccl".into());
    let mut backend = Supervisor::new(oneccl, Options::new(crate::common::BINARY));
    let missing = replay(&finding, &mut backend).to_string();
    assert!(missing.starts_with("skipped: no usable oneCCL"), "{missing}");
}
