//! Emulated Intel Arc Pro B60s: a Level Zero driver that needs no GPU.
//!
//! [`LIBRARY`] is a stand-in for `libze_loader.so.1`. A process that finds it first on its library
//! path sees the GPUs of the [`Machine`] in [`VARIABLE`]. Intel's unmodified SYCL runtime and
//! oneCCL then take their GPU path, with asynchronous queues, events, and memory shared between
//! processes.
//!
//! This source is compiled twice: by `build.rs` into that library, and by Cargo into the crate
//! that carries it.

#[cfg(any(shared_library, test, clippy))]
mod driver;
#[cfg(not(shared_library))]
mod library;
mod machine;

#[cfg(not(shared_library))]
pub use library::{FILE_NAMES, LIBRARY, load};
pub use machine::{Fault, Machine};

/// The environment variable that describes the [`Machine`], in its text form.
pub const VARIABLE: &str = "P2PFUZZ_EMULATOR";

/// The environment variable that overrides the machine's seed, so that each launch can have its own.
pub const SEED_VARIABLE: &str = "P2PFUZZ_EMULATOR_SEED";

/// The environment variable that may name a file. The driver updates that file's time of
/// modification while a GPU gets on with its work, so that a slow queue isn't taken for a stuck one.
pub const PROGRESS_VARIABLE: &str = "P2PFUZZ_EMULATOR_PROGRESS";

/// How the line begins that names a kernel or a call that isn't emulated. The process then ends.
pub const REFUSAL_PREFIX: &str = "the emulated GPU does not support ";

/// The exit code of a process that asked for something that isn't emulated.
pub const REFUSAL_EXIT_CODE: i32 = 3;
