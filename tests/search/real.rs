//! The minimal schedules of the real defects that p2pfuzz has found.

use std::time::Duration;

use p2pfuzz::sim::fault::Defect;
use serde_json::Value;

use crate::common::{Program, case, ccl_root, p2pfuzz, python};

fn stored(defect: &str) -> String {
    format!("snapshots/real/{defect}.p2p")
}

fn on_oneccl(command: &str, device: &str, transport: &str) -> Program {
    p2pfuzz([
        command,
        "--backend",
        "oneccl",
        "--device",
        device,
        "--transport",
        transport,
        "--json",
    ])
    .args(["--ccl-root", &ccl_root()])
    .timeout(Duration::from_secs(300))
}

fn symptom(program: Program) -> Value {
    program.run().json()["results"][0]["symptom"].clone()
}

#[test]
fn the_model_of_each_defect_fails_on_its_real_schedule() {
    for (name, expected) in [
        ("oneccl-serial-group", "hang"),
        ("oneccl-group-waits-last", "late"),
        ("oneccl-reorder", "wrong-message"),
        ("oneccl-one-way-all-to-all", "untouched"),
        ("oneccl-strict-all-gather", "hang"),
        ("gloo-second-wait", "hang"),
    ] {
        let profile = Defect::named(name).unwrap().profiles.last().unwrap();
        let run = || {
            p2pfuzz([
                "run",
                &stored(name),
                "--backend",
                "sim",
                "--profile",
                profile,
                "--repeat",
                "50",
                "--json",
            ])
        };
        assert_eq!(symptom(run()), Value::Null, "{name}");
        assert_eq!(symptom(run().args(["--fault", name])), expected, "{name}");
    }
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn oneccl_over_ofi_hangs_on_a_group_that_receives_first() {
    let json =
        on_oneccl("shrink", "cpu", "ofi").arg(case("batch-recv-first")).run().exits(1).json();
    let kept: p2pfuzz::schedule::Schedule =
        std::fs::read_to_string(stored("oneccl-serial-group")).unwrap().parse().unwrap();
    assert_eq!((&json["symptom"], &json["schedule"]), (&"hang".into(), &kept.to_string().into()));
}

/// On host memory, since a device buffer gets bytes that differ from launch to launch.
#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn oneccls_naive_all_to_all_skips_a_peer_that_sends_nothing_back() {
    let with = |algorithm| {
        let run = on_oneccl("run", "host", "ofi").arg(stored("oneccl-one-way-all-to-all"));
        symptom(run.env("CCL_ALLTOALLV", algorithm))
    };
    assert_eq!([with("naive"), with("scatter")], ["untouched".into(), Value::Null]);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn oneccls_flat_all_gather_hangs_in_strict_order() {
    let with = |algorithm| {
        let run = on_oneccl("run", "cpu", "ofi").arg(stored("oneccl-strict-all-gather"));
        symptom(run.env("CCL_STRICT_ORDER", "1").env("CCL_ALLGATHER", algorithm))
    };
    assert_eq!([with("flat"), with("ring")], ["hang".into(), Value::Null]);
}

/// These two come and go with the machine's timing, so only their kind is asserted, not a rate.
#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn oneccl_over_mpi_fails_in_no_other_way_than_it_did() {
    for (name, known) in [("oneccl-group-waits-last", "late"), ("oneccl-reorder", "wrong-message")]
    {
        let seen = symptom(on_oneccl("run", "cpu", "mpi").args([&stored(name), "--repeat", "3"]));
        assert!(seen == known || seen.is_null(), "{name}: {seen}");
    }
}

#[test]
#[ignore = "needs torch: just hw-setup"]
fn gloo_hangs_on_a_second_wait() {
    let run = p2pfuzz(["run", &stored("gloo-second-wait"), "--backend", "torch:gloo", "--json"]);
    assert_eq!(symptom(run.args(["--python", &python()])), "hang");
}
