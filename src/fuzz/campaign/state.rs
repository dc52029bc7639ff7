//! What a campaign has learned so far. It gives each job its next shard, and merges the reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::findings::{Cause, Owner};
use super::job::Job;
use super::jobs::Jobs;
use super::shard::{Accounts, CALL_ROUNDS, FIRST_SCHEDULES, Kind, Report, Shard};
use super::{Campaign, Event, Recurrence, Summary};
use crate::fuzz::form::Form;
use crate::fuzz::generate::Coverage;
use crate::fuzz::replay::Replay;
use crate::fuzz::runner::Error;
use crate::fuzz::shrink::FirstFailure;
use crate::words::count;

/// The most shards that are out at once. A shard knows nothing of the others that are, so after a
/// failure there is one, and each clean shard allows one more.
const WIDEST_WINDOW: u64 = 16;
/// The summary names this many different setbacks.
const NAMED_SETBACKS: usize = 8;

pub(super) struct State<'a> {
    pub campaign: &'a Campaign,
    pub config: Arc<Config>,
    pub summary: Summary,
    pub causes: Arc<[Cause]>,
    /// Each minimal case so far, and whose it is.
    pub forms: Vec<(Owner, Form)>,
    pub listener: &'a mut dyn FnMut(Event),
    /// It ends the campaign, once the failures that other jobs have seen are dealt with.
    pub error: Option<Error>,
    /// Whether the short deadline has proved too short.
    pub is_slow_machine: bool,
    pub max_memory: u64,
    /// The time spent on shards, and that spent on failures that gave no new confirmed finding.
    pub search_time: Duration,
    pub wasted_time: Duration,
    /// The time spent on shrinking findings further on fresh ranks.
    pub refining_time: Duration,
    accounts: Accounts,
    /// How many shards have been handed out, how many merged, and how many may be out at once.
    handed_out: u64,
    merged: u64,
    window: u64,
    /// The schedules of the shards that are out.
    schedules_out: u64,
    /// Each setback, and how often it happened.
    setbacks: Vec<(String, u64)>,
}

impl<'a> State<'a> {
    pub fn new(campaign: &'a Campaign, config: Config, listener: &'a mut dyn FnMut(Event)) -> Self {
        let replay = Replay::Skipped { reason: "the campaign ended before this".into() };
        let summary = Summary {
            schedules: 0,
            messages: 0,
            uncompared: BTreeSet::new(),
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
            forms: Vec::new(),
            listener,
            error: None,
            is_slow_machine: false,
            search_time: Duration::ZERO,
            wasted_time: Duration::ZERO,
            refining_time: Duration::ZERO,
            accounts: Accounts::default(),
            handed_out: 0,
            merged: 0,
            window: 1,
            schedules_out: 0,
            setbacks: Vec::new(),
        }
    }

    /// Searches and investigates in turn, until a limit is reached.
    pub fn run(&mut self, jobs: &mut Jobs) -> Result<(), Error> {
        jobs.with_runner(|runner| {
            self.open(runner)?;
            // The first shard needs the canary's ranks, and so its runner.
            let Some(shard) = self.next_shard() else { return Ok(()) };
            let report = Job::new(&self.config, runner).run(shard, &|| true);
            self.merge(report).map_or(Ok(()), |failure| self.investigate(runner, &failure))
        })?;
        while !self.has_enough()
            && let Some(failure) = jobs.search(self)?
        {
            jobs.with_runner(|runner| self.investigate(runner, &failure))?;
        }
        self.error.take().map_or(Ok(()), Err)
    }

    pub fn has_enough(&self) -> bool {
        let found = self.summary.findings.iter().filter(|finding| finding.is_evidence()).count();
        self.campaign.max_findings.is_some_and(|most| found >= most)
    }

