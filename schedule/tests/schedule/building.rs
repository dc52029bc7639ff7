//! Schedules built in Rust.

use std::time::Duration;

use p2pfuzz_schedule::{Action, Buffer, Dtype, GroupId, Name, Plan, Ref, Schedule, Transfer};

use crate::lowered;

#[test]
fn the_builder_makes_what_the_text_says() {
    let mut schedule = Schedule::new(3);
    let pair = schedule.group("pair", [2, 0]);
    let mut rank = schedule.rank(0);
    let (a, up) = (rank.buf("a", Dtype::I32, 8), rank.name("up"));
    let h = rank.start("h", Transfer::send(a, 2).tagged(3).in_group(pair).labelled(up));
    rank.wait(h).batch([Transfer::recv(Ref::range(a, 1..2), 1)]).barrier(pair);
    rank.sleep(Duration::from_millis(2)).free(a);
    let text =
        "ranks 3; group pair = 0 2; rank 0: buf a i32[8]; h = send a to 2 tag 3 in pair as up
                wait h; batch { recv a[1..2] from 1 }; barrier in pair; sleep 2ms; free a";
    assert_eq!(schedule.to_string(), lowered(text).0.to_string());
}

#[test]
fn a_numbered_name_never_prints_as_another_name() {
    let mut schedule = Schedule::new(1);
    let mut rank = schedule.rank(0);
    rank.buf("b0", Dtype::U8, 1);
    rank.push(Action::Buf(Buffer {
        name: Name::numbered(0),
        dtype: Dtype::U8,
        len: 2,
        specials: false,
        empty: false,
    }));
    assert_eq!(schedule.to_string(), "ranks 1\n\nrank 0:\n  buf b0 u8[1]\n  buf b0_ u8[2]\n");
}

#[test]
fn lowering_refuses_what_the_parser_would() {
    let cause = |build: &dyn Fn(&mut Schedule)| {
        let mut schedule = Schedule::new(2);
        build(&mut schedule);
        Plan::lower(&schedule).unwrap_err().message().to_owned()
    };
    assert_eq!(cause(&|s| _ = s.group("world", [0])), "group `world` already exists");
    assert_eq!(cause(&|s| _ = (s.group("g", [0]), s.group("g", [1]))), "group `g` already exists");
    assert_eq!(cause(&|s| _ = s.group("g", [2])), "there is no rank 2");
    assert_eq!(cause(&|s| _ = s.rank(0).batch([])), "a batch may not be empty");
    assert_eq!(cause(&|s| _ = s.rank(0).sleep(Duration::MAX)), "a sleep may last an hour at most");
    assert!(cause(&|s| _ = s.rank(0).barrier(GroupId(7))).contains("not in group `#7`"));
    assert!(cause(&|s| s.ranks.clear()).contains("ranks, not 0"));
}
