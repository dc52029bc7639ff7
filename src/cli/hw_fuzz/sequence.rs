//! What each layer goes through: the B60 tests, a campaign, and a replay of each finding.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use p2pfuzz::Campaign;
use p2pfuzz::campaign::Summary;
use p2pfuzz::finding::{Entry, Finding, Known, Saved};
use p2pfuzz::qualify::{self, Check, Replay, Stage, Status};
use p2pfuzz::report::{self, escape};
use p2pfuzz::schedule::{BackendError, Patience, Schedule};
use serde::Serialize;

use super::Args;
use super::layers::Layer;
use crate::cli::campaign::{Conducted, conduct};
use crate::cli::exit::Error;
use crate::cli::output;

/// The part of a layer's time that is kept for saving and replaying its findings.
const KEPT_BACK: f64 = 0.15;
/// However short the time, a failure that has been met is worth this much to shrink.
const LEAST_GRACE: Duration = Duration::from_secs(45);

/// A finding, with what the sequence adds to it.
#[derive(Serialize)]
pub struct Found {
    #[serde(flatten)]
    entry: Entry,
    layer: String,
    replay: Option<Replay>,
    lowest_layer: String,
    pub snapshot: Option<PathBuf>,
    #[serde(skip)]
    pub summary: String,
}

pub struct Sequence<'a> {
    pub args: &'a Args,
    pub campaign: &'a Campaign,
    pub snapshots: &'a Path,
    pub found: Vec<Found>,
}

