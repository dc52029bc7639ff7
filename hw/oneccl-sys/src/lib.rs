//! Run-time bindings to oneCCL's sends, receives and collectives.
//!
//! SYCL has only a C++ API, and so has oneCCL before 2021.17. So this crate embeds a small C shim,
//! builds it against the user's [`Install`] on first use, caches it, and loads it. Building the
//! crate itself needs neither oneCCL nor a C++ compiler. Later releases also have a [`CApi`].
//!
//! ```no_run
//! use oneccl_sys::{DeviceKind, Install, Library};
//!
//! let library = Library::load(&Install::find(None)?)?;
//! let context = library.open(DeviceKind::Gpu, 0)?;
//! let (mut stream, memory) = (context.stream()?, context.allocate(4)?);
//! stream.upload(&memory, 0..4, |bytes| bytes.fill(7))?;
//! let snapshot = stream.download(&memory, 0..4)?;
//! stream.synchronize()?;
//! assert_eq!(stream.bytes(&snapshot), [7; 4]);
//! # Ok::<(), oneccl_sys::Error>(())
//! ```
//!
//! Contexts, streams and communicators live as long as the process: oneCCL can't abort an op,
//! and its destructors wait for those that never complete.

mod c_api;
mod collective;
mod communicator;
mod fork;
mod install;
mod kvs;
mod library;
mod raw;
mod shim;
mod stream;

pub use c_api::{CApi, UniqueId};
pub use collective::{Collective, Operand, Reduction};
pub use communicator::{Communicator, Datatype, Grouping, Request, Transfer};
pub use fork::fork;
pub use install::{Install, Release, fabric_providers};
pub use kvs::Kvs;
pub use library::{Context, DeviceInfo, DeviceKind, Library, Memory};
pub use shim::{Shim, cache_dir, find_compiler, find_program};
pub use stream::{Mark, Snapshot, Stream};

/// What can go wrong.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A library, header, compiler or device isn't there, or doesn't fit the others. The text says
    /// where it was looked for, and what to install.
    #[error("{0}")]
    Missing(String),
    /// The shim couldn't be built or kept.
    #[error("{0}")]
    Shim(String),
    /// oneCCL or SYCL threw an exception with this text.
    #[error("{0}")]
    Library(String),
    /// An allocation failed.
    #[error("out of memory")]
    OutOfMemory,
}
