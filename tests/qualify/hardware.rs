//! `doctor` and `hw-fuzz` on real libraries, and on a machine with GPUs but no torch.

use std::path::Path;

use p2pfuzz::hw::emulator::{self, Fault};
use tempfile::tempdir;

use crate::common::{Program, case, ccl_root, python, root};
use crate::sequence::snapshot_schedule;
use crate::{in_dir, junit_cases};

#[test]
#[ignore = "needs torch"]
fn gloo_keeps_to_its_profile() {
    let dir = tempdir().unwrap();
    let doctor = in_dir(dir.path(), "doctor --backend torch:gloo --python").arg(python());
    doctor.run().exits(0).prints("rules observed, 0 contradicted");
}

#[test]
#[ignore = "needs oneCCL"]
fn oneccl_keeps_to_its_profile() {
    let dir = tempdir().unwrap();
    let words = "doctor --backend oneccl --device host --python /no/python --ccl-root";
    in_dir(dir.path(), words).arg(ccl_root()).run().exits(0).prints("observed, 0 contradicted");
}

/// The one schedule hangs on oneCCL over OFI every time, so nothing is left to the search.
#[test]
#[ignore = "needs oneCCL and torch"]
fn the_cpu_sequence_leaves_a_real_failure_to_review() {
    let dir = tempdir().unwrap();
    let json =
        in_dir(dir.path(), "hw-fuzz --device host --transport ofi --ranks 2 --runs 1 --json")
            .args(["--python", &python(), "--ccl-root", &ccl_root(), "--from"])
            .arg(root().join(case("batch-recv-first")))
            .timeout(std::time::Duration::from_secs(600))
            .run()
            .exits(1)
            .json();
    assert_eq!(
        junit_cases(dir.path().join("findings/junit.xml")),
        [
            "torch:gloo/B60 halo, unbatched: passed",
            "torch:gloo/B60 halo, batched: passed",
            "torch:gloo/B60 all-to-all: passed",
            "torch:gloo/campaign: passed",
            "oneccl over ofi/B60 halo, unbatched: passed",
            "oneccl over ofi/B60 halo, batched: passed",
            "oneccl over ofi/B60 all-to-all: passed",
            "oneccl over ofi/finding 1, hang: failure",
        ]
    );
    let finding = &json["findings"][0];
    assert_eq!(finding["replay"]["result"], "reproduced");
    let pending = dir.path().join(finding["snapshot"].as_str().unwrap());
    assert!(snapshot_schedule(&pending).messages() <= 2);
}

/// `p2pfuzz WORDS`, on a machine whose two GPUs have `faults` and whose Python has no torch.
fn on_two_gpus(dir: &Path, faults: &[Fault], words: &str) -> Program {
    let mut gpus = emulator::Options::default();
    (gpus.gpus, gpus.faults) = (2, faults.into());
    let program = in_dir(dir, words).args(["--python", "/no/python"]);
    let variables = gpus.environment().unwrap().into_iter();
    variables.fold(program, |program, (name, value)| program.env(name, value))
}

#[test]
fn a_corrupt_peer_copy_fails_the_box_by_itself() {
    let dir = tempdir().unwrap();
    let run = |words| on_two_gpus(dir.path(), &[Fault::PeerRead], words).run().exits(1);
    run("doctor").prints("peer access from GPU 1: yes   -").prints("GPU memory sharing");
    run("hw-fuzz").prints("GPU 1 reads from GPU 0").prints("driver and PCIe");
    assert_eq!(
        junit_cases(dir.path().join("findings/junit.xml")),
        [
            "Level Zero/GPUs: passed",
            "Level Zero/GPU 0 with GPU 1's memory: failure",
            "Level Zero/GPU 1 with GPU 0's memory: failure",
            "torch:xccl over ofi/start: error",
            "torch:xccl over mpi/start: skipped",
        ]
    );
}

#[test]
fn gpus_with_no_xccl_never_fall_back_to_the_cpu() {
    let dir = tempdir().unwrap();
    let hw_fuzz = on_two_gpus(dir.path(), &[], "hw-fuzz").run().exits(3);
    assert!(!hw_fuzz.prints("verdict: incomplete").stdout.contains("gloo"));
}

#[test]
fn a_driver_that_does_not_answer_hides_no_corrupt_copy() {
    let dir = tempdir().unwrap();
    let doctor = |faults| on_two_gpus(dir.path(), faults, "doctor --json").run().json();
    let sound = doctor(&[Fault::SilentQueries]);
    assert!(sound["emulated"] == true && sound["peer_copies"][0]["status"] == "passed", "{sound}");
    let copy = &doctor(&[Fault::SilentQueries, Fault::PeerWrite])["peer_copies"][0];
    assert_eq!(copy["status"], "unfinished");
    assert!(copy["detail"].as_str().unwrap().contains("1 of 4 bytes wrong"), "{copy}");
}
