//! Valid text: each way of writing a schedule gives the same canonical text.

use p2pfuzz_schedule::{Action, Lines, Span, text};

use crate::{lowered, on_rank_0};

const EVERY_STATEMENT: &str = r#"ranks 4
group pair = 0 2

rank 0:
  buf a f32[64]
  buf b bf16[16] specials @ model.py:3
  send a to 1
  recv a[8..40] from 2 tag 7 in pair as up
  s = send b[offset=0 shape=4,4 strides=1,4] to 1 as "two words"
  h = batch { send a to 1; recv b from 1 } @ "my model.py":88
  batch {
    send a to 2 in pair @ a.py:1
    recv b from 2 in pair
  }
  c = collective in pair
  collective
  wait s h s
  drop c
  read a
  write a[0..0]
  free b
  barrier
  barrier in pair
  sync
  sleep 20ms

rank 3:
  sleep 1500us
"#;

/// The canonical text of `statements`, on one line.
#[track_caller]
fn canonical(statements: &str) -> String {
    let text = lowered(&on_rank_0(statements)).0.to_string();
    text.lines().skip(5).map(str::trim).collect::<Vec<_>>().join("; ")
}

#[test]
fn canonical_text_prints_as_it_was_read() {
    assert_eq!(lowered(EVERY_STATEMENT).0.to_string(), EVERY_STATEMENT);
}

#[test]
fn other_spellings_print_as_the_canonical_one() {
    for (written, printed) in [
        ("SEND a TO 1 TAG 3 IN world AS Up", "send a to 1 tag 3 as Up"),
        ("send a to 2 as x in pair tag 0", "send a to 2 in pair as x"),
        ("h=isend a to 1;g = IRecv a from 1", "h = send a to 1; g = recv a from 1"),
        ("batch{isend a to 1}", "batch { send a to 1 }"),
        ("batch\n{\n\n# both\nsend a to 1;;\n}", "batch { send a to 1 }"),
        ("h = batch { send a to 1 } wait h", "h = batch { send a to 1 }; wait h"),
        ("h = collective; g = collective; wait h, g", "h = collective; g = collective; wait h g"),
        ("read a [ 1 .. 02 ]", "read a[1..2]"),
        ("read a[STRIDES = 2 Shape = 3]", "read a[offset=0 shape=3 strides=2]"),
        ("buf b BFloat16[1]; buf c torch.int64[1]", "buf b bf16[1]; buf c i64[1]"),
        ("buf b half[1]; buf c uint8[0]", "buf b f16[1]; buf c u8[0]"),
        ("sleep 1000 US; sleep 0.5s; sleep 2µs", "sleep 1ms; sleep 500ms; sleep 2us"),
        ("\tread\u{A0}\"a\"\u{3000}# pasted", "read a"),
    ] {
        assert_eq!(canonical(written), printed);
    }
}

#[test]
fn an_origin_ends_with_its_digits_and_after_a_brace_is_the_batchs() {
    for (written, printed) in [
        ("read a@f.py:1;sync", "read a @ f.py:1; sync"),
        (r"read a @ C:\src\f.py:12# why", r"read a @ C:\src\f.py:12"),
        (r#"read a @ "f.py":1"#, "read a @ f.py:1"),
        (r#"read a @ "a;#{}\"\n":1"#, r#"read a @ "a;#{}\"\n":1"#),
        ("send a to 1 as x@<stdin>:1", "send a to 1 as x @ <stdin>:1"),
        ("batch { @ f:1\nsend a to 1 }", "batch { send a to 1 } @ f:1"),
        ("batch { send a to 1 @ f:2} @ f:1", "batch {; send a to 1 @ f:2; } @ f:1"),
    ] {
        assert_eq!(canonical(written), printed);
    }
}

#[test]
fn keywords_are_not_reserved() {
    let keywords = "ranks rank group buf send recv batch wait drop read write free sync sleep \
                    collective barrier to from tag in as on any specials stream offset f32";
    for word in keywords.split(' ') {
        let text = format!(
            "ranks 2\ngroup {word} = 0 1\n\nrank 0:\n  buf {word} f32[4]\n  \
             {word} = recv {word} from 1 in {word} as {word}\n  wait {word} {word}\n  free {word}\n"
        );
        assert_eq!(lowered(&text).0.to_string(), text);
    }
}

#[test]
fn what_a_terminal_would_act_on_is_printed_escaped() {
    let written = "send a to 1 as \"\\u001b[2J\u{9B}\u{202E}\u{7F}é\"";
    assert_eq!(canonical(written), r#"send a to 1 as "\u001b[2J\u009b\u202e\u007fé""#);
}

#[test]
fn sections_may_come_in_any_order_or_not_at_all() {
    let (schedule, _) = lowered("ranks 3; group g = 2,0 @ f:1; rank 2: sync; rank 1: rank 0: sync");
    assert_eq!(
        schedule.to_string(),
        "ranks 3\ngroup g = 0 2\n\nrank 0:\n  sync\n\nrank 2:\n  sync\n"
    );
}

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let original = "# café\nranks 1\nrank 0:\n  buf é u8[1]\n  read é\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let marked = format!("\u{FEFF}{original}");
    let files: [Vec<u8>; 8] = [
        marked.clone().into(),
        original.replace('\n', "\r\n").into(),
        original.replace('\n', "\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(original, u16::to_le_bytes),
        utf16(original, u16::to_be_bytes),
        original.chars().map(|latin1| latin1 as u8).collect(),
    ];
    for file in files {
        assert_eq!(text::decode(file).unwrap(), original);
    }
    for ending in ["", "\n\u{1A}", " # no newline"] {
        assert_eq!(lowered(&format!("{}{ending}", marked.trim_end())).0, lowered(original).0);
    }
}

#[test]
fn binary_and_cut_files_are_not_text() {
    for bytes in [&b"\x7fELF\x02\x01\x01\0\0"[..], b"\xFF\xFEr\0a", b"\xFF\xFE\0\xD8"] {
        assert!(text::decode(bytes.into()).unwrap_err().message().contains("not a text file"));
    }
}

#[test]
fn each_repeat_of_a_statement_has_its_own_span() {
    let round = "h = batch {\n send a to 1\n recv a from 1 @ f:1\n}\nwait h h @ f:2\nread a # c\n";
    let text = on_rank_0(&round.repeat(5));
    let lines = Lines::new(&text);
    let place = |span: Span| (lines.line_of(span.start), &text[span.range()]);
    let (schedule, _) = lowered(&text);
    let rounds = schedule.ranks[0][1..].chunks(4);
    assert_eq!(rounds.len(), 5);
    for (round, line) in rounds.zip((4..).step_by(6)) {
        let Action::Batch { members, .. } = &round[0].action else { panic!("{round:?}") };
        assert_eq!(place(round[0].source.span).0, line);
        assert_eq!(place(members[1].source.span), (line + 2, "recv a from 1"));
        assert_eq!(place(round[2].source.span), (line + 4, "wait h h"));
        assert_eq!(place(round[3].source.span), (line + 5, "read a"));
    }
}

#[test]
fn a_statement_that_only_starts_like_an_earlier_one_is_read_afresh() {
    let start = format!("send a to 1 as {}", "x".repeat(100));
    let written = format!("{start}\n{start}y\n{start} tag 2\n{start}");
    let with_tag = start.replace(" as", " tag 2 as");
    assert_eq!(canonical(&written), format!("{start}; {start}y; {with_tag}; {start}"));
}
