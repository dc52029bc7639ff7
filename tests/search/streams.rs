//! Faults that only schedules with streams meet.

use p2pfuzz::schedule::Plan;
use p2pfuzz::sim::Profile;

use crate::first_finding;

#[test]
fn a_lost_dependency_is_shrunk_to_two_streams_and_one_message() {
    for (fault, need) in [
        ("skip-wait if after-event", "a side stream that waits for an event"),
        ("skip-wait if side-stream", "a post on a side stream"),
        ("zeros if side-wait", "its wait on a side stream"),
    ] {
        for (profile, seed) in [(Profile::NCCL, 1), (Profile::ONECCL, 2)] {
            let finding = first_finding(profile, fault, seed);
            let (plan, needs) = (Plan::lower(&finding.minimal).unwrap(), finding.explanation.needs);
            let context = format!("{fault} on {profile}: {needs:?}\n{}", finding.minimal);
            assert_eq!((plan.messages(), plan.stream_names.len()), (1, 1), "{context}");
            assert!(needs.iter().any(|it| it.contains(need)), "{context}");
        }
    }
}

#[test]
fn streams_that_a_failure_does_not_need_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    let text = "ranks 2
        rank 0: buf a u8[8]; record e; stream s { wait_event e; batch { send a to 1 } }
        rank 1: buf x u8[8]; h = batch { recv x from 0 }; stream t { wait h; read x }";
    let file = crate::common::write_file(&dir, "streams.p2p", text);
    let shrink =
        crate::common::p2pfuzz(["shrink", "--backend", "sim", "--fault", "zeros if batched"]);
    let small = shrink.arg(file).dir(&dir).run().exits(1).stdout;
    assert!(
        small.contains("send a to 1")
            && !small.contains("wait_event")
            && !small.contains("stream t"),
        "{small}"
    );
}
