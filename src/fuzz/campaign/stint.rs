//! A stretch of a campaign that one job runs by itself. What it does follows from its number
//! and its inputs alone, so any job may take it.

use std::sync::Arc;

use p2pfuzz_schedule::{BackendError, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::fault::{Facts, Survey};
use rand::{Rng, RngCore, SeedableRng};

use super::cause::{Cause, Owner};
use crate::fuzz::generate::{Coverage, Features, Generator, Random, Setting, Space};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Item, Message, Renderer, Scenario};
use crate::fuzz::shrink::{Limits, Sighting};

/// Enough for one channel of a focused launch to pass 5,000 messages.
const STINT_SCHEDULES: u64 = 1024;
/// Few, since a real launch takes as long as a thousand schedules.
const COSTLY_SHORT_LAUNCHES: u64 = 3;
const SHORT_LAUNCH_SCHEDULES: u64 = 4;
/// On a real backend, large messages wait while the mean schedule has moved more than this. One
/// gigabyte can take as long as ten thousand small schedules.
const MEAN_BYTES: u64 = 128 << 10;
/// What a schedule may take meanwhile.
const MODEST_MEMORY: u64 = Message::memory_for(16 << 20);
/// So many refusals in a row aren't for a passing lack of memory.
const MOST_REFUSALS: u32 = 8;
/// The largest scenario whose memory is kept for the next launch.
const KEPT_MESSAGES: usize = 64;

/// What all stints of a campaign share.
#[derive(Debug)]
pub(super) struct Ground {
    pub seed: u64,
    pub space: Space,
    /// The user's schedule, if all are to be mutations of it.
    pub base: Option<Scenario>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Launches {
    Ordinary,
    /// One launch that wears one channel out.
    Focused,
    /// Many launches, so that communicators are cold.
    Short,
}

impl Launches {
    fn of(stint: u64, costly: bool) -> Self {
        match (costly, stint % 8) {
            (false, 1 | 3 | 5 | 7) | (true, 2 | 6) => Self::Focused,
            (false, 2 | 6) | (true, 4) => Self::Short,
            _ => Self::Ordinary,
        }
    }
}

#[derive(Debug)]
pub(super) struct Stint {
    pub number: u64,
    /// How many schedules come before it in the campaign.
    pub start: u64,
    /// The bytes of their messages.
    pub bytes_before: u64,
    pub schedules: u64,
    pub coverage: Coverage,
    pub causes: Arc<[Cause]>,
}

impl Stint {
    pub fn full_length(number: u64, costly: bool) -> u64 {
        match Launches::of(number, costly) {
            Launches::Short if costly => COSTLY_SHORT_LAUNCHES * SHORT_LAUNCH_SCHEDULES,
            _ => STINT_SCHEDULES,
        }
    }
}

#[derive(Debug)]
pub(super) struct Report {
    pub number: u64,
    pub schedules: u64,
    pub messages: u64,
    pub bytes: u64,
    pub coverage: Coverage,
    /// One entry for each failure that a known cause accounts for.
    pub duplicates: Vec<Owner>,
    /// The failure that none does, which ended the stint.
    pub sighting: Option<Sighting>,
}

/// One backend, and all that is reused from stint to stint.
pub(super) struct Job<'a, 'b> {
    ground: &'a Ground,
    runner: Runner<'b>,
    generator: Generator,
    renderer: Renderer,
    schedule: Schedule,
    /// The scenarios of the current launch, then spare ones.
    scenarios: Vec<Scenario>,
    /// How many the current launch has run.
    age: usize,
    /// Whether the facts of messages are wanted: for coverage, or to steer by.
    takes_stock: bool,
    /// Whether slow schedules have to wait.
    is_frugal: bool,
    survey: Survey,
    facts: Vec<Facts>,
    /// The features of the current launch's messages.
    launch_features: Features,
}

impl<'a, 'b> Job<'a, 'b> {
    pub fn new(ground: &'a Ground, runner: Runner<'b>) -> Self {
        Self {
            ground,
            runner,
            generator: Generator::new(ground.space.clone(), Random::seed_from_u64(ground.seed)),
            renderer: Renderer::default(),
            schedule: Schedule::default(),
            scenarios: Vec::new(),
            age: 0,
            takes_stock: true,
            is_frugal: false,
            survey: Survey::default(),
            facts: Vec::new(),
            launch_features: Features::empty(),
        }
    }

