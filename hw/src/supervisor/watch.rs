//! One run: handing out a plan, and seeing what becomes of each rank.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::plan::{StepId, StepKind};
use p2pfuzz_schedule::{BackendError, Observation, Plan, Rank, Stop, StopKind};

use super::switchboard::{Event, out_of_place};
use super::team::Team;
use crate::Session;
use crate::process::printable;
use crate::protocol::{HEARTBEAT, Order, Program, Reply, Request};

/// How long the other ranks may go on after one has crashed or returned an error.
const AFTERMATH: Duration = HEARTBEAT.saturating_mul(3);
/// The pauses before each look at wrong reads. Every sender has finished before the first.
const LOOK_PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(40), Duration::from_millis(150)];
const LOOK_TIME: Duration = Duration::from_secs(10);
const ERROR_CHARS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Busy,
    Done,
    Stopped,
}

/// A run in progress.
pub(super) struct Watch<'a> {
    session: &'a Session,
    team: &'a mut Team,
    plan: &'a Plan,
    states: Vec<State>,
    busy: usize,
    /// The index of the step that each rank last said it was in.
    steps: Vec<Option<u32>>,
    /// When the last progress was made, or when the last sleep that a rank is in will end.
    moving_until: Instant,
    first_stop: Option<Instant>,
    observation: Observation,
    pub longest_standstill: Duration,
}

impl<'a> Watch<'a> {
    pub fn start(
        session: &'a Session,
        team: &'a mut Team,
        plan: &'a Plan,
    ) -> Result<Self, BackendError> {
        let ranks = plan.ranks.len();
        for rank in 0..ranks {
            team.board.send(session, rank, &Order::Run(Program::new(plan, rank as Rank)))?;
        }
        Ok(Self {
            session,
            team,
            plan,
            states: vec![State::Busy; ranks],
            busy: ranks,
            steps: vec![None; ranks],
            moving_until: Instant::now(),
            first_stop: None,
            observation: Observation::default(),
            longest_standstill: Duration::ZERO,
        })
    }

    /// Waits until every rank has finished or stopped, or none has moved for `allowance`.
    pub fn wait(&mut self, allowance: Duration) -> Result<(), BackendError> {
        while self.busy > 0 {
            let deadline = match self.first_stop {
                Some(stopped) => stopped + AFTERMATH,
                None => self.moving_until + allowance,
            };
            match self.team.board.next(self.session, deadline)? {
                Some(event) => self.note(event)?,
                // The tool itself was held up, as by Ctrl-Z, and the ranks probably with it.
                None if deadline.elapsed() > allowance && self.first_stop.is_none() => {
                    self.moving_until = Instant::now();
                }
                None => break,
            }
        }
        // A rank that never said where it is has stopped altogether, and the others wait for it.
        let mut stuck: Vec<_> = self.ranks_in(State::Busy).collect();
        stuck.sort_by_key(|&rank| self.steps[rank].is_some());
        stuck.into_iter().for_each(|rank| self.stop(rank, StopKind::Stuck));
        Ok(())
    }

    fn note(&mut self, event: Event) -> Result<(), BackendError> {
        let (Event::Said(rank, _) | Event::Lost(rank)) = event;
        let Some(&state) = self.states.get(rank) else {
            // A spare, which its launcher kills after any rank's crash.
            return Ok(());
        };
        match event {
            Event::Lost(_) if state == State::Stopped => {}
            Event::Lost(_) => self.stop(rank, StopKind::Crash(String::new())),
            Event::Said(..) if state == State::Stopped => {}
            Event::Said(_, reply)
                if state == State::Done || !reply.fits(self.plan, rank as Rank) =>
            {
                return Err(out_of_place(rank, &reply));
            }
            Event::Said(_, Reply::At { step }) => self.reach(rank, step),
            Event::Said(_, Reply::Done { diffs, guard_hits }) => {
                self.moved(Duration::ZERO);
                self.leave(rank, State::Done);
                self.observation.diffs.extend(diffs);
                self.observation.guard_hits.extend(guard_hits);
            }
            Event::Said(_, Reply::Error { step, message }) => {
                self.steps[rank] = Some(step);
                let message: String = message.chars().take(ERROR_CHARS).collect();
                self.stop(rank, StopKind::Error(printable(&message)));
            }
            Event::Said(_, reply) => return Err(out_of_place(rank, &reply)),
        }
        Ok(())
    }

