//! A campaign on backends that misbehave in ways that no fault describes.

use p2pfuzz::Runner;
use p2pfuzz::schedule::plan::Op;
use p2pfuzz::schedule::plan::PostKind;
use p2pfuzz::schedule::{Backend, Direction, Library, Patience, StopKind};
use p2pfuzz::shrink::shrink;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;

use crate::scripted::{Scripted, campaign, stop, switch};

#[test]
fn a_machine_too_slow_for_short_deadlines_does_not_mislead_the_shrinker() {
    let mut backend = Scripted::new(&["hang if bytes>1000"], |run, observation| {
        if run.patience == Patience::Normal && observation.is_clean() {
            observation.stops.push(stop(StopKind::Stuck));
        }
        Ok(())
    });
    let mut campaign = campaign(100);
    campaign.max_findings = Some(1);
    let findings = campaign.run(&mut backend, |_| {}).unwrap().findings;
    let minimal = findings.iter().find(|it| it.is_evidence()).unwrap().minimal.to_string();
    assert!(minimal.contains("u8[1001]"), "{minimal}");
}

#[test]
fn a_failure_of_young_ranks_gets_no_false_workaround() {
    let mut backend = Scripted::new(&["error if batched"], |run, observation| {
        observation.stops.retain(|_| (2..=8).contains(&run.age));
        observation.diffs.retain(|_| run.age <= 8);
        Ok(())
    });
    let mut campaign = campaign(100);
    campaign.max_findings = Some(1);
    let summary = campaign.run(&mut backend, |_| {}).unwrap();
    assert_eq!(summary.findings[0].explanation.needs, ["batched"]);
}

#[test]
fn a_failure_of_old_ranks_is_shrunk_on_fresh_ones() {
    let mut backend = Scripted::sound_but_for(&["zeros if nth>300"]);
    backend.capabilities.survives_wrong_data = true;
    let mut campaign = campaign(5000);
    campaign.max_findings = Some(1);
    let finding = &campaign.run(&mut backend, |_| {}).unwrap().findings[0];
    assert_eq!(finding.explanation.conditions, "nth>=301");
    assert_eq!(finding.failures, finding.runs);
}

/// As a cache does that one experiment fills, and that spares all later ones on its ranks.
#[test]
fn a_pass_on_used_ranks_shows_no_need() {
    let mut is_cured = false;
    let mut backend = Scripted::new(&["zeros if bytes>32"], |run, observation| {
        is_cured &= run.age > 1;
        is_cured |= run.plan.ops.iter().any(|op| op.extent.len >= 1 << 20);
        if is_cured {
            observation.diffs.clear();
        }
        Ok(())
    });
    backend.capabilities.survives_wrong_data = true;
    let mut campaign = campaign(1000);
    campaign.max_findings = Some(1);
    let finding = &campaign.run(&mut backend, |_| {}).unwrap().findings[0];
    assert_eq!(finding.explanation.conditions, "bytes>32, bytes<=1048575");
}

#[test]
fn a_race_is_one_finding_in_all_its_forms() {
    let mut backend = Scripted::sound_but_for(&["oneccl-reorder"]);
    let summary = campaign(3000).run(&mut backend, |_| {}).unwrap();
    let names: Vec<_> = summary.findings.iter().map(|finding| finding.resembles).collect();
    assert_eq!(names, [Some("oneccl-reorder")]);
}

/// Long channels are rebuilt on fresh ranks, which must not leave the schedule itself only a few runs.
#[test]
fn a_rare_failure_late_in_a_launch_is_repeated_until_it_comes_back() {
    let mut chances = 0;
    let mut backend = Scripted::new(&[], |run, observation| {
        let has_barrier = run.plan.posts.iter().any(|post| post.kind == PostKind::Barrier);
        chances += u32::from(has_barrier && (chances > 0 || run.age > 500));
        if has_barrier && chances % 40 == 1 {
            observation.stops.push(stop(StopKind::Crash("SIGSEGV".into())));
        }
        Ok(())
    });
    let mut campaign = campaign(2000);
    campaign.max_findings = Some(1);
    assert!(campaign.run(&mut backend, |_| {}).unwrap().findings[0].is_confirmed());
}

#[test]
fn no_long_channel_is_rebuilt_for_a_schedule_that_fails_by_itself() {
    let (mut first_size, mut largest_since) = (None, 0);
    let mut backend = Scripted::new(&[], |run, observation| {
        let has_barrier = run.plan.posts.iter().any(|post| post.kind == PostKind::Barrier);
        if has_barrier && (first_size.is_some() || run.age > 500) {
            first_size.get_or_insert(run.plan.ops.len());
            observation.stops.push(stop(StopKind::Crash("SIGSEGV".into())));
        }
        largest_since = first_size.map_or(0, |_| largest_since.max(run.plan.ops.len()));
        Ok(())
    });
    let mut campaign = campaign(2000);
    campaign.max_findings = Some(1);
    assert!(campaign.run(&mut backend, |_| {}).unwrap().findings[0].is_confirmed());
    drop(backend);
    assert!(largest_since <= 2 * first_size.unwrap(), "{largest_since} ops, after {first_size:?}");
}

