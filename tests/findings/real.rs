//! The reproducers of real defects fail by themselves, and pass with the way around.

use p2pfuzz::finding::{Finding, Saved, Trial, Workaround, save};
use p2pfuzz::hw::oneccl::{Device, OneCcl};
use p2pfuzz::hw::torch::{Torch, TorchBackend};
use p2pfuzz::hw::{Options, Supervisor};
use p2pfuzz::sim::Profile;
use tempfile::{TempDir, tempdir};

use crate::common::{BINARY, Program, case, ccl_root, python, root};
use crate::{BATCHED_MESSAGE, file, finding_on, injected, json};

fn text_of(name: &str) -> String {
    std::fs::read_to_string(root().join(case(name))).unwrap()
}

fn tried(finding: &Finding) -> (Saved, TempDir) {
    let out = tempdir().unwrap();
    let mut saved = save(finding, out.path()).unwrap();
    saved.try_reproducer(finding, &Options::new(BINARY)).unwrap();
    (saved, out)
}

fn assert_always_fails_and_has_a_way_around(saved: &Saved) {
    let trial = &json(saved)["reproducer"];
    assert!(trial["runs"].as_u64() >= Some(2) && trial["failures"] == trial["runs"], "{trial}");
    assert_eq!(trial["workaround"], serde_json::json!({"failures": 0, "runs": 1}));
    assert!(file(saved, "report.md").contains("FAIL: expected to finish"));
}

/// Runs the commands at the top of `name` in a bare environment that has no p2pfuzz.
fn by_its_own_commands(saved: &Saved, name: &str, path: &str) -> Program {
    let source = file(saved, name);
    let commands =
        source.lines().filter_map(|line| line.strip_prefix("//   ").or(line.strip_prefix("#   ")));
    let script = commands.collect::<Vec<_>>().join("\n");
    Program::new("env")
        .args(["-i", "REPRO_TIMEOUT=3", &format!("PATH={path}"), "sh", "-c", &script])
        .dir(&saved.dir)
}

#[test]
#[ignore = "needs oneCCL and g++"]
fn the_grouped_hang_of_oneccl() {
    let mut driver = OneCcl::new(Device::Host);
    driver.root = Some(ccl_root().into());
    let text = text_of("batch-recv-first");
    let mut finding = finding_on(&mut Supervisor::new(driver, Options::new(BINARY)), &[], &text);
    let send_first = text.replace("recv x from 1; send a to 1", "send a to 1; recv x from 1");
    finding.explanation.passes_when.push(Workaround::new(
        "send first",
        send_first.parse().unwrap(),
        1,
    ));
    let (saved, _out) = tried(&finding);
    assert_always_fails_and_has_a_way_around(&saved);
    by_its_own_commands(&saved, "repro.cpp", "/usr/bin:/bin")
        .run()
        .exits(1)
        .prints("still waiting");
}

#[test]
#[ignore = "needs torch"]
fn the_second_wait_of_gloo() {
    let mut driver = Torch::new(TorchBackend::Gloo);
    driver.python = Some(python().into());
    let text = text_of("wait-twice");
    let mut finding = finding_on(&mut Supervisor::new(driver, Options::new(BINARY)), &[], &text);
    let one_wait = text.replacen("wait h", "", 1).parse().unwrap();
    finding.explanation.passes_when.push(Workaround::new("one wait", one_wait, 1));
    let (saved, _out) = tried(&finding);
    assert_always_fails_and_has_a_way_around(&saved);
    let path = format!("{}:/usr/bin:/bin", python().trim_end_matches("/python"));
    by_its_own_commands(&saved, "repro.py", &path)
        .run()
        .exits(1)
        .prints("rank 0: FAIL: expected to finish");
}

#[test]
fn a_reproducer_that_cannot_be_built_or_started_is_no_failure_of_the_backend() {
    for (backend, fact, reason) in [
        ("oneccl", "ccl-root", "could not be built"),
        ("torch:gloo", "python-path", "could not be started"),
    ] {
        let (mut finding, empty) =
            (injected(Profile::GLOO, "zeros", BATCHED_MESSAGE), tempdir().unwrap());
        (finding.target.name, finding.target.simulated) = (backend.into(), false);
        finding
            .environment
            .facts
            .insert(fact.into(), empty.path().join("absent").display().to_string());
        // Hides any oneCCL that this machine has from the compiler.
        finding.environment.settings.insert("CPATH".into(), String::new());
        let (saved, _out) = tried(&finding);
        assert!(
            matches!(&saved.trial, Trial::NotRun { reason: why } if why.contains(reason)),
            "{:?}",
            saved.trial
        );
        assert!(file(&saved, "report.md").contains(reason));
        assert!(json(&saved)["reproducer"].get("failures").is_none());
    }
}
