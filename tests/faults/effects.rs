//! Each effect shows its one symptom, at any size.

use p2pfuzz::compare::Symptom;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::Effect;

use crate::{SEEDS, Trial, pair, slices};

const BUFFERS: [&str; 9] = [
    "u8[1]",
    "u8[2]",
    "u8[3]",
    "bf16[1]",
    "f64[1]",
    "f32[5]",
    "f16[300] specials",
    "u8[4097]",
    "f32[536870912]",
];

/// A schedule in which `effect` can show on the second message of rank 0.
fn stage_for(effect: Effect, buffer: &str) -> String {
    let buffers = format!("buf a {buffer}; buf b {buffer}; buf c {buffer}");
    let (first, second) = match effect {
        Effect::Swap => (
            "send a to 1; g = send b to 1; h = send c to 1; wait g h",
            "recv a from 0; sleep 10ms; recv b from 0; recv c from 0",
        ),
        Effect::SkipWait => (
            &*format!(
                "send a to 1; buf busy u8[16777216]; buf d {buffer}; stream s {{ wait_stream default; send d to 1 }}"
            ),
            "recv a from 0; recv b from 0",
        ),
        Effect::Late => ("send a to 1; sleep 10ms; send b to 1", "recv a from 0; recv b from 0"),
        Effect::Serial | Effect::SerialRecv => (
            "batch { send a to 1; recv a2 from 1 }; batch { recv c from 1; send b to 1 }",
            "batch { recv a from 0; send a2 to 0 }; batch { recv b from 0; send c to 0 }",
        ),
        _ => ("send a to 1; send b to 1; write b", "recv a from 0; sleep 10ms; recv b from 0"),
    };
    let rank = |statements| format!("{buffers}; buf a2 u8[1]; {statements}");
    pair(&rank(first), &rank(second))
}

#[test]
fn each_effect_shows_its_symptom() {
    for &effect in Effect::ALL {
        for buffer in BUFFERS {
            for profile in [Profile::GLOO, Profile::NCCL, Profile::XCCL] {
                let trial = Trial::new(profile, &stage_for(effect, buffer));
                let symptoms = trial.symptoms(&format!("{effect} if nth=2"));
                let names: Vec<_> = symptoms.iter().map(|symptom| symptom.name()).collect();
                let is_harmless = effect == Effect::Truncate && buffer == "u8[1]";
                let expected = if is_harmless { vec![] } else { vec![effect.symptom()] };
                assert_eq!(names, expected, "{effect} of {buffer} on {profile}");
            }
        }
    }
}

#[test]
fn the_afflicted_message_is_the_first_suspect() {
    for &effect in Effect::ALL.iter().filter(|effect| !effect.name().starts_with("serial")) {
        // A host that doesn't wait hangs at its end, whichever message is stuck.
        let can_tell = |profile: &&&Profile| effect != Effect::Hang || !profile.waits_on_stream;
        for &profile in Profile::ALL.iter().filter(can_tell) {
            let trial = Trial::new(profile, &stage_for(effect, "f32[5]"));
            for failure in trial.failures(&[&format!("{effect} if nth=2")]) {
                let slot = trial.plan[trial.plan[failure.suspects[0]].extent.slot];
                let name = trial.schedule.names.buffer(slot.name);
                assert_eq!((failure.rank, &*name), (1, "b"), "{effect} on {profile}");
            }
        }
    }
}

#[test]
fn one_byte_of_garbage_or_a_flip_passes_for_nothing_else_whatever_the_payload() {
    for (fault, symptom) in [("garbage", Symptom::Garbage), ("bitflip", Symptom::Bitflip)] {
        let mut trial = Trial::new(Profile::XCCL, &slices(12, 1));
        for seed in 0..2000 {
            trial.plan.renumber_writes(1 + seed as u32);
            assert_eq!(trial.run(&[fault], seed).unwrap().symptom, symptom, "seed {seed}");
        }
    }
}

#[test]
fn effects_on_data_skip_empty_messages() {
    for &effect in Effect::ALL {
        let trial = Trial::new(Profile::ONECCL, &stage_for(effect, "f32[0]"));
        let symptoms = trial.symptoms(&format!("{effect} if bytes=0"));
        assert_eq!(symptoms.is_empty(), effect.is_on_data(), "{effect}");
    }
}

#[test]
fn a_late_rank_makes_timing_faults_certain_even_on_a_cold_communicator() {
    let late_sender = pair("buf a u8[1]; sleep 50ms; send a to 1", "buf x u8[1]; recv x from 0");
    let late_receiver =
        pair("buf a u8[1]; send a to 1; write a", "buf x u8[1]; sleep 50ms; recv x from 0");
    for &profile in Profile::ALL {
        for (fault, text) in [("late", &late_sender), ("early-send", &late_receiver)] {
            let failures = Trial::new(profile, text).failures(&[fault]);
            assert_eq!(failures.len() as u64, SEEDS, "{fault} on {profile}");
        }
    }
}

