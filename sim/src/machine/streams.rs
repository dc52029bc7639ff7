//! A rank's streams. Each runs the steps that are on it, as far as the host has issued them.

use p2pfuzz_schedule::Rank;
use p2pfuzz_schedule::plan::{EventId, PostId, Step, StepId, StepKind, StreamId};

use super::execution::Execution;
use super::scheduler::Task;
use crate::fault::Flag;

/// How long a large fill takes. Other work takes no time, so it all happens meanwhile.
const SLOW_WORK_MICROS: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub(super) struct StreamState {
    /// It has run all its steps before this one, which may be on another stream.
    pub step: StepId,
    work: Work,
}

/// How far a stream is with a large fill at its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    NotBegun,
    UnderWay,
    Over,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    /// No stream could move.
    Stuck,
    /// They have gone as far as they can.
    Moved,
    /// They may have more to do, but let other tasks go first.
    Yielded,
}

impl StreamState {
    pub fn at(step: StepId) -> Self {
        Self { step, work: Work::NotBegun }
    }
}

impl Execution<'_> {
    /// With several streams, one that is picked at random moves, and then they yield.
    #[inline]
    pub fn run_streams(&mut self, rank: Rank) -> Outcome {
        let count = self.plan.ranks[rank as usize].streams;
        if count == 1 {
            return self.run_stream(rank, StreamId::DEFAULT);
        }
        let first = self.random.below(count.into()) as u16;
        let mut streams = (first..count).chain(0..first).map(StreamId);
        match streams.any(|stream| self.run_stream(rank, stream) != Outcome::Stuck) {
            true => Outcome::Yielded,
            false => Outcome::Stuck,
        }
    }

    pub fn has_happened(&self, rank: Rank, event: EventId) -> bool {
        let record = self.plan[event].step;
        record.is_none_or(|step| self.state.has_reached(rank, self.plan[step].stream, step))
    }

    pub fn end_slow_work(&mut self, rank: Rank, stream: StreamId) {
        self.state.stream(rank, stream).work = Work::Over;
        self.notify(rank);
    }

    #[inline]
    fn run_stream(&mut self, rank: Rank, own: StreamId) -> Outcome {
        let (plan, issued) = (self.plan, self.rank(rank).issued);
        let start = self.state.stream(rank, own).step;
        let (mut step, mut yields) = (start, false);
        while step < issued && !yields {
            let Step { kind, stream, .. } = plan[step];
            match kind {
                _ if stream != own => {}
                StepKind::Post(post) => {
                    self.state.stream(rank, own).step = StepId(step.0 + 1);
                    self.unblock_post(post);
                    yields = self.rank(rank).dead || self.yields(post, step);
                }
                StepKind::Wait(post) if self.state.is_done(post) => {}
                StepKind::Wait(_) => break,
                StepKind::WaitEvent(_) | StepKind::WaitStream(_) if self.state.skips(step) => {}
                StepKind::WaitEvent(event) if self.has_happened(rank, event) => {}
                StepKind::WaitStream(other) if self.state.has_reached(rank, other, step) => {}
                StepKind::WaitEvent(_) | StepKind::WaitStream(_) => break,
                StepKind::Alloc(slot) if plan[slot].is_unfilled => {}
                StepKind::Alloc(slot) if self.advance_slow_fill(rank, own, plan[slot].bytes) => {
                    break;
                }
                StepKind::Alloc(_) | StepKind::Fill(_) | StepKind::Read(_)
                    if self.is_worst_case => {}
                StepKind::Alloc(slot) => self.data.allocate(slot),
                StepKind::Fill(fill)
                    if self.advance_slow_fill(rank, own, plan[fill].extent.len) =>
                {
                    break;
                }
                StepKind::Fill(fill) => self.data.fill(fill),
                StepKind::Read(read) => self.data.read(read),
                StepKind::Free(_)
                | StepKind::Drop(_)
                | StepKind::Record(_)
                | StepKind::Sync
                | StepKind::SyncEvent(_)
                | StepKind::SyncStream(_)
                | StepKind::Sleep(_)
                | StepKind::Finish => {}
            }
            step.0 += 1;
            self.state.stream(rank, own).step = step;
        }
        match (yields, step > start) {
            (true, _) => Outcome::Yielded,
            (false, true) => Outcome::Moved,
            (false, false) => Outcome::Stuck,
        }
    }

    /// Starts or finishes a large fill, and says whether it still lasts. Only other streams can tell.
    #[inline]
    fn advance_slow_fill(&mut self, rank: Rank, stream: StreamId, bytes: u64) -> bool {
        if bytes < Flag::BUSY_BYTES || self.plan.ranks[rank as usize].streams == 1 {
            return false;
        }
        let work = &mut self.state.stream(rank, stream).work;
        let before = *work;
        *work = if before == Work::Over { Work::NotBegun } else { Work::UnderWay };
        if before == Work::NotBegun {
            self.state.scheduler.add_after(SLOW_WORK_MICROS, Task::EndWork(rank, stream));
        }
        before != Work::Over
    }

    /// Whether the stream yields after `step`, which is `post`. There is no need if it is about to
    /// block in that post's wait.
    #[inline]
    fn yields(&mut self, post: PostId, step: StepId) -> bool {
        let is_waited = self.plan[StepId(step.0 + 1)].kind == StepKind::Wait(post);
        (!is_waited || self.state.is_done(post))
            && self.state.scheduler.has_ready()
            && self.random.coin()
    }
}
