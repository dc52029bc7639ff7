//! Input at a limit is accepted, and input past it is refused.

use p2pfuzz_schedule::limits;

use crate::{lowered, on_rank_0, refused};

#[track_caller]
fn assert_limit(most: u64, cause: &str, text: impl Fn(u64) -> String) {
    let (schedule, _) = lowered(&text(most));
    assert!(lowered(&schedule.to_string()).0 == schedule);
    let invalid = refused(&text(most + 1));
    assert!(invalid.to_string().contains(cause), "{invalid}");
    assert!(invalid.line().is_some());
}

#[test]
fn ranks() {
    assert_limit(limits::RANKS.into(), "131072 ranks", |ranks| format!("ranks {ranks}"));
}

#[test]
fn groups() {
    let groups = (0..=limits::GROUPS).map(|group| format!("group g{group} = 0\n"));
    let invalid = refused(&format!("ranks 1\n{}", groups.collect::<String>()));
    assert!(invalid.message().contains("groups at most"));
    assert_eq!(invalid.line(), Some(limits::GROUPS + 2));
}

#[test]
fn names_labels_and_paths() {
    for statement in
        ["buf NAME u8[1]", "send a to 1 as NAME", "sync @ NAME:1", r#"sync @ "NAME":1"#]
    {
        assert_limit(limits::NAME_BYTES as u64, "4096 bytes", |len| {
            on_rank_0(&statement.replace("NAME", &"x".repeat(len as usize)))
        });
    }
}

#[test]
fn buffer_bytes() {
    let text = |len| on_rank_0(&format!("buf b f64[{len}]; send b to 1"));
    assert_limit(limits::BUFFER_BYTES / 8, "1024 TiB", text);
    assert!(refused(&text(u64::MAX)).message().contains("1024 TiB"));
}

#[test]
fn sleep() {
    assert_limit(limits::SLEEP_MICROS.into(), "an hour", |us| on_rank_0(&format!("sleep {us}us")));
    assert!(refused(&on_rank_0(&format!("sleep {}s", "9".repeat(999)))).message().contains("hour"));
}

#[test]
fn view_dimensions() {
    assert_limit(limits::VIEW_DIMENSIONS as u64, "1 to 64 dimensions", |dimensions| {
        let ones = vec!["1"; dimensions as usize].join(",");
        on_rank_0(&format!("read a[shape={ones} strides={ones}]"))
    });
}

#[test]
fn views_share_one_allowance_of_pieces() {
    let half = limits::VIEW_PIECES / 2;
    let send = |pieces| format!("send b[shape={pieces} strides=2] to 1\n");
    let text = on_rank_0(&format!("buf b u8[99999999]\n{}{}{}", send(half), send(half), send(2)));
    let invalid = refused(&text);
    assert_eq!(
        (invalid.message(), invalid.line()),
        ("this view is too costly to compare", Some(7))
    );
}

#[test]
fn hostile_views_neither_overflow_nor_get_enumerated() {
    const MAX: u64 = u64::MAX;
    let text = |view: &str| on_rank_0(&format!("buf b u8[1000000000000000]; read b[{view}]"));
    for (view, cause) in [
        (format!("offset={MAX} shape=2 strides=1"), "reaches past"),
        (format!("shape={MAX},{MAX} strides={MAX},{MAX}"), "reaches past"),
        (format!("shape={MAX},{MAX} strides=0,0"), "more elements than any buffer"),
        ("shape=100000,100000,10000 strides=3,500009,70000000001".into(), "too costly"),
    ] {
        assert!(refused(&text(&view)).message().contains(cause), "{view}");
    }
    for (view, bytes) in [
        (format!("shape=0,{MAX} strides={MAX},{MAX}"), 0),
        (format!("shape=1,5 strides={MAX},1"), 5),
        ("shape=1000000000000 strides=0".into(), 1),
        ("shape=10000000,10000000 strides=1,10000000".into(), 100_000_000_000_000),
    ] {
        assert_eq!(lowered(&text(&view)).1.reads[0].extent.len, bytes, "{view}");
    }
}
