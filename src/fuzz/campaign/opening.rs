//! What comes before the search: the canary, earlier findings, and the user's own schedules.

use std::sync::Arc;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::Schedule;

use super::canary;
use super::findings::Owner;
use super::state::State;
use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::finding::Known;
use crate::fuzz::form::Form;
use crate::fuzz::replay::Replay;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::scenario::Scenario;
use crate::fuzz::shrink::FirstFailure;
use crate::fuzz::signature::Signature;

/// What the runs of one earlier finding may take.
const REPLAY_TIME: Duration = Duration::from_secs(10);

impl State<'_> {
    pub fn open(&mut self, runner: &mut Runner) -> Result<(), Error> {
        let (campaign, started) = (self.campaign, Instant::now());
        runner.keeps_ranks = true;
        canary::run(runner, self.config.first_world().ranks)?;
        runner.keeps_ranks = false;
        for (index, known) in campaign.known.iter().enumerate() {
            self.replay(index, known, runner);
        }
        Arc::get_mut(&mut self.config).expect("no job has it yet").start_clock(started.elapsed());
        for schedule in campaign.first.iter().chain(&campaign.from) {
            if !self.has_enough() && self.summary.schedules < self.config.runs {
                self.run_as_given(runner, schedule)?;
            }
        }
        self.note_setbacks(runner.setbacks.drain(..));
        Ok(())
    }

    /// Notes whether an earlier finding still fails. An open one is steered around, unless it
    /// passed or failed in another way, which steering would hide.
    fn replay(&mut self, index: usize, known: &Known, runner: &mut Runner) {
        let replay = Replay::of(known, runner, REPLAY_TIME, &self.campaign.interrupt);
        if let Ok(conditions) = known.conditions.parse()
            && !known.conditions.is_empty()
            && !matches!(replay, Replay::NotReproduced { .. } | Replay::FailedOtherwise { .. })
            && self.campaign.excuses(known)
        {
            let mut signature = Signature::new(known.symptom);
            (signature.conditions, signature.settings) = (conditions, known.settings.clone());
            let form = Form::of_known(known, signature.clone(), runner.profile());
            self.forms.push((Owner::Known(index), form));
            self.add_cause(Owner::Known(index), signature, true);
        }
        self.summary.known[index].replay = replay;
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
        self.summary.coverage.record(&lifted, &candidate.facts);
        self.summary.schedules += 1;
        self.summary
            .uncompared
            .extend(runner.uncompared().iter().map(|it| it.describe(&runner.plan)));
        self.summary.messages += candidate.facts.len() as u64;
        match outcome {
            Some(failure) => {
                self.investigate(runner, &FirstFailure::alone(Case { candidate, failure }))
            }
            None => Ok(()),
        }
    }
}