    /// `is_wanted` is asked between schedules.
    pub fn run(&mut self, stint: Stint, is_wanted: &dyn Fn() -> bool) -> Result<Report, Error> {
        let Stint { number, start, bytes_before, schedules, coverage, causes } = stint;
        let mut report = Report {
            number,
            schedules: 0,
            messages: 0,
            bytes: 0,
            coverage,
            duplicates: Vec::new(),
            sighting: None,
        };
        self.generator.random.set_stream(number);
        self.generator.random.set_word_pos(0);
        // Steering away from one defect may hide another behind it. Where failures are free,
        // some stints don't.
        let steers = self.ground.space.costly || number % 3 != 2;
        let mut avoided = if steers { &causes[..] } else { &[] };
        self.takes_stock = !causes.is_empty() || !report.coverage.is_complete();

        let (mut setting, mut life) = self.launch(number);
        let mut refusals = 0;
        while report.schedules < schedules && is_wanted() && !self.ground.limits.is_reached() {
            if self.age as u64 >= life {
                (setting, life) = self.launch(number);
            }
            let turn = start + report.schedules;
            self.ration_memory(turn, bytes_before.saturating_add(report.bytes));
            if !self.draw(&setting, turn, &report.coverage, avoided)? {
                // The launch is too old for anything that avoids them, or nothing ever does.
                if self.age > 0 {
                    life = 0;
                    continue;
                }
                avoided = &[];
                continue;
            }
            let outcome = match self.runner.run_prepared(&self.schedule) {
                Err(Error::Backend(BackendError::Interrupted)) => break,
                Err(Error::Backend(BackendError::Refused(_))) if refusals < MOST_REFUSALS => {
                    self.count_bytes(&mut report);
                    (refusals, life) = (refusals + 1, 0);
                    continue;
                }
                outcome => outcome?,
            };
            refusals = 0;
            self.count(&mut report);
            let Some(failure) = outcome else { continue };
            if let Some(cause) = causes.iter().find(|cause| cause.explains(&failure, &self.facts)) {
                report.duplicates.push(cause.owner);
                life = 0;
                continue;
            }
            let mut history = self.scenarios[..self.age].to_vec();
            let (scenario, schedule) = (history.pop(), self.schedule.clone());
            report.sighting = Some(Sighting { schedule, scenario, history, failure });
            break;
        }
        Ok(report)
    }

    /// Starts afresh. Gives the new launch's setting, and how many schedules it is to run.
    fn launch(&mut self, stint: u64) -> (Setting, u64) {
        let (space, random) = (&self.ground.space, &mut self.generator.random);
        self.runner.reseed(random.next_u64());
        self.survey.restart();
        // Otherwise each of the scenarios would in time hold on to the memory of a wide batch.
        let used = self.scenarios.iter_mut().take(self.age);
        used.filter(|it| it.messages.capacity() > KEPT_MESSAGES)
            .for_each(|it| *it = Scenario::default());
        (self.age, self.launch_features) = (0, Features::empty());
        let launches = Launches::of(stint, space.costly);
        let setting = match (&self.ground.base, launches) {
            (Some(base), _) => Setting { world: base.world.clone(), focus: None },
            (None, Launches::Focused) => {
                Setting::focused(space, self.ground.seed % 64 + stint / 2, random)
            }
            (None, _) => Setting::draw(space, random),
        };
        let life = match (launches, space.costly) {
            (Launches::Short, true) => SHORT_LAUNCH_SCHEDULES,
            (Launches::Short, false) => random.random_range(1..=2 * SHORT_LAUNCH_SCHEDULES),
            (Launches::Ordinary, false) => STINT_SCHEDULES / 16,
            _ => STINT_SCHEDULES,
        };
        (setting, life)
    }

    fn ration_memory(&mut self, turn: u64, bytes_moved: u64) {
        let Ground { space, base, .. } = self.ground;
        if space.costly && base.is_none() {
            // What fails at any size should be met at a small one, where a hang is soon told.
            self.is_frugal = turn < STINT_SCHEDULES || bytes_moved / MEAN_BYTES > turn;
            let most = if self.is_frugal { MODEST_MEMORY } else { u64::MAX };
            self.generator.limit_memory(space.max_memory.min(most));
        }
    }

