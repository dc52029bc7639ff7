//! From a failure to a new finding, or to one more form of an old one.

use std::time::Instant;

use p2pfuzz_schedule::Switch;

use super::Event;
use super::state::{Cause, Owner, State};
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::explain::{curing_switches, explain, resembles};
use crate::fuzz::finding::{Explanation, Finding, Known};
use crate::fuzz::identity;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::{FirstFailure, Limits, Shrunk, minimize};
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::Soundness;

impl State<'_> {
    pub fn investigate(&mut self, runner: &mut Runner, first: &FirstFailure) -> Result<(), Error> {
        if first.case.candidate.soundness == Soundness::Faulty {
            let schedule = &first.case.candidate.schedule;
            return Err(Error::Tester(format!("p2pfuzz made an unsound schedule:\n{schedule}")));
        }
        if let Some(owner) = self.cause_of(first) {
            self.count_duplicate(owner);
            return Ok(());
        }
        if self.has_enough() {
            return Ok(());
        }
        if let Some(owner) = self.race_close_to(first)
            && !self.comes_back(runner, first)?
        {
            self.count_duplicate(owner);
            return Ok(());
        }
        let causes = self.causes.len();
        self.study(runner, first, true)?;
        // Shrinking may have ended at another defect than the one that was seen. With that one
        // avoided, the first gets a second chance, since it may not come again.
        let has_strayed =
            self.causes.get(causes).is_some_and(|new| !first.is_caught_by(&new.avoided));
        if has_strayed && !self.has_enough() && !self.config.limits.is_reached() {
            self.study(runner, first, false)?;
        }
        Ok(())
    }

    fn cause_of(&self, first: &FirstFailure) -> Option<Owner> {
        let FirstFailure { case, facts, settings, .. } = first;
        let explains = |cause: &&Cause| cause.signature.explains(&case.failure, facts, settings);
        self.causes.iter().find(explains).map(|cause| cause.owner)
    }

    /// A race also shows, far more rarely, just short of its measured bounds. To shrink it there
    /// would take minutes, so a failure that is that close counts as the race, unless it comes back
    /// and is soon shrunk and confirmed.
    fn race_close_to(&self, first: &FirstFailure) -> Option<Owner> {
        let FirstFailure { case, facts, settings, .. } = first;
        let is_close = |cause: &&Cause| {
            cause.signature.loosened().is_some_and(|it| it.explains(&case.failure, facts, settings))
        };
        self.causes.iter().find(is_close).map(|cause| cause.owner)
    }

    fn comes_back(&self, runner: &mut Runner, first: &FirstFailure) -> Result<bool, Error> {
        runner.set_switch(&first.settings);
        let mut oracle = self.oracle(runner, first);
        let failures = oracle.sample(&first.case.candidate).failures;
        oracle.finish()?;
        runner.set_switch(&Switch::default());
        Ok(failures > 0)
    }

    fn study(
        &mut self,
        runner: &mut Runner,
        first: &FirstFailure,
        keeps_unconfirmed: bool,
    ) -> Result<(), Error> {
        (self.listener)(Event::Shrinking(&first.case.failure));

        runner.set_switch(&first.settings);
        let mut oracle = self.oracle(runner, first);
        let race = self.race_close_to(first);
        let deadline = oracle.limits.deadline;
        if race.is_some() {
            let end = Instant::now().checked_add(self.time_near_race);
            oracle.limits.deadline = deadline.into_iter().chain(end).min();
        }
        let (shrunk, case) = minimize(&mut oracle, first);
        oracle.limits.deadline = deadline;

        if let Some(owner) =
            race.filter(|_| !shrunk.is_minimal || shrunk.confirmation.failures == 0)
        {
            // If it is a defect of its own, it will come again, and then gets longer.
            self.time_near_race =
                self.time_near_race.saturating_mul(2).max(oracle.runner.launch_cost());
            self.count_duplicate(owner);
        } else if shrunk.confirmation.failures > 0 {
            self.conclude(&mut oracle, shrunk, &case);
        } else if first.missed_only_short_deadline() && !oracle.is_halted() {
            self.is_slow_machine = true;
            oracle
                .runner
                .note_setback("a run missed the short deadline once, and never the long one");
        } else if keeps_unconfirmed {
            oracle.runner.set_switch(&first.settings);
            self.keep_unconfirmed(&oracle, shrunk);
        }
        let outcome = oracle.finish();
        runner.set_switch(&Switch::default());
        self.note_setbacks(runner.setbacks.drain(..));
        outcome
    }

    fn oracle<'o, 'b>(&self, runner: &'o mut Runner<'b>, first: &FirstFailure) -> Oracle<'o, 'b> {
        let config = &self.config;
        let deadline = config.limits.deadline.and_then(|end| end.checked_add(self.campaign.grace));
        let max_memory = config.limits.max_memory.min(self.max_memory.max(first.memory()));
        let limits = Limits { deadline, max_memory, ..config.limits.clone() };
        let mut oracle = Oracle::new(runner, &first.case.failure, limits);
        if self.campaign.unpromised {
            oracle.least_soundness = Soundness::Unpromised;
        }
        // A defect that the suspects trip can't be avoided without losing them.
        let is_avoidable =
            |cause: &&Cause| cause.avoided.has_workaround() || !first.is_caught_by(&cause.avoided);
        let causes = self.causes.iter().filter(|it| it.signature.applies_under(&first.settings));
        oracle.avoided.extend(causes.filter(is_avoidable).map(|cause| cause.avoided.clone()));
        oracle.avoided.extend(config.exclusions.iter().cloned());
        oracle
    }

    /// Explains a confirmed failure, and makes a finding of it unless it is an old one.
    fn conclude(&mut self, oracle: &mut Oracle, shrunk: Shrunk, case: &Case) {
        (self.listener)(Event::Explaining(&shrunk.minimal));
        let (environment, output) = (oracle.environment.clone(), oracle.output.clone());
        let (mut explanation, conditions) = explain(oracle, case);
        let mut signature = Signature::of(&case.failure);
        signature.settings = oracle.runner.switch().clone();
        signature.is_flaky = oracle.is_flaky(case);
        let is_pinned_down = conditions.is_some();
        signature.conditions = conditions.unwrap_or_default();

        let earlier = match is_rejection(&signature, &explanation, case) {
            true => {
                let note =
                    format!("the library rejects {}: {}", signature.settings, case.failure.summary);
                oracle.runner.note_setback(&note);
                Some(Owner::Rejected)
            }
            false => self.earlier_form(&signature, case),
        };
        let (settings, needs) = (signature.settings.clone(), signature.conditions.clone());
        if is_pinned_down {
            self.add_cause(
                earlier.unwrap_or(Owner::Finding(self.summary.findings.len())),
                signature,
            );
        }
        if let Some(owner) = earlier {
            return self.count_duplicate(owner);
        }
        explanation.passes_when.extend(curing_switches(oracle, case));
        explanation.is_cut_short = oracle.is_halted();
        // A schedule that is still large resembles much, by chance.
        let defect =
            shrunk.is_minimal.then(|| resembles(case, &needs, oracle.profile(), &environment));
        self.report(Finding {
            explanation,
            resembles: defect.flatten().map(|defect| defect.name),
            environment,
            output,
            settings,
            ..self.finding(oracle, shrunk)
        });
    }

    /// The finding that a minimal case is another form of.
    fn earlier_form(&self, signature: &Signature, case: &Case) -> Option<Owner> {
        // A steady defect that has grown past an earlier campaign's conditions is news.
        let may_be_wider =
            |cause: &Cause| !matches!(cause.owner, Owner::Known(_)) || signature.is_flaky;
        let is_same = |cause: &&Cause| {
            cause.signature.explains(&case.failure, &case.candidate.facts, &signature.settings)
                || cause.signature.covers(signature)
                || (signature.covers(&cause.signature) && may_be_wider(cause))
        };
        let schedule = &case.candidate.schedule;
        let has_same_text = |old: &Finding| {
            old.is_confirmed() && old.minimal == *schedule && old.settings == signature.settings
        };
        let library = &self.config.target.name;
        let id = identity::id(library, case.failure.symptom, &signature.settings, schedule);
        let is_known = |old: &Known| {
            let id_here = identity::id(library, old.symptom, &old.settings, &old.minimal);
            self.campaign.excuses(old) && (old.id == id || id_here == id)
        };
        let by_cause = self.causes.iter().find(is_same).map(|cause| cause.owner);
        by_cause
            .or_else(|| self.summary.findings.iter().position(has_same_text).map(Owner::Finding))
            .or_else(|| self.campaign.known.iter().position(is_known).map(Owner::Known))
    }

    /// Unconfirmed failures can't be told apart, so one of each kind stands for all.
    fn keep_unconfirmed(&mut self, oracle: &Oracle, shrunk: Shrunk) {
        let is_alike = |old: &Finding| {
            !old.is_confirmed() && Signature::of(&old.failure).looks_like(&shrunk.failure)
        };
        match self.summary.findings.iter().position(is_alike) {
            Some(index) => self.count_duplicate(Owner::Finding(index)),
            None => self
                .report(Finding { duplicates: oracle.sightings, ..self.finding(oracle, shrunk) }),
        }
    }

    fn finding(&self, oracle: &Oracle, shrunk: Shrunk) -> Finding {
        let Shrunk { minimal, failure, original, shrink_runs, confirmation, is_minimal } = shrunk;
        Finding {
            original,
            found_after: self.summary.schedules,
            shrink_runs,
            failures: confirmation.failures,
            runs: confirmation.runs,
            environment: oracle.environment.clone(),
            output: oracle.output.clone(),
            settings: oracle.runner.switch().clone(),
            is_minimal,
            ..Finding::new(self.config.target.clone(), oracle.profile(), minimal, failure)
        }
    }

    fn report(&mut self, finding: Finding) {
        (self.listener)(Event::Found(&finding));
        self.summary.findings.push(finding);
    }
}

/// Whether, with these settings, the library refuses even the plainest message.
fn is_rejection(signature: &Signature, explanation: &Explanation, case: &Case) -> bool {
    !signature.settings.0.is_empty()
        && matches!(case.failure.symptom, Symptom::Error | Symptom::Crash)
        && explanation.needs.is_empty()
        && explanation.conditions_suffice == Some(true)
}
