//! One defect is one finding, whatever forms it takes, and two defects are two.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use p2pfuzz::campaign::Event;
use p2pfuzz::finding::Finding;
use p2pfuzz::output::finding::{load_all, save};
use p2pfuzz::schedule::plan::Op;
use p2pfuzz::schedule::{Direction, Observation, Plan, StopKind};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::{Facts, Flag};

use crate::common::p2pfuzz;
use crate::scripted::{Run, Script, Scripted, campaign, stop};

fn findings(mut backend: Scripted<impl Script>, runs: u64) -> Vec<Finding> {
    let mut campaign = campaign(runs);
    campaign.max_memory = 4 << 20;
    campaign.run(&mut backend, |_| {}).unwrap().findings
}

#[track_caller]
fn only(mut findings: Vec<Finding>) -> Finding {
    let texts = Vec::from_iter(findings.iter().map(|it| it.minimal.to_string()));
    assert_eq!(findings.len(), 1, "{}", texts.join("\n"));
    findings.remove(0)
}

/// As on oneCCL 2021.17, where every op gives the sum, and some averages are also divided twice.
#[test]
fn ops_and_collectives_that_fail_alike_are_one_finding() {
    let faults = ["max", "min", "product", "avg, bytes<32"].map(|op| format!("garbage if op={op}"));
    let backend = Scripted::sound_but_for(&faults.each_ref().map(String::as_str));
    let found = findings(backend.with_collectives(), 2500);
    let words = |need: &String| need.split([' ', ',']).map(str::to_owned).collect::<HashSet<_>>();
    let needs = Vec::from_iter(found.iter().map(|it| &it.explanation.needs));
    let ops = Vec::from_iter(needs.iter().map(|needs| words(&needs[1])));
    assert_eq!(found.len(), 2, "{needs:?}");
    let is_of = |names: &[&str], ops: &HashSet<String>| names.iter().all(|it| ops.contains(*it));
    assert!(ops.iter().any(|it| is_of(&["max", "min", "product"], it)), "{needs:?}");
    assert!(ops.iter().any(|it| is_of(&["avg"], it) && it.len() == 2), "{needs:?}");
    assert!(needs.iter().all(|it| is_of(&["all-reduce", "reduce"], &words(&it[0]))), "{needs:?}");

    let (out, mut again) = (tempfile::tempdir().unwrap(), campaign(1000));
    found.iter().for_each(|finding| _ = save(finding, out.path()).unwrap());
    again.known = load_all(&[out.path()]).unwrap().known;
    let backend = Scripted::sound_but_for(&faults.each_ref().map(String::as_str));
    assert_eq!(again.run(&mut backend.with_collectives(), |_| {}).unwrap().findings.len(), 0);
}

/// The tags of the messages from rank 0 to rank 1, in the order in which one end posts them.
fn tags(plan: &Plan, end: Direction) -> Vec<u32> {
    let route = if end == Direction::Send { (0, 1) } else { (1, 0) };
    let ops = plan.ops.iter().filter(|op| (op.direction, (op.rank, op.peer)) == (end, route));
    ops.map(|op| op.tag).collect()
}

