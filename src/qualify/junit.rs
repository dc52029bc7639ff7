//! JUnit XML, for CI.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::stage::EMULATED;
use super::{Check, Stage, Status};
use crate::output::report::escape;

/// Writes a test suite for each stage, with a test case for each check.
pub fn write_junit(command: &str, stages: &[Stage], path: &Path) -> io::Result<()> {
    let emulated = if stages.iter().any(|stage| stage.emulated) { " on emulated GPUs" } else { "" };
    let mut report = Report::new(format!("p2pfuzz {command}{emulated}"));
    report.add_test_suites(stages.iter().map(suite));
    write_whole(path, &report.to_string().map_err(io::Error::other)?)
}

fn suite(stage: &Stage) -> TestSuite {
    let mut suite = TestSuite::new(&stage.name);
    suite.add_test_cases(stage.checks.iter().map(|check| case(&stage.name, check)));
    // quick-junit counts skipped cases as `disabled`, but readers look for `skipped`.
    let skipped = std::mem::take(&mut suite.disabled);
    suite.extra.insert("skipped".into(), skipped.to_string().into());
    let settings = stage.environment.settings.clone().into_iter();
    let settings = settings.map(|(name, value)| (name, String::from(value)));
    for (name, value) in stage.environment.facts.texts().into_iter().chain(settings) {
        suite.add_property((escape::line(&name), escape::line(&value)));
    }
    let mut lines = stage.campaign_lines();
    if stage.emulated {
        suite.add_property(("emulated", "true"));
        lines.insert(0, EMULATED.into());
    }
    if !lines.is_empty() {
        suite.set_system_out(lines.join("\n"));
    }
    suite
}

fn case(stage: &str, check: &Check) -> TestCase {
    let mut status = match check.status {
        Status::Passed => TestCaseStatus::success(),
        Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Unfinished | Status::Unconfirmed => {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        }
        Status::Known | Status::Skipped => TestCaseStatus::skipped(),
    };
    let unconfirmed = if check.status == Status::Unconfirmed { "unconfirmed: " } else { "" };
    let lines: Vec<_> =
        format!("{unconfirmed}{}", check.detail).lines().map(escape::line).collect();
    status.set_message(lines.first().map_or("", String::as_str)).set_description(lines.join("\n"));
    let mut case = TestCase::new(escape::line(&check.name), status);
    case.set_classname(stage).set_time(Duration::from_secs_f64(check.seconds));
    if check.status == Status::Passed {
        case.set_system_out(lines.join("\n"));
    }
    case
}

/// Makes the file's folder too.
fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    crate::files::write_whole(&path, text)
}
