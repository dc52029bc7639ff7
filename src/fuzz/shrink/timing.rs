//! Makes a failure that comes and goes come more often, by having one rank start late.

use super::SLEEP_MICROS;
use super::lab::Lab;
use super::search::Search;
use crate::fuzz::runner::Tally;
use crate::fuzz::scenario::{Item, Scenario};

/// The ranks that are tried as the late one.
const MOST_RANKS: usize = 4;

impl Search<'_, '_, '_> {
    /// Keeps a sleep only if the failure is clearly more frequent with it.
    pub fn tune_sleeps(&mut self) {
        let awake = self.best.edited(Scenario::remove_sleeps);
        let busy_ranks = (0..awake.programs.len()).filter(|&rank| !awake.programs[rank].is_empty());
        let mut choices = vec![awake.clone()];
        choices.extend(busy_ranks.take(MOST_RANKS).map(|rank| {
            awake.edited(|scenario| scenario.programs[rank].insert(0, Item::Sleep(SLEEP_MICROS)))
        }));
        if !choices.contains(&self.best) {
            choices.push(self.best.clone());
        }
        let mut chosen: Option<(Scenario, Tally)> = None;
        for choice in choices {
            let tally = self.lab.sample(&choice);
            let mut beats = |(_, so_far): &(Scenario, Tally)| {
                // A real rate rests on a few failures, so a win has to be repeated.
                self.lab.is_clearly_higher(&tally, so_far)
                    && (self.lab.is_simulated() || {
                        let again = self.lab.sample(&choice);
                        self.lab.is_clearly_higher(&again, so_far)
                    })
            };
            if chosen.as_ref().is_none_or(&mut beats) {
                let always_fails = tally.failures == tally.runs;
                chosen = Some((choice, tally));
                if always_fails {
                    break;
                }
            }
        }
        if let Some((scenario, tally)) = chosen
            && let Some(failure) = tally.first_failure.clone()
        {
            self.lab.rate = tally.rate();
            self.adopt(scenario, failure);
        }
    }

    /// For a failure that has never been seen to pass: one run tells whether its sleeps matter.
    pub fn drop_idle_sleeps(&mut self) {
        let awake = self.best.edited(Scenario::remove_sleeps);
        if awake != self.best {
            match self.lab.fails(&awake.to_schedule()) {
                Some(failure) => self.adopt(awake, failure),
                None => self.tune_sleeps(),
            }
        }
    }
}

impl Lab<'_, '_> {
    fn sample(&mut self, scenario: &Scenario) -> Tally {
        const LAUNCHES: u32 = 2;
        let schedule = scenario.to_schedule();
        if self.is_simulated() {
            self.measure(&schedule)
        } else {
            self.measure_launches(&schedule, LAUNCHES)
        }
    }

    fn is_clearly_higher(&self, new: &Tally, old: &Tally) -> bool {
        // A real backend gives a handful of failures, and the simulator hundreds.
        let margin = if self.is_simulated() { 1.3 } else { 3.0 };
        let always_fails = new.failures == new.runs;
        new.failures > 0 && (always_fails || new.rate() > old.rate() * margin)
    }
}
