//! `p2pfuzz check`.

use p2pfuzz::Document;
use serde_json::json;

use crate::assert_verdicts;
use crate::common::{case, files_in, p2pfuzz, root};

#[test]
fn every_case_gets_its_stated_verdicts() {
    for file in ["cases", "streams"].map(|it| files_in(&format!("examples/{it}"), "p2p")).concat() {
        let document = Document::load(&root().join(&file)).unwrap();
        let expected = document.text.lines().find_map(|line| line.strip_prefix("# expect:"));
        assert_verdicts(&document, expected.unwrap_or_else(|| panic!("{file} states no verdict")));
    }
}

#[test]
fn the_exit_code_follows_the_chosen_profiles() {
    let file = case("tags-out-of-order");
    p2pfuzz(["check", &file]).run().exits(1).prints("ok on gloo, mpi");
    p2pfuzz(["check", &file, "--profile", "gloo", "--profile", "MPI"]).run().exits(0);
    p2pfuzz(["check", &file, "--profile", "nccl", "--expect-failure"]).run().exits(0);
    p2pfuzz(["check", &file, "--profile", "gloo", "--expect-failure"]).run().exits(1);
    p2pfuzz(["check", &file, "--profile", "ncl"]).run().exits(2).logs("did you mean `nccl`");
}

#[test]
fn a_verdict_that_may_not_be_that_of_the_users_torch_says_which_releases_it_is_for() {
    let file = case("b60-3-halo-single");
    let lazy_alone = p2pfuzz(["check", &file, "--profile", "nccl"]).run();
    lazy_alone.logs("nccl describes torch 2.9 to 2.14").logs("nccl-eager describes torch 2.15");
    assert_eq!(p2pfuzz(["check", &file, "--profile", "gloo"]).run().stderr, "");
    p2pfuzz(["check", "--help"]).run().prints("xccl: torch 2.9 and later");
}

#[test]
fn a_plain_waited_batch_gets_no_warning_about_releases_that_no_profile_describes() {
    let check = p2pfuzz(["check", "examples/conformance/batch-of-one.p2p", "--profile", "nccl"]);
    assert_eq!(check.arg("--json").run().json()["results"][0]["warnings"], json!([]));
}

#[test]
fn json_has_a_result_for_each_file_and_profile() {
    let (racy, sound) = (case("overwrite-while-sending"), case("b60-3-halo-single"));
    let json = p2pfuzz(["check", &racy, &sound, "--json", "--profile", "mpi,gloo,mpi"])
        .run()
        .exits(1)
        .json();
    assert_eq!(json["version"], 1);
    let results = json["results"].as_array().unwrap();
    let rows: Vec<_> =
        results.iter().map(|r| json!([r["file"], r["profile"], r["verdict"]])).collect();
    let expected = json!([
        [racy, "mpi", "race"],
        [racy, "gloo", "race"],
        [sound, "mpi", "ok"],
        [sound, "gloo", "ok"]
    ]);
    assert_eq!(json!(rows), expected);
    assert_eq!(results[0]["problems"][0]["kind"], "race");
    assert_eq!(results[0]["problems"][0]["lines"], json!([8, 9, 10]));
    assert_eq!((&results[2]["problems"], &results[2]["warnings"]), (&json!([]), &json!([])));
}

#[test]
fn a_known_defect_is_a_warning_only_on_its_own_backend() {
    for (name, profile, defect) in [
        ("batch-recv-first", "oneccl", "oneccl-serial-group"),
        ("wait-twice", "gloo", "gloo-second-wait"),
    ] {
        let check = |profile| p2pfuzz(["check", &case(name), "--profile", profile]);
        check(profile).run().exits(0).prints(defect).prints("workaround");
        let warnings = &check(profile).args(["--json"]).run().json()["results"][0]["warnings"];
        assert!(warnings.as_array().unwrap().iter().any(|warning| warning["defect"] == defect));
        assert!(!check("mpi").run().exits(0).stdout.contains("warning"));
    }
}

#[test]
fn a_bad_file_hides_neither_the_others_nor_itself() {
    let run = p2pfuzz(["check", "missing.p2p", "-", &case("wait-twice"), "--expect-failure"]);
    let run = run.stdin("ranks 2\nrank 0: read a\n").run().exits(2);
    run.logs("missing.p2p").logs("unknown buffer `a`").prints("wait-twice.p2p: ok");
}
