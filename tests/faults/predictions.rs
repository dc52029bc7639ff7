//! What reads are predicted to hold.

use p2pfuzz::schedule::text::parse_and_lower;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::predict::predict;

use crate::{Trial, pair, slices};

/// The write, offset and length of each run of the plan's last read.
fn last_read(trial: &Trial) -> Vec<(u32, u64, u64)> {
    let runs = trial.plan.expected(trial.plan.read_ids().iter().next_back().unwrap());
    runs.iter().map(|run| (run.write.id, run.offset, run.len)).collect()
}

#[test]
fn slices_keep_their_places_through_a_forwarding() {
    let text = "ranks 3
        rank 0: buf a u8[10]; write a[4..6]; send a[2..8] to 1
        rank 1: buf x u8[10]; recv x[1..7] from 0; send x[4..9] to 2
        rank 2: buf y u8[6]; recv y[1..6] from 1";
    let runs = last_read(&Trial::new(Profile::GLOO, text));
    assert_eq!(runs, [(4, 0, 1), (2, 5, 1), (1, 6, 2), (3, 7, 2)]);
}

#[test]
fn a_longer_receive_keeps_its_tail() {
    let text = pair("buf a f32[3]; send a to 1", "buf x f32[5]; recv x from 0");
    assert_eq!(last_read(&Trial::new(Profile::MPI, &text)), [(1, 0, 12), (2, 12, 8)]);
}

#[test]
fn posts_that_run_in_order_pass_data_on_without_a_wait() {
    let text = pair(
        "buf a u8[4]; g = recv a from 1; h = send a to 1",
        "buf b u8[4]; buf x u8[4]; send b to 0; recv x from 0",
    );
    let trial = Trial::new(Profile::NCCL, &text);
    assert_eq!(last_read(&trial), [(2, 0, 4)]);
    assert_eq!(trial.failures(&[]), []);
}

#[test]
fn each_of_thousands_of_slices_costs_one_run() {
    assert_eq!(last_read(&Trial::new(Profile::XCCL, &slices(5000, 1 << 20))).len(), 5000);
}

#[test]
fn messages_that_forward_each_other_are_still_predicted() {
    let rank = |peer| format!("buf a u8[4]; recv a from {peer}; send a to {peer}");
    assert_eq!(last_read(&Trial::forced(Profile::GLOO, &pair(&rank(1), &rank(0)))).len(), 1);
}

#[test]
fn pieces_that_double_without_end_are_refused() {
    let double = |k: u32| {
        let (half, whole) = (1_u64 << k, 2_u64 << k);
        format!("batch {{ send a[0..{half}] to 0; recv a[{half}..{whole}] from 0 }}\n")
    };
    let text = format!(
        "ranks 1\nrank 0: buf a u8[{}]\n{}",
        1_u64 << 40,
        (0..40).map(double).collect::<String>()
    );
    let error = predict(&mut parse_and_lower(&text).unwrap().1, Profile::NCCL).unwrap_err();
    assert!(error.message().contains("too costly"), "{error}");
}
