//! Findings: their folders, their reports, and their reproducers on real backends.

#[path = "../common/mod.rs"]
mod common;
mod folder;
mod hostile;
mod identity;
mod real;
mod reports;

use std::fs;

use p2pfuzz::compare::classify;
use p2pfuzz::finding::{Finding, Target};
use p2pfuzz::output::finding::Saved;
use p2pfuzz::schedule::{Backend, Launch, Patience, Plan, Schedule};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;

const BATCHED_MESSAGE: &str = "
    ranks 2
    rank 0: buf a f32[64]; batch { send a to 1 }
    rank 1: buf x f32[64]; batch { recv x from 0 }
";

/// Runs `text` on fresh launches of `backend` until it fails, and takes that for a finding.
fn finding_on(backend: &mut dyn Backend, arguments: &[&str], text: &str) -> Finding {
    let capabilities = backend.capabilities();
    let profile = Profile::named(&capabilities.profile).unwrap();
    let schedule: Schedule = text.parse().unwrap();
    let mut plan = Plan::lower(&schedule).unwrap();
    predict(&mut plan, profile).unwrap();
    let failure = (0..100).find_map(|seed| {
        backend.launch(&Launch::new(plan.world.clone(), seed)).unwrap();
        classify(&schedule, &plan, profile, backend.run(&plan, Patience::Normal).unwrap())
    });
    let arguments = arguments.iter().map(|&word| word.into()).collect();
    let target = Target { name: capabilities.name, arguments, simulated: capabilities.simulated };
    let mut finding = Finding::new(target, profile, schedule, failure.expect("it fails"));
    (finding.failures, finding.runs, finding.environment) = (5, 5, backend.environment());
    finding
}

fn injected(profile: &'static Profile, fault: &str, text: &str) -> Finding {
    let mut simulator = Simulator::new(profile, vec![fault.parse().unwrap()]);
    finding_on(
        &mut simulator,
        &["--backend", "sim", "--profile", profile.name, "--fault", fault],
        text,
    )
}

fn file(saved: &Saved, name: &str) -> String {
    fs::read_to_string(saved.dir.join(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
}

fn json(saved: &Saved) -> serde_json::Value {
    serde_json::from_str(&file(saved, "finding.json")).unwrap()
}
