use p2pfuzz::finding::{Finding, Workaround};
use std::collections::BTreeMap;

use p2pfuzz::output::finding::{Saved, load, save};
use p2pfuzz::output::report::summary;
use p2pfuzz::schedule::{Library, Switch};
use p2pfuzz::sim::Profile;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::common::{case, p2pfuzz, root};
use crate::{BATCHED_MESSAGE, file, injected, json};

fn saved(finding: &Finding) -> (Saved, TempDir) {
    let out = tempdir().unwrap();
    (save(finding, out.path()).unwrap(), out)
}

fn report(finding: &Finding) -> String {
    file(&saved(finding).0, "report.md")
}

fn text_of(name: &str) -> String {
    std::fs::read_to_string(root().join(case(name))).unwrap()
}

fn b60() -> Finding {
    let mut finding = injected(Profile::XCCL, "b60-batch-corruption", BATCHED_MESSAGE);
    let unbatched = BATCHED_MESSAGE.replace("batch {", "").replace('}', "").parse().unwrap();
    finding.explanation.needs = vec!["batched".into()];
    finding.explanation.conditions = "batched".into();
    finding.explanation.passes_when = vec![Workaround::new("unbatched", unbatched, 5)];
    (finding.resembles, finding.found_after, finding.shrink_runs) =
        (Some("b60-batch-corruption"), 3, 21);
    finding
}

/// As if oneCCL's GPU code had given it, with the emulator's `options`.
fn emulated(options: &str) -> Finding {
    let mut finding = b60();
    (finding.target.name, finding.target.simulated) = ("oneccl".into(), false);
    let facts = [("device", "gpu"), ("emulator", options), ("as-torch", "2.9")];
    finding.environment.facts =
        BTreeMap::from(facts.map(|(name, value)| (name.to_owned(), value.to_owned()))).into();
    finding
}

/// Asserts that both reports, the terminal, the JSON and the reproducer hold `words`.
#[track_caller]
fn assert_said_everywhere(finding: &Finding, words: &str) {
    let (saved, _out) = saved(finding);
    let files = ["report.md", "report.html", "finding.json", &saved.reproducer];
    for text in files.map(|name| file(&saved, name)).into_iter().chain([summary(finding, &saved)]) {
        assert!(text.contains(words), "{words:?} is not in {text}");
    }
}

#[test]
fn the_reports_of_an_injected_fault() {
    let (saved, out) = saved(&b60());
    let terminal = anstream::adapter::strip_str(&summary(&b60(), &saved)).to_string();
    let out = out.path().to_str().unwrap();
    let steady =
        |text: String| text.replace(out, "findings").replace(env!("CARGO_PKG_VERSION"), "VERSION");
    insta::with_settings!({snapshot_path => "../../snapshots/findings", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("terminal", steady(terminal));
        for name in ["report.md", "finding.json", "picture.svg", "workaround.py"] {
            insta::assert_snapshot!(name, steady(file(&saved, name)));
        }
    });
}

#[test]
fn an_unconfirmed_finding_says_so_everywhere() {
    let mut finding = b60();
    (finding.failures, finding.runs) = (0, 40);
    assert_said_everywhere(&finding, "unconfirmed: it was seen once, and then failed 0 of 40 runs");
    let (saved, _out) = saved(&finding);
    assert!(file(&saved, "picture.svg").contains("unconfirmed"));
    assert_eq!(json(&saved)["confirmed"], false);

    finding.duplicates = 2;
    assert_said_everywhere(&finding, "seen 3 times, but failed 0 of 40 runs on fresh launches");
}

