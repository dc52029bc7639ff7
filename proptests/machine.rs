//! The simulated backend executes as the model predicts, and its faults show as what they are.

use p2pfuzz::compare::{Failure, classify};
use p2pfuzz::generate::Space;
use p2pfuzz::schedule::{Backend, Launch, Observation, Patience, Plan, Schedule};
use p2pfuzz::sim::fault::{Defect, Effect, Facts, Fault, tripped};
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;
use p2pfuzz::sim::{Matching, Profile};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Any `ok` schedule, with those that a campaign leaves out unless asked.
fn cases() -> impl Strategy<Value = (&'static Profile, Schedule)> {
    (select(Profile::ALL), any::<bool>()).prop_flat_map(|(profile, unpromised)| {
        let mut space = Space::new(profile);
        space.unpromised = unpromised;
        (Just(profile), space.strategy())
    })
}

fn predicted(schedule: &Schedule, profile: &Profile) -> Plan {
    let mut plan = Plan::lower(schedule).unwrap();
    predict(&mut plan, profile).unwrap();
    plan
}

/// A launch's first run, and one with warm communicators.
fn run_twice(simulator: &mut Simulator, plan: &Plan, seed: u64) -> [Observation; 2] {
    simulator.launch(&Launch::new(plan.world.clone(), seed)).unwrap();
    [(); 2].map(|()| simulator.run(plan, Patience::Normal).unwrap())
}

fn failure(
    schedule: &Schedule,
    plan: &Plan,
    profile: &'static Profile,
    fault: &Fault,
    seed: u64,
) -> Option<Failure> {
    let [first, _] = run_twice(&mut Simulator::new(profile, vec![fault.clone()]), plan, seed);
    classify(schedule, plan, profile, first)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn with_no_fault_every_timing_gives_the_predicted_reads((profile, schedule) in cases()) {
        let plan = predicted(&schedule, profile);
        let mut simulator = Simulator::new(profile, Vec::new());
        for seed in 0..8 {
            let observations = run_twice(&mut simulator, &plan, seed);
            prop_assert!(observations.iter().all(Observation::is_clean), "seed {seed}: {observations:?}");
        }
    }

    #[test]
    fn a_serial_group_is_warned_of_exactly_when_it_can_hang((profile, schedule) in cases()) {
        let defect = Defect::named("oneccl-serial-group").unwrap();
        let plan = predicted(&schedule, profile);
        let warnings = tripped(&plan, &Matching::new(&plan, profile), profile);
        let hangs = |seed| failure(&schedule, &plan, profile, &defect.fault(), seed).is_some();
        let is_warned_of = warnings.iter().any(|warning| warning.defect == defect);
        let timings = if is_warned_of { 1000 } else { 16 };
        prop_assert_eq!(is_warned_of, defect.affects(profile) && (0..timings).any(hangs));
    }

    #[test]
    fn a_seed_replays_exactly_whatever_ran_before(
        (profile, schedule) in cases(),
        effect in select(Effect::ALL),
        seed: u64,
    ) {
        let plan = predicted(&schedule, profile);
        let mut used = Simulator::new(profile, vec![format!("{effect} if p=0.5").parse().unwrap()]);
        let mut fresh = used.clone();
        run_twice(&mut used, &plan, !seed);
        prop_assert_eq!(run_twice(&mut used, &plan, seed), run_twice(&mut fresh, &plan, seed));
    }

    #[test]
    fn a_fault_on_one_message_shows_its_symptom_and_makes_it_a_suspect(
        (profile, schedule) in cases(),
        effect in select(Effect::ALL),
        victim: prop::sample::Index,
        seed: u64,
    ) {
        let plan = predicted(&schedule, profile);
        let messages = Facts::of(&plan, profile);
        let Facts { src, dst, nth, bytes, .. } = *victim.get(&messages);
        let fault: Fault =
            format!("{effect} if src={src}, dst={dst}, nth={nth}, bytes={bytes}").parse().unwrap();
        if let Some(failure) = failure(&schedule, &plan, profile, &fault, seed) {
            let symptoms = failure.alternatives.iter().chain([&failure.symptom]);
            let names: Vec<_> = symptoms.map(|symptom| symptom.name()).collect();
            prop_assert!(names.contains(&effect.symptom()), "{fault}: {}", failure.summary);
            let is_suspect = |facts: &Facts| failure.suspects.contains(&facts.recv);
            prop_assert!(
                effect == Effect::Swap || messages.iter().filter(|it| fault.applies_to(it)).any(is_suspect),
                "{fault}: {}", failure.summary
            );
        }
    }
}
