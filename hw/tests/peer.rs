//! The inventory and the peer copies, on a double of the Level Zero loader.

#[path = "../level-zero/tests/double/mod.rs"]
mod double;

use std::path::Path;

use p2pfuzz_hw::peer::{LevelZero, Outcome, PeerCopy};
use p2pfuzz_schedule::BackendError;

fn open(settings: &[&str]) -> Result<LevelZero, BackendError> {
    let dir = tempfile::tempdir().unwrap();
    LevelZero::open_loader(&double::build(dir.path(), settings))
}

/// The copies that didn't pass, of the eight between two GPUs.
fn unpassed(fault: &str) -> Vec<PeerCopy> {
    let mut copies = open(&[&format!("FAULT={fault}")]).unwrap().test_peer_copies();
    assert_eq!(copies.len(), 8);
    copies.retain(|copy| copy.outcome != Outcome::Passed);
    copies
}

fn assert_fails_on_both_engines(fault: &str, what: &str, how: &str) {
    let copies = unpassed(fault);
    assert!(copies.iter().all(PeerCopy::is_failure));
    assert_eq!(
        copies.iter().map(PeerCopy::to_string).collect::<Vec<_>>(),
        ["compute", "copy"].map(|engine| format!("{what} ({engine} engine): {how}"))
    );
}

#[test]
fn a_missing_loader_comes_with_its_remedy() {
    let error = LevelZero::open_loader(Path::new("/no/such/loader.so")).unwrap_err();
    let BackendError::Missing(text) = error else { panic!("{error:?}") };
    assert!(text.contains("/no/such/loader.so") && text.contains("apt install libze1"), "{text}");
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn no_gpu_is_something_missing() {
    let error = open(&["DEVICES=0"]).unwrap_err();
    assert!(matches!(&error, BackendError::Missing(text) if text.contains("no Intel GPU")));
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn the_inventory_shows_each_gpu_and_what_it_reaches() {
    let level_zero = open(&["FAULT=NO_PEER_ACCESS"]).unwrap();
    let inventory = level_zero.inventory();
    assert_eq!(
        inventory.devices[1].to_string(),
        "Imaginary B60 [0xe211] at 0000:19:00.0, 24.0 GiB, driver 1.6.33578"
    );
    assert_eq!(inventory.peer_access, [[Some(true), Some(true)], [Some(false), Some(true)]]);
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn sound_gpus_pass() {
    assert_eq!(unpassed("NONE"), []);
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn each_fault_is_pinned_on_its_pair_and_direction() {
    let (read, write) = ("GPU 1 reads from GPU 0", "GPU 1 writes to GPU 0");
    assert_fails_on_both_engines("CORRUPT_PEER_READ", read, "1 of 4 bytes wrong, from offset 3");
    assert_fails_on_both_engines("CORRUPT_PEER_WRITE", write, "1 of 4 bytes wrong, from offset 3");
    assert_fails_on_both_engines("DROP_PEER_WRITE", write, "none of 4 bytes arrived");
    assert_fails_on_both_engines("HANG_PEER_READ", read, "a copy had not finished after 20s");
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn access_that_is_not_promised_is_not_tried() {
    let copies = unpassed("NO_PEER_ACCESS");
    assert_eq!(copies.len(), 4);
    assert!(copies.iter().all(|copy| copy.device == 1 && copy.outcome == Outcome::NoAccess));
}

#[test]
#[ignore = "needs a C compiler and the Level Zero headers"]
fn a_bad_host_copy_is_not_blamed_on_peer_access() {
    let reason = "GPU 1 spoils copies from or to the host".to_owned();
    let outcomes: Vec<_> = unpassed("CORRUPT_UPLOAD").into_iter().map(|c| c.outcome).collect();
    assert_eq!(outcomes, vec![Outcome::Failed { reason }; 8]);
}
