//! One run: handing out a plan, and seeing what becomes of each rank.

mod second_look;

use std::time::{Duration, Instant};

use p2pfuzz_schedule::plan::{StepId, StepKind};
use p2pfuzz_schedule::{BackendError, Observation, Patience, Plan, Rank, Stop, StopKind};

use super::connections::{Event, unexpected_reply};
use super::setup::Setup;
use super::standstill::Standstill;
use super::team::Team;
use super::timeouts::{Timeouts, Work};
use super::{TICK, exit, outside};
use crate::process::safe_to_show;
use crate::protocol::{HEARTBEAT, Reply, Request, steps_of, streams_of};

/// How long the other ranks get to say where they are, after one has crashed or returned an error.
const LAST_REPORT_TIME: Duration = HEARTBEAT.saturating_mul(3);
const ERROR_CHARS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Busy,
    Done,
    Stopped,
}

/// A run in progress.
pub(super) struct Run<'a> {
    setup: &'a Setup,
    team: &'a mut Team,
    plan: &'a Plan,
    timeouts: &'a mut Timeouts,
    work: Work,
    patience: Patience,
    states: Vec<State>,
    busy: usize,
    /// The index of the step that each rank last said it was in.
    steps: Vec<Option<u32>>,
    standstill: Standstill,
    longest_standstill: Duration,
    observation: Observation,
    /// What each rank had printed when the run failed, before any was told to end.
    pub failure_outputs: Option<Vec<String>>,
}

impl<'a> Run<'a> {
    pub fn new(
        setup: &'a Setup,
        team: &'a mut Team,
        plan: &'a Plan,
        timeouts: &'a mut Timeouts,
        patience: Patience,
    ) -> Self {
        let ranks = plan.ranks.len();
        let work = timeouts.work(plan);
        let standstill = Standstill::new(Instant::now(), timeouts.timeout(work, patience), ranks);
        Self {
            setup,
            team,
            plan,
            timeouts,
            work,
            patience,
            states: vec![State::Busy; ranks],
            busy: ranks,
            steps: vec![None; ranks],
            standstill,
            longest_standstill: Duration::ZERO,
            observation: Observation::default(),
            failure_outputs: None,
        }
    }

    /// Hands out the plan, and tells what became of it.
    pub fn watch(&mut self) -> Result<Observation, BackendError> {
        self.team.can_run_again = false;
        self.team.memory.plan_bytes = self.setup.host_bytes(self.plan);
        self.team.connections.pause = None;
        let mut result = self.follow();
        if result.is_err() || !self.observation.is_clean() {
            let outputs = self.team.processes.outputs();
            result = self.setup.check_refusal(&outputs).and(result);
            result = result.and_then(|()| self.find_cause(&outputs));
            self.failure_outputs = Some(outputs);
        }
        if result.is_err() || !self.observation.stops.is_empty() {
            // Stuck ranks spin, and would slow down whatever the caller does next.
            self.team.connections.close();
            return result.map(|()| self.take_observation());
        }
        self.team.can_run_again = true;
        let connections = &self.team.connections;
        if connections.pause.is_none() && connections.continued_worker.is_none() {
            self.timeouts.note_run(self.work, self.longest_standstill);
        }
        Ok(self.take_observation())
    }

    fn follow(&mut self) -> Result<(), BackendError> {
        for rank in 0..self.states.len() {
            let steps = steps_of(self.plan, rank as Rank);
            let streams = streams_of(self.plan, rank as Rank);
            let formulas = self.plan.formulas.clone();
            self.team.connections.send(rank, &Request::Run { steps, streams, formulas })?;
        }
        self.standstill.restart(Instant::now());
        while self.busy > 0 && self.observation.stops.is_empty() {
            match self.team.connections.next(self.standstill.next_check)? {
                Some(event) => self.note(event)?,
                None => {
                    if let Some(last_work) = self.setup.emulator_last_worked()
                        && last_work > self.standstill.start + TICK
                    {
                        self.standstill.restart(last_work);
                        continue;
                    }
                    let busy: Vec<_> = self.ranks_in(State::Busy).collect();
                    if self.standstill.is_hang(self.team, &busy)? {
                        return self.stop_busy_ranks();
                    }
                }
            }
        }
        if self.observation.stops.is_empty() {
            return self.look_again();
        }
        self.await_last_steps()?;
        self.stop_busy_ranks()
    }

    /// After a crash or an error, waits until each other rank has said where it is. The death of
    /// a rank on another machine shows only in its connection, so that gets the whole time.
    fn await_last_steps(&mut self) -> Result<(), BackendError> {
        let deadline = Instant::now() + LAST_REPORT_TIME;
        let mut unheard: Vec<_> = self.ranks_in(State::Busy).collect();
        while !self.setup.is_local() || !unheard.is_empty() {
            let Some(event) = self.team.connections.next(deadline)? else { break };
            unheard.retain(|&rank| rank != event.worker());
            self.note(event)?;
        }
        Ok(())
    }

