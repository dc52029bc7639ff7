//! What a campaign has learned so far. It gives each job its next shard, and merges the reports.

use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::jobs::Jobs;
use super::shard::{Kind, Report, Shard};
use super::{Campaign, Event, Recurrence, Summary};
use crate::fuzz::generate::Coverage;
use crate::fuzz::replay::Replay;
use crate::fuzz::runner::Error;
use crate::fuzz::shrink::FirstFailure;
use crate::fuzz::signature::Signature;
use crate::fuzz::steer::Avoided;
use crate::words::count;

/// A hang within so few schedules will come again, so the short deadline is enough to notice it.
/// A later one may never come back, and is worth the long deadline.
const IMPATIENT_SCHEDULES: u64 = 128;
/// Heavy shards get at most one part in this many of the search's time.
const HEAVY_SHARE: u32 = 3;
/// None comes before so many schedules, which show the common defects in less time than it takes.
const LIGHT_SCHEDULES: u64 = 512;
/// The summary names this many different setbacks.
const NAMED_SETBACKS: usize = 8;

/// Whose a cause is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// An index into the campaign's findings.
    Finding(usize),
    /// An index into the earlier findings that it was given.
    Known(usize),
    /// Settings that the library doesn't accept.
    Rejected,
}

/// One form of a defect that has been found. A defect may have several.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cause {
    pub owner: Owner,
    pub signature: Signature,
    pub avoided: Avoided,
}

pub(super) struct State<'a> {
    pub campaign: &'a Campaign,
    pub config: Arc<Config>,
    pub summary: Summary,
    pub causes: Arc<[Cause]>,
    pub listener: &'a mut dyn FnMut(Event),
    /// How many shards have been merged.
    pub shards: u64,
    huge_shards: u64,
    /// Whether the short deadline has proved too short.
    pub is_slow_machine: bool,
    pub max_memory: u64,
    /// How long a failure just short of a known race may be shrunk.
    pub time_near_race: Duration,
    search_time: Duration,
    heavy_time: Duration,
    /// Each setback, and how often it happened.
    setbacks: Vec<(String, u64)>,
}

/// Where the next shard starts. Shards are handed out before the earlier ones are merged.
pub(super) struct Cursor {
    number: u64,
    start: u64,
    huge_shards: u64,
}

impl<'a> State<'a> {
    pub fn new(campaign: &'a Campaign, config: Config, listener: &'a mut dyn FnMut(Event)) -> Self {
        let replay = Replay::Skipped { reason: "the campaign ended before this".into() };
        let summary = Summary {
            schedules: 0,
            messages: 0,
            coverage: Coverage::new(&config.space),
            findings: Vec::new(),
            known: vec![Recurrence { replay, sightings: 0 }; campaign.known.len()],
            interrupted: false,
            notes: config.exclusion_notes.clone(),
        };
        Self {
            campaign,
            max_memory: config.space.max_memory,
            config: Arc::new(config),
            summary,
            causes: Arc::new([]),
            listener,
            shards: 0,
            huge_shards: 0,
            is_slow_machine: false,
            time_near_race: campaign.grace / 4,
            search_time: Duration::ZERO,
            heavy_time: Duration::ZERO,
            setbacks: Vec::new(),
        }
    }

    /// Searches and investigates in turn, until a limit is reached.
    pub fn run(&mut self, jobs: &mut Jobs) -> Result<(), Error> {
        jobs.with_runner(|runner| self.open(runner))?;
        while !self.has_enough() {
            let mut failures = Vec::new();
            let outcome = jobs.search(self, &mut failures);
            for failure in &failures {
                jobs.with_runner(|runner| self.investigate(runner, failure))?;
            }
            outcome?;
            if failures.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn has_enough(&self) -> bool {
        let found = self.summary.findings.iter().filter(|finding| finding.is_evidence()).count();
        self.campaign.max_findings.is_some_and(|most| found >= most)
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { number: self.shards, start: self.summary.schedules, huge_shards: self.huge_shards }
    }

    /// The shard at `cursor`, unless a limit is reached.
    pub fn next_shard(&self, cursor: &mut Cursor) -> Option<Shard> {
        let Cursor { number, start, huge_shards } = *cursor;
        let mut kind = Kind::of(number, huge_shards, &self.config);
        let has_had_its_share = self.heavy_time * HEAVY_SHARE > self.search_time;
        if kind.is_heavy() && (start < LIGHT_SCHEDULES || has_had_its_share) {
            kind = Kind::Ordinary;
        }
        let schedules = kind.schedules(&self.config).min(self.config.runs - start);
        if schedules == 0 || self.config.limits.is_reached() {
            return None;
        }
        let huge_shards = huge_shards + u64::from(kind.is_huge());
        *cursor = Cursor { number: number + 1, start: start + schedules, huge_shards };
        Some(Shard {
            number,
            kind,
            start,
            schedules,
            coverage: self.summary.coverage.clone(),
            causes: self.causes.clone(),
            max_memory: self.max_memory,
            is_patient: self.is_slow_machine || start >= IMPATIENT_SCHEDULES,
        })
    }

    /// Takes in a shard's report, and gives the new failure that ended it.
    pub fn merge(&mut self, report: Report) -> Option<FirstFailure> {
        self.shards = self.shards.max(report.number + 1);
        self.summary.schedules += report.schedules;
        self.summary.messages += report.messages;
        self.summary.coverage.merge(&report.coverage);
        self.huge_shards += u64::from(report.kind.is_huge());
        self.search_time += report.time;
        if report.kind.is_heavy() {
            self.heavy_time += report.time;
        }
        self.max_memory = self.max_memory.min(report.max_memory);
        report.duplicates.into_iter().for_each(|owner| self.count_duplicate(owner));
        self.note_setbacks(report.setbacks);
        (self.listener)(Event::Progress(&self.summary));
        report.failure
    }

    pub fn add_cause(&mut self, owner: Owner, signature: Signature) {
        let cause = Cause { owner, avoided: Avoided::defect(&signature.conditions), signature };
        if !self.causes.contains(&cause) {
            self.causes = self.causes.iter().cloned().chain([cause]).collect();
        }
    }

    pub fn count_duplicate(&mut self, owner: Owner) {
        match owner {
            Owner::Finding(index) => self.summary.findings[index].duplicates += 1,
            Owner::Known(index) => self.summary.known[index].sightings += 1,
            Owner::Rejected => {}
        }
    }

    /// Counts each setback, and rewrites the summary's notes.
    pub fn note_setbacks(&mut self, setbacks: impl IntoIterator<Item = String>) {
        let mut setbacks = setbacks.into_iter().peekable();
        if setbacks.peek().is_none() {
            return;
        }
        for setback in setbacks {
            match self.setbacks.iter_mut().find(|(known, _)| *known == setback) {
                Some((_, times)) => *times += 1,
                None => self.setbacks.push((setback, 1)),
            }
        }
        let (named, rest) = self.setbacks.split_at(self.setbacks.len().min(NAMED_SETBACKS));
        let notes = &mut self.summary.notes;
        notes.clone_from(&self.config.exclusion_notes);
        notes.extend(named.iter().map(|(setback, times)| match times {
            1 => setback.clone(),
            _ => format!("{setback} ({})", count(times, "time")),
        }));
        let others: u64 = rest.iter().map(|(_, times)| times).sum();
        notes.extend(
            (others > 0).then(|| format!("and {} like these", count(others, "more setback"))),
        );
    }
}
