//! Exported programs on real Gloo.

use std::net::TcpListener;

use p2pfuzz::schedule::payload::TEST_VECTORS;
use p2pfuzz::sim::Profile;
use tempfile::tempdir;

use crate::common::{Finished, Program, ccl_root, python, root, write_file};
use crate::{conformance, export, trips};

/// Its program has the code for every kind of content. The test vectors use none of its formulas' ids.
pub const EVERY_PAYLOAD: &str = "ranks 1
    rank 0: buf a f16[1] specials; buf b bf16[1] specials; buf c f32[1] specials; buf d f64[1] specials
    write a; write a; write a; write a; write a; write a; buf e i32[1]; all_reduce e";
pub const ONE_MESSAGE: &str = "ranks 2
    rank 0: buf a i32[4]; send a to 1
    rank 1: buf x i32[4]; recv x from 0";

fn program(text: &str) -> String {
    export(text, &["--to", "torch"])
}

/// Runs each program, which is saved as `N.py`.
fn run_all(programs: &[(String, u32)]) -> Finished {
    let dir = tempdir().unwrap();
    let mut driver = Program::new(python()).arg(root().join("tests/export/fork_ranks.py"));
    for (index, (source, ranks)) in programs.iter().enumerate() {
        driver =
            driver.arg(write_file(&dir, &format!("{index}.py"), source)).arg(ranks.to_string());
    }
    driver.env("GLOO_SOCKET_IFNAME", "lo").env("REPRO_DEVICE", "cpu").run().exits(0)
}

#[test]
#[ignore = "needs torch"]
fn the_conformance_suite_passes() {
    let mut suite = conformance(Profile::GLOO);
    suite.retain(|document| !trips(document, Profile::GLOO, "gloo-second-wait"));
    // Gloo has no streams.
    suite.retain(|document| !document.plan.has_streams());
    let programs: Vec<_> =
        suite.iter().map(|case| (program(&case.text), case.plan.world.ranks)).collect();
    let run = run_all(&programs);
    for (index, case) in suite.iter().enumerate() {
        let all_pass = format!("{index}.py exits {:?}", vec![0; case.plan.ranks.len()]);
        assert!(run.stdout.lines().any(|line| line == all_pass), "{}: {run}", case.name);
    }
}

#[test]
#[ignore = "needs torch"]
fn wrong_data_and_an_overrun_are_told_and_fail() {
    let spoiled = |line: &str| {
        let receive = "dist.irecv(x[:4], 0).wait()";
        (program(ONE_MESSAGE).replace(receive, &format!("{receive}; {line}")), 2)
    };
    run_all(&[spoiled("x[3] = 7"), spoiled("x[4] = 9")])
        .prints("from element 3: expected [511412020], got [7]")
        .prints("got [9, ")
        .prints("0.py exits [0, 1]")
        .prints("1.py exits [0, 1]");
}

#[test]
#[ignore = "needs torch"]
fn a_run_that_outlasts_the_timeout_is_no_hang_while_it_makes_progress() {
    let slow = program(&(ONE_MESSAGE.to_owned() + "; sleep 100ms"))
        .replace("MAX_ATTEMPTS = 1 ", "MAX_ATTEMPTS = 50 ")
        .replace(r#""REPRO_TIMEOUT", "20""#, r#""REPRO_TIMEOUT", "3""#);
    assert!(slow.contains("MAX_ATTEMPTS = 50 ") && slow.contains(r#", "3")"#));
    run_all(&[(slow, 2)]).prints("0.py exits [0, 0]");
}

#[test]
#[ignore = "needs torch"]
fn the_payload_matches_the_test_vectors() {
    let checks = format!(
        "import json
vectors = json.loads({TEST_VECTORS:?})
names = {{}}
for seed, formula in vectors['formulas']:
    (it,) = formula.values()
    names[seed] = it.pop('dtype')
    if 'terms' in it:
        RESULTS[seed] = (it['op'], [(term['write'], term['shift']) for term in it['terms']])
    else:
        OPERANDS[seed] = it
DTYPES = dict(u8=torch.uint8, i8=torch.int8, i32=torch.int, i64=torch.long, f16=torch.half, bf16=torch.bfloat16, f32=torch.float, f64=torch.double)
for vector in vectors['runs']:
    dtype = DTYPES[names.get(vector['write']) or vector['specials'] or 'u8']
    count, start = len(vector['hex']) // 2 // dtype.itemsize, vector['offset'] // dtype.itemsize
    data = payload(dtype, count, vector['write'], start, vector['specials'] is not None)
    assert bytes(data.view(torch.uint8).tolist()).hex() == vector['hex'], vector
    say('matches')
sys.exit(0)
def expect"
    );
    let run = run_all(&[(program(EVERY_PAYLOAD).replace("def expect", &checks), 1)]);
    assert_eq!(run.stdout.matches("matches").count(), TEST_VECTORS.matches("hex").count(), "{run}");
}

#[test]
#[ignore = "needs torch, and oneCCL's mpirun"]
fn it_runs_under_mpirun() {
    let dir = tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    Program::new(format!("{}/bin/mpiexec.hydra", ccl_root()))
        .args(["-launcher", "fork", "-localhost", "127.0.0.1", "-n", "2", &python()])
        .arg(write_file(&dir, "repro.py", program(ONE_MESSAGE)))
        .env("MASTER_PORT", port.to_string())
        .env("GLOO_SOCKET_IFNAME", "lo")
        .env("REPRO_DEVICE", "cpu")
        .run()
        .exits(0)
        .prints("rank 1: ok");
}

#[test]
#[ignore = "needs torch"]
fn a_group_on_gloo_and_the_rarer_dtypes_run() {
    let text = "ranks 2
        group meta = 0 1 on gloo
        rank 0: buf a c128[3]; buf b bool[5]; buf c f8e4m3[0]; send a[1..3] to 1 in meta; send b to 1
        rank 1: buf x c128[2]; buf y bool[5]; recv x from 0 in meta; recv y from 0";
    let source = program(text);
    assert!(source.contains(r#"backend="gloo""#) && source.contains(".cpu()"), "{source}");
    run_all(&[(source, 2)]).prints("0.py exits [0, 0]");
}