impl Sequence<'_> {
    /// Only bad input is an error. A layer that can't be run says so in its stage.
    pub fn run(&mut self, layer: &Layer, time: Option<Duration>) -> Result<Stage, Error> {
        let mut stage = Stage::new(layer.name());
        let Err(error) = self.fill(&mut stage, layer, time) else { return Ok(stage) };
        let has_started = !stage.checks.is_empty();
        let status = match error {
            Error::Invalid(_) | Error::Usage(_) if self.found.is_empty() => return Err(error),
            Error::Backend(BackendError::Missing(_)) if layer.is_optional && !has_started => {
                Status::Skipped
            }
            _ => Status::Unfinished,
        };
        stage.checks.push(Check::new(
            if has_started { "campaign" } else { "start" },
            status,
            error,
        ));
        Ok(stage)
    }

    fn fill(
        &mut self,
        stage: &mut Stage,
        layer: &Layer,
        time: Option<Duration>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let mut campaign = self.campaign.clone();
        campaign.first = self.run_tests(stage, layer)?;
        campaign.known.retain(|known| layer.may_own(known));
        if let Some(time) = time {
            campaign.time = Some(search_time(time, start.elapsed(), campaign.first.is_empty()));
            campaign.grace = campaign.grace.min(time.max(LEAST_GRACE));
        }

        let length = campaign.time.map(|time| format!(" for {:.0} s", time.as_secs_f64()));
        output::log(format_args!("{}: searching{}", stage.name, length.unwrap_or_default()));
        let (start, options) = (Instant::now(), &self.args.campaign);
        let Conducted { summary, saved, error } =
            conduct(&campaign, &layer.backend, options.jobs, &options.out)?;
        let searched = start.elapsed();
        account_for_known(stage, &campaign.known, &summary);
        for (finding, saved) in summary.findings.iter().zip(&saved) {
            self.follow_up(stage, layer, finding, saved);
        }
        (stage.schedules, stage.messages) = (summary.schedules, summary.messages);
        stage.coverage = (summary.schedules > 0).then_some(summary.coverage);
        match error {
            Some(error) => return Err(error),
            None if summary.interrupted => return Err(BackendError::Interrupted.into()),
            None if summary.schedules == 0 => {
                return Err(Error::Tester("no schedule was run; give it more --time".into()));
            }
            None if saved.is_empty() => {
                stage
                    .checks
                    .push(Check::new("campaign", Status::Passed, "no new finding").took(searched));
            }
            None => {}
        }
        Ok(())
    }

    /// Gives the schedules of the tests that failed, for the campaign to shrink.
    fn run_tests(&self, stage: &mut Stage, layer: &Layer) -> Result<Vec<Schedule>, Error> {
        if self.campaign.interrupt.load(Ordering::Relaxed) {
            return Err(BackendError::Interrupted.into());
        }
        output::log(format_args!("{}: running the B60 report's two valid tests", stage.name));
        let mut backend = layer.backend.open()?;
        let tests = qualify::run_b60_tests(&mut *backend, self.campaign.max_ranks)?;
        stage.environment = backend.environment();
        stage.checks.extend(tests.iter().map(|(check, _)| check.clone()));
        let failed = tests.into_iter().filter(|(check, _)| check.status == Status::Failed);
        Ok(failed.map(|(_, schedule)| schedule).collect())
    }

    fn follow_up(&mut self, stage: &mut Stage, layer: &Layer, finding: &Finding, saved: &Saved) {
        let snapshot = qualify::write_snapshot(finding, &stage.name, self.snapshots);
        let snapshot = snapshot.unwrap_or_else(|cause| {
            let dir = escape::path(self.snapshots);
            output::log(format_args!("warning: cannot write a snapshot to {dir}: {cause}"));
            None
        });
        let replay = self.replay(layer, finding);
        let is_lower = layer.is_above_oneccl() && matches!(replay, Some(Replay::Reproduced { .. }));
        let lowest_layer = if is_lower { "oneccl".into() } else { finding.target.name.clone() };

        let mut lines = vec![escape::line(&finding.failure.summary)];
        lines.push(format!(
            "its minimal schedule failed {} of {} runs",
            finding.failures, finding.runs
        ));
        lines.extend(
            replay.iter().map(|it| format!("replay on oneCCL, called as torch calls it: {it}")),
        );
        lines.push(format!("lowest layer that reproduces it: {lowest_layer}"));
        lines.push(format!("saved in {}", escape::path(&saved.dir)));
        let name = format!("finding {}, {}", self.found.len() + 1, finding.failure.symptom);
        stage.checks.push(Check::new(name, Status::Failed, lines.join("\n")));

        let (entry, summary) = (saved.entry.clone(), report::summary(finding, saved));
        let layer = stage.name.clone();
        self.found.push(Found { entry, layer, replay, lowest_layer, snapshot, summary });
    }

    fn replay(&self, layer: &Layer, finding: &Finding) -> Option<Replay> {
        let direct = layer.direct(&self.args.backend, finding)?;
        output::log(format_args!(
            "{}: replaying the {} on oneCCL",
            layer.name(),
            finding.failure.symptom
        ));
        // A hang moves the blame to a lower layer only if it outlasts the long deadline.
        let patience = if layer.is_above_oneccl() { Patience::Long } else { Patience::Normal };
        Some(match direct.open() {
            Ok(mut backend) => Replay::of(finding, &mut *backend, patience),
            Err(error) => Replay::Skipped { reason: error.to_string() },
        })
    }
}

/// What is left of a layer's `time` after its tests. Where they passed, their time went on starting
/// ranks, which a campaign has to do again before it runs anything.
fn search_time(time: Duration, tests_took: Duration, tests_passed: bool) -> Duration {
    let left = time.mul_f64(1.0 - KEPT_BACK).saturating_sub(tests_took);
    left.max(if tests_passed { tests_took * 2 } else { time / 2 })
}

fn account_for_known(stage: &mut Stage, known: &[Known], summary: &Summary) {
    // The campaign began with the tests that failed. If it has no finding, it knew their cause.
    let were_known = summary.known.iter().any(|replay| replay.sightings > 0);
    if were_known && summary.findings.is_empty() {
        let failed = stage.checks.iter_mut().filter(|check| check.status == Status::Failed);
        failed.for_each(|check| check.status = Status::Known);
    }
    for (known, replay) in known.iter().zip(&summary.known) {
        let (status, fate) = match replay.still_fails {
            Some(true) => (Status::Known, "still fails"),
            Some(false) => (Status::Passed, "no longer fails"),
            None => (Status::Skipped, "could not be run on this layer"),
        };
        stage.checks.push(Check::new(escape::path(&known.dir), status, fate));
    }
}