/// As in a real library, where only an empty message overtakes an earlier one of its channel.
#[test]
fn a_receive_that_is_overtaken_is_rebuilt_before_a_send() {
    let mut backend = Scripted::new(&["late if recv.not-last"], |run, observation| {
        let can_overtake = run.plan.ops.windows(2).any(|ops| {
            let [one, next] = [&ops[0], &ops[1]];
            one.post == next.post && (next.extent.len == 0 || one.direction != next.direction)
        });
        if !can_overtake {
            observation.diffs.clear();
        }
        Ok(())
    });
    let schedule = "ranks 2
        rank 0:
          buf a u8[6]
          buf b u8[0]
          batch { send a to 1; send b to 1 }
        rank 1:
          buf x u8[6]
          buf y u8[0]
          batch { recv x from 0; recv y from 0 }";
    let mut runner = Runner::new(&mut backend).unwrap();
    let shrunk = shrink(&mut runner, &schedule.parse().unwrap(), Default::default()).unwrap();
    let minimal = shrunk.unwrap().minimal.to_string();
    assert!(minimal.contains("batch { recv x from 0; send a to 0 }"), "{minimal}");
}

#[test]
fn a_plain_finding_takes_few_launches() {
    for (fault, most) in [("zeros if batched", 5), ("oneccl-serial-group", 10)] {
        let mut backend = Scripted::sound_but_for(&[fault]);
        backend.capabilities.survives_wrong_data = true;
        let mut campaign = campaign(1000);
        campaign.max_findings = Some(1);
        let summary = campaign.run(&mut backend, |_| {}).unwrap();
        assert!(summary.findings[0].is_confirmed());
        assert!(backend.launches <= most, "{fault}: {} launches", backend.launches);
    }
}

#[test]
fn batches_are_still_searched_behind_a_known_defect_of_batches() {
    for first in ["zeros if batched, unsynced", "oneccl-serial-group"] {
        let mut backend = Scripted::sound_but_for(&[first, "crash if batch-ops>=3, dtype=f64"]);
        let summary = campaign(2000).run(&mut backend, |_| {}).unwrap();
        let conditions: Vec<_> =
            summary.findings.iter().map(|it| &it.explanation.conditions).collect();
        assert_eq!(conditions.len(), 2, "{first}: {conditions:?}");
        assert!(conditions.iter().any(|it| it.contains("dtype=f64")), "{first}: {conditions:?}");
    }
}

#[test]
fn only_a_switch_that_cures_is_offered() {
    let mut backend = Scripted::new(&["zeros if batched"], |run, observation| {
        if run.launch.switch == switch("CURE") {
            observation.diffs.clear();
        }
        Ok(())
    });
    backend.capabilities.switches = vec![switch("USELESS"), switch("FATAL"), switch("CURE")];
    backend.refuses_launch = |launch| launch.switch == switch("FATAL");
    let summary = campaign(100).run(&mut backend, |_| {}).unwrap();
    let workarounds = &summary.findings[0].explanation.passes_when;
    let descriptions: Vec<_> = workarounds.iter().map(|it| &it.description).collect();
    assert_eq!(descriptions, ["unbatched", "CURE=1"]);
}

/// As NCCL does with mixed protocols: one post sends little to one peer, and much to another.
#[test]
fn a_defect_that_a_collective_runs_into_is_shrunk_to_two_messages() {
    let mut has_met_a_call = false;
    let mut backend = Scripted::new(&[], |run, observation| {
        let is_send = |op: &&Op| op.direction == Direction::Send && op.peer != op.rank;
        let sends = || run.plan.ops.iter().filter(is_send);
        let is_mixed = |small: &&Op| {
            let beside = sends().filter(|it| it.post == small.post && it.peer != small.peer);
            small.extent.len <= 4096 && { beside }.any(|large| large.extent.len > 4096)
        };
        if let Some(small) = sends().find(is_mixed) {
            has_met_a_call |= run.plan.collective(small.post).is_some();
            observation.stops.extend(has_met_a_call.then(|| stop(StopKind::Stuck)));
        }
        Ok(())
    });
    backend.capabilities.features = Simulator::new(Profile::ONECCL, vec![]).capabilities().features;
    let mut campaign = campaign(5000);
    campaign.max_findings = Some(1);
    let finding = &campaign.run(&mut backend, |_| {}).unwrap().findings[0];
    let (original, minimal) = (finding.original.to_string(), finding.minimal.to_string());
    assert!(original.contains("all_to_all") && !minimal.contains("all_to_all"), "{minimal}");
    assert!(finding.minimal.messages() == 2 && minimal.contains("u8[4097]"), "{minimal}");
}

#[test]
fn wrong_data_of_another_look_gets_a_label_only_for_the_same_needs() {
    for (fault, label) in [
        ("bitflip if batched, unsynced", Some("oneccl-group-skips-queue")),
        ("bitflip if batched", None),
    ] {
        let mut backend = Scripted::sound_but_for(&[fault]);
        let version = Some("2021.16.1".into());
        backend.environment.libraries =
            vec![Library { path: "libccl.so".into(), version, ranks: vec![0] }];
        backend.environment.facts.device = Some(p2pfuzz::schedule::Device::Gpu);
        let mut campaign = campaign(1000);
        campaign.max_findings = Some(1);
        assert_eq!(
            campaign.run(&mut backend, |_| {}).unwrap().findings[0].resembles,
            label,
            "{fault}"
        );
    }
}
