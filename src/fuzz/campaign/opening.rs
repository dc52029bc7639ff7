//! What comes before the search: the canary, earlier findings, and the user's own schedules.

use std::sync::Arc;

use p2pfuzz_schedule::BackendError::{Disturbed, OutOfMemory, Refused};
use p2pfuzz_schedule::{Plan, Schedule, Switch};

use super::canary;
use super::state::{Owner, State};
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::finding::Known;
use crate::fuzz::generate::Features;
use crate::fuzz::property::describe;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::FirstFailure;
use crate::fuzz::signature::Signature;
use crate::fuzz::soundness::require_ok;

impl State<'_> {
    pub fn open(&mut self, runner: &mut Runner) -> Result<(), Error> {
        let campaign = self.campaign;
        runner.keeps_ranks = true;
        canary::run(runner, self.config.first_world().ranks)?;
        runner.keeps_ranks = false;
        for (index, known) in campaign.known.iter().enumerate() {
            self.replay(index, known, runner)?;
        }
        Arc::get_mut(&mut self.config).expect("no job has it yet").start_clock();
        for schedule in campaign.first.iter().chain(&campaign.from) {
            if !self.has_enough() && self.summary.schedules < self.config.runs {
                self.run_as_given(runner, schedule)?;
            }
        }
        self.note_setbacks(runner.setbacks.drain(..));
        Ok(())
    }

    /// Notes whether an earlier finding still fails, and steers around it unless it has passed.
    fn replay(&mut self, index: usize, known: &Known, runner: &mut Runner) -> Result<(), Error> {
        let mut signature = Signature::new(known.symptom);
        signature.settings = known.settings.clone();
        signature.is_flaky = known.failures < known.runs;
        let limits = &self.config.limits;
        let mut still_fails = None;
        let is_valid = require_ok(&known.minimal, runner.profile()).is_ok()
            && runner.exclusion_of(&Plan::lower(&known.minimal)?)?.is_none();
        if is_valid {
            runner.set_switch(&known.settings);
            still_fails = match FirstFailure::provoke(runner, &known.minimal, limits) {
                Ok(None) if limits.is_reached() => None,
                Ok(failure) => {
                    Some(failure.is_some_and(|it| signature.looks_like(&it.case.failure)))
                }
                Err(Error::Backend(Refused(cause) | OutOfMemory(cause) | Disturbed(cause))) => {
                    runner.note_setback(&cause);
                    None
                }
                Err(error) => return Err(error),
            };
            runner.set_switch(&Switch::default());
            runner.restart();
        }
        self.summary.known[index].still_fails = still_fails;
        // A flaky failure that didn't show in a few seconds may well be there still.
        let is_gone = still_fails == Some(false) && !signature.is_flaky;
        if let Ok(conditions) = known.conditions.parse()
            && !known.conditions.is_empty()
            && !is_gone
        {
            signature.conditions = conditions;
            self.add_cause(Owner::Known(index), signature);
        }
        Ok(())
    }

    fn run_as_given(&mut self, runner: &mut Runner, schedule: &Schedule) -> Result<(), Error> {
        runner.restart();
        runner.prepare(schedule)?;
        if runner.exclusion_of(&runner.plan)?.is_some() {
            return Ok(());
        }
        let outcome = runner.run_with_retries(schedule)?;
        runner.restart();
        let candidate = Candidate::of_schedule(schedule.clone(), runner.profile())?;
        let lifted = Scenario::lift(&candidate.plan, runner.profile());
        for message in describe(&lifted, &candidate.facts) {
            self.summary.coverage.record(Features::of(&message));
        }
        self.summary.schedules += 1;
        self.summary.messages += candidate.facts.len() as u64;
        match outcome {
            Some(failure) => self
                .investigate(runner, &FirstFailure::alone(Case { candidate, failure, spec: None })),
            None => Ok(()),
        }
    }
}
