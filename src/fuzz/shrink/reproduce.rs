//! From a failure that was seen once to a case that fails when asked.

use p2pfuzz_schedule::{Patience, Schedule, Switch};
use p2pfuzz_sim::fault::{Facts, Survey};

use super::Limits;
use super::guesses::Guesses;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::{Answer, MOST_RUNS, Oracle, SAMPLE_TIME};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::{Line, Scenario};
use crate::fuzz::steer::Avoided;

/// A schedule that has failed once is repeated this many times as long as any other.
const PERSISTENCE: u32 = 5;

/// A failure as it was first seen.
#[derive(Debug)]
pub(crate) struct FirstFailure {
    pub case: Case,
    /// The facts of its messages in that launch, where earlier schedules count toward `nth`.
    pub facts: Vec<Facts>,
    /// What its launch had run before it.
    pub history: Scenario,
    /// The variables that the campaign had set.
    pub settings: Switch,
    /// The deadline that its run had.
    pub patience: Patience,
}

impl FirstFailure {
    /// The failure of a schedule that was the first of its launch.
    pub fn alone(case: Case) -> Self {
        let (facts, settings) = (case.candidate.facts.clone(), Switch::default());
        Self { case, facts, history: Scenario::default(), settings, patience: Patience::Long }
    }

    /// Whether a message that may be at fault is one of the `avoided`.
    pub fn is_caught_by(&self, avoided: &Avoided) -> bool {
        let Case { candidate, failure } = &self.case;
        self.facts.iter().any(|facts| avoided.holds(facts) && candidate.implicates(failure, facts))
    }

    pub fn missed_only_short_deadline(&self) -> bool {
        self.patience == Patience::Normal && self.case.failure.symptom == Symptom::Hang
    }

    /// What its schedule takes, on all ranks together.
    pub fn memory(&self) -> u64 {
        self.case.candidate.scenario.as_ref().map_or(u64::MAX, Scenario::memory)
    }

    /// Repeats `schedule` on one launch for a few seconds at most, until it fails.
    pub fn provoke(
        runner: &mut Runner,
        schedule: &Schedule,
        limits: &Limits,
    ) -> Result<Option<Self>, Error> {
        const LEAST_RUNS: u32 = 3;
        let (started, mut survey) = (runner.now(), Survey::default());
        runner.restart();
        runner.prepare(schedule)?;
        for run in 0..MOST_RUNS {
            let is_late = run >= LEAST_RUNS && runner.now() - started > PERSISTENCE * SAMPLE_TIME;
            if (run > 0 && limits.is_reached()) || is_late {
                break;
            }
            let Some(failure) = runner.run_with_retries(schedule)? else {
                survey.skip(&runner.plan, &runner.matching);
                continue;
            };
            let candidate = Candidate::of_schedule(schedule.clone(), runner.profile())?;
            return Ok(Some(Self {
                facts: survey.messages(&runner.plan, &runner.matching).to_vec(),
                history: Scenario::lift(&candidate.plan, runner.profile()).repeated(run),
                ..Self::alone(Case { candidate, failure })
            }));
        }
        Ok(None)
    }

    /// A case that has failed again. The oracle is left with fresh ranks if it takes those.
    pub(super) fn reproduce(&self, oracle: &mut Oracle) -> Option<Case> {
        let Case { candidate, failure } = &self.case;
        let scenario = candidate.to_scenario(oracle.profile());
        let guesses =
            Guesses::new(&scenario, &self.facts, failure, oracle.runner.capabilities().queued);
        // A known defect may have been found since, whose workaround the schedule then needs.
        let unchanged = oracle.admit_schedule(&candidate.schedule).map(|_| candidate.clone());
        let own = unchanged.or_else(|| oracle.admit(scenario.clone()));

        let was_fresh = oracle.needs_fresh_ranks;
        if !was_fresh
            && let Some(case) =
                oracle.first_failing(&guesses.small).or_else(|| persist(oracle, own.clone()?, 1))
        {
            return Some(case);
        }
        let after_history = self.after_history(&scenario, oracle.limits.max_memory);
        let on_fresh_ranks = |oracle: &mut Oracle, rate, scenarios: &[Scenario]| {
            (oracle.needs_fresh_ranks, oracle.rate) = (true, rate);
            let alone = own.clone().and_then(|own| oracle.case_of(own));
            // That may have been a race's luck, and a launch for every run is dear.
            oracle.needs_fresh_ranks = was_fresh || alone.is_none();
            alone.or_else(|| oracle.first_failing(scenarios))
        };
        let on_used_ranks = |oracle: &mut Oracle| {
            oracle.needs_fresh_ranks = was_fresh;
            persist(oracle, own.clone().filter(|_| !was_fresh)?, PERSISTENCE)
        };
        // A failure that is both rare and in need of fresh ranks takes a launch for every repeat.
        const RARE: f64 = 0.2;
        let longest = guesses.counted.iter().max_by_key(|it| it.ops());
        let likeliest = guesses.counted.iter().take(2).chain(longest).chain(&after_history);
        let likeliest = Vec::from_iter(likeliest.cloned());
        on_fresh_ranks(oracle, 1.0, &likeliest)
            .or_else(|| on_used_ranks(oracle))
            .or_else(|| on_fresh_ranks(oracle, 1.0, &guesses.counted))
            .or_else(|| {
                on_fresh_ranks(oracle, RARE, &[after_history.as_slice(), &guesses.counted].concat())
            })
    }

    /// Scenarios that run some history and then `last`: the latest lines, the messages of the rank
    /// that failed, and all. Some are also given in reused memory.
    fn after_history(&self, last: &Scenario, max_memory: u64) -> Vec<Scenario> {
        const LATEST_LINES: usize = 32;
        let (rank, lines) = (self.case.failure.rank, &self.history.lines);
        if lines.is_empty() {
            return Vec::new();
        }
        let whole = Scenario { lines: lines.clone(), ..last.clone() };
        let latest =
            whole.edited(|it| drop(it.lines.drain(..lines.len().saturating_sub(LATEST_LINES))));
        let own =
            whole.edited(|it| it.remove_messages(|it| it.source != rank && it.destination != rank));
        let room = max_memory.saturating_sub(last.memory());
        let [latest, own, whole] = [latest, own, whole].map(|mut earlier| {
            // One schedule holds the memory of all, so the largest messages may have to be cut.
            let mut largest = earlier.lines.iter().map(Line::bytes).max().unwrap_or(0);
            while largest > 1 && earlier.memory() > room {
                largest /= 2;
                earlier.lines.iter_mut().for_each(|line| line.resize(line.bytes().min(largest)));
            }
            earlier.edited(|it| it.append(last))
        });
        vec![latest.clone(), latest.reusing_memory(), own, whole.clone(), whole.reusing_memory()]
    }
}

/// Repeats `candidate` until it fails, and takes the rate from how long that took.
fn persist(oracle: &mut Oracle, candidate: Candidate, persistence: u32) -> Option<Case> {
    let answer = oracle.ask_within(&candidate, MOST_RUNS, persistence * SAMPLE_TIME);
    let Answer::Fails(failure) = answer else { return None };
    let runs = oracle.runs_of(&candidate);
    oracle.rate = if runs > 1 { 1.0 / f64::from(runs + 1) } else { 1.0 };
    Some(Case { candidate, failure })
}
