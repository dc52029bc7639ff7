//! Runs one shard after another on one backend.

use p2pfuzz_schedule::{BackendError, Patience, Switch};
use rand::RngCore;

use super::config::Config;
use super::shard::{Kind, Report, SHORT_LAUNCH_SCHEDULES, Shard};
use super::source::Source;
use super::state::{Cause, Owner};
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Failure;
use crate::fuzz::generate::Topology;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::FirstFailure;
use crate::fuzz::steer::Avoided;

/// After so many schedules in a row that couldn't be run, the campaign ends.
const MOST_SETBACKS: u32 = 8;
/// If a rank is killed for memory over less than this, no smaller schedule will help.
const LEAST_MEMORY: u64 = 16 << 20;

pub(super) struct Job<'j, 'b> {
    config: &'j Config,
    runner: &'j mut Runner<'b>,
    source: Source<'j>,
    /// How many schedules in a row couldn't be run.
    setbacks: u32,
}

/// The ranks that a shard is using.
struct Launch {
    topology: Topology,
    /// How many more schedules they are to run.
    life: u64,
}

impl<'j, 'b> Job<'j, 'b> {
    pub fn new(config: &'j Config, runner: &'j mut Runner<'b>) -> Self {
        Self { config, runner, source: Source::new(config), setbacks: 0 }
    }

    /// The report counts what was run even if an error ends the shard. `is_wanted` is asked between
    /// schedules.
    pub fn run(
        &mut self,
        shard: Shard,
        is_wanted: &dyn Fn() -> bool,
    ) -> (Report, Result<(), Error>) {
        let time_before = self.runner.now();
        let mut report = Report {
            number: shard.number,
            kind: shard.kind,
            schedules: 0,
            messages: 0,
            time: Default::default(),
            coverage: shard.coverage.clone(),
            duplicates: Vec::new(),
            failure: None,
            setbacks: Vec::new(),
            max_memory: shard.max_memory,
        };
        let outcome = self.run_into(&shard, &mut report, is_wanted);
        report.time = self.runner.now() - time_before;
        report.setbacks.append(&mut self.runner.setbacks);
        (report, outcome)
    }

    fn run_into(
        &mut self,
        shard: &Shard,
        report: &mut Report,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        self.source.begin_shard(shard);
        self.runner.patience = if shard.is_patient { Patience::Long } else { Patience::Normal };
        self.runner.keeps_ranks = shard.kind == Kind::First;
        let settings = self.draw_settings(shard);
        self.runner.set_switch(&settings);
        let mut avoided = self.avoided(shard, &settings);

        let mut launch = self.launch(shard, shard.kind == Kind::First);
        while report.schedules < shard.schedules && is_wanted() && !self.config.limits.is_reached()
        {
            if launch.life == 0 {
                launch = self.launch(shard, false);
            }
            let turn = shard.start + report.schedules;
            let (topology, coverage) = (&launch.topology, &report.coverage);
            if !self.source.draw(self.runner, shard.kind, topology, turn, coverage, &avoided)? {
                if self.source.age() > 0 {
                    // The launch may be too old for anything that avoids them.
                    launch.life = 0;
                } else if avoided.len() > self.config.exclusions.len() {
                    // Nothing avoids them, so their failures are run into and counted.
                    avoided.clone_from(&self.config.exclusions);
                } else {
                    let cause = "the user's settings rule out every schedule that was drawn";
                    return self.set_back(BackendError::Refused(cause.into()), report);
                }
                continue;
            }
            let outcome = match self.runner.run_with_retries(&self.source.schedule) {
                Ok(outcome) => outcome,
                Err(Error::Backend(error)) => return self.set_back(error, report),
                Err(error) => return Err(error),
            };
            self.setbacks = 0;
            launch.life -= 1;
            report.schedules += 1;
            report.messages += self.source.count(&self.runner.plan, &mut report.coverage);
            let Some(failure) = outcome else { continue };
            self.source.survey(self.runner);
            let explains =
                |cause: &&Cause| cause.signature.explains(&failure, &self.source.facts, &settings);
            match shard.causes.iter().find(explains) {
                Some(cause) => report.duplicates.push(cause.owner),
                None => {
                    report.failure = Some(self.first_failure(failure, settings)?);
                    return Ok(());
                }
            }
            launch.life = 0;
        }
        Ok(())
    }

