//! Ends a command and everything under it, in whatever session or group.

use std::collections::BTreeMap;
use std::fs;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// How long a launcher gets to end its ranks on other machines, and to tidy up.
const GRACE: Duration = Duration::from_secs(2);
pub(super) const POLL: Duration = Duration::from_millis(10);

/// A process, told from a later one with the same id by when it started.
#[derive(Clone, Copy)]
struct Process {
    id: i32,
    parent: i32,
    started: u64,
}

/// Asks `child` and its descendants to end, and kills those that don't.
pub(super) fn end_tree(child: &mut Child) {
    let mut tree = match child.try_wait() {
        Ok(None) => tree_of(child.id() as i32),
        _ => return,
    };
    for signal in [Signal::TERM, Signal::KILL] {
        for id in tree.iter().filter_map(|process| Pid::from_raw(process.id)) {
            let _ = kill_process(id, signal);
        }
        let deadline = Instant::now() + GRACE;
        while !tree.is_empty() && Instant::now() < deadline {
            sleep(POLL);
            tree.retain(|old| running(old.id).is_some_and(|now| now.started == old.started));
        }
    }
    let _ = child.try_wait();
}

fn tree_of(root: i32) -> Vec<Process> {
    let mut children = BTreeMap::<i32, Vec<Process>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in entries.filter_map(|entry| running(entry.file_name().to_str()?.parse().ok()?)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut tree = Vec::from_iter(running(root));
    let mut next = 0;
    while let Some(parent) = tree.get(next) {
        tree.extend(children.remove(&parent.id).unwrap_or_default());
        next += 1;
    }
    tree
}

fn running(id: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // These are the fields from the third on; see proc_pid_stat(5).
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (parent, started) = (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
    (!matches!(fields[0], "Z" | "X")).then_some(Process { id, parent, started })
}
