//! From a failure that was seen once to a schedule that fails on a fresh launch.

use p2pfuzz_schedule::{Plan, Schedule};

use super::Limits;
use super::lab::{Answer, Lab};
use crate::check::reduce::reduce;
use crate::fuzz::compare::Failure;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Message, Scenario};
use crate::fuzz::soundness::Soundness;

/// Enough runs to see a failure that comes once in 300.
const PERSISTENT_RUNS: u32 = 2000;
/// These are made even where they take longer than a schedule is otherwise given.
const LEAST_RUNS: u32 = 12;
/// For a schedule with its whole history, a run of which takes a thousand times as long.
const RUNS_WITH_HISTORY: u32 = 300;

/// A failure as it was first seen.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub schedule: Schedule,
    /// What the schedule was rendered from, if it was.
    pub scenario: Option<Scenario>,
    /// What its launch had run before it.
    pub history: Vec<Scenario>,
    pub failure: Failure,
}

/// A schedule, and how it failed.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub schedule: Schedule,
    pub scenario: Option<Scenario>,
    pub failure: Failure,
}

impl Sighting {
    /// Repeats `schedule` for a few seconds at most, until it fails.
    pub fn provoke(
        runner: &mut Runner,
        schedule: &Schedule,
        limits: &Limits,
    ) -> Result<Option<Self>, Error> {
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
        let started = std::time::Instant::now();
        runner.restart();
        runner.prepare(schedule)?;
        for run in 0..PERSISTENT_RUNS {
            if (run > 0 && limits.is_reached()) || (run >= 3 && started.elapsed() > PATIENCE) {
                break;
            }
            if runner.capabilities().simulated {
                runner.restart();
            }
            if let Some(failure) = runner.run_prepared(schedule)? {
                let schedule = schedule.clone();
                return Ok(Some(Self { schedule, scenario: None, history: Vec::new(), failure }));
            }
        }
        Ok(None)
    }

    /// The case to start shrinking from, and whether it has failed again. Tells the lab what that
    /// showed about the rate and about the ranks' age.
    pub(super) fn reproduce(self, lab: &mut Lab) -> (Case, bool) {
        let Self { schedule, scenario, history, failure } = self;
        let scenario = scenario.map(|scenario| scenario.edited(|_| {}));
        let schedule = scenario.as_ref().map_or(schedule, Scenario::to_schedule);
        let alone = Case { schedule, scenario, failure };
        let with_history = (!history.is_empty()).then(|| alone.after(history, lab)).flatten();

        // On the simulator a long history costs less than many repeats; on hardware, far more.
        let early_history_runs = u32::from(lab.is_simulated());
        for (needs_history, runs) in [
            (false, 1),
            (true, early_history_runs),
            (false, PERSISTENT_RUNS),
            (true, RUNS_WITH_HISTORY),
        ] {
            let Some(case) = (if needs_history { with_history.as_ref() } else { Some(&alone) })
            else {
                continue;
            };
            (lab.needs_fresh_ranks, lab.needs_fresh_repeats) = (true, needs_history);
            let (runs_before, least) = (lab.runs, if needs_history { 1 } else { LEAST_RUNS });
            let Answer::Fails(failure) = lab.ask(&case.schedule, runs, least) else { continue };
            if runs > 1 {
                lab.rate = 1.0 / (lab.runs - runs_before + 1) as f64;
            }
            // It has now failed on both old and young ranks, unless it needs them old.
            lab.needs_fresh_ranks = needs_history || with_history.is_none();
            return (Case { failure, ..case.clone() }, true);
        }
        (alone, false)
    }
}

impl Case {
    /// One schedule that runs `history` and then this case.
    fn after(&self, history: Vec<Scenario>, lab: &mut Lab) -> Option<Self> {
        let last = self.scenario.clone().or_else(|| lift(&self.schedule, lab))?;
        let earlier_messages =
            history.iter().map(|scenario| scenario.messages.len() as u64).sum::<u64>();
        let room = lab.limits.max_memory.saturating_sub(last.memory()) / earlier_messages.max(1);
        let mut whole = Scenario::new(last.world.clone());
        history.iter().for_each(|earlier| whole.append(earlier));
        if whole.memory().saturating_add(last.memory()) > lab.limits.max_memory {
            for message in &mut whole.messages {
                let fitting = Message::largest_in(room) / message.dtype.size();
                message.elements = message.elements.min(fitting.max(1));
            }
        }
        whole.append(&last);
        whole.normalize();
        let soundness = whole.soundness(lab.profile()).max(Soundness::Unpromised);
        lab.least_soundness = lab.least_soundness.min(soundness);
        let (scenario, schedule) = lab.admit(whole)?;
        Some(Self { schedule, scenario: Some(scenario), failure: self.failure.clone() })
    }

    /// Finds a scenario that fails as the schedule does. Where the failure hangs on something
    /// that a scenario can't say, gives the schedule cut down statement by statement.
    pub fn into_scenario(self, lab: &mut Lab) -> Self {
        if self.scenario.is_some() {
            return self;
        }
        if let Some(lifted) = self.lifted(lab) {
            return lifted;
        }
        let mut failure = self.failure;
        let schedule = reduce(&self.schedule, &mut |candidate| {
            let counts = !lab.is_halted()
                && Soundness::of(candidate, lab.profile()) >= lab.least_soundness
                && !lab.trips_known_cause(candidate);
            counts && lab.fails(candidate).map(|again| failure = again).is_some()
        });
        let reduced = Self { schedule, scenario: None, failure };
        reduced.lifted(lab).unwrap_or(reduced)
    }

    fn lifted(&self, lab: &mut Lab) -> Option<Self> {
        let (scenario, schedule) = lab.admit(lift(&self.schedule, lab)?)?;
        let failure = lab.fails(&schedule)?;
        Some(Self { schedule, scenario: Some(scenario), failure })
    }
}

fn lift(schedule: &Schedule, lab: &Lab) -> Option<Scenario> {
    Plan::lower(schedule).ok().map(|plan| Scenario::lift(&plan, lab.profile()))
}
