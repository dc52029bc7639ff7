//! Reading the memory of wrong reads again, to tell late data from lost data.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Patience};

use super::{Event, Run, State};
use crate::protocol::{Reply, Request};

/// The pauses before each look at wrong reads. Every sender has finished before the first.
const LOOK_PAUSES_MILLIS: [u64; 5] = [2, 8, 30, 60, 100];
/// A run with the short deadline is one of many, and gets only the first looks.
const SHORT_LOOKS: usize = 3;
const LOOK_TIME: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// Has wrong reads looked at again, after longer and longer pauses, until all have healed.
    pub(super) fn look_again(&mut self) -> Result<(), BackendError> {
        let slack = self.timeouts.slack();
        let mut pauses = LOOK_PAUSES_MILLIS.map(Duration::from_millis);
        pauses[pauses.len() - 1] += slack;
        let looks = if self.patience == Patience::Long { pauses.len() } else { SHORT_LOOKS };
        for pause in pauses.into_iter().take(looks) {
            if self.ranks_with_wrong_reads().is_empty() {
                break;
            }
            let resume = Instant::now() + pause;
            while let Some(event) = self.team.connections.next(resume)? {
                self.note(event)?;
            }
            self.look_once(LOOK_TIME + slack)?;
        }
        Ok(())
    }

    fn ranks_with_wrong_reads(&self) -> Vec<usize> {
        let wrong = self.observation.diffs.iter().filter(|diff| !diff.healed);
        let ranks = wrong.map(|diff| self.plan.rank_of(self.plan[diff.read].step) as usize);
        let mut ranks: Vec<_> = ranks.filter(|&rank| self.states[rank] == State::Done).collect();
        ranks.dedup();
        ranks
    }

    fn look_once(&mut self, limit: Duration) -> Result<(), BackendError> {
        let mut asked = self.ranks_with_wrong_reads();
        for &rank in &asked {
            self.team.connections.send(rank, &Request::LookAgain {})?;
        }
        let deadline = Instant::now() + limit;
        while asked.iter().any(|&rank| self.states[rank] == State::Done) {
            match self.team.connections.next(deadline)? {
                Some(Event::Said(rank, reply)) if asked.contains(&rank) => {
                    asked.retain(|&other| other != rank);
                    // Whatever else a rank says now, its reads were wrong and didn't heal.
                    let Reply::Healed { reads } = reply else { continue };
                    let diffs = self.observation.diffs.iter_mut();
                    diffs.for_each(|diff| diff.healed |= reads.contains(&diff.read));
                }
                Some(event) => self.note(event)?,
                None => break,
            }
        }
        Ok(())
    }
}
