//! What a worker sends: whatever the supervisor lets through can be classified.

#![no_main]

use std::sync::LazyLock;

use p2pfuzz::compare::classify;
use p2pfuzz::hw::protocol::Reply;
use p2pfuzz::hw::protocol::frame::{Decoder, REPLY_BYTES};
use p2pfuzz::schedule::{Observation, Plan, Schedule, text};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::predict::predict;

static RUNNING: LazyLock<(Schedule, Plan)> = LazyLock::new(|| {
    let (schedule, mut plan) = text::parse_and_lower(
        "ranks 2
         rank 0: buf a u8[1]; buf b f16[9]; batch { recv a from 1; recv b[1..3] from 1 }; read a
         rank 1: buf a u8[1]; buf b f16[2]; batch { send a to 0; send b to 0 }",
    )
    .unwrap();
    predict(&mut plan, Profile::XCCL).unwrap();
    (schedule, plan)
});

fn receive(mut stream: &[u8]) {
    let (schedule, plan) = &*RUNNING;
    let mut decoder = Decoder::default();
    while decoder.read_from(&mut stream).unwrap() > 0 {
        while let Ok(Some(reply)) = decoder.next::<Reply>(REPLY_BYTES) {
            if reply.fits(plan, 0)
                && let Reply::Done { diffs, guard_hits } = reply
            {
                let observation = Observation { diffs, guard_hits, stops: Vec::new() };
                let is_clean = observation.is_clean();
                assert_eq!(
                    classify(schedule, plan, Profile::XCCL, observation).is_none(),
                    is_clean
                );
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    receive(bytes);
    // A mutation rarely keeps a frame's length right, so also give it one that is.
    receive(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat());
});
