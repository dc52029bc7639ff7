//! One run of a plan: each rank's host, which posts, waits and feeds its [streams](super::streams).

use p2pfuzz_schedule::plan::{PostId, Step, StepId, StepKind, StreamId};
use p2pfuzz_schedule::{Plan, Rank, Stop, StopKind};

use super::data::Data;
use super::random::Random;
use super::scheduler::Task;
use super::setup::Arrival;
use super::state::{Posting, RankState, State, Turn};
use super::streams::Outcome;
use crate::{Matching, Profile};

/// A sleep of this length goes unnoticed half the time; one of 20 ms, once in 10,000.
const JITTER_MICROS: u64 = 2;

pub(super) struct Execution<'a> {
    pub plan: &'a Plan,
    pub matching: &'a Matching,
    pub profile: &'a Profile,
    pub state: &'a mut State,
    pub random: &'a mut Random,
    pub data: Data<'a>,
    /// Every post blocks its host and no data moves: the run only shows who can get stuck.
    pub is_worst_case: bool,
}

impl Execution<'_> {
    /// Goes on until nothing more can happen.
    pub fn run(&mut self) {
        while let Some(task) = self.state.scheduler.next(self.random) {
            match task {
                Task::Turn(rank) => self.turn(rank),
                Task::Transfer(recv) => self.transfer(recv),
                Task::Wake(rank) => self.resume(rank),
                Task::EndWork(rank, stream) => self.end_slow_work(rank, stream),
            }
        }
    }

    /// The ranks that died, and then those that are stuck.
    pub fn stops(&mut self) -> Vec<Stop> {
        let mut stops = std::mem::take(&mut self.state.stops);
        for ((state, plan), rank) in self.state.ranks.iter().zip(&self.plan.ranks).zip(0..) {
            if !state.dead && !self.state.has_reached(rank, StreamId::DEFAULT, plan.steps.end()) {
                stops.push(Stop { rank, step: Some(state.host), kind: StopKind::Stuck });
            }
        }
        stops
    }

    #[inline]
    pub fn rank(&mut self, rank: Rank) -> &mut RankState {
        &mut self.state.ranks[rank as usize]
    }

    /// Gives `rank` another turn, since something that it waits for may have happened.
    #[inline]
    pub fn notify(&mut self, rank: Rank) {
        if std::mem::replace(&mut self.rank(rank).turn, Turn::Due) == Turn::None {
            self.state.scheduler.add(Task::Turn(rank));
        }
    }

    fn resume(&mut self, rank: Rank) {
        self.rank(rank).paused = false;
        self.notify(rank);
    }

    /// Runs the host as far as it can go, then the streams. Other ranks only see the streams, so it
    /// is enough that those yield to other tasks at random.
    fn turn(&mut self, rank: Rank) {
        while !self.rank(rank).dead {
            self.rank(rank).turn = Turn::Running;
            let awaits_streams = !self.rank(rank).paused && self.run_host(rank);
            let outcome = self.run_streams(rank);
            if outcome == Outcome::Yielded {
                return self.state.scheduler.add(Task::Turn(rank));
            }
            let state = self.rank(rank);
            if state.turn == Turn::Running && !(awaits_streams && outcome == Outcome::Moved) {
                state.turn = Turn::None;
                return;
            }
        }
    }

    /// Says whether the host has stopped for all its streams to catch up.
    fn run_host(&mut self, rank: Rank) -> bool {
        let share = &self.plan.ranks[rank as usize];
        let steps = &self.plan.steps[..share.steps.end().index()];
        let mut step = self.rank(rank).host;
        while let Some(&Step { kind, .. }) = steps.get(step.index()) {
            if share.streams > 1 && self.has_own_work(rank, step) {
                break;
            }
            let goes_on = match kind {
                StepKind::Post(post) => self.post(rank, post),
                StepKind::Wait(post) => {
                    !self.profile.wait_blocks_host(&self.plan[post]) || self.state.is_done(post)
                }
                StepKind::SyncEvent(event) => self.has_happened(rank, event),
                StepKind::SyncStream(stream) => self.state.has_reached(rank, stream, step),
                StepKind::Sync => self.is_idle(rank, step, self.profile.sync_completes),
                StepKind::Finish => self.is_idle(rank, step, true),
                StepKind::Sleep(micros) if self.sleep(rank, micros) => {
                    step.0 += 1;
                    false
                }
                StepKind::Alloc(_)
                | StepKind::Fill(_)
                | StepKind::Read(_)
                | StepKind::Free(_)
                | StepKind::Drop(_)
                | StepKind::Record(_)
                | StepKind::WaitEvent(_)
                | StepKind::WaitStream(_)
                | StepKind::Sleep(_) => true,
            };
            if !goes_on {
                break;
            }
            step.0 += 1;
        }
        let state = self.rank(rank);
        state.host = step;
        state.issued = StepId(step.0 + u32::from(state.posting == Posting::Blocking));
        steps
            .get(step.index())
            .is_some_and(|it| matches!(it.kind, StepKind::Sync | StepKind::Finish))
    }

    /// Whether the step before `step` is the host's own, and still to be run.
    fn has_own_work(&self, rank: Rank, step: StepId) -> bool {
        step > self.plan.ranks[rank as usize].steps.start()
            && self.plan[StepId(step.0 - 1)].stream == StreamId::HOST
            && !self.state.has_reached(rank, StreamId::HOST, step)
    }

    fn is_idle(&mut self, rank: Rank, step: StepId, with_posts: bool) -> bool {
        let mut streams = (0..self.plan.ranks[rank as usize].streams).map(StreamId);
        streams.all(|stream| self.state.has_reached(rank, stream, step))
            && (!with_posts || self.rank(rank).unfinished_posts == 0)
    }

    /// Says whether the host now sleeps.
    fn sleep(&mut self, rank: Rank, micros: u32) -> bool {
        let noticed = self.random.below(u64::from(micros) + JITTER_MICROS) >= JITTER_MICROS;
        if noticed {
            self.pause(rank, micros);
            self.rank(rank).lagging = true;
        }
        noticed
    }

    fn pause(&mut self, rank: Rank, micros: u32) {
        self.rank(rank).paused = true;
        self.state.scheduler.add_after(micros, Task::Wake(rank));
    }

    /// Takes the host through as much of posting as it can do now, and says whether that is all.
    #[inline]
    fn post(&mut self, rank: Rank, post: PostId) -> bool {
        let mut posting = self.rank(rank).posting;
        if posting == Posting::Creating && self.profile.lazy_communicators {
            let arrival = self.state.setup.create(self.matching.comm(post), rank);
            if !self.meet(rank, arrival, Posting::Connecting) {
                return false;
            }
        }
        if matches!(posting, Posting::Creating | Posting::Connecting)
            && self.profile.lazy_connections
        {
            let arrival = self.state.setup.connect(post, rank);
            if !self.meet(rank, arrival, Posting::Handing) {
                return false;
            }
        }
        if posting != Posting::Blocking {
            let state = self.rank(rank);
            state.unfinished_posts += 1;
            state.lagging = false;
            let blocks = self.is_worst_case || (self.profile.posts_may_block && self.random.coin());
            posting = if blocks { Posting::Blocking } else { Posting::Creating };
        } else if self.state.is_done(post) {
            posting = Posting::Creating;
        }
        self.rank(rank).posting = posting;
        posting != Posting::Blocking
    }

    /// Says whether the host goes on at once from a rendezvous. If not, it resumes at `next`.
    #[inline]
    fn meet(&mut self, rank: Rank, arrival: Arrival, next: Posting) -> bool {
        match arrival {
            Arrival::Last(None) => return true,
            Arrival::Early => self.rank(rank).paused = true,
            Arrival::Last(mut waiting) => {
                while let Some(other) = waiting {
                    self.resume(other);
                    waiting = self.state.setup.ahead_of(other);
                }
                if !self.rank(rank).lagging {
                    return true;
                }
                // A rank that slept also leaves last. Otherwise set-up would undo its delay.
                self.pause(rank, 0);
            }
        }
        self.rank(rank).posting = next;
        false
    }
}