    fn reach(&mut self, rank: usize, step: u32) {
        if self.steps[rank] < Some(step) {
            self.steps[rank] = Some(step);
            match self.step_id(rank).map(|step| self.plan[step].kind) {
                Some(StepKind::Sleep(micros)) => self.moved(Duration::from_micros(micros.into())),
                _ => self.moved(Duration::ZERO),
            }
        }
    }

    fn moved(&mut self, sleep: Duration) {
        let now = Instant::now();
        let standstill = now.saturating_duration_since(self.moving_until);
        self.longest_standstill = self.longest_standstill.max(standstill);
        self.moving_until = self.moving_until.max(now + sleep);
    }

    fn leave(&mut self, rank: usize, state: State) {
        self.busy -= usize::from(self.states[rank] == State::Busy);
        self.states[rank] = state;
    }

    fn stop(&mut self, rank: usize, kind: StopKind) {
        self.first_stop.get_or_insert_with(Instant::now);
        let step = self.step_id(rank).filter(|_| self.states[rank] == State::Busy);
        self.leave(rank, State::Stopped);
        self.observation.stops.push(Stop { rank: rank as Rank, step, kind });
    }

    fn step_id(&self, rank: usize) -> Option<StepId> {
        let steps = self.plan.ranks[rank].steps;
        Some(StepId(steps.start().0 + self.steps[rank]?.min(steps.len() as u32 - 1)))
    }

    fn ranks_in(&self, state: State) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(move |&rank| self.states[rank] == state)
    }

    /// Has wrong reads looked at again, after longer and longer pauses, until all have healed.
    pub fn look_again(&mut self, slack: Duration) -> Result<(), BackendError> {
        let [first, second, last] = LOOK_PAUSES;
        for pause in [first, second, last + slack] {
            if self.ranks_with_wrong_reads().is_empty() {
                break;
            }
            let resume = Instant::now() + pause;
            while let Some(event) = self.team.board.next(self.session, resume)? {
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
            self.team.board.send(self.session, rank, &Request::LookAgain {})?;
        }
        let deadline = Instant::now() + limit;
        while asked.iter().any(|&rank| self.states[rank] == State::Done) {
            match self.team.board.next(self.session, deadline)? {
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

    /// What was seen, in an order that doesn't depend on which rank answered first.
    pub fn finish(mut self) -> Result<Observation, BackendError> {
        let Observation { stops, diffs, guard_hits } = &mut self.observation;
        diffs.sort_by_key(|diff| diff.read);
        guard_hits.sort_by_key(|hit| hit.slot);
        order_by_blame(stops);
        for (place, stop) in stops.iter_mut().enumerate() {
            let StopKind::Crash(how) = &mut stop.kind else { break };
            *how = match place {
                0 => {
                    self.team.board.hang_up();
                    self.team.parent.obituary(self.session, stop.rank as usize)?
                }
                _ => "died soon after".into(),
            };
        }
        Ok(self.observation)
    }
}

/// `stops` come in the order in which they were heard of. A rank stays alive after an error, so
/// an error causes no crash. But a crash causes errors, and those may be heard of first.
fn order_by_blame(stops: &mut [Stop]) {
    stops.sort_by_key(|stop| match stop.kind {
        StopKind::Crash(_) => 0,
        StopKind::Error(_) => 1,
        StopKind::Stuck => 2,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_crash_is_blamed_even_if_an_error_was_heard_of_before() {
        let (crash, error) = (StopKind::Crash(String::new()), StopKind::Error(String::new()));
        let heard = [(0, error), (3, crash.clone()), (2, crash), (1, StopKind::Stuck)];
        let mut stops = heard.map(|(rank, kind)| Stop { rank, step: None, kind });
        order_by_blame(&mut stops);
        assert_eq!(stops.map(|stop| stop.rank), [3, 2, 0, 1]);
    }
}
