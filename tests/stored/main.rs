//! What users stored with an earlier release opens whole, and keeps its verdict.
//!
//! Each folder is named after a release, and holds files as that release had or wrote them. They
//! never change, but the paths of installs were shortened.
//! `492e803` leaves out the schedules that were the same in `d317e18`.

#[path = "../common/mod.rs"]
mod common;
mod replayed;

use std::fs;
use std::path::PathBuf;

use p2pfuzz::Document;
use p2pfuzz::output::finding::load_all;
use p2pfuzz::schedule::{Device, Environment, Schedule, TorchRelease, Transport};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, check};
use serde_json::Value;

use common::{files_in, root};

/// The columns of a `verdicts.txt`.
const PROFILES: [&str; 6] = ["gloo", "mpi", "nccl", "nccl-eager", "xccl", "oneccl"];

fn stored(path: &str) -> PathBuf {
    root().join("tests/stored").join(path)
}

#[test]
fn schedules_keep_their_verdicts() {
    for (release, count) in [("d317e18", 65), ("492e803", 18)] {
        let table = fs::read_to_string(stored(release).join("verdicts.txt")).unwrap();
        assert_eq!(table.lines().count(), count);
        for line in table.lines() {
            let (file, expected) = line.split_once(' ').unwrap();
            let document = Document::load(&stored(release).join(file)).unwrap();
            let verdict = |name| check(&document.plan, Profile::named(name).unwrap()).verdict();
            let verdicts = PROFILES.map(|name| verdict(name).to_string());
            assert_eq!(verdicts.join(" "), expected, "{release}/{file}");
        }
    }
}

#[test]
fn findings_load_with_their_evidence() {
    for (path, backend, is_emulated) in [
        ("d317e18/findings/simulated", "sim", false),
        ("492e803/findings/simulated", "sim", false),
        ("492e803/findings/emulated", "oneccl", true),
    ] {
        let [known] = &load_all(&[stored(path)]).unwrap().known[..] else { panic!("{path}") };
        assert_eq!((known.backend.as_deref(), known.is_emulated), (Some(backend), is_emulated));
        assert_eq!((known.symptom.is_stop(), known.minimal.messages()), (false, 1), "{path}");
        assert!(!known.conditions.is_empty() && known.failures > 0, "{path}");
        assert!(known.failure.as_ref().unwrap().observation.diffs[0].wrong_bytes > 0, "{path}");
    }
}

#[test]
fn an_environment_loads_typed_and_is_written_back_whole() {
    let text = fs::read_to_string(stored("492e803/findings/emulated/finding.json")).unwrap();
    let mut json = serde_json::from_str::<Value>(&text).unwrap()["environment"].take();
    let environment: Environment = serde_json::from_value(json.clone()).unwrap();
    let facts = &environment.facts;
    assert_eq!((facts.device, facts.transport), (Some(Device::Emulated), Some(Transport::Ofi)));
    assert_eq!((facts.as_torch, facts.machines), (Some(TorchRelease(2, 9)), Some(1)));

    // That release called an emulated device `gpu`.
    json["facts"]["device"] = "emulated".into();
    assert_eq!(serde_json::to_value(environment).unwrap(), json);
}

#[test]
fn snapshots_hold_schedules_that_are_still_valid() {
    let snapshots = files_in("tests/stored/492e803/snapshots", "snap");
    assert_eq!(snapshots.len(), 2);
    for path in snapshots {
        let text = fs::read_to_string(root().join(&path)).unwrap();
        let schedule: Schedule = text.rsplit("---\n").next().unwrap().parse().unwrap();
        let plan = p2pfuzz::schedule::Plan::lower(&schedule).unwrap();
        assert_eq!((schedule.messages(), check(&plan, Profile::XCCL).verdict()), (1, Verdict::Ok));
    }
}
