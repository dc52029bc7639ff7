//! The `fuzz` command, on the simulator.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::tempdir;

use crate::common::{Program, case, p2pfuzz, pipeline};

fn fuzz(out: &Path, faults: &[&str]) -> Program {
    let faults = faults.iter().flat_map(|fault| ["--fault", fault]);
    p2pfuzz(["fuzz", "--backend", "sim", "--seed", "1", "--out"]).arg(out).args(faults)
}

fn findings(json: &Value) -> &[Value] {
    json["findings"].as_array().unwrap()
}

fn needs(json: &Value) -> Vec<String> {
    let mut needs: Vec<_> =
        findings(json).iter().map(|it| format!("{} {}", it["symptom"], it["needs"])).collect();
    needs.sort();
    needs
}

#[test]
fn the_first_command_of_the_readme_prints_a_reproducer() {
    let out = tempdir().unwrap();
    let finished = fuzz(out.path(), &["b60-batch-corruption"]).arg("--expect-failure").run();
    finished
        .exits(0)
        .prints("2 ranks, 1 message")
        .prints("buf a u8[1]")
        .prints("batch { send a to 1 }");
}

#[test]
fn a_findings_folder_holds_a_schedule_that_fails_again() {
    let (out, fault) = (tempdir().unwrap(), "bitflip if bytes>64KiB");
    let json =
        fuzz(out.path(), &[fault]).args(["--max-findings", "1", "--json"]).run().exits(1).json();
    let [finding] = findings(&json) else { panic!("{json}") };
    assert_eq!((&json["version"], &json["seed"]), (&1.into(), &1.into()));
    assert_eq!(finding["found_after"], json["schedules"]);
    assert_eq!(finding["failures"], finding["runs"]);
    for file in ["minimal.p2p", "original.p2p"] {
        let path = Path::new(finding["dir"].as_str().unwrap()).join(file);
        p2pfuzz(["run", "--backend", "sim", "--fault", fault])
            .arg(path)
            .run()
            .exits(1)
            .prints("bitflip");
    }
}

#[test]
fn with_no_fault_it_runs_exactly_as_many_schedules_as_asked() {
    let out = tempdir().unwrap();
    let json = fuzz(out.path(), &[])
        .args(["--runs", "1500", "--jobs", "2", "--json"])
        .run()
        .exits(0)
        .json();
    assert_eq!((json["schedules"].as_u64(), findings(&json).len()), (Some(1500), 0));
    fuzz(out.path(), &[])
        .args(["--runs", "5", "--expect-failure"])
        .run()
        .exits(1)
        .prints("not covered");
}

#[test]
fn three_faults_give_three_findings() {
    for faults in [
        ["bitflip if dtype=bf16", "hang if batch-ops>=8", "zeros if misaligned"],
        ["hang if single", "hang if batched, bytes>1MiB", "hang if self"],
        ["late if subgroup", "truncate if reused", "stale if src=3"],
        ["garbage if dtype=f16", "bitflip if subgroup", "truncate if misaligned"],
    ] {
        let out = tempdir().unwrap();
        let json =
            fuzz(out.path(), &faults).args(["--runs", "4000", "--json"]).run().exits(1).json();
        assert_eq!(findings(&json).len(), 3, "{faults:?}: {:#?}", needs(&json));
    }
}

#[test]
fn each_cause_is_one_finding_whatever_its_symptom() {
    for (faults, ranks) in [
        (&["early-send if bytes>1KiB"][..], "4"),
        (&["zeros if batch-ops<3", "zeros if batch-ops>100"], "4"),
        (&["zeros if src=7", "zeros if dtype=bf16"], "8"),
    ] {
        let out = tempdir().unwrap();
        let command = fuzz(out.path(), faults).args(["--runs", "6000", "--json", "--ranks", ranks]);
        let json = command.run().exits(1).json();
        assert_eq!(findings(&json).len(), faults.len(), "{faults:?}: {:#?}", needs(&json));
    }
}

