//! Generating, fuzzing and shrinking keep their promises.

use p2pfuzz::campaign::Summary;
use p2pfuzz::generate::{Space, schedules};
use p2pfuzz::schedule::{Backend, Plan, Schedule};
use p2pfuzz::shrink::{Limits, shrink};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, cautions, check};
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::{Campaign, Runner};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn any_profile() -> impl Strategy<Value = &'static Profile> {
    select(Profile::ALL)
}

fn verdict(schedule: &Schedule, profile: &Profile) -> Verdict {
    check(&Plan::lower(schedule).unwrap(), profile).verdict()
}

fn simulator(profile: &'static Profile, faults: &[&str]) -> Simulator {
    Simulator::new(profile, faults.iter().map(|fault| fault.parse().unwrap()).collect())
}

/// All of a campaign's outcome that a user sees.
fn digest(summary: &Summary) -> String {
    let findings = summary.findings.iter().map(|it| {
        format!(
            "{} {} {} {}{}",
            it.found_after, it.shrink_runs, it.duplicates, it.original, it.minimal
        )
    });
    let findings: String = findings.collect();
    format!("{} {} {} {findings}", summary.schedules, summary.messages, summary.coverage)
}

const FAULTS: &[&str] = &[
    "zeros if batched",
    "bitflip if bytes>100",
    "hang if not-last",
    "truncate if misaligned",
    "crash if dst=1, p=0.5",
    "overrun if subgroup",
    "stale",
    "late",
];

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn generated_schedules_are_ok_and_lean_on_nothing(
        profile in any_profile(),
        max_ranks in 2_u32..10,
        seed: u64,
    ) {
        let mut space = Space::new(profile);
        space.max_ranks = max_ranks;
        let schedule = space.schedule(seed);
        prop_assert!(schedule.ranks.len() <= max_ranks as usize);
        prop_assert_eq!(verdict(&schedule, profile), Verdict::Ok, "{}", schedule);
        let cautions = cautions(&Plan::lower(&schedule).unwrap(), profile);
        prop_assert!(cautions.is_empty(), "{:?}\n{}", cautions, schedule);
    }

    #[test]
    fn generated_schedules_fit_their_memory(
        profile in any_profile(),
        memory in (15_u32..34).prop_map(|bits| 1_u64 << bits),
        seed: u64,
    ) {
        let mut space = Space::new(profile);
        space.max_memory = memory;
        let plan = Plan::lower(&space.schedule(seed)).unwrap();
        let buffers = plan.slots.iter().filter(|slot| slot.replaces.is_none());
        let held: u64 = buffers.map(|slot| slot.guarded_bytes()).sum();
        prop_assert!(held <= memory && plan.peak_memory() <= memory);
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn any_generated_schedule_can_be_mutated(profile in any_profile(), seed: u64) {
        let mut backend = simulator(profile, &[]);
        let mut campaign = Campaign::new(seed);
        campaign.from = Some(Space::of(&backend.capabilities()).unwrap().schedule(seed));
        (campaign.runs, campaign.max_memory) = (Some(10), 1 << 40);
        let summary = campaign.run(&mut backend, |_| {}).unwrap();
        prop_assert_eq!((summary.schedules, summary.findings.len()), (10, 0));
    }

    #[test]
    fn shrinking_keeps_a_schedule_ok_and_failing(
        profile in any_profile(),
        fault in select(FAULTS),
        seed: u64,
    ) {
        let schedule = Space::new(profile).schedule(seed);
        let mut backend = simulator(profile, &[fault]);
        let mut runner = Runner::new(&mut backend).unwrap();
        let seen = runner.repeat(&schedule, 4).unwrap().first_failure;
        prop_assume!(seen.is_some());

        let shrunk = shrink(&mut runner, &schedule, Limits::default()).unwrap().unwrap();
        prop_assert_eq!(verdict(&shrunk.minimal, profile), Verdict::Ok);
        prop_assert!(shrunk.minimal.messages() <= 2, "{}", shrunk.minimal);
        let again = runner.repeat(&shrunk.minimal, 200).unwrap().first_failure;
        prop_assert!(again.is_some_and(|again| again.could_be(shrunk.failure.symptom)));
        let mut sound = simulator(profile, &[]);
        prop_assert_eq!(Runner::new(&mut sound).unwrap().repeat(&shrunk.minimal, 20).unwrap().failures, 0);
    }
}

proptest! {
    #![proptest_config(config(4))]

    #[test]
    fn a_seed_replays_exactly_with_any_number_of_jobs(profile in any_profile(), seed: u64) {
        let backend = simulator(profile, &["bitflip if dtype=f64, reused, p=0.2", "hang if nth>1000"]);
        let mut campaign = Campaign::new(seed);
        campaign.runs = Some(4000);
        let alone = campaign.run(&mut backend.clone(), |_| {}).unwrap();
        prop_assert!(!alone.findings.is_empty());

        let mut jobs: Vec<_> = (0..3).map(|_| Box::new(backend.clone()) as Box<dyn Backend + Send>).collect();
        prop_assert_eq!(digest(&campaign.run_jobs(&mut jobs, |_| {}).unwrap()), digest(&alone));
    }
}

#[test]
fn a_campaign_with_no_fault_finds_nothing_and_covers_every_feature() {
    for profile in Profile::ALL {
        let mut campaign = Campaign::new(3);
        campaign.runs = Some(8000);
        let summary = campaign.run(&mut simulator(profile, &[]), |_| {}).unwrap();
        assert!(summary.findings.is_empty(), "{profile}: {}", summary.findings[0].minimal);
        assert_eq!(summary.schedules, 8000);
        assert_eq!(summary.coverage.missed(), [""; 0], "{profile}");
        let (covered, pairs) = summary.coverage.pair_counts();
        assert!(covered + 10 >= pairs, "{profile}: {}", summary.coverage);
    }
}

#[test]
fn unpromised_schedules_come_only_when_asked_for() {
    let mut space = Space::new(Profile::XCCL);
    space.unpromised = true;
    let plans = (0..500).map(|seed| Plan::lower(&space.schedule(seed)).unwrap());
    let leaning = plans.filter(|plan| {
        assert_eq!(check(plan, Profile::XCCL).verdict(), Verdict::Ok);
        !cautions(plan, Profile::XCCL).is_empty()
    });
    assert!(leaning.count() > 20);
}

#[test]
fn the_strategy_shrinks_to_sound_schedules() {
    let outcome = TestRunner::new(config(256)).run(&schedules(Profile::NCCL), |schedule| {
        prop_assert!(schedule.messages() < 3 || verdict(&schedule, Profile::NCCL) != Verdict::Ok);
        Ok(())
    });
    let Err(TestError::Fail(_, smallest)) = outcome else { panic!("no schedule had 3 messages") };
    assert_eq!(smallest.messages(), 3, "{smallest}");
}
