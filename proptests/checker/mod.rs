//! The one-pass checker against a second, literal reading of the language.

mod calls;
mod explorer;
mod faulty;
mod literal;
mod streams;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use p2pfuzz::diagnose::Diagnosis;
use p2pfuzz::schedule::{Backend, CollectiveKind, Direction, Launch, Patience, Plan, Schedule};
use p2pfuzz::sim::check::{Checker, Problem, Root, Verdict, check};
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;
use p2pfuzz::sim::{Matching, Profile};
use p2pfuzz::{Document, reduce};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use literal::Reading;

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn document(text: &str) -> Document {
    Document::parse("random.p2p", text).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

fn sends(schedule: &Schedule) -> usize {
    let transfers = schedule.ranks.iter().flatten().flat_map(|line| line.action.transfers());
    transfers.filter(|transfer| transfer.direction == Direction::Send).count()
}

fn kinds(plan: &Plan, profile: &Profile) -> BTreeSet<Verdict> {
    check(plan, profile).problems.iter().map(Problem::kind).collect()
}

#[test]
fn the_verdict_agrees_with_an_explorer_of_all_interleavings() {
    let seen = RefCell::new(BTreeMap::<Verdict, u32>::new());

    let agrees = |text: String| {
        let plan = document(&text).plan;
        for profile in Profile::ALL {
            let reading = Reading::new(&plan, profile);
            let explored = explorer::explore(&reading);
            let expected = [
                (Verdict::Unsupported, reading.has_unsupported_op()),
                (Verdict::Mismatch, reading.has_mismatch()),
                (Verdict::Race, reading.has_race()),
                (Verdict::Deadlock, explored.can_hang),
            ];
            let expected: BTreeSet<_> =
                expected.into_iter().filter_map(|(kind, holds)| holds.then_some(kind)).collect();
            prop_assert_eq!(&kinds(&plan, profile), &expected, "on {}:\n{}", profile, text);
            // Where profiles mix, the language doesn't order the host's posts with the device stream.
            let may_collide = reading.has_race() || reading.mixes_profiles;
            prop_assert!(!explored.can_collide || may_collide, "on {}:\n{}", profile, text);

            let verdict = Checker::new(&plan, profile, &Matching::new(&plan, profile)).verdict();
            prop_assert_eq!(verdict, expected.first().copied().unwrap_or(Verdict::Ok));
            *seen.borrow_mut().entry(verdict).or_default() += 1;
        }
        Ok(())
    };
    let mut runner = TestRunner::new(config());
    runner.run(&faulty::schedules(5), agrees).unwrap_or_else(|failure| panic!("{failure}"));
    let seen = seen.into_inner();
    assert!(seen.len() == 5 && seen.values().all(|&times| times > config().cases / 10), "{seen:?}");
}

#[test]
fn every_timing_of_sound_collectives_gives_the_predicted_reads() {
    let seen = RefCell::new(BTreeSet::new());
    let runs_clean = |text: String| {
        for profile in Profile::ALL {
            let mut plan = document(&text).plan;
            let mut simulator = Simulator::new(profile, Vec::new());
            let can_run = check(&plan, profile).is_ok()
                && simulator.capabilities().admit(&plan).is_ok()
                && predict(&mut plan, profile).is_ok();
            if !can_run {
                continue;
            }
            seen.borrow_mut().extend(plan.collectives.iter().map(|call| call.kind));
            for seed in 0..8 {
                simulator.launch(&Launch::new(plan.world.clone(), seed))?;
                let observation = simulator.run(&plan, Patience::Normal)?;
                prop_assert!(observation.is_clean(), "on {}: {:?}\n{}", profile, observation, text);
            }
        }
        Ok(())
    };
    let mut runner = TestRunner::new(ProptestConfig { cases: 8 * config().cases, ..config() });
    runner.run(&faulty::schedules(5), runs_clean).unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(Vec::from_iter(seen.into_inner()), CollectiveKind::ALL);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn exactly_the_statements_that_race_are_blamed(text in faulty::schedules(40)) {
        let plan = document(&text).plan;
        for profile in Profile::ALL {
            let reading = Reading::new(&plan, profile);
            let mut blamed = Vec::new();
            for problem in check(&plan, profile).problems {
                if let Problem::Race(race) = problem {
                    prop_assert!(reading.races(race.earlier.into(), race.later.into()), "{:?}", race);
                    blamed.push(reading.statement(race.later.into()));
                }
            }
            prop_assert_eq!(blamed, reading.racing_sites(), "on {}:\n{}", profile, text);
        }
    }

    #[test]
    fn a_wait_cycle_is_closed(text in faulty::schedules(20)) {
        let plan = document(&text).plan;
        for problem in Profile::ALL.iter().flat_map(|profile| check(&plan, profile).problems) {
            let Problem::Deadlock(deadlock) = problem else { continue };
            let Root::Cycle(hops) = &deadlock.root else { continue };
            prop_assert!(!hops.is_empty());
            for (hop, next) in hops.iter().zip(hops.iter().cycle().skip(1)) {
                prop_assert_eq!(hop.awaited.rank(&plan), next.waiter.rank(&plan));
                prop_assert!(next.waiter.step(&plan) <= hop.awaited.step(&plan));
                prop_assert!(!deadlock.behind.contains(&hop.waiter.rank(&plan)));
            }
        }
    }

    #[test]
    fn every_problem_is_explained_with_its_lines(text in faulty::schedules(10)) {
        let document = document(&text);
        let diagnosis = Diagnosis::new(&document, Profile::ALL);
        prop_assert_eq!(diagnosis.to_string().contains("error"), !diagnosis.is_ok());
        for problem in diagnosis.results().into_iter().flat_map(|result| result.problems) {
            prop_assert!(problem.lines.first().is_some_and(|&line| line > 1), "{:?}", problem);
        }
    }

    #[test]
    fn cutting_down_to_a_problem_keeps_the_verdict_and_adds_no_kind(
        text in faulty::schedules(30),
        profile in prop::sample::select(Profile::ALL),
    ) {
        let document = document(&text);
        let before = kinds(&document.plan, profile);
        let after = reduce::own_problem(&document, profile)
            .map_or_else(BTreeSet::new, |small| kinds(&self::document(&small.to_string()).plan, profile));
        prop_assert_eq!(after.first(), before.first());
        prop_assert!(after.is_subset(&before));
    }

    #[test]
    fn a_reduction_offers_only_valid_schedules_and_ends_on_an_accepted_one(
        text in faulty::schedules(12),
    ) {
        let schedule = document(&text).schedule;
        let mut accepted = schedule.clone();
        let reduced = reduce::reduce(&schedule, &mut |offer| {
            let offer = document(&offer.to_string()).schedule;
            let is_kept = sends(&offer) >= 2;
            if is_kept {
                accepted = offer;
            }
            is_kept
        });
        prop_assert_eq!(&reduced, &accepted);
        prop_assert!(sends(&reduced) <= 2, "{}", reduced);
    }
}
