//! From a failure to its minimal case: reproduce, shrink, confirm.
//!
//! A launch takes as long as a thousand runs, so the first attempt keeps its ranks from one
//! candidate to the next. If its result turns out to depend on that, a second one launches anew for
//! every run.

use std::time::Duration;

use p2pfuzz_schedule::{Patience, Schedule};

use super::confirm::{Confirmation, confirm};
use super::shrinker::Shrinker;
use super::{Complexity, FirstFailure, Limits, Shrunk};
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::Tally;
use crate::fuzz::scenario::Scenario;

/// How long past the deadline the best case may still be confirmed.
const CONFIRMING_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Minimal {
    pub shrunk: Shrunk,
    /// What `shrunk.minimal` is the text of.
    pub case: Case,
    /// Whether the case fails otherwise on fresh ranks than on used ones.
    differs_on_fresh_ranks: bool,
    /// If it fails only after it has been run a few times: all those runs in one scenario.
    repeated: Option<Scenario>,
}

impl Minimal {
    pub fn of(oracle: &mut Oracle, first: &FirstFailure) -> Self {
        let original = &first.case.candidate;
        oracle.least_soundness = oracle.least_soundness.min(original.soundness);
        oracle.limits.max_ranks = oracle.limits.max_ranks.max(original.plan.world.ranks);
        let longest = oracle
            .limits
            .bounds
            .messages
            .max(original.plan.posts.len().max(original.facts.len()) as u64);
        oracle.limits.max_ops = oracle.limits.max_ops.max(3 * longest);
        let mut best = attempt(oracle, first, None);
        if let Some(misled) = best.as_ref().filter(|it| it.differs_on_fresh_ranks)
            && !oracle.needs_fresh_ranks
            && !oracle.is_halted()
        {
            best = misled.on_fresh_ranks(oracle, |oracle| misled.retry(oracle, first)).or(best);
        }
        let runs = best.as_ref().map_or(oracle.runs as u32, |it| it.shrunk.confirmation.runs);
        // A case that there was no time to confirm is still better than the one that was seen first.
        best.filter(|it| it.is_confirmed() || oracle.limits.is_reached()).unwrap_or_else(|| {
            let mut unconfirmed = Self::new(oracle, &original.schedule, first.case.clone());
            unconfirmed.shrunk.confirmation.runs = runs;
            unconfirmed
        })
    }

    pub fn is_confirmed(&self) -> bool {
        self.shrunk.confirmation.failures > 0
    }

    /// Goes on with a launch for every run, for at most `time`. On used ranks, a simpler case may
    /// have passed only for what earlier ones had left behind.
    pub fn refined(&self, oracle: &mut Oracle, time: Duration) -> Option<Self> {
        let own = self.case.candidate.scenario.as_ref().filter(|it| it.ops() > 1)?;
        self.shrunk.confirmation.is_steady().then_some(())?;
        self.on_fresh_ranks(oracle, |oracle| {
            oracle.limits.max_elapsed = Some(oracle.elapsed() + time);
            let Shrinker { best, is_minimal, .. } = Shrinker::run(oracle, self.case.clone());
            oracle.limits.max_elapsed = None;
            let is_simpler =
                Complexity::of(best.candidate.scenario.as_ref()?) < Complexity::of(own);
            let mut simpler = is_simpler.then(|| Self::new(oracle, &self.shrunk.original, best))?;
            simpler.shrunk.is_minimal = is_minimal;
            Some(simpler.confirmed(oracle)).filter(Self::is_confirmed)
        })
    }

    fn new(oracle: &Oracle, original: &Schedule, case: Case) -> Self {
        let shrunk = Shrunk {
            minimal: case.candidate.schedule.clone(),
            failure: case.failure.clone(),
            original: original.clone(),
            shrink_runs: oracle.runs,
            confirmation: Tally::default(),
            is_minimal: !oracle.is_halted(),
        };
        Self { shrunk, case, differs_on_fresh_ranks: false, repeated: None }
    }

    /// Lets `improve` use fresh ranks. If that gives nothing, the oracle is about `self` again.
    fn on_fresh_ranks(
        &self,
        oracle: &mut Oracle,
        improve: impl FnOnce(&mut Oracle) -> Option<Self>,
    ) -> Option<Self> {
        let Oracle { rate, has_varied, proof_launches, needs_fresh_ranks, .. } = *oracle;
        let settings = oracle.runner.switch().clone();
        oracle.needs_fresh_ranks = true;
        let better = improve(oracle);
        if better.is_none() {
            oracle.turn_to(&self.case.failure);
            oracle.runner.set_switch(&settings);
            (oracle.rate, oracle.has_varied) = (rate, has_varied);
            (oracle.proof_launches, oracle.needs_fresh_ranks) = (proof_launches, needs_fresh_ranks);
        }
        better
    }

