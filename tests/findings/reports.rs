use p2pfuzz::finding::{Finding, Saved, Workaround, save};
use p2pfuzz::report::summary;
use p2pfuzz::schedule::Library;
use p2pfuzz::sim::Profile;
use tempfile::{TempDir, tempdir};

use crate::common::{case, root};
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
    let (saved, _out) = saved(&finding);
    for text in [file(&saved, "report.md"), file(&saved, "report.html"), summary(&finding, &saved)]
    {
        assert!(text.contains("unconfirmed") && text.contains("failed 0 of 40 runs"), "{text}");
    }
    assert_eq!(json(&saved)["confirmed"], false);
}

#[test]
fn a_rare_failure_gets_enough_attempts_to_show() {
    let mut finding = b60();
    (finding.failures, finding.runs) = (2, 100);
    let (saved, _out) = saved(&finding);
    assert!(file(&saved, "repro.py").contains("for _ in range(250):"));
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
    finding.target.simulated = false;
    let environment = &mut finding.environment;
    environment.facts.insert("torch".into(), "2.9.1".into());
    environment.devices.push("rank 0: a GPU".into());
    let library = Library {
        path: "/lib/libccl.so.1".into(),
        version: Some("2021.16.1".into()),
        ranks: vec![0],
    };
    environment.libraries.push(library);
    environment.settings.extend(
        [("CCL_OP_SYNC", "1"), ("CCL_LOCAL_SIZE", "2"), ("I_MPI_INFO_MADE_UP", "0")]
            .map(|(k, v)| (k.into(), v.into())),
    );
    let report = report(&finding);
    for line in [
        "torch: 2.9.1",
        "  rank 0: a GPU",
        "  /lib/libccl.so.1 (2021.16.1)",
        "#   export CCL_OP_SYNC=1",
    ] {
        assert!(report.lines().any(|found| found == line), "{line} in {report}");
    }
    assert!(!report.contains("was injected") && !report.contains("I_MPI_INFO_"));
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
    assert!(file(&saved, "repro.py").lines().count() < 80);
    assert!(file(&saved, "report.md").len() < 16_000);
    assert!(file(&saved, "picture.svg").len() < 16_000);
    assert!(file(&saved, "picture.svg").contains("recv b4096 from 0"));
}
