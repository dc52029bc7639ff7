//! From a failure to a new finding, or to one more sighting of an old one.

use std::time::Duration;

use p2pfuzz_schedule::Switch;

use super::Event;
use super::state::{Cause, Owner, State};
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::explain::{curing_switches, explain, resembles};
use crate::fuzz::finding::{Finding, Known};
use crate::fuzz::form::Form;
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
            let has_strayed = self.confirmed() > confirmed
                && self.causes.len() > causes
                && !self.causes[causes..].iter().any(|new| first.is_caught_by(&new.avoided));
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
            oracle.limits.run_time = Some(oracle.runner.run_time + self.config.budget());
            self.conclude(&mut oracle, shrunk, &case);
        } else if keeps_unconfirmed {
            if first.missed_only_short_deadline() {
                self.is_slow_machine = true;
                oracle.runner.note_setback(
                    "a run missed the short deadline, so later ones got the long one",
                );
            }
            oracle.runner.set_switch(&first.settings);
            let finding = Finding { duplicates: oracle.sightings, ..self.finding(&oracle, shrunk) };
            self.record(Form::of(&finding, Vec::new(), true), finding);
        }
        let outcome = oracle.finish();
        runner.set_switch(&Switch::default());
        self.note_setbacks(runner.setbacks.drain(..));
        outcome
    }

    fn oracle<'o, 'b>(&self, runner: &'o mut Runner<'b>, first: &FirstFailure) -> Oracle<'o, 'b> {
        let config = &self.config;
        let time = config.time.unwrap_or(config.budget());
        let limits = Limits {
            deadline: config
                .limits
                .deadline
                .and_then(|it| it.checked_add(self.campaign.overtime())),
            effort: Some((time / 4).max(5 * runner.launch_cost())),
            run_time: Some(runner.run_time + 2 * config.budget()),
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

    /// Explains a confirmed failure, unless it has shrunk to a case that has been explained.
    fn conclude(&mut self, oracle: &mut Oracle, shrunk: Shrunk, case: &Case) {
        let mut finding = self.finding(oracle, shrunk);
        let id = finding.id();
        if let Some(&(owner, _)) = self.forms.iter().find(|(_, it)| it.id == id && it.is_confirmed)
        {
            return self.count_duplicate(owner);
        }
        (self.listener)(Event::Explaining(&finding.minimal));
        // A stored finding names one op and kind. This may be a sibling, so that one is tried too.
        for Cause { owner, signature, avoided } in self.causes.iter() {
            if matches!(owner, Owner::Known(_)) && signature.conditions.collective().is_some() {
                oracle.avoided.retain(|it| it != avoided);
            }
        }
        let at_risk;
        (finding.explanation, at_risk) = explain(oracle, case);
        let form = Form::of(&finding, at_risk.clone(), oracle.is_flaky(case));
        let mut signature = Signature::of(&case.failure);
        (signature.settings, signature.takes_several) =
            (finding.settings.clone(), form.takes_several());

        let owner = if is_rejection(&finding) {
            let note =
                format!("the library rejects {}: {}", finding.settings, case.failure.summary);
            oracle.runner.note_setback(&note);
            self.forms.push((Owner::Rejected, form));
            Owner::Rejected
        } else {
            if self.owner_of(&form).is_none_or(|owner| self.is_simplest(owner, &form)) {
                finding.explanation.passes_when.extend(curing_switches(oracle, case));
                finding.explanation.is_cut_short = oracle.is_halted();
            }
            // A schedule that is still large resembles much, by chance.
            if finding.is_minimal {
                let needs = at_risk.first().cloned().unwrap_or_default();
                let defect = resembles(case, &needs, oracle.profile(), &finding.environment);
                finding.resembles = defect.map(|defect| defect.name);
            }
            self.record(form, finding)
        };
        for conditions in at_risk {
            self.add_cause(owner, Signature { conditions, ..signature.clone() });
        }
    }

    /// Makes `finding` a new one, or puts it with the one that it is another form of.
    fn record(&mut self, form: Form, mut finding: Finding) -> Owner {
        let earlier = self.owner_of(&form);
        let owner = earlier.unwrap_or(Owner::Finding(self.summary.findings.len()));
        let is_new_form = !self.forms.iter().any(|(_, old)| old.is_alike_and_unconfirmed(&form));
        earlier.into_iter().for_each(|owner| self.count_duplicate(owner));
        match earlier {
            None => {
                (self.listener)(Event::Found(&finding));
                self.summary.findings.push(finding);
            }
            Some(Owner::Finding(index)) if self.is_simplest(owner, &form) => {
                let old = &mut self.summary.findings[index];
                finding.duplicates = old.duplicates;
                *old = finding;
                (self.listener)(Event::Simplified(index, old));
            }
            Some(Owner::Finding(index)) if is_new_form => {
                (self.listener)(Event::OtherForm(index, &finding));
            }
            _ => {}
        }
        self.forms.extend(is_new_form.then_some((owner, form)));
        owner
    }

    /// The finding that `form` is another form of. A fixed one that is back is news.
    fn owner_of(&self, form: &Form) -> Option<Owner> {
        // It may have been found on another backend, whose name is part of its id.
        let library = &self.config.target.name;
        let has_id = |old: &Known| {
            old.id == form.id
                || identity::id(library, old.symptom, &old.settings, &old.minimal) == form.id
        };
        if let Some(index) = self.campaign.known.iter().position(has_id) {
            let is_open = self.campaign.excuses(&self.campaign.known[index]);
            return is_open.then_some(Owner::Known(index));
        }
        self.forms.iter().find(|(_, old)| old.is_same(form)).map(|&(owner, _)| owner)
    }

    /// Whether `form` is the best that one of this campaign's findings has had.
    fn is_simplest(&self, owner: Owner, form: &Form) -> bool {
        let mut others = self.forms.iter().filter(|(its, old)| *its == owner && old.is_confirmed);
        matches!(owner, Owner::Finding(_))
            && form.is_confirmed
            && others.all(|(_, old)| form.order < old.order)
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
}

/// Whether, with its settings, the library refuses even the plainest message.
fn is_rejection(Finding { settings, failure, explanation, .. }: &Finding) -> bool {
    !settings.0.is_empty()
        && matches!(failure.symptom, Symptom::Error | Symptom::Crash)
        && explanation.needs.is_empty()
        && explanation.conditions_suffice == Some(true)
}
