//! The Python worker: its source, its command line, and what it is told.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use p2pfuzz_schedule::{Diff, Dtype, payload};
use serde::Serialize;
use serde_json::Value;

use crate::protocol::MOST_DIFFS;

/// The variable that holds the worker's source, so that it reaches a rank on any machine.
pub(super) const SOURCE_VAR: &str = "P2PFUZZ_TORCH_WORKER";

macro_rules! modules {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../python/p2pfuzz_worker/", $name, ".py")))),*]
    };
}

const MODULES: [(&str, &str); 15] = modules![
    "boot",
    "collectives",
    "describe",
    "execution",
    "forker",
    "formulas",
    "install",
    "link",
    "main",
    "messages",
    "payload",
    "rank",
    "streams",
    "verify",
    "world"
];

/// The whole worker as one line of Python, for [`SOURCE_VAR`].
pub(super) fn source() -> String {
    // Hydra has little room for a variable, so each level of indentation gets one space.
    let narrow =
        |line: &str| format!("{}\n", &line[(line.len() - line.trim_start().len()) / 4 * 3..]);
    let modules = MODULES.map(|(name, text)| (name, text.lines().map(narrow).collect::<String>()));
    // A JSON object of strings is also a Python dictionary.
    let sources = Value::from_iter(modules);
    // `-c` puts the working directory first on the path, where a torch checkout would hide torch.
    let clean_path = "import sys; sys.path[:] = filter(None, sys.path)";
    format!("{clean_path}; sources = {sources}; exec(sources['boot']); boot(sources)")
}

/// The command that runs the worker's `main` with `arguments`, given [`SOURCE_VAR`].
pub(super) fn command(python: &Path, arguments: &[&str]) -> Vec<OsString> {
    let start = format!("import os; exec(os.environ['{SOURCE_VAR}'])");
    let words = ["-c", &start].into_iter().chain(arguments.iter().copied()).map(OsString::from);
    std::iter::once(python.into()).chain(words).collect()
}

/// A rank's options, and the constants that it shares with the tool.
#[derive(Serialize)]
pub(super) struct Config {
    eager: bool,
    share_gpu: bool,
    /// Why floats must not be sent, if they mustn't.
    no_floats: Option<String>,
    /// The same for views that aren't contiguous.
    no_views: Option<&'static str>,
    scratch: String,
    dtypes: BTreeMap<Dtype, &'static str>,
    specials: BTreeMap<Dtype, [u64; 8]>,
    test_vectors: Value,
    guard_byte: u8,
    guard_bytes: u64,
    sample_bytes: u64,
    most_diffs: usize,
}

impl Config {
    pub fn new(
        eager: bool,
        share_gpu: bool,
        no_floats: Option<String>,
        no_views: Option<&'static str>,
        scratch: &Path,
    ) -> Self {
        let dtypes = Dtype::BASIC.iter().copied();
        Self {
            eager,
            share_gpu,
            no_floats,
            no_views,
            scratch: scratch.to_string_lossy().into_owned(),
            dtypes: dtypes.clone().map(|dtype| (dtype, dtype.torch_name())).collect(),
            specials: dtypes.filter_map(|d| Some((d, payload::special_values(d)?))).collect(),
            test_vectors: payload::TEST_VECTORS.parse().expect("the test vectors are JSON"),
            guard_byte: payload::GUARD_BYTE,
            guard_bytes: payload::GUARD_BYTES,
            sample_bytes: Diff::SAMPLE_BYTES,
            most_diffs: MOST_DIFFS,
        }
    }

    pub fn to_json(&self) -> Value {
        serde_json::to_value(self).expect("the keys are all strings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol;

    #[test]
    fn every_module_is_embedded() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/python/p2pfuzz_worker");
        for entry in std::fs::read_dir(folder).unwrap() {
            let file = entry.unwrap().file_name().into_string().unwrap();
            let Some(name) = file.strip_suffix(".py") else { continue };
            assert!(name == "__init__" || MODULES.iter().any(|module| module.0 == name), "{file}");
        }
    }

    #[test]
    fn the_source_fits_the_buffer_that_hydra_has_for_a_variable() {
        assert!(source().len() < 60 << 10 && source().is_ascii() && !source().contains('\n'));
    }

    #[test]
    fn the_worker_asks_for_the_oldest_torch_that_is_supported() {
        let p2pfuzz_schedule::TorchRelease(major, minor) = p2pfuzz_schedule::TorchRelease::OLDEST;
        let line = format!("\nOLDEST_TORCH = ({major}, {minor})\n");
        assert!(BTreeMap::from(MODULES)["install"].contains(&line));
    }

    #[test]
    fn the_link_speaks_this_protocol() {
        let link = BTreeMap::from(MODULES)["link"];
        assert!(link.contains(&format!("\nVERSION = {}\n", protocol::VERSION)));
        assert!(link.contains(protocol::OUTPUT_VAR));
        let places = protocol::PLACE_VARS.map(|place| format!("    {place:?},\n")).concat();
        assert!(link.contains(&places), "{places}");
    }
}
