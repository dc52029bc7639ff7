//! Removing the files that a killed rank leaves.

use std::fs;
use std::path::PathBuf;

use rustix::process::getuid;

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
