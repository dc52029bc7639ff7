//! The summary on the terminal.

use anstyle::{AnsiColor, Style};
use p2pfuzz_schedule::Plan;
use p2pfuzz_sim::fault::Defect;

use super::values::Values;
use super::{caveats, escape, sentences};
use crate::fuzz::finding::Finding;
use crate::output::finding::{MINIMAL_FILE, Saved, Trial};
use crate::words::{first_lines, shortened};

const SCHEDULE_LINES_MAX: usize = 30;
const VALUE_ROWS_MAX: usize = 3;
const OUTPUT_RANKS_MAX: usize = 2;
const OUTPUT_LINES_MAX: usize = 3;
const SENTENCE_CHARS_MAX: usize = 400;
const ALARM: Style = AnsiColor::Red.on_default().bold();
const BOLD: Style = Style::new().bold();

/// The essentials of a saved finding, with ANSI styles. It ends with the command that replays it.
pub fn summary(finding: &Finding, saved: &Saved) -> String {
    let Finding { failure, target, .. } = finding;
    let kind = if finding.is_confirmed() { "finding" } else { "unconfirmed finding" };
    let mut parts = vec![
        format!(
            "{ALARM}{kind}{ALARM:#}{BOLD}: {} on {}: {}{BOLD:#}\n  {}",
            failure.symptom,
            escape::line(&target.name),
            Plan::lower(&finding.minimal).map(|plan| sentences::size(&plan)).unwrap_or_default(),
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
    let path = saved.dir.join(MINIMAL_FILE);
    if let Some(command) = sentences::replay_command(finding, &path.to_string_lossy()) {
        parts.push(format!("{BOLD}Run it again:{BOLD:#}\n  {command}"));
    }
    parts.join("\n\n") + "\n"
}

fn facts(finding: &Finding, saved: &Saved) -> Vec<(&'static str, String)> {
    let explanation = &finding.explanation;
    let fresh = match explanation.conditions_suffice {
        Some(true) => "a fresh schedule built from its conditions failed too",
        Some(false) => "a fresh schedule built from its conditions passed, so it needs more",
        None => "",
    };
    let workarounds: Vec<_> = explanation.passes_when.iter().map(|it| &*it.description).collect();
    let reproducer = match &saved.trial {
        _ if finding.target.simulated || saved.reproducer == MINIMAL_FILE => String::new(),
        Trial::Ran { rate, .. } => {
            format!("{} {} by itself", saved.reproducer, sentences::failed(*rate))
        }
        Trial::NotRun { reason } => {
            let first_line = reason.lines().next().unwrap_or_default().trim_end_matches(':');
            format!("{} was not run: {first_line}", saved.reproducer)
        }
    };
    let resembles = (finding.resembles.and_then(Defect::named))
        .map(|defect| format!("{} ({}; {})", defect.name, defect.known, defect.source));
    let mut facts = vec![
        ("needs", explanation.needs.join("; ")),
        ("untested", explanation.untested.join("; ")),
        ("settings", finding.settings.to_string()),
        ("checked", fresh.into()),
        ("passes when", workarounds.join("; or ")),
        ("rate", sentences::failed(sentences::rate_of(finding))),
        ("reproducer", reproducer),
        ("resembles", resembles.unwrap_or_default()),
    ];
    for (rank, text) in sentences::outputs(finding).into_iter().take(OUTPUT_RANKS_MAX) {
        let skipped = text.lines().count().saturating_sub(OUTPUT_LINES_MAX);
        let last = text.lines().skip(skipped);
        facts.extend(last.map(|line| ("output", format!("rank {rank}: {line}"))));
    }
    facts.extend(caveats::of(finding).into_iter().map(|caveat| ("note", caveat)));
    facts.push(("report", saved.dir.join("report.md").to_string_lossy().into()));
    facts
}

fn indented(text: &str) -> String {
    let indent = |line: &str| format!("    {line}").trim_end().to_owned();
    text.lines().map(indent).collect::<Vec<_>>().join("\n")
}
