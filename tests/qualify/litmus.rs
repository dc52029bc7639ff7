//! The litmus schedules, on simulators that do and don't keep to a profile.

use p2pfuzz::qualify::litmus::{Agreement, Reading, readings};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::profile::Rule;

fn read(backend: &'static Profile, faults: &[&str], held_to: &Profile) -> Vec<Reading> {
    let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
    readings(&mut Simulator::new(backend, faults), held_to).map(Result::unwrap).collect()
}

fn rules_with(agreement: Agreement, readings: &[Reading]) -> Vec<&'static str> {
    let chosen = readings.iter().filter(|reading| reading.agreement == agreement);
    chosen.map(|reading| reading.rule).collect()
}

#[test]
fn every_rule_has_an_experiment() {
    let readings = read(Profile::MPI, &[], Profile::MPI);
    for rule in Rule::ALL {
        assert!(readings.iter().any(|reading| reading.rule == rule.text()), "{rule}");
    }
}

#[test]
fn the_simulator_contradicts_no_profile() {
    for profile in Profile::ALL {
        let readings = read(profile, &[], profile);
        assert_eq!(rules_with(Agreement::Contradicts, &readings), [""; 0], "{profile}");
        if !profile.posts_may_block {
            assert_eq!(rules_with(Agreement::NotObservable, &readings), [""; 0], "{profile}");
        }
    }
}

#[test]
fn a_backend_that_follows_another_profile_contradicts_the_rules_that_differ() {
    let contradicted =
        |backend, held_to| rules_with(Agreement::Contradicts, &read(backend, &[], held_to));
    let of_lazy_setup = [Rule::PairCommunicators, Rule::LazyCommunicators].map(Rule::text);
    assert_eq!(contradicted(Profile::NCCL, Profile::NCCL_EAGER), of_lazy_setup);
    assert_eq!(contradicted(Profile::NCCL_EAGER, Profile::NCCL), of_lazy_setup);

    let of_streams = [
        Rule::TagsSelect,
        Rule::LazyConnections,
        Rule::BatchRounds,
        Rule::PostsInOrder,
        Rule::WaitsOnStream,
        Rule::SyncCompletes,
    ];
    let mut of_streams = of_streams.map(Rule::text).to_vec();
    of_streams.insert(5, "`wait` holds up more than the stream that it is on");
    assert_eq!(contradicted(Profile::NCCL_EAGER, Profile::GLOO), of_streams);
}

#[test]
fn a_failure_that_no_measured_defect_explains_contradicts() {
    let readings = read(Profile::NCCL, &["zeros if self"], Profile::NCCL);
    assert_eq!(rules_with(Agreement::Contradicts, &readings), [Rule::SelfSend.text()]);
}
