//! Faults that only collectives suffer.

use p2pfuzz::sim::Profile;

use crate::first_finding;

#[test]
fn a_fault_in_all_to_all_is_shrunk_to_one_call_on_two_ranks() {
    let rank = "  buf a u8[2]\n  buf x u8[2]\n  all_to_all a into x\n";
    let minimal = format!("ranks 2\n\nrank 0:\n{rank}\nrank 1:\n{rank}");
    for (&profile, seed) in Profile::ALL.iter().zip(1..) {
        for effect in ["zeros", "hang"] {
            let finding = first_finding(profile, &format!("{effect} if all-to-all"), seed);
            assert_eq!(finding.minimal.to_string(), minimal, "{effect} on {profile}");
            assert_eq!(finding.explanation.needs, ["all-to-all"], "{effect} on {profile}");
        }
    }
}

#[test]
fn what_a_collective_needs_is_found_out() {
    for (fault, conditions) in [
        ("bitflip if all-to-all, dtype=bf16, bytes>1000", "all-to-all, dtype=bf16, bytes>1000"),
        ("garbage if all-gather", "all-gather"),
        ("untouched if broadcast", "broadcast"),
    ] {
        let finding = first_finding(Profile::XCCL, fault, 1);
        assert_eq!(finding.minimal.ranks.len(), 2, "{}", finding.minimal);
        assert_eq!(finding.explanation.conditions, conditions, "{}", finding.minimal);
    }
}

#[test]
fn an_empty_split_is_generated() {
    let finding = first_finding(Profile::NCCL, "hang if all-to-all, bytes=0", 1);
    assert_eq!(finding.explanation.needs, ["all-to-all", "uneven splits"], "{}", finding.minimal);
}

#[test]
fn uneven_splits_are_shrunk_to_two_ranks_whichever_ranks_had_them() {
    for seed in 1..=12 {
        let minimal = first_finding(Profile::NCCL, "hang if all-to-all, bytes=0", seed).minimal;
        assert_eq!(minimal.ranks.len(), 2, "seed {seed}:\n{minimal}");
    }
}
