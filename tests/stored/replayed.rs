//! Stored findings and snapshots, as regression tests. `d317e18` wrote its snapshots as `492e803` did.

use std::fs;
use std::path::Path;

use p2pfuzz::finding::{Known, Status};
use p2pfuzz::output::finding::load_all;

use crate::common::{p2pfuzz, write_file};
use crate::stored;

#[test]
fn findings_and_snapshots_open_whole_as_open_findings() {
    const EMULATED: &str = "oneccl-wrong-data-51626436";
    const SIMULATED: &str = "sim-wrong-data-51626436";
    let loaded = load_all(&[stored("")]).unwrap();
    assert!(loaded.damaged.is_empty(), "{:?}", loaded.damaged);
    assert!(loaded.known.iter().all(|known| known.status == Status::Open));
    let describe = |it: &Known| (it.id.clone(), it.failures, it.runs, it.arguments[1..].join(" "));
    let expected = [
        (EMULATED, 2, 4, "oneccl --device emulated --gpus 2 --transport ofi --as-torch=2.9"),
        (SIMULATED, 100, 100, "sim --fault zeros if batched"),
        (EMULATED, 2, 4, "oneccl --as-torch --device emulated --transport ofi"),
        (SIMULATED, 100, 100, "sim --profile xccl"),
        ("sim-wrong-data-d7c40a50", 5, 5, "sim --profile xccl --fault b60-batch-corruption"),
    ];
    assert_eq!(
        Vec::from_iter(loaded.known.iter().map(describe)),
        expected.map(|(id, failures, runs, words)| (id.into(), failures, runs, words.into()))
    );
}

#[test]
fn each_is_replayed_and_a_copy_can_be_marked_as_fixed() {
    let on_sim = |path: &Path, more: &[&str]| {
        p2pfuzz(["replay", "--backend", "sim"]).arg(path).args(more).run()
    };
    let broken = ["--fault", "garbage if batched"];
    on_sim(&stored(""), &broken).exits(0).prints("5 open and failing");

    let dir = tempfile::tempdir().unwrap();
    for (file, copy) in [
        ("d317e18/findings/simulated/finding.json", "finding.json"),
        ("492e803/snapshots/sim-zeros-aecc0f91.snap", "old.snap.new"),
    ] {
        let before = fs::read_to_string(stored(file)).unwrap();
        let copy = write_file(&dir, copy, &before);
        on_sim(&copy, &["--update"]).exits(0);
        on_sim(&copy, &broken).exits(1).prints("1 regression");
        let after = fs::read_to_string(copy).unwrap();
        let unchanged = after.lines().filter(|line| !line.contains("fixed"));
        assert!(unchanged.eq(before.lines()), "{after}");
    }
}
