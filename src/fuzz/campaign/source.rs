//! A job's source of schedules. It draws each toward gaps in the coverage and away from known
//! defects, and remembers what the current launch has run.

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::fault::{Facts, Survey};
use rand::SeedableRng;

use super::config::Config;
use super::shard::Shard;
use crate::fuzz::bounds::Bounds;
use crate::fuzz::generate::{Coverage, Features, Generator, Random, Shape, Topology};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Renderer, Scenario};
use crate::fuzz::steer::{self, Avoided};

/// How many schedules are drawn in search of one that avoids the known defects.
const ATTEMPTS: u32 = 16;
/// A launch's history is kept for at least this many lines.
const HISTORY_LINES: usize = 1 << 13;

pub(super) struct Source<'a> {
    config: &'a Config,
    generator: Generator,
    renderer: Renderer,
    /// What was drawn last, and how many messages it has.
    pub scenario: Scenario,
    pub schedule: Schedule,
    messages: usize,
    /// Their facts in this launch. Most schedules need none, and get none before [`Source::survey`].
    pub facts: Vec<Facts>,
    /// What the launch ran before that.
    pub history: Scenario,
    /// How many schedules the launch has run.
    age: u64,
    survey: Survey,
    /// The most messages that a channel of the launch has had.
    longest_channel: u64,
    /// Whether the coverage has gaps left. Without any, no features are worked out.
    has_gaps: bool,
}

impl<'a> Source<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            generator: Generator::new(config.space.clone(), Random::seed_from_u64(config.seed)),
            renderer: Renderer::default(),
            scenario: Scenario::default(),
            schedule: Schedule::default(),
            messages: 0,
            facts: Vec::new(),
            history: Scenario::default(),
            age: 0,
            survey: Survey::default(),
            longest_channel: 0,
            has_gaps: true,
        }
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.generator.random
    }

    pub fn bounds(&self) -> Bounds {
        self.generator.bounds()
    }

    pub fn age(&self) -> u64 {
        self.age
    }

    pub fn begin_shard(&mut self, shard: &Shard) {
        self.generator.random.set_stream(shard.number);
        self.generator.random.set_word_pos(0);
        self.generator.limit_memory(shard.max_memory);
        self.has_gaps = !shard.coverage.is_complete();
    }

    pub fn begin_launch(&mut self) {
        self.survey.restart();
        self.history.lines.clear();
        (self.age, self.longest_channel) = (0, 0);
    }

    /// Makes the plan on `runner` the first of the launch's history.
    pub fn count_canary(&mut self, runner: &Runner) {
        self.survey.skip(&runner.plan, &runner.matching);
        self.history = Scenario::lift(&runner.plan, runner.profile());
    }

    /// Prepares the next schedule on `runner`, unless it finds none that keeps clear of `avoided`.
    pub fn draw(
        &mut self,
        runner: &mut Runner,
        shape: Shape,
        topology: &Topology,
        coverage: &Coverage,
        avoided: &[Avoided],
    ) -> Result<bool, Error> {
        let attempts = if matches!(shape, Shape::Growing(..)) { 1 } else { ATTEMPTS };
        for _ in 0..attempts {
            let wanted = match self.has_gaps {
                true => {
                    coverage.draw_gap(self.longest_channel, topology, &mut self.generator.random)
                }
                false => Features::empty(),
            };
            match &self.config.base {
                Some(base) => {
                    self.scenario = self.generator.space.mutate(base, &mut self.generator.random)
                }
                None => self.generator.generate(topology, shape, wanted, &mut self.scenario),
            }
            self.prepare(runner, self.has_gaps || !avoided.is_empty())?;
            if self.steer(runner, avoided)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn prepare(&mut self, runner: &mut Runner, needs_facts: bool) -> Result<(), Error> {
        self.renderer.render(&self.scenario, &mut self.schedule);
        runner.prepare(&self.schedule)?;
        self.facts.clear();
        self.messages = if needs_facts {
            self.facts.extend(self.survey.messages(&runner.plan, &runner.matching));
            self.facts.len()
        } else {
            self.survey.skip(&runner.plan, &runner.matching)
        };
        Ok(())
    }

    /// Works out the facts of the last schedule, which is still prepared on `runner`.
    pub fn survey(&mut self, runner: &Runner) {
        self.survey.take_back();
        self.facts.clear();
        self.facts.extend(self.survey.messages(&runner.plan, &runner.matching));
    }

    /// Applies the workarounds, and then removes the messages that would still trip a defect. Says
    /// whether a sound schedule is left; if not, the survey has not counted it.
    fn steer(&mut self, runner: &mut Runner, avoided: &[Avoided]) -> Result<bool, Error> {
        const ROUNDS: u32 = 4;
        if !steer::trips(avoided, &self.facts) {
            return Ok(true);
        }
        for round in 0..ROUNDS {
            if round > 0 || !steer::work_around(avoided, &mut self.scenario, &self.facts) {
                steer::remove_tripping(avoided, &mut self.scenario, &self.facts);
            }
            self.survey.take_back();
            self.prepare(runner, true)?;
            if !steer::trips(avoided, &self.facts) {
                let checker = Checker::new(&runner.plan, runner.profile(), &runner.matching);
                if !self.facts.is_empty() && checker.verdict() == Verdict::Ok {
                    return Ok(true);
                }
                break;
            }
        }
        self.survey.take_back();
        Ok(false)
    }

    /// Adds the last schedule to the history, once it is known to have passed.
    pub fn remember(&mut self) {
        if self.history.lines.len() >= 2 * HISTORY_LINES {
            self.history.lines.drain(..self.history.lines.len() - HISTORY_LINES);
        }
        self.history.append(&self.scenario);
    }

    /// Notes that the last schedule was run. Gives its number of messages.
    pub fn count(&mut self, coverage: &mut Coverage) -> u64 {
        self.age += 1;
        if self.has_gaps {
            let places = self.facts.iter().map(|facts| facts.nth);
            self.longest_channel = places.fold(self.longest_channel, u64::max);
            coverage.record(&self.scenario, &self.facts);
        }
        self.messages as u64
    }
}
