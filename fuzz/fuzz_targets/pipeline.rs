//! A pipeline's CSV.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| p2pfuzz_fuzz::check_and_run("input.csv", bytes));
