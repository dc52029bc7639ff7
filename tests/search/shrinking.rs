//! The shrinker reaches the true minimum, and the same one from any start.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use p2pfuzz::campaign::Event;
use p2pfuzz::schedule::{
    Backend, BackendError, Capabilities, Direction, Launch, Observation, Patience, Plan, StopKind,
};
use p2pfuzz::shrink::shrink;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::{Campaign, Runner};

use crate::common::{case, p2pfuzz};
use crate::first_finding;
use crate::scripted::{Run, Scripted, campaign, stop};

/// Ranks, messages and bytes.
type Size = (usize, usize, u64);

#[track_caller]
fn assert_shrinks_to(fault: &str, size: Size) {
    let [first, second, third] = [1, 2, 3].map(|seed| first_finding(Profile::XCCL, fault, seed));
    let plan = Plan::lower(&first.minimal).unwrap();
    let sends = plan.ops.iter().filter(|op| op.direction == Direction::Send);
    let bytes = sends.map(|op| op.extent.len).sum();
    assert_eq!((plan.ranks.len(), plan.messages(), bytes), size, "{fault}:\n{}", first.minimal);
    assert!(first.failures > 0, "{fault} is unconfirmed");
    assert_eq!(first.minimal.to_string(), second.minimal.to_string(), "{fault}");
    assert_eq!(first.minimal.to_string(), third.minimal.to_string(), "{fault}");
}

#[test]
fn sizes_end_on_the_bound() {
    assert_shrinks_to("bitflip if bytes>70000000", (2, 1, 70_000_001));
    assert_shrinks_to("zeros if bytes>=1001, dtype=f32", (2, 1, 1004));
    assert_shrinks_to("garbage if bytes>300, bytes<400", (2, 1, 301));
    assert_shrinks_to("truncate", (2, 1, 2));
}

#[test]
fn ranks_end_as_low_as_the_fault_allows() {
    assert_shrinks_to("crash if dst=3", (4, 1, 1));
    assert_shrinks_to("error if src=2, batched", (3, 1, 1));
    let reply = first_finding(Profile::XCCL, "error if src>2, send.busy", 31).minimal;
    assert_eq!(reply.messages(), 1, "{reply}");
    assert_shrinks_to("overrun if subgroup, misaligned", (2, 1, 1));
}

#[test]
fn batches_and_history_keep_only_the_messages_they_need() {
    assert_shrinks_to("hang if batch-ops>=100, dtype=i64", (2, 100, 107));
    assert_shrinks_to("untouched if nth>=300", (2, 300, 300));
    assert_shrinks_to("zeros if nth=7, not-last", (2, 8, 8));
    assert_shrinks_to("stale", (2, 2, 2));
}

#[test]
fn self_and_empty_messages_stay_only_where_needed() {
    assert_shrinks_to("serial", (2, 2, 2));
    assert_shrinks_to("hang if bytes<8", (2, 1, 1));
    assert_shrinks_to("hang if bytes<1", (2, 1, 0));
    assert_shrinks_to("bitflip if self", (1, 1, 1));
}

#[test]
fn rare_failures_shrink_as_far_as_steady_ones() {
    assert_shrinks_to("bitflip if p=0.02, bytes>100", (2, 1, 101));
    assert_shrinks_to("hang if p=0.9, bytes>5000", (2, 1, 5001));
    assert_shrinks_to("swap", (2, 2, 2));
    assert_shrinks_to("hang if p=0.03", (2, 1, 1));
}

#[test]
fn a_sleep_is_added_only_where_it_raises_the_rate() {
    for (fault, has_sleep) in
        [("late if recv.not-last", true), ("early-send if src=2", true), ("zeros if p=0.3", false)]
    {
        let finding = first_finding(Profile::XCCL, fault, 1);
        assert_eq!(finding.minimal.to_string().contains("sleep"), has_sleep, "{}", finding.minimal);
        assert_eq!(finding.failures * 10 >= finding.runs * 9, has_sleep, "{fault}");
    }
}

#[test]
fn a_failure_that_needs_earlier_schedules_takes_them_along() {
    let finding = first_finding(Profile::XCCL, "zeros if nth>2000, single", 1);
    assert!(finding.original.messages() > 2000);
    assert_eq!(finding.minimal.messages(), 2001);
}

fn sent_sizes(plan: &Plan) -> Vec<u64> {
    plan.ops.iter().filter(|op| op.direction == Direction::Send).map(|op| op.extent.len).collect()
}

