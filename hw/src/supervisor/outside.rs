//! Failures with a cause outside the library, such as a rank that somebody killed or stopped.
//! They are errors, never findings.

use std::process::ExitStatus;

use p2pfuzz_schedule::BackendError;

use super::connections::Connections;
use super::exit;
use super::processes::Processes;
use crate::memory::oom_kills;
use crate::process::{ending, quote};

/// A rank that is killed while a plan's buffers take this much was probably killed for its size.
const LARGE_PLAN_BYTES: u64 = 32 << 20;

/// What tells whether ranks were killed for their memory.
#[derive(Clone, Copy)]
pub(super) struct MemoryUse {
    /// The kernel's count of such kills when the ranks were started.
    oom_kills: u64,
    /// The host memory that the last plan took.
    pub plan_bytes: u64,
}

impl MemoryUse {
    pub fn at_launch() -> Self {
        Self { oom_kills: oom_kills(), plan_bytes: 0 }
    }

    /// Fails if `who` was killed from outside. Without a `status`, only the kernel's count tells.
    pub fn check_exit(self, who: &str, status: Option<ExitStatus>) -> Result<(), BackendError> {
        let how = status.map_or("died".into(), ending);
        if status.is_none_or(exit::may_be_for_memory) && oom_kills() > self.oom_kills {
            return Err(BackendError::OutOfMemory(format!(
                "{who} {how} as the kernel ran out of memory"
            )));
        }
        match status {
            Some(status) if exit::may_be_for_memory(status) && self.is_large() => {
                Err(BackendError::OutOfMemory(format!(
                    "{who} {how} from outside, probably for its memory: the schedule takes {} MiB",
                    self.plan_bytes >> 20
                )))
            }
            Some(status) if exit::is_from_outside(status) => {
                Err(BackendError::Disturbed(format!("{who} {how} from outside")))
            }
            _ => Ok(()),
        }
    }

    fn is_large(self) -> bool {
        self.plan_bytes >= LARGE_PLAN_BYTES
    }
}

/// Fails if a rank is stopped, or has been.
pub(super) fn check_not_stopped(
    processes: &Processes,
    connections: &Connections,
) -> Result<(), BackendError> {
    let what = if let Some(rank) = connections.stopped_worker() {
        format!("rank {rank} was stopped from outside")
    } else if let Some(rank) = connections.continued_worker {
        format!("rank {rank} was stopped from outside, and continued")
    } else if processes.job().has_stopped_child() {
        "a rank or its parent was stopped from outside".into()
    } else {
        return Ok(());
    };
    Err(BackendError::Disturbed(what))
}

/// Fails if the tool itself was held up, and so left the ranks' requests unanswered.
pub(super) fn check_not_paused(connections: &Connections) -> Result<(), BackendError> {
    let Some(pause) = connections.pause else { return Ok(()) };
    Err(BackendError::Disturbed(format!(
        "p2pfuzz itself was held up for {:.1} s",
        pause.as_secs_f64()
    )))
}

/// Fails if the launcher or forker was killed, or told to end, from outside.
pub(super) fn check_parent(
    processes: &mut Processes,
    memory: MemoryUse,
) -> Result<(), BackendError> {
    if processes.has_launcher() && exit::was_told_to_end(&processes.shared_output()) {
        return Err(BackendError::Disturbed("the launcher was told from outside to end".into()));
    }
    match processes.parent_exit() {
        Some((who, status)) => MemoryUse { plan_bytes: 0, ..memory }.check_exit(who, Some(status)),
        None => Ok(()),
    }
}

/// How the first of the `dead` ranks ended, with its last output, to follow its name. It fails if
/// that came from outside. The other ranks must have been told to end.
pub(super) fn exit_report(
    processes: &mut Processes,
    dead: &[usize],
    memory: MemoryUse,
) -> Result<String, BackendError> {
    let first = dead[0];
    let outputs = processes.outputs();
    if let Some(output) = outputs.iter().find(|output| exit::called_mpi_abort(output)) {
        return Ok(format!("was ended by MPI_Abort{}", quote(output)));
    }
    let status = processes.await_exit(first);
    check_parent(processes, memory)?;
    memory.check_exit(&format!("rank {first}"), status)?;
    // A launcher kills the other ranks itself.
    if !processes.has_launcher() {
        for &rank in &dead[1..] {
            memory.check_exit(&format!("rank {rank}"), processes.await_exit(rank))?;
        }
    }
    if let Some((who, status)) = processes.parent_exit().filter(|(_, end)| end.code().is_none()) {
        let output = quote(&processes.shared_output());
        return Err(BackendError::Failed(format!("{who} {}{output}", ending(status))));
    }
    Ok(status.map_or("died".into(), ending) + &quote(&processes.output_about(first)))
}
