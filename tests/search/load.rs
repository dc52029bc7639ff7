//! Heavy traffic and huge messages, on a backend whose bytes are said to take time.

use p2pfuzz::schedule::Plan;
use p2pfuzz::schedule::plan::StepKind;

use crate::scripted::{Scripted, campaign};

/// The sizes and buffers of the ops that rank `rank` posts before its first wait for one.
fn first_flight(plan: &Plan, rank: usize) -> Vec<(u64, u32)> {
    let kinds = plan.ranks[rank].steps.iter().map(|step| plan[step].kind);
    let is_waited = |kind: &StepKind| matches!(*kind, StepKind::Wait(post) if !plan[post].transfers().is_empty());
    let posts = kinds.take_while(|kind| !is_waited(kind)).filter_map(|kind| match kind {
        StepKind::Post(post) => Some(plan[post].transfers()),
        _ => None,
    });
    posts.flatten().map(|op| (plan[op].extent.len, plan[op].extent.slot.0)).collect()
}

#[test]
fn a_campaign_makes_the_traffic_that_broke_mpich() {
    let (mut has_large_flight, mut has_many_allocations) = (false, false);
    let mut backend = Scripted::new(&[], |run, _| {
        for rank in 0..run.plan.ranks.len() {
            let flight = first_flight(run.plan, rank);
            // pmodels/mpich#7139: sixteen messages of 1 MiB each way.
            has_large_flight |= flight.iter().filter(|&&(bytes, _)| bytes >= 1 << 20).count() >= 32;
            // pmodels/mpich#7977: over 16 allocations, each with several messages of 513 to 4,096 bytes.
            let small = flight.iter().filter(|(bytes, _)| (513..=4096).contains(bytes));
            let mut buffers: Vec<_> = small.map(|&(_, buffer)| buffer).collect();
            buffers.sort_unstable();
            let shared = buffers.chunk_by(|a, b| a == b).filter(|ops| ops.len() > 1);
            has_many_allocations |= shared.count() > 16;
        }
        Ok(())
    });
    let coverage = campaign(12_000).run(&mut backend, |_| {}).unwrap().coverage;
    drop(backend);
    assert!(has_large_flight && has_many_allocations);
    for load in [
        "16 messages of 1 MiB in flight",
        "over 16 allocations in flight",
        "past 1 GiB in one launch",
    ] {
        assert!(coverage.covered().contains(&load), "{coverage}");
    }
    assert!(coverage.out_of_reach().contains(&"beside 2 GiB"), "{coverage}");
}

#[test]
fn an_overflow_at_two_gibibytes_is_found_given_the_memory() {
    let mut backend = Scripted::sound_but_for(&["crash if bytes>=2GiB"]);
    let mut campaign = campaign(5000);
    campaign.max_memory = 13 << 30;
    campaign.max_findings = Some(1);
    let summary = campaign.run(&mut backend, |_| {}).unwrap();
    assert!(summary.findings[0].minimal.to_string().contains("u8[2147483648]"));
}
