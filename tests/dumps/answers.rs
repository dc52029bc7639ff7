//! Each job gets its answer. With less to go on the answer may be `unknown`, but is never wrong.

use p2pfuzz::dumps::Cause;
use serde_json::{Value, json};

use crate::common::p2pfuzz;
use crate::jobs::{JOBS, Known, dumps, entries, folder, judge, keep_last, keep_unfinished};

#[test]
fn every_job_gets_its_answer() {
    for Known { name, cause, culprits } in JOBS {
        let checked = p2pfuzz(["check", "--json", &folder(name)]).run();
        let results = checked.exits(i32::from(*cause != Cause::None)).json()["results"].take();
        let [result] = &results.as_array().unwrap()[..] else { panic!("{name}: {results}") };
        assert_eq!(
            (&result["cause"], &result["culprits"]),
            (&json!(cause), &json!(culprits)),
            "{name}"
        );
    }
}

/// Judges each of `variants` of every job, and lists the answers that are wrong.
fn wrong_answers(variants: impl Fn(&[Value]) -> Vec<(String, Vec<Value>)>) -> Vec<String> {
    let mut wrong = Vec::new();
    for known in JOBS {
        for (change, dumps) in variants(&dumps(known.name)) {
            let (cause, culprits) = judge(&dumps);
            if !is_fair(known, cause, &culprits) {
                wrong.push(format!("{}, {change}: {cause} {culprits:?}", known.name));
            }
        }
    }
    wrong
}

fn is_fair(known: &Known, cause: Cause, culprits: &[u32]) -> bool {
    let involved: &[u32] = match known.name {
        // A stuck link looks the same from both its ends.
        "frozen-peer" => &[0, 1, 2],
        "gloo-receive-first" => &[2, 3],
        _ => known.culprits,
    };
    let is_possible = match cause {
        Cause::Unknown => culprits.is_empty(),
        // This job did finish, and only the whole history shows its surplus send.
        Cause::None if known.name == "buffered-surplus" => true,
        cause => cause == known.cause,
    };
    is_possible && culprits.iter().all(|rank| involved.contains(rank))
}

fn changed(dumps: &[Value], change: impl Fn(usize, &mut Value)) -> Vec<Value> {
    let mut dumps = dumps.to_vec();
    dumps.iter_mut().enumerate().for_each(|(rank, dump)| change(rank, dump));
    dumps
}

/// The ranks in each mask lose their dumps. One rank is always left.
fn with_ranks_removed(dumps: &[Value]) -> Vec<(String, Vec<Value>)> {
    let without = |mask: usize| {
        let remove =
            |rank: usize, dump: &mut Value| drop((mask >> rank & 1 == 1).then(|| dump.take()));
        (format!("without ranks {mask:04b}"), changed(dumps, remove))
    };
    (0..15).map(without).collect()
}

#[test]
fn missing_ranks_never_get_an_innocent_rank_named() {
    assert_eq!(wrong_answers(with_ranks_removed), [""; 0]);
}

#[test]
fn only_unfinished_ops_never_get_an_innocent_rank_named() {
    let variants =
        |dumps: &[Value]| with_ranks_removed(&changed(dumps, |_, dump| keep_unfinished(dump)));
    assert_eq!(wrong_answers(variants), [""; 0]);
}

#[test]
fn no_wrapping_gets_an_innocent_rank_named() {
    let variants = |dumps: &[Value]| {
        let longest =
            dumps.iter().map(|dump| dump["entries"].as_array().unwrap().len()).max().unwrap();
        let mut variants = Vec::new();
        for kept in 1..longest.min(25) {
            for mask in [0b1111, 0b0001, 0b0010, 0b0100, 0b1000, 0b0101, 0b1010] {
                let wrap = |rank: usize, dump: &mut Value| {
                    keep_last(dump, if mask >> rank & 1 == 1 { kept } else { longest });
                };
                variants.push((format!("last {kept} on {mask:04b}"), changed(dumps, wrap)));
            }
        }
        variants
    };
    assert_eq!(wrong_answers(variants), [""; 0]);
}