#[test]
fn an_emulated_finding_says_so_everywhere() {
    let finding = emulated("--delay 0");
    assert_said_everywhere(&finding, "The device was emulated");
    assert_said_everywhere(&finding, "A real GPU may differ");
    let (saved, _out) = saved(&finding);
    assert_eq!(json(&saved)["emulated"], true);
    for name in ["repro.cpp", "workaround.cpp"] {
        let program = file(&saved, name);
        assert!(program.contains("p2pfuzz emulate --delay 0 -- mpiexec"), "{program}");
        assert!(program.contains("A real GPU may differ") && !program.contains("was injected"));
    }
    let picture = file(&saved, "picture.svg");
    assert!(picture.contains("emulated device; a real GPU may differ"));
    let export = p2pfuzz(["export", "--to", "svg"]).arg(saved.dir.join("minimal.p2p")).run();
    assert_eq!(export.exits(0).stdout, picture);

    assert_said_everywhere(&emulated("--device-fault peer-read"), "A fault was injected");
}

#[test]
fn work_that_time_cut_short_is_said_everywhere() {
    let mut finding = b60();
    assert!(!report(&finding).contains("Time ran out"));
    (finding.is_minimal, finding.explanation.is_cut_short) = (false, true);
    assert_said_everywhere(&finding, "Time ran out before the case was minimal");
    assert_said_everywhere(&finding, "Time ran out before the case was explained");
    assert!(!report(&finding).contains("## Minimal schedule"));
}

#[test]
fn what_was_not_tested_is_kept_apart_from_the_needs() {
    let mut finding = b60();
    finding.explanation.untested = vec!["a send to self".into()];
    finding.explanation.conditions_suffice = Some(false);
    let (saved, _out) = saved(&finding);
    let report = file(&saved, "report.md");
    assert!(
        report.contains("- batched\n\nIt may also need these, which are untested:\n\n- a send")
    );
    assert!(report.contains("needs something more"));
    assert!(summary(&finding, &saved).contains("passed, so it needs more"));
    let stored = json(&saved);
    assert_eq!(stored["needs"], json!(["batched"]));
    assert_eq!(stored["untested"], json!(["a send to self"]));
    assert_eq!(stored["conditions_suffice"], false);
}

#[test]
fn the_settings_that_it_needs_go_into_every_command_and_are_read_back() {
    let mut finding = b60();
    finding.settings = Switch(vec![("NCCL_PROTO".into(), "LL".into())]);
    let (saved, _out) = saved(&finding);
    assert!(summary(&finding, &saved).contains("\n  NCCL_PROTO=LL p2pfuzz run "));
    assert!(file(&saved, "report.md").contains("\nNCCL_PROTO=LL p2pfuzz run minimal.p2p"));
    let export = p2pfuzz(["export", "--to", "torch"]).arg(saved.dir.join("minimal.p2p")).run();
    for program in [file(&saved, "repro.py"), file(&saved, "workaround.py"), export.stdout] {
        assert!(program.contains("#   export NCCL_PROTO=LL\n"), "{program}");
    }
    assert_eq!(json(&saved)["settings"], json!({"NCCL_PROTO": "LL"}));
    assert_eq!(load(&saved.dir).unwrap().settings, finding.settings);
}

#[test]
fn the_end_of_each_ranks_output_is_shown_within_bounds() {
    let mut finding = b60();
    let flood: String = (0..100_000).map(|line| format!("warning {line}\n")).collect();
    finding.output = vec![String::new(), flood + &"x".repeat(1 << 20) + "\nProxy append mismatch"];
    let (saved, _out) = saved(&finding);
    let files = ["report.md", "report.html", "finding.json"].map(|name| file(&saved, name));
    for text in files.into_iter().chain([summary(&finding, &saved)]) {
        assert!(text.contains("Proxy append mismatch") && text.len() < 30_000, "{text}");
    }
    assert_eq!(json(&saved)["output"][0], "");
}

#[test]
fn unbatching_is_advised_only_with_the_releases_of_torch_that_it_cannot_help() {
    let mut finding = emulated("");
    assert!(
        report(&finding).contains("torch 2.10, 2.12 and later put each unbatched op in a group")
    );
    finding.environment.facts.as_torch = "2.12".parse().ok();
    assert!(!report(&finding).contains("may not help"), "there it passed in a group");
}

