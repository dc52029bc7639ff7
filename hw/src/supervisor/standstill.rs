//! Whether a run in which no rank gets any further has hung.
//!
//! Time alone doesn't show that: a rank may be frozen, or waiting for a CPU. So a standstill is a
//! hang only when it has lasted long enough, and every rank was free to run during it.

use std::time::{Duration, Instant};

use p2pfuzz_schedule::BackendError;

use super::TICK;
use super::outside::check_not_stopped;
use super::team::Team;
use super::timeouts::Timeout;
use crate::process::CpuAccount;
use crate::protocol::HEARTBEAT;

/// A run is given up if a rank is still held up after this many timeouts, plus the extra time.
const MOST_TIMEOUTS: u32 = 3;
const MOST_EXTRA_TIME: Duration = Duration::from_secs(10);

/// The time since any rank last reached another step, or any device finished queued work.
pub(super) struct Standstill {
    /// When that was, or when the last sleep that a rank is in will end.
    pub start: Instant,
    timeout: Timeout,
    /// When `is_hang` is to be asked next.
    pub next_check: Instant,
    /// How often each rank has been heard from since `start`.
    heartbeats: Vec<u32>,
    /// By rank, for those on this machine. They are opened only when a standstill gets long.
    accounts: Option<Vec<Option<CpuAccount>>>,
}

impl Standstill {
    pub fn new(start: Instant, timeout: Timeout, ranks: usize) -> Self {
        let next_check = start + timeout.runnable / 2;
        Self { start, timeout, next_check, heartbeats: vec![0; ranks], accounts: None }
    }

    /// Ends this standstill. The next begins at `start`.
    pub fn restart(&mut self, start: Instant) {
        self.start = start;
        self.next_check = start + self.timeout.runnable / 2;
        self.heartbeats.fill(0);
        self.accounts = None;
    }

    pub fn note_heartbeat(&mut self, rank: usize) {
        self.heartbeats[rank] += 1;
    }

    /// Whether the `busy` ranks have hung. It fails if something outside them holds them up.
    pub fn is_hang(&mut self, team: &Team, busy: &[usize]) -> Result<bool, BackendError> {
        let now = Instant::now();
        let deadline = self.start + self.timeout.standstill;
        if self.accounts.is_none() {
            let open = |rank| team.connections.process(rank).and_then(CpuAccount::open);
            self.accounts = Some((0..self.heartbeats.len()).map(open).collect());
            self.next_check = deadline.max(now + self.timeout.runnable);
            return Ok(false);
        }
        check_not_stopped(&team.processes, &team.connections)?;
        self.next_check = now + (self.timeout.runnable / 8).max(TICK);
        let limit = self.timeout.standstill * MOST_TIMEOUTS + MOST_EXTRA_TIME;
        match self.held_up(team, busy) {
            None => Ok(true),
            Some(_) if now < self.start + limit => Ok(false),
            Some((rank, how)) => {
                let seconds = self.start.elapsed().as_secs();
                Err(BackendError::Disturbed(format!("rank {rank} was {how} for {seconds} s")))
            }
        }
    }

    /// A rank that hasn't yet been free to run for long enough, and why not.
    fn held_up(&mut self, team: &Team, busy: &[usize]) -> Option<(usize, &'static str)> {
        let runnable = self.timeout.runnable;
        let fewest_heartbeats = (runnable.div_duration_f64(HEARTBEAT) / 2.0).ceil() as u64;
        let mut held_up = None;
        for (rank, account) in self.accounts.iter_mut().flatten().enumerate() {
            let mut signs_of_life = u64::from(self.heartbeats[rank]);
            if let (Some(account), Some(process)) = (account, team.connections.process(rank)) {
                let usage = account.read(process, runnable);
                // A hung call may hold Python's lock, and with it the heartbeat.
                signs_of_life = signs_of_life.max(usage.time_slices);
                if usage.is_starved {
                    held_up = held_up.or(Some((rank, "starved of CPU time")));
                }
            }
            if busy.contains(&rank) && signs_of_life < fewest_heartbeats {
                held_up = held_up.or(Some((rank, "frozen or out of reach")));
            }
        }
        held_up
    }
}
