//! Findings as regression tests, on the simulator: `replay`, statuses and snapshots.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::common::{root, write_file};
use crate::{follow, in_dir, junit_cases};

const FIND: &str = "hw-fuzz --backend sim --seed 1 --runs 20 --snapshots kept";
const BROKEN: &str = "--backend sim --fault 'zeros if batched'";
const SCHEDULE: &str = "ranks 2
rank 0: buf a u8[8]; batch { send a to 1 }
rank 1: buf x u8[8]; batch { recv x from 0 }
";

/// A folder in which a defect has been found, and its snapshot accepted into `kept`.
fn accepted() -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let found = in_dir(dir.path(), &format!("{FIND} --fault 'zeros if batched'")).run().exits(1);
    in_dir(dir.path(), "replay kept").run().exits(2).logs("mv kept/sim-wrong-data-");
    follow(dir.path(), &found, "To accept:").exits(0);
    let files = Vec::from_iter(dir.path().join("kept").read_dir().unwrap());
    let [Ok(snapshot)] = &files[..] else { panic!("{files:?}") };
    let snapshot = snapshot.path();
    (dir, snapshot)
}

/// The same, after the defect has been recorded as fixed.
fn fixed() -> TempDir {
    let (dir, _) = accepted();
    let updated = in_dir(dir.path(), "replay kept --backend sim --update").run().exits(0);
    follow(dir.path(), &updated, "To accept:").exits(0);
    dir
}

fn write_snapshot(dir: &Path, name: &str, heading: &str) {
    write_file(dir, name, format!("---\ndescription: batched\n---\n{heading}\n{SCHEDULE}"));
}

fn results(dir: &Path, words: &str, code: i32) -> Vec<Value> {
    let json = in_dir(dir, &format!("replay {words} --json")).run().exits(code).json();
    json["results"].as_array().unwrap().clone()
}

fn status_and_fails(dir: &Path, words: &str, code: i32) -> Value {
    results(dir, words, code).iter().map(|it| json!([it["status"], it["fails"]])).collect()
}

#[test]
fn the_printed_commands_take_a_finding_from_open_to_fixed() {
    let (dir, snapshot) = accepted();
    let dir = dir.path();
    let [result] = &results(dir, "kept", 0)[..] else { panic!() };
    assert_eq!(snapshot.file_stem().unwrap().to_str(), result["id"].as_str());
    assert!(result["status"] == "open" && result["fails"] == true && result["stack"] == "sim");

    let passed = in_dir(dir, "replay kept findings --backend sim").run().exits(0);
    let updated = follow(dir, &passed.prints("no longer fails"), "To record").exits(0);
    let changes = follow(dir, &updated, "To review:").stdout;
    let changes = Vec::from_iter(changes.lines().skip(2).filter(|it| it.starts_with(['+', '-'])));
    assert_eq!(changes, ["-# status: open", "+# status: fixed"]);
    assert_eq!(status_and_fails(dir, "kept", 0), json!([["open", true]]));
    assert_eq!(status_and_fails(dir, "findings", 1), json!([["fixed", true]]));

    follow(dir, &updated, "To accept:").exits(0);
    assert_eq!(status_and_fails(dir, "kept --backend sim", 0), json!([["fixed", false]]));
    in_dir(dir, "replay kept --junit a.xml").run().exits(1).prints("1 regression");
    assert!(junit_cases(dir.join("a.xml"))[0].ends_with(".snap: failure"));
    assert!(fs::read_to_string(dir.join("a.xml")).unwrap().contains("regression"));
}

#[test]
fn run_and_known_read_a_snapshot_like_a_folder() {
    let (dir, snapshot) = accepted();
    for path in [snapshot, "findings/001-zeros".into()] {
        let with = |words: &str| in_dir(dir.path(), words).arg(&path).run();
        with("run").exits(1).prints("zeros in 1 of 1");
        with("run --backend sim").exits(0);
        with(&format!("shrink {BROKEN}")).exits(1);
        let json = with(&format!("fuzz {BROKEN} --runs 50 --json --known")).exits(0).json();
        assert!(json["known"][0]["still_fails"] == true && json["findings"] == json!([]), "{json}");
        with("fuzz --backend sim --runs 10 --known").exits(0).prints("p2pfuzz replay --update");
    }
}

