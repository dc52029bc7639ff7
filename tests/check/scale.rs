//! Inputs on which anything quadratic or recursive would never finish, or overflow its stack.

use p2pfuzz::diagnose::{Diagnosis, render};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Problem, Root};
use p2pfuzz::{Document, reduce};

use crate::{assert_verdicts, parse, plain, problems};

const RANKS: usize = 16_384;
const OPS: usize = 50_000;

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

/// `list` has `NEXT` and `PREVIOUS` for a rank's neighbours.
fn ring(list: &str) -> Document {
    let rank = |r: usize| {
        let [next, previous] = [r + 1, r + RANKS - 1].map(|rank| (rank % RANKS).to_string());
        let list = list.replace("NEXT", &next).replace("PREVIOUS", &previous);
        format!("rank {r}: buf a u8[1]; buf x u8[1]; {list}\n")
    };
    parse(format!("ranks {RANKS}\n{}", each(RANKS, rank)))
}

#[test]
fn a_cycle_through_every_rank_is_one_short_diagnostic() {
    let document = ring("send a to NEXT; recv x from PREVIOUS");
    let [Problem::Deadlock(found)] = &problems(&document, Profile::GLOO)[..] else { panic!() };
    assert!(matches!(&found.root, Root::Cycle(hops) if hops.len() == RANKS));
    assert!(plain(render(&document, Profile::ALL)).lines().count() < 60);
    assert_eq!(reduce::own_problem(&document, Profile::GLOO).unwrap().ranks.len(), 2);
}

#[test]
fn one_connection_links_every_rank() {
    assert_verdicts(&ring("batch { send a to NEXT; recv x from PREVIOUS }; barrier"), "all=ok");
}

#[test]
fn one_batch_has_many_rounds_on_slices_of_one_buffer() {
    let batch = |op: &str, peer| each(OPS, |k| format!("{op} a[{k}..{}] {peer}\n", k + 1));
    let rank = |r, ops| format!("rank {r}: buf a u8[{OPS}]; batch {{\n{ops}}}\n");
    let text =
        format!("ranks 2\n{}{}", rank(0, batch("send", "to 1")), rank(1, batch("recv", "from 0")));
    assert_verdicts(&parse(text), "all=ok");
}

#[test]
fn many_receives_in_flight_on_one_buffer_give_one_problem_each() {
    let receives = each(OPS, |k| format!("h{k} = recv a[{k}..{}] from 1; ", k + OPS));
    let waits = each(OPS, |k| format!("wait h{k}; "));
    let sends = "send a to 0\n".repeat(OPS);
    let document = parse(format!(
        "ranks 2\nrank 0: buf a u8[{}]; {receives}{waits}\nrank 1: buf a u8[{OPS}]\n{sends}",
        2 * OPS
    ));
    assert_verdicts(&document, "nccl=ok");
    let diagnosis = Diagnosis::new(&document, &[Profile::GLOO]);
    assert_eq!(diagnosis.results()[0].problems.len(), OPS - 1);
    assert!(diagnosis.to_string().len() < 50_000);
}

#[test]
fn many_collectives_that_most_members_never_join() {
    let list =
        each(OPS, |k| format!("h{k} = collective\n")) + &each(OPS, |k| format!("wait h{k}\n"));
    assert_eq!(
        problems(&parse(format!("ranks {RANKS}\nrank 0:\n{list}")), Profile::MPI).len(),
        OPS
    );
}
