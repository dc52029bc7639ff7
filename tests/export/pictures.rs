use roxmltree::Document;

use crate::common::{case, files_in, p2pfuzz, pipeline};
use crate::export;

fn picture(file: &str, options: &[&str]) -> String {
    p2pfuzz(["export", file, "--to", "svg"]).args(options).run().exits(0).stdout
}

fn count(svg: &str, class: &str) -> usize {
    let svg = Document::parse(svg).unwrap();
    let lanes = svg.descendants().find(|node| node.has_attribute("transform")).unwrap();
    lanes.descendants().filter(|node| node.attribute("class") == Some(class)).count()
}

#[test]
fn ranks_are_lanes_batches_are_boxes_and_messages_are_arrows() {
    let svg = picture(&case("b60-4-halo-batched"), &[]);
    assert_eq!(["lane", "batch", "message", "bad"].map(|class| count(&svg, class)), [4, 4, 6, 0]);
}

#[test]
fn a_wait_cycle_is_drawn_round() {
    let svg = picture(&case("send-first-blocking"), &["--profile", "gloo"]);
    assert!(
        svg.contains("deadlock on gloo")
            && svg.contains("rank 0 waits for the other end on rank 1")
    );
    assert_eq!(count(&svg, "bad link"), 4);
}

#[test]
fn a_race_and_a_mismatch_are_marked_with_no_profile_given() {
    let race = picture(&case("overwrite-while-sending"), &[]);
    assert!(race.contains("race on") && race.contains("writes the same elements"));
    assert_eq!(count(&race, "bad link"), 1);

    let mismatch = picture(&case("receive-too-long"), &[]);
    assert!(
        mismatch.contains("another number of elements") && mismatch.contains("is valid on mpi")
    );
    assert_eq!(count(&mismatch, "message bad"), 1);
}

#[test]
fn every_example_is_marked_exactly_when_it_has_a_problem() {
    for file in files_in("examples/cases", "p2p") {
        let is_valid = p2pfuzz(["check", &file, "--profile", "nccl"]).run().status.success();
        assert_eq!(count(&picture(&file, &["--profile", "nccl"]), "bad") == 0, is_valid, "{file}");
    }
}

#[test]
fn a_huge_schedule_gives_a_bounded_picture_that_still_has_its_problem() {
    assert!(picture(&pipeline("Interleaved1F1B_16rank_64mb"), &[]).len() < 1 << 20);

    let round =
        |peer: u32| format!("batch {{ send a to {peer}; recv x from {peer} }}\n").repeat(50);
    let ranks: String =
        (0..400).map(|r| format!("rank {r}: buf a u8[1]; buf x u8[1]\n{}", round(r ^ 1))).collect();
    let svg = export(&format!("ranks 400\n{ranks}send a to 7"), &["--to", "svg"]);
    assert!(
        svg.len() < 20_000 && svg.contains("rank 399 waits") && svg.contains("more ranks"),
        "{svg}"
    );
}

#[test]
fn a_collective_is_one_box_on_each_rank_with_an_arrow_for_each_part_that_travels() {
    let svg = picture("examples/conformance/all-to-all-splits.p2p", &[]);
    assert!(svg.contains("4 ranks, 2 messages, 1 collective"));
    assert_eq!(["call", "message"].map(|class| count(&svg, class)), [4, 2 + 6]);

    let uneven = "ranks 2
        rank 0: buf a u8[4]; buf x u8[4]; all_to_all a into x sending 1,3
        rank 1: buf a u8[4]; buf x u8[4]; all_to_all a into x";
    let svg = export(uneven, &["--to", "svg"]);
    assert!(svg.contains("mismatch on") && svg.contains("expects 2 elements from rank 0"), "{svg}");
}
