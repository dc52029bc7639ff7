//! Cutting schedules down.

use p2pfuzz::Document;
use p2pfuzz::diagnose::{Diagnosis, render};
use p2pfuzz::reduce::{own_problem, reduce};
use p2pfuzz::schedule::{Action, Plan, Schedule};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::check;
use p2pfuzz::sim::profile::Rule;

use crate::common::{case, pipeline, root};
use crate::{parse, schedule};

fn assert_snapshot(name: &str, schedule: &Schedule) {
    insta::with_settings!({
        snapshot_path => "../../snapshots/reduced",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, schedule.to_string()) });
}

/// A batched halo exchange, with `planted(rank)` in the middle of each rank's list.
fn halo(ranks: u32, rounds: usize, planted: impl Fn(u32) -> &'static str) -> Document {
    let rank = |r: u32| {
        let above = (r > 0).then(|| format!("recv top from {0}; send row to {0}; ", r - 1));
        let below =
            (r + 1 < ranks).then(|| format!("send row to {0}; recv bottom from {0}", r + 1));
        let ops = above.into_iter().chain(below).collect::<String>();
        let half =
            format!("h = batch {{ {ops} }}\nwait h\nread top\nwrite row\n").repeat(rounds / 2);
        let buffers = "buf row f32[64]; buf top f32[64]; buf bottom f32[64]";
        format!("rank {r}:\n{buffers}\n{half}{}\n{half}", planted(r))
    };
    parse(format!("ranks {ranks}\n{}", (0..ranks).map(rank).collect::<String>()))
}

#[test]
fn a_sound_schedule_has_no_problem_to_cut_down_to() {
    assert_eq!(own_problem(&halo(3, 2, |_| ""), Profile::NCCL), None);
}

#[test]
fn a_crossed_pipeline_comes_down_to_its_two_whole_messages() {
    let document = Document::load(&root().join(pipeline("ZBVZeroBubble_2rank_8mb_defer"))).unwrap();
    assert_snapshot("crossed-pipeline", &own_problem(&document, Profile::GLOO).unwrap());
    assert_eq!(own_problem(&document, Profile::NCCL).unwrap().messages(), 2);
}

#[test]
fn a_deadlock_planted_in_a_large_exchange_keeps_its_origins() {
    let document = halo(128, 40, |rank| match rank {
        40 => "send row to 90 as ping @ a.py:1\nrecv top from 90 @ a.py:2",
        90 => "send row to 40 @ b.py:1\nrecv top from 40 as ping @ b.py:2",
        _ => "",
    });
    let smallest: Vec<_> =
        Profile::ALL.iter().map(|p| own_problem(&document, p).unwrap()).collect();
    assert!(smallest.iter().all(|schedule| *schedule == smallest[0]));
    assert_snapshot("planted-deadlock", &smallest[0]);
}

#[test]
fn a_race_keeps_its_partner() {
    let document = halo(8, 10, |rank| match rank {
        2 => "late = send row to 5\nwrite row\nwait late",
        5 => "recv top from 2",
        _ => "",
    });
    assert_snapshot("planted-race", &own_problem(&document, Profile::GLOO).unwrap());
}

#[test]
fn a_typo_in_one_tag_comes_down_to_one_message() {
    let sends = "send a to 1 tag 1; send a[0..2] to 1 tag 1; send a[0..3] to 1 tag 1";
    let receives = "recv x from 0 tag 2; recv x[0..2] from 0 tag 1; recv x[0..3] from 0 tag 1";
    let small = own_problem(&schedule(&[sends, receives]), Profile::NCCL).unwrap();
    assert_eq!(small.messages(), 1);
    assert!(small.to_string().contains("recv x from 0 tag 2"));
}

#[test]
fn a_deadlock_of_rounds_does_not_become_one_of_connecting() {
    let document = Document::load(&root().join(case("batch-rounds"))).unwrap();
    let small = parse(own_problem(&document, Profile::NCCL).unwrap().to_string());
    assert!(render(&small, &[Profile::NCCL]).contains(Rule::BatchRounds.text()));
}

#[test]
fn a_cycle_of_four_ranks_keeps_the_rules_that_make_it_one() {
    let rules = |document: &Document, profile| {
        let mut results = Diagnosis::new(document, &[profile]).results();
        let mut rules = results.remove(0).problems.remove(0).notes;
        rules.retain(|note| !note.contains("would hide this"));
        rules
    };
    let warm = "h = batch { send b to NEXT; recv y from PREVIOUS }; wait h";
    for list in [
        "send a to NEXT; recv x from PREVIOUS".to_owned(),
        "s = send a to NEXT; r = recv x from PREVIOUS; wait s; send b to NEXT; recv y from PREVIOUS; wait r".to_owned(),
        format!("{warm}; batch {{ send a to NEXT }}; batch {{ recv x from PREVIOUS }}"),
    ] {
        let of_rank = |rank: u32| {
            let [next, previous] = [rank + 1, rank + 3].map(|peer| (peer % 4).to_string());
            list.replace("NEXT", &next).replace("PREVIOUS", &previous)
        };
        let ring = schedule(&[0, 1, 2, 3].map(of_rank).each_ref().map(String::as_str));
        for &profile in Profile::ALL {
            let small = parse(own_problem(&ring, profile).unwrap().to_string());
            assert_eq!(rules(&small, profile), rules(&ring, profile), "{profile}:\n{}", small.text);
        }
    }
}

/// Reduces a halo exchange as a backend would that fails on each `ok` schedule with some trait.
fn reduce_for(has_trait: impl Fn(&Schedule, &Plan) -> bool) -> (Schedule, usize) {
    let mut runs = 0;
    let smallest = reduce(&halo(8, 20, |_| "barrier").schedule, &mut |schedule| {
        let plan = Plan::lower(schedule).unwrap();
        runs += 1;
        check(&plan, Profile::XCCL).is_ok() && has_trait(schedule, &plan)
    });
    (smallest, runs)
}

#[test]
fn a_size_is_lowered_to_its_threshold_in_few_runs() {
    let (smallest, runs) = reduce_for(|_, plan| plan.ops.iter().any(|op| op.elements >= 37));
    assert_snapshot("size-threshold", &smallest);
    assert!(runs < 60, "{runs}");
}

#[test]
fn a_batch_that_matters_stays() {
    let (smallest, runs) = reduce_for(|schedule, _| {
        let mut actions = schedule.ranks.iter().flatten().map(|statement| &statement.action);
        actions.any(|action| matches!(action, Action::Batch { members, .. } if members.len() > 1))
    });
    assert_snapshot("batch-of-two", &smallest);
    assert!(runs < 80, "{runs}");
}

#[test]
fn a_collective_that_one_of_many_ranks_skips_is_cut_down_to_two() {
    let rank =
        |r| format!("rank {r}: buf a f32[8]; {}\n", if r == 700 { "" } else { "all_reduce a" });
    let document = parse(format!("ranks 1000\n{}", (0..1000).map(rank).collect::<String>()));
    assert_eq!(own_problem(&document, Profile::NCCL).unwrap().ranks.len(), 2);
}
