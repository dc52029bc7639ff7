//! Whether ranks on this machine can open each other's GPU memory.

use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

const RENDER_NODES: &str = "/dev/dri/by-path";

/// How oneCCL will pass handles of GPU memory from rank to rank, or else what it lacks for that.
///
/// It copies a peer's descriptor with `pidfd_getfd`, which Docker blocks by default. It then falls
/// back to the GPUs' render nodes, which `--device /dev/dri` doesn't bring along.
pub fn memory_sharing() -> Result<String, String> {
    let copied = pidfd_open(getpid(), PidfdFlags::empty())
        .and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()));
    match copied {
        Ok(_) => Ok("through pidfd_getfd".into()),
        Err(_) if Path::new(RENDER_NODES).is_dir() => Ok(format!("through {RENDER_NODES}")),
        Err(cause) => Err(format!(
            "pidfd_getfd fails ({cause}) and there is no {RENDER_NODES}, so oneCCL's ranks can't \
             open each other's GPU memory\ngive the container `--cap-add SYS_PTRACE`, or \
             `-v {RENDER_NODES}:{RENDER_NODES}`"
        )),
    }
}
