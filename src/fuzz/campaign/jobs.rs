//! Runs shards on one backend or on several. Either way every shard that is handed out is run, and
//! the reports are merged in order, so the number of jobs changes nothing but the speed.

use std::collections::{BTreeMap, VecDeque};
use std::iter::from_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use p2pfuzz_schedule::Backend;

use super::job::Job;
use super::shard::{Report, Shard};
use super::state::State;
use crate::fuzz::runner::{Error, Runner};
use crate::fuzz::shrink::FirstFailure;

pub(super) enum Jobs<'a> {
    /// With the shards that it has yet to run.
    One(Box<Runner<'a>>, VecDeque<Shard>),
    /// With the reports that came before their turn.
    Many(&'a mut [Box<dyn Backend + Send>], BTreeMap<u64, Report>),
}

impl Jobs<'_> {
    /// Does work that needs only one backend.
    pub fn with_runner<T>(
        &mut self,
        work: impl FnOnce(&mut Runner) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self {
            Self::One(runner, _) => work(runner),
            Self::Many(backends, _) => work(&mut Runner::new(&mut *backends[0])?),
        }
    }

    /// Runs shards until one sees something new, or none is left.
    pub fn search(&mut self, state: &mut State) -> Result<Option<FirstFailure>, Error> {
        let config = state.config.clone();
        match self {
            Self::One(runner, waiting) => {
                let mut job = Job::new(&config, runner);
                while state.error.is_none() {
                    waiting.extend(from_fn(|| state.next_shard()));
                    let Some(shard) = waiting.pop_front() else { break };
                    if let Some(failure) = state.merge(job.run(shard, &|| true)) {
                        return Ok(Some(failure));
                    }
                }
                Ok(None)
            }
            Self::Many(backends, early) => search_in_parallel(backends, early, state),
        }
    }
}

fn search_in_parallel(
    backends: &mut [Box<dyn Backend + Send>],
    early: &mut BTreeMap<u64, Report>,
    state: &mut State,
) -> Result<Option<FirstFailure>, Error> {
    let (shards, shards_out) = crossbeam_channel::unbounded();
    let (reports_in, reports) = crossbeam_channel::unbounded();
    let (config, has_broken) = (state.config.clone(), AtomicBool::new(false));
    thread::scope(|scope| {
        for backend in backends {
            let (shards, reports) = (shards_out.clone(), reports_in.clone());
            let (config, has_broken) = (&config, &has_broken);
            scope.spawn(move || {
                let Ok(mut runner) = Runner::new(&mut **backend) else { return };
                let mut job = Job::new(config, &mut runner);
                for shard in shards {
                    let report = job.run(shard, &|| !has_broken.load(Ordering::Relaxed));
                    has_broken.fetch_or(report.error.is_some(), Ordering::Relaxed);
                    _ = reports.send(report);
                }
            });
        }
        drop(reports_in);
        let mut failure = None;
        while failure.is_none() {
            from_fn(|| state.next_shard()).for_each(|shard| _ = shards.send(shard));
            let Some(due) = state.due_shard() else { break };
            while !early.contains_key(&due) {
                let report: Report =
                    reports.recv().map_err(|_| Error::Tester("every job has ended".into()))?;
                early.insert(report.shard.number, report);
            }
            failure = early.remove(&due).and_then(|report| state.merge(report));
        }
        drop(shards);
        early.extend(reports.iter().map(|report| (report.shard.number, report)));
        Ok(failure)
    })
}
