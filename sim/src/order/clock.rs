//! Vector clocks over one rank's streams.

use p2pfuzz_schedule::plan::{StepId, StreamId};

/// A stream has run up to and including a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Which stream.
    pub stream: StreamId,
    /// Which step.
    pub step: StepId,
}

/// All that is known to have happened by some moment.
///
/// A stream learns of the others only when it waits, so its steps in between share one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Clock {
    pub at: Moment,
    /// How far the other streams are known to have got.
    pub others: VectorId,
}

/// Where a vector starts in its [`Vectors`]. The default is the vector that knows of nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct VectorId(usize);

/// Vectors that have, for each stream, the first step that isn't known to have happened.
#[derive(Clone, Debug, Default)]
pub(super) struct Vectors {
    streams: usize,
    entries: Vec<u32>,
}

impl Vectors {
    pub fn reset(&mut self, streams: u16) {
        self.streams = streams.into();
        crate::refill(&mut self.entries, self.streams, 0);
    }

    /// The first step of `stream` that `clock` doesn't know of.
    #[inline]
    fn entry(&self, clock: Clock, stream: StreamId) -> u32 {
        if stream == clock.at.stream {
            clock.at.step.0 + 1
        } else {
            self.entries[clock.others.0 + stream.index()]
        }
    }

    /// Whether `moment` has passed by `clock`.
    #[inline]
    pub fn has_passed(&self, moment: Moment, clock: Clock) -> bool {
        // The host queues every step, so whatever it did earlier has happened.
        let stream = if moment.stream == StreamId::HOST { clock.at.stream } else { moment.stream };
        moment.step.0 < self.entry(clock, stream)
    }

    /// The vector of `clock` once it has learnt all that `other` knows.
    pub fn join(&mut self, clock: Clock, other: Clock) -> VectorId {
        let streams = || (0..self.streams as u16).map(StreamId);
        let is_news = |stream: StreamId| {
            stream != StreamId::HOST && self.entry(other, stream) > self.entry(clock, stream)
        };
        if !streams().any(is_news) {
            return clock.others;
        }
        let joined = VectorId(self.entries.len());
        for stream in streams() {
            self.entries.push(self.entry(clock, stream).max(self.entry(other, stream)));
        }
        joined
    }

    /// The vector that knows of every step up to and including `step`, on all streams.
    pub fn everything_up_to(&mut self, step: StepId) -> VectorId {
        let start = self.entries.len();
        self.entries.resize(start + self.streams, step.0 + 1);
        VectorId(start)
    }
}
