//! Experiments recover what an injected fault needs.

use p2pfuzz::Runner;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;

use crate::first_finding;

#[test]
fn the_conditions_are_those_of_the_fault() {
    for (effect, conditions) in [
        ("zeros", "batched, bytes>4KiB"),
        ("hang", "single"),
        ("bitflip", "misaligned, dtype=bf16"),
        ("crash", "subgroup, bytes<=1000"),
        ("garbage", "batched, batch-ops>=5, batch-ops<=9"),
        ("untouched", "reused, src=2"),
        ("error", "dst!=1"),
        ("hang", "second-wait"),
    ] {
        let finding = first_finding(Profile::XCCL, &format!("{effect} if {conditions}"), 1);
        assert_eq!(finding.explanation.conditions, conditions);
    }
}

#[test]
fn each_workaround_really_passes() {
    let fault = "oneccl-serial-group";
    let ways = first_finding(Profile::ONECCL, fault, 1).explanation.passes_when;
    let descriptions: Vec<_> = ways.iter().map(|way| way.description.as_str()).collect();
    assert_eq!(descriptions, ["send listed first", "each op in a batch of its own", "unbatched"]);

    let mut backend = Simulator::new(Profile::ONECCL, vec![fault.parse().unwrap()]);
    let mut runner = Runner::new(&mut backend).unwrap();
    for way in ways {
        assert_eq!(runner.repeat(&way.schedule, 100).unwrap().failures, 0, "{}", way.schedule);
    }
}

#[test]
fn a_finding_names_the_catalogue_entry_that_fails_alike() {
    let resembles = |fault| first_finding(Profile::XCCL, fault, 1).resembles;
    assert_eq!(resembles("hang if batched, bytes>1MiB"), Some("xccl-large-batch-stall"));
    assert_eq!(resembles("overrun"), None);
}
