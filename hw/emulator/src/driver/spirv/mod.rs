//! An interpreter for SPIR-V kernels.
//!
//! [`Program::decode`] turns a kernel, and the functions that it calls, into one list of
//! instructions on registers. A register holds one number for each work item of a sub-group, so the
//! items run in step, as on a GPU. A [`Run`] gives the sub-groups turns. One that waits, for a
//! barrier or for another GPU's store, ends its turn.
//!
//! Decoding looks at every instruction that a kernel can reach, so a kernel that has started is
//! never refused.

mod arithmetic;
mod assembly;
mod blocks;
mod built_in;
mod decode;
mod expression;
mod float;
mod memory;
mod module;
mod opcode;
mod program;
mod run;
mod sub_group;

pub use built_in::Range;
pub use module::Module;
pub use program::Program;
pub use run::Run;

/// Why a kernel can't be run, in words that follow "it has".
pub type Unsupported = String;

/// The name of a result, a type, a function or a block.
type Id = u32;
