//! The command around a program, with a shell script that leaves stored traces in place of torch.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::tempdir;

use crate::common::{Program, p2pfuzz, root, write_file};

const LEAVE_TRACES: &str = r#"cp "$TRACES"/* "${PYTHONPATH%%:*}/traces""#;

/// One process in a session of its own, and one with no environment that ignores SIGTERM.
const HANG: &str = r#"
    (setsid sleep 600 & echo $! > pids)
    env -i sh -c 'trap "" TERM; echo $$ >> pids; : > ready; exec sleep 600' &
    wait"#;

fn record(dir: &Path, options: &[&str], script: &str) -> Program {
    let program = p2pfuzz(["record", "--profile", "nccl"]).args(options);
    program
        .args(["--", "sh", "-c", script])
        .dir(dir)
        .env("TRACES", root().join("tests/record/traces/b60"))
}

fn is_running(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn the_file_gets_the_verdict_that_record_gave_and_json_has_stdout_to_itself() {
    let dir = tempdir().unwrap();
    let script = format!("echo its own output; {LEAVE_TRACES}");
    let plain = record(dir.path(), &["--out", "b60.p2p"], &script).run();
    plain.exits(1).prints("its own output").prints("race on nccl").prints("b60_report.py:");
    let recorded = record(dir.path(), &["--out", "b60.p2p", "--json"], &script).run();
    let checked = p2pfuzz(["check", "b60.p2p", "--profile", "nccl", "--json"]).dir(&dir).run();
    assert_eq!(recorded.logs("its own output").json()["results"], checked.json()["results"]);
}

#[test]
fn a_command_that_leaves_nothing_is_told_why_and_the_old_file_stays() {
    let dir = tempdir().unwrap();
    let out = write_file(&dir, "out.p2p", "earlier");
    let run = |script: &str| record(dir.path(), &["--out", "out.p2p"], script).run().exits(2);
    let mark = |name: &str| format!(r#": > "${{PYTHONPATH%%:*}}/traces/{name}.mark""#);
    run("exit 7").logs("exit code 7").logs("no Python process");
    run(&mark("python")).logs("never imported torch");
    run(&mark("torch")).logs("init_process_group");
    let missing = p2pfuzz(["record", "--out", "out.p2p", "--", "./missing"]).dir(&dir).run();
    missing.exits(2).logs("cannot start `./missing`");
    assert_eq!(fs::read_to_string(out).unwrap(), "earlier");
}

#[test]
fn an_unwritable_out_is_refused_first_or_the_schedule_is_kept_elsewhere() {
    let dir = tempdir().unwrap();
    for out in ["missing/out.p2p", "."] {
        record(dir.path(), &["--out", out], ": > ran").run().exits(2).logs("cannot write");
    }
    assert!(!dir.path().join("ran").exists());
    let full = record(dir.path(), &["--out", "/dev/full"], LEAVE_TRACES).env("TMPDIR", dir.path());
    let stderr = full.run().exits(2).stderr;
    let kept = stderr.split(' ').find(|word| word.ends_with(".p2p")).unwrap();
    p2pfuzz(["check", kept]).run().exits(1).prints("race");
}

#[test]
fn a_timeout_ends_a_command_that_never_would() {
    let dir = tempdir().unwrap();
    let run = record(dir.path(), &["--out", "o.p2p", "--timeout", "0.05"], "exec sleep 600").run();
    run.exits(2).logs("timeout of 50ms");
    record(dir.path(), &["--out", "o.p2p", "--timeout", "0"], "").run().exits(2).logs("above zero");
}

#[test]
fn ctrl_c_keeps_the_trace_and_leaves_no_process() {
    let dir = tempdir().unwrap();
    let script = format!("{LEAVE_TRACES}{HANG}");
    let running = record(dir.path(), &["--out", "out.p2p"], &script).spawn();
    let is_ready = |_| {
        sleep(Duration::from_millis(10));
        dir.path().join("ready").exists()
    };
    assert!((0..18_000).any(is_ready));
    running.signal(Signal::INT);
    running.wait().exits(1).prints("was interrupted").prints("24 messages");
    let pids = fs::read_to_string(dir.path().join("pids")).unwrap();
    assert_eq!(pids.lines().map(is_running).collect::<Vec<_>>(), [false, false]);
}
