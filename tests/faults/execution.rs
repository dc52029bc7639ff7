//! The simulator without faults: sound schedules pass, and unsound ones go wrong as they could.

use p2pfuzz::compare::Symptom;
use p2pfuzz::schedule::{Backend, BackendError, Patience};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, check};
use p2pfuzz::sim::machine::Simulator;

use crate::{SEEDS, Trial, common, pair, slices};

#[test]
fn the_examples_run_as_their_verdicts_say() {
    for file in common::files_in("examples/cases", "p2p") {
        let text = std::fs::read_to_string(common::root().join(&file)).unwrap();
        for &profile in Profile::ALL {
            let trial = Trial::forced(profile, &text);
            let symptoms: Vec<_> = trial.failures(&[]).iter().map(|f| f.symptom).collect();
            let is_right = match check(&trial.plan, profile).verdict() {
                Verdict::Ok => symptoms.is_empty(),
                Verdict::Deadlock => {
                    let may_pass = profile.posts_may_block && !symptoms.is_empty();
                    symptoms.iter().all(|&symptom| symptom == Symptom::Hang)
                        && (may_pass || symptoms.len() as u64 == SEEDS)
                }
                Verdict::Unsupported => symptoms == [Symptom::Error; SEEDS as usize],
                _ => true,
            };
            assert!(is_right, "{file} on {profile}: {symptoms:?}");
        }
    }
}

#[test]
fn a_post_that_may_block_sometimes_does() {
    let rank = |peer| {
        format!("buf a u8[1]; buf x u8[1]; s = send a to {peer}; recv x from {peer}; wait s")
    };
    let hangs = Trial::forced(Profile::ONECCL, &pair(&rank(1), &rank(0))).failures(&[]).len();
    assert!(0 < hangs && (hangs as u64) < SEEDS, "{hangs}");
}

#[test]
fn a_race_really_races() {
    let text = pair("buf a u8[8]; h = send a to 1; write a; wait h", "buf x u8[8]; recv x from 0");
    let failures = Trial::forced(Profile::GLOO, &text).failures(&[]);
    assert!(!failures.is_empty() && (failures.len() as u64) < SEEDS);
}

#[test]
fn communicators_stay_warm_until_the_next_launch() {
    let by_two = "ranks 3
        rank 0: buf a u8[1]; batch { send a to 1 }
        rank 1: buf x u8[1]; batch { recv x from 0 }";
    let by_two = Trial::forced(Profile::XCCL, by_two);
    let by_all =
        Trial::new(Profile::XCCL, "ranks 3; rank 0: barrier; rank 1: barrier; rank 2: barrier");
    let mut simulator = by_all.launch(&[], 0);
    assert_eq!(by_all.run_on(&mut simulator), None);
    assert_eq!(by_two.run_on(&mut simulator), None);
    assert_eq!(by_two.run(&[], 0).unwrap().symptom, Symptom::Hang);
}

#[test]
fn a_plan_that_was_not_launched_or_predicted_is_refused() {
    let mut trial = Trial::new(Profile::XCCL, &slices(1, 1));
    let unlaunched = Simulator::new(Profile::XCCL, Vec::new()).run(&trial.plan, Patience::Normal);
    assert!(matches!(unlaunched, Err(BackendError::Refused(_))));
    trial.plan.runs.clear();
    let unpredicted = trial.launch(&[], 0).run(&trial.plan, Patience::Normal);
    assert!(matches!(unpredicted, Err(BackendError::Refused(_))));
}

#[test]
fn long_chains_need_no_deep_stack() {
    let rank = |ops: &str| format!("buf a u8[4]\n{}", ops.repeat(20_000));
    let text = pair(&rank("send a to 1; recv a from 1\n"), &rank("recv a from 0; send a to 0\n"));
    assert_eq!(Trial::new(Profile::NCCL, &text).run(&[], 0), None);
    let one_batch = Trial::new(Profile::NCCL, &slices(20_000, 1));
    assert!(one_batch.run(&["late", "serial"], 0).is_some());
}