#[test]
fn one_defect_is_offered_once_however_it_shows() {
    let (dir, snapshot) = accepted();
    fs::rename(snapshot, dir.path().join("kept/any-name.snap")).unwrap();
    let again = format!("{FIND} --fault 'untouched if batched' --json");
    let json = in_dir(dir.path(), &again).run().exits(1).json();
    assert!(json["findings"][0]["symptom"] == "untouched", "{json}");
    assert_eq!(dir.path().join("kept").read_dir().unwrap().count(), 1);
}

/// Its folder in `findings` is still open, and must not excuse it.
#[test]
fn a_campaign_never_excuses_a_fixed_finding() {
    let dir = fixed();
    let run = |words: String| in_dir(dir.path(), &words).run();
    let known = "--known kept --known findings --out new";
    let json = run(format!("fuzz {BROKEN} --seed 1 --runs 20 {known} --json")).exits(1).json();
    assert_eq!(json["known"][0]["regression"], true);
    assert_eq!(json["findings"][0]["id"], json["known"][0]["id"]);
    run(format!("fuzz {BROKEN} --runs 0 {known}")).exits(1).prints("regression");
    run(format!("{FIND} {known}")).exits(0).prints("is still fixed");

    run(format!("{FIND} --fault 'garbage if batched' {known}")).exits(1).prints("regression");
    let cases = junit_cases(dir.path().join("new/junit.xml"));
    assert!(cases.iter().any(|case| case.ends_with(".snap: failure")), "{cases:#?}");
    let json = run(format!("{FIND} --fault 'garbage if batched' --json")).exits(1).json();
    assert_eq!(json["findings"][0]["regression"], true);
}

#[test]
fn a_flaky_finding_is_fixed_only_after_enough_runs() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    write_snapshot(dir, "rare.snap", "# zeros on sim\n# rate: failed 2 of 2000 runs");
    // Each launch would show this, but not within the runs that a steady finding gets.
    let late = "--fault 'zeros if nth=1500'";
    write_snapshot(dir, "steady.snap", "# zeros on sim\n# rate: failed 100 of 100 runs");
    assert_eq!(
        status_and_fails(dir, &format!(". {late}"), 0),
        json!([["open", true], ["open", false]])
    );
    in_dir(dir, "replay rare.snap --update --time 0").run().exits(3).prints("its rate calls for");
    assert!(!dir.join("rare.snap.new").exists());
    in_dir(dir, "replay rare.snap --update").run().exits(0).prints("mv rare.snap.new rare.snap");
}

#[test]
fn only_a_pass_on_its_own_backend_marks_a_finding_as_fixed() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    write_snapshot(dir, "real.snap", "# zeros on emulated oneccl over ofi");
    in_dir(dir, "replay real.snap --backend sim --update").run().exits(0).prints("stays open");
    write_snapshot(dir, "other.snap", "# zeros on sim");
    let crashes = "other.snap --update --fault crash";
    assert_eq!(status_and_fails(dir, crashes, 3), json!([["open", null]]));
    assert_eq!(dir.read_dir().unwrap().count(), 2);

    for (words, cause) in [
        ("real.snap --update --ccl-root a --ccl-root b", "one stack"),
        ("real.snap --python python3", "no finding's backend takes --python"),
        ("absent", "absent"),
    ] {
        in_dir(dir, &format!("replay {words}")).run().exits(2).logs(cause);
    }
}

