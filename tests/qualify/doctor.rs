//! `doctor` on a machine that has nothing.

use tempfile::tempdir;

use crate::in_dir;

const NOWHERE: &str = "--python /no/python --ccl-root /no/oneccl";

#[test]
fn each_missing_thing_comes_with_its_remedy() {
    let dir = tempdir().unwrap();
    let doctor = |words: &str| in_dir(dir.path(), words).env("CXX", "no-compiler").run().exits(0);
    let json = doctor(&format!("doctor {NOWHERE} --json")).json();
    let remedies = [
        ("Level Zero", "apt install libze1"),
        ("oneCCL", "pip install oneccl"),
        ("C++ compiler", "apt install g++"),
        ("torch:xccl", "--python"),
        ("torch:nccl", "--python"),
        ("torch:gloo", "just hw-setup"),
    ];
    let components = json["components"].as_array().unwrap();
    assert_eq!(components.len(), remedies.len());
    for (component, (name, remedy)) in components.iter().zip(remedies) {
        assert!(component["name"] == name && component["found"] == false, "{component}");
        assert!(component["detail"].as_str().unwrap().contains(remedy), "{component}");
    }
    doctor(&format!("doctor {NOWHERE}")).prints("missing").prints("hw-fuzz --device cpu");
}

#[test]
fn a_backend_that_is_missing_is_an_error() {
    let dir = tempdir().unwrap();
    let words = format!("doctor --backend oneccl {NOWHERE}");
    in_dir(dir.path(), &words).run().exits(3).logs("no usable oneCCL");
}

#[test]
fn promised_stands_beside_observed() {
    let dir = tempdir().unwrap();
    let table = in_dir(dir.path(), "doctor --backend sim --profile nccl").run().exits(0).stdout;
    insta::with_settings!({snapshot_path => "../../snapshots/qualify", omit_expression => true}, {
        insta::assert_snapshot!("nccl", table);
    });
}

#[test]
fn a_contradiction_fails_and_shows_its_schedule() {
    let dir = tempdir().unwrap();
    let words = "doctor --backend sim --profile mpi --fault 'hang if subgroup'";
    let doctor = |words: &str| in_dir(dir.path(), words).run().exits(1);
    doctor(words).prints("1 contradicted").prints("group pair = 1 2");
    let rule = &doctor(&format!("{words} --json")).json()["rules"][2];
    assert!(rule["promised"] == false && rule["observed"] == true, "{rule}");
    assert_eq!(rule["agreement"], "contradicts");
}