    /// One more shard, unless enough are out or a limit is reached.
    pub fn next_shard(&mut self) -> Option<Shard> {
        let (config, start) = (&self.config, self.summary.schedules + self.schedules_out);
        let is_over = self.error.is_some() || self.has_enough() || config.limits.is_reached();
        if is_over || start >= config.runs || self.handed_out - self.merged >= self.window {
            return None;
        }
        let kind = self.next_kind();
        let account = self.accounts.of(kind);
        let earlier = *account;
        let length = kind.schedules(earlier, &self.config);
        let schedules = length.min(self.config.runs - start);
        account.shards += 1;
        account.schedules += schedules;
        self.schedules_out += schedules;
        self.handed_out += 1;
        // A hang that shows so early is likely to come again, and to be confirmed then. A later one
        // may not, and is worth the long deadline.
        let impatient =
            if self.is_slow_machine { 0 } else { FIRST_SCHEDULES.saturating_sub(start) };
        Some(Shard {
            number: self.handed_out - 1,
            kind,
            earlier,
            schedules,
            impatient_schedules: impatient,
            coverage: self.summary.coverage.clone(),
            causes: self.causes.clone(),
            max_memory: self.max_memory,
        })
    }

    /// The simplest schedules come first, since their failures are the quickest to shrink.
    fn next_kind(&mut self) -> Kind {
        let widths = self.accounts.of(Kind::EachWidth).schedules;
        let (config, calls) = (&self.config, *self.accounts.of(Kind::EachCall));
        let owes_calls = calls.schedules < CALL_ROUNDS * config.call_kinds.len() as u64
            && calls.time < config.budget() / 4;
        self.accounts.most_due(|kind| match kind {
            Kind::Unsteered if self.causes.is_empty() => false,
            _ if config.base.is_some() => {
                matches!(kind, Kind::Ordinary | Kind::Cold | Kind::Unsteered)
            }
            _ if self.handed_out == 0 => kind == Kind::First,
            _ if owes_calls => kind == Kind::EachCall,
            Kind::EachCall if self.causes.is_empty() => false,
            // Together the widths cost about as much as the largest schedules.
            Kind::EachWidth => widths.pow(2) < 4 * config.limits.bounds.messages,
            Kind::EachCall | Kind::Collectives => !config.call_kinds.is_empty(),
            _ => kind != Kind::First,
        })
    }

    /// The number of the shard whose report is to be merged next, if any is out.
    pub fn due_shard(&self) -> Option<u64> {
        (self.merged < self.handed_out).then_some(self.merged)
    }

    /// Takes in a shard's report, and gives the new failure that ended it.
    pub fn merge(&mut self, report: Report) -> Option<FirstFailure> {
        let Report {
            shard, schedules, messages, time, duplicates, failure, setbacks, error, ..
        } = report;
        self.merged += 1;
        self.schedules_out -= shard.schedules;
        self.window = if failure.is_some() { 1 } else { (self.window + 1).min(WIDEST_WINDOW) };
        let account = self.accounts.of(shard.kind);
        account.reports += 1;
        account.time += time;
        account.schedules -= shard.schedules - report.turns;
        self.search_time += time;
        self.max_memory = self.max_memory.min(shard.max_memory);
        self.error = self.error.take().or(error);

        self.summary.schedules += schedules;
        self.summary.messages += messages;
        self.summary.uncompared.extend(report.uncompared);
        self.summary.coverage.merge(&shard.coverage);
        duplicates.into_iter().for_each(|cause| self.count_duplicate(self.causes[cause].owner));
        self.note_setbacks(setbacks);
        (self.listener)(Event::Progress(&self.summary));
        failure
    }

    /// Counts each setback, and rewrites the summary's notes.
    pub fn note_setbacks(&mut self, setbacks: impl IntoIterator<Item = String>) {
        for mut setback in setbacks {
            let is_new = self.setbacks.iter().all(|(known, _)| *known != setback);
            if is_new && self.setbacks.len() >= NAMED_SETBACKS {
                setback = "other setbacks like these".into();
            }
            match self.setbacks.iter_mut().find(|(known, _)| *known == setback) {
                Some((_, times)) => *times += 1,
                None => self.setbacks.push((setback, 1)),
            }
        }
        let notes = self.setbacks.iter().map(|(setback, times)| match times {
            1 => setback.clone(),
            _ => format!("{setback} ({})", count(times, "time")),
        });
        self.summary.notes = self.config.exclusion_notes.iter().cloned().chain(notes).collect();
    }
}
