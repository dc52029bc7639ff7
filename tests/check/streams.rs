//! Streams and events: what is said of their races and deadlocks, and their limits.

use p2pfuzz::diagnose::Diagnosis;
use p2pfuzz::schedule::limits;
use p2pfuzz::sim::Profile;
use p2pfuzz::{Document, reduce};

use crate::common::{files_in, root};
use crate::{assert_verdicts, parse, plain, schedule};

fn explained(document: &Document) -> String {
    plain(Diagnosis::new(document, &[Profile::NCCL_EAGER]))
}

#[test]
fn each_race_that_was_measured_on_nccl_is_explained_with_a_fix_that_was_tried() {
    let (mut races, mut texts) = (0, String::new());
    let files = files_in("examples/streams", "p2p");
    for file in &files {
        let text = std::fs::read_to_string(root().join(file)).unwrap();
        if text.contains("nccl-eager=race") {
            let explanation = explained(&Document::parse(file, text).unwrap());
            assert!(explanation.contains("(checked: that gives `ok`"), "{explanation}");
            texts += &explanation;
            races += 1;
        }
    }
    assert_eq!((files.len(), races), (28, 12));
    insta::with_settings!({ snapshot_path => "../../snapshots/diagnostics", prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("stream_races", texts);
    });
}

#[test]
fn a_host_that_waits_for_a_stream_or_an_event_can_be_on_a_cycle() {
    let peer = "recv x from 0 in pair; send a to 0";
    let with = |middle: &str| {
        let own = format!("h = recv x from 1; {middle}; send a to 1 in pair");
        schedule(&[&own, peer])
    };
    // Connecting would block the host too, whatever the sync does.
    let eager = Profile { lazy_connections: false, ..Profile::NCCL_EAGER.clone() };
    let is_ok = |document: &Document| crate::problems(document, &eager).is_empty();
    assert!(is_ok(&with("stream s { wait h }; sync stream default")));
    assert!(is_ok(&with("stream s { record e; wait h }; sync event e")));
    for sync in [
        "sync stream s",
        "stream s { record e }; sync event e",
        "stream t { wait_stream s }; sync stream t",
    ] {
        let document = with(&format!("stream s {{ wait h }}; {sync}"));
        let text = plain(Diagnosis::new(&document, &[&eager]));
        assert!(
            text.contains("blocks rank 0's host until the receive on line 3 completes"),
            "{text}"
        );
        let small = reduce::own_problem(&document, &eager).unwrap().to_string();
        assert!(small.contains("sync "), "{small}");
    }
    let through_an_event = with("stream s { wait h; record e }; wait_event e");
    let text = plain(Diagnosis::new(&through_an_event, &[&eager]));
    assert!(text.contains("stream `default` until the receive on line 3 completes"), "{text}");
}

#[test]
fn a_gloo_group_posts_from_the_host() {
    let with = |statements| {
        parse(format!(
            "ranks 2; group meta = 0 1 on gloo
             rank 0: buf a f32[4]; {statements}; send a to 1 in meta
             rank 1: buf x f32[4]; recv x from 0 in meta"
        ))
    };
    assert_verdicts(&with("write a; stream s { record e }"), "all=ok");
    assert_verdicts(&with("stream default { write a }"), "all=race");
    assert_verdicts(&with("stream default { write a }; sync stream default"), "all=ok");
    assert!(explained(&with("stream s { write a }")).contains("add `sync stream s` before"));
}

#[test]
fn a_gloo_post_follows_the_stream_of_a_gpu_buffer_into_a_deadlock() {
    let document = parse(
        "ranks 2; group meta = 0 1 on gloo
         rank 0: buf x f32[4]; all_reduce x; record e; all_reduce x; all_reduce x in meta
         rank 1: buf b f32[4]; buf y f32[4]; all_reduce b; all_reduce y in meta; all_reduce b",
    );
    assert_verdicts(&document, "nccl=deadlock");
}

#[test]
fn nothing_is_expected_of_an_empty_buffer_until_it_is_written() {
    let unchecked = |statements| {
        let mut plan = parse(format!("ranks 1; rank 0: buf a f32[4] empty; {statements}")).plan;
        p2pfuzz::sim::predict::predict(&mut plan, Profile::NCCL).unwrap();
        plan.uncompared.len()
    };
    assert_eq!(["read a", "write a[0..2]; read a[0..2]"].map(unchecked), [1, 0]);
}

#[test]
fn an_empty_buffer_may_get_any_part_of_any_freed_one() {
    let with = |before: &str, order: &str| {
        let own = format!("{before}; buf z f32[8] empty; {order}; stream s {{ recv z from 0 }}");
        schedule(&["send a to 1", &format!("sync; {own}")])
    };
    for before in [
        "write x; free x; free y",
        "write x; free x; buf k u8[1] empty",
        "buf k f32[16]; sync; write k[8..16]; free k",
    ] {
        assert_verdicts(&with(before, "read a"), "nccl=race xccl=race");
        assert_verdicts(&with(before, "stream s { wait_stream default }"), "nccl=ok xccl=ok");
    }
    assert_verdicts(&with("free x; write y", "free y"), "nccl=ok xccl=ok");
}

#[test]
fn collectives_with_other_labels_are_a_mismatch() {
    let crossed = [
        "all_reduce a as first; all_reduce b as second",
        "all_reduce b as second; all_reduce a as first",
    ];
    assert_verdicts(&schedule(&crossed), "all=mismatch");
    assert!(explained(&schedule(&crossed)).contains("is for `second`"));
    assert_verdicts(&schedule(&["collective as first", "all_reduce a as second"]), "all=mismatch");
    assert_verdicts(&schedule(&["collective as first", "all_reduce a"]), "all=ok");
}

#[test]
fn streams_past_the_limit_are_refused() {
    let with = |streams| {
        let blocks: String =
            (0..streams).map(|it| format!("stream s{it} {{ record e }}\n")).collect();
        Document::parse("test.p2p", format!("ranks 1; rank 0:\n{blocks}"))
    };
    assert!(with(limits::STREAMS).is_ok());
    assert!(with(limits::STREAMS + 1).unwrap_err().to_string().contains("256 streams at most"));
}
