//! What stays the same for a whole campaign.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::{Invalid, Plan, Schedule, Setting, Switch, World};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::Conditions;
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::Campaign;
use crate::fuzz::bounds::Bounds;
use crate::fuzz::finding::Target;
use crate::fuzz::generate::{CallKind, Random, Space};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::Limits;
use crate::fuzz::soundness::{Soundness, require_ok};
use crate::fuzz::steer::Avoided;
use crate::words;

/// How many settings one launch gets. More would find a defect sooner, and take longer to tell apart.
const SETTINGS_PER_LAUNCH: usize = 3;
/// It turns a number of schedules into a budget of time.
const TIME_PER_SCHEDULE: Duration = Duration::from_millis(3);

#[derive(Debug)]
pub(super) struct Config {
    pub seed: u64,
    pub space: Space,
    pub call_kinds: Vec<CallKind>,
    pub target: Target,
    /// The user's schedule, if all are to be mutations of it.
    pub base: Option<Scenario>,
    /// Its deadline is set by [`Config::start_clock`].
    pub limits: Limits,
    pub time: Option<Duration>,
    /// The most schedules to run.
    pub runs: u64,
    /// Messages that the user's settings rule out, and why.
    pub exclusions: Vec<Avoided>,
    pub exclusion_notes: Vec<String>,
    /// The settings to vary, in a random order.
    settings: Vec<Setting>,
}

impl Config {
    pub fn new(campaign: &Campaign, runner: &Runner) -> Result<Self, Error> {
        let (profile, capabilities) = (runner.profile(), runner.capabilities());
        let (time, runs) = campaign.length();
        let time_for_runs = runs.map(|runs| TIME_PER_SCHEDULE.mul_f64(runs as f64));
        let mut space = Space::of(capabilities)?;
        space.max_ranks = campaign.max_ranks.min(capabilities.max_ranks.unwrap_or(u32::MAX));
        space.max_memory = campaign.max_memory;
        space.budget = time.into_iter().chain(time_for_runs).min().unwrap_or(space.budget);
        space.unpromised = campaign.unpromised;
        if let Some(obstacle) = space.obstacle() {
            return Err(Invalid::new(obstacle).into());
        }
        for schedule in campaign.first.iter().chain(&campaign.from) {
            require_ok(schedule, profile)?;
        }
        let base = campaign.from.as_ref().map(|it| to_mutate(it, profile)).transpose()?;

        let mut exclusions = Vec::new();
        let mut exclusion_notes = Vec::new();
        for exclusion in &capabilities.exclusions {
            exclusions.push(Avoided::exclusion(&exclusion.conditions.parse::<Conditions>()?));
        }
        for alike in capabilities.exclusions.chunk_by(|one, next| one.reason == next.reason) {
            let conditions = words::or(alike.iter().map(|it| format!("`{}`", it.conditions)));
            exclusion_notes
                .push(format!("left out messages with {conditions}: {}", alike[0].reason));
        }
        let mut settings = capabilities.settings.clone();
        settings.retain(|setting| campaign.vary_settings && !setting.values.is_empty());
        settings.shuffle(&mut Random::seed_from_u64(campaign.seed));
        if campaign.vary_settings && settings.is_empty() {
            return Err(
                Invalid::new(format!("{} has no settings to vary", capabilities.name)).into()
            );
        }

        Ok(Self {
            seed: campaign.seed,
            target: campaign.target.clone().unwrap_or_else(|| Target {
                name: capabilities.name.clone(),
                arguments: Vec::new(),
                simulated: capabilities.simulated,
            }),
            limits: Limits {
                bounds: Bounds::new(space.budget.max(Bounds::USUAL_BUDGET), space.max_memory),
                interrupt: campaign.interrupt.clone(),
                max_ranks: space.max_ranks,
                max_memory: space.max_memory.max(base.as_ref().map_or(0, Scenario::memory)),
                ..Limits::default()
            },
            call_kinds: space.call_kinds(),
            space,
            base,
            time,
            runs: runs.unwrap_or(u64::MAX),
            exclusions,
            exclusion_notes,
            settings,
        })
    }

    /// Starting up has taken `spent`. It counts toward the time, but leaves the search half.
    pub fn start_clock(&mut self, spent: Duration) {
        let left = self.time.map(|time| time.saturating_sub(spent).max(time / 2));
        self.limits.deadline = left.and_then(|left| Instant::now().checked_add(left));
    }

    /// The time that the campaign is taken to have, for what is no part of the search itself.
    pub fn budget(&self) -> Duration {
        self.space.budget.max(Bounds::USUAL_BUDGET)
    }

    /// The world of the canary and of the first shard. Most failures shrink to it.
    pub fn first_world(&self) -> World {
        World { ranks: self.space.max_ranks.min(2), groups: Vec::new() }
    }

    pub fn varies_settings(&self) -> bool {
        !self.settings.is_empty()
    }

    /// The variables for shard number `shard`. Shards take the settings in turn, so that each comes
    /// soon. The first shard gets none.
    pub fn draw_settings(&self, shard: u64, random: &mut Random) -> Switch {
        let Some(turn) = shard.checked_sub(1).filter(|_| self.varies_settings()) else {
            return Switch::default();
        };
        let count = SETTINGS_PER_LAUNCH.min(self.settings.len());
        let (round, first) = {
            let taken = turn as usize * count;
            (taken / self.settings.len(), taken % self.settings.len())
        };
        // Each round starts one later, which gives a setting other company and another kind of shard.
        let chosen = self.settings.iter().cycle().skip(first + round % self.settings.len());
        let with_value = |it: &Setting| Some((it.name.clone(), it.values.choose(random)?.clone()));
        Switch(chosen.take(count).filter_map(with_value).collect())
    }
}

/// The scenario nearest to `schedule` that is `ok` too.
fn to_mutate(schedule: &Schedule, profile: &Profile) -> Result<Scenario, Invalid> {
    let lifted = Scenario::lift(&Plan::lower(schedule)?, profile);
    // A scenario can't have a collective between messages that cross.
    let in_one_order = lifted
        .edited(|it| it.ends_mut().for_each(|end| (end.priority, end.closes_batch) = (0, false)));
    let is_ok = |it: &Scenario| !it.lines.is_empty() && it.soundness(profile) > Soundness::Faulty;
    let base = [lifted, in_one_order].into_iter().find(is_ok);
    base.ok_or_else(|| {
        Invalid::new("the schedule has no messages or collectives that can be mutated")
    })
}
