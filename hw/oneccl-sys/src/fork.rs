//! Forking a process that has loaded oneCCL, so that each rank needn't load it again.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::{env, fs, io};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use rustix::process::Pid;

use crate::Install;

unsafe extern "C" {
    #[link_name = "fork"]
    fn c_fork() -> c_int;
}

/// Forks this process, which must have a single thread, and so can't have opened a device.
/// The parent gets the child's id. The child gets `None`, and has `variables` set.
pub fn fork(variables: &BTreeMap<String, String>) -> io::Result<Option<Pid>> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("cannot fork a process that has started a thread"));
    }
    // SAFETY: there is no other thread, so the child inherits no lock that is held.
    match unsafe { c_fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            for (name, value) in variables {
                // SAFETY: there is no other thread to read the environment.
                unsafe { env::set_var(name, value) };
            }
            Ok(None)
        }
        child => Ok(Pid::from_raw(child)),
    }
}

impl Install {
    /// Loads its [`cpu_driver`](Self::cpu_driver) without starting it, as SYCL would later.
    pub fn preload_cpu_driver(&self) {
        if let Some(driver) = self.cpu_driver() {
            // SAFETY: it is the install's own driver, and is never unloaded.
            std::mem::forget(unsafe { Library::open(Some(driver), RTLD_LAZY | RTLD_LOCAL) });
        }
    }
}
