//! What `check` prints.

use p2pfuzz::diagnose::{Diagnosis, render, render_invalid};
use p2pfuzz::sim::Profile;
use p2pfuzz::{Document, LoadError};

use crate::common::{case, pipeline, root};
use crate::{parse, plain, schedule};

pub fn assert_snapshot(name: &str, styled: &str) {
    insta::with_settings!({
        snapshot_path => "../../snapshots/diagnostics",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, plain(styled)) });
}

fn example(file: &str) -> Document {
    Document::parse(file, std::fs::read_to_string(root().join(file)).unwrap()).unwrap()
}

/// Without the profiles on which it is `ok`, whose warnings follow the catalogue.
pub fn errors(document: &Document) -> String {
    let all = Diagnosis::new(document, Profile::ALL);
    let faulty = all.reports().filter(|(_, report)| !report.is_ok());
    render(document, &faulty.map(|(profile, _)| profile).collect::<Vec<_>>())
}

#[test]
fn each_kind_of_problem() {
    for name in [
        "b60-2-shared-buffer-batched",
        "barrier-before-send",
        "batch-rounds",
        "batched-meets-single",
        "connect-in-one-post-or-two",
        "dropped-handle",
        "first-batch-by-a-subset",
        "overwrite-while-sending",
        "receive-too-long",
        "send-ahead-of-recv",
        "tags-out-of-order",
        "transposed-send",
    ] {
        assert_snapshot(name, &errors(&example(&case(name))));
    }
}

#[test]
fn a_pipeline_is_explained_by_its_cells() {
    let document = example(&pipeline("ZBVZeroBubble_2rank_8mb_defer"));
    assert_snapshot("crossed-pipeline", &render(&document, &[Profile::GLOO]));
}

#[test]
fn warnings() {
    assert_snapshot("known-defect", &render(&example(&case("wait-twice")), &[Profile::GLOO]));
    let document = example(&case("batched-meets-single"));
    assert_snapshot("grouping", &render(&document, &[Profile::ONECCL]));
}

#[test]
fn a_long_ring_with_a_rank_behind_it() {
    let rank = |r| {
        let (next, previous) = ((r + 1) % 10, (r + 9) % 10);
        format!(
            "rank {r}:\n  buf a f32[8]\n  buf x f32[8]\n  s = send a to {next} @ ring.py:7\n  \
             wait s @ ring.py:8\n  recv x from {previous} @ ring.py:9\n  barrier\n"
        )
    };
    let document =
        parse(format!("ranks 11\n{}rank 10: barrier", (0..10).map(rank).collect::<String>()));
    assert_snapshot("ring", &render(&document, &[Profile::MPI]));
}

#[test]
fn a_loop_is_explained_once() {
    let round = "  h = batch {\n    recv x from 1\n  } @ halo.py:3\n  read x @ halo.py:4\n  wait h @ halo.py:5\n";
    let sends = "  batch { send a to 0 }\n".repeat(50);
    let text = format!(
        "ranks 2\nrank 0:\n  buf x f32[8]\n{}rank 1:\n  buf a f32[8]\n{sends}",
        round.repeat(50)
    );
    let document = parse(text);
    assert_snapshot("loop", &errors(&document));
    assert_eq!(Diagnosis::new(&document, &[Profile::NCCL]).results()[0].problems.len(), 50);
}

#[test]
fn no_reordering_is_suggested_that_fails_or_changes_the_data() {
    let help = |lists: &[&str]| {
        Diagnosis::new(&schedule(lists), &[Profile::MPI])
            .results()
            .remove(0)
            .problems
            .remove(0)
            .help
    };
    let swap = |peer| format!("recv x from {peer}; send a to {peer}");
    assert!(help(&[&swap(1), &swap(0)]).contains("checked"));
    assert!(!help(&[&swap(1), &swap(0), "recv x from 0"]).contains("checked"));
    let echo = |peer| format!("recv x from {peer}; send x to {peer}");
    assert!(!help(&[&echo(1), &echo(0)]).contains("checked"));
    let computed = |peer| format!("recv x from {peer}; write a; send a to {peer}");
    assert!(help(&[&computed(1), &swap(0)]).starts_with("on rank 1, move `send a to 0`"));
}

#[test]
fn the_users_text_stays_text() {
    let text = "ranks 2\r\nrank 0:\r\n\tbuf é f32[1]\r\n\tsend é to 1 @ \"\\u001b[2J.py\":1 # \x1b]0;x\x07\u{9b}\u{202e}\r\n";
    let printed = errors(&Document::parse("a\x1b[5m.p2p", text).unwrap());
    assert!(
        !printed.contains("\x1b[2J") && !printed.contains("\x1b]") && !printed.contains("\x1b[5m")
    );
    assert!(plain(&printed).chars().all(|c| c == '\n' || p2pfuzz::schedule::is_printable(c)));
    assert!(plain(&printed).contains("send é to 1"));
}

#[test]
fn an_invalid_file_shows_its_line() {
    let invalid = |text: String| match Document::parse("bad.p2p", text) {
        Err(LoadError::Invalid { name, text, invalid }) => render_invalid(&name, &text, &invalid),
        other => panic!("{other:?}"),
    };
    assert_snapshot("invalid", &invalid("ranks 2\nrank 0:\n  send a to 1\n".into()));
    let long = format!("ranks 2\nrank 0: {}read a; {}", "sync; ".repeat(9000), "é".repeat(9000));
    assert!(invalid(long.replace("; é", " # é")).len() < 1000);
    for cut_short in ["", "ranks", "ranks 1\nrank 0:\n  batch {\n", "ranks 1\r\nrank 0: buf\r\n"] {
        assert!(plain(invalid(cut_short.into())).starts_with("error: "));
    }
}
