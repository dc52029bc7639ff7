//! Text from schedules, paths and backends stays text.

use p2pfuzz::finding::{Finding, Workaround};
use p2pfuzz::output::finding::{Saved, save};
use p2pfuzz::output::report::summary;
use p2pfuzz::schedule::StopKind;
use p2pfuzz::sim::Profile;
use tempfile::{TempDir, tempdir};

use crate::common::Program;
use crate::{file, injected};

const MARKUP: &str = r#"<script>"'&amp;]]>--></pre> ``` `id` $(id) */ """ [a](b) @me\"#;
const CONTROLS: &str = "\nPLANTED\r\u{1b}[2J\u{7}\u{202E}\u{FFFF}\u{2028}";

fn hostile(profile: &'static Profile, fault: &str) -> (Finding, Saved, TempDir) {
    let both = format!("{MARKUP}{CONTROLS}");
    let [markup, quoted] = [MARKUP, &both].map(serde_json::Value::from);
    let text = format!(
        "ranks 2
        group {quoted} = 0 1
        rank 0: buf {quoted} u8[16]; {quoted} = send {quoted} to 1 in {quoted} as {markup}
                wait {quoted} @ {quoted}:7
        rank 1: buf {quoted} u8[16]; batch {{ recv {quoted} from 0 in {quoted} as {markup} }}"
    );
    let mut finding = injected(profile, fault, &text);
    finding.target.arguments.push(format!("--python={MARKUP}"));
    finding.explanation.needs.push(both.clone());
    finding.explanation.passes_when.push(Workaround::new(&both, finding.minimal.clone(), 1));
    finding.explanation.untested.push(both.clone());
    finding.output = vec![both.replace("\nPLANTED", "\n```\n# said")];
    finding.environment.facts.other.insert(both.clone(), both.clone());
    finding.environment.settings.insert("CCL_X".into(), both.clone().into());
    finding.settings.0.push(("CCL_Y".into(), both.clone()));
    for stop in &mut finding.failure.observation.stops {
        stop.kind = StopKind::Error(both.replace("\nPLANTED", "\n```\n# said"));
        finding.failure.summary += &both;
    }
    let out = tempdir().unwrap();
    let saved = save(&finding, &out.path().join(MARKUP.replace('/', ""))).unwrap();
    (finding, saved, out)
}

fn all() -> impl Iterator<Item = (Finding, Saved, TempDir)> {
    [(Profile::GLOO, "zeros"), (Profile::ONECCL, "error")]
        .into_iter()
        .map(|(p, fault)| hostile(p, fault))
}

#[test]
fn no_output_has_a_control_character_or_a_planted_line() {
    for (finding, saved, _out) in all() {
        let terminal = ["\u{1b}[1m", "\u{1b}[31m", "\u{1b}[0m"]
            .iter()
            .fold(summary(&finding, &saved), |text, style| text.replace(style, ""));
        let workaround = saved.reproducer.replace("repro", "workaround");
        let names = ["report.md", "report.html", "picture.svg", &saved.reproducer, &workaround];
        for text in names.map(|name| file(&saved, name)).into_iter().chain([terminal]) {
            assert!(
                !text.contains(['\r', '\u{1b}', '\u{7}', '\u{202E}', '\u{FFFF}', '\u{2028}']),
                "{text}"
            );
            assert!(!text.lines().any(|line| line.trim_start().starts_with("PLANTED")), "{text}");
        }
    }
}

#[test]
fn the_page_and_the_picture_hold_it_as_text() {
    for (_, saved, _out) in all() {
        for name in ["report.html", "picture.svg"] {
            let text = file(&saved, name).replace("<!DOCTYPE html>", "");
            let page = roxmltree::Document::parse(&text).unwrap();
            assert!(!page.descendants().any(|node| node.has_tag_name("script")));
            assert!(
                page.descendants()
                    .any(|node| node.text().is_some_and(|text| text.contains(MARKUP)))
            );
        }
    }
}

/// What Markdown would interpret: all that is outside fences and code spans.
fn outside_code(markdown: &str) -> String {
    let ticks = |text: &str| text.len() - text.trim_start_matches('`').len();
    let (mut outside, mut fence) = (String::new(), 0);
    for line in markdown.lines() {
        if fence > 0 {
            fence = if ticks(line.trim()) >= fence { 0 } else { fence };
        } else if ticks(line) >= 3 && !line[ticks(line)..].contains('`') {
            fence = ticks(line);
        } else {
            let (mut rest, mut span) = (line, 0);
            while let Some(at) = rest.find('`') {
                outside += if span == 0 { &rest[..at] } else { "" };
                let run = ticks(&rest[at..]);
                span = if span == 0 {
                    run
                } else if span == run {
                    0
                } else {
                    span
                };
                rest = &rest[at + run..];
            }
            assert_eq!(span, 0, "{line}");
            outside += rest;
        }
    }
    assert_eq!(fence, 0);
    outside
}

#[test]
fn markdown_has_it_only_as_code() {
    for (_, saved, _out) in all() {
        let report = file(&saved, "report.md");
        let outside = outside_code(&report);
        assert!(report.contains(MARKUP) && outside.contains("## Reproducer"));
        assert!(
            !outside.contains(['<', '@', '[', '$', '"']) && !outside.contains("said"),
            "{outside}"
        );
    }
}

#[test]
fn programs_have_it_only_in_comments_that_end_with_their_line() {
    for (_, saved, _out) in all() {
        let mark = if saved.reproducer.ends_with("py") { "# " } else { "// " };
        let program = file(&saved, &saved.reproducer);
        assert!(program.contains(MARKUP));
        for line in program.lines() {
            let code = line.split(mark).next().unwrap();
            assert!(!code.contains(['$', '`', '@']) && !line.ends_with('\\'), "{line}");
        }
    }
}

#[test]
fn a_shell_reads_the_next_command_back_word_for_word() {
    let (finding, saved, _out) = hostile(Profile::GLOO, "zeros");
    let summary = summary(&finding, &saved);
    let script =
        format!("p2pfuzz() {{ printf '%s\\n' \"$@\"; }}\n{}", summary.lines().last().unwrap());
    let words = Program::new("sh").args(["-c", &script]).run().exits(0).stdout;
    let minimal = saved.dir.join("minimal.p2p").display().to_string();
    assert_eq!(
        Vec::from_iter(words.lines()),
        [&["run".into(), minimal], &finding.target.arguments[..]].concat()
    );
}
