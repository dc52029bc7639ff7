//! What may happen next, and the choice among it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use p2pfuzz_schedule::Rank;
use p2pfuzz_schedule::plan::{OpId, StreamId};

use super::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    /// The message of this receive moves.
    Transfer(OpId),
    /// The rank's host and streams go on.
    Turn(Rank),
    /// The rank's host ends its sleep.
    Wake(Rank),
    /// The stream is through with a large fill.
    EndWork(Rank, StreamId),
}

/// Work takes no time and happens in any order. The clock moves only when all that is left is
/// timers, so a rank that sleeps is later than anything that can happen without it.
#[derive(Clone, Debug, Default)]
pub(super) struct Scheduler {
    ready: Vec<Task>,
    timers: BinaryHeap<Reverse<(u64, Task)>>,
    now_micros: u64,
}

impl Scheduler {
    pub fn reset(&mut self) {
        self.ready.clear();
        self.timers.clear();
        self.now_micros = 0;
    }

    #[inline]
    pub fn add(&mut self, task: Task) {
        self.ready.push(task);
    }

    /// With no delay, `task` comes once nothing is ready.
    pub fn add_after(&mut self, micros: u32, task: Task) {
        self.timers.push(Reverse((self.now_micros + u64::from(micros), task)));
    }

    /// Whether something could happen now.
    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub fn next(&mut self, random: &mut Random) -> Option<Task> {
        match self.ready.len() {
            0 => self.expire_timers().then(|| self.next(random))?,
            1 => self.ready.pop(),
            len => Some(self.ready.swap_remove(random.below(len as u64) as usize)),
        }
    }

    /// Makes the earliest timers' tasks ready, if there are any.
    fn expire_timers(&mut self) -> bool {
        let Some(&Reverse((now, _))) = self.timers.peek() else { return false };
        self.now_micros = now;
        while let Some(&Reverse((_, task))) = self.timers.peek().filter(|timer| timer.0.0 == now) {
            self.timers.pop();
            self.ready.push(task);
        }
        true
    }
}
