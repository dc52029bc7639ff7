//! Filling and comparing a buffer far larger than the caches.

use std::hint::black_box;
use std::time::Instant;

use p2pfuzz::schedule::Diff;
use p2pfuzz::schedule::payload::{Run, Write};
use p2pfuzz::schedule::plan::ReadId;

use crate::Result;
use crate::figure::{self, Amount, Target, median};

const BYTES: usize = 256 << 20;
const RUNS: usize = 11;

pub fn against_memcpy() -> Result {
    let (mut buffer, source) = (vec![1_u8; BYTES], vec![2_u8; BYTES]);
    let write = Write { id: 1, specials: None };
    let expected = [Run { write, offset: 0, len: BYTES as u64 }];

    let mut turn = || {
        [
            seconds(|| black_box(&mut buffer).copy_from_slice(&source)),
            seconds(|| write.fill(0, black_box(&mut buffer))),
            seconds(|| assert_eq!(Diff::between(ReadId(0), &expected, black_box(&buffer)), None)),
        ]
    };
    let turns: Vec<_> = (0..RUNS).map(|_| turn()).collect();
    let [memcpy, fill, compare] = [0, 1, 2].map(|which| {
        Amount(BYTES as f64 / median(turns.iter().map(|turn| turn[which])) / 1e9, "GB/s")
    });
    figure::beside("Filling, against memcpy", fill, memcpy, Target::AtLeast(0.5));
    figure::beside("Comparing, against memcpy", compare, memcpy, Target::AtLeast(0.5));
    Ok(())
}

fn seconds(pass: impl FnOnce()) -> f64 {
    let started = Instant::now();
    pass();
    started.elapsed().as_secs_f64()
}
