//! Runs one shard after another on one backend.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use p2pfuzz_schedule::{BackendError, Patience, Switch};
use rand::RngCore;

use super::config::Config;
use super::findings::{Cause, Owner};
use super::shard::{COLD_LAUNCH_SCHEDULES, FIRST_SCHEDULES, Kind, Report, Shard};
use super::source::Source;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Failure;
use crate::fuzz::generate::{Shape, Topology};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::FirstFailure;
use crate::fuzz::steer::Avoided;

/// After so many schedules in a row that couldn't be run, the campaign ends.
const MOST_SETBACKS: u32 = 8;
/// If a rank is killed for memory over less than this, no smaller schedule will help.
const LEAST_MEMORY: u64 = 16 << 20;
/// Each costs a launch, so a shard that keeps meeting known defects gives way to another.
const MOST_DUPLICATES: usize = 4;

pub(super) struct Job<'j, 'b> {
    config: &'j Config,
    runner: &'j mut Runner<'b>,
    source: Source<'j>,
    /// How many schedules in a row couldn't be run.
    setbacks: u32,
    max_memory: u64,
}

impl<'j, 'b> Job<'j, 'b> {
    pub fn new(config: &'j Config, runner: &'j mut Runner<'b>) -> Self {
        // The schedule of `--from` is run whatever it takes, and its estimate may be low.
        let of_base = config.base.as_ref().map_or(0, |base| base.memory().saturating_mul(2));
        runner.max_memory = config.space.max_memory.max(of_base);
        Self { config, runner, source: Source::new(config), setbacks: 0, max_memory: u64::MAX }
    }

    /// `is_wanted` is asked between schedules.
    pub fn run(&mut self, mut shard: Shard, is_wanted: &dyn Fn() -> bool) -> Report {
        let started = self.runner.now();
        shard.max_memory = shard.max_memory.min(self.max_memory);
        let mut report = Report {
            shard,
            turns: 0,
            schedules: 0,
            messages: 0,
            uncompared: BTreeSet::new(),
            time: Duration::ZERO,
            duplicates: Vec::new(),
            failure: None,
            setbacks: Vec::new(),
            error: None,
        };
        // A panic has to be reported, or the merge would wait for this shard for ever.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.run_into(&mut report, is_wanted)));
        report.error =
            outcome.unwrap_or_else(|_| Err(Error::Tester("a job panicked".into()))).err();
        // A kind whose shards run nothing must not seem to be owed more of them.
        report.time = (self.runner.now() - started).max(self.runner.launch_cost());
        report.setbacks.append(&mut self.runner.setbacks);
        self.max_memory = report.shard.max_memory;
        report
    }

    fn run_into(&mut self, report: &mut Report, is_wanted: &dyn Fn() -> bool) -> Result<(), Error> {
        let (config, kind) = (self.config, report.shard.kind);
        self.source.begin_shard(&report.shard);
        // Shrinking a failure then needs no new launch to begin.
        self.runner.keeps_ranks = kind == Kind::First;
        let settings = self.draw_settings(&report.shard);
        self.runner.set_switch(&settings);
        let mut avoided = self.avoided(&report.shard, &settings);
        let mut topology = self.launch(&report.shard, kind == Kind::First);
        let mut time_left = (config.space.budget / 8).max(4 * self.runner.launch_cost());

        while report.turns < report.shard.schedules
            && report.duplicates.len() < MOST_DUPLICATES
            && is_wanted()
            && !config.limits.is_reached()
        {
            let shape = self.shape(&report.shard, report.turns);
            report.turns += 1;
            let is_growing = matches!(shape, Shape::Growing(..));
            if !self.source.draw(self.runner, shape, &topology, &report.shard.coverage, &avoided)? {
                if is_growing {
                    break;
                } else if kind == Kind::EachCall {
                    continue;
                } else if self.source.age() > 0 {
                    // The launch may be too old for anything that avoids them.
                    topology = self.launch(&report.shard, false);
                } else if avoided.len() > config.exclusions.len() {
                    // Nothing avoids them, so their failures are run into and counted.
                    avoided.clone_from(&config.exclusions);
                } else {
                    let cause = "the user's settings rule out every schedule that was drawn";
                    return self.set_back(BackendError::Refused(cause.into()), report);
                }
                continue;
            }
            let is_patient = report.schedules >= report.shard.impatient_schedules;
            self.runner.patience = if is_patient { Patience::Long } else { Patience::Normal };
            let before = self.runner.run_time;
            let outcome = match self.runner.run_with_retries(&self.source.schedule) {
                Ok(outcome) => outcome,
                Err(Error::Backend(error)) => return self.set_back(error, report),
                Err(error) => return Err(error),
            };
            self.setbacks = 0;
            report.schedules += 1;
            report.messages += self.source.count(&mut report.shard.coverage);
            let plan = &self.runner.plan;
            report.uncompared.extend(plan.uncompared.iter().map(|it| it.describe(plan)));

            let has_failed = outcome.is_some();
            if let Some(failure) = outcome {
                self.source.survey(self.runner);
                let facts = &self.source.facts;
                let explains = |it: &Cause| it.signature.explains(&failure, facts, &settings);
                let Some(cause) = report.shard.causes.iter().position(explains) else {
                    report.failure = Some(self.first_failure(failure, settings)?);
                    break;
                };
                report.duplicates.push(cause);
            }
            self.source.remember();
            // Four times the size may well take more than four times as long.
            let took = self.runner.run_time - before;
            time_left = time_left.saturating_sub(took);
            if time_left.is_zero() || (is_growing && (has_failed || 6 * took > time_left)) {
                break;
            }
            if has_failed || (kind == Kind::Cold && self.source.age() >= COLD_LAUNCH_SCHEDULES) {
                topology = self.launch(&report.shard, false);
            }
        }
        Ok(())
    }

