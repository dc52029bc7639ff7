//! Finding processes, by a mark in their environment or by descent, and ending them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Child;
use std::time::Duration;

use procfs::ProcError;
use procfs::process::{Process, StatFlags, all_processes};
use rustix::process::{Pid, Signal, kill_process};

use super::{poll_for, unlink_shared_memory};

/// A process that a driver holds in the kernel can't be killed, and mustn't hang the tool.
pub(super) const DYING_TIME: Duration = Duration::from_secs(10);
/// How long a launcher gets to end its ranks on other machines, and to tidy up.
const GRACE: Duration = Duration::from_secs(2);

/// Kills every process whose environment has `name=value`, and waits for them.
pub(super) fn kill_marked(name: &str, value: &str) {
    // Until a scan finds nothing, since a process may fork between being found and being killed.
    loop {
        let marked: Vec<_> = processes().filter(|process| has_mark(process, name, value)).collect();
        if marked.is_empty() || !end_all(&marked, Signal::KILL, DYING_TIME) {
            return;
        }
    }
}

pub(super) fn has_mark(process: &Process, name: &str, value: &str) -> bool {
    let environment = process.environ().unwrap_or_default();
    environment.get(OsStr::new(name)).is_some_and(|found| found == value)
}

/// Asks `child` and its descendants to end, in whatever session or group, and kills those that
/// don't.
pub fn end_tree(child: &mut Child) {
    if let Ok(None) = child.try_wait() {
        let tree = trees_of(vec![child.id() as i32]);
        if !end_all(&tree, Signal::TERM, GRACE) {
            end_all(&tree, Signal::KILL, GRACE);
        }
        let _ = child.try_wait();
    }
}

/// Whether the process exists and is no zombie.
pub(super) fn is_running(pid: u32) -> bool {
    Process::new(pid as i32).is_ok_and(|process| process.is_alive())
}

/// Whether the process has ended, or has begun to.
pub(crate) fn is_dying(process: &Process) -> bool {
    match process.stat() {
        Ok(stat) => stat.flags & StatFlags::PF_EXITING.bits() != 0,
        Err(error) => matches!(error, ProcError::NotFound(_)),
    }
}

/// Whether a signal has stopped the process.
pub(crate) fn is_stopped(process: &Process) -> bool {
    process.stat().is_ok_and(|stat| stat.state == 'T')
}

/// Signals the processes, and tells whether all end within `limit`. A `Process` holds its folder
/// in `/proc` open, so a later process with the same id isn't taken for it.
fn end_all(processes: &[Process], signal: Signal, limit: Duration) -> bool {
    for process in processes.iter().filter(|process| process.is_alive()) {
        unlink_shared_memory(process);
        let _ = Pid::from_raw(process.pid).map(|pid| kill_process(pid, signal));
    }
    poll_for(limit, || (!processes.iter().any(Process::is_alive)).then_some(())).is_some()
}

/// The `roots` and their descendants.
pub(super) fn trees_of(roots: Vec<i32>) -> Vec<Process> {
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    for stat in processes().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let mut unvisited = roots;
    let mut tree = Vec::new();
    while let Some(pid) = unvisited.pop() {
        tree.extend(Process::new(pid));
        unvisited.extend(children.remove(&pid).unwrap_or_default());
    }
    tree
}

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}
