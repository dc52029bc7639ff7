use crate::common::{case, p2pfuzz, root};
use crate::{AWKWARD_NAMES, assert_snapshot, export, repetitive};

const EVERY_STATEMENT: &str = "ranks 3
    group pair = 1 2
    rank 0:
      collective
      barrier
    rank 1:
      buf a bf16[16] specials
      c = collective
      h = send a[2..6] to 2 tag 3 in pair as row @ model.py:12
      wait h c
      write a[3..5]
      g = batch { send a[offset=0 shape=4,4 strides=1,4] to 2 in pair }
      drop g
      sync
      free a
      barrier
    rank 2:
      buf x bf16[16]
      collective
      sleep 20ms
      recv x[0..4] from 1 tag 3 in pair as row
      read x[offset=0 shape=8 strides=2]
      batch { recv x[offset=0 shape=4,4 strides=1,4] from 1 in pair }
      barrier";

/// The part that depends on the schedule.
fn ranks_of(program: &str) -> String {
    let lines = program.lines().skip_while(|line| {
        !line.trim_start().starts_with("if rank") && !line.contains("if (rank ")
    });
    lines
        .take_while(|line| !line.is_empty() && !line.contains("alarm"))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn every_statement_in_both_languages() {
    assert_snapshot("every-statement.py", &export(EVERY_STATEMENT, &["--to", "torch"]));
    assert_snapshot(
        "every-statement.cpp",
        &export(EVERY_STATEMENT, &["--to", "oneccl", "--profile", "xccl"]),
    );
}

#[test]
fn a_small_case_has_only_the_helpers_that_it_needs() {
    let text = std::fs::read_to_string(root().join(case("wait-twice"))).unwrap();
    assert_snapshot("wait-twice.py", &export(&text, &["--to", "torch", "--profile", "gloo"]));
    assert_snapshot("wait-twice.cpp", &export(&text, &["--to", "oneccl", "--device", "host"]));
}

#[test]
fn what_repeats_becomes_a_loop() {
    assert_snapshot("loops.py", &ranks_of(&export(&repetitive(), &["--to", "torch"])));
    assert_snapshot("loops.cpp", &ranks_of(&export(&repetitive(), &["--to", "oneccl"])));
}

#[test]
fn names_become_identifiers() {
    assert_snapshot("names.py", &ranks_of(&export(AWKWARD_NAMES, &["--to", "torch"])));
}

#[test]
fn a_batch_of_a_thousand_buffers_stays_short() {
    let rank = |op: &str| {
        let buffers: String = (0..1000).map(|i| format!("buf b{i} u8[4]\n")).collect();
        let ops: String = (0..1000).map(|i| op.replace('#', &i.to_string()) + "\n").collect();
        format!("{buffers}batch {{\n{ops}}}\n")
    };
    let text =
        format!("ranks 2\nrank 0:\n{}rank 1:\n{}", rank("send b# to 1"), rank("recv b# from 0"));
    for format in ["torch", "oneccl"] {
        let ranks = ranks_of(&export(&text, &["--to", format]));
        assert!((10..40).contains(&ranks.lines().count()), "{ranks}");
    }
}

#[test]
fn the_profile_decides_what_is_expected() {
    let file = case("tags-out-of-order");
    let by_tag = p2pfuzz(["export", &file, "--to", "torch"]).run().exits(0);
    assert_eq!(by_tag.stderr, "");
    by_tag.prints(r#"os.getenv("REPRO_DEVICE", "cpu")"#);
    let in_order = p2pfuzz(["export", &file, "--to", "torch", "--profile", "nccl"]).run().exits(0);
    in_order.logs("not valid on nccl (mismatch)").prints("not valid on nccl (mismatch)");
}

#[test]
fn on_xpu_a_communicator_of_every_rank_comes_first() {
    let makes_one = |ranks: u32| {
        let text = format!(
            "ranks {ranks}\nrank 0: buf a u8[1]; send a to 1\nrank 1: buf x u8[1]; recv x from 0"
        );
        export(&text, &["--to", "torch"]).contains("group=dist.new_group()")
    };
    assert_eq!([2, 3].map(makes_one), [false, true]);
}

#[test]
fn oneccl_cannot_take_a_view_with_gaps() {
    let text = "ranks 2\nrank 0: buf a u8[8]; send a[offset=0 shape=4 strides=2] to 1";
    p2pfuzz(["export", "-", "--to", "oneccl"]).stdin(text).run().exits(2).logs("view with gaps");
}

#[test]
fn no_sleep_stretches_the_timeout_past_a_minute() {
    let run = p2pfuzz(["export", "-", "--to", "torch"]).stdin("ranks 1\nrank 0: sleep 600s").run();
    run.exits(0).prints(r#""REPRO_TIMEOUT", "55""#).logs("raise REPRO_TIMEOUT");
}
