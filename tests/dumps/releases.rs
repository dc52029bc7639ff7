//! Dumps of other torch releases, and sets with a dump missing.
//!
//! *Derived* dumps are real ones, edited to follow another backend's source. *Made-up* ones were
//! generated. The rest are from real jobs, with shorter paths in their stacks.

use p2pfuzz::dumps::Cause;
use serde_json::{Value, json};

use crate::common::p2pfuzz;
use crate::jobs::{dumps, entries, folder, judge};

fn result(name: &str) -> Value {
    let checked = p2pfuzz(["check", "--json", &folder(name)]).run();
    let result = checked.json()["results"][0].take();
    checked.exits(i32::from(result["cause"] != "none"));
    result
}

fn has_reading(result: &Value, cause: &str, ranks: &[u32]) -> bool {
    let mut readings = result["readings"].as_array().unwrap().iter();
    readings.any(|reading| reading["cause"] == cause && reading["ranks"] == json!(ranks))
}

#[test]
fn each_releases_entries_are_read_as_it_means_them() {
    let sets: [(&str, &str, &[u32]); 5] = [
        // Gloo, through the hook.
        ("torch-2.16-sound", "none", &[]),
        // Derived. Rank 2 stops before a batch.
        ("nccl-2.16-stalled-rank", "stopped-rank", &[2]),
        // Derived. Its batches have no entry of their own.
        ("xccl-2.11-sound", "none", &[]),
        // On emulated GPUs.
        ("xccl-2.9-both-receive-first", "schedule", &[0, 1]),
        // `frozen-peer`, with one file gzipped.
        ("one-compressed", "backend", &[1]),
    ];
    for (name, cause, culprits) in sets {
        let result = result(name);
        assert_eq!(
            (&result["cause"], &result["culprits"]),
            (&json!(cause), &json!(culprits)),
            "{name}"
        );
        assert_eq!(result["skipped"], json!([]), "{name}");
    }
    let stacks = &result("xccl-2.9-both-receive-first")["stacks"];
    assert_eq!(stacks[0]["op"], "receive from rank 1");
}

#[test]
fn what_the_dumps_do_not_settle_has_the_true_reading_among_others() {
    let sets: [(&str, &str, &[u32]); 7] = [
        // Each rank dumps where it catches its timeout.
        ("gloo-all-timed-out", "schedule", &[0, 1, 2]),
        ("gloo-hung-in-receives", "schedule", &[0, 1, 2]),
        ("gloo-crashed-rank", "stopped-rank", &[3]),
        ("gloo-2.16-crashed", "stopped-rank", &[3]),
        ("stale-dump", "stopped-rank", &[3]),
        ("recorder-off", "none", &[]),
        // Made up. Rank 4's GPU is stuck, and rank 5's dump is lost.
        ("innocent-rank-missing", "backend", &[3, 4, 5]),
    ];
    for (name, cause, ranks) in sets {
        let result = result(name);
        assert_eq!(
            (&result["cause"], &result["culprits"]),
            (&json!("unknown"), &json!([])),
            "{name}"
        );
        assert!(has_reading(&result, cause, ranks), "{name}: {result:#}");
    }
    assert!(has_reading(&result("innocent-rank-missing"), "stopped-rank", &[5]));
}

#[test]
fn a_rank_with_no_dump_a_stale_one_or_a_blank_one_is_told_apart() {
    for (name, rank, kind, note) in [
        ("gloo-crashed-rank", 3, None, "there is no dump of rank 3"),
        ("stale-dump", 3, Some("stale"), "`rank_3` is from an earlier run"),
        ("recorder-off", 1, Some("empty"), "`rank_1` recorded nothing"),
    ] {
        let result = result(name);
        assert_eq!(result["missing"], json!([rank]), "{name}");
        assert_eq!(result["skipped"][0]["kind"].as_str(), kind, "{name}");
        p2pfuzz(["check", &folder(name)]).run().prints(note);
    }
}

#[test]
fn a_clock_that_is_a_little_off_makes_no_dump_stale() {
    let shifted = |seconds: u64| {
        let mut dumps = dumps("stalled-rank");
        for entry in entries(&mut dumps[3]) {
            for key in ["time_created_ns", "time_discovered_completed_ns"] {
                entry[key] = entry[key].as_u64().map(|ns| ns - seconds * 1_000_000_000).into();
            }
        }
        judge(&dumps)
    };
    assert_eq!(shifted(3), (Cause::StoppedRank, vec![3]));
    assert_eq!(shifted(30), (Cause::Unknown, vec![]));
}

/// No such job was run: these are Gloo's dumps, changed to follow the source of `nccl2`.
#[test]
fn a_batch_on_nccl2_reads_completed_before_it_has_finished() {
    let mut dumps = dumps("gloo-2.16-stopped");
    dumps.iter_mut().for_each(|dump| entries(dump).truncate(3));
    assert_eq!(judge(&dumps).0, Cause::None);
    for entry in dumps.iter_mut().flat_map(entries) {
        entry["profiling_name"] =
            entry["profiling_name"].as_str().unwrap().replace("gloo:", "nccl2:").into();
    }
    assert_eq!(judge(&dumps).0, Cause::Unknown);
}

#[test]
fn a_second_culprit_without_a_dump_is_not_said_to_be_stuck_behind_the_first() {
    let job = crate::files::with_first("");
    let checked = p2pfuzz(["check"]).arg(job.path()).run().prints("cause stopped-rank, at rank 3");
    checked.prints("ranks 1 and 2 are stuck\n").prints("rank 0, which may be at fault too");
}
