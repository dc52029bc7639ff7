//! The loaded library, a device, and its memory.

use std::ffi::CStr;
use std::ops::Range;
use std::rc::Rc;
use std::{fs, ptr};

use crate::raw::{Api, Handle};
use crate::{Error, Install, Release, Shim};

/// Where buffers live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    /// USM device memory of a Level Zero GPU.
    Gpu = 0,
    /// USM device memory of the SYCL CPU device.
    Cpu = 1,
    /// Plain memory, with no SYCL queue.
    Host = 2,
}

/// oneCCL, loaded into this process for good.
#[derive(Clone, Copy)]
pub struct Library {
    api: &'static Api,
}

/// One device, in its platform's default SYCL context.
#[derive(Clone, Copy)]
pub struct Context {
    pub(crate) api: &'static Api,
    pub(crate) handle: Handle,
    pub(crate) kind: DeviceKind,
    /// The number of the device among those of its kind.
    pub(crate) index: u32,
}

/// What SYCL says of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its name.
    pub name: String,
    /// The version of its driver.
    pub driver: String,
}

/// Memory of a device. It is freed with its last clone; streams and requests hold one while they
/// use it.
#[derive(Clone)]
pub struct Memory(Rc<Allocation>);

struct Allocation {
    context: Context,
    start: *mut u8,
    size: usize,
}

impl Library {
    /// Builds the shim if need be, loads it, and checks that the headers it was built with belong
    /// to the libraries that were really loaded.
    pub fn load(install: &Install) -> Result<Self, Error> {
        let shim = Shim::of(install)?;
        let load = || {
            shim.build()?;
            // SAFETY: it was built from shim.cpp, in a folder that only this user can write.
            Ok::<_, Error>(unsafe { Api::load(shim.path()) })
        };
        let loaded = match load()? {
            // The cached file is damaged, or was built on another machine that shares the cache.
            Err(_) if fs::remove_file(shim.path()).is_ok() => load()?,
            loaded => loaded,
        };
        let api = loaded.map_err(|cause| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause);
            Error::Missing(format!(
                "cannot load the oneCCL in {}: {cause}; install oneccl, oneccl-devel and \
                 intel-sycl-rt of versions that belong together",
                install.root().display()
            ))
        })?;
        let library = Self { api: Box::leak(Box::new(api)) };
        library.check_headers(install)?;
        Ok(library)
    }

    fn check_headers(self, install: &Install) -> Result<(), Error> {
        let (loaded, headers, root) =
            (self.release()?, install.release(), install.root().display());
        if loaded != headers {
            return Err(Error::Missing(format!(
                "the headers in {root} are oneCCL {headers}'s, but the library that was loaded is \
                 {loaded}; install oneccl-devel=={loaded}"
            )));
        }
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let mut files = maps.lines().filter_map(|line| line.rsplit('/').next());
        let ours = install.sycl_library();
        match files.find(|file| file.starts_with("libsycl.so.") && !file.starts_with(ours)) {
            Some(other) => Err(Error::Missing(format!(
                "the oneCCL in {root} uses {other}, but the SYCL headers are those of {ours}; \
                 install the intel-sycl-rt that belongs to oneCCL {loaded}"
            ))),
            None => Ok(()),
        }
    }

    /// The release that the library reports of itself.
    pub fn release(self) -> Result<Release, Error> {
        let mut release = [0; 3];
        // SAFETY: it writes three numbers.
        unsafe { self.api.library_release(&mut release) }.map(|()| Release(release))
    }

    /// How many SYCL devices of this kind there are. Host memory counts CPU devices.
    pub fn device_count(self, kind: DeviceKind) -> Result<u32, Error> {
        let mut count = 0;
        // SAFETY: it writes one number.
        unsafe { self.api.device_count(kind as _, &mut count) }.map(|()| count)
    }

    /// Tells oneCCL this process's place among those of its machine, unless Intel's `mpiexec`
    /// says the same. Call it before [`open`](Self::open), while no other thread calls `getenv`.
    pub fn set_local_place(self, rank: u32, size: u32) {
        let is_set = |name| std::env::var_os(name).is_some();
        // SAFETY: Rust's own readers take a lock, and oneCCL has started no thread before `open`.
        let set = |name, value: &str| unsafe { std::env::set_var(name, value) };
        let holds = |name, number: u32| std::env::var(name).ok() == Some(number.to_string());
        if !(holds("MPI_LOCALRANKID", rank) && holds("MPI_LOCALNRANKS", size)) {
            set("CCL_LOCAL_RANK", &rank.to_string());
            set("CCL_LOCAL_SIZE", &size.to_string());
            if !is_set("CCL_PROCESS_LAUNCHER") {
                set("CCL_PROCESS_LAUNCHER", "none");
            }
        }
    }

    /// Chooses a device, and starts oneCCL.
    pub fn open(self, kind: DeviceKind, index: u32) -> Result<Context, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: it checks the index, and writes one handle.
        unsafe { self.api.open(kind as _, index, &mut handle) }?;
        Ok(Context { api: self.api, handle, kind, index })
    }
}

impl Context {
    /// Its device; host memory has none.
    pub fn device(self) -> Result<Option<DeviceInfo>, Error> {
        if self.kind == DeviceKind::Host {
            return Ok(None);
        }
        let mut text = ptr::null();
        // SAFETY: the context lives, and the text does until this thread's next call.
        let text = unsafe {
            self.api.describe(self.handle, &mut text)?;
            CStr::from_ptr(text).to_string_lossy()
        };
        let (name, driver) = text.split_once('\n').unwrap_or((&text, ""));
        Ok(Some(DeviceInfo { name: name.trim().into(), driver: driver.into() }))
    }

    /// Allocates device memory, whose content is anything.
    pub fn allocate(self, size: usize) -> Result<Memory, Error> {
        self.allocate_as(size, false)
    }

    pub(crate) fn allocate_as(self, size: usize, staging: bool) -> Result<Memory, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: the context lives.
        unsafe { self.api.allocate(self.handle, size.max(1), staging, &mut start) }?;
        Ok(Memory(Rc::new(Allocation { context: self, start, size })))
    }
}

impl Memory {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The address of the first of `bytes`, which must lie within it.
    pub(crate) fn address(&self, bytes: &Range<usize>) -> *mut u8 {
        assert!(bytes.start <= bytes.end && bytes.end <= self.0.size, "{bytes:?} is out of bounds");
        self.0.start.wrapping_add(bytes.start)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from this context, and whatever used it held a clone.
        let _ = unsafe { self.context.api.free(self.context.handle, self.start) };
    }
}
