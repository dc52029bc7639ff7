//! The `oneccl` backend on the real library.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod hygiene;
mod launchers;
#[path = "../common/leftovers.rs"]
mod leftovers;
mod library;

/// `p2pfuzz run FILE` on the SYCL CPU device.
fn run(file: impl AsRef<std::ffi::OsStr>, transport: &str) -> common::Program {
    let root = common::ccl_root();
    let backend = ["--backend", "oneccl", "--device", "cpu", "--ccl-root", &root];
    common::p2pfuzz(["run"]).arg(file).args(backend).args(["--transport", transport])
}
