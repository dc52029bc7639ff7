//! Checks what the transport benchmark's scores rest on.

mod bugs;
mod host;
mod library;

use clap::ValueEnum;
use p2pfuzz::schedule::{Plan, Schedule};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, check};

use bugs::{Bug, HELD_OUT};
use host::Transport;

#[test]
fn each_witness_is_ok_and_fails_only_with_its_bug_on() {
    for &bug in Bug::ALL {
        let witness: Schedule = bug.witness().parse().unwrap();
        let verdict = check(&Plan::lower(&witness).unwrap(), Profile::GLOO).verdict();
        assert_eq!(verdict, Verdict::Ok, "{bug:?}");
        assert_eq!(witness.messages(), bug.fewest_messages(), "{bug:?}");
        assert!(Transport::new(Some(bug)).fails(&witness), "{bug:?} doesn't show");
        assert!(!Transport::new(None).fails(&witness), "{bug:?} shows when it is off");
    }
}

#[test]
fn the_help_hides_just_the_held_out_bugs() {
    for bug in Bug::ALL {
        assert_eq!(bug.to_possible_value().unwrap().is_hide_set(), HELD_OUT.contains(bug));
    }
}

#[test]
fn the_transport_is_right_with_no_bug_on() {
    let summary = host::campaign(1, 1000).run(&mut Transport::new(None), |_| {}).unwrap();
    let found: Vec<_> = summary.findings.iter().map(|found| found.minimal.to_string()).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert_eq!(summary.schedules, 1000);
}