#[test]
fn a_users_own_backend_gets_no_program_and_no_other_librarys_promise() {
    let mut finding = b60();
    (finding.target.name, finding.target.simulated) = ("my-transport".into(), false);
    finding.resembles = None;
    let (saved, _out) = saved(&finding);
    assert!(!saved.dir.join("repro.py").exists() && !saved.dir.join("workaround.py").exists());
    assert_eq!(saved.reproducer, "minimal.p2p");
    let report = file(&saved, "report.md");
    assert!(report.contains("which the backend declares"), "{report}");
    assert!(!report.contains("torch") && !report.contains("p2pfuzz run"), "{report}");
}

#[test]
fn a_rare_failure_gets_enough_attempts_to_show() {
    let mut finding = b60();
    (finding.failures, finding.runs) = (2, 100);
    let (saved, _out) = saved(&finding);
    assert!(file(&saved, "repro.py").contains("MAX_ATTEMPTS = 250"));
    assert!(summary(&finding, &saved).trim_end().ends_with("--repeat 250"));
}

#[test]
fn each_failure_is_held_to_its_own_promise() {
    let three_sends = "ranks 2
        rank 0: buf a u8[8]; buf b u8[8]; g = send a to 1; h = send b to 1; wait g h
        rank 1: buf x u8[8]; buf y u8[8]; recv x from 0; recv y from 0";
    let convention = "only a convention";
    for (profile, fault, text, promise, basis) in [
        (Profile::GLOO, "gloo-second-wait", text_of("wait-twice"), "Waiting again", convention),
        (
            Profile::ONECCL,
            "oneccl-serial-group",
            text_of("batch-recv-first"),
            "progress together",
            "C header",
        ),
        (
            Profile::ONECCL,
            "late if batched",
            text_of("late-sender-in-a-batch"),
            "in the buffer",
            convention,
        ),
        (Profile::ONECCL, "swap", three_sends.into(), "in the order posted", convention),
        (Profile::MPI, "swap", three_sends.into(), "in the order posted", "MPI standard"),
        (Profile::NCCL, "overrun", BATCHED_MESSAGE.into(), "nothing else", "NCCL's User Guide"),
    ] {
        let report = report(&injected(profile, fault, &text));
        assert!(
            report.contains(promise) && report.contains(basis),
            "{fault} on {profile}: {report}"
        );
        assert_eq!(report.contains(convention), basis == convention, "{report}");
    }
}

#[test]
fn a_reproducer_has_guards_only_where_they_were_hit() {
    let guards = |fault| {
        let (saved, _out) = saved(&injected(Profile::XCCL, fault, BATCHED_MESSAGE));
        file(&saved, "repro.py").matches("with a guard page").count()
    };
    assert_eq!((guards("overrun"), guards("zeros")), (1, 0));
}

#[test]
fn the_environment_is_listed_and_its_settings_are_set() {
    let mut finding = b60();
    (finding.target.name, finding.target.simulated) = ("torch:xccl".into(), false);
    let environment = &mut finding.environment;
    environment.facts.other.insert("torch".into(), "2.9.1".into());
    environment.devices.push("rank 0: a GPU".into());
    let library = Library {
        path: "/lib/libccl.so.1".into(),
        version: Some("2021.16.1".into()),
        ranks: vec![0],
    };
    environment.libraries.push(library);
    environment.settings.extend(
        [("CCL_OP_SYNC", "1"), ("CCL_LOCAL_SIZE", "2"), ("I_MPI_INFO_MADE_UP", "0")]
            .map(|(k, v)| (k.into(), v.to_owned().into())),
    );
    environment.settings.insert("TORCH_URL".into(), p2pfuzz::schedule::SettingValue::Withheld);
    let report = report(&finding);
    for line in [
        "torch: 2.9.1",
        "  rank 0: a GPU",
        "  /lib/libccl.so.1 (2021.16.1)",
        "export CCL_OP_SYNC=1",
        "  TORCH_URL=REDACTED",
    ] {
        assert!(report.lines().any(|found| found == line), "{line} in {report}");
    }
    assert!(!report.contains("was injected") && !report.contains("I_MPI_INFO_"));
    assert!(report.starts_with("# oneCCL 2021.16.1 under torch 2.9.1: "), "{report}");
    let withheld = "# Not set above: TORCH_URL, which was withheld as a possible credential.";
    let (saved, _out) = saved(&finding);
    assert!(file(&saved, "repro.py").contains(withheld));
}