#[test]
fn a_count_is_traded_for_size() {
    let mut backend = Scripted::new(&[], |run, observation| {
        let coalesced: u64 = sent_sizes(run.plan).into_iter().filter(|&size| size <= 4096).sum();
        observation.stops.extend((coalesced > 65_536).then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let rank = |op: &str| -> String {
        (0..300)
            .map(|n| format!("buf b{n} u8[{}]; {}\n", 100 + n, op.replace('#', &format!("b{n}"))))
            .collect()
    };
    let text =
        format!("ranks 2\nrank 0:\n{}rank 1:\n{}", rank("send # to 1"), rank("recv # from 0"));
    let shrunk =
        shrink(&mut Runner::new(&mut backend).unwrap(), &text.parse().unwrap(), Default::default());
    let sizes = sent_sizes(&Plan::lower(&shrunk.unwrap().unwrap().minimal).unwrap());
    assert_eq!(sizes, [&[1], &[4096; 16][..]].concat());
}

#[test]
fn what_an_earlier_schedule_left_behind_is_shrunk_with_the_failure() {
    let mut is_armed = false;
    let mut backend = Scripted::new(&[], |run: &Run, observation: &mut Observation| {
        is_armed &= run.age > 1;
        let sizes = sent_sizes(run.plan);
        is_armed |= sizes.iter().any(|&size| size > 100_000);
        let fails = is_armed && sizes.last().is_some_and(|&size| size == 3);
        observation.stops.extend(fails.then(|| stop(StopKind::Crash("SIGSEGV".into()))));
        Ok(())
    });
    let mut campaign = campaign(5000);
    campaign.max_findings = Some(1);
    let finding = campaign.run(&mut backend, |_| {}).unwrap().findings.remove(0);
    assert!(finding.is_confirmed() && finding.is_minimal);
    assert_eq!(sent_sizes(&Plan::lower(&finding.minimal).unwrap()), [100_001, 3]);
}

/// Shrinks a schedule of two ranks on a backend that hangs on the plans that `hangs` picks.
fn shrunk_on(mut hangs: impl FnMut(&Run) -> bool, text: &str) -> String {
    let mut backend = Scripted::new(&[], |run: &Run, observation: &mut Observation| {
        observation.stops.extend(hangs(run).then(|| stop(StopKind::Stuck)));
        Ok(())
    });
    let mut runner = Runner::new(&mut backend).unwrap();
    shrink(&mut runner, &text.parse().unwrap(), Default::default())
        .unwrap()
        .unwrap()
        .minimal
        .to_string()
}

#[test]
fn a_message_gives_way_to_a_detail_that_does_its_work() {
    let has_bytes_behind = |run: &Run| {
        let mut receives = run.plan.ops.iter().filter(|op| op.direction == Direction::Recv);
        receives
            .any(|op| op.extent.len > 8 && op.extent.range().end < run.plan[op.extent.slot].bytes)
    };
    let minimal = shrunk_on(
        has_bytes_behind,
        "ranks 2
        rank 0: buf a u8[20]; send a to 1; send a to 1
        rank 1: buf x u8[40]; recv x[0..20] from 0; recv x[20..40] from 0",
    );
    assert!(minimal.contains("buf x u8[10]\n  recv x[0..9] from 0\n"), "{minimal}");
    assert_eq!(minimal.matches("recv").count(), 1, "{minimal}");
}

#[test]
fn details_do_not_lead_to_a_defect_that_the_schedule_never_had() {
    let text = "ranks 2
        rank 0: buf a u8[1]; buf b u8[1]; batch { send a to 1; send b to 1 }
        rank 1: buf x u8[1]; buf y u8[1]; batch { recv x from 0; recv y from 0 }";
    let mut backend = Scripted::sound_but_for(&["zeros if batch-ops>=2", "zeros if misaligned"]);
    let shrunk =
        shrink(&mut Runner::new(&mut backend).unwrap(), &text.parse().unwrap(), Default::default());
    assert_eq!(shrunk.unwrap().unwrap().minimal.messages(), 2);
}

#[test]
fn ranks_that_stay_a_message_ahead_for_long_are_shrunk() {
    let rank = |me: u32| {
        let round = |n: u32| {
            format!(
                "h{} = send a to {peer}; recv x from {peer}; wait h{}\n",
                (n + 1) % 2,
                n % 2,
                peer = 1 - me
            )
        };
        let rounds: String = (0..30_000).map(round).collect();
        let peer = 1 - me;
        format!(
            "rank {me}: buf a u8[1]; buf x u8[1]; h0 = send a to {peer}\n{rounds}recv x from {peer}; wait h0\n"
        )
    };
    let schedule = format!("ranks 2\n{}{}", rank(0), rank(1)).parse().unwrap();
    let mut backend = Simulator::new(Profile::GLOO, vec!["zeros if bytes>0".parse().unwrap()]);
    let shrunk = shrink(&mut Runner::new(&mut backend).unwrap(), &schedule, Default::default());
    assert_eq!(shrunk.unwrap().unwrap().minimal.messages(), 1);
}

#[test]
fn a_failure_of_a_launchs_first_messages_is_shrunk_on_fresh_ranks() {
    assert_shrinks_to("zeros if nth<13, overwritten, specials", (2, 1, 2));
}

#[test]
fn a_rare_stale_message_keeps_the_one_before_it() {
    for fault in ["stale if p=0.05", "stale if p=0.4, overwritten"] {
        for seed in 1..=3 {
            let minimal = first_finding(Profile::XCCL, fault, seed).minimal;
            assert_eq!(minimal.messages(), 2, "{fault}, seed {seed}:\n{minimal}");
        }
    }
}

#[test]
fn shrinking_ends_without_a_time_limit() {
    let mut ops = 0;
    let mut backend = Scripted::new(&["zeros if nth>8000, bytes>100, p=0.05"], |run, _| {
        ops += run.plan.ops.len();
        assert!(ops < 6_000_000, "that is five minutes on a real backend, for a budget of one");
        Ok(())
    });
    let mut campaign = campaign(20_000);
    (campaign.max_findings, campaign.max_memory) = (Some(1), 16 << 30);
    let finding = campaign.run(&mut backend, |_| {}).unwrap().findings.remove(0);
    assert!(finding.is_confirmed() && !finding.is_minimal, "{} failures", finding.failures);
}

#[test]
fn the_b60_defect_has_one_id_whatever_the_wrong_bytes_are() {
    let id = |(effect, seed)| {
        first_finding(Profile::XCCL, &format!("{effect} if batched, unsynced"), seed).id()
    };
    let [zeros, garbage, untouched] = [("zeros", 1), ("garbage", 2), ("untouched", 3)].map(id);
    assert_eq!([&garbage, &untouched], [&zeros; 2]);
}

/// The simulator, counting its runs of over 1,000 ops.
struct LongRuns(Simulator, Rc<Cell<u32>>);

impl Backend for LongRuns {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn virtual_time(&self) -> Option<Duration> {
        self.0.virtual_time()
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.0.launch(launch)
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        self.1.update(|runs| runs + u32::from(plan.ops.len() > 1000));
        self.0.run(plan, patience)
    }
}

#[test]
fn a_hang_deep_in_a_long_run_is_bisected_rather_than_cut_piece_by_piece() {
    for (profile, seed) in [(Profile::NCCL, 1), (Profile::XCCL, 2), (Profile::GLOO, 3)] {
        let fault = "hang if nth>3000".parse().unwrap();
        let mut backend = LongRuns(Simulator::new(profile, vec![fault]), Rc::default());
        let long_runs = backend.1.clone();
        let mut campaign = Campaign::new(seed);
        campaign.max_findings = Some(1);
        let mut shrinking = 0..0;
        let summary = campaign.run(&mut backend, |event| match event {
            Event::Shrinking(_) => shrinking.start = long_runs.get(),
            Event::Explaining(_) => shrinking.end = long_runs.get(),
            _ => {}
        });
        assert_eq!(summary.unwrap().findings[0].minimal.messages(), 3001, "{profile}");
        // About half of them measure and confirm the rate.
        assert!(shrinking.len() <= 250, "{profile}: {} long runs", shrinking.len());
    }
}

#[test]
fn the_command_prints_the_minimal_schedule() {
    let shrink = |file: &str| {
        p2pfuzz(["shrink", &case(file), "--backend", "sim", "--fault", "b60-batch-corruption"])
    };
    let minimal =
        shrink("b60-4-halo-batched").run().exits(1).logs("messages: 6 before, 1 now").stdout;
    assert_eq!(
        minimal,
        first_finding(Profile::XCCL, "b60-batch-corruption", 9).minimal.to_string()
    );
    assert_eq!(shrink("b60-3-halo-single").run().exits(0).logs("nothing to shrink").stdout, "");
    shrink("b60-2-shared-buffer-batched").run().exits(2).logs("race");
}

#[test]
fn the_command_claims_nothing_if_time_runs_out_first() {
    let shrink =
        p2pfuzz(["shrink", &case("b60-3-halo-single"), "--backend", "sim", "--time", "0s"]);
    assert_eq!(shrink.run().exits(3).logs("time ran out").stdout, "");
}

#[test]
fn the_command_shrinks_a_schedules_own_problem_too() {
    let file = case("b60-2-shared-buffer-batched");
    let json = p2pfuzz(["shrink", &file, "--profile", "nccl", "--json"]).run().exits(1).json();
    assert_eq!((json["verdict"].as_str(), json["messages"].as_u64()), (Some("race"), Some(2)));
    p2pfuzz(["shrink", &file]).run().exits(2).logs("--profile");
}