#[test]
fn an_update_keeps_what_a_pending_snapshot_says() {
    let dir = tempdir().unwrap();
    write_snapshot(dir.path(), "a.snap", "# zeros on sim");
    write_snapshot(dir.path(), "a.snap.new", "# zeros on sim\n# not reviewed yet");
    in_dir(dir.path(), "replay a.snap --update").run().exits(0);
    let pending = std::fs::read_to_string(dir.path().join("a.snap.new")).unwrap();
    assert!(pending.contains("not reviewed yet") && pending.contains("fixed"), "{pending}");
}

#[test]
fn a_pass_that_leaves_bytes_unchecked_is_no_answer() {
    let dir = tempdir().unwrap();
    let rank = "buf a f32[4] specials; all_reduce a";
    let text = format!("# garbage on sim\nranks 2\nrank 0: {rank}\nrank 1: {rank}");
    write_file(&dir, "a.snap", text);
    in_dir(dir.path(), "replay a.snap --update").run().exits(3).prints("nothing checked");
}

#[test]
fn a_damaged_finding_is_named_and_stops_no_other() {
    let (dir, snapshot) = accepted();
    let (dir, kept) = (dir.path(), snapshot.parent().unwrap());
    let damaged = [
        ("# zeros on sim\n# status: mended", "unknown variant `mended`"),
        ("# zeros on sim\n# status: fixed\n# status: open", "two statuses"),
        ("# zeros on sim\n# id: a\n# staus: fixed", "no `# status:` line"),
        ("# zeros on sim\n# rate: often", "its rate"),
        ("# zeros on sim\nrank", "its schedule"),
        ("# zeros on sim\n# options: --fault nonsense", "options are wrong"),
        ("# something else", "SYMPTOM on BACKEND"),
    ];
    for (index, (heading, _)) in damaged.iter().enumerate() {
        write_snapshot(kept, &format!("{index}.snap"), heading);
    }
    let results = results(dir, "kept", 3);
    for (index, (_, cause)) in damaged.iter().enumerate() {
        let result = results.iter().find(|it| it["path"] == format!("kept/{index}.snap")).unwrap();
        let detail = result["detail"].as_str().unwrap();
        assert!(result["fails"].is_null() && detail.contains(cause), "{result}");
    }
    assert_eq!(results.iter().filter(|it| it["fails"] == true).count(), 1);

    let fuzz = in_dir(dir, &format!("fuzz {BROKEN} --runs 50 --known kept")).run();
    fuzz.exits(3).logs("kept/0.snap").prints("still fails").prints("ran 50 schedules");
    in_dir(dir, &format!("{FIND} --known kept")).run().exits(3).prints("kept/0.snap");
    write_snapshot(kept, "back.snap", "# zeros on sim\n# status: fixed\n# options: --fault zeros");
    in_dir(dir, "replay kept").run().exits(1);
}

#[test]
fn a_missing_install_is_named_whatever_the_finding_needs() {
    let needs_setting_and_collective = root().join("snapshots/real/oneccl-one-way-all-to-all.p2p");
    let replay = in_dir(root(), "replay --ccl-root /no/oneccl").arg(needs_setting_and_collective);
    replay.run().exits(3).prints("no usable oneCCL");
}

#[test]
fn a_stored_file_chooses_no_program() {
    let dir = tempdir().unwrap();
    let options = "--ccl-root /ccl --python=/py --device emulated --launcher 'sh x' --listen here \
                   --as-torch=2.9 --fault --python /py --transport mpi --later-option /path";
    let heading = format!("# zeros on oneccl\n# options: {options}\n# settings: LD_PRELOAD=a.so");
    write_snapshot(dir.path(), "a.snap", &heading);
    let known = p2pfuzz::output::finding::load(&dir.path().join("a.snap")).unwrap();
    assert_eq!(
        known.arguments.join(" "),
        "--backend oneccl --device emulated --as-torch=2.9 --fault --transport mpi"
    );
    let exported = in_dir(dir.path(), "export a.snap --to oneccl").run().exits(0);
    assert!(!exported.logs("LD_PRELOAD is left out").stdout.contains("LD_PRELOAD"));
}