/// The B60's case, with the environment that a real run on the emulator recorded.
fn as_recorded() -> Finding {
    let stored = root().join("tests/stored/492e803/findings/emulated/finding.json");
    let stored: serde_json::Value = std::fs::read_to_string(stored).unwrap().parse().unwrap();
    let environment = serde_json::from_value(stored["environment"].clone()).unwrap();
    Finding { environment, ..emulated("") }
}

#[test]
fn a_real_report_is_short_and_names_its_release_and_device() {
    let report = report(&as_recorded());
    assert!(report.starts_with("# oneCCL 2021.15.2, on emulated GPUs: "), "{report}");
    assert!(report.contains("\ndevice: emulated\n") && !report.contains("FI_PSM"), "{report}");
    assert!(report.contains("ccl::group_start();") && report.contains("\ng++ "), "{report}");
    assert!(report.lines().count() < 200, "{report}");
}

#[test]
fn an_xccl_reproducer_has_the_ranks_device_variables_and_emulator() {
    let mut finding = as_recorded();
    finding.target.name = "torch:xccl".into();
    let preload = "/usr/lib/libjemalloc.so.2".to_owned();
    finding.environment.settings.insert("LD_PRELOAD".into(), preload.into());
    let (saved, _out) = saved(&finding);
    let program = file(&saved, "repro.py");
    for words in [
        "FI_PROVIDER_PATH=/opt/oneccl-2021.15.2/lib",
        "LD_PRELOAD=/usr/lib/libjemalloc.so.2",
        "p2pfuzz emulate --gpus 2 -- torchrun",
        r#"os.getenv("REPRO_DEVICE", "xpu")"#,
    ] {
        assert!(program.contains(words), "{words} in {program}");
    }
    assert!(summary(&finding, &saved).contains("p2pfuzz emulate --gpus 2 -- p2pfuzz run "));
}

#[test]
fn no_workaround_is_said_to_be_missing_where_none_was_tried() {
    let mut finding = b60();
    finding.explanation.passes_when.clear();
    assert!(report(&finding).contains("No workaround was found."));
    finding.explanation.is_cut_short = true;
    assert!(report(&finding).contains("before the workarounds had been tried"));
    finding.failures = 0;
    assert!(report(&finding).contains("No workaround was tried"));
}

#[test]
fn the_report_of_a_long_run_fits_in_an_issue() {
    let lines = |verb: &str| {
        (0..5000)
            .map(|i| format!("buf b{i} u8[1]; {}\n", verb.replace('#', &i.to_string())))
            .collect::<String>()
    };
    let text =
        format!("ranks 2\nrank 0:\n{}rank 1:\n{}", lines("send b# to 1"), lines("recv b# from 0"));
    let (saved, _out) = saved(&injected(Profile::XCCL, "garbage if nth=4097", &text));
    assert!(file(&saved, "repro.py").lines().count() < 160);
    assert!(file(&saved, "report.md").len() < 16_000);
    assert!(file(&saved, "picture.svg").len() < 16_000);
    assert!(file(&saved, "picture.svg").contains("recv b4096 from 0"));
}

#[test]
fn a_collective_at_fault_is_held_to_its_own_promise() {
    let text = "ranks 2
        rank 0: buf a f32[8]; buf x f32[8]; all_to_all a into x
        rank 1: buf a f32[8]; buf x f32[8]; all_to_all a into x";
    let (saved, _out) = saved(&injected(Profile::XCCL, "zeros if all-to-all", text));
    let report = file(&saved, "report.md");
    assert!(report.contains("(2 ranks, 1 collective)") && report.contains("its part of the data"));
    assert!(report.contains("dist.all_to_all_single(x, a, async_op=True).wait()"), "{report}");
    assert!(!report.contains("a send to self"), "{report}");
    assert!(file(&saved, "picture.svg").contains("receives it"));
}
