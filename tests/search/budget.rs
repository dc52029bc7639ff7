//! No one failure takes a campaign's time from the search.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use p2pfuzz::Campaign;
use p2pfuzz::campaign::Event;
use p2pfuzz::schedule::{Backend, StopKind};

use crate::scripted::{Scripted, campaign, stop};

#[test]
fn a_failure_that_never_comes_back_gets_a_part_of_the_time() {
    let mut backend = Scripted::new(&[], |run, observation| {
        observation.stops.extend((run.number == 900).then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let mut campaign = campaign(1000);
    campaign.time = Some(Duration::from_secs(120));
    let summary = campaign.run(&mut backend, |_| {}).unwrap();
    assert_eq!((summary.findings.len(), summary.schedules), (1, 1000));
    let spent = backend.virtual_time().unwrap();
    assert!(spent < Duration::from_secs(60), "{spent:?}");
}

#[test]
fn failures_that_never_come_back_leave_half_of_the_time_to_the_search() {
    let (is_searching, tries) = (Cell::new(true), Cell::new(0));
    let mut backend = Scripted::new(&[], |run, observation| {
        let fails = is_searching.get() && run.age == 100;
        observation.stops.extend(fails.then(|| stop(StopKind::Crash("SIGSEGV".into()))));
        Ok(())
    });
    let mut campaign = campaign(3000);
    campaign.time = Some(Duration::from_secs(3600));
    let summary = campaign.run(&mut backend, |event| {
        let is_shrinking = matches!(event, Event::Shrinking(_));
        tries.set(tries.get() + u32::from(is_shrinking));
        is_searching.set(!is_shrinking);
    });
    let summary = summary.unwrap();
    assert_eq!((summary.findings.len(), summary.schedules), (1, 3000));
    assert!(summary.notes.iter().any(|note| note.contains("unshrunk")), "{:?}", summary.notes);
    assert!((1..15).contains(&tries.get()), "{} tries", tries.get());
}

/// No condition speaks of the message before, so the campaign keeps meeting this defect.
#[test]
fn failures_that_shrink_to_one_schedule_are_explained_once_and_are_one_finding() {
    let mut backend = Scripted::new(&[], |run, observation| {
        let mut pairs = run.plan.ops.windows(2).filter(|ops| ops[0].rank == ops[1].rank);
        let fails = pairs.any(|ops| ops[0].dtype.size() > ops[1].dtype.size());
        observation.stops.extend(fails.then(|| stop(StopKind::Error("bad dtype".into()))));
        Ok(())
    });
    let (mut shrunk, mut explained) = (0, Vec::new());
    let summary = campaign(300).run(&mut backend, |event| match event {
        Event::Shrinking(_) => shrunk += 1,
        Event::Explaining(minimal) => explained.push(minimal.to_string()),
        _ => {}
    });
    let findings = summary.unwrap().findings;
    let ids: HashSet<_> = findings.iter().map(|finding| finding.id()).collect();
    assert_eq!(ids.len(), findings.len());
    assert_eq!(HashSet::<_>::from_iter(&explained).len(), explained.len());
    assert!(shrunk > explained.len(), "{shrunk} shrunk: {}", explained.join("\n"));
}

#[test]
fn shrinking_may_overrun_a_given_time_only_by_a_little() {
    let overtime = |seconds: Option<u64>| {
        Campaign { time: seconds.map(Duration::from_secs), ..Campaign::new(1) }.overtime().as_secs()
    };
    assert_eq!([Some(5), Some(120), Some(3600), None].map(overtime), [10, 24, 60, 60]);
}
