//! torch's pipeline CSV, through the library and the commands that take it.

mod common;

use std::fs;

use common::{files_in, p2pfuzz, pipeline, root, write_file};
use p2pfuzz::import::Cell;
use p2pfuzz::schedule::Schedule;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Verdict, check};
use p2pfuzz::{Document, Format};

const WRONG_GRADIENTS: &str = "ZBVZeroBubble_2rank_8mb_defer";
const SMALL: &str = "0F0,0SEND_F0,0RECV_B0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0,1WAIT_SEND_B0\n";

fn parse(text: &str) -> Document {
    Document::parse("p.csv", text).unwrap()
}

fn refusal(text: &str) -> String {
    Document::parse("p.csv", text).unwrap_err().to_string()
}

#[test]
fn every_example_gets_its_verdicts() {
    let expected = fs::read_to_string(root().join("examples/pipelines/expected.txt")).unwrap();
    assert_eq!(expected.lines().count(), files_in("examples/pipelines", "csv").len());
    for line in expected.lines() {
        let (file, verdicts) = line.split_once(' ').unwrap();
        let document = Document::load(&root().join("examples/pipelines").join(file)).unwrap();
        for (profile, verdict) in verdicts.split(' ').flat_map(|pair| pair.split_once('=')) {
            let found = check(&document.plan, Profile::named(profile).unwrap()).verdict();
            assert_eq!(found.to_string(), verdict, "{file} on {profile}");
        }
    }
}

