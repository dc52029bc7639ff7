//! Runs shards on one backend or on several, and merges their reports in the order of their numbers.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use p2pfuzz_schedule::Backend;

use super::config::Config;
use super::job::Job;
use super::shard::{Report, Shard};
use super::state::State;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::FirstFailure;

/// How many shards are handed out ahead where a seed has to replay. A shard knows only the
/// coverage of those more than this before it, so the number of jobs changes nothing.
const LOOKAHEAD: usize = 16;

pub(super) enum Jobs<'a> {
    /// Its ranks stay from one step of the campaign to the next.
    One(Box<Runner<'a>>),
    Many(&'a mut [Box<dyn Backend + Send>]),
}

impl Jobs<'_> {
    /// Does work that needs only one backend.
    pub fn with_runner<T>(
        &mut self,
        work: impl FnOnce(&mut Runner) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self {
            Self::One(runner) => work(runner),
            Self::Many(backends) => work(&mut Runner::new(&mut *backends[0])?),
        }
    }

    /// Runs shards until one sees something new or a limit is reached. `failures` gets what was
    /// seen, even if another job has ended with an error.
    pub fn search(
        &mut self,
        state: &mut State,
        failures: &mut Vec<FirstFailure>,
    ) -> Result<(), Error> {
        match self {
            Self::One(runner) => search_alone(runner, state).map(|found| failures.extend(found)),
            Self::Many(backends) => search_in_parallel(backends, state, failures),
        }
    }
}

fn search_alone(runner: &mut Runner, state: &mut State) -> Result<Option<FirstFailure>, Error> {
    let config = state.config.clone();
    let mut job = Job::new(&config, runner);
    let mut cursor = state.cursor();
    let ahead = (0..LOOKAHEAD).map_while(|_| state.next_shard(&mut cursor));
    let mut queue: VecDeque<_> = ahead.collect();
    loop {
        let Some(shard) = queue.pop_front() else { return Ok(None) };
        let (report, outcome) = job.run(shard, &|| true);
        let failure = state.merge(report);
        outcome?;
        if failure.is_some() {
            return Ok(failure);
        }
        // A shard that was given up has left some of its schedules to the next.
        if queue.is_empty() {
            cursor = state.cursor();
        }
        queue.extend(state.next_shard(&mut cursor));
    }
}

fn search_in_parallel(
    backends: &mut [Box<dyn Backend + Send>],
    state: &mut State,
    failures: &mut Vec<FirstFailure>,
) -> Result<(), Error> {
    let (shards, shards_out) = crossbeam_channel::unbounded();
    let (reports_in, reports) = crossbeam_channel::unbounded();
    let config = state.config.clone();
    let lookahead = LOOKAHEAD;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for backend in backends {
            let (shards, reports) = (shards_out.clone(), reports_in.clone());
            let (config, is_over) = (&config, &is_over);
            scope.spawn(move || serve(config, &mut **backend, &shards, &reports, is_over));
        }
        drop(reports_in);
        let mut early = BTreeMap::new();
        let found = merge_in_order(state, lookahead, shards, &reports, &mut early);
        is_over.store(true, Ordering::Relaxed);
        let outcome = found.map(|found| failures.extend(found));
        outcome
    })
}

/// Keeps `lookahead` shards out until a report has a failure. `early` is left with the reports
/// that came before their turn.
fn merge_in_order(
    state: &mut State,
    lookahead: usize,
    shards: Sender<Shard>,
    reports: &Receiver<Result<Report, Error>>,
    early: &mut BTreeMap<u64, Report>,
) -> Result<Option<FirstFailure>, Error> {
    let mut cursor = state.cursor();
    let mut out = 0;
    loop {
        while out < lookahead
            && let Some(shard) = state.next_shard(&mut cursor)
        {
            // If every job has ended, the next report says why.
            _ = shards.send(shard);
            out += 1;
        }
        if out == 0 {
            return Ok(None);
        }
        while !early.contains_key(&state.shards) {
            let report =
                reports.recv().map_err(|_| Error::Tester("every job has ended".into()))??;
            early.insert(report.number, report);
        }
        out -= 1;
        if let Some(failure) = early.remove(&state.shards).and_then(|report| state.merge(report)) {
            return Ok(Some(failure));
        }
    }
}

fn serve(
    config: &Config,
    backend: &mut dyn Backend,
    shards: &Receiver<Shard>,
    reports: &Sender<Result<Report, Error>>,
    is_over: &AtomicBool,
) {
    let is_wanted = || !is_over.load(Ordering::Relaxed);
    // A panic has to be reported, or the merge would wait for that shard for ever.
    let served = catch_unwind(AssertUnwindSafe(|| {
        let mut runner = Runner::new(backend)?;
        let mut job = Job::new(config, &mut runner);
        for shard in shards {
            let (report, outcome) = job.run(shard, &is_wanted);
            _ = reports.send(Ok(report));
            outcome?;
        }
        Ok(())
    }));
    if let Err(error) = served.unwrap_or_else(|_| Err(Error::Tester("a job panicked".into()))) {
        _ = reports.send(Err(error));
    }
}
