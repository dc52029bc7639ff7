//! The simulator, passed off as a real backend whose behaviour a test can change.

use std::time::Duration;

use p2pfuzz::Campaign;
use p2pfuzz::schedule::{
    Backend, BackendError, Capabilities, Environment, Launch, Observation, Patience, Plan, Stop,
    StopKind, Switch, World,
};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::machine::Simulator;

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub launch: &'a Launch,
    pub patience: Patience,
    /// Its place in its launch, and among all runs, from 1.
    pub age: u32,
    pub number: u32,
}

/// Changes what the simulator observed in a run, or fails that run.
pub trait Script: FnMut(&Run, &mut Observation) -> Result<(), BackendError> {}

impl<S: FnMut(&Run, &mut Observation) -> Result<(), BackendError>> Script for S {}

pub struct Scripted<S = fn(&Run, &mut Observation) -> Result<(), BackendError>> {
    pub capabilities: Capabilities,
    pub refuses_launch: fn(&Launch) -> bool,
    pub launches: u32,
    pub environment: Environment,
    /// The memory that each run leaves in a cache.
    pub cached_per_run: u64,
    simulator: Simulator,
    script: S,
    launch: Launch,
    age: u32,
    runs: u32,
}

impl<S: Script> Scripted<S> {
    pub fn new(faults: &[&str], script: S) -> Self {
        Self::on(Profile::ONECCL, faults, script)
    }

    pub fn on(profile: &'static Profile, faults: &[&str], script: S) -> Self {
        let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
        Self {
            capabilities: Capabilities::new("scripted", profile.name),
            refuses_launch: |_| false,
            launches: 0,
            environment: Environment::default(),
            cached_per_run: 0,
            simulator: Simulator::new(profile, faults),
            script,
            launch: Launch::new(World::default(), 0),
            age: 0,
            runs: 0,
        }
    }
}

impl<S> Scripted<S> {
    /// Lists all the collectives and reductions that the simulator has.
    pub fn with_collectives(mut self) -> Self {
        self.capabilities.features = self.simulator.capabilities().features;
        self
    }
}

impl Scripted {
    pub fn sound_but_for(faults: &[&str]) -> Self {
        Self::new(faults, |_, _| Ok(()))
    }
}

impl<S: Script> Backend for Scripted<S> {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn host_memory(&self, _: &Plan) -> u64 {
        u64::from(self.age) * self.cached_per_run
    }

    fn environment(&self) -> Environment {
        self.environment.clone()
    }

    fn virtual_time(&self) -> Option<Duration> {
        self.simulator.virtual_time()
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        if (self.refuses_launch)(launch) {
            return Err(BackendError::Failed("the ranks won't start".into()));
        }
        self.launch = launch.clone();
        self.launches += 1;
        self.age = 0;
        self.simulator.launch(launch)
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        self.age += 1;
        self.runs += 1;
        let mut observation = self.simulator.run(plan, patience)?;
        let run = Run { plan, launch: &self.launch, patience, age: self.age, number: self.runs };
        (self.script)(&run, &mut observation)?;
        Ok(observation)
    }
}

pub fn campaign(runs: u64) -> Campaign {
    let mut campaign = Campaign::new(1);
    campaign.runs = Some(runs);
    campaign
}

pub fn stop(kind: StopKind) -> Stop {
    Stop { rank: 0, step: None, kind }
}

pub fn switch(name: &str) -> Switch {
    Switch(vec![(name.into(), "1".into())])
}
