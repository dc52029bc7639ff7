//! The workloads, and the `gen` command that prints them.

mod common;

use common::p2pfuzz;
use p2pfuzz::schedule::{Dtype, Plan, Schedule};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, check};
use p2pfuzz::workload::{Options, Pattern};

/// Each pattern, and again unbatched where it can be.
fn variants(ranks: u32, rounds: u32) -> impl Iterator<Item = (Pattern, Options)> {
    let batchings = Pattern::ALL.iter().flat_map(|&pattern| [(pattern, true), (pattern, false)]);
    batchings.filter(|(pattern, batched)| *batched || pattern.can_unbatch()).map(
        move |(pattern, batched)| {
            let mut options = Options::new(ranks, rounds);
            options.batched = batched;
            (pattern, options)
        },
    )
}

fn verdict(schedule: &Schedule, profile: &Profile) -> Verdict {
    check(&Plan::lower(schedule).unwrap(), profile).verdict()
}

fn generated(args: &str) -> Schedule {
    p2pfuzz(["gen"]).args(args.split(' ')).run().exits(0).stdout.parse().unwrap()
}

#[test]
fn every_workload_is_ok_on_the_gpu_profiles_at_every_scale() {
    for ranks in (2..=9).chain([16, 17]) {
        for rounds in (1..=10).chain([ranks * 2, ranks * 2 + 1]) {
            for (pattern, options) in variants(ranks, rounds) {
                let schedule = pattern.build(&options).unwrap();
                for profile in [Profile::NCCL, Profile::NCCL_EAGER, Profile::XCCL] {
                    let found = verdict(&schedule, profile);
                    assert_eq!(found, Verdict::Ok, "{pattern} on {profile} with {options:?}");
                }
            }
        }
    }
}

#[test]
fn the_largest_message_has_the_size_and_dtype_asked_for() {
    for (size, dtype) in [(0, Dtype::U8), (8, Dtype::F64), (1 << 40, Dtype::F16)] {
        for (pattern, mut options) in variants(3, 2) {
            (options.size, options.dtype) = (Some(size), Some(dtype));
            let schedule = pattern.build(&options).unwrap();
            let plan = Plan::lower(&schedule).unwrap();
            let of_dtype = plan.ops.iter().filter(|op| op.dtype == dtype);
            assert_eq!(of_dtype.map(|op| op.extent.len).max(), Some(size), "{pattern}");
            assert_eq!(verdict(&schedule, Profile::NCCL), Verdict::Ok, "{pattern}");
        }
    }
}

#[test]
fn each_workload_sends_as_many_messages_as_its_program() {
    let (ranks, rounds) = (5, 7);
    for (pattern, options) in variants(ranks, rounds) {
        let per_round = match pattern {
            Pattern::Halo | Pattern::OneForwardOneBackward => 2 * (ranks - 1),
            Pattern::Ring => ranks,
            Pattern::Interleaved => 2 * (2 * ranks - 1),
            Pattern::RingAttention => 4 * ranks,
            Pattern::AllToAll => ranks * ranks,
            Pattern::ExpertRebalance => 128 * ranks,
        };
        let messages = pattern.build(&options).unwrap().messages();
        assert_eq!(messages as u32, per_round * rounds, "{pattern}");
    }
}

#[test]
fn workloads_read_as_their_programs_do() {
    for (pattern, ranks, rounds) in [
        ("halo", 3, 1),
        ("ring", 3, 1),
        ("1f1b", 3, 3),
        ("interleaved-1f1b", 2, 2),
        ("ring-attention", 2, 1),
        ("all-to-all", 3, 1),
    ] {
        let text = generated(&format!("{pattern} --ranks {ranks} --rounds {rounds} --size 1KiB"));
        insta::with_settings!({snapshot_path => "../snapshots/workloads", omit_expression => true}, {
            insta::assert_snapshot!(pattern, text);
        });
    }
}

#[test]
fn the_benchmark_halo_has_204600_messages() {
    assert_eq!(generated("halo --ranks 1024 --rounds 100").messages(), 204_600);
}

#[test]
fn options_reach_the_schedule() {
    let text = generated("ring --ranks 2 --size 64KiB --dtype bfloat16 --unbatched").to_string();
    assert!(text.contains("bf16[32768]") && !text.contains("batch"), "{text}");
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    for (args, cause) in [
        ("hallo", "did you mean `halo`?"),
        ("radnom", "did you mean `random`?"),
        ("halo --ranks 1", "takes 2 to 131072 ranks"),
        ("halo --ranks 4000000000", "takes 2 to 131072 ranks"),
        ("halo --rounds 0", "at least 1 round"),
        ("halo --ranks 1024 --rounds 4000000000", "the most rounds on 1024 ranks is"),
        ("all-to-all --ranks 100000", "ask for fewer ranks"),
        ("all-to-all --unbatched", "always batched"),
        ("ring --size 6", "give a multiple of 4"),
        ("ring --size 2000TiB", "1024 TiB"),
        ("ring --size big", "big"),
        ("ring --dtype f33", "did you mean"),
        ("ring --seed 1", "only `random` takes --seed"),
        ("random --size 4", "`random` chooses its own"),
        ("random --ranks 0", "ranks"),
    ] {
        let refused = p2pfuzz(["gen"]).args(args.split(' ')).run().exits(2).logs(cause);
        assert_eq!(refused.stdout, "");
    }
}

#[test]
fn random_schedules_have_the_collectives_that_campaigns_draw() {
    let text: String =
        (0..40).map(|seed| generated(&format!("random --seed {seed}")).to_string()).collect();
    assert!(text.contains("all_reduce") && text.contains("all_to_all"));
}

#[test]
fn a_random_schedule_follows_its_seed_and_suits_its_profile() {
    assert_eq!(generated("random --seed 7"), generated("random --seed 7"));
    assert_ne!(generated("random --seed 7"), generated("random --seed 8"));
    for (seed, profile) in Profile::ALL.iter().enumerate() {
        let schedule = generated(&format!("random --seed {seed} --profile {profile} --ranks 3"));
        assert_eq!((schedule.ranks.len(), verdict(&schedule, profile)), (3, Verdict::Ok));
    }
}