    /// The second attempt, if that does better than this one.
    fn retry(&self, oracle: &mut Oracle, first: &FirstFailure) -> Option<Self> {
        oracle.rate = 1.0;
        // What hangs by the short deadline, and never by the long one, is a slow machine.
        if !self.is_confirmed() && oracle.case_of(self.case.candidate.clone()).is_some() {
            oracle.runner.patience = Patience::Long;
        }
        oracle.turn_to(&first.case.failure);
        oracle.runner.set_switch(&first.settings);
        let own = self.case.candidate.scenario.clone().filter(|_| self.is_confirmed());
        let is_of_use = self.is_confirmed() && self.repeated.is_none();
        let second = attempt(oracle, first, self.repeated.clone().or(own));
        second.filter(|it| it.is_confirmed() && (it.shrunk.is_minimal || !is_of_use))
    }

    fn confirmed(mut self, oracle: &mut Oracle) -> Self {
        let limits = oracle.limits.clone();
        let deadline = limits.deadline.and_then(|end| end.checked_add(CONFIRMING_TIME));
        oracle.limits =
            Limits { deadline, time_to_reproduce: None, max_run_time: None, ..limits.clone() };
        let Confirmation { mut tally, earlier_runs, has_failed_first, fails_only_early } =
            confirm(oracle, &self.case);
        let is_in_doubt = tally.failures > 0 && !has_failed_first && earlier_runs.is_none();
        if let Some(twice) = is_in_doubt.then(|| with_earlier_copy(oracle, &self.case)).flatten() {
            tally = confirm(oracle, &twice).tally;
            (self.shrunk.minimal, self.case) = (twice.candidate.schedule.clone(), twice);
        }
        oracle.limits = limits;
        self.case.failure = tally.first_failure.clone().unwrap_or(self.case.failure);
        self.differs_on_fresh_ranks |=
            tally.failures == 0 || earlier_runs.is_some() || fails_only_early;
        (self.shrunk.failure, self.shrunk.confirmation) = (self.case.failure.clone(), tally);
        let repeated = earlier_runs.zip(self.case.candidate.scenario.as_ref());
        Self { repeated: repeated.map(|(runs, scenario)| scenario.repeated(runs + 1)), ..self }
    }
}

/// It starts from `hint` if that fails.
fn attempt(oracle: &mut Oracle, first: &FirstFailure, hint: Option<Scenario>) -> Option<Minimal> {
    let is_first_attempt = !oracle.needs_fresh_ranks;
    let hints: Vec<_> = hint.into_iter().flat_map(|it| [it.clone(), it.reusing_memory()]).collect();
    let hinted = oracle.first_failing(&hints);
    let start = hinted.or_else(|| first.reproduce(oracle)).or_else(|| {
        oracle.needs_fresh_ranks = false;
        // There was no time to see it again, but there is always time to confirm it.
        let is_cut_short = is_first_attempt && oracle.is_halted();
        (is_cut_short && oracle.counts(&first.case.candidate)).then(|| first.case.clone())
    })?;
    if oracle.needs_fresh_ranks {
        // Until it has come back twice, it isn't worth the many launches that a descent takes.
        oracle.sample(&start.candidate);
    }
    let Shrinker { best, has_passed_on_used_ranks, is_minimal, .. } =
        Shrinker::run(oracle, start.clone());
    let needs_history = best.candidate.facts.len() > first.case.candidate.facts.len();
    let original = if needs_history { &start } else { &first.case };
    let mut minimal = Minimal::new(oracle, &original.candidate.schedule, best);
    minimal.shrunk.is_minimal = is_minimal;
    Some(Minimal { differs_on_fresh_ranks: has_passed_on_used_ranks, ..minimal }.confirmed(oracle))
}

/// A few launches can't tell whether a rare failure needs an earlier run. But a lone message that,
/// when sent twice, gets the data of its copy has needed the one before it.
fn with_earlier_copy(oracle: &mut Oracle, case: &Case) -> Option<Case> {
    const SAMPLES: u32 = 8;
    let is_lone = |it: &&Scenario| it.ops() == 1 && it.messages().any(|it| !it.ends[0].overwrite);
    let lone = case.candidate.scenario.as_ref().filter(is_lone)?;
    let candidate = oracle.admit(lone.edited(|it| it.lines[0].count = 2))?;
    let mut failures = (0..SAMPLES).filter_map(|_| oracle.sample(&candidate).first_failure);
    let failure = failures.find(|it| it.symptom == Symptom::WrongMessage)?;
    Some(Case { candidate, failure })
}
