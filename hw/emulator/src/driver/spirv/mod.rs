//! An interpreter for simple SPIR-V kernels: integer arithmetic, branches, calls, loads and stores.
//!
//! That covers the kernels that SYCL and oneCCL launch around a send or a receive. Work items run
//! one after another, so a kernel whose items could wait for each other must not start at all.
//! [`Program::decode`] therefore looks at every instruction that a kernel can reach.

mod decode;
mod module;
mod opcode;
mod run;
mod value;

pub use decode::Program;
pub use module::Module;
pub use run::Range;

/// Why a kernel can't be run, in words that follow "it has".
pub type Unsupported = String;

/// The name of a result, a type, a function or a block.
type Id = u32;
