//! The shim's functions, as shim.cpp declares them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::Error;
use crate::collective::Call;

/// A pointer to one of the shim's objects.
pub(crate) type Handle = *mut c_void;

const OK: c_int = 0;
const OUT_OF_MEMORY: c_int = 2;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The loaded shim. Each method calls one function, and turns its status into a result.
        pub(crate) struct Api {
            error: unsafe extern "C" fn() -> *const c_char,
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Api {
            /// # Safety
            /// `path` must be a build of shim.cpp.
            pub unsafe fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the file, so these are its functions' types. It
                // is never unloaded. Global, as if linked: MPI's plug-ins look for symbols there.
                unsafe {
                    let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?;
                    let library = std::mem::ManuallyDrop::new(library);
                    Ok(Self {
                        error: *library.get("shim_error")?,
                        $($name: *library.get(concat!("shim_", stringify!($name)))?,)*
                    })
                }
            }

            $(
                #[allow(clippy::too_many_arguments)]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Error> {
                    // SAFETY: the caller keeps the function's contract.
                    self.check(unsafe { (self.$name)($($argument),*) })
                }
            )*
        }
    };
}

functions! {
    library_release(release: &mut [c_uint; 3]);
    device_count(kind: c_int, count: &mut c_uint);
    open(kind: c_int, index: c_uint, context: &mut Handle);
    describe(context: Handle, text: &mut *const c_char);
    allocate(context: Handle, bytes: usize, staging: bool, memory: &mut *mut u8);
    free(context: Handle, memory: *mut u8);
    stream_create(context: Handle, stream: &mut Handle);
    stream_queue(stream: Handle, queue: &mut Handle);
    stream_copy(stream: Handle, to: *mut u8, from: *const u8, bytes: usize);
    stream_synchronize(stream: Handle);
    stream_is_idle(stream: Handle, idle: &mut bool);
    stream_mark(stream: Handle, mark: &mut Handle);
    stream_follow(stream: Handle, mark: Handle);
    mark_is_reached(mark: Handle, reached: &mut bool);
    mark_free(mark: Handle);
    kvs_create(main: bool, address: &mut [u8; 256], kvs: &mut Handle);
    communicator_create(context: Handle, size: c_int, rank: c_int, kvs: Handle, made: &mut Handle);
    group(start: bool);
    transfer(
        communicator: Handle, stream: Handle, send: bool, data: *mut u8, count: usize,
        datatype: c_int, peer: c_int, event: &mut Handle
    );
    collective(communicator: Handle, stream: Handle, call: &Call, event: &mut Handle);
    barrier(communicator: Handle, stream: Handle, event: &mut Handle);
    event_wait(event: Handle);
    event_free(event: Handle);
}

impl Api {
    fn check(&self, status: c_int) -> Result<(), Error> {
        match status {
            OK => Ok(()),
            OUT_OF_MEMORY => Err(Error::OutOfMemory),
            _ => {
                // SAFETY: it gives a string that lives until this thread's next call.
                let text = unsafe { CStr::from_ptr((self.error)()) };
                Err(Error::Library(text.to_string_lossy().trim().into()))
            }
        }
    }
}
