//! What a finding's id follows from, and what it doesn't.

use p2pfuzz::compare::Symptom;
use p2pfuzz::finding::{Finding, Status};
use p2pfuzz::output::finding::{load, save};
use p2pfuzz::schedule::Switch;
use p2pfuzz::sim::Profile;
use tempfile::tempdir;

use crate::common::write_file;
use crate::{injected, json};

const SENDER: &str = "buf a u8[1]; batch { send a to 1 }";
const RECEIVER: &str = "buf x u8[1]; batch { recv x from 0 }";
/// Users have stored it, so it must never change.
const B60: &str = "oneccl-wrong-data-51626436";

fn of_ranks(first: &str, second: &str) -> Finding {
    let text = format!("ranks 2\nrank 0: {first}\nrank 1: {second}");
    let mut finding = injected(Profile::XCCL, "garbage", &text);
    finding.target.name = "oneccl".into();
    finding
}

fn edited(edit: impl Fn(&mut Finding)) -> String {
    let mut finding = of_ranks(SENDER, RECEIVER);
    edit(&mut finding);
    finding.id()
}

#[test]
fn the_b60_defect_has_one_id_however_it_shows() {
    for symptom in [Symptom::Zeros, Symptom::Garbage, Symptom::Untouched] {
        assert_eq!(edited(|it| it.failure.symptom = symptom), B60);
    }
    assert_eq!(edited(|it| it.target.arguments = vec!["--transport=mpi".into()]), B60);
    assert_eq!(edited(|it| it.profile = Profile::ONECCL), B60);
    let busy = "buf busy u8[33554432]";
    for (first, second) in [
        (&*format!("{busy}; {SENDER}; free busy"), RECEIVER),
        (SENDER, &*format!("sleep 20ms; {busy}; write busy; {RECEIVER}")),
        ("buf row u8[1]; batch { send row to 1 as halo } @ a.py:3", RECEIVER),
        ("buf x u8[1]; batch { recv x from 1 }", "buf a u8[1]; batch { send a to 0 }"),
    ] {
        assert_eq!(of_ranks(first, second).id(), B60, "{first}\n{second}");
    }
}

#[test]
fn the_names_of_handles_and_the_place_of_an_allocation_do_not_count() {
    let receiver = "buf x u8[1]; buf y u8[1]; recv x from 0; recv y from 0";
    let [early, late] = [
        "buf a u8[1]; buf b u8[1]; h = send a to 1; send b to 1; wait h",
        "buf b u8[1]; sleep 1ms; w = send b to 1; buf a u8[1]; send a to 1; wait w",
    ];
    assert_eq!(of_ranks(early, receiver).id(), of_ranks(late, receiver).id());
}

#[test]
fn streams_count_but_not_their_names() {
    let with = |wait: &str, stream: &str, event: &str| {
        let send = format!("stream {stream} {{ {wait} {event}; batch {{ send a to 1 }} }}");
        of_ranks(&format!("buf a u8[1]; record {event}; {send}"), RECEIVER).id()
    };
    let id = with("wait_event", "side", "filled");
    assert_eq!(id, with("wait_event", "s", "e"));
    assert_ne!(id, with("wait_event", "default", "filled"));
    assert_ne!(id, with("sync event", "side", "filled"));
}

#[test]
fn each_other_defect_has_an_id_of_its_own() {
    let ids = [
        B60.into(),
        edited(|it| it.failure.symptom = Symptom::Hang),
        edited(|it| it.failure.symptom = Symptom::Crash),
        edited(|it| it.target.name = "torch:gloo".into()),
        edited(|it| it.settings = Switch(vec![("CCL_SYCL_PT2PT_ENABLE".into(), "0".into())])),
        of_ranks(&format!("{SENDER}; write a"), RECEIVER).id(),
        of_ranks(&SENDER.replace("batch", "sync; batch"), RECEIVER).id(),
        of_ranks(&SENDER.replace("u8", "i8"), &RECEIVER.replace("u8", "i8")).id(),
        of_ranks(&SENDER.replace("[1]", "[33554432]"), &RECEIVER.replace("[1]", "[33554432]")).id(),
        of_ranks(SENDER, &format!("buf x u8[1]; free x; {RECEIVER}")).id(),
        of_ranks("buf a u8[1]; send a to 1", "buf x u8[1]; recv x from 0").id(),
    ];
    assert_eq!(std::collections::BTreeSet::from(ids.clone()).len(), ids.len(), "{ids:#?}");
}

#[test]
fn a_file_with_no_id_gets_one_as_it_loads() {
    let out = tempdir().unwrap();
    let saved = save(&of_ranks(SENDER, RECEIVER), out.path()).unwrap();
    let mut stored = json(&saved);
    let keys = stored.as_object_mut().unwrap();
    assert_eq!([keys.remove("id").unwrap(), keys.remove("status").unwrap()], [B60, "open"]);
    write_file(&saved.dir, "finding.json", stored.to_string());
    let known = load(&saved.dir).unwrap();
    assert_eq!((&*known.id, known.status), (B60, Status::Open));
}
