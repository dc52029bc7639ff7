//! Verdicts, their explanations, and cutting a schedule down to its problem.

#[path = "../common/mod.rs"]
mod common;

mod collectives;
mod command;
mod diagnostics;
mod manual;
mod reduce;
mod rules;
mod scale;
mod streams;

use p2pfuzz::Document;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Problem, check};

/// A schedule with one line for each of `lists`, each with the buffers `a`, `b`, `x` and `y`.
/// Rank `r` is on line `r + 3`.
fn schedule(lists: &[&str]) -> Document {
    let buffers = "buf a f32[8]; buf b f32[8]; buf x f32[8]; buf y f32[8]";
    let ranks =
        lists.iter().enumerate().map(|(rank, list)| format!("rank {rank}: {buffers}; {list}\n"));
    parse(format!("ranks {}\ngroup pair = 0 1\n{}", lists.len(), ranks.collect::<String>()))
}

fn parse(text: impl Into<String>) -> Document {
    Document::parse("test.p2p", text).unwrap()
}

fn problems(document: &Document, profile: &Profile) -> Vec<Problem> {
    check(&document.plan, profile).problems
}

/// `expected` is as on an `# expect:` line: `all=ok nccl=deadlock`.
#[track_caller]
fn assert_verdicts(document: &Document, expected: &str) {
    let verdicts = || expected.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    assert!(verdicts().all(|(name, _)| name == "all" || Profile::named(name).is_ok()));
    for profile in Profile::ALL {
        let stated = |name| verdicts().find(|pair| pair.0 == name).map(|pair| pair.1);
        if let Some(verdict) = stated(profile.name).or(stated("all")) {
            let found = check(&document.plan, profile).verdict().to_string();
            assert_eq!(found, verdict, "{} on {profile}:\n{}", document.name, document.text);
        }
    }
}

fn plain(styled: impl ToString) -> String {
    anstream::adapter::strip_str(&styled.to_string()).to_string()
}
