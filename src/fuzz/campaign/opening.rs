//! What comes before the search: the canary, earlier findings, and the user's own schedules.

use p2pfuzz_schedule::{Backend, BackendError, Schedule};
use p2pfuzz_sim::fault::Facts;

use super::cause::{Cause, Owner};
use super::ledger::Ledger;
use super::{Campaign, canary};
use crate::fuzz::finding::Known;
use crate::fuzz::generate::Features;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::{Limits, Sighting, require_ok};

impl Ledger<'_> {
    pub fn open(&mut self, campaign: &Campaign, backend: &mut dyn Backend) -> Result<(), Error> {
        let space = &self.ground.space;
        if space.costly {
            canary::sing(&mut Runner::new(backend)?, space.max_ranks.min(2))?;
        }
        for (index, known) in campaign.known.iter().enumerate() {
            let still_fails = replay(known, &mut Runner::new(backend)?, &self.ground.limits)?;
            self.summary.known[index].still_fails = still_fails;
            let conditions = known.conditions.parse().ok().filter(|_| !known.conditions.is_empty());
            if let Some(conditions) = conditions.filter(|_| still_fails != Some(false)) {
                self.add_cause(Cause {
                    owner: Owner::Known(index),
                    symptom: known.symptom,
                    conditions,
                });
            }
        }
        for schedule in campaign.first.iter().chain(&campaign.from) {
            if !campaign.has_enough(self) && self.summary.schedules < self.runs {
                self.run_as_given(campaign, backend, schedule)?;
            }
        }
        Ok(())
    }

    fn run_as_given(
        &mut self,
        campaign: &Campaign,
        backend: &mut dyn Backend,
        schedule: &Schedule,
    ) -> Result<(), Error> {
        let mut runner = Runner::new(backend)?;
        let outcome = runner.run(schedule)?;
        let facts = Facts::of(&runner.plan, runner.profile());
        facts.iter().for_each(|facts| self.summary.coverage.record(Features::of(facts, 0)));
        self.summary.schedules += 1;
        self.summary.messages += facts.len() as u64;

        let Some(failure) = outcome else { return Ok(()) };
        let sighting =
            Sighting { schedule: schedule.clone(), scenario: None, history: Vec::new(), failure };
        self.investigate(campaign, backend, sighting)
    }
}

/// Whether an earlier finding still fails as it did; nothing if it can't be run on this backend.
fn replay(known: &Known, runner: &mut Runner, limits: &Limits) -> Result<Option<bool>, Error> {
    if require_ok(&known.minimal, runner.profile()).is_err() {
        return Ok(None);
    }
    let limits = Limits { deadline: None, ..limits.clone() };
    match Sighting::provoke(runner, &known.minimal, &limits) {
        Ok(None) if limits.is_reached() => Ok(None),
        Ok(sighting) => Ok(Some(sighting.is_some_and(|it| it.failure.could_be(known.symptom)))),
        Err(Error::Backend(BackendError::Refused(_))) => Ok(None),
        Err(error) => Err(error),
    }
}
