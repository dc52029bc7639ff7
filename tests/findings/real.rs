//! The reproducers of real defects fail by themselves, and pass with the workaround.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use p2pfuzz::finding::{Finding, Workaround};
use p2pfuzz::hw::oneccl::{Device, OneCcl};
use p2pfuzz::hw::torch::{Torch, TorchBackend};
use p2pfuzz::hw::{Options, Supervisor, emulator};
use p2pfuzz::output::finding::{Saved, Trial, save};
use p2pfuzz::schedule::TorchRelease;
use p2pfuzz::sim::Profile;
use tempfile::{TempDir, tempdir};

use crate::common::{BINARY, Program, case, ccl_root, python, root, write_file};
use crate::{BATCHED_MESSAGE, file, finding_on, injected, json};

fn text_of(name: &str) -> String {
    fs::read_to_string(root().join(case(name))).unwrap()
}

fn tried(finding: &Finding) -> (Saved, TempDir) {
    let out = tempdir().unwrap();
    let mut saved = save(finding, out.path()).unwrap();
    saved.try_reproducer(finding, &Options::new(BINARY), Duration::MAX).unwrap();
    (saved, out)
}

fn assert_always_fails_and_has_a_workaround(saved: &Saved) {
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
    assert_always_fails_and_has_a_workaround(&saved);
    by_its_own_commands(&saved, "repro.cpp", "/usr/bin:/bin")
        .run()
        .exits(1)
        .prints("still waiting");
}

#[test]
#[ignore = "needs oneCCL 2021.15.2 and g++"]
fn the_batch_that_overtakes_its_queue_on_emulated_gpus() {
    let busy = BATCHED_MESSAGE.replace(": buf", ": buf busy u8[33554432]; buf");
    let emulator = emulator::Options { delay: Duration::ZERO, ..Default::default() };
    let mut driver = OneCcl::new(Device::Emulated);
    driver.root = Some(root().join(".hw/oneccl-2021.15.2"));
    (driver.as_torch, driver.emulator) = (Some(TorchRelease::OLDEST), emulator);
    let mut finding = finding_on(&mut Supervisor::new(driver, Options::new(BINARY)), &[], &busy);
    let synchronized = busy.replace("batch", "sync; batch").parse().unwrap();
    finding.explanation.passes_when.push(Workaround::new("synchronize", synchronized, 1));

    let (saved, _out) = tried(&finding);
    let trial = &json(&saved)["reproducer"];
    assert!(trial["runs"] == 2 && trial["failures"] == 2, "{trial}");
    assert_eq!(trial["workaround"], serde_json::json!({"failures": 0, "runs": 1}));
    assert!(file(&saved, "repro.cpp").contains("p2pfuzz emulate --delay 0"));
    assert!(file(&saved, "report.md").contains("after the work that was queued"));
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
    assert_always_fails_and_has_a_workaround(&saved);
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
        let absent = empty.path().join("absent").display().to_string();
        finding.environment.facts = BTreeMap::from([(fact.to_owned(), absent)]).into();
        // Hides any oneCCL that this machine has from the compiler.
        finding.environment.settings.insert("CPATH".into(), String::new().into());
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

/// A finding on Gloo, whose "Python" is this shell script.
fn with_ranks_that_run(script: &str, fault: &str) -> (Finding, TempDir) {
    let dir = tempdir().unwrap();
    let python = write_file(&dir, "python", format!("#!/bin/sh\n{script}"));
    fs::set_permissions(&python, Permissions::from_mode(0o755)).unwrap();
    let mut finding = injected(Profile::GLOO, fault, BATCHED_MESSAGE);
    (finding.target.name, finding.target.simulated) = ("torch:gloo".into(), false);
    finding.environment.facts.python_path = Some(python.display().to_string());
    (finding, dir)
}

#[test]
fn a_flood_of_warnings_does_not_hide_that_the_ranks_started() {
    let script = r#"echo "rank $RANK: started"
        [ "$RANK" = 1 ] || exit 0
        yes "|CCL_WARN| a warning" | head -n 100000
        echo "fetching https://host/file?access_token=opensesame"
        kill -KILL $$"#;
    let (crash, _dir) = with_ranks_that_run(script, "crash");
    let trial = &json(&tried(&crash).0)["reproducer"];
    assert!(trial["failures"] == 2 && trial["runs"] == 2, "{trial}");

    let output = trial["output"].as_str().unwrap();
    assert!(output.contains("fetching") && !output.contains("opensesame"), "{output}");

    let (hang, _dir) = with_ranks_that_run(script, "hang");
    let trial = &json(&tried(&hang).0)["reproducer"];
    assert!(trial["reason"].as_str().unwrap().starts_with("it ended in another way"), "{trial}");
}

#[test]
fn a_reproducer_that_never_ends_is_cut_off_and_counts_as_no_failure() {
    let (finding, out) = with_ranks_that_run(r#"echo "rank $RANK: started"; sleep 600"#, "hang");
    let mut saved = save(&finding, out.path()).unwrap();
    saved.try_reproducer(&finding, &Options::new(BINARY), Duration::from_secs(1)).unwrap();
    assert_eq!(saved.trial, Trial::NotRun { reason: "the time for trying it ran out".into() });
}

#[test]
#[ignore = "needs torch"]
fn an_xccl_reproducer_refuses_to_run_without_an_xpu() {
    let mut finding = injected(Profile::XCCL, "zeros", BATCHED_MESSAGE);
    (finding.target.name, finding.target.simulated) = ("torch:xccl".into(), false);
    let out = tempdir().unwrap();
    let program = save(&finding, out.path()).unwrap().dir.join("repro.py");
    let run = Program::new(python()).arg(program).env("RANK", "0").run();
    run.exits(1).logs("torch finds no xpu device").logs("REPRO_DEVICE");
}
