//! A job's source of schedules. It draws each toward gaps in the coverage and away from known
//! defects, and remembers what the current launch has run.

use p2pfuzz_schedule::{Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::fault::{Facts, Survey};
use rand::{Rng, SeedableRng};

use super::config::Config;
use super::shard::{Kind, Shard};
use crate::fuzz::generate::{Coverage, Features, Generator, Load, Random, Topology};
use crate::fuzz::property::describe;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Renderer, Scenario};
use crate::fuzz::steer::{self, Avoided};

/// How many schedules are drawn in search of one that avoids the known defects.
const ATTEMPTS: u32 = 16;
/// A launch's history is kept for this many schedules.
const MOST_HISTORY: usize = 1024;
/// The largest scenario whose memory is kept for the next launch.
const KEPT_MESSAGES: usize = 64;
/// Where bytes take time, one gap in this many may be in a slow feature.
const SLOW_GAP_ONE_IN: u32 = 64;

pub(super) struct Source<'a> {
    config: &'a Config,
    generator: Generator,
    renderer: Renderer,
    /// The schedule that was drawn last, and how many messages it has.
    pub schedule: Schedule,
    messages: usize,
    /// Their facts in this launch. Most schedules need none, and get none before [`Source::survey`].
    pub facts: Vec<Facts>,
    /// The scenarios of the current launch, then spare ones.
    scenarios: Vec<Scenario>,
    /// Where in `scenarios` the last one was drawn.
    current: usize,
    /// How many schedules the current launch has run.
    age: usize,
    survey: Survey,
    /// The most messages that a channel of the launch has had, and the bytes of all its messages.
    longest_channel: u64,
    launch_bytes: u64,
    /// Whether the coverage has gaps left. Without any, no features are worked out.
    has_gaps: bool,
}

impl<'a> Source<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            generator: Generator::new(config.space.clone(), Random::seed_from_u64(config.seed)),
            renderer: Renderer::default(),
            schedule: Schedule::default(),
            messages: 0,
            facts: Vec::new(),
            scenarios: vec![Scenario::default()],
            current: 0,
            age: 0,
            survey: Survey::default(),
            longest_channel: 0,
            launch_bytes: 0,
            has_gaps: true,
        }
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.generator.random
    }

    pub fn age(&self) -> usize {
        self.age
    }

    pub fn scenario(&self) -> &Scenario {
        &self.scenarios[self.current]
    }

    /// What the launch ran before the last scenario, if all of that was kept, and that scenario.
    pub fn history(&self) -> (Vec<Scenario>, Scenario) {
        let kept = if self.age <= MOST_HISTORY { self.current } else { 0 };
        (self.scenarios[..kept].to_vec(), self.scenario().edited(|_| {}))
    }

    pub fn begin_shard(&mut self, shard: &Shard) {
        self.generator.random.set_stream(shard.number);
        self.generator.random.set_word_pos(0);
        self.generator.limit_memory(shard.max_memory);
        self.has_gaps = !shard.coverage.is_complete();
    }

    pub fn begin_launch(&mut self) {
        self.survey.restart();
        // Otherwise each of the scenarios would in time hold on to the memory of a wide batch.
        for scenario in &mut self.scenarios[..=self.current] {
            if scenario.messages.capacity() > KEPT_MESSAGES {
                *scenario = Scenario::default();
            }
        }
        self.current = 0;
        self.age = 0;
        self.longest_channel = 0;
        self.launch_bytes = 0;
    }

    /// Prepares the next schedule on `runner`, unless it finds none that keeps clear of `avoided`.
    pub fn draw(
        &mut self,
        runner: &mut Runner,
        kind: Kind,
        topology: &Topology,
        turn: u64,
        coverage: &Coverage,
        avoided: &[Avoided],
    ) -> Result<bool, Error> {
        self.current = self.age.min(MOST_HISTORY);
        if self.scenarios.len() == self.current {
            self.scenarios.push(Scenario::default());
        }
        for _ in 0..ATTEMPTS {
            let wanted = self.draw_gap(topology, coverage);
            let Self { generator, scenarios, config, .. } = self;
            let scenario = &mut scenarios[self.current];
            match (&config.base, kind) {
                (Some(base), _) => *scenario = generator.mutate(base),
                (None, Kind::Load) if turn % 4 == 3 => {
                    generator.generate_load(topology, Load::Allocations, scenario);
                }
                (None, Kind::Load) => {
                    generator.generate_load(topology, Load::LargeMessages, scenario)
                }
                (None, Kind::Huge(earlier)) => {
                    generator.generate_load(topology, Load::Huge(earlier), scenario)
                }
                (None, _) => generator.generate(topology, turn, wanted, scenario),
            }
            self.prepare(runner, self.has_gaps || !avoided.is_empty())?;
            if self.steer(runner, avoided)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn draw_gap(&mut self, topology: &Topology, coverage: &Coverage) -> Features {
        if !self.has_gaps {
            return Features::NONE;
        }
        let space = &self.config.space;
        let longest_channel = self.longest_channel;
        coverage.draw_gap(&mut self.generator.random, |random| {
            let slow_too = !space.costly || random.random_ratio(1, SLOW_GAP_ONE_IN);
            Features::attainable(
                longest_channel,
                !topology.world.groups.is_empty(),
                slow_too,
                space,
            )
        })
    }

    fn prepare(&mut self, runner: &mut Runner, needs_facts: bool) -> Result<(), Error> {
        self.renderer.render(&self.scenarios[self.current], &mut self.schedule);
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
            let scenario = &mut self.scenarios[self.current];
            if round > 0 || !steer::work_around(avoided, scenario, &self.facts) {
                steer::remove_tripping(avoided, scenario, &self.facts);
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

    /// Notes that the last schedule, whose plan is `plan`, was run. Gives its number of messages.
    pub fn count(&mut self, plan: &Plan, coverage: &mut Coverage) -> u64 {
        self.age += 1;
        if self.has_gaps {
            let scenario = &self.scenarios[self.current];
            self.launch_bytes = self.launch_bytes.saturating_add(scenario.bytes());
            for message in describe(scenario, &self.facts) {
                self.longest_channel = self.longest_channel.max(message.facts.nth);
                coverage.record(Features::of(&message));
            }
            Features::of_load(plan, self.launch_bytes).for_each(|load| coverage.record(load));
        }
        self.messages as u64
    }
}
