//! A campaign on backends that misbehave in ways that no fault describes.

use p2pfuzz::compare::Symptom;
use p2pfuzz::schedule::{
    Backend, BackendError, Capabilities, Launch, Observation, Patience, Plan, Stop, StopKind,
    Switch,
};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::{Campaign, Error};

/// The simulator passed off as real, with its observations going through `meddle`.
struct Meddled<F> {
    simulator: Simulator,
    switch: Switch,
    meddle: F,
}

fn meddled(
    faults: &[&str],
    meddle: impl FnMut(&mut Observation, &Switch, Patience),
) -> impl Backend {
    let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
    Meddled {
        simulator: Simulator::new(Profile::ONECCL, faults),
        switch: Switch::default(),
        meddle,
    }
}

fn switch(name: &str) -> Switch {
    Switch(vec![(name.into(), "1".into())])
}

impl<F: FnMut(&mut Observation, &Switch, Patience)> Backend for Meddled<F> {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("meddled", "oneccl");
        capabilities.switches = vec![switch("USELESS"), switch("FATAL"), switch("CURE")];
        capabilities
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.switch = launch.switch.clone();
        if self.switch == switch("FATAL") {
            return Err(BackendError::Failed("the ranks won't start".into()));
        }
        self.simulator.launch(launch)
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        let mut observation = self.simulator.run(plan, patience)?;
        (self.meddle)(&mut observation, &self.switch, patience);
        Ok(observation)
    }
}

fn campaign(runs: u64) -> Campaign {
    let mut campaign = Campaign::new(1);
    campaign.runs = Some(runs);
    campaign
}

fn stop(kind: StopKind) -> Stop {
    Stop { rank: 0, step: None, kind }
}

#[test]
fn a_backend_that_compares_nothing_is_caught_by_the_canary() {
    let mut blind = meddled(&[], |observation, _, _| observation.diffs.clear());
    let error = campaign(10).run(&mut blind, |_| {}).unwrap_err();
    assert!(matches!(&error, Error::Tester(why) if why.contains("canary")), "{error}");
}

#[test]
fn a_failure_that_never_comes_back_is_kept_as_unconfirmed() {
    let mut runs = 0;
    let mut backend = meddled(&[], |observation, _, _| {
        runs += 1;
        observation.stops.extend((runs == 5).then(|| stop(StopKind::Crash("SIGSEGV".into()))));
    });
    let summary = campaign(20).run(&mut backend, |_| {}).unwrap();
    let [finding] = &summary.findings[..] else { panic!("{} findings", summary.findings.len()) };
    assert_eq!((finding.failure.symptom, finding.failures), (Symptom::Crash, 0));
    assert!(finding.runs > 0);
    assert_eq!(summary.schedules, 20);
}

#[test]
fn a_machine_too_slow_for_short_deadlines_does_not_mislead_the_shrinker() {
    let mut backend = meddled(&["hang if bytes>1000"], |observation, _, patience| {
        if patience == Patience::Normal && observation.is_clean() {
            observation.stops.push(stop(StopKind::Stuck));
        }
    });
    let mut campaign = campaign(100);
    campaign.max_findings = Some(1);
    let minimal = campaign.run(&mut backend, |_| {}).unwrap().findings[0].minimal.to_string();
    assert!(minimal.contains("u8[1001]"), "{minimal}");
}

/// The simulator passed off as real. It refuses messages above a size, and counts the huge ones.
struct Cramped {
    simulator: Simulator,
    most_bytes: Option<u64>,
    refusals: u32,
    huge_runs: u32,
}

impl Cramped {
    fn new(most_bytes: Option<u64>) -> Self {
        let simulator = Simulator::new(Profile::ONECCL, Vec::new());
        Self { simulator, most_bytes, refusals: 0, huge_runs: 0 }
    }
}

impl Backend for Cramped {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new("cramped", "oneccl")
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.simulator.launch(launch)
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        let sizes = || plan.ops.iter().map(|op| op.extent.len);
        if self.most_bytes.is_some_and(|most| sizes().any(|bytes| bytes > most)) {
            self.refusals += 1;
            return Err(BackendError::Refused("out of memory".into()));
        }
        self.huge_runs += u32::from(sizes().any(|bytes| bytes > 1 << 30));
        self.simulator.run(plan, patience)
    }
}

#[test]
fn a_schedule_that_is_refused_for_its_size_does_not_end_the_campaign() {
    let mut backend = Cramped::new(Some(1 << 20));
    assert_eq!(campaign(3000).run(&mut backend, |_| {}).unwrap().schedules, 3000);
    assert!(backend.refusals > 0);
}

#[test]
fn gigabytes_are_tried_but_do_not_crowd_out_small_schedules() {
    let (mut backend, mut campaign) = (Cramped::new(None), campaign(30_000));
    campaign.max_memory = 8 << 30;
    let summary = campaign.run(&mut backend, |_| {}).unwrap();
    assert!(summary.coverage.covered().contains(&"over 1 GiB"), "{}", summary.coverage);
    assert!(backend.huge_runs <= 15, "{} runs", backend.huge_runs);
}

#[test]
fn a_failure_of_young_ranks_gets_no_false_workaround() {
    struct Warming(Simulator, u32);
    impl Backend for Warming {
        fn capabilities(&self) -> Capabilities {
            Capabilities::new("warming", "oneccl")
        }
        fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
            self.1 = 0;
            self.0.launch(launch)
        }
        fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
            self.1 += 1;
            let mut observation = self.0.run(plan, patience)?;
            observation.stops.retain(|_| (2..=8).contains(&self.1));
            observation.diffs.retain(|_| (1..=8).contains(&self.1));
            Ok(observation)
        }
    }
    let simulator = Simulator::new(Profile::ONECCL, vec!["error if batched".parse().unwrap()]);
    let mut campaign = campaign(100);
    campaign.max_findings = Some(1);
    let summary = campaign.run(&mut Warming(simulator, 0), |_| {}).unwrap();
    assert_eq!(summary.findings[0].explanation.needs, ["batched"]);
}

#[test]
fn a_measured_defect_is_one_finding_in_all_its_forms() {
    let mut backend = meddled(&["oneccl-reorder"], |_, _, _| {});
    let summary = campaign(3000).run(&mut backend, |_| {}).unwrap();
    let names: Vec<_> = summary.findings.iter().map(|finding| finding.resembles).collect();
    assert_eq!(names, [Some("oneccl-reorder")]);
}

#[test]
fn only_a_switch_that_cures_is_offered() {
    let mut backend = meddled(&["zeros if batched"], |observation, set, _| {
        if *set == switch("CURE") {
            observation.diffs.clear();
        }
    });
    let summary = campaign(100).run(&mut backend, |_| {}).unwrap();
    let ways = &summary.findings[0].explanation.passes_when;
    assert_eq!(
        ways.iter().map(|way| &way.description).collect::<Vec<_>>(),
        ["unbatched", "CURE=1"]
    );
}
