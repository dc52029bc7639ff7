//! The inventory and the peer copies, on emulated GPUs.

use std::path::Path;

use p2pfuzz_hw::emulator::{Fault, Options};
use p2pfuzz_hw::peer::{LevelZero, Outcome, PeerCopy};
use p2pfuzz_schedule::BackendError;

/// Two GPUs, unless `change` says otherwise.
fn open(change: impl FnOnce(&mut Options)) -> Result<LevelZero, BackendError> {
    let mut options = Options { gpus: 2, ..Options::default() };
    change(&mut options);
    LevelZero::open_emulated(&options)
}

/// The copies that didn't pass, of the eight between two GPUs.
fn unpassed(change: impl FnOnce(&mut Options)) -> Vec<PeerCopy> {
    let mut copies = open(change).unwrap().test_peer_copies();
    assert_eq!(copies.len(), 8);
    copies.retain(|copy| copy.outcome != Outcome::Passed);
    copies
}

#[test]
fn a_missing_loader_comes_with_its_remedy() {
    let error = LevelZero::open_loader(Path::new("/no/such/loader.so")).unwrap_err();
    let BackendError::Missing(text) = error else { panic!("{error:?}") };
    assert!(text.contains("/no/such/loader.so") && text.contains("apt install libze1"), "{text}");
}

#[test]
fn no_gpu_is_something_missing() {
    let error = open(|options| options.gpus = 0).unwrap_err();
    assert!(matches!(&error, BackendError::Missing(text) if text.contains("no Intel GPU")));
}

#[test]
fn the_inventory_shows_each_gpu_and_what_it_reaches() {
    let level_zero = open(|options| options.peer_access = false).unwrap();
    let inventory = level_zero.inventory();
    assert_eq!(
        inventory.devices[1].to_string(),
        "Intel(R) Arc(TM) Pro B60 Graphics (emulated) [0xe211] at 0000:1c:00.0, 22.7 GiB, \
         driver 1.13.35563+7"
    );
    assert_eq!(inventory.peer_access, [[Some(true), Some(false)], [Some(false), Some(true)]]);
}

#[test]
fn sound_gpus_pass() {
    assert_eq!(unpassed(|_| ()), []);
}

#[test]
fn each_fault_is_pinned_on_its_direction() {
    for (fault, verb, how) in [
        (Fault::PeerRead, "reads from", "4 of 4 bytes wrong, from offset 0"),
        (Fault::PeerWrite, "writes to", "1 of 4 bytes wrong, from offset 3"),
        (Fault::LostPeerWrite, "writes to", "none of 4 bytes arrived"),
    ] {
        let copies = unpassed(|options| options.faults.push(fault));
        assert!(copies.iter().all(PeerCopy::is_failure));
        let expected =
            [(0, "compute"), (0, "copy"), (1, "compute"), (1, "copy")].map(|(gpu, engine)| {
                format!("GPU {gpu} {verb} GPU {} ({engine} engine): {how}", 1 - gpu)
            });
        assert_eq!(copies.iter().map(PeerCopy::to_string).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn access_that_is_not_promised_is_not_tried() {
    let copies = unpassed(|options| options.peer_access = false);
    let outcomes: Vec<_> = copies.into_iter().map(|copy| copy.outcome).collect();
    assert_eq!(outcomes, vec![Outcome::NoAccess; 8]);
}

#[test]
fn a_bad_host_copy_is_not_blamed_on_peer_access() {
    let copies = unpassed(|options| options.faults.push(Fault::Upload));
    assert_eq!(copies.len(), 8);
    for copy in copies {
        assert!(copy.to_string().ends_with("spoils copies from or to the host"), "{copy}");
    }
}
