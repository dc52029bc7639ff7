//! The progress bar of a campaign. It shows only where standard error is a terminal.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::output;
use crate::Campaign;
use crate::fuzz::campaign::Event;

/// The bar counts thousandths of whichever limit is nearer.
const STEPS: u64 = 1000;

pub struct Progress {
    bar: ProgressBar,
    started: Instant,
    time: Option<Duration>,
    runs: Option<u64>,
    simulated: bool,
}

impl Progress {
    pub fn new(campaign: &Campaign, simulated: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} [{bar:24}] {wide_msg}")
            .expect("the template is well formed")
            .progress_chars("=> ");
        let bar = ProgressBar::new(STEPS).with_style(style).with_message("starting the ranks");
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let (time, runs) = campaign.length();
        Self { bar, started: Instant::now(), time, runs, simulated }
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Progress(summary) => {
                let by_runs = self.runs.map(|runs| summary.schedules as f64 / runs as f64);
                let by_time = self.time.map(|time| self.started.elapsed().div_duration_f64(time));
                let share = by_runs.unwrap_or(0.0).max(by_time.unwrap_or(0.0));
                self.bar.set_position((share * STEPS as f64) as u64);
                let (schedules, findings) = (HumanCount(summary.schedules), summary.findings.len());
                self.bar.set_message(format!("{schedules} schedules, {findings} found"));
            }
            Event::Shrinking(failure) => {
                self.announce(format!("shrinking a failure: {}", failure.symptom))
            }
            Event::Explaining(_) => self.announce("shrunk; finding out what it needs".into()),
            _ => {}
        }
    }

    /// With no bar, a step that may take a minute gets a line in the log.
    fn announce(&self, activity: String) {
        if self.bar.is_hidden() && !self.simulated {
            let seconds = self.started.elapsed().as_secs();
            output::log(format_args!("after {seconds} s: {activity}"));
        }
        self.say(activity);
    }

    pub fn say(&self, activity: impl Into<String>) {
        self.bar.set_message(activity.into());
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