#[test]
fn known_findings_do_not_fail_a_run_and_new_ones_do() {
    let (known, out) = (tempdir().unwrap(), tempdir().unwrap());
    let (old, new) = ("zeros if batched", "crash if dtype=i64");
    fuzz(known.path(), &[old]).args(["--max-findings", "1"]).run().exits(1);
    let again = |faults: &[&str]| {
        fuzz(out.path(), faults).args(["--runs", "3000", "--known"]).arg(known.path())
    };

    again(&[old]).run().exits(0).prints("still fails").prints("nothing new found");
    again(&[]).run().exits(0).prints("no longer fails");
    let json = again(&[old, new]).arg("--json").run().exits(1).json();
    assert_eq!(needs(&json), [r#""crash" ["dtype i64"]"#]);
    assert_eq!(json["known"][0]["still_fails"], true);
}

#[test]
fn a_users_schedule_is_run_and_then_mutated() {
    let out = tempdir().unwrap();
    let from = |file: &str, faults: &[&str]| {
        fuzz(out.path(), faults).args(["--runs", "300", "--json", "--from", file])
    };
    let halo = case("b60-4-halo-batched");

    let as_it_is = from(&halo, &["b60-batch-corruption"]).run().exits(1).json();
    let [finding] = findings(&as_it_is) else { panic!("{:#?}", needs(&as_it_is)) };
    assert_eq!(finding["found_after"], 1);
    let mutated = from(&halo, &["bitflip if misaligned"]).run().exits(1).json();
    assert!(findings(&mutated)[0]["found_after"].as_u64().unwrap() > 1);
    from(&pipeline("Interleaved1F1B_2rank_8mb"), &[]).args(["--profile", "nccl"]).run().exits(0);
    let gather = from("examples/conformance/all-gather.p2p", &["zeros if all-gather, bytes>4KiB"]);
    assert!(findings(&gather.run().exits(1).json())[0]["found_after"].as_u64().unwrap() > 1);
    from(&case("send-first-blocking"), &[]).run().exits(2).logs("deadlock");
}

fn wait_until(holds: impl Fn() -> bool) {
    for _ in (0..6000).take_while(|_| !holds()) {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until it has saved its first finding, and so handles signals.
fn wait_for_finding(out: &Path) {
    wait_until(|| out.join("001-zeros").exists());
}

#[test]
fn a_signal_ends_the_campaign_with_its_summary() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let out = tempdir().unwrap();
        // The tests themselves may run under `nohup`.
        let script = r#"exec env --default-signal=HUP "$@""#;
        let program = fuzz_from(script, out.path(), "zeros if batched");
        let running = program.args(["--time", "10m"]).spawn();
        wait_for_finding(out.path());
        running.signal(signal);
        running.wait().exits(1).prints("interrupted").prints("batch { send a to 1 }");
    }
}

/// Runs a campaign from a shell script, in which `"$@"` stands for it.
fn fuzz_from(script: &str, out: &Path, fault: &str) -> Program {
    let shell = Program::new("bash").args(["-c", script, "bash", env!("CARGO_BIN_EXE_p2pfuzz")]);
    shell.args(["fuzz", "--backend", "sim", "--seed", "1", "--fault", fault, "--out"]).arg(out)
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let out = tempdir().unwrap();
    let program = fuzz_from(r#"trap '' HUP; exec "$@""#, out.path(), "zeros if dtype=f32");
    let running = program.args(["--runs", "8000", "--json"]).spawn();
    wait_for_finding(out.path());
    running.signal(Signal::HUP);
    assert_eq!(running.wait().exits(1).json()["schedules"], 8000);
}

#[test]
fn a_campaign_that_is_stopped_before_it_has_shown_anything_does_not_pass() {
    let out = tempdir().unwrap();
    let running = fuzz(out.path(), &[]).args(["--time", "10m", "--jobs", "2"]).spawn();
    // The jobs' threads start once the first schedules have run.
    let threads = || fs::read_dir(format!("/proc/{}/task", running.id())).unwrap().count();
    wait_until(|| threads() >= 3);
    running.signal(Signal::INT);
    let finished = running.wait().exits(3).prints("interrupted; ran").logs("has shown nothing");
    assert!(!finished.stdout.contains("nothing found"), "{}", finished.stdout);
}

#[test]
fn a_full_disk_loses_neither_the_summary_nor_the_finding() {
    let out = tempdir().unwrap();
    let script = r#"set -o pipefail; (ulimit -f 1; exec "$@") | cat"#;
    let full = || fuzz_from(script, out.path(), "zeros if batched");
    let finished = full().run().exits(2).prints("from seed 1").prints("not saved: zeros");
    finished.prints("batch { send a to 1 }");
    let json = full().arg("--json").run().exits(2).json();
    assert!(json["unsaved"][0]["minimal"].as_str().unwrap().contains("batch"), "{json}");
}

#[test]
fn bad_options_are_refused_before_the_search() {
    let out = tempdir().unwrap();
    fuzz(out.path(), &[])
        .args(["--ranks", "1", "--profile", "gloo"])
        .run()
        .exits(2)
        .logs("2 ranks");
    fuzz(out.path(), &[]).args(["--time", "soon"]).run().exits(2).logs("--time");
    fuzz(out.path(), &[]).args(["--known", "no/such/folder"]).run().exits(2).logs("no/such/folder");
    fuzz(Path::new("/dev/null/findings"), &[]).run().exits(2).logs("/dev/null/findings");
}

#[test]
fn a_campaign_that_ran_nothing_has_tested_nothing() {
    let out = tempdir().unwrap();
    let finished =
        fuzz(out.path(), &[]).args(["--runs", "0"]).run().exits(3).logs("nothing was tested");
    assert!(!finished.stdout.contains("nothing found"), "{}", finished.stdout);
}

#[test]
fn a_known_finding_excuses_neither_another_kind_of_failure_nor_a_wider_one() {
    for (old, new) in [
        ("zeros if batched", "crash if batched"),
        ("zeros if batched, bytes>4KiB", "zeros if batched"),
    ] {
        let (known, out) = (tempdir().unwrap(), tempdir().unwrap());
        fuzz(known.path(), &[old]).args(["--max-findings", "1"]).run().exits(1);
        fuzz(out.path(), &[new])
            .args(["--runs", "300", "--known"])
            .arg(known.path())
            .run()
            .exits(1);
    }
}
