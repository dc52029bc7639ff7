//! What each condition holds of, and the text of faults.

use p2pfuzz::sim::fault::{Conditions, Facts, Fault, Flag, Quantity, Survey};
use p2pfuzz::sim::{Matching, Profile};

use crate::{Trial, pair, slices};

/// Each message is named by its size in bytes.
const MIXED: &str = "
    ranks 3
    group g = 1 2
    rank 0:
      buf a u8[64]; buf b u8[64]; buf c u8[64]
      send a[0..1] to 1
      batch { recv b[0..2] from 1; send a[1..4] to 1; send a[16..20] to 1 }
      batch { send c[0..5] to 0; recv c[16..21] from 0 }
      write a
    rank 1:
      buf x u8[1]; buf y u8[2]; buf z u8[64]; buf h f16[3] specials; buf t u8[8]
      r = recv x from 0; wait r; wait r
      batch { send y to 0; recv z[0..3] from 0; recv z[16..20] from 0 }
      s = send h to 2 in g; drop s
      send t[offset=0 shape=2,4 strides=1,2] to 2 tag 7
    rank 2:
      buf old u8[1]; free old; buf h f16[3]; buf t u8[8]
      collective
      recv h from 1 in g
      recv t[offset=0 shape=2,4 strides=1,2] from 1 tag 7";

const HOLDS_OF: &[(&str, &[u64])] = &[
    ("batched", &[2, 3, 4, 5]),
    ("single", &[1, 6, 8]),
    ("self", &[5]),
    ("subgroup", &[6]),
    ("misaligned", &[3]),
    ("recv.misaligned", &[]),
    ("not-last", &[2, 3, 5]),
    ("recv.not-last", &[2, 3]),
    ("reused", &[6]),
    ("second-wait", &[1]),
    ("dropped", &[6]),
    ("recv-first", &[2]),
    ("overwritten", &[1, 3, 4]),
    ("strided", &[8]),
    ("tagged", &[8]),
    ("specials", &[6]),
    ("shared", &[3, 4, 5]),
    ("renumbered", &[6]),
    ("unsynced", &[1, 2, 3, 4, 5, 6, 8]),
    ("busy", &[]),
    ("bytes<=2", &[1, 2]),
    ("bytes>6", &[8]),
    ("batch-ops=0", &[1, 6, 8]),
    ("batch-ops>=3", &[2, 3, 4]),
    ("nth!=1", &[4]),
    ("src<1, dst=1", &[1, 3, 4]),
    ("in-flight=2", &[5, 6, 8]),
    ("chunks=2", &[3, 4]),
    ("dtype=f16", &[6]),
    ("p=0", &[]),
];

#[test]
fn each_condition_holds_of_the_right_messages() {
    let trial = Trial::forced(Profile::XCCL, MIXED);
    let messages = Facts::of(&trial.plan, trial.profile);
    for &(text, expected) in HOLDS_OF {
        let conditions: Conditions = text.parse().unwrap();
        let holding = messages.iter().filter(|facts| conditions.hold(facts));
        let mut sizes: Vec<_> = holding.map(|facts| facts.bytes).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, expected, "{text}");
        assert_eq!(conditions.to_string(), text);
    }
    let flags = Flag::ALL.iter().filter(|flag| !flag.needs_streams()).map(|flag| flag.name());
    for name in flags.chain(Quantity::ALL.iter().map(|quantity| quantity.name())) {
        assert!(HOLDS_OF.iter().any(|(text, _)| text.contains(name)), "{name} is not tested");
    }
}

#[test]
fn the_conditions_on_streams_hold_of_the_right_messages() {
    let text = "ranks 2
        rank 0: buf a u8[4]; record e
          stream s { wait_event e; send a[0..1] to 1; h = send a[0..2] to 1 }; wait h
          wait_event e; h = send a[0..3] to 1; stream s { wait h }
        rank 1: buf x u8[4]; recv x[0..1] from 0; recv x[0..2] from 0; recv x[0..3] from 0";
    let trial = Trial::new(Profile::NCCL, text);
    let messages = Facts::of(&trial.plan, trial.profile);
    let holding = Flag::ALL.iter().filter(|flag| flag.needs_streams()).map(|&flag| {
        Vec::from_iter(messages.iter().filter(|it| it.send_flags.has(flag)).map(|it| it.bytes))
    });
    assert_eq!(Vec::from_iter(holding), [vec![1, 2], vec![1], vec![1, 3]]);
}

#[test]
fn fills_and_reads_are_queued_until_a_sync() {
    let sender = "buf a u8[16777216]; send a[0..1] to 1
        buf b u8[8]; send b[0..2] to 1
        sync; send b[0..3] to 1
        write b; send b[0..4] to 1
        sync; send b[0..5] to 1";
    let receiver = "buf x u8[5]; sync
        recv x[0..1] from 0; recv x[0..2] from 0; recv x[0..3] from 0; recv x[0..4] from 0
        read x; recv x from 0";
    let trial = Trial::new(Profile::ONECCL, &pair(sender, receiver));
    let messages = Facts::of(&trial.plan, trial.profile);
    let sizes = |flag| Vec::from_iter(messages.iter().filter(|m| m.has(flag)).map(|m| m.bytes));
    assert_eq!(sizes(Flag::Unsynced), [1, 2, 4, 5]);
    assert_eq!(sizes(Flag::Busy), [2]);
}

