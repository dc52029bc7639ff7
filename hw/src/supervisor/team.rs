//! The ranks of one launch, once they are ready.

use std::time::Duration;

use p2pfuzz_schedule::Launch;

use super::connections::Connections;
use super::outside::MemoryUse;
use super::processes::Processes;

pub(super) struct Team {
    pub connections: Connections,
    pub processes: Processes,
    pub launch: Launch,
    /// The machine of each worker.
    pub hosts: Vec<String>,
    pub memory: MemoryUse,
    /// The most host memory that one of its runs has taken.
    pub peak_bytes: u64,
    /// How long the ranks took to get ready.
    pub start_time: Duration,
    /// Whether every rank has finished every run that it was given.
    pub can_run_again: bool,
}
