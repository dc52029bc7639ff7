//! Getting fresh ranks in the quickest way that works: started ahead, forked, or started now.

use std::sync::Arc;

use p2pfuzz_schedule::{BackendError, Launch};

use super::background::Background;
use super::forker::Forkers;
use super::setup::Setup;
use super::start::{FailedStart, start_team};
use super::team::Team;

/// Ranks that are starting in the background, or have started.
pub(super) type NextTeam = Background<Result<Team, Box<FailedStart>>>;

#[derive(Default)]
pub(super) struct Supply {
    next: Option<(Launch, NextTeam)>,
    /// Set once it is clear that the machine has no room for two sets of ranks.
    is_one_at_a_time: bool,
    forkers: Forkers,
}

impl Supply {
    /// Starts ranks for `launch` in the background, in place of any others that are there.
    pub fn expect(&mut self, setup: &Arc<Setup>, launch: &Launch) {
        self.drop_unless_fit(setup, launch);
        if self.next.is_some() || self.is_one_at_a_time || !setup.can_start_ahead(launch) {
            return;
        }
        let mut forker = None;
        if self.forkers.are_used(setup) {
            forker = self.forkers.take_idle(setup, launch);
            if forker.is_none() {
                // A launch is quicker with the forker in use than by waiting for this one.
                return self.forkers.load_ahead(setup, launch);
            }
        }
        let (shared, wanted) = (setup.clone(), launch.clone());
        let start = move |interrupt| start_team(&shared, &wanted, forker, &interrupt);
        let next = Background::start(setup.session.interrupt(), start);
        self.next = next.map(|next| (launch.clone(), next));
    }

    /// The ranks that were started ahead, if there are any.
    pub fn next_team(&self) -> Option<&NextTeam> {
        self.next.as_ref().map(|(_, next)| next)
    }

    /// Ranks that are ready for `launch`, and have run nothing.
    pub fn take(&mut self, setup: &Setup, launch: &Launch) -> Result<Team, Box<FailedStart>> {
        self.drop_unless_fit(setup, launch);
        let mut failed_ahead = false;
        match self.next.take().map(|(_, next)| next.join()) {
            Some(Ok(mut team)) => match team.is_untouched() {
                true => return Ok(team),
                false => self.end(setup, team),
            },
            Some(Err(failed)) => {
                use BackendError::{Disturbed, Interrupted};
                failed_ahead = !matches!(failed.error, Disturbed(_) | Interrupted);
                self.forkers.put_back(failed.forker);
            }
            None => {}
        }
        let team = self.start(setup, launch)?;
        // They start alone, but not beside others: on a GPU in exclusive mode, say.
        self.is_one_at_a_time |= failed_ahead;
        Ok(team)
    }

    pub fn end(&mut self, setup: &Setup, team: Team) {
        self.forkers.put_back(team.end(setup));
    }

    /// Ends the ranks that were started ahead, and starts no more.
    pub fn stop_starting_ahead(&mut self, setup: &Setup) {
        self.is_one_at_a_time = true;
        self.drop_next(setup);
    }

    fn drop_unless_fit(&mut self, setup: &Setup, launch: &Launch) {
        let fits = |next: &Launch| next.world == launch.world && next.switch == launch.switch;
        if self.next.as_ref().is_some_and(|(next, _)| !fits(next)) {
            self.drop_next(setup);
        }
    }

    fn drop_next(&mut self, setup: &Setup) {
        let Some((_, next)) = self.next.take() else { return };
        next.cancel();
        match next.join() {
            Ok(team) => self.end(setup, team),
            Err(failed) => self.forkers.put_back(failed.forker),
        }
    }

    fn start(&mut self, setup: &Setup, launch: &Launch) -> Result<Team, Box<FailedStart>> {
        let interrupt = setup.session.interrupt();
        if !self.forkers.are_used(setup) {
            return start_team(setup, launch, None, interrupt);
        }
        let forker = self.forkers.take(setup, launch).map_err(FailedStart::from)?;
        match start_team(setup, launch, Some(forker), interrupt) {
            Ok(team) => {
                self.forkers.works = Some(true);
                Ok(team)
            }
            // Once forking has worked, a setting that the library rejects is the likelier cause.
            Err(mut failed) if !self.may_be_the_forks_fault(&failed.error, launch) => {
                self.forkers.put_back(failed.forker.take());
                Err(failed)
            }
            Err(failed) => {
                drop(failed);
                let team = start_team(setup, launch, None, interrupt)?;
                self.forkers.works.get_or_insert(false);
                Ok(team)
            }
        }
    }

    fn may_be_the_forks_fault(&self, error: &BackendError, launch: &Launch) -> bool {
        let has_other_cause = self.forkers.works.is_some() && !launch.switch.0.is_empty();
        matches!(error, BackendError::Failed(_)) && !has_other_cause
    }
}
