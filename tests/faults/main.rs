//! Predictions, the simulator's faults, and the symptoms that they are classified as.

#[path = "../common/mod.rs"]
mod common;

mod catalogue;
mod collectives;
mod command;
mod conditions;
mod effects;
mod execution;
mod observations;
mod predictions;
mod reductions;

use std::collections::BTreeSet;

use p2pfuzz::compare::{Failure, Symptom, classify};
use p2pfuzz::schedule::text::parse_and_lower;
use p2pfuzz::schedule::{Backend, Launch, Observation, Patience, Plan, Schedule};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::check;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;

const SEEDS: u64 = 32;

/// A schedule that is ready to run.
struct Trial {
    schedule: Schedule,
    plan: Plan,
    profile: &'static Profile,
}

impl Trial {
    /// A schedule that must be `ok`.
    fn new(profile: &'static Profile, text: &str) -> Self {
        let trial = Self::forced(profile, text);
        assert_eq!(check(&trial.plan, profile).problems.len(), 0, "not ok on {profile}:\n{text}");
        trial
    }

    fn forced(profile: &'static Profile, text: &str) -> Self {
        let (schedule, mut plan) = parse_and_lower(text).unwrap_or_else(|e| panic!("{e}\n{text}"));
        predict(&mut plan, profile).unwrap();
        Self { schedule, plan, profile }
    }

    fn launch(&self, faults: &[&str], seed: u64) -> Simulator {
        let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
        let mut simulator = Simulator::new(self.profile, faults);
        simulator.launch(&Launch::new(self.plan.world.clone(), seed)).unwrap();
        simulator
    }

    fn classify(&self, observation: Observation) -> Option<Failure> {
        classify(&self.schedule, &self.plan, self.profile, observation)
    }

    fn run_on(&self, simulator: &mut Simulator) -> Option<Failure> {
        self.classify(simulator.run(&self.plan, Patience::Normal).unwrap())
    }

    fn run(&self, faults: &[&str], seed: u64) -> Option<Failure> {
        self.run_on(&mut self.launch(faults, seed))
    }

    /// The failures of [`SEEDS`] fresh launches.
    fn failures(&self, faults: &[&str]) -> Vec<Failure> {
        (0..SEEDS).filter_map(|seed| self.run(faults, seed)).collect()
    }

    fn symptoms(&self, fault: &str) -> Vec<Symptom> {
        let symptoms: BTreeSet<_> = self.failures(&[fault]).iter().map(|f| f.symptom).collect();
        symptoms.into_iter().collect()
    }
}

/// Two ranks with these statements.
fn pair(first: &str, second: &str) -> String {
    format!("ranks 2\nrank 0: {first}\nrank 1: {second}\n")
}

/// One batch of `count` messages from rank 0 to rank 1, each a slice of `bytes` bytes.
fn slices(count: u64, bytes: u64) -> String {
    let rank = |verb: &str, peer: &str| {
        let op = |i: u64| format!("{verb} a[{}..{}] {peer}\n", i * bytes, (i + 1) * bytes);
        format!(
            "buf a u8[{}]; batch {{ {} }}",
            count * bytes,
            (0..count).map(op).collect::<String>()
        )
    };
    pair(&rank("send", "to 1"), &rank("recv", "from 0"))
}