#[test]
fn posts_in_different_orders_are_shrunk_like_any_others() {
    let mut backend = Scripted::on(Profile::GLOO, &[], |run, observation| {
        let is_crossed = tags(run.plan, Direction::Send) != tags(run.plan, Direction::Recv);
        let is_single = run.plan.posts.iter().all(|post| post.ops.len() <= 1);
        observation.stops.extend((is_crossed && is_single).then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let mut campaign = campaign(1);
    let text = "ranks 2
        rank 0: buf a f32[9]; g = send a to 1 tag 7; h = send a to 1 tag 5; wait g h
        rank 1: buf x f32[9]; buf y f32[9]; g = recv x from 0 tag 5; h = recv y from 0 tag 7; wait g h";
    campaign.first = vec![text.parse().unwrap()];
    let finding = only(campaign.run(&mut backend, |_| {}).unwrap().findings);
    let minimal = finding.minimal.to_string();
    assert_eq!(minimal.matches("u8[1]").count(), 4, "{minimal}");
    let need = "ranks that post their messages in different orders".to_owned();
    assert!(finding.explanation.needs.contains(&need), "{:?}", finding.explanation.needs);
}

/// A table of two peers, which lasts as long as the launch. Its third entry spoils other state.
#[test]
fn state_that_outlasts_a_schedule_gives_one_finding() {
    let mut peers = HashSet::new();
    let backend = Scripted::new(&[], move |run: &Run, observation: &mut Observation| {
        peers.retain(|_| run.age > 1);
        let sends = run.plan.ops.iter().filter(|op| op.direction == Direction::Send);
        peers.extend(sends.filter(|op| op.rank == 0 && op.peer != 0).map(|op| op.peer));
        let is_large = run.plan.ops.iter().any(|op| op.extent.len > 1000);
        let kind = if is_large { StopKind::Stuck } else { StopKind::Error("no such peer".into()) };
        observation.stops.extend((peers.len() > 2).then(|| stop(kind)));
        Ok(())
    });
    let finding = only(findings(backend, 1500));
    assert!(finding.is_confirmed() && finding.duplicates > 0);
    assert_eq!(finding.minimal.messages(), 3, "{}", finding.minimal);
}

#[test]
fn sizes_that_no_condition_describes_give_one_finding_with_no_bounds() {
    let triggers: [fn(&Op) -> bool; 2] =
        [|op| op.elements > 100 && op.elements % 2 == 1, |op| op.elements == 64];
    for (fails, least) in triggers.into_iter().zip(["u8[101]", "u8[64]"]) {
        let backend = Scripted::new(&[], move |run: &Run, observation: &mut Observation| {
            observation.stops.extend(run.plan.ops.iter().any(fails).then(|| stop(StopKind::Stuck)));
            Ok(())
        });
        let Finding { minimal, explanation, duplicates, .. } = only(findings(backend, 1500));
        assert!(minimal.to_string().contains(least) && duplicates > 0, "{minimal}");
        assert_eq!(explanation.needs, [""; 0]);
    }
}

/// A pool keeps the length of its launch's first message, so used ranks hide the smaller case.
#[test]
fn a_finding_is_shrunk_further_on_fresh_ranks() {
    let (mut first, is_found) = (None, Cell::new(false));
    let mut backend = Scripted::new(&[], |run: &Run, observation: &mut Observation| {
        first = first.filter(|_| run.age > 1);
        let sends = run.plan.ops.iter().filter(|op| op.direction == Direction::Send);
        let outgrows = sends.map(|op| op.extent.len).any(|it| it > *first.get_or_insert(it));
        let fails = run.plan.messages() > 5 || (is_found.get() && run.age == 1 && outgrows);
        observation.stops.extend(fails.then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let mut sizes = Vec::new();
    let summary = campaign(60).run(&mut backend, |event| {
        if let Event::Found(finding) | Event::Simplified(_, finding) = event {
            sizes.push(finding.minimal.messages());
            is_found.set(true);
        }
    });
    assert_eq!((only(summary.unwrap().findings).minimal.messages(), sizes), (2, vec![6, 2]));
}

#[test]
fn failures_of_two_kinds_that_were_seen_once_are_merged_by_a_form_that_accounts_for_both() {
    let mut has_crashed = false;
    let mut backend = Scripted::new(&[], |run, observation| {
        let mut pairs = run.plan.ops.windows(2).filter(|ops| ops[0].rank == ops[1].rank);
        let widens = pairs.any(|ops| ops[0].dtype.size() < ops[1].dtype.size());
        let crashes = run.age == 40 && run.launch.world.ranks > 2 && !has_crashed;
        let hangs = run.number == 20
            || (has_crashed && run.launch.world.ranks > 2 && run.age > 0 && widens);
        observation.stops.extend(crashes.then(|| stop(StopKind::Crash("SIGSEGV".into()))));
        observation.stops.extend(hangs.then(|| stop(StopKind::Stuck)));
        has_crashed |= crashes;
        Ok(())
    });
    let mut events = Vec::new();
    let summary = campaign(3000).run(&mut backend, |event| match event {
        Event::Found(finding) => events.push(format!("found {}", finding.failure.symptom)),
        Event::Simplified(index, _) => events.push(format!("simplified {index}")),
        Event::Merged { index, into } => events.push(format!("merged {index} into {into}")),
        _ => {}
    });
    assert_eq!(events, ["found hang", "found crash", "simplified 0", "merged 1 into 0"]);
    assert!(only(summary.unwrap().findings).is_confirmed());
}

#[test]
fn a_failure_that_was_seen_once_gives_way_to_its_confirmed_form() {
    let mut backend = Scripted::new(&["hang if nth>=3, subgroup"], |run, observation| {
        observation.stops.extend((run.number == 20).then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let mut events = Vec::new();
    let summary = campaign(1500).run(&mut backend, |event| match event {
        Event::Found(finding) => events.push(("found", finding.is_confirmed())),
        Event::Simplified(0, finding) => events.push(("simplified", finding.is_confirmed())),
        _ => {}
    });
    assert_eq!(only(summary.unwrap().findings).minimal.messages(), 3);
    assert_eq!(events, [("found", false), ("simplified", true)]);
}

#[test]
fn defects_that_each_take_several_messages_stay_apart() {
    for faults in [
        ["zeros if chunks>=3, tagged", "garbage if nth>=9, dtype=f32"],
        ["stale if batched", "garbage if single, dtype=f32"],
        ["untouched if nth>=71, dst<2", "early-send if dtype=i32, send.tagged"],
        ["error if chunks>=4, tagged", "error if nth>=3, subgroup"],
        ["hang if in-flight>=3, misaligned", "zeros if nth>=5, subgroup"],
    ] {
        assert_eq!(findings(Scripted::sound_but_for(&faults), 2000).len(), 2, "{faults:?}");
    }
}

/// As on oneCCL, whose batches overtake queued work nearly always behind a large fill.
#[test]
fn a_race_that_is_seen_once_without_its_busy_work_is_no_new_finding() {
    let (is_armed, has_shown) = (Cell::new(false), Cell::new(false));
    let mut backend = Scripted::new(&["zeros if batched, unsynced"], |run, observation| {
        let is_idle = !Facts::of(run.plan, Profile::ONECCL).iter().any(|it| it.has(Flag::Busy));
        if run.number > 1 && is_idle && !observation.is_clean() {
            let shows = is_armed.get() && !has_shown.replace(true);
            observation.diffs.retain(|_| shows);
        }
        Ok(())
    });
    backend.capabilities.queued = true;
    let summary = campaign(5000).run(&mut backend, |event| match event {
        Event::Shrinking(_) => is_armed.set(false),
        Event::Progress(summary) => is_armed.set(!summary.findings.is_empty()),
        _ => {}
    });
    let finding = only(summary.unwrap().findings);
    assert_eq!(
        (has_shown.get(), &*finding.explanation.conditions),
        (true, "batched, busy, unsynced")
    );
}

#[test]
fn a_hang_is_not_put_down_to_a_simpler_defect_of_data() {
    let found =
        findings(Scripted::sound_but_for(&["stale if nth=2", "serial if batch-ops>=4"]), 3000);
    assert!(found.iter().any(|it| it.failure.symptom.is_stop()) && found.len() == 2);
}

#[test]
fn a_crash_on_a_known_findings_schedule_is_news() {
    let out = tempfile::tempdir().unwrap();
    save(&only(findings(Scripted::sound_but_for(&["zeros if batched"]), 300)), out.path()).unwrap();
    for faults in [
        ["zeros if batched, p=0.3", "crash if batched, p=0.3"],
        ["zeros if batched, bytes<4", "crash if batched, nth>=2"],
    ] {
        let mut again = campaign(3000);
        again.known = load_all(&[out.path()]).unwrap().known;
        let found = again.run(&mut Scripted::sound_but_for(&faults), |_| {}).unwrap().findings;
        assert!(found.iter().any(|it| it.failure.symptom.is_stop()), "{faults:?}");
    }
}

#[test]
fn other_forms_are_saved_within_the_finding_whichever_came_first() {
    for faults in [
        ["zeros if p=0.5, send.misaligned", "zeros if p=0.5, recv.misaligned, dtype=f32"],
        [
            "zeros if p=0.5, in-flight>=2, tagged",
            "garbage if nth>=2, tagged, subgroup, in-flight=1",
        ],
    ] {
        let out = tempfile::tempdir().unwrap();
        let fuzz = p2pfuzz(["fuzz", "--backend", "sim", "--seed", "1", "--runs", "1000", "--json"]);
        let fuzz = fuzz.args(faults.iter().flat_map(|fault| ["--fault", fault]));
        let json = fuzz.arg("--out").arg(out.path()).run().exits(1).json();
        let dir = Path::new(json["findings"][0]["dir"].as_str().unwrap());
        let known = |dir: &Path| load_all(&[dir]).unwrap().known;
        assert_eq!(Vec::from_iter(known(out.path()).iter().map(|it| &it.path)), [dir]);
        assert!(!known(&dir.join("other-forms")).is_empty(), "{faults:?}");
    }
}
