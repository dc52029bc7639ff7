//! The traces that `record` reads: whatever they hold becomes a valid schedule.

#![no_main]

use std::path::Path;

use p2pfuzz::Document;
use p2pfuzz::record::Recording;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A form feed starts the next rank's trace.
    let traces = bytes.split(|&byte| byte == b'\x0c');
    let Some(recording) = Recording::from_traces(traces, Path::new("/")) else { return };
    match Document::parse("recorded.p2p", recording.to_string()) {
        Ok(document) => p2pfuzz_fuzz::exercise(&document),
        Err(error) => panic!("{error} in:\n{recording}"),
    }
});