#[test]
fn timing_faults_show_only_under_some_timings() {
    let rewritten = pair("buf a u8[8]; send a to 1; write a", "buf x u8[8]; recv x from 0");
    for (fault, text) in [("late", &rewritten), ("early-send", &rewritten), ("swap", &slices(2, 8))]
    {
        for profile in [Profile::XCCL, Profile::ONECCL] {
            let failures = Trial::new(profile, text).failures(&[fault]).len() as u64;
            assert!(0 < failures && failures < SEEDS, "{fault} on {profile}: {failures}");
        }
    }
}

#[test]
fn a_swap_needs_equal_sizes_and_two_sends_in_flight() {
    let receiver =
        |len| format!("buf x u8[8]; buf y u8[{len}]; sleep 1ms; recv x from 0; recv y from 0");
    let unequal = "buf a u8[8]; buf b u8[9]; g = send a to 1; h = send b to 1; wait g h";
    let waited = "buf a u8[8]; buf b u8[8]; send a to 1; send b to 1";
    for &profile in Profile::ALL {
        assert_eq!(Trial::new(profile, &pair(unequal, &receiver(9))).symptoms("swap"), []);
        assert_eq!(Trial::new(profile, &pair(waited, &receiver(8))).symptoms("swap"), []);
    }
}

#[test]
fn an_early_send_picks_up_what_reuses_its_storage() {
    let sender = "buf a u8[8]; send a to 1; free a; buf b u8[8]";
    let trial = Trial::new(Profile::XCCL, &pair(sender, "buf x u8[8]; sleep 9ms; recv x from 0"));
    assert_eq!(trial.symptoms("early-send"), [Symptom::WrongMessage]);
}

#[test]
fn an_overrun_inside_a_buffer_blames_the_receive_before_it() {
    let text = pair(
        "buf a u8[1]; buf b u8[1]; send b to 1; send a to 1",
        "buf x u8[2]; recv x[1..2] from 0; recv x[0..1] from 0",
    );
    let trial = Trial::new(Profile::GLOO, &text);
    let failure = trial.run(&["overrun if nth=2"], 0).unwrap();
    assert_eq!(failure.symptom, Symptom::Overrun);
    assert_eq!(trial.plan[failure.suspects[0]].extent.range(), 0..1);
}

#[test]
fn wrong_data_that_was_forwarded_is_traced_to_its_first_receive() {
    let text = "ranks 3
        rank 0: buf a f32[8]; send a to 1
        rank 1: buf x f32[8]; recv x from 0; send x to 2; free x
        rank 2: buf y f32[8]; recv y from 1";
    let trial = Trial::new(Profile::NCCL, text);
    for (fault, symptom) in [("untouched", Symptom::Untouched), ("truncate", Symptom::Truncated)] {
        let failure = trial.run(&[&format!("{fault} if dst=1")], 0).unwrap();
        let ranks: Vec<_> = failure.suspects.iter().map(|&recv| trial.plan[recv].rank).collect();
        assert_eq!((failure.symptom, failure.rank, ranks), (symptom, 1, vec![1, 2]));
    }
}

#[test]
fn two_untouched_receives_into_one_buffer_are_untouched() {
    let text = pair(
        "buf a u8[8]; send a to 1; write a; send a to 1",
        "buf x u8[8]; recv x from 0; recv x from 0",
    );
    assert_eq!(Trial::new(Profile::XCCL, &text).symptoms("untouched"), [Symptom::Untouched]);
}

#[test]
fn a_stale_message_in_a_reused_buffer_could_be_either_symptom() {
    let text = pair(
        "buf a u8[8]; send a to 1; write a; send a to 1",
        "buf x u8[8]; recv x from 0; recv x from 0",
    );
    let failure = Trial::new(Profile::XCCL, &text).run(&["stale"], 0).unwrap();
    assert!(failure.could_be(Symptom::Untouched) && failure.could_be(Symptom::WrongMessage));
    assert!(!failure.could_be(Symptom::Zeros));
}

#[test]
fn a_stale_message_of_an_earlier_schedule_is_recognized() {
    let message = |buffer| {
        let ranks = ["send a to 1", "recv a from 0"].map(|op| format!("buf a {buffer}; {op}"));
        Trial::new(Profile::XCCL, &pair(&ranks[0], &ranks[1]))
    };
    let buffers = ["u8[3]", "f32[3]", "f32[100] specials", "f64[9] specials", "i32[1000]"];
    for earlier in buffers {
        for later in ["u8[40]", "i32[5000]"] {
            let (first, mut second) = (message(earlier), message(later));
            second.plan.renumber_writes(first.plan.writes.end);
            let mut simulator = first.launch(&["stale"], 0);
            assert_eq!(first.run_on(&mut simulator), None);
            let failure = second.run_on(&mut simulator).unwrap();
            assert_eq!(failure.symptom, Symptom::WrongMessage, "{earlier}, then {later}");
            assert_eq!(second.run(&["stale"], 0), None);
        }
    }
}
