//! Finding and ending marked processes, and removing what they leave.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Signal, getuid, kill_process};

use super::poll_for;

/// A process that a driver holds in the kernel can't be killed, and mustn't hang the tool.
pub(super) const DYING_TIME: Duration = Duration::from_secs(10);

/// Kills every process whose environment has `name=value`, waits for them, and gives their ids.
pub(super) fn kill_marked(name: &str, value: &str) -> Vec<u32> {
    let mark = format!("{name}={value}");
    let mut killed = Vec::new();
    // Until a scan finds nothing, since a process may fork between being found and being killed.
    poll_for(DYING_TIME, || {
        let marked: Vec<_> = all_processes().filter(|&pid| has_mark(pid, &mark)).collect();
        marked.iter().copied().for_each(unlink_mpi_memory);
        for pid in marked.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::KILL);
        }
        killed.extend(&marked);
        (marked.is_empty() && !killed.iter().copied().any(is_running)).then_some(())
    });
    killed
}

fn all_processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn has_mark(pid: u32, mark: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
}

/// Whether the process exists and is no zombie.
pub(super) fn is_running(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

/// Removes the file that OpenMP's runtime keeps for a process, and leaves when that is killed.
pub(crate) fn remove_litter(pid: u32) {
    let uid = getuid().as_raw();
    for dir in ["/dev/shm", "/tmp"] {
        let _ = fs::remove_file(format!("{dir}/__KMP_REGISTERED_LIB_{pid}_{uid}"));
    }
}

/// Intel MPI unlinks its shared memory once all ranks have it. This does so for a rank that is
/// about to be killed, perhaps before then.
pub(crate) fn unlink_mpi_memory(pid: u32) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mapped = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let open = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    let is_mpis = |path: &PathBuf| path.to_string_lossy().starts_with("/dev/shm/Intel_MPI_");
    for path in mapped.chain(open).filter(is_mpis) {
        let _ = fs::remove_file(path);
    }
}
