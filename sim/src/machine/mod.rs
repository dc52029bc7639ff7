//! The simulated backend. It really executes a plan: a seeded scheduler interleaves hosts,
//! streams and transfers, and faults act inside that execution.
//!
//! ```
//! use p2pfuzz_schedule::{Backend, Launch, Patience, text::parse_and_lower};
//! use p2pfuzz_sim::{Profile, machine::Simulator, predict::predict};
//!
//! let (_, mut plan) = parse_and_lower("
//!     ranks 2
//!     rank 0: buf a f32[64]; batch { send a to 1 }
//!     rank 1: buf x f32[64]; batch { recv x from 0 }
//! ")?;
//! predict(&mut plan, Profile::XCCL)?;
//!
//! let mut simulator = Simulator::new(Profile::XCCL, vec!["zeros if batched".parse()?]);
//! simulator.launch(&Launch::new(plan.world.clone(), 7))?;
//! let observation = simulator.run(&plan, Patience::Normal)?;
//! assert_eq!(observation.diffs[0].wrong_bytes, 256);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod corrupt;
mod cost;
mod data;
mod diff;
mod execution;
mod holds;
mod progress;
mod random;
mod reduce;
mod scheduler;
mod setup;
mod state;
mod streams;

use std::time::Duration;

use p2pfuzz_schedule::plan::OpId;
use p2pfuzz_schedule::{
    Backend, BackendError, Capabilities, Environment, Feature, Launch, Observation, Patience, Plan,
    World,
};

use self::data::{Data, Storage};
use self::execution::Execution;
use self::random::Random;
use self::state::State;
use crate::fault::{Effect, Fault, Survey};
use crate::{Matching, Profile};

/// A backend that keeps the promises of one profile, except as its faults say.
///
/// It buffers no send, so a deadlock shows as stuck ranks unless posts that don't block hide it.
/// The launch's seed decides all timing and every chance.
#[derive(Clone, Debug)]
pub struct Simulator {
    profile: &'static Profile,
    faults: Vec<Fault>,
    /// It has no ranks before the first launch.
    world: World,
    random: Random,
    matching: Matching,
    survey: Survey,
    state: State,
    storage: Storage,
    /// How long a real backend would have taken so far.
    clock: Duration,
}

impl Simulator {
    /// A simulator that is yet to be launched.
    pub fn new(profile: &'static Profile, faults: Vec<Fault>) -> Self {
        Self {
            profile,
            faults,
            world: World::default(),
            random: Random::default(),
            matching: Matching::default(),
            survey: Survey::default(),
            state: State::default(),
            storage: Storage::default(),
            clock: Duration::ZERO,
        }
    }

    /// Decides which messages suffer which faults in this run, and says whether any does.
    fn inject(&mut self, plan: &Plan) -> bool {
        if self.faults.is_empty() {
            return false;
        }
        let mut any = false;
        let messages = self.survey.messages(plan, &self.matching);
        for fault in &self.faults {
            let chance = fault.conditions.chance();
            for message in messages {
                if fault.applies_to(message) && self.random.chance(chance) {
                    self.state.inject(message, fault.effect);
                    any = true;
                }
            }
        }
        any
    }

    fn check_runnable(&self, plan: &Plan) -> Result<(), BackendError> {
        let refusal = if plan.world != self.world {
            "the plan's ranks and groups are not those that were launched"
        } else if plan.runs.is_empty() && plan.reads.iter().any(|read| read.extent.len > 0) {
            "the plan's reads have not been predicted"
        } else {
            return Ok(());
        };
        Err(BackendError::Refused(refusal.to_owned()))
    }
}

impl Backend for Simulator {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new("sim", self.profile.name);
        capabilities.simulated = true;
        capabilities.queued = true;
        capabilities.survives_wrong_data = true;
        let has = |feature: &Feature| match feature {
            Feature::GroupProfile(_) => false,
            Feature::Streams => self.profile.gpu,
            _ => true,
        };
        capabilities.features = Feature::all().filter(has).collect();
        capabilities
    }

    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError> {
        self.world.ranks = launch.world.ranks;
        self.world.groups.clone_from(&launch.world.groups);
        self.random = Random::new(launch.seed);
        self.survey.restart();
        self.state.setup.restart();
        self.storage.restart();
        self.clock += cost::LAUNCH;
        Ok(())
    }

    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError> {
        self.check_runnable(plan)?;
        self.matching.rematch(plan, self.profile);
        if self.matching.any_profile(|profile| profile.name != self.profile.name) {
            self.capabilities().admit(plan)?;
        }
        self.state.reset(plan, &self.matching);
        let any_faulty = self.inject(plan);
        if any_faulty && plan.has_streams() {
            self.state.skip_waits(plan);
        }
        self.state.hold_back(plan, &self.matching, any_faulty);

        let remembers = self.faults.iter().any(|fault| fault.effect == Effect::Stale);
        let Self { profile, matching, state, random, storage, .. } = self;
        let data = Data::new(plan, matching, storage, any_faulty || remembers);
        let mut execution =
            Execution { plan, matching, profile, state, random, data, is_worst_case: false };
        execution.run();

        if remembers {
            execution.data.remember_last_messages();
        }
        let stops = execution.stops();
        let Data { diffs, guard_hits, .. } = execution.data;
        let observation = Observation { stops, diffs, guard_hits };
        self.clock += cost::of_run(plan, patience, &observation);
        Ok(observation)
    }

    fn virtual_time(&self) -> Option<Duration> {
        Some(self.clock)
    }

    fn environment(&self) -> Environment {
        let mut environment = Environment::default();
        environment.facts.other.insert("profile".to_owned(), self.profile.name.to_owned());
        if !self.faults.is_empty() {
            let faults: Vec<_> = self.faults.iter().map(Fault::to_string).collect();
            environment.facts.other.insert("injected faults".to_owned(), faults.join("; "));
        }
        environment
    }
}

/// Those of `receives` that never complete if each holds back the rest of its batch, and every post
/// blocks.
pub(crate) fn stuck_receives(
    plan: &Plan,
    matching: &Matching,
    mut receives: Vec<OpId>,
) -> Vec<OpId> {
    let (state, random, storage) = &mut <(State, Random, Storage)>::default();
    state.reset(plan, matching);
    receives.iter().for_each(|recv| state.ops[recv.index()].effects.insert(Effect::SerialRecv));
    state.hold_back(plan, matching, true);
    let (profile, data) = (matching.profile(), Data::new(plan, matching, storage, false));
    Execution { plan, matching, profile, state, random, data, is_worst_case: true }.run();
    receives.retain(|&recv| state.has_started(recv) && !state.ops[recv.index()].done);
    receives.sort_unstable();
    receives
}
