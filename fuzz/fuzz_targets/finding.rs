//! A `finding.json`, as `--known` reads it.

#![no_main]

use p2pfuzz::output::finding;
use p2pfuzz::sim::fault::Conditions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("finding.json"), bytes).unwrap();
    match finding::load(dir.path()) {
        Ok(known) => drop(known.conditions.parse::<Conditions>()),
        Err(error) => assert!(!error.to_string().contains('\x1b'), "{error:?}"),
    }
});
