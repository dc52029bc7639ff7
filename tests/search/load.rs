//! What a campaign reaches: the loads and the patterns that have broken real libraries.

use std::collections::HashSet;

use p2pfuzz::Campaign;
use p2pfuzz::schedule::plan::StepKind;
use p2pfuzz::schedule::{Backend, Feature, Plan, Reduction};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::predict::can_compare;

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
    assert!(coverage.out_of_reach().contains(&"over 1 GiB"), "{coverage}");
}

#[test]
fn an_overflow_at_two_gibibytes_is_found_given_the_memory() {
    let mut backend = Scripted::sound_but_for(&["crash if bytes>=2GiB"]);
    let mut campaign = campaign(20_000);
    campaign.max_memory = 13 << 30;
    campaign.max_findings = Some(1);
    let summary = campaign.run(&mut backend, |_| {}).unwrap();
    assert!(summary.findings[0].minimal.to_string().contains("u8[2147483648]"));
}

#[test]
fn ranks_are_replaced_before_their_caches_pass_the_memory_limit() {
    let mut oldest = 0;
    let mut backend = Scripted::new(&[], |run, _| {
        oldest = oldest.max(run.age);
        Ok(())
    });
    backend.cached_per_run = 100 << 20;
    let mut campaign = campaign(100);
    campaign.max_memory = 256 << 20;
    campaign.run(&mut backend, |_| {}).unwrap();
    drop(backend);
    assert_eq!(oldest, 3);
}

/// The most collectives that a rank posts before its first wait.
fn queued_collectives(plan: &Plan) -> usize {
    let queued = plan.ranks.iter().map(|rank| {
        let kinds = rank.steps.iter().map(|step| plan[step].kind);
        let posts = kinds.take_while(|kind| !matches!(kind, StepKind::Wait(_)));
        posts.filter(|kind| matches!(*kind, StepKind::Post(it) if plan[it].is_collective())).count()
    });
    queued.max().unwrap_or(0)
}

#[test]
fn a_minutes_campaign_makes_long_queues_and_wide_batches_and_no_more_later() {
    let mut largest = Vec::new();
    let mut backend = Scripted::new(&[], |run, _| {
        let widest = run.plan.posts.iter().map(|post| post.ops.len()).max().unwrap_or(0);
        largest.push((queued_collectives(run.plan), widest));
        Ok(())
    })
    .with_collectives();
    let mut campaign = campaign(20_000);
    campaign.max_memory = 8 << 30;
    campaign.run(&mut backend, |_| {}).unwrap();
    drop(backend);
    let (early, late) = largest.split_at(5000);
    let widest = |runs: &[(usize, usize)]| runs.iter().map(|run| run.1).max().unwrap();
    // NVIDIA/nccl#2353 and NVIDIA/Megatron-LM#7189.
    assert!(early.iter().any(|run| run.0 >= 2048));
    assert!(widest(early) >= 15_000 && widest(late) <= widest(early), "{}", widest(early));
}

#[test]
fn large_tags_and_groups_in_opposite_orders_are_tried_where_the_profile_allows() {
    let (mut has_large_tag, mut has_opposite_orders) = (false, false);
    let mut backend = Scripted::on(Profile::GLOO, &[], |run, _| {
        let ops = &run.plan.ops;
        has_large_tag |= ops.iter().any(|op| op.tag >= 32_768);
        let groups_of = |rank, peer| {
            let ops = ops.iter().filter(move |op| (op.rank, op.peer) == (rank, peer));
            ops.map(|op| run.plan[op.post].group)
        };
        let is_crossed = |one, other| !groups_of(one, other).eq(groups_of(other, one));
        has_opposite_orders |= (0..4).any(|one| (0..one).any(|other| is_crossed(one, other)));
        Ok(())
    });
    assert!(campaign(1500).run(&mut backend, |_| {}).unwrap().findings.is_empty());
    drop(backend);
    assert_eq!((has_large_tag, has_opposite_orders), (true, true));
}

#[test]
fn a_short_campaign_tries_each_reduction_on_few_elements_and_on_every_size_of_group() {
    let mut seen = Vec::new();
    let mut backend = Scripted::new(&[], |run, _| {
        seen.extend(run.plan.collectives.iter().filter_map(|call| Some((call.reduction?, *call))));
        Ok(())
    })
    .with_collectives();
    let is_listed = |op, dtype: p2pfuzz::schedule::Dtype| {
        op <= Reduction::Avg && dtype.is_basic() && can_compare(op, dtype, 4)
    };
    let features = &mut backend.capabilities.features;
    features.retain(|it| !matches!(*it, Feature::Reduction(op, dtype) if !is_listed(op, dtype)));
    let listed: HashSet<_> = backend.capabilities().features.into_iter().collect();
    let mut campaign = Campaign::new(1);
    campaign.runs = Some(400);
    campaign.run(&mut backend, |_| {}).unwrap();
    drop(backend);

    let tried: HashSet<_> = seen.iter().map(|(op, it)| Feature::Reduction(*op, it.dtype)).collect();
    assert_eq!(
        tried,
        listed.into_iter().filter(|it| matches!(it, Feature::Reduction(..))).collect()
    );
    let small = seen.iter().filter(|(_, it)| it.input_elements <= 16 * u64::from(it.members));
    assert_eq!(small.map(|(op, it)| (it.kind, op)).collect::<HashSet<_>>().len(), 3 * 5);
    assert_eq!(
        seen.iter().map(|(_, it)| (it.kind, it.members)).collect::<HashSet<_>>().len(),
        3 * 4
    );
    let places: HashSet<_> = seen.iter().map(|(_, it)| (it.kind, it.outputs.is_empty())).collect();
    assert_eq!(places.len(), 5, "in place and not, but for reduce-scatter");
}
