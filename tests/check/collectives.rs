//! Collectives with operands, and groups that follow a profile of their own.

use p2pfuzz::Document;
use p2pfuzz::diagnose::Diagnosis;
use p2pfuzz::reduce::{own_problem, reduce};
use p2pfuzz::schedule::{CollectiveKind, Feature, Plan};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Caution, Problem, cautions, check};

use crate::diagnostics::{assert_snapshot, errors};
use crate::{assert_verdicts, parse, problems, schedule};

#[track_caller]
fn expect(verdicts: &str, lists: &[&str]) {
    assert_verdicts(&schedule(lists), verdicts);
}

/// Two ranks' calls that meet and differ.
const MISMATCHES: [[&str; 2]; 8] = [
    ["all_reduce a", "broadcast a from 0"],
    ["broadcast a from 0", "broadcast a from 1"],
    ["all_reduce a", "all_reduce a op max"],
    ["all_reduce a", "buf i i32[8]; all_reduce i"],
    ["all_reduce a[shape=2,4 strides=4,1]", "all_reduce a[0..6]"],
    ["all_to_all a into x sending 4,4", "all_to_all a into x receiving 3,5 sending 3,5"],
    ["all_to_all a into x", "all_to_all a into x sending 4,4 receiving 4,4; barrier"],
    ["scatter a into x[0..4] from 0", "scatter x from 0"],
];

#[test]
fn members_must_agree() {
    let mut text = String::new();
    for [first, second] in MISMATCHES {
        let document = schedule(&[&format!("\n{first}; all_reduce b"), &format!("\n{second}")]);
        assert_verdicts(&document, "all=mismatch");
        let problem =
            Diagnosis::new(&document, &[Profile::NCCL]).results().remove(0).problems.remove(0);
        text += &format!(
            "{}\n  rule: {}\n  help: {}\n",
            problem.message, problem.notes[0], problem.help
        );
    }
    assert_snapshot("collective-mismatches", &text);
}

#[test]
fn a_bare_collective_meets_any_but_hides_no_mismatch() {
    expect("all=ok", &["collective", "all_to_all a into x"]);
    expect("all=mismatch", &["all_reduce a", "collective", "all_reduce a op min"]);
}

#[test]
fn the_minority_is_blamed() {
    let even = "all_to_all a[0..3] into x[0..3]";
    for lists in [
        ["all_reduce a[0..4]", "all_reduce a", "all_reduce a"],
        ["all_to_all a[0..3] into x[0..5] receiving 1,2,2", even, even],
    ] {
        let document = schedule(&lists);
        let [Problem::CollectiveMismatch { odd, .. }] = problems(&document, Profile::GLOO)[..]
        else {
            panic!("{lists:?}")
        };
        assert_eq!(document.plan[odd].rank, 0);
    }
}

#[test]
fn operands_are_in_flight() {
    let during = |call: &str, then: &str| format!("h = {call}; {then}; wait h");
    let both = |verdicts, list: String| expect(verdicts, &[&list, &list]);
    both("all=ok", during("all_to_all a into x", "read a"));
    both("all=race", during("all_to_all a into x", "write a[7..8]"));
    both("all=race", during("all_to_all a into x", "read x[0..1]"));
    both("all=race", during("all_reduce a", "read a"));
    both("all=race", during("all_gather a[0..4] into x[0..4], y[0..4]", "free y"));
    both("all=race nccl=ok nccl-eager=ok xccl=ok", during("all_reduce a", "all_reduce a"));
    expect("all=ok", &[&during("broadcast a from 0", "read a"), "broadcast a from 0"]);
    expect("all=race", &["broadcast a from 0", &during("broadcast a from 0", "read a")]);
}

#[test]
fn operands_overlap_only_at_a_members_own_part() {
    expect("all=ok", &["all_gather a[0..4] into a", "all_gather a[4..8] into a"]);
    expect("all=ok", &["reduce_scatter a into a[0..4]", "reduce_scatter a into a[4..8]"]);
    expect("all=race", &["all_gather a[0..4] into a", "all_gather a[0..4] into a"]);
    expect("all=race", &["all_to_all a into a", "all_to_all a into x"]);
}