#[test]
fn conditions_may_hold_at_different_ends() {
    let text = pair("buf a u8[1]; batch { send a to 1 }", "buf x u8[1]; recv x from 0");
    let trial = Trial::new(Profile::ONECCL, &text);
    assert!(trial.run(&["zeros if batched, single"], 0).is_some());
    assert!(trial.run(&["zeros if recv.batched"], 0).is_none());
}

#[test]
fn an_op_is_in_flight_until_a_wait_a_sync_or_a_later_wait_in_order() {
    let sender = "buf a u8[1]
        f = send a to 1; g = send a to 1; wait g
        h = send a to 1; sync
        i = send a to 1; wait f h i";
    let text = pair(sender, &format!("buf x u8[1]{}", "; recv x from 0".repeat(4)));
    for (profile, expected) in [
        (Profile::GLOO, [3, 2, 3, 3]),
        (Profile::ONECCL, [2, 2, 2, 1]),
        (Profile::NCCL, [2, 2, 1, 1]),
    ] {
        let messages = Facts::of(&Trial::new(profile, &text).plan, profile);
        let in_flight: Vec<_> = messages.iter().map(|facts| facts.in_flight).collect();
        assert_eq!(in_flight, expected, "{profile}");
    }
}

#[test]
fn nth_counts_through_a_launch() {
    let trial = Trial::new(Profile::XCCL, &slices(3, 4));
    let (matching, mut survey) = (Matching::new(&trial.plan, trial.profile), Survey::default());
    let last_nth = |survey: &mut Survey| survey.messages(&trial.plan, &matching)[2].nth;
    assert_eq!([last_nth(&mut survey), last_nth(&mut survey)], [3, 6]);
    survey.take_back();
    assert_eq!(last_nth(&mut survey), 6);
    survey.restart();
    assert_eq!(last_nth(&mut survey), 3);

    let mut simulator = trial.launch(&["zeros if nth=7"], 0);
    let failed = [(); 4].map(|()| trial.run_on(&mut simulator).is_some());
    assert_eq!(failed, [false, false, true, false]);
}

#[test]
fn a_chance_is_drawn_for_each_message_on_every_run() {
    let trial = Trial::new(Profile::XCCL, &slices(1000, 1));
    let mut simulator = trial.launch(&["zeros if p=0.3"], 1);
    let wrong = [(); 3].map(|()| trial.run_on(&mut simulator).unwrap().observation.diffs.remove(0));
    assert!(wrong.iter().all(|diff| (240..360).contains(&diff.wrong_bytes)));
    assert_ne!(wrong[0], wrong[1]);
}

#[test]
fn ordinary_spellings_read_the_same() {
    for (text, canonical) in [
        ("hang", "hang"),
        ("  HANG  IF  Batch-Ops >= 256 ,p=.3 ", "hang if batch-ops>=256, p=0.3"),
        ("zeros if bytes==1_048_576, bytes!=2 gib", "zeros if bytes=1MiB, bytes!=2GiB"),
        ("late if bytes<4KB, nth>4096, dtype=float", "late if bytes<4000, nth>4096, dtype=f32"),
        ("gloo-second-wait if p=0.5", "hang if second-wait, p=0.5"),
    ] {
        let fault: Fault = text.parse().unwrap();
        assert_eq!(fault.to_string(), canonical);
        assert_eq!(canonical.parse(), Ok(fault));
    }
}

#[test]
fn a_bad_fault_says_what_is_wrong() {
    for (text, words) in [
        ("", "give an effect"),
        ("bitflop", "did you mean `bitflip`?"),
        ("b60-batch-coruption", "did you mean `b60-batch-corruption`?"),
        ("b60", "did you mean `b60-batch-corruption`?"),
        ("hang batched", "expected `if` after `hang`"),
        ("hang if", "needs a condition"),
        ("hang if bached", "did you mean `batched`?"),
        ("hang if byte>4", "did you mean `bytes`?"),
        ("hang if batched self", "put commas"),
        ("hang if batched,", "a condition is missing"),
        ("hang if batched=1", "takes no value"),
        ("hang if bytes", "needs one of"),
        ("hang if bytes=>4", "needs one of"),
        ("hang if bytes>-1", "whole number"),
        ("hang if bytes>1.5MiB", "whole number"),
        ("hang if nth>4KiB", "whole number"),
        ("hang if bytes>99999999999GiB", "too large"),
        ("hang if dtype=f33", "did you mean"),
        ("hang if dtype>f32", "takes `=`"),
        ("hang if p=1.5", "from 0 to 1"),
        ("hang if p=NaN", "from 0 to 1"),
        ("hang if \u{1b}[2Jé", "`\\u{1b}[2jé`"),
    ] {
        let error = text.parse::<Fault>().unwrap_err().to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
}
