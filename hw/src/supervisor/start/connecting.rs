//! Waiting for the workers of a launch to connect, and why some don't.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::BackendError;

use super::{Listener, STOP_CHECK_INTERVAL, Starting, outside};
use crate::process::{ending, quote};
use crate::protocol::Hello;
use crate::protocol::link::Link;

/// How long after the first worker the last may connect, under a launcher on this machine. One
/// that was killed before connecting shows in no other way: mpiexec waits for the rest in silence.
const LAST_WORKER_TIME: Duration = Duration::from_secs(30);
/// A process that prints this much without connecting is no worker.
const FLOOD_BYTES: u64 = 64 << 20;

impl Starting<'_> {
    /// Waits for every worker to say `hello`, and gives them by rank.
    pub(super) fn admit_all(
        &mut self,
        mut listener: Listener,
        ranks: u32,
    ) -> Result<Vec<(Hello, Link)>, BackendError> {
        let began = Instant::now();
        let mut deadline = began + self.limit;
        let mut next_stop_check = began + STOP_CHECK_INTERVAL;
        let mut workers = BTreeMap::new();
        let mut size = None;
        while size != Some(workers.len() as u32) {
            self.setup.session.interrupt().check()?;
            let admitted = listener.admit()?;
            if admitted.is_empty() {
                self.check_still_starting()?;
            } else if self.processes.has_launcher() && self.setup.is_local() {
                deadline = Instant::now() + LAST_WORKER_TIME;
            }
            for (hello, link) in admitted {
                let rank = hello.rank;
                check_place(&hello, *size.get_or_insert(hello.size), ranks)?;
                if workers.insert(rank, (hello, link)).is_some() {
                    return Err(BackendError::Failed(format!("two workers are rank {rank}")));
                }
            }
            if Instant::now() > next_stop_check {
                // Time in which the tool itself was stopped doesn't count.
                deadline += next_stop_check.elapsed();
                next_stop_check = Instant::now() + STOP_CHECK_INTERVAL;
                self.check_none_stopped()?;
            }
            if Instant::now() > deadline {
                let wanted = size.unwrap_or(ranks);
                let absent: Vec<_> = (0..wanted).filter(|r| !workers.contains_key(r)).collect();
                drop(workers);
                return Err(self.explain_absence(&absent, wanted, listener.refused, began));
            }
        }
        Ok(workers.into_values().collect())
    }

    /// Fails if the ranks that haven't connected yet never will.
    fn check_still_starting(&mut self) -> Result<(), BackendError> {
        let parent = self.processes.parent_exit();
        outside::check_parent(&mut self.processes, self.memory)?;
        let exits = self.processes.rank_exits();
        // A launcher kills the other ranks when one fails, so blame a rank that wasn't killed.
        let is_own = |status| self.memory.check_exit("", Some(status)).is_ok();
        let cause = exits.iter().find(|(_, status)| is_own(**status)).or(exits.first_key_value());
        let (who, status, output) = match (cause, parent) {
            (Some((&rank, &status)), _) if parent.is_some() || !self.processes.has_launcher() => {
                (format!("rank {rank}"), status, self.processes.output_about(rank))
            }
            (_, Some((who, status))) => (who.into(), status, self.processes.shared_output()),
            _ if self.processes.job().output(0).total() < FLOOD_BYTES => return Ok(()),
            _ => {
                let output = quote(&self.processes.output_about(0));
                let message = format!("a worker prints garbage and doesn't connect{output}");
                return Err(BackendError::Failed(message));
            }
        };
        self.memory.check_exit(&who, Some(status))?;
        let (ending, output) = (ending(status), quote(&output));
        Err(BackendError::Failed(format!("{who} {ending} before the ranks had connected{output}")))
    }

    /// Why some workers haven't connected in time. The others have been told to end.
    fn explain_absence(
        &mut self,
        absent: &[u32],
        wanted: u32,
        refused: u32,
        began: Instant,
    ) -> BackendError {
        let seconds = began.elapsed().as_secs();
        let first = absent.first().map_or(0, |&rank| rank as usize);
        if self.processes.has_launcher()
            && let Some(status) = self.processes.await_exit(first)
            && let Err(killed) = self.memory.check_exit(&format!("rank {first}"), Some(status))
        {
            return killed;
        }
        let refused = match refused {
            0 => String::new(),
            count => format!(", and {count} connections didn't show this run's secret"),
        };
        BackendError::Failed(format!(
            "only {} of {wanted} workers connected within {seconds} s{refused}{}",
            wanted as usize - absent.len(),
            quote(&self.processes.output_about(first))
        ))
    }
}

fn check_place(hello: &Hello, size: u32, ranks: u32) -> Result<(), BackendError> {
    if hello.size != size || hello.rank >= size {
        let message = format!("a worker is rank {} of {}, among {size}", hello.rank, hello.size);
        Err(BackendError::Failed(message))
    } else if size < ranks {
        Err(BackendError::Refused(format!(
            "{ranks} ranks are needed, but the launcher starts {size}; \
             write {{ranks}} where its command takes their number"
        )))
    } else {
        Ok(())
    }
}
