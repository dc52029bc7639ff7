//! Builds a stand-in for the Level Zero loader. It needs a C compiler and the real headers.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Compiles the double into `dir`, with settings such as `DEVICES=4` that loader.c describes.
pub fn build(dir: &Path, settings: &[&str]) -> PathBuf {
    let (source, library) = (dir.join("loader.c"), dir.join("libze_double.so"));
    std::fs::write(&source, include_str!("loader.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&library).arg(&source);
    compiler.args(settings.iter().map(|setting| format!("-D{setting}")));
    let output = compiler.output().expect("a C compiler, `cc`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    library
}
