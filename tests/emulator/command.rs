//! What `emulate` gives a program, and what it hands back.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use tempfile::tempdir;

use crate::common::{BINARY, Program, p2pfuzz};

fn shell(script: &str) -> Program {
    p2pfuzz(["emulate", "--", "sh", "-c", script])
}

#[test]
fn it_exits_as_the_command_does() {
    shell("echo out; echo err >&2; exit 42").run().exits(42).prints("out").logs("err");
    let status = shell("kill -TERM $$").into_command().status().unwrap();
    assert_eq!(status.signal(), Some(15));
}

#[test]
fn a_program_sees_the_gpus_that_the_options_describe() {
    let emulate = p2pfuzz(["emulate", "--gpus", "6", "--no-peer-access"]);
    let doctor = emulate.args(["--", BINARY, "doctor", "--python", "/no/python"]);
    let finished = doctor.env("ZE_AFFINITY_MASK", "0,5,6").run();
    assert_eq!(finished.stdout.matches("B60 Graphics (emulated)").count(), 2);
    finished.prints("at 0000:2c:00.0").prints("peer access from GPU 1:  no");
}

#[test]
fn ranks_stay_on_loopback_and_the_users_variables_are_kept() {
    let program = shell("echo $CCL_KVS_IFACE $FI_TCP_IFACE $CCL_YIELD ${LD_LIBRARY_PATH#*:}");
    let program = program.env("CCL_YIELD", "sleep").env("LD_LIBRARY_PATH", "/mine:/too");
    program.run().exits(0).prints("lo lo sleep /mine:/too\n");
}

#[test]
fn many_first_runs_at_once_leave_one_library_under_both_names() {
    let cache = tempdir().unwrap();
    let start =
        |_| shell("echo ${LD_LIBRARY_PATH%%:*}").env("XDG_CACHE_HOME", cache.path()).spawn();
    let running: Vec<_> = (0..8).map(start).collect();
    let folders: Vec<_> = running.into_iter().map(|run| run.wait().exits(0).stdout).collect();
    assert!(folders.iter().all(|folder| *folder == folders[0]), "{folders:?}");

    let file = |name| Path::new(folders[0].trim()).join(name).canonicalize().unwrap();
    assert_eq!(file("libze_loader.so"), file("libze_loader.so.1"));
    assert_eq!(fs::read_dir(cache.path().join("p2pfuzz")).unwrap().count(), 1);
}

#[test]
fn bad_usage_is_named() {
    for (words, complaint) in [
        ("-- /no/such/program", "cannot run /no/such/program"),
        ("--gpus 2", "<COMMAND>"),
        ("--gpus 0 -- true", "1..=32"),
        ("--delay 2 -- true", "time unit needed"),
        ("--delay 1h -- true", "at most 1s"),
        ("--device-fault melt -- true", "peer-read, peer-write"),
    ] {
        p2pfuzz(["emulate"]).args(words.split(' ')).run().exits(2).logs(complaint);
    }
    p2pfuzz(["emulate", "--delay", "0", "--", "true"]).run().exits(0);
}
