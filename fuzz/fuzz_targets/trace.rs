//! The traces that `record` reads. A damaged one may give a schedule that is then refused.

#![no_main]

use std::path::Path;

use p2pfuzz::record::Recording;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A form feed starts the next rank's trace.
    let traces = bytes.split(|&byte| byte == b'\x0c');
    for recording in Recording::from_traces(traces, Path::new("/")) {
        p2pfuzz_fuzz::check_and_run("recorded.p2p", recording.to_string().as_bytes());
    }
});
