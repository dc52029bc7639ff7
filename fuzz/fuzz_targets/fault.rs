//! The argument of `--fault`: it prints as itself, and can be injected.

#![no_main]

use std::sync::LazyLock;

use p2pfuzz::Runner;
use p2pfuzz::schedule::Schedule;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::Fault;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::workload::{Options, Pattern};

static HALO: LazyLock<Schedule> =
    LazyLock::new(|| Pattern::Halo.build(&Options::new(3, 2)).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(fault) = text.parse::<Fault>() else { return };
    assert_eq!(fault.to_string().parse::<Fault>().as_ref(), Ok(&fault));
    let mut faulty = Simulator::new(Profile::XCCL, vec![fault]);
    Runner::new(&mut faulty).unwrap().run(&HALO).unwrap();
});