#[test]
fn a_receive_is_waited_by_its_compute_and_a_send_by_its_wait_or_at_the_end() {
    let expected = "ranks 2
        rank 0:
          buf b0 f32[1024]; 0SEND_F0 = send b0 to 1 as 1RECV_F0
          buf b1 f32[1024]; 0RECV_B0 = recv b1 from 1 as 0RECV_B0
          wait 0RECV_B0; read b1; wait 0SEND_F0
        rank 1:
          buf b0 f32[1024]; 1RECV_F0 = recv b0 from 0 as 1RECV_F0
          wait 1RECV_F0; read b0
          buf b1 f32[1024]; 1SEND_B0 = send b1 to 0 as 0RECV_B0; wait 1SEND_B0";
    let expected: Schedule = expected.parse().unwrap();
    for backward in ["B0", "I0", "BW0"] {
        let text = SMALL.replace("0B0", &format!("0{backward}"));
        assert_eq!(parse(&text).schedule, expected);
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let text = fs::read_to_string(root().join(pipeline("DualPipeV_4rank_8mb"))).unwrap();
    let text = text.replace('\r', "");
    let rows = |separator: &str, cell: fn(&str) -> String| {
        let row = |row: &str| row.split(',').map(cell).collect::<Vec<_>>().join(separator);
        text.lines().map(|line| row(line) + "\r\n").collect::<String>()
    };
    let utf16 = format!("\u{FEFF}{}", rows("\t", str::to_owned));
    let saved: [Vec<u8>; 8] = [
        format!("\u{FEFF}{}", rows(",", str::to_owned)).into(),
        text.replace('\n', "\r\r\n").into(),
        (text.replace('\n', ",,,\n") + ",,,\n\x1a").into(),
        rows(",", |cell| format!("\"{cell}\"")).into(),
        format!("sep=;\r\n{}", rows(";", |cell| format!("\"{cell}\""))).into(),
        rows(";", str::to_owned).into(),
        rows(",,", |cell| format!(" {} ", cell.to_lowercase())).into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    let (dir, expected) = (tempfile::tempdir().unwrap(), parse(&text).schedule);
    for (index, bytes) in saved.iter().enumerate() {
        let document = Document::load(&write_file(&dir, "saved.txt", bytes)).unwrap();
        assert!(document.schedule == expected, "form {index}");
    }
}

#[test]
fn a_statement_knows_its_cell_counting_idle_cells_and_blank_lines() {
    let document = parse("0F0,0SEND_F0\n\n,\"1RECV_F0\",, (1F0;1W0)OVERLAP_F_B\n");
    let cell =
        |index: usize| Cell::at(&document.text, document.schedule.ranks[1][index].source.span);
    assert_eq!(cell(1).unwrap().to_string(), "`1RECV_F0` (row 3, column 2)");
    assert_eq!(cell(2).unwrap().to_string(), "`(1F0;1W0)OVERLAP_F_B` (row 3, column 4)");
}

#[test]
fn content_decides_the_format() {
    assert_eq!(Document::parse("-", SMALL).unwrap().format, Format::Pipeline);
    let misnamed = parse("# no pipeline\nranks 1\n");
    assert_eq!(misnamed.format, Format::Schedule);
}

#[test]
fn a_missing_receive_is_the_checkers_to_explain() {
    let document = parse(&SMALL.replace("1RECV_F0,", ""));
    assert_eq!(check(&document.plan, Profile::GLOO).verdict(), Verdict::Deadlock);
}

#[test]
fn bad_files_are_refused_with_the_cell_and_the_cause() {
    let changed = |from: &str, to: &str| refusal(&SMALL.replacen(from, to, 1));
    let refusals = [
        (refusal(""), "is empty"),
        (refusal("0F0,0B0\n1F0,1B0\n"), "compute-only"),
        (refusal(&format!("step,action\n{SMALL}")), "row 1, column 1: `step` is not"),
        (changed("0SEND_F0", "0SNED_F0"), "did you mean `SEND_F`?"),
        (changed("1B0", "1B"), "row 2, column 3: `1B` names no microbatch"),
        (changed("1B0", "(1B0;1W0"), "two actions overlap as"),
        (changed("1B0", "1\u{1b}[2J0"), r"`1\u{1b}[2J0` is not"),
        (changed("1B0", "1B99999999999999999999"), "microbatch 99999999999999999999 is too large"),
        (changed("0F0", "4294967295SEND_F0"), "stage 4294967295 is too large"),
        (changed("0F0", "2147483647SEND_F0"), "no row holds the stage"),
        (changed("0B0", "0B0,0SEND_B0"), "no row holds the stage"),
        (changed("1B0", "0W0"), "stage 0 is on both rank 0 and rank 1"),
        (changed("0B0", "0SEND_F0"), "row 1, column 4: `0SEND_F0` appears twice"),
        (changed("0F0,0SEND_F0", "0SEND_F0,0F0"), "comes before the compute it sends"),
        (changed("1RECV_F0,1F0", "1F0,1RECV_F0"), "needs `1RECV_F0`"),
        (changed("1SEND_B0,", ""), "no `1SEND_B0` comes before"),
    ];
    for (message, cause) in refusals {
        assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    }
    assert!(changed("1B0", &"9".repeat(100_000)).len() < 300);
}

#[test]
fn check_answers_in_the_files_own_terms() {
    let check = p2pfuzz(["check", &pipeline(WRONG_GRADIENTS), "--profile", "gloo"]).run();
    check.exits(1).prints("`2RECV_B0` (row 2, column 11)");
    p2pfuzz(["check", "-"]).stdin("0F0,0B0\n1F0,1B0\n").run().exits(2).logs("no messages");
}

#[test]
fn the_wrong_gradients_shrink_to_two_crossed_messages() {
    let shrink = p2pfuzz(["shrink", &pipeline(WRONG_GRADIENTS), "--profile", "gloo"]).run();
    let schedule: Schedule = shrink.stdout.parse().unwrap();
    let labels = |rank: usize| {
        let transfers = schedule.ranks[rank].iter().flat_map(|it| it.action.transfers());
        transfers.map(|transfer| transfer.label.unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(schedule.messages(), 2);
    assert_eq!(labels(0), [labels(1)[1], labels(1)[0]]);
}

#[test]
fn run_and_export_take_a_pipeline() {
    let file = pipeline("Interleaved1F1B_2rank_8mb");
    p2pfuzz(["run", &file, "--backend", "sim", "--profile", "nccl"]).run().exits(0);
    let exported = p2pfuzz(["export", &file, "--to", "p2p"]).run().exits(0).stdout;
    assert_eq!(exported.parse::<Schedule>().unwrap().messages(), 48);
}
