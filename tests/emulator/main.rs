//! The `emulate` command, and real oneCCL on emulated GPUs.

#[path = "../common/mod.rs"]
mod common;

mod command;
mod oneccl;
