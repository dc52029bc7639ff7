//! `hw-fuzz` on real libraries whose all-reduce is made wrong, for one op or for small sizes.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use p2pfuzz::schedule::{CollectiveKind, Plan, Reduction};
use tempfile::tempdir;

use crate::common::{Program, ccl_root, python, root, write_file};
use crate::in_dir;
use crate::sequence::snapshot_schedule;

/// The search is given no hint. It is limited by schedules and not by time, so load changes nothing.
const HW_FUZZ: &str =
    "hw-fuzz --ranks 2 --max-memory 8MiB --runs 20000 --seed 1 --max-findings 1 --json";

/// The box must fail for the very fault that was planted, and not for one of the library's own.
/// Each library has a real hang that the search would meet first, so that is given as known.
fn assert_each_sabotage_is_found(
    (hang, conditions): (&str, &str),
    hw_fuzz: impl Fn(&Path, &str) -> Program,
) {
    for sabotage in ["wrong_maximum", "wrong_small_sizes"] {
        let dir = tempdir().unwrap();
        std::fs::create_dir(dir.path().join("known")).unwrap();
        let known =
            serde_json::json!({ "version": 1, "symptom": "hang", "conditions": conditions });
        write_file(&dir, "known/finding.json", known.to_string());
        let schedule = root().join(format!("snapshots/real/{hang}.p2p"));
        std::fs::copy(schedule, dir.path().join("known/minimal.p2p")).unwrap();

        let run = hw_fuzz(dir.path(), sabotage)
            .args(["--known", "known"])
            .timeout(Duration::from_secs(900))
            .run();
        let json = run.exits(1).json();
        assert_eq!(
            (&json["verdict"], &json["uncompared"]),
            (&"failed".into(), &serde_json::json!([]))
        );
        let snapshot = dir.path().join(json["findings"][0]["snapshot"].as_str().unwrap());
        let plan = Plan::lower(&snapshot_schedule(&snapshot)).unwrap();
        assert_eq!((plan.messages(), plan.collectives.len()), (0, 2), "{json:#}");
        let call = plan.collectives[0];
        let is_spoiled = match sabotage {
            "wrong_maximum" => call.reduction == Some(Reduction::Max),
            _ => call.input_elements <= 4,
        };
        assert!(call.kind == CollectiveKind::AllReduce && is_spoiled, "{json:#}");
    }
}

#[test]
#[ignore = "needs torch"]
fn a_gloo_that_reduces_wrongly_fails() {
    assert_each_sabotage_is_found(("gloo-second-wait", "second-wait"), |dir, sabotage| {
        let site = root().join("tests/torch");
        let script = format!(
            "#!/bin/sh\nPYTHONPATH={site:?} SABOTAGE={sabotage} exec {:?} \"$@\"\n",
            python()
        );
        let python = write_file(dir, "python", script);
        std::fs::set_permissions(&python, PermissionsExt::from_mode(0o755)).unwrap();
        in_dir(dir, &format!("{HW_FUZZ} --backend torch:gloo --python")).arg(python)
    });
}

#[test]
#[ignore = "needs oneCCL and g++"]
fn a_oneccl_that_reduces_wrongly_fails() {
    let build = tempdir().unwrap();
    let library = build.path().join("wrong_op.so");
    let compile = Program::new("g++").args(["-std=c++17", "-shared", "-fPIC", "-o"]).arg(&library);
    compile.arg(root().join("tests/qualify/wrong_op.cpp")).run().exits(0);
    assert_each_sabotage_is_found(("oneccl-serial-group", "batched"), |dir, sabotage| {
        let backend = "--backend oneccl --device host --transport ofi --ccl-root";
        let hw_fuzz = in_dir(dir, &format!("{HW_FUZZ} {backend}")).arg(ccl_root());
        hw_fuzz.env("LD_PRELOAD", &library).env("SABOTAGE", sabotage)
    });
}
