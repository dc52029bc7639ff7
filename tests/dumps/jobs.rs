//! The dumps of real four-rank jobs, and what happened in each.
//!
//! The NCCL jobs ran on torch 2.11 and NCCL 2.28.9. The Gloo jobs ran on torch 2.13, or on the
//! release in their name, for which `gloo_jobs.py` has the programs. Their dumps were pickled again
//! by Python, with shorter paths in the stacks.

use std::fs;
use std::path::PathBuf;

use p2pfuzz::dumps::{Analysis, Cause, Job};
use serde_json::Value;

use crate::common::root;

pub struct Known {
    pub name: &'static str,
    pub cause: Cause,
    /// Those that its whole dumps give.
    pub culprits: &'static [u32],
}

const fn known(name: &'static str, cause: Cause, culprits: &'static [u32]) -> Known {
    Known { name, cause, culprits }
}

pub const JOBS: &[Known] = &[
    // These finished.
    known("sound", Cause::None, &[]),
    known("sound-json", Cause::None, &[]),
    known("every-kind", Cause::None, &[]),
    known("gloo-2.16-sound", Cause::None, &[]),
    // With `device_id`, a batch met an unbatched receive, and the job finished.
    known("eager", Cause::None, &[]),
    known("both-send-first", Cause::Schedule, &[2, 3]),
    // Rank 1 has a surplus receive from 2 in round 120, and 50 entries were kept.
    known("wrapped-buffer", Cause::Schedule, &[1, 2]),
    // Rank 2 broadcasts where the others all-reduce.
    known("collectives-differ", Cause::Schedule, &[2]),
    known("gloo-differ", Cause::Schedule, &[1]),
    known("sizes-differ", Cause::Schedule, &[2, 3]),
    // Both receive first, as ranks 0 and 1 of their group.
    known("subgroup-deadlock", Cause::Schedule, &[1, 3]),
    known("only-unfinished", Cause::Schedule, &[1, 3]),
    // Rank 3 all-reduces in the world first, and its partner in their subgroup first.
    known("groups-crossed", Cause::Schedule, &[1, 3]),
    known("gloo-groups-crossed", Cause::Schedule, &[2, 3]),
    // The others are still inside the all-reduce that rank 1 skipped, which reads `completed`.
    known("skipped-collective", Cause::Schedule, &[1]),
    known("gloo-2.16-receive-first", Cause::Schedule, &[2, 3]),
    known("batch-meets-single", Cause::Schedule, &[0, 1]),
    // Rank 0 is connecting for a send that rank 3 never receives, which reads `completed`.
    known("blocked-connecting", Cause::Schedule, &[0, 3]),
    known("surplus-send", Cause::Schedule, &[2, 3]),
    // The same, but the send is small, and the job finished.
    known("buffered-surplus", Cause::Schedule, &[2, 3]),
    known("stalled-rank", Cause::StoppedRank, &[3]),
    // The same, but dumped after the timeout had aborted every op, so all read `completed`.
    known("aborted", Cause::StoppedRank, &[3]),
    known("gloo-stopped", Cause::StoppedRank, &[2]),
    known("gloo-timed-out", Cause::StoppedRank, &[2]),
    known("gloo-2.16-stopped", Cause::StoppedRank, &[2]),
    known("gloo-2.16-timed-out", Cause::StoppedRank, &[2]),
    // Rank 1's device is stuck.
    known("frozen-peer", Cause::Backend, &[1]),
    // Ranks 2 and 3 both receive first, which Gloo doesn't record.
    known("gloo-receive-first", Cause::Unknown, &[]),
    // Rank 2 has stopped, and its neighbours wait for it in a batch.
    known("gloo-2.9-stopped", Cause::Unknown, &[]),
    // Rank 2 never joins a new group, whose members Gloo doesn't list.
    known("gloo-2.9-timed-out", Cause::Unknown, &[]),
    // These finished, but would look the same had they gone on to hang in receives.
    known("gloo-sound", Cause::Unknown, &[]),
    known("gloo-2.9-sound", Cause::Unknown, &[]),
    // Both ends of each message are posted and read as unfinished, with no fault in Gloo.
    known("gloo-2.16-tags-differ", Cause::Unknown, &[]),
    known("gloo-2.16-unwaited", Cause::Unknown, &[]),
];

/// Its folder, from the root of the checkout.
pub fn folder(name: &str) -> String {
    let example = format!("examples/dumps/{name}");
    if root().join(&example).exists() { example } else { format!("tests/dumps/jobs/{name}") }
}

/// By rank.
pub fn files(name: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(root().join(folder(name))).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

/// By rank, without their stacks.
pub fn dumps(name: &str) -> Vec<Value> {
    let read = |file: PathBuf| {
        let bytes = fs::read(file).unwrap();
        serde_json::from_slice(&bytes).unwrap_or_else(|_| unpickle(&bytes))
    };
    files(name).into_iter().map(read).collect()
}

/// With another library, which takes the frames that entries share for recursion.
fn unpickle(bytes: &[u8]) -> Value {
    use serde_pickle::{
        DeOptions, HashableValue,
        Value::{Dict, List},
    };
    let key = |key: &str| HashableValue::String(key.into());
    let options = DeOptions::new().replace_recursive_structures();
    let Ok(Dict(mut dump)) = serde_pickle::value_from_slice(bytes, options) else {
        panic!("no dump")
    };
    let Some(List(entries)) = dump.get_mut(&key("entries")) else { panic!("no entries") };
    for entry in entries {
        let Dict(entry) = entry else { panic!("no entry") };
        entry.remove(&key("frames"));
    }
    serde_pickle::from_value(Dict(dump)).unwrap()
}

pub fn entries(dump: &mut Value) -> &mut Vec<Value> {
    dump["entries"].as_array_mut().unwrap()
}

/// As if its ring buffer held only so many entries.
pub fn keep_last(dump: &mut Value, count: usize) {
    let entries = entries(dump);
    entries.drain(..entries.len().saturating_sub(count));
}

/// As torch does with `onlyActive`.
pub fn keep_unfinished(dump: &mut Value) {
    entries(dump).retain(|entry| entry["state"] != "completed");
}

/// A dump that is null stands for a missing rank.
pub fn judge(dumps: &[Value]) -> (Cause, Vec<u32>) {
    let bytes = |dump: &Value| if dump.is_null() { Vec::new() } else { dump.to_string().into() };
    let files: Vec<_> = dumps.iter().map(bytes).collect();
    let job = Job::parse("job", files.iter().map(Vec::as_slice)).unwrap();
    let analysis = Analysis::new(&job).unwrap();
    assert!(analysis.to_string().contains(&format!("cause {}", analysis.cause())));
    job.document().unwrap();
    (analysis.cause(), analysis.culprits().to_vec())
}
