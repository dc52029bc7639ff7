//! The ranks of one launch, once they are ready.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::Launch;

use super::connections::Connections;
use super::forker::Forker;
use super::outside::{self, MemoryUse};
use super::processes::Processes;
use super::setup::Setup;

pub(super) struct Team {
    pub connections: Connections,
    pub processes: Processes,
    pub launch: Launch,
    /// The machine of each worker.
    pub hosts: Vec<String>,
    pub memory: MemoryUse,
    /// The most host memory that one of its runs has taken.
    pub most_bytes: u64,
    /// How long the ranks took to get ready.
    pub start_time: Duration,
    /// Whether every rank has finished every run that it was given.
    pub is_whole: bool,
}

impl Team {
    /// Whether nothing has happened to ranks that have been waiting for their first run.
    pub fn is_untouched(&mut self) -> bool {
        matches!(self.connections.next(Instant::now()), Ok(None))
            && self.connections.dying_workers().is_empty()
            && self.processes.parent_exit().is_none()
            && outside::check_not_stopped(&self.processes, &self.connections).is_ok()
    }

    /// Ends the ranks. Their forker comes back, if they had one and it still works.
    pub fn end(mut self, setup: &Setup) -> Option<Forker> {
        self.connections.close();
        self.processes.end(setup)
    }
}
