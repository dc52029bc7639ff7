//! From a failure to a new finding, or to one more sighting of an old one.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::Switch;

use super::Event;
use super::findings::{Cause, Owner};
use super::state::State;
use crate::fuzz::candidate::Case;
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::explain::{curing_switches, explain, resembles};
use crate::fuzz::finding::Finding;
use crate::fuzz::form::Form;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::{FirstFailure, Limits, Minimal, Shrunk};
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::Soundness;

/// The spare time of a campaign with no limit on time.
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
            if self.confirmed() <= confirmed {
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
        let spare = self.config.time.map_or(self.spare_time(runner), |_| Duration::ZERO);
        self.wasted_time > self.search_time + spare
            && self
                .summary
                .findings
                .iter()
                .any(|old| Signature::of(&old.failure).looks_like(failure))
    }

    /// What may go to work that will probably bring nothing new.
    fn spare_time(&self, runner: &Runner) -> Duration {
        let unlimited = SPARE_LAUNCHES * runner.launch_cost() + self.config.budget() / 8;
        self.config.time.map_or(unlimited, |time| time / 8)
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
        let owners: Vec<_>;
        (owners, oracle.known_cases) = (self.forms.iter())
            .filter_map(|(owner, form)| Some((*owner, form.case_under(&first.settings)?)))
            .unzip();
        let minimal = Minimal::of(&mut oracle, first);
        oracle.known_cases.clear();
        if let Some(index) = oracle.reached {
            self.count_duplicate(owners[index]);
        } else if minimal.is_confirmed() && self.summary.findings.is_empty() {
            // Refining takes many launches, so the first finding doesn't wait for it.
            let owner = self.conclude(&mut oracle, &minimal, None);
            if let Some(refined) = self.refine(&mut oracle, &minimal) {
                self.conclude(&mut oracle, &refined, Some(owner));
            }
        } else if minimal.is_confirmed() {
            let is_new = self.owner_of_id(&self.finding(&oracle, &minimal.shrunk).id()).is_none();
            let refined = is_new.then(|| self.refine(&mut oracle, &minimal)).flatten();
            self.conclude(&mut oracle, &refined.unwrap_or(minimal), None);
        } else if keeps_unconfirmed {
            if first.missed_only_short_deadline() {
                self.is_slow_machine = true;
                oracle.runner.note_setback(
                    "a run missed the short deadline, so later ones got the long one",
                );
            }
            oracle.runner.set_switch(&first.settings);
            let finding =
                Finding { duplicates: oracle.sightings, ..self.finding(&oracle, &minimal.shrunk) };
            let form = Form::of(&finding, Vec::new(), true);
            let earlier = self.owner_of(&form).inspect(|&owner| self.count_duplicate(owner));
            self.record(earlier, form, finding);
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
            time_to_reproduce: Some((time / 4).max(5 * runner.launch_cost())),
            max_run_time: Some(runner.run_time + 2 * config.budget()),
            max_memory: config.limits.max_memory.min(self.max_memory.max(first.memory())),
            ..config.limits.clone()
        };
        let mut oracle = Oracle::new(runner, &first.case.failure, limits);
        if self.campaign.unpromised {
            oracle.least_soundness = Soundness::Unpromised;
        }
        oracle.needs_fresh_ranks =
            self.forms.iter().any(|it| it.1.hides_on_used_ranks(&first.case.failure));
        oracle.may_change_kind = !self.forms.iter().any(|it| it.1.rules_out(&first.case.failure));
        // A defect that the suspects trip can't be avoided without losing them. And one whose
        // conditions miss cases is known again only by shrinking to the same case.
        let is_avoidable = |cause: &&Cause| {
            cause.avoided.has_workaround()
                || (cause.is_exact && !first.is_caught_by(&cause.avoided))
        };
        let causes = self.causes.iter().filter(|it| it.signature.applies_under(&first.settings));
        oracle.avoided.extend(causes.filter(is_avoidable).map(|cause| cause.avoided.clone()));
        oracle.avoided.extend(config.exclusions.iter().cloned());
        oracle
    }

    /// Each finding may take half of the spare time that is left, if that leaves time to explain it.
    fn refine(&mut self, oracle: &mut Oracle, minimal: &Minimal) -> Option<Minimal> {
        let time = self.spare_time(oracle.runner).saturating_sub(self.refining_time) / 2;
        let is_late = self
            .config
            .limits
            .deadline
            .is_some_and(|end| end.duration_since(Instant::now()) < time);
        let started = oracle.elapsed();
        // What comes of it takes the case's place, and so must not be another defect.
        oracle.may_change_kind = false;
        let refined = (!self.has_enough() && !is_late).then(|| minimal.refined(oracle, time))?;
        self.refining_time += oracle.elapsed() - started;
        refined
    }

    fn owner_of_id(&self, id: &str) -> Option<Owner> {
        self.forms.iter().find(|(_, it)| it.id == id && it.is_confirmed).map(|&(owner, _)| owner)
    }

    /// Explains a confirmed failure, unless it has shrunk to a case that has been explained.
    /// `owner` is the finding that it was shrunk from, if any.
    fn conclude(
        &mut self,
        oracle: &mut Oracle,
        Minimal { shrunk, case, .. }: &Minimal,
        owner: Option<Owner>,
    ) -> Owner {
        let mut finding = self.finding(oracle, shrunk);
        if let Some(owner) = self.owner_of_id(&finding.id()) {
            self.count_duplicate(owner);
            return owner;
        }
        oracle.limits.time_to_reproduce = None;
        oracle.limits.max_run_time = Some(oracle.runner.run_time + self.config.budget());
        (self.listener)(Event::Explaining(&finding.minimal));
        // An experiment that fails by another defect shows nothing. But a stored finding names only
        // one op and kind, and this may be its sibling, so that one is tried too.
        for Cause { owner, signature, avoided, .. } in self.causes.iter() {
            if matches!(owner, Owner::Known(_)) && signature.conditions.collective().is_some() {
                oracle.avoided.retain(|it| it != avoided);
            } else if signature.applies_under(&finding.settings)
                && !oracle.avoided.contains(avoided)
                && !case.candidate.facts.iter().any(|it| avoided.holds(it))
            {
                oracle.avoided.push(avoided.clone());
            }
        }
        let at_risk;
        (finding.explanation, at_risk) = explain(oracle, case);
        let form = Form::of(&finding, at_risk.clone(), oracle.is_flaky(case));
        let signature =
            Signature { settings: finding.settings.clone(), ..Signature::of(&case.failure) };
        let (earlier, is_exact) = (owner.or(self.owner_of(&form)), form.is_exact);

        let owner = if is_rejection(&finding) {
            let note =
                format!("the library rejects {}: {}", finding.settings, case.failure.summary);
            oracle.runner.note_setback(&note);
            self.forms.push((Owner::Rejected, form));
            Owner::Rejected
        } else {
            if earlier.is_none_or(|owner| self.is_simplest(owner, &form)) {
                finding.explanation.passes_when.extend(curing_switches(oracle, case));
                finding.explanation.is_cut_short = oracle.is_halted();
            }
            // A schedule that is still large resembles much, by chance.
            if finding.is_minimal {
                let needs = at_risk.first().cloned().unwrap_or_default();
                let defect = resembles(case, &needs, oracle.profile(), &finding.environment);
                finding.resembles = defect.map(|defect| defect.name);
            }
            earlier.filter(|_| owner.is_none()).into_iter().for_each(|it| self.count_duplicate(it));
            self.record(earlier, form, finding)
        };
        for conditions in at_risk {
            self.add_cause(owner, Signature { conditions, ..signature.clone() }, is_exact);
        }
        owner
    }

    fn finding(&self, oracle: &Oracle, shrunk: &Shrunk) -> Finding {
        let Shrunk { minimal, failure, original, shrink_runs, confirmation, is_minimal } =
            shrunk.clone();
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
