//! The summary on the terminal.

use anstyle::{AnsiColor, Style};
use p2pfuzz_sim::fault::Defect;

use super::values::Values;
use super::{escape, sentences};
use crate::finding::{Finding, MINIMAL_FILE, Saved, Trial};
use crate::words::{first_lines, shortened};

const SCHEDULE_LINES_MAX: usize = 30;
const VALUE_ROWS_MAX: usize = 3;
const SENTENCE_CHARS_MAX: usize = 400;
const ALARM: Style = AnsiColor::Red.on_default().bold();
const BOLD: Style = Style::new().bold();

/// The essentials of a saved finding, with ANSI styles. The last line is the next command to run.
pub fn summary(finding: &Finding, saved: &Saved) -> String {
    let Finding { failure, target, .. } = finding;
    let kind = if finding.is_confirmed() { "finding" } else { "unconfirmed finding" };
    let mut parts = vec![
        format!(
            "{ALARM}{kind}{ALARM:#}{BOLD}: {} on {}: {}{BOLD:#}\n  {}",
            failure.symptom,
            escape::line(&target.name),
            sentences::size(finding),
            shortened(&escape::line(&failure.summary), SENTENCE_CHARS_MAX),
        ),
        indented(&first_lines(
            &escape::lines(&finding.minimal.to_string()),
            SCHEDULE_LINES_MAX,
            "#",
        )),
    ];
    if let Ok(Some(mut values)) = Values::of(&finding.minimal, finding.profile, failure) {
        values.rows.truncate(VALUE_ROWS_MAX);
        parts.push(indented(&values.text()));
    }
    let fact = |(name, text): (&str, String)| {
        format!("  {BOLD}{name:11}{BOLD:#} {}", shortened(&escape::line(&text), SENTENCE_CHARS_MAX))
    };
    let facts = facts(finding, saved).into_iter().filter(|(_, text)| !text.is_empty());
    parts.push(facts.map(fact).collect::<Vec<_>>().join("\n"));
    let command =
        sentences::replay_command(finding, &saved.dir.join(MINIMAL_FILE).to_string_lossy());
    parts.push(format!("{BOLD}Run it again:{BOLD:#}\n  {command}\n"));
    parts.join("\n\n")
}

fn facts(finding: &Finding, saved: &Saved) -> [(&'static str, String); 7] {
    let Finding { explanation, target, .. } = finding;
    let ways: Vec<_> = explanation.passes_when.iter().map(|way| way.description.as_str()).collect();
    let rate = sentences::failed(sentences::rate_of(finding));
    let doubt = match (finding.is_confirmed(), finding.runs) {
        (true, _) => "",
        (false, 0) => "; the tool was stopped before it could confirm it",
        (false, _) => "; it was seen once, and not again",
    };
    let reproducer = match &saved.trial {
        _ if target.simulated => String::new(),
        Trial::Ran { rate, .. } => {
            format!("{} {} by itself", saved.reproducer, sentences::failed(*rate))
        }
        Trial::NotRun { reason } => {
            let first_line = reason.lines().next().unwrap_or_default();
            format!("{} was not run: {first_line}", saved.reproducer)
        }
    };
    let resembles = (finding.resembles.and_then(Defect::named))
        .map(|defect| format!("{} ({}; {})", defect.name, defect.known, defect.source));
    let cause = if target.simulated { "a fault injected into the simulator" } else { "" };
    [
        ("cause", cause.into()),
        ("needs", explanation.needs.join("; ")),
        ("passes when", ways.join("; or ")),
        ("rate", rate + doubt),
        ("reproducer", reproducer),
        ("resembles", resembles.unwrap_or_default()),
        ("report", saved.dir.join("report.md").to_string_lossy().into()),
    ]
}

fn indented(text: &str) -> String {
    let indent = |line: &str| format!("    {line}").trim_end().to_owned();
    text.lines().map(indent).collect::<Vec<_>>().join("\n")
}
