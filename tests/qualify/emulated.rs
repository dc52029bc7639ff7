//! `hw-fuzz` and `doctor` on real oneCCL and emulated GPUs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tempfile::tempdir;

use crate::common::{Program, installed, root};
use crate::sequence::snapshot_schedule;
use crate::{follow, in_dir, junit_cases};

const TIME_LIMIT: Duration = Duration::from_secs(900);

/// `p2pfuzz WORDS` on emulated GPUs, with the oneCCL in `.hw/INSTALL`.
fn emulated(dir: &Path, install: &str, words: &str) -> Program {
    let install = root().join(".hw").join(install);
    assert!(install.exists(), "{} is missing: run `just hw-setup`", install.display());
    let program = in_dir(dir, words).args(["--device", "emulated", "--ccl-root"]);
    program.arg(install).timeout(TIME_LIMIT)
}

fn assert_reproduces_the_report(options: &str) {
    let dir = tempdir().unwrap();
    let words = format!("hw-fuzz --seed 1 --runs 1 --max-findings 1 --json {options}");
    let json = emulated(dir.path(), "oneccl-2021.15.2", &words).run().exits(1).json();
    assert!(json["emulated"] == true && json["blamed_layer"].is_null(), "{json}");

    let junit = dir.path().join("findings/junit.xml");
    let cases = junit_cases(&junit);
    for expected in ["B60 halo, unbatched: passed", "B60 halo, batched: failure"] {
        assert!(cases.iter().any(|case| case.ends_with(expected)), "{cases:#?}");
    }
    assert!(fs::read_to_string(junit).unwrap().contains("the GPUs were emulated"));

    let finding = &json["findings"][0];
    assert!(finding["ranks"] == 2 && finding["messages"] == 1, "{finding}");
    assert!(finding["needs"].to_string().contains("batched"), "{finding}");
    let pending = dir.path().join(finding["snapshot"].as_str().unwrap());
    assert_eq!(snapshot_schedule(&pending).messages(), 1);

    let folder = dir.path().join(finding["dir"].as_str().unwrap());
    let report = fs::read_to_string(folder.join("report.md")).unwrap();
    assert!(report.contains("synchronize before posting"), "{report}");
    assert!(report.contains("--device emulated"), "{report}");
    assert!(folder.join("repro.cpp").exists() && folder.join("workaround.cpp").exists());
}

#[test]
#[ignore = "needs oneCCL 2021.15.2"]
fn the_b60_report_is_reproduced() {
    assert_reproduces_the_report("--transport ofi");
}

#[test]
#[ignore = "needs oneCCL 2021.15.2"]
fn so_it_is_with_no_delays() {
    assert_reproduces_the_report("--transport mpi --delay 0");
}

#[test]
#[ignore = "needs oneCCL"]
fn wrong_peer_reads_are_blamed_on_level_zero() {
    let dir = tempdir().unwrap();
    let words = "hw-fuzz --device-fault peer-read --gpus 2 --transport ofi --runs 1 --seed 1";
    let hw_fuzz = emulated(dir.path(), "oneccl", words).run().exits(1);
    hw_fuzz.prints("blame Level Zero first").prints("the GPUs were emulated");
    let cases = junit_cases(dir.path().join("findings/junit.xml"));
    assert_eq!(cases[1], "Level Zero/GPU 0 with GPU 1's memory: failure");
}

/// A batched send to an unbatched receive hangs there, which says nothing of communicators.
#[test]
#[ignore = "needs oneCCL"]
fn the_gpu_path_keeps_to_its_profile() {
    let dir = tempdir().unwrap();
    let doctor = emulated(dir.path(), "oneccl", "doctor --backend oneccl --python /no/python");
    let doctor =
        doctor.run().exits(0).prints("on emulated GPUs").prints("observed, 0 contradicted");
    doctor.prints("finished with CCL_SYCL_PT2PT_READ=1");
}

/// The walk of docs/qualifying.md. Each replay goes on until the defect shows, or has had the runs
/// that its measured rate calls for.
#[test]
#[ignore = "needs oneCCL 2021.15.2 and 2021.16.1"]
fn the_b60_defect_becomes_a_regression_test() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let [old, new] = ["oneccl-2021.15.2", "oneccl"];
    let replay = |installs: &[&str], words: &str| {
        let roots =
            installs.iter().flat_map(|it| ["--ccl-root".into(), installed(&format!(".hw/{it}"))]);
        in_dir(dir, &format!("replay kept {words}")).args(roots).timeout(TIME_LIMIT).run()
    };
    let find = "hw-fuzz --transport ofi --seed 1 --runs 1 --max-findings 1 --snapshots kept";
    let found = emulated(dir, old, find).run().exits(1);
    follow(dir, &found.prints("mv kept/oneccl-wrong-data-51626436.snap.new"), "To accept:")
        .exits(0);

    let table = replay(&[new, old], "--json").exits(0).json();
    let results = table["results"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(results.map(|it| json!([it["release"], it["fails"], it["emulated"]]))),
        [json!(["2021.15.2", true, true]), json!(["2021.16.1", false, true])]
    );
    assert!(["first", "last"].iter().all(|end| table["releases"][0][end] == "2021.15.2"));

    let passed = replay(&[new], "").exits(0).prints("no longer fails");
    let updated = follow(dir, &passed, "To record").exits(0);
    follow(dir, &updated, "To accept:").exits(0);
    replay(&[old], "--junit back.xml").exits(1).prints("1 regression").prints("were emulated");
    assert!(junit_cases(dir.join("back.xml"))[0].ends_with("51626436.snap: failure"));
}
