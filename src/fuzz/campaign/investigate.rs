//! From a failure to a new finding, or to one more sighting of an old one.

use std::time::Duration;

use p2pfuzz_schedule::Switch;
use p2pfuzz_sim::fault::Condition;

use super::Event;
use super::state::{Cause, Owner, State};
use crate::fuzz::bounds::Bounds;
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::explain::{curing_switches, explain, resembles};
use crate::fuzz::finding::{Finding, Known};
use crate::fuzz::identity;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::{FirstFailure, Limits, Shrunk, minimize};
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::Soundness;

/// With no limit on time, this many launches may go to failures that bring nothing new.
const SPARE_LAUNCHES: u32 = 1000;

impl State<'_> {
    pub fn investigate(&mut self, runner: &mut Runner, first: &FirstFailure) -> Result<(), Error> {
        let FirstFailure { case: Case { candidate, failure, .. }, facts, settings, .. } = first;
        if candidate.soundness == Soundness::Faulty {
            let schedule = &candidate.schedule;
            return Err(Error::Tester(format!("p2pfuzz made an unsound schedule:\n{schedule}")));
        }
        let explains = |cause: &&Cause| cause.signature.explains(failure, facts, settings);
        if let Some(cause) = self.causes.iter().find(explains) {
            self.count_duplicate(cause.owner);
        } else if self.is_not_worth_shrinking(failure, runner) {
            let note = "left a failure unshrunk: it was of a finding's kind, and others like it had \
                        taken half of the time and brought nothing new";
            self.note_setbacks([note.into()]);
        } else if !self.has_enough() {
            let (causes, started, confirmed) = (self.causes.len(), runner.now(), self.confirmed());
            self.study(runner, first, true)?;
            // Shrinking may have ended at another defect than the one that was seen. With that one
            // avoided, the first gets a second chance, since it may not come again.
            let has_strayed =
                self.causes.get(causes).is_some_and(|new| !first.is_caught_by(&new.avoided));
            if has_strayed && !self.has_enough() && !self.config.limits.is_reached() {
                self.study(runner, first, false)?;
            }
            if self.confirmed() == confirmed {
                self.wasted_time += runner.now() - started;
            }
        }
        Ok(())
    }

    fn confirmed(&self) -> usize {
        self.summary.findings.iter().filter(|finding| finding.is_confirmed()).count()
    }

    /// Conditions can't describe every defect, and some never come back when asked. Their failures
    /// must leave time for the search. One of a kind that has no finding yet is always shrunk.
    fn is_not_worth_shrinking(&self, failure: &Failure, runner: &Runner) -> bool {
        let spare =
            self.config.time.map_or(SPARE_LAUNCHES * runner.launch_cost(), |_| Duration::ZERO);
        self.wasted_time > self.search_time + spare
            && self
                .summary
                .findings
                .iter()
                .any(|old| Signature::of(&old.failure).looks_like(failure))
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
        let (shrunk, case) = minimize(&mut oracle, first);
        if shrunk.confirmation.failures > 0 {
            oracle.limits.effort = None;
            self.conclude(&mut oracle, shrunk, &case);
        } else if keeps_unconfirmed {
            if first.missed_only_short_deadline() {
                self.is_slow_machine = true;
                oracle.runner.note_setback(
                    "a run missed the short deadline, so later ones got the long one",
                );
            }
            oracle.runner.set_switch(&first.settings);
            self.keep_unconfirmed(&oracle, shrunk, first);
        }
        let outcome = oracle.finish();
        runner.set_switch(&Switch::default());
        self.note_setbacks(runner.setbacks.drain(..));
        outcome
    }

    fn oracle<'o, 'b>(&self, runner: &'o mut Runner<'b>, first: &FirstFailure) -> Oracle<'o, 'b> {
        let config = &self.config;
        let time = config.time.unwrap_or(config.space.budget.max(Bounds::USUAL_BUDGET));
        let limits = Limits {
            deadline: config
                .limits
                .deadline
                .and_then(|it| it.checked_add(self.campaign.overtime())),
            effort: Some((time / 4).max(5 * runner.launch_cost())),
            max_memory: config.limits.max_memory.min(self.max_memory.max(first.memory())),
            ..config.limits.clone()
        };
        let mut oracle = Oracle::new(runner, &first.case.failure, limits);
        if self.campaign.unpromised {
            oracle.least_soundness = Soundness::Unpromised;
        }
        oracle.may_change_kind = true;
        // A defect that the suspects trip can't be avoided without losing them. And one that takes
        // several messages is known again only by shrinking to the same case.
        let is_avoidable = |cause: &&Cause| {
            cause.avoided.has_workaround()
                || !(cause.signature.takes_several || first.is_caught_by(&cause.avoided))
        };
        let causes = self.causes.iter().filter(|it| it.signature.applies_under(&first.settings));
        oracle.avoided.extend(causes.filter(is_avoidable).map(|cause| cause.avoided.clone()));
        oracle.avoided.extend(config.exclusions.iter().cloned());
        oracle
    }

    /// Explains a confirmed failure, and makes a finding of it unless it is an old one.
    fn conclude(&mut self, oracle: &mut Oracle, shrunk: Shrunk, case: &Case) {
        let mut finding = self.finding(oracle, shrunk);
        let id = finding.id();
        if let Some(&owner) = self.ids.get(&id) {
            return self.count_duplicate(owner);
        }
        (self.listener)(Event::Explaining(&finding.minimal));
        let conditions;
        (finding.explanation, conditions) = explain(oracle, case);
        let mut signature = Signature::of(&case.failure);
        signature.settings = finding.settings.clone();
        signature.is_flaky = oracle.is_flaky(case);
        signature.takes_several = case.candidate.script.as_ref().is_some_and(|it| it.ops() > 1);
        signature.conditions = conditions.clone().unwrap_or_default();

        let earlier = if is_rejection(&finding) {
            let note =
                format!("the library rejects {}: {}", finding.settings, case.failure.summary);
            oracle.runner.note_setback(&note);
            Some(Owner::Rejected)
        } else {
            self.earlier_form(&id, &signature, case)
        };
        let owner = earlier.unwrap_or(Owner::Finding(self.summary.findings.len()));
        self.ids.insert(id, owner);
        if conditions.is_some() {
            self.add_cause(owner, signature);
        }
        if earlier.is_some() {
            return self.count_duplicate(owner);
        }
        finding.explanation.passes_when.extend(curing_switches(oracle, case));
        finding.explanation.is_cut_short = oracle.is_halted();
        // A schedule that is still large resembles much, by chance.
        if finding.is_minimal {
            let needs = conditions.unwrap_or_default();
            let defect = resembles(case, &needs, oracle.profile(), &finding.environment);
            finding.resembles = defect.map(|defect| defect.name);
        }
        self.report(finding);
    }

    /// The finding that a minimal case is another form of. A fixed one that is back is news.
    fn earlier_form(&self, id: &str, signature: &Signature, case: &Case) -> Option<Owner> {
        // It may have been found on another backend, whose name is part of its id.
        let library = &self.config.target.name;
        let has_id = |old: &Known| {
            old.id == id || identity::id(library, old.symptom, &old.settings, &old.minimal) == id
        };
        if let Some(index) = self.campaign.known.iter().position(has_id) {
            return self
                .campaign
                .excuses(&self.campaign.known[index])
                .then_some(Owner::Known(index));
        }
        // A steady defect that has grown past an earlier campaign's conditions is news too.
        let may_be_wider =
            |cause: &Cause| !matches!(cause.owner, Owner::Known(_)) || signature.is_flaky;
        let Case { candidate, failure, .. } = case;
        let is_same = |cause: &&Cause| {
            cause.signature.explains(failure, &candidate.facts, &signature.settings)
                || cause.signature.covers(signature)
                || (signature.covers(&cause.signature) && may_be_wider(cause))
        };
        self.causes.iter().find(is_same).map(|cause| cause.owner)
    }

    /// Unconfirmed failures can't be told apart, so one of each kind stands for all. And a race
    /// also shows, too rarely to be confirmed, outside the numbers that were measured for it.
    fn keep_unconfirmed(&mut self, oracle: &Oracle, shrunk: Shrunk, first: &FirstFailure) {
        let is_that_race = |cause: &&Cause| {
            let mut wider = cause.signature.clone();
            wider.conditions.0.retain(|it| !matches!(it, Condition::Compare(..)));
            wider.is_flaky && wider.explains(&first.case.failure, &first.facts, &first.settings)
        };
        let is_alike = |old: &Finding| {
            !old.is_confirmed() && Signature::of(&old.failure).looks_like(&shrunk.failure)
        };
        let race = self.causes.iter().find(is_that_race).map(|cause| cause.owner);
        match race.or(self.summary.findings.iter().position(is_alike).map(Owner::Finding)) {
            Some(owner) => self.count_duplicate(owner),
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

/// Whether, with its settings, the library refuses even the plainest message.
fn is_rejection(Finding { settings, failure, explanation, .. }: &Finding) -> bool {
    !settings.0.is_empty()
        && matches!(failure.symptom, Symptom::Error | Symptom::Crash)
        && explanation.needs.is_empty()
        && explanation.conditions_suffice == Some(true)
}