    /// What the shard's schedule at `index` is to be like.
    fn shape(&self, shard: &Shard, index: u64) -> Shape {
        match shard.kind {
            Kind::EachCall => {
                let kinds = &self.config.call_kinds;
                Shape::OneCall(kinds[(shard.earlier.schedules + index) as usize % kinds.len()])
            }
            Kind::First if index < FIRST_SCHEDULES / 4 => Shape::OneMessage,
            Kind::First | Kind::Ordinary | Kind::Focused | Kind::Cold | Kind::Unsteered => {
                Shape::Mixed
            }
            Kind::EachWidth => Shape::Batch(shard.earlier.schedules + index + 1),
            Kind::Collectives => Shape::Collectives,
            Kind::Crowded if index % 4 == 3 => Shape::Allocations,
            Kind::Crowded => Shape::LargeMessages,
            Kind::Growing(growth) => {
                let bounds = self.source.bounds();
                Shape::Growing(growth, growth.size(bounds, shard.earlier.shards, index))
            }
        }
    }

    /// Leaves out the settings that the library has rejected.
    fn draw_settings(&mut self, shard: &Shard) -> Switch {
        let mut settings = self.config.draw_settings(shard.number, self.source.random());
        for cause in shard.causes.iter().filter(|cause| cause.owner == Owner::Rejected) {
            settings.0.retain(|setting| !cause.signature.settings.0.contains(setting));
        }
        settings
    }

    fn avoided(&self, shard: &Shard, settings: &Switch) -> Vec<Avoided> {
        let is_steered = !matches!(shard.kind, Kind::Unsteered | Kind::EachCall);
        let is_avoided = |it: &&Cause| is_steered && it.signature.applies_under(settings);
        let defects = shard.causes.iter().filter(is_avoided).map(|cause| &cause.avoided);
        self.config.exclusions.iter().chain(defects).cloned().collect()
    }

    fn launch(&mut self, shard: &Shard, follows_canary: bool) -> Topology {
        let Config { space, seed, base, .. } = self.config;
        let random = self.source.random();
        self.runner.set_seed(random.next_u64());
        let topology = match (base, shard.kind) {
            (Some(base), _) => Topology::of(base.world.clone()),
            (None, Kind::First | Kind::EachCall) => Topology::of(self.config.first_world()),
            (None, Kind::Collectives) => Topology::with_many_groups(space, random),
            (None, Kind::Focused) => {
                Topology::focused(space, seed % 64 + shard.earlier.shards, random)
            }
            (None, _) => Topology::draw(space, random),
        };
        self.source.begin_launch();
        match self.runner.age_for(&topology.world) {
            1 if follows_canary => self.source.count_canary(self.runner),
            _ => self.runner.restart(),
        }
        topology
    }

    /// Gives up the shard over a schedule that couldn't be run. The next has other ranks, settings
    /// and schedules, so the campaign ends only if that keeps happening.
    fn set_back(&mut self, error: BackendError, report: &mut Report) -> Result<(), Error> {
        use BackendError::{Disturbed, Failed, Interrupted, Missing, OutOfMemory, Refused};
        self.setbacks += 1;
        let (memory, settings) = (self.source.scenario.memory(), self.runner.switch());
        let note = match &error {
            Interrupted | Missing(_) => return Err(error.into()),
            _ if self.setbacks >= MOST_SETBACKS => return Err(error.into()),
            OutOfMemory(cause) if memory >= LEAST_MEMORY => {
                report.shard.max_memory = memory / 2;
                format!("went on with {} MiB of memory: {cause}", (memory / 2) >> 20)
            }
            Failed(cause) if !settings.0.is_empty() => {
                format!("no ranks started with {settings}: {cause}")
            }
            Refused(cause) => format!("skipped a schedule: {cause}"),
            OutOfMemory(cause) | Disturbed(cause) | Failed(cause) => cause.clone(),
        };
        self.runner.note_setback(&note);
        Ok(())
    }

    fn first_failure(&mut self, failure: Failure, settings: Switch) -> Result<FirstFailure, Error> {
        let scenario = self.source.scenario.edited(|_| {});
        let candidate = Candidate::of_scenario(scenario, self.config.space.profile)?;
        let case = Case { candidate, failure };
        let (facts, history) = (self.source.facts.clone(), self.source.history.clone());
        Ok(FirstFailure { case, facts, history, settings, patience: self.runner.patience })
    }
}
