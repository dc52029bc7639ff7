//! The variables that oneCCL's ranks get. Those that the user has set are left alone.

use std::path::PathBuf;
use std::{env, fs};

use oneccl_sys::Install;
use p2pfuzz_schedule::Switch;

use super::Device;
use crate::{Recipe, Transport};

/// With more ranks than cores, ranks that spin starve the ones they wait for.
const SHARING_CORES: [(&str, &str); 4] = [
    ("CCL_YIELD", "sched_yield"),
    ("I_MPI_PIN", "0"),
    ("I_MPI_THREAD_YIELD", "2"),
    ("I_MPI_SPIN_COUNT", "1"),
];
const LOOPBACK: [(&str, &str); 3] =
    [("CCL_KVS_IFACE", "lo"), ("FI_TCP_IFACE", "lo"), ("I_MPI_FABRICS", "shm")];

const ANY_DEVICE_SWITCHES: [&str; 2] = ["CCL_STRICT_ORDER=1", "CCL_OP_SYNC=1"];
const GPU_SWITCHES: [&str; 4] = [
    "CCL_SYCL_PT2PT_READ=1",
    "CCL_SYCL_PT2PT_ENABLE=0",
    "CCL_SEND=direct CCL_RECV=direct",
    "CCL_ZE_CACHE_OPEN_IPC_HANDLES=0",
];

/// On a GPU the user's environment is the thing under test, so it gets only what the ranks can't
/// start without.
pub(super) fn apply(
    recipe: &mut Recipe,
    install: &Install,
    device: Device,
    transport: Transport,
    is_local: bool,
) {
    let environment = &mut recipe.environment;
    environment.insert("CCL_ROOT".into(), install.root().into());
    environment.insert("CCL_ATL_TRANSPORT".into(), transport.name().into());
    environment.extend(library_path(install).map(|path| ("LD_LIBRARY_PATH".into(), path)));
    let mut paths =
        vec![("I_MPI_ROOT", install.mpi_root()), ("FI_PROVIDER_PATH", install.fabric_providers())];
    let mut values = Vec::new();
    if device != Device::Gpu {
        // Even on host memory, a group needs some SYCL device to exist.
        paths.push(("OCL_ICD_FILENAMES", install.cpu_driver()));
        // oneCCL would load Level Zero all the same, and throw if it is as old as Debian 12's.
        values.extend([("CCL_ZE_ENABLE", "0"), ("FI_PROVIDER", "tcp")]);
        values.extend(SHARING_CORES);
        values.extend(LOOPBACK.into_iter().filter(|_| is_local));
    } else if is_local && has_only_loopback() {
        values.push(LOOPBACK[0]);
    }
    for (name, path) in paths {
        path.into_iter().for_each(|path| recipe.set_default(name, path));
    }
    values.into_iter().for_each(|(name, value)| recipe.set_default(name, value));
}

/// The user's library path, after those of the install's folders that it lacks.
fn library_path(install: &Install) -> Option<std::ffi::OsString> {
    let users = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let users: Vec<PathBuf> = users.iter().flat_map(env::split_paths).collect();
    let mut dirs = install.library_dirs();
    dirs.retain(|dir| !users.iter().any(|user| user.canonicalize().is_ok_and(|user| user == *dir)));
    env::join_paths(dirs.into_iter().chain(users)).ok()
}

fn has_only_loopback() -> bool {
    fs::read_to_string("/proc/net/route").is_ok_and(|routes| routes.lines().count() <= 1)
}

/// The settings that send oneCCL down another path on a GPU, less those already in force.
pub fn gpu_switches() -> Vec<Switch> {
    switches(Device::Gpu)
}

pub(super) fn switches(device: Device) -> Vec<Switch> {
    let switch = |text: &str| {
        let settings = text.split(' ').filter_map(|setting| setting.split_once('='));
        Switch(settings.map(|(name, value)| (name.into(), value.into())).collect())
    };
    let changes_something = |Switch(settings): &Switch| {
        settings.iter().any(|(name, value)| env::var(name).ok().as_ref() != Some(value))
    };
    let texts =
        GPU_SWITCHES.into_iter().filter(|_| device == Device::Gpu).chain(ANY_DEVICE_SWITCHES);
    texts.map(switch).filter(changes_something).collect()
}
