//! What the reports and the terminal both say.

use p2pfuzz_schedule::plan::{Post, PostKind};
use p2pfuzz_schedule::{Direction, Plan};

use super::escape;
use crate::backends::{Library, shell};
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Finding;
use crate::output::finding::Rate;
use crate::words::{commas, count, shortened, thousands};

const OUTPUT_LINES_MAX: usize = 15;
const OUTPUT_LINE_CHARS_MAX: usize = 300;

pub(super) fn what_happens(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Untouched => "a receive completes and leaves its buffer untouched",
        Symptom::Zeros => "a receive delivers zeros",
        Symptom::Garbage => "a receive delivers garbage",
        Symptom::Bitflip => "a receive delivers its data with one bit flipped",
        Symptom::Truncated => "a message arrives truncated",
        Symptom::Overrun => "a receive overruns its buffer",
        Symptom::WrongMessage => "a receive delivers the wrong message",
        Symptom::Late => "a receive is reported done, and its data lands late",
        Symptom::WrongResult => "a reduction computes a wrong result",
        Symptom::Hang => "a valid schedule hangs",
        Symptom::Crash => "a valid schedule crashes a rank",
        Symptom::Error => "a valid schedule gets an error",
    }
}

/// As in `2 ranks, 1 message`. A collective with operands counts as one call, whatever it moves.
pub(crate) fn size(plan: &Plan) -> String {
    let transfers = plan.posts.iter().flat_map(Post::transfers);
    let messages = transfers.filter(|&op| plan[op].direction == Direction::Send).count();
    let calls = plan.posts.iter().filter(|post| {
        matches!(post.kind, PostKind::Collective(_))
            && plan.world.group_rank(post.group, post.rank) == Some(0)
    });
    let calls = calls.count();
    let mut parts = vec![count(plan.world.ranks, "rank")];
    if messages > 0 || calls == 0 {
        parts.push(count(messages, "message"));
    }
    if calls > 0 {
        parts.push(count(calls, "collective"));
    }
    commas(parts)
}

/// As in `failed 3 of 5 runs`.
pub(super) fn failed(Rate { failures, runs }: Rate) -> String {
    format!("failed {} of {}", thousands(failures), count(runs, "run"))
}

pub(super) fn rate_of(finding: &Finding) -> Rate {
    Rate { failures: finding.failures, runs: finding.runs }
}

/// What became of a failure that was not confirmed.
pub(crate) fn unconfirmed(finding: &Finding) -> String {
    let again = failed(rate_of(finding));
    match finding.duplicates {
        0 => format!("it was seen once, and then {again}"),
        more => format!("it was seen {}, but {again} on fresh launches", count(more + 1, "time")),
    }
}

/// The end of what a rank printed, as plain text of a bounded size.
pub(crate) fn last_output(printed: &str) -> String {
    let mut lines: Vec<_> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    lines.dedup();
    let last = &lines[lines.len().saturating_sub(OUTPUT_LINES_MAX)..];
    let shown = |line: &&str| {
        shortened(&escape::line(line.replace('\t', " ").trim_end()), OUTPUT_LINE_CHARS_MAX)
    };
    last.iter().map(shown).collect::<Vec<_>>().join("\n")
}

/// Each rank that printed anything, with the end of it. The rank that failed comes first.
pub(super) fn outputs(finding: &Finding) -> Vec<(u32, String)> {
    let mut outputs: Vec<_> = (0..).zip(finding.output.iter().map(|it| last_output(it))).collect();
    outputs.retain(|(_, text)| !text.is_empty());
    outputs.sort_by_key(|&(rank, _)| rank != finding.failure.rank);
    outputs
}

/// The command that runs the minimal schedule at `path` often enough to see it fail. There is none
/// for a user's own backend.
pub(super) fn replay_command(finding: &Finding, path: &str) -> Option<String> {
    Library::of(finding)?;
    let repeats = finding.repeats_to_see_it();
    let chooses_emulator =
        finding.target.arguments.windows(2).any(|it| it == ["--device", "emulated"]);
    let emulate = match finding.environment.is_emulated() && !chooses_emulator {
        true => shell::under_emulator(&finding.environment.facts.emulator_options),
        false => String::new(),
    };
    let parts = [
        shell::assignments(&finding.settings.0),
        format!("{emulate}p2pfuzz run {}", shell::path_word(path)),
        shell::command(&finding.target.arguments),
        if repeats > 1 { format!("--repeat {repeats}") } else { String::new() },
    ];
    Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
}