#[test]
fn an_operand_may_be_dense_but_have_no_gaps() {
    expect("all=ok", &["all_reduce a[shape=2,4 strides=1,2]", "all_reduce a"]);
    expect("all=unsupported", &["all_reduce a[shape=4 strides=2]", "all_reduce a[0..4]"]);
}

#[test]
fn each_problem_is_explained_and_mended() {
    let first = "\n  all_reduce a\n  broadcast b from 0";
    let swapped = schedule(&[first, first, "\n  broadcast b from 0\n  all_reduce a"]);
    assert_snapshot("collectives-out-of-order", &errors(&swapped));
    let early = "\n  h = all_to_all a into x\n  read x\n  wait h";
    let racy = schedule(&[early, "\n  all_to_all a into a"]);
    assert_snapshot("collective-races", &errors(&racy));
}

fn with_gloo_group(first: &str, second: &str) -> Document {
    let buffers = "buf a f32[8]; buf x f32[8]; buf n i64[1]; barrier";
    parse(format!(
        "ranks 2\ngroup meta = 0 1 on gloo\nrank 0: {buffers}\n{first}\nrank 1: {buffers}\n{second}"
    ))
}

#[test]
fn a_group_follows_its_own_profile() {
    let swap =
        |peer| format!("s = send a to {peer} in meta; r = recv x from {peer} in meta; wait s r");
    assert_verdicts(&with_gloo_group(&swap(1), &swap(0)), "all=ok");
    let unwaited =
        with_gloo_group("h = all_reduce a in meta; sync; read a", "all_reduce a in meta");
    assert_verdicts(&unwaited, "all=race");

    // On NCCL a wait only holds the device stream, which a group on the host doesn't use.
    let crossed =
        with_gloo_group("all_reduce a\nsend n to 1 in meta", "recv n from 0 in meta\nall_reduce a");
    assert_verdicts(&crossed, "all=deadlock nccl=ok nccl-eager=ok");
    assert_eq!(cautions(&crossed.plan, Profile::NCCL), [] as [Caution; 0]);
    assert_snapshot("group-on-gloo", &errors(&crossed));
}

/// Each of many ranks makes `calls(rank)` between two all-gathers.
fn training_step(ranks: u32, calls: impl Fn(u32) -> &'static str) -> Document {
    let rank = |r| {
        let gather = "all_gather shard into weights\n";
        let buffers = format!("buf shard f32[4]; buf weights f32[{0}]; buf x f32[{0}]", 4 * ranks);
        format!("rank {r}: {buffers}\n{gather}{}\n{gather}", calls(r))
    };
    parse(format!("ranks {ranks}\n{}", (0..ranks).map(rank).collect::<String>()))
}

#[test]
fn a_mismatch_among_many_ranks_comes_down_to_two() {
    let document = training_step(600, |rank| match rank {
        400 => "reduce_scatter weights into shard op max @ odd.py:1",
        _ => "reduce_scatter weights into shard",
    });
    let small = own_problem(&document, Profile::NCCL).unwrap().to_string();
    assert_snapshot("collective-cut-down", &small);
}

#[test]
fn a_call_that_a_backend_fails_on_comes_down_to_one_element_for_each_member() {
    let document = training_step(6, |_| "all_to_all weights into x sending 4,4,4,4,4,4");
    let small = reduce(&document.schedule, &mut |schedule| {
        let plan = Plan::lower(schedule).unwrap();
        let has_call = plan.features().contains(&Feature::Collective(CollectiveKind::AllToAll));
        check(&plan, Profile::NCCL).is_ok() && has_call && schedule.ranks.len() > 1
    });
    let rank = "  buf weights f32[2]\n  buf x f32[2]\n  all_to_all weights into x sending 1,1\n";
    assert_eq!(small.to_string(), format!("ranks 2\n\nrank 0:\n{rank}\nrank 1:\n{rank}"));
}
