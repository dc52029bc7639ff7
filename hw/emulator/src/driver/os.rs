//! The few Linux calls that the standard library lacks.

use std::ffi::{CString, c_char, c_int, c_long};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

const PROT_NONE: c_int = 0;
const PROT_READ_WRITE: c_int = 0x3;
const MAP_SHARED: c_int = 0x1;
const MAP_FIXED: c_int = 0x10;
const MAP_PRIVATE_ANONYMOUS_NORESERVE: c_int = 0x4022;
const MAP_FAILED: usize = usize::MAX;
const MFD_CLOEXEC: u32 = 0x1;
const RLIMIT_NOFILE: c_int = 7;
const CLOCK_MONOTONIC: c_int = 1;
const FUTEX_WAIT: c_int = 0;
const FUTEX_WAKE: c_int = 1;
/// Other 64-bit architectures share one table of system calls.
const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };

#[repr(C)]
#[derive(Default)]
struct Timespec {
    seconds: i64,
    nanos: i64,
}

#[repr(C)]
#[derive(Default)]
struct Limit {
    soft: u64,
    hard: u64,
}

unsafe extern "C" {
    fn mmap(at: usize, len: usize, protection: c_int, flags: c_int, fd: c_int, from: i64) -> usize;
    fn munmap(at: usize, len: usize) -> c_int;
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    safe fn getrlimit(resource: c_int, limit: &mut Limit) -> c_int;
    safe fn setrlimit(resource: c_int, limit: &Limit) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut Timespec) -> c_int;
    safe fn _exit(code: c_int) -> !;
}

/// A range of this process's addresses, unmapped when dropped.
pub struct Mapping {
    pub start: usize,
    pub len: usize,
}

impl Mapping {
    /// Addresses that fault when they are touched.
    pub fn reserve(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses addresses that nothing else uses.
        let start = unsafe { mmap(0, len, PROT_NONE, MAP_PRIVATE_ANONYMOUS_NORESERVE, -1, 0) };
        Ok(Self { start: mapped(start)?, len })
    }

    /// The first `len` bytes of `file`, shared with every process that maps it.
    pub fn of(file: BorrowedFd, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses addresses that nothing else uses.
        let start = unsafe { mmap(0, len, PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
        Ok(Self { start: mapped(start)?, len })
    }

    /// Puts the first `len` bytes of `file` at `start`, which lies within this mapping.
    pub fn overlay(&mut self, start: usize, file: BorrowedFd, len: usize) -> io::Result<()> {
        assert!(self.start <= start && start + len <= self.start + self.len);
        let flags = MAP_SHARED | MAP_FIXED;
        // SAFETY: it replaces only addresses of this mapping, which is borrowed exclusively.
        mapped(unsafe { mmap(start, len, PROT_READ_WRITE, flags, file.as_raw_fd(), 0) }).map(drop)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own.
        unsafe { munmap(self.start, self.len) };
    }
}

fn mapped(start: usize) -> io::Result<usize> {
    if start == MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start) }
}

/// A file of `len` zeros that lives in memory. It takes up room only where it is touched.
pub fn memory_file(name: &str, len: usize) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: the name is a C string.
    let fd = unsafe { memfd_create(name.as_ptr(), MFD_CLOEXEC) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64)?;
    Ok(file)
}

/// The name that [`memory_file`] gave to the file behind `fd`, in whichever process.
pub fn memory_file_name(fd: c_int) -> Option<String> {
    let link = std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
    let name = link.to_str()?.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
    Some(name.to_owned())
}

/// Lets the process open as many files as its hard limit allows.
pub fn raise_file_limit() {
    let mut limit = Limit::default();
    if getrlimit(RLIMIT_NOFILE, &mut limit) == 0 {
        setrlimit(RLIMIT_NOFILE, &Limit { soft: limit.hard, ..limit });
    }
}

/// Sleeps while `word` holds `value`, for at most `timeout`. It may return early.
pub fn futex_wait(word: &AtomicU32, value: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| Timespec {
        seconds: timeout.as_secs().cast_signed(),
        nanos: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the word and the timeout outlive the call.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAIT, value, timeout) };
}

/// Wakes every thread, of any process, that sleeps on `word`.
pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the word outlives the call.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAKE, c_int::MAX) };
}

/// The time on a clock that all processes share.
pub fn monotonic_nanos() -> u64 {
    let mut time = Timespec::default();
    clock_gettime(CLOCK_MONOTONIC, &mut time);
    (time.seconds * 1_000_000_000 + time.nanos).cast_unsigned()
}

/// Prints to stderr in one write, so that the lines of several ranks don't mix.
pub fn print_line(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Ends the process without its exit handlers, which would wait for the GPU.
pub fn exit(code: c_int) -> ! {
    _exit(code)
}