    /// Leaves out the settings that the library has rejected.
    fn draw_settings(&mut self, shard: &Shard) -> Switch {
        let mut settings = self.config.draw_settings(shard.number, self.source.random());
        for cause in shard.causes.iter().filter(|cause| cause.owner == Owner::Rejected) {
            settings.0.retain(|setting| !cause.signature.settings.0.contains(setting));
        }
        settings
    }

    /// Steering away from one defect may hide another behind it. So where a failure costs no more
    /// than a pass, every third shard doesn't steer.
    fn avoided(&self, shard: &Shard, settings: &Switch) -> Vec<Avoided> {
        let steers = shard.number % 8 != 5;
        let causes =
            shard.causes.iter().filter(|it| steers && it.signature.applies_under(settings));
        self.config.exclusions.iter().chain(causes.map(|cause| &cause.avoided)).cloned().collect()
    }

    fn launch(&mut self, shard: &Shard, follows_canary: bool) -> Launch {
        let Config { space, seed, base, .. } = self.config;
        self.source.begin_launch();
        let random = self.source.random();
        self.runner.set_seed(random.next_u64());
        if !follows_canary {
            self.runner.restart();
        }
        let topology = match (base, shard.kind) {
            (Some(base), _) => Topology::of(base.world.clone()),
            (None, Kind::First) => Topology::of(self.config.first_world()),
            (None, Kind::Focused(turn)) => Topology::focused(space, seed % 64 + turn, random),
            (None, _) => Topology::draw(space, random),
        };
        let life = if shard.kind == Kind::Short { SHORT_LAUNCH_SCHEDULES } else { u64::MAX };
        Launch { topology, life }
    }

    /// Gives up the shard over a schedule that couldn't be run. The next has other ranks, settings
    /// and schedules, so the campaign ends only if that keeps happening.
    fn set_back(&mut self, error: BackendError, report: &mut Report) -> Result<(), Error> {
        use BackendError::{Disturbed, Failed, Interrupted, OutOfMemory, Refused};
        self.setbacks += 1;
        let memory = self.source.scenario().memory();
        match &error {
            Interrupted => return Err(error.into()),
            _ if self.setbacks >= MOST_SETBACKS => return Err(error.into()),
            OutOfMemory(cause) if memory >= LEAST_MEMORY => {
                report.max_memory = memory / 2;
                let mebibytes = report.max_memory >> 20;
                self.runner
                    .note_setback(&format!("went on with {mebibytes} MiB of memory: {cause}"));
            }
            Failed(cause) if !self.runner.switch().0.is_empty() => {
                let settings = self.runner.switch().clone();
                self.runner.note_setback(&format!("no ranks started with {settings}: {cause}"));
            }
            Refused(cause) => self.runner.note_setback(&format!("skipped a schedule: {cause}")),
            OutOfMemory(cause) | Disturbed(cause) | Failed(cause) => {
                self.runner.note_setback(cause)
            }
            _ => return Err(error.into()),
        }
        Ok(())
    }

    fn first_failure(&mut self, failure: Failure, settings: Switch) -> Result<FirstFailure, Error> {
        let (history, scenario) = self.source.history();
        let candidate = Candidate::of_scenario(scenario, self.config.space.profile)?;
        let case = Case { candidate, failure, spec: None };
        let facts = self.source.facts.clone();
        Ok(FirstFailure { case, facts, history, settings, patience: self.runner.patience })
    }
}