    /// Prepares the next schedule, unless it finds none that keeps clear of the `avoided` causes.
    fn draw(
        &mut self,
        setting: &Setting,
        turn: u64,
        coverage: &Coverage,
        avoided: &[Cause],
    ) -> Result<bool, Error> {
        const ATTEMPTS: u32 = 16;
        if self.scenarios.len() == self.age {
            self.scenarios.push(Scenario::default());
        }
        for _ in 0..ATTEMPTS {
            let wanted =
                if self.takes_stock { self.draw_gap(setting, coverage) } else { Features::empty() };
            let scenario = &mut self.scenarios[self.age];
            match &self.ground.base {
                Some(base) => *scenario = self.generator.mutate(base),
                None => self.generator.generate(setting, turn, wanted, scenario),
            }
            self.prepare()?;
            if avoided.is_empty() || self.steer_clear(avoided)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn draw_gap(&mut self, setting: &Setting, coverage: &Coverage) -> Features {
        let random = &mut self.generator.random;
        let mut attainable = Features::all() - (Features::LONG_RUN - self.launch_features);
        attainable.set(Features::COLD, self.age < 2);
        attainable.set(Features::SUBGROUP, !setting.world.groups.is_empty());
        if self.ground.space.costly && (self.is_frugal || !random.random_ratio(1, 64)) {
            attainable -= Features::SLOW;
        }
        coverage.draw_gap(attainable, random)
    }

    fn prepare(&mut self) -> Result<(), Error> {
        self.renderer.render(&self.scenarios[self.age], &mut self.schedule);
        self.runner.prepare(&self.schedule)?;
        self.facts.clear();
        if self.takes_stock {
            self.facts.extend(self.survey.messages(&self.runner.plan, &self.runner.matching));
        }
        Ok(())
    }

    /// Removes the messages that would trip a cause. Says whether a sound schedule is left; if
    /// not, the survey has not counted it.
    fn steer_clear(&mut self, avoided: &[Cause]) -> Result<bool, Error> {
        const ROUNDS: u32 = 3;
        let trips = |facts: &&Facts| avoided.iter().any(|cause| cause.conditions.hold(facts));
        for round in 0..=ROUNDS {
            if !self.facts.iter().any(|facts| trips(&facts)) {
                let Runner { plan, matching, .. } = &self.runner;
                let is_ok = || {
                    Checker::new(plan, self.ground.space.profile, matching).verdict() == Verdict::Ok
                };
                if round == 0 || (!self.facts.is_empty() && is_ok()) {
                    return Ok(true);
                }
                break;
            }
            let scenario = &mut self.scenarios[self.age];
            let (message_of, mut stays) =
                (scenario.messages_by_op(), vec![true; scenario.messages.len()]);
            for facts in self.facts.iter().filter(trips) {
                stays[message_of[facts.send.index()] as usize] = false;
            }
            scenario.retain_messages(|id| stays[id as usize]);
            scenario.normalize();
            self.survey.take_back();
            self.prepare()?;
        }
        self.survey.take_back();
        Ok(false)
    }

    fn count_bytes(&self, report: &mut Report) {
        if self.ground.space.costly {
            report.bytes = report.bytes.saturating_add(self.scenarios[self.age].bytes());
        }
    }

    fn count(&mut self, report: &mut Report) {
        self.count_bytes(report);
        let scenario = &self.scenarios[self.age];
        let late_ranks = if self.takes_stock { late_ranks(scenario) } else { 0 };
        for facts in &self.facts {
            let features = Features::of(facts, late_ranks);
            self.launch_features |= features;
            report.coverage.record(features);
        }
        self.age += 1;
        report.schedules += 1;
        report.messages += scenario.messages.len() as u64;
    }
}

/// Bit `r % 64` says whether rank `r` sleeps.
fn late_ranks(scenario: &Scenario) -> u64 {
    let is_late = |program: &[Item]| program.iter().any(|item| matches!(item, Item::Sleep(_)));
    let programs = scenario.programs.iter().enumerate();
    programs.fold(0, |bits, (rank, program)| bits | u64::from(is_late(program)) << (rank % 64))
}