    /// Ends a run that has failed: the ranks that are still busy are dying, or else stuck.
    fn stop_busy_ranks(&mut self) -> Result<(), BackendError> {
        for worker in self.team.connections.dying_workers() {
            self.note(Event::Lost(worker))?;
        }
        // A rank that never said where it is has stopped altogether, and the others wait for it.
        let mut stuck: Vec<_> = self.ranks_in(State::Busy).collect();
        stuck.sort_by_key(|&rank| self.steps[rank].is_some());
        stuck.into_iter().for_each(|rank| self.stop(rank, StopKind::Stuck));
        Ok(())
    }

    fn note(&mut self, event: Event) -> Result<(), BackendError> {
        let rank = event.worker();
        let Some(&state) = self.states.get(rank) else {
            // A worker beyond the world, which its launcher kills after any rank's crash.
            return Ok(());
        };
        match event {
            Event::Lost(_) if state == State::Stopped => {}
            Event::Lost(_) => self.stop(rank, StopKind::Crash("died soon after".into())),
            Event::Said(..) if state == State::Stopped => {}
            Event::Said(_, reply)
                if state == State::Done || !reply.fits(self.plan, rank as Rank) =>
            {
                return Err(unexpected_reply(rank, &reply));
            }
            Event::Said(_, Reply::At { step }) => self.reach(rank, step),
            Event::Said(_, Reply::Draining {}) => self.moved(Duration::ZERO),
            Event::Said(_, Reply::Done { diffs, guard_hits }) => {
                self.moved(Duration::ZERO);
                self.leave(rank, State::Done);
                self.observation.diffs.extend(diffs);
                self.observation.guard_hits.extend(guard_hits);
            }
            Event::Said(_, Reply::Error { step, message }) => {
                self.steps[rank] = Some(step);
                let message = safe_to_show(&message).chars().take(ERROR_CHARS).collect();
                self.stop(rank, StopKind::Error(message));
            }
            Event::Said(_, reply) => return Err(unexpected_reply(rank, &reply)),
        }
        Ok(())
    }

    fn reach(&mut self, rank: usize, step: u32) {
        self.standstill.note_heartbeat(rank);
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
        let standstill = now.saturating_duration_since(self.standstill.start);
        self.longest_standstill = self.longest_standstill.max(standstill);
        self.standstill.restart(self.standstill.start.max(now + sleep));
    }

    fn leave(&mut self, rank: usize, state: State) {
        self.busy -= usize::from(self.states[rank] == State::Busy);
        self.states[rank] = state;
    }

    fn stop(&mut self, rank: usize, kind: StopKind) {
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

    /// Puts the rank to blame first, and says how it died. It fails if the cause lies outside.
    fn find_cause(&mut self, outputs: &[String]) -> Result<(), BackendError> {
        let Team { connections, processes, memory, .. } = &mut *self.team;
        let stops = &mut self.observation.stops;
        order_by_blame(stops, |rank| exit::called_mpi_abort(&outputs[rank as usize]));
        let is_crash = |stop: &&Stop| matches!(stop.kind, StopKind::Crash(_));
        let dead: Vec<_> = stops.iter().filter(is_crash).map(|stop| stop.rank as usize).collect();
        outside::check_not_stopped(processes, connections)?;
        if !dead.is_empty() {
            connections.close();
            let report = outside::exit_report(processes, &dead, *memory)?;
            stops[0].kind = StopKind::Crash(report);
        } else if !stops.is_empty() {
            outside::check_parent(processes, *memory)?;
            outside::check_not_paused(connections)?;
        }
        if let Some(StopKind::Crash(text) | StopKind::Error(text)) =
            stops.first_mut().map(|stop| &mut stop.kind)
        {
            *text = self.setup.with_caveat(text);
        }
        Ok(())
    }

    /// What was seen, in an order that doesn't depend on which rank answered first.
    fn take_observation(&mut self) -> Observation {
        let mut observation = std::mem::take(&mut self.observation);
        observation.diffs.sort_by_key(|diff| diff.read);
        observation.guard_hits.sort_by_key(|hit| hit.slot);
        observation
    }
}

/// Sorts crashes before errors, and otherwise keeps the order in which they were reported. A crash
/// causes errors on other ranks, which may be reported first. An error never causes a crash.
fn order_by_blame(stops: &mut [Stop], ended_the_job: impl Fn(Rank) -> bool) {
    stops.sort_by_key(|stop| match stop.kind {
        StopKind::Crash(_) if ended_the_job(stop.rank) => 0,
        StopKind::Crash(_) => 1,
        StopKind::Error(_) => 2,
        StopKind::Stuck => 3,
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
        order_by_blame(&mut stops, |_| false);
        assert_eq!(stops.map(|stop| stop.rank), [3, 2, 0, 1]);
    }
}
