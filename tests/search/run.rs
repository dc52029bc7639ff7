//! The `run` command, on the simulator.

use serde_json::json;

use crate::common::{Program, case, p2pfuzz};

fn run(cases: &[&str]) -> Program {
    p2pfuzz(["run", "--backend", "sim"]).args(cases.iter().map(|name| case(name)))
}

#[test]
fn each_file_gets_its_count_and_symptom() {
    let command = run(&["b60-3-halo-single", "b60-4-halo-batched"]);
    let json = command
        .args(["--fault", "b60-batch-corruption", "--repeat", "3", "--json"])
        .run()
        .exits(1)
        .json();
    let outcome = |index: usize| {
        ["runs", "failures", "symptom"].map(|key| json["results"][index][key].clone())
    };
    assert_eq!(outcome(0), [json!(3), json!(0), json!(null)]);
    assert_eq!(outcome(1), [json!(3), json!(3), json!("zeros")]);
}

#[test]
fn expect_failure_swaps_the_exit_codes() {
    run(&["b60-4-halo-batched"]).run().exits(0).prints("passed 1 run");
    run(&["b60-4-halo-batched"]).arg("--expect-failure").run().exits(1);
    run(&["b60-4-halo-batched"]).args(["--expect-failure", "--fault", "hang"]).run().exits(0);
}

#[test]
fn a_faulty_schedule_is_refused_with_its_verdict_unless_forced() {
    let refused = run(&["b60-2-shared-buffer-batched", "wait-twice"]).arg("--json").run();
    let json = refused.exits(2).logs("verdict on xccl is race").json();
    assert_eq!((&json["results"][0]["runs"], &json["results"][1]["runs"]), (&json!(0), &json!(1)));

    let forced = run(&["send-first-blocking"]).arg("--force").run();
    forced.exits(1).prints("hang").prints("says nothing about the backend");
    let lucky = run(&["b60-2-shared-buffer-batched"]).args(["--force", "--repeat", "1"]).run();
    assert!(!lucky.stdout.contains("passed"), "{}", lucky.stdout);
    lucky.prints("own verdict is race");
}
