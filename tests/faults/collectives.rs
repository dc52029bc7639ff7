//! The data that collectives move, and faults that are injected only into them.

use p2pfuzz::schedule::payload::bytes_of;
use p2pfuzz::schedule::text::parse_and_lower;
use p2pfuzz::schedule::{Backend, Patience};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::{Conditions, Effect, Facts};
use p2pfuzz::sim::predict::predict;

use crate::{Trial, pair};

pub fn both(statements: &str) -> Trial {
    Trial::new(Profile::NCCL, &pair(statements, statements))
}

/// What the buffer `name` of `rank` must hold at the end.
pub fn content(trial: &Trial, rank: usize, name: &str) -> Vec<u8> {
    let Trial { schedule, plan, .. } = trial;
    let mut reads = plan.ranks[rank].reads.iter();
    let read =
        reads.rfind(|&read| schedule.names.buffer(plan[plan[read].extent.slot].name) == name);
    bytes_of(plan.expected(read.unwrap()), 0..u64::MAX)
}

#[test]
fn each_part_goes_where_torch_puts_it() {
    let trial = Trial::new(
        Profile::NCCL,
        &pair(
            "buf a u8[4]; buf x u8[3]; buf g u8[8]; buf b u8[4]; buf s u8[2]
             all_to_all a into x sending 1,3 receiving 1,2
             all_gather a into g; broadcast b from 1; scatter a into s from 0; gather a to 1",
            "buf a u8[4]; buf x u8[5]; buf g u8[8]; buf r u8[8]; buf s u8[2]
             all_to_all a into x receiving 3,2
             all_gather a into g; broadcast a from 1; scatter s from 0; gather a into r to 1",
        ),
    );
    let [a0, a1] = [0, 1].map(|rank| content(&trial, rank, "a"));
    assert_eq!(content(&trial, 0, "x"), [&a0[..1], &a1[..2]].concat());
    assert_eq!(content(&trial, 1, "x"), [&a0[1..], &a1[2..]].concat());
    assert_eq!(content(&trial, 0, "g"), [&a0[..], &a1].concat());
    assert_eq!(content(&trial, 1, "r"), content(&trial, 1, "g"));
    assert_eq!(content(&trial, 0, "b"), a1);
    assert_eq!([content(&trial, 0, "s"), content(&trial, 1, "s")].concat(), a0);
    assert_eq!(trial.failures(&[]), []);
}

#[test]
fn a_call_that_does_not_say_enough_is_not_run() {
    for (first, second, cause) in [
        ("all_reduce a", "collective", "meets a bare `collective` on rank 1"),
        ("all_reduce a", "all_reduce a[0..1], a[1..2]", "has a list of operands"),
    ] {
        let [first, second] = [first, second].map(|call| format!("buf a u8[2]; {call}"));
        let (_, mut plan) = parse_and_lower(&pair(&first, &second)).unwrap();
        assert!(predict(&mut plan, Profile::NCCL).unwrap_err().message().contains(cause));
    }
}

#[test]
fn the_simulator_refuses_a_group_on_another_profile_by_name() {
    let text = "ranks 1; group g = 0 on gloo; rank 0: barrier in g";
    assert_eq!(Trial::new(Profile::GLOO, text).run(&[], 0), None);
    let trial = Trial::new(Profile::NCCL, text);
    let refusal = trial.launch(&[], 0).run(&trial.plan, Patience::Normal).unwrap_err();
    assert_eq!(refusal.to_string(), "sim can't run a group that is `on gloo`");
}

#[test]
fn each_effect_shows_its_symptom_in_the_call() {
    let trial = both(
        "buf a f32[64]; buf b f32[64]; buf x f32[64]; buf y f32[64]
         all_to_all a into x; read x; write a
         h = all_to_all a into x; g = all_to_all b into y; wait h g; write a",
    );
    // One message that holds back others makes no cycle here, and a call isn't done before all its
    // receives have started. Nor is there a stream to wait for.
    let harmless = [Effect::Serial, Effect::SerialRecv, Effect::EarlySend, Effect::SkipWait];
    for effect in Effect::ALL.iter().filter(|effect| !harmless.contains(effect)) {
        let failures = trial.failures(&[&format!("{effect} if all-to-all, src=0, dst=1")]);
        let shows = |failure: &crate::Failure| {
            let mut symptoms = failure.alternatives.iter().chain([&failure.symptom]);
            symptoms.any(|symptom| symptom.name() == effect.symptom())
        };
        assert!(failures.iter().all(shows), "{effect}: {failures:?}");
        assert!(!failures.is_empty(), "{effect}");
    }
    let summary = |fault| trial.run(&[fault], 0).unwrap().summary;
    assert_eq!(
        summary("zeros if all-to-all, src=0, dst=1"),
        "rank 1's all_to_all into `x` from rank 0 got zeros (128 of 256 bytes wrong)"
    );
    assert!(
        summary("crash if all-to-all, dst=1")
            .starts_with("rank 1 crashed in its all_to_all of `a`")
    );
}

#[test]
fn a_fault_that_names_no_collective_leaves_them_alone() {
    let trial = both("buf a f32[4]; buf x f32[8]; all_gather a into x");
    assert_eq!(trial.failures(&["zeros", "hang if self", "crash if all-to-all"]), []);
    assert!(trial.run(&["zeros if all-gather"], 0).is_some());
}

#[test]
fn the_facts_of_a_calls_messages() {
    let trial = both("buf a u8[40]; buf x u8[40]; all_to_all a into x; all_to_all x into a");
    let messages = Facts::of(&trial.plan, Profile::NCCL);
    for (conditions, count) in [
        ("all-to-all", 8),
        ("all_to_all, self", 4),
        ("all-to-all, shared, nth=2", 4),
        ("all-to-all, shared", 4),
        ("all-to-all, send.misaligned", 4),
        ("all-to-all, in-flight=1, bytes=20", 8),
        ("all-to-all, single", 0),
        ("all-to-all, not-last", 0),
        ("bytes=20", 0),
    ] {
        let parsed: Conditions = conditions.parse().unwrap();
        assert_eq!(messages.iter().filter(|it| parsed.hold(it)).count(), count, "{conditions}");
    }
}