#[test]
fn a_hang_is_still_explained_with_less_to_go_on() {
    let hangs =
        ["both-send-first", "wrapped-buffer", "collectives-differ", "stalled-rank", "frozen-peer"];
    for known in JOBS.iter().filter(|known| hangs.contains(&known.name)) {
        let whole = dumps(known.name);
        let answer = (known.cause, known.culprits.to_vec());
        let filtered = changed(&whole, |_, dump| keep_unfinished(dump));
        assert_eq!(judge(&filtered), answer, "{}, only unfinished", known.name);
        let wrapped = changed(&whole, |rank, dump| keep_last(dump, [5, 9, 9, 6][rank]));
        assert_eq!(judge(&wrapped), answer, "{}, wrapped", known.name);
    }
    for (name, gone, answer) in [
        ("stalled-rank", 0, (Cause::StoppedRank, vec![3])),
        ("stalled-rank", 3, (Cause::Unknown, vec![])),
        ("both-send-first", 0, (Cause::Schedule, vec![2, 3])),
        ("wrapped-buffer", 3, (Cause::Schedule, vec![1, 2])),
        ("collectives-differ", 1, (Cause::Schedule, vec![2])),
        ("sound", 2, (Cause::Unknown, vec![])),
    ] {
        let mut dumps = dumps(name);
        dumps[gone].take();
        assert_eq!(judge(&dumps), answer, "{name} without rank {gone}");
    }
}

fn on_xccl(name: &str, change: impl Fn(&mut Value)) -> (Cause, Vec<u32>) {
    let mut dumps = dumps(name);
    for entry in dumps.iter_mut().flat_map(entries) {
        entry["profiling_name"] =
            entry["profiling_name"].as_str().unwrap().replace("nccl:", "xccl:").into();
        change(entry);
    }
    judge(&dumps)
}

/// No XCCL job was run: these are NCCL's dumps, changed to follow ProcessGroupXCCL's source.
#[test]
fn xccl_ops_that_are_retired_may_not_have_finished() {
    assert_eq!(on_xccl("sound", |_| ()), (Cause::None, vec![]));
    assert_eq!(on_xccl("frozen-peer", |_| ()), (Cause::Backend, vec![1]));
    let retire_at_once = |entry: &mut Value| {
        entry["retired"] = true.into();
        entry["state"] = "scheduled".into();
    };
    assert_eq!(on_xccl("sound", retire_at_once), (Cause::Unknown, vec![]));
    assert_eq!(on_xccl("frozen-peer", retire_at_once), (Cause::Unknown, vec![]));
    assert_eq!(on_xccl("both-send-first", retire_at_once), (Cause::Schedule, vec![2, 3]));
    // Rank 3 would look the same if it were waiting for its last batch.
    assert_eq!(on_xccl("stalled-rank", retire_at_once), (Cause::Unknown, vec![]));
}

/// The sound job, where its last barrier is unfinished on the ranks that have a state.
fn with_last_states(states: [Option<&str>; 4], name: &str) -> (Cause, Vec<u32>) {
    judge(&changed(&dumps("sound"), |rank, dump| {
        let last = entries(dump).last_mut().unwrap();
        last["profiling_name"] = name.into();
        if let Some(state) = states[rank] {
            last["state"] = state.into();
            last["retired"] = false.into();
        }
    }))
}

#[test]
fn a_stuck_collective_singles_out_only_a_rank_that_differs() {
    let (scheduled, started, all_reduce) = (Some("scheduled"), Some("started"), "nccl:all_reduce");
    assert_eq!(with_last_states([scheduled; 4], all_reduce), (Cause::Backend, vec![]));
    assert_eq!(
        with_last_states([None, None, scheduled, None], all_reduce),
        (Cause::Backend, vec![2])
    );
    assert_eq!(
        with_last_states([started, scheduled, started, started], all_reduce),
        (Cause::Backend, vec![1])
    );
    // The members may have given different roots.
    assert_eq!(with_last_states([scheduled; 4], "nccl:broadcast"), (Cause::Unknown, vec![]));
}
