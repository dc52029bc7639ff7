//! Hands stints out and takes their reports in, in one order however many jobs there are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use p2pfuzz_schedule::Backend;

use super::cause::{Cause, Owner};
use super::stint::{Ground, Job, Report, Stint};
use super::{Event, Summary};
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::Sighting;

/// How many stints are handed out ahead on the simulator. A stint knows the coverage of those
/// more than this before it, so that the number of jobs changes nothing.
const LOOKAHEAD: u64 = 16;

pub(super) struct Ledger<'a> {
    pub ground: &'a Ground,
    pub summary: Summary,
    pub causes: Arc<[Cause]>,
    /// The most schedules to run.
    pub runs: u64,
    pub listener: &'a mut dyn FnMut(Event),
    /// The stints that have been accounted for.
    pub stints: u64,
    /// What they moved, on a real backend.
    pub bytes: u64,
}

/// The stints that are out.
struct Issue {
    next_number: u64,
    next_start: u64,
}

impl Ledger<'_> {
    fn begin_issue(&self) -> Issue {
        Issue { next_number: self.stints, next_start: self.summary.schedules }
    }

    fn issue(&self, issue: &mut Issue) -> Option<Stint> {
        let (number, start) = (issue.next_number, issue.next_start);
        let schedules = Stint::full_length(number, self.ground.space.costly).min(self.runs - start);
        if schedules == 0 || self.ground.limits.is_reached() {
            return None;
        }
        *issue = Issue { next_number: number + 1, next_start: start + schedules };
        let (coverage, causes) = (self.summary.coverage.clone(), self.causes.clone());
        Some(Stint { number, start, bytes_before: self.bytes, schedules, coverage, causes })
    }

    fn lookahead(&self, jobs: usize) -> u64 {
        if self.ground.space.costly { jobs as u64 } else { LOOKAHEAD }
    }

    pub fn add_cause(&mut self, cause: Cause) {
        if !self.causes.contains(&cause) {
            self.causes = self.causes.iter().cloned().chain([cause]).collect();
        }
    }

    pub fn count_duplicate(&mut self, owner: Owner) {
        match owner {
            Owner::Finding(index) => self.summary.findings[index].duplicates += 1,
            Owner::Known(index) => self.summary.known[index].sightings += 1,
        }
    }

    fn account(&mut self, report: Report) -> Option<Sighting> {
        self.stints = self.stints.max(report.number + 1);
        self.summary.schedules += report.schedules;
        self.bytes = self.bytes.saturating_add(report.bytes);
        self.summary.messages += report.messages;
        self.summary.coverage.merge(&report.coverage);
        report.duplicates.into_iter().for_each(|owner| self.count_duplicate(owner));
        (self.listener)(Event::Progress(&self.summary));
        report.sighting
    }

    /// Runs stints until one sees something new or a limit is reached.
    pub fn search(&mut self, backend: &mut dyn Backend) -> Result<Vec<Sighting>, Error> {
        let mut job = Job::new(self.ground, Runner::new(backend)?);
        let mut issue = self.begin_issue();
        let mut queue: VecDeque<_> =
            (0..self.lookahead(1)).map_while(|_| self.issue(&mut issue)).collect();
        while let Some(stint) = queue.pop_front() {
            if let Some(sighting) = self.account(job.run(stint, &|| true)?) {
                return Ok(vec![sighting]);
            }
            queue.extend(self.issue(&mut issue));
        }
        Ok(Vec::new())
    }

    /// The same with a thread for each backend.
    pub fn search_in_parallel(
        &mut self,
        backends: &mut [Box<dyn Backend + Send>],
    ) -> Result<Vec<Sighting>, Error> {
        let (stints, stints_out) = crossbeam_channel::unbounded::<Stint>();
        let (reports_in, reports) = crossbeam_channel::unbounded();
        let (ground, is_over, lookahead) =
            (self.ground, &AtomicBool::new(false), self.lookahead(backends.len()));
        thread::scope(|scope| {
            for backend in backends {
                let (stints, reports) = (stints_out.clone(), reports_in.clone());
                scope.spawn(move || serve(ground, &mut **backend, &stints, &reports, is_over));
            }
            drop(reports_in);
            let mut issue = self.begin_issue();
            let mut hand_out =
                |ledger: &Self| ledger.issue(&mut issue).is_some_and(|it| stints.send(it).is_ok());
            let mut out = (0..lookahead).take_while(|_| hand_out(self)).count();
            let mut early = BTreeMap::new();
            let found = loop {
                if out == 0 {
                    break Ok(None);
                }
                let Some(report) = early.remove(&self.stints) else {
                    match reports
                        .recv()
                        .unwrap_or_else(|_| Err(Error::Tester("every job has ended".into())))
                    {
                        Ok(report) => early.insert(report.number, report),
                        Err(error) => break Err(error),
                    };
                    continue;
                };
                if let Some(sighting) = self.account(report) {
                    break Ok(Some(sighting));
                }
                out = out - 1 + usize::from(hand_out(self));
            };
            is_over.store(true, Ordering::Relaxed);
            drop(stints);
            let mut sightings = Vec::from_iter(found?);
            // The simulator will see the same again. A real backend may not.
            if ground.space.costly {
                let rest = early.into_values().chain(reports.iter().flatten());
                sightings.extend(rest.filter_map(|report| self.account(report)));
            }
            Ok(sightings)
        })
    }
}

fn serve(
    ground: &Ground,
    backend: &mut dyn Backend,
    stints: &crossbeam_channel::Receiver<Stint>,
    reports: &crossbeam_channel::Sender<Result<Report, Error>>,
    is_over: &AtomicBool,
) {
    let is_wanted = || !is_over.load(Ordering::Relaxed);
    // Without word of a panic, the ledger would wait for that stint for ever.
    let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut job = Job::new(ground, Runner::new(backend)?);
        for stint in stints {
            _ = reports.send(Ok(job.run(stint, &is_wanted)?));
        }
        Ok(())
    }));
    if let Err(error) = served.unwrap_or_else(|_| Err(Error::Tester("a job panicked".into()))) {
        _ = reports.send(Err(error));
    }
}
