//! Classifying what only a real backend reports: real bytes, and ranks that fail one after another.

use p2pfuzz::compare::{Failure, Symptom};
use p2pfuzz::schedule::payload::bytes_of;
use p2pfuzz::schedule::plan::{ReadId, SlotId, StepKind};
use p2pfuzz::schedule::{Diff, GuardHit, Observation, Rank, Stop, StopKind};
use p2pfuzz::sim::Profile;

use crate::{Trial, pair};

const CHAIN: &str = "ranks 3
    rank 0: buf a u8[4]; send a to 1; send a to 1
    rank 1: buf x u8[4]; buf y u8[4]; recv x from 0; recv y from 0; send y to 2
    rank 2: buf z u8[4]; recv z from 1";

/// The failure when `spoil` has changed the 1,000 bytes that rank 1 received.
fn spoiled(healed: bool, spoil: impl FnOnce(&mut [u8], &[u8])) -> Failure {
    let trial = Trial::new(
        Profile::GLOO,
        &pair("buf a u8[1000]; send a to 1", "buf x u8[1000]; read x; recv x from 0"),
    );
    let [old, read] = [ReadId(1), ReadId(2)];
    let mut bytes = bytes_of(trial.plan.expected(read), 0..1000);
    spoil(&mut bytes, &bytes_of(trial.plan.expected(old), 0..1000));
    let diff = Diff { healed, ..Diff::between(read, trial.plan.expected(read), &bytes).unwrap() };
    trial.classify(Observation { diffs: vec![diff], ..Observation::default() }).unwrap()
}

/// Each rank is at its `nth` wait, from 0.
fn stopped(trial: &Trial, stops: &[(Rank, usize, StopKind)]) -> Failure {
    let stop = |(rank, nth, kind): &(Rank, usize, StopKind)| {
        let steps = trial.plan.ranks[*rank as usize].steps.iter();
        let step =
            steps.filter(|&step| matches!(trial.plan[step].kind, StepKind::Wait(_))).nth(*nth);
        Stop { rank: *rank, step, kind: kind.clone() }
    };
    let stops = stops.iter().map(stop).collect();
    trial.classify(Observation { stops, ..Observation::default() }).unwrap()
}

#[test]
fn real_bytes_are_told_apart() {
    let symptom = |spoil: fn(&mut [u8], &[u8])| spoiled(false, spoil).symptom;
    assert_eq!(symptom(|bytes, old| bytes.copy_from_slice(old)), Symptom::Untouched);
    assert_eq!(symptom(|bytes, old| bytes[512..].copy_from_slice(&old[512..])), Symptom::Truncated);
    assert_eq!(symptom(|bytes, _| bytes[100..140].fill(0)), Symptom::Zeros);
    assert_eq!(symptom(|bytes, _| bytes[777] ^= 4), Symptom::Bitflip);
    assert_eq!(symptom(|bytes, _| bytes[8..].fill(0xFF)), Symptom::Garbage);
    assert_eq!(symptom(|bytes, _| bytes.rotate_left(3)), Symptom::WrongMessage);
}

#[test]
fn data_that_is_right_at_a_second_look_is_late() {
    let failure = spoiled(true, |bytes, old| bytes.copy_from_slice(old));
    assert_eq!(failure.symptom, Symptom::Late);
    assert!(failure.summary.starts_with("rank 1's receive of `x` from rank 0 was reported done"));
}

#[test]
fn a_swap_that_a_later_receive_seems_to_heal_is_no_late_receive() {
    let text = pair(
        "buf b u8[4]; buf c u8[4]; send b to 1; send c to 1; send c to 1",
        "buf y u8[4]; buf z u8[4]; recv y from 0; recv z from 0; read z; recv z from 0",
    );
    let trial = Trial::new(Profile::ONECCL, &text);
    let [b, z] = [ReadId(0), ReadId(2)];
    let found = bytes_of(trial.plan.expected(b), 0..4);
    let diff = Diff { healed: true, ..Diff::between(z, trial.plan.expected(z), &found).unwrap() };
    let failure =
        trial.classify(Observation { diffs: vec![diff], ..Observation::default() }).unwrap();
    assert_eq!(
        (failure.symptom, failure.alternatives),
        (Symptom::WrongMessage, vec![Symptom::Late])
    );
}

#[test]
fn a_changed_guard_is_an_overrun() {
    let guard_hits = vec![GuardHit { slot: SlotId(2), offset: -4, wrong_bytes: 4 }];
    let trial = Trial::new(Profile::GLOO, CHAIN);
    let failure = trial.classify(Observation { guard_hits, ..Observation::default() }).unwrap();
    assert_eq!(failure.symptom, Symptom::Overrun);
    assert_eq!(failure.summary, "4 bytes in front of rank 1's `y` changed");
}

#[test]
fn a_changed_guard_in_reused_storage_may_be_a_late_receive() {
    let receiver = "buf x u8[8]; recv x from 0; free x; buf y u8[8]";
    let trial = Trial::new(Profile::GLOO, &pair("buf a u8[8]; send a to 1", receiver));
    let guard_hits = vec![GuardHit { slot: SlotId(2), offset: -4096, wrong_bytes: 8 }];
    let failure = trial.classify(Observation { guard_hits, ..Observation::default() }).unwrap();
    assert_eq!((failure.symptom, failure.alternatives), (Symptom::Overrun, vec![Symptom::Late]));
    assert_eq!(failure.suspects.len(), 1);
}

#[test]
fn blame_goes_to_the_rank_that_died_not_to_those_that_lost_it() {
    let lost = StopKind::Error("Connection reset by peer".to_owned());
    let died = StopKind::Crash("SIGSEGV\nlast words".to_owned());
    let trial = Trial::new(Profile::GLOO, CHAIN);
    let failure = stopped(&trial, &[(2, 0, StopKind::Stuck), (0, 1, lost), (1, 1, died)]);
    assert_eq!((failure.symptom, failure.rank), (Symptom::Crash, 1));
    assert_eq!(
        failure.summary,
        "rank 1 crashed waiting for its receive of `y` from rank 0: SIGSEGV"
    );
}

#[test]
fn a_hang_blames_the_message_whose_ends_both_wait() {
    let trial = Trial::new(Profile::GLOO, CHAIN);
    let failure =
        stopped(&trial, &[2, 0, 1].map(|rank| (rank, usize::from(rank < 2), StopKind::Stuck)));
    let slots: Vec<_> = failure.suspects.iter().map(|&recv| trial.plan[recv].extent.slot).collect();
    assert_eq!((failure.symptom, failure.rank), (Symptom::Hang, 1));
    assert_eq!(slots, [SlotId(2), SlotId(3)]);
}
