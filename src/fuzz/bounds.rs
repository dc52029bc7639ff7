//! How large schedules get. That is settled before the first one runs, so neither the tester's
//! memory nor the ranks' grows as a campaign goes on.

use std::time::Duration;

use crate::fuzz::scenario::Message;

/// One message may take a sixteenth of the budget, at a gigabyte a second.
const BYTES_PER_SECOND: f64 = 1e9 / 16.0;
/// The messages in a schedule, for a budget of one second.
const MESSAGES_AT_ONE_SECOND: f64 = 4000.0;
/// What the tester and the ranks may take to keep track of one small message.
const MEMORY_PER_MESSAGE: u64 = 50_000;

/// The largest cases that a search can afford.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    /// The most bytes in one message.
    pub bytes: u64,
    /// The most messages, or collectives, in one schedule.
    pub messages: u64,
}

impl Bounds {
    /// The budget of a search that is given none.
    pub const USUAL_BUDGET: Duration = Duration::from_secs(60);

    pub fn new(budget: Duration, max_memory: u64) -> Self {
        let seconds = budget.as_secs_f64().max(1.0);
        // A library's time is often quadratic in the length of its queues.
        let messages = (MESSAGES_AT_ONE_SECOND * seconds.sqrt()) as u64;
        Self {
            bytes: ((BYTES_PER_SECOND * seconds) as u64).min(Message::largest_in(max_memory)),
            messages: messages.min(max_memory / MEMORY_PER_MESSAGE).max(1),
        }
    }
}
