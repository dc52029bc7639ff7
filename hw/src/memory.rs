//! How much memory this process may take, and whether the kernel has killed for lack of it.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};
use procfs::{Current, Meminfo, ProcessCGroup};

/// The names that one version of the memory controller gives to its files and counters.
struct Version {
    limits: &'static [&'static str],
    usage: &'static str,
    /// The counters in `memory.stat` of cached files, which count as used but can be dropped.
    cache: [&'static str; 2],
}

const V1: Version = Version {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
/// Past `memory.high` a process isn't killed, but slowed down until it seems to hang.
const V2: Version = Version {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// The bytes that this process and its children can still allocate: what the machine has free,
/// or less if the process's cgroup or one above it has less left, as under Slurm or Docker.
pub fn available_memory() -> Option<u64> {
    let machine = Meminfo::current().ok().and_then(|info| info.mem_available);
    own_cgroups().iter().filter_map(|folder| room_in(folder)).chain(machine).min()
}

/// A number that rises whenever the kernel kills a process for lack of memory. A container may be
/// shown only its cgroup's count.
pub(crate) fn oom_kills() -> u64 {
    let cgroups = own_cgroups().into_iter();
    let tables =
        cgroups.flat_map(|dir| [dir.join("memory.events"), dir.join("memory.oom_control")]);
    let count = |table| counter(&fs::read_to_string(table).ok()?, "oom_kill");
    tables.chain(["/proc/vmstat".into()]).filter_map(count).sum()
}

/// The folders of this process's memory cgroup and of its ancestors.
fn own_cgroups() -> Vec<PathBuf> {
    let read = || {
        let process = Process::myself().ok()?;
        Some(cgroup_folders(&process.cgroups().ok()?.0, &process.mountinfo().ok()?.0))
    };
    read().unwrap_or_default()
}

fn cgroup_folders(cgroups: &[ProcessCGroup], mounts: &[MountInfo]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for cgroup in cgroups {
        for mount in mounts.iter().filter(|mount| shows_memory_of(mount, cgroup)) {
            // A container may have only its own part of the hierarchy mounted.
            if let Ok(path) = Path::new(&cgroup.pathname).strip_prefix(&mount.root) {
                folders.extend(path.ancestors().map(|path| mount.mount_point.join(path)));
            }
        }
    }
    folders
}

fn shows_memory_of(mount: &MountInfo, cgroup: &ProcessCGroup) -> bool {
    match mount.fs_type.as_str() {
        "cgroup2" => cgroup.hierarchy == 0,
        "cgroup" => {
            mount.super_options.contains_key("memory")
                && cgroup.controllers.iter().any(|controller| controller == "memory")
        }
        _ => false,
    }
}

/// What is left under a cgroup's limit, if it has one.
fn room_in(folder: &Path) -> Option<u64> {
    let read = |file: &str| fs::read_to_string(folder.join(file)).unwrap_or_default();
    let number = |file: &str| read(file).trim().parse::<u64>().ok();
    [V1, V2].iter().find_map(|version| {
        let limit = version.limits.iter().filter_map(|file| number(file)).min()?;
        let stat = read("memory.stat");
        let cache = version.cache.iter().filter_map(|name| counter(&stat, name)).sum();
        let used = number(version.usage).unwrap_or(0).saturating_sub(cache);
        Some(limit.saturating_sub(used))
    })
}

/// The value on the line `name value`.
fn counter(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, ProcessCGroups};

    use super::*;

    /// The room that a process has, given its `/proc` files and those under `/sys/fs/cgroup`.
    fn room(cgroups: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let mount = format!("9 8 0:7 {}", mount.replace("HERE", root.path().to_str().unwrap()));
        let cgroups = ProcessCGroups::from_read(cgroups.as_bytes()).unwrap().0;
        let folders = cgroup_folders(&cgroups, &[MountInfo::from_line(&mount).unwrap()]);
        folders.iter().filter_map(|folder| room_in(folder)).min()
    }

    #[test]
    fn a_slurm_job_is_limited_above_its_own_cgroup() {
        let files = [
            ("slurm/job/step/memory.max", "max\n"),
            ("slurm/job/memory.max", "1000\n"),
            ("slurm/job/memory.current", "700\n"),
            ("slurm/job/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n"),
            ("other/memory.max", "5\n"),
        ];
        let mount = "/ HERE rw - cgroup2 cgroup2 rw";
        assert_eq!(room("0::/slurm/job/step\n", mount, &files), Some(600));
        assert_eq!(room("0::/slurm\n", mount, &files), None);
    }

    #[test]
    fn a_version_1_container_sees_its_cgroup_as_the_root() {
        let files = [("memory.limit_in_bytes", "1000\n"), ("memory.usage_in_bytes", "100\n")];
        let cgroups = "5:cpu:/elsewhere\n4:memory:/docker/abc\n0::/\n";
        let mount = "/docker/abc HERE rw - cgroup cgroup rw,memory";
        assert_eq!(room(cgroups, mount, &files), Some(900));
    }
}
