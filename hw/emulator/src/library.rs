//! The driver as a shared library.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::path::PathBuf;

use libloading::Library;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Machine;

/// The shared library's content.
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libze_loader.so"));

/// The names that SYCL and oneCCL open it by. Both must lead to one file, or a process gets two
/// drivers that know nothing of each other.
pub const FILE_NAMES: [&str; 2] = ["libze_loader.so.1", "libze_loader.so"];

/// Loads a driver of its own for `machine` into this process, for good. Opening the returned path
/// as a Level Zero loader gives that driver.
pub fn load(machine: &Machine) -> io::Result<PathBuf> {
    let mut file = File::from(memfd_create(FILE_NAMES[0], MemfdFlags::CLOEXEC)?);
    file.write_all(LIBRARY)?;
    // The dynamic linker knows libraries by path, so the descriptor must never be reused.
    let path = PathBuf::from(format!("/proc/self/fd/{}", file.into_raw_fd()));
    let text = CString::new(machine.to_string())?;

    // SAFETY: the library is ours, has no initializers, and defines the function with this type.
    unsafe {
        let library = Library::new(&path).map_err(io::Error::other)?;
        let configure = library.get::<extern "C" fn(*const c_char)>("p2pfuzzEmulatorConfigure");
        configure.map_err(io::Error::other)?(text.as_ptr());
    }
    Ok(path)
}
