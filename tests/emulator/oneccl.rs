//! oneCCL 2021.15.2 and 2021.16.1 on their GPU path. Each has one defect that the other lacks.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tempfile::tempdir;

use crate::common::{BINARY, Finished, Program, ccl_root, installed, p2pfuzz, root, write_file};

const SKIPPED_QUEUE: &str = "snapshots/real/oneccl-group-skips-queue.p2p";
const LOST_ACK: &str = "snapshots/real/oneccl-lost-ack.p2p";
const TIMEOUT: Duration = Duration::from_secs(300);

fn release_15() -> String {
    installed(".hw/oneccl-2021.15.2")
}

fn release_16() -> String {
    ccl_root()
}

fn run(ccl_root: &str, file: impl AsRef<Path>) -> Program {
    let backend = ["--backend", "oneccl", "--device", "emulated", "--ccl-root", ccl_root];
    p2pfuzz(["run", "--json"]).arg(file.as_ref()).args(backend).timeout(TIMEOUT)
}

/// How many of ten runs fail.
fn failures(program: Program) -> u64 {
    let json: Value = program.args(["--repeat", "10"]).run().json();
    json["results"][0]["failures"].as_u64().unwrap()
}

/// Runs the commands at the top of a C++ program, in its folder.
fn follow_header(source: &Path, ccl_root: &str) -> Finished {
    let text = fs::read_to_string(source).unwrap();
    let commands: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("//   ")).collect();
    let script = format!("p2pfuzz() {{ \"$P2PFUZZ\" \"$@\"; }}\n{}", commands.join("\n"));
    let shell = Program::new("sh").args(["-ec", &script]).dir(source.parent().unwrap());
    shell.env("P2PFUZZ", BINARY).env("CCL_ROOT", ccl_root).timeout(TIMEOUT).run()
}

fn run_example(name: &str) -> Finished {
    let dir = tempdir().unwrap();
    let source = write_file(&dir, name, fs::read(root().join("examples").join(name)).unwrap());
    follow_header(&source, &release_16())
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn a_group_skips_its_queue_on_2021_15_even_with_no_delays() {
    assert!(failures(run(&release_15(), SKIPPED_QUEUE).args(["--delay", "0"])) > 0);
    assert_eq!(failures(run(&release_16(), SKIPPED_QUEUE)), 0);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn a_long_queue_that_drains_slowly_is_no_hang() {
    let dir = tempdir().unwrap();
    let fills = "write a; ".repeat(60);
    let file = write_file(&dir, "slow.p2p", format!("ranks 1; rank 0: buf a u8[1]; {fills}sync"));
    let json = run(&release_16(), file).args(["--delay", "300ms"]).run().exits(0).json();
    assert_eq!(json["results"][0]["failures"], 0);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn synchronizing_before_the_group_cures_that() {
    let dir = tempdir().unwrap();
    let text = fs::read_to_string(root().join(SKIPPED_QUEUE)).unwrap();
    let synchronized = write_file(&dir, "synchronized.p2p", text.replace("batch", "sync; batch"));
    assert_eq!(failures(run(&release_15(), synchronized)), 0);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn without_peer_access_2021_16_skips_the_queue_too() {
    assert!(failures(run(&release_16(), SKIPPED_QUEUE).arg("--no-peer-access")) > 0);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn a_grouped_send_ends_too_early_on_2021_16() {
    assert!(failures(run(&release_16(), LOST_ACK)) > 0);
}

/// The sizes are those that intel/torch-xpu-ops#3020 lists for real B60s.
#[test]
#[ignore = "needs oneCCL and g++: just hw-setup"]
fn an_average_is_divided_twice_at_the_sizes_that_were_measured_on_b60s() {
    let finished = run_example("oneccl-double-average.cpp").exits(1);
    let finished = finished.prints("divided twice: 1 2 4 28 30 31 33\n");
    finished.prints("right: 8 16 24 32 48 64 128 1024\n");
}

#[test]
#[ignore = "needs oneCCL and g++: just hw-setup"]
fn the_size_overflow_shows_in_a_program_of_its_own() {
    run_example("oneccl-size-overflow.cpp")
        .exits(1)
        .prints("FAIL: sent 1 and 1 at the ends, got 1 and -1");
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn streams_keep_their_order_and_a_missing_wait_shows() {
    const STREAMS: &str = "examples/conformance/streams-and-events.p2p";
    for as_torch in [&[][..], &["--as-torch"]] {
        run(&release_16(), STREAMS).args(as_torch).args(["--repeat", "3"]).run().exits(0);
    }
    let (dir, text) = (tempdir().unwrap(), fs::read_to_string(root().join(STREAMS)).unwrap());
    let unordered = write_file(&dir, "unordered.p2p", text.replace("wait_event filled;", ""));
    assert!(failures(run(&release_16(), unordered).args(["--force", "--as-torch"])) > 0);
}

#[test]
#[ignore = "needs oneCCL: just hw-setup"]
fn small_all_reduces_overrun_their_buffer_and_divide_an_average_twice_on_2021_16() {
    let dir = tempdir().unwrap();
    for (statements, symptom) in [
        ("buf a f32[1]; all_reduce a", Some("overrun")),
        ("buf a f32[4]; all_reduce a op avg", Some("wrong-result")),
        ("buf a f32[8]; all_reduce a op avg", None),
    ] {
        let text = format!("ranks 2; rank 0: {statements}\nrank 1: {statements}");
        let json = run(&release_16(), write_file(&dir, "small.p2p", text)).run().json();
        assert_eq!(json["results"][0]["symptom"].as_str(), symptom, "{statements}");
    }
}
