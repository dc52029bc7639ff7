//! The two valid tests of the B60 report, intel/torch-xpu-ops#3022. Its other two race.

use std::time::Instant;

use p2pfuzz_schedule::{Backend, Dtype, GroupId, Schedule, Transfer};

use super::{Check, Status};
use crate::fuzz::compare::Failure;
use crate::{Error, Runner};

/// The report ran on this many GPUs.
const RANKS: u32 = 4;
const RUNS: u32 = 20;

/// Runs each test on a launch of its own, on up to `max_ranks` ranks, and gives its schedule too.
pub fn run_b60_tests(
    backend: &mut dyn Backend,
    max_ranks: u32,
) -> Result<Vec<(Check, Schedule)>, Error> {
    let mut runner = Runner::new(backend)?;
    let ranks = RANKS.min(max_ranks).min(runner.capabilities().max_ranks.unwrap_or(RANKS));
    let mut test = |(name, batched)| {
        let (schedule, start) = (halo(ranks, batched), Instant::now());
        let (status, detail) = match ranks {
            ..2 => (Status::Unfinished, "it takes two ranks, each with a device".into()),
            _ => repeat(&mut runner, &schedule)?,
        };
        Ok::<_, Error>((Check::new(name, status, detail).took(start.elapsed()), schedule))
    };
    Ok(vec![test(("B60 halo, unbatched", false))?, test(("B60 halo, batched", true))?])
}

fn repeat(runner: &mut Runner, schedule: &Schedule) -> Result<(Status, String), Error> {
    runner.restart();
    for run in 1..=RUNS {
        if let Some(Failure { symptom, summary, .. }) = runner.run(schedule)? {
            return Ok((Status::Failed, format!("{symptom} on run {run}: {summary}")));
        }
    }
    Ok((Status::Passed, format!("{RUNS} runs on {} ranks", schedule.ranks.len())))
}

fn halo(ranks: u32, batched: bool) -> Schedule {
    let mut schedule = Schedule::new(ranks);
    for me in 0..ranks {
        let mut rank = schedule.rank(me);
        let [first, last, top, bottom] =
            ["first", "last", "top", "bottom"].map(|name| rank.buf(name, Dtype::F32, 64));
        let above = (me > 0).then(|| [Transfer::recv(top, me - 1), Transfer::send(first, me - 1)]);
        let below = (me + 1 < ranks)
            .then(|| [Transfer::send(last, me + 1), Transfer::recv(bottom, me + 1)]);
        let ops = above.into_iter().chain(below).flatten();
        rank.barrier(GroupId::WORLD);
        crate::input::workload::exchange(&mut rank, ops, batched);
        rank.barrier(GroupId::WORLD).read(top).read(bottom);
    }
    schedule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_four_ranks_they_are_the_reports_own() {
        let reported = [
            include_str!("../../examples/cases/b60-3-halo-single.p2p"),
            include_str!("../../examples/cases/b60-4-halo-batched.p2p"),
        ];
        for (batched, text) in [false, true].into_iter().zip(reported) {
            assert_eq!(halo(RANKS, batched), text.parse().unwrap());
        }
    }
}
