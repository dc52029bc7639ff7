//! Compiles the driver as a shared library, which the crate then embeds.
//!
//! Stable Cargo can't hand one crate another's `cdylib`, so this calls rustc itself.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    let variable = |name| env::var(name).expect("Cargo sets this for build scripts");

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--cfg=shared_library", "--edition=2024", "--cap-lints=allow"]);
    rustc.args(["--crate-type=cdylib", "--crate-name=ze_loader", "--target", &variable("TARGET")]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=debuginfo"]);
    // The engines' threads run this code until the process ends, so it must never be unloaded.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("libze_loader.so"));

    let status = rustc.status().expect("rustc can be started");
    assert!(status.success(), "the emulator's driver did not compile");
}
