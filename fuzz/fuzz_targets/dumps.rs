//! Flight Recorder dumps, as pickles or JSON.

#![no_main]

use p2pfuzz::dumps::{Analysis, Job};

/// Starts the next rank's dump.
const SEPARATOR: &[u8] = b"\n--rank--\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dumps = Vec::new();
    let mut rest = bytes;
    while let Some(end) = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        dumps.push(&rest[..end]);
        rest = &rest[end + SEPARATOR.len()..];
    }
    dumps.push(rest);
    let Ok(job) = Job::parse("job", dumps) else { return };
    // Whatever is read can be judged, explained and exported.
    let analysis = Analysis::new(&job).unwrap();
    assert!(analysis.to_string().contains("cause"));
    assert_eq!(analysis.result().culprits, analysis.culprits());
    job.document().unwrap();
});
