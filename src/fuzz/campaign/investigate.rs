//! From a failure that no known cause accounts for to a finding, or to one more cause of an old one.

use std::time::Instant;

use p2pfuzz_schedule::{Backend, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::{Conditions, Defect, Facts, Known};

use super::cause::{Cause, Owner};
use super::ledger::Ledger;
use super::{Campaign, Event};
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::explain::{curing_switches, explain, resembles};
use crate::fuzz::finding::Finding;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::lab::{Lab, facts_of};
use crate::fuzz::shrink::{Limits, Shrunk, Sighting, minimize, require_ok};
use crate::fuzz::soundness::Soundness;

impl Ledger<'_> {
    pub fn investigate(
        &mut self,
        campaign: &Campaign,
        backend: &mut dyn Backend,
        sighting: Sighting,
    ) -> Result<(), Error> {
        let mut runner = Runner::new(backend)?;
        let profile = runner.profile();
        require_ok(&sighting.schedule, profile).map_err(|error| {
            Error::Tester(format!(
                "p2pfuzz made an unsound schedule ({error}):\n{}",
                sighting.schedule
            ))
        })?;
        let facts = facts_of(&sighting.schedule, profile);
        if let Some(cause) = self.measured_cause(&sighting, &facts) {
            self.count_duplicate(cause.owner);
            self.add_cause(cause);
            return Ok(());
        }
        (self.listener)(Event::Shrinking(&sighting.failure));

        let deadline =
            self.ground.limits.deadline.map(|end| end.max(Instant::now() + campaign.grace));
        let mut lab = Lab::new(
            &mut runner,
            &sighting.failure,
            Limits { deadline, ..self.ground.limits.clone() },
        );
        let conditions = self.causes.iter().map(|cause| cause.conditions.clone());
        lab.known_causes =
            conditions.filter(|known| !facts.iter().any(|it| known.hold(it))).collect();
        if campaign.unpromised {
            lab.least_soundness = Soundness::Unpromised;
        }
        let shrunk = minimize(&mut lab, sighting);
        let environment = lab.runner.backend().environment();

        (self.listener)(Event::Explaining(&shrunk.minimal));
        // A schedule that is still large resembles much, by chance.
        let is_minimal = !lab.is_halted();
        let (mut explanation, conditions) = explain(&mut lab, &shrunk);
        let defect = known_defect(&shrunk.minimal, &shrunk.failure, profile);
        let earlier = self.same_defect(campaign, &shrunk, conditions.as_ref(), defect);
        let owner = earlier.unwrap_or(Owner::Finding(self.summary.findings.len()));
        if let Some(conditions) = conditions {
            self.add_cause(Cause { owner, symptom: shrunk.failure.symptom, conditions });
        }
        let error = lab.take_error();
        if earlier.is_some() {
            self.count_duplicate(owner);
            return error.map_or(Ok(()), Err);
        }
        if error.is_none() && shrunk.confirmation.failures > 0 {
            explanation.passes_when.splice(0..0, curing_switches(&mut lab, &shrunk.minimal));
        }
        let Shrunk { minimal, failure, original, shrink_runs, confirmation, .. } = shrunk;
        let finding = Finding {
            target: campaign.target_or(lab.runner.capabilities()),
            profile,
            minimal,
            failure,
            original,
            found_after: self.summary.schedules,
            shrink_runs,
            failures: confirmation.failures,
            runs: confirmation.runs,
            duplicates: 0,
            explanation,
            resembles: defect.filter(|_| is_minimal).map(|defect| defect.name),
            environment,
            settings: Default::default(),
            output: lab.runner.backend().last_output(),
            is_minimal,
        };
        (self.listener)(Event::Found(&finding));
        self.summary.findings.push(finding);
        error.map_or(Ok(()), Err)
    }

    /// Whether the model of `defect` was measured on the very library under test.
    fn is_measured_here(&self, defect: &Defect) -> bool {
        let space = &self.ground.space;
        space.costly && defect.known == Known::Measured && defect.affects(space.profile)
    }

    /// A finding's needs are those of one minimal schedule. Where it has turned out to be a
    /// measured defect, that defect may account for `sighting` too, which saves minutes of shrinking.
    fn measured_cause(&self, sighting: &Sighting, facts: &[Facts]) -> Option<Cause> {
        let Sighting { schedule, failure, .. } = sighting;
        self.summary.findings.iter().enumerate().find_map(|(index, finding)| {
            let defect =
                Defect::named(finding.resembles?).filter(|it| self.is_measured_here(it))?;
            let (owner, symptom) = (Owner::Finding(index), finding.failure.symptom);
            let cause = Cause { owner, symptom, conditions: defect.fault().conditions };
            let is_it = cause.explains(failure, facts)
                || known_defect(schedule, failure, self.ground.space.profile) == Some(defect);
            is_it.then_some(cause)
        })
    }

    /// The earlier finding that `shrunk` is another form of.
    fn same_defect(
        &self,
        campaign: &Campaign,
        shrunk: &Shrunk,
        conditions: Option<&Conditions>,
        defect: Option<&Defect>,
    ) -> Option<Owner> {
        let (profile, failure) = (self.ground.space.profile, &shrunk.failure);
        let facts = facts_of(&shrunk.minimal, profile);
        if let Some(cause) = self.causes.iter().find(|cause| cause.explains(failure, &facts)) {
            return Some(cause.owner);
        }
        // A message that two known defects harm at once can look like another message.
        let harms = |facts| {
            self.causes.iter().filter(move |it| !it.symptom.is_stop() && it.conditions.hold(facts))
        };
        let twice_harmed = facts.iter().find_map(|facts| harms(facts).nth(1));
        if let Some(cause) = twice_harmed.filter(|_| failure.symptom == Symptom::WrongMessage) {
            return Some(cause.owner);
        }
        // A model that was measured on this very library says more than symptoms do.
        let measured = defect.filter(|defect| self.is_measured_here(defect));
        let is_same = |symptom: Symptom, minimal: &Schedule| {
            let has_same_needs = conditions.is_some_and(|needs| {
                !needs.0.is_empty() && facts_of(minimal, profile).iter().any(|it| needs.hold(it))
            });
            let has_same_model =
                || measured.is_some() && resembles(minimal, symptom, &[], profile) == measured;
            (failure.could_be(symptom) && (*minimal == shrunk.minimal || has_same_needs))
                || has_same_model()
        };
        let matches = |old: &Finding| match old.failures {
            0 => shrunk.confirmation.failures == 0 && old.failure.symptom == failure.symptom,
            _ => is_same(old.failure.symptom, &old.minimal),
        };
        let own = self.summary.findings.iter().position(matches).map(Owner::Finding);
        own.or_else(|| {
            campaign
                .known
                .iter()
                .position(|old| is_same(old.symptom, &old.minimal))
                .map(Owner::Known)
        })
    }
}

fn known_defect(
    schedule: &Schedule,
    failure: &Failure,
    profile: &'static Profile,
) -> Option<&'static Defect> {
    let mut symptoms = [failure.symptom].into_iter().chain(failure.alternatives.iter().copied());
    symptoms.find_map(|symptom| resembles(schedule, symptom, &failure.suspects, profile))
}
