//! Tests the tester: a receive is spoiled on purpose, and the backend has to notice.

use std::ops::Range;

use p2pfuzz_schedule::{Direction, Dtype, Ref, Schedule, Transfer};

use crate::fuzz::runner::{Error, Runner};

const SPOILED: Range<u64> = 40..48;

/// Makes sure that the backend reports the spoiled bytes, and no others.
pub(super) fn run(runner: &mut Runner, ranks: u32) -> Result<(), Error> {
    // If the backend can't even move that message, the campaign will say how. The comparison is
    // then tested on a buffer that no message touches.
    if is_noticed(runner, ranks, true)? || is_noticed(runner, ranks, false)? {
        return Ok(());
    }
    Err(Error::Tester(
        "the canary, a buffer that was spoiled on purpose, was not reported as it should be, \
         so a clean run on this backend would prove nothing"
            .into(),
    ))
}

/// Runs the spoiled schedule against the expectations of the unspoiled one.
fn is_noticed(runner: &mut Runner, ranks: u32, has_message: bool) -> Result<bool, Error> {
    runner.prepare(&canary(ranks, has_message, false))?;
    let unspoiled = runner.plan.clone();
    let spoiled = canary(ranks, has_message, true);
    runner.prepare(&spoiled)?;
    runner.plan.runs = unspoiled.runs;
    for (read, honest) in runner.plan.reads.iter_mut().zip(unspoiled.reads) {
        read.expected = honest.expected;
    }
    let observation = runner.run_with_retries(&spoiled)?.map(|failure| failure.observation);
    Ok(observation.is_some_and(|observation| match &observation.diffs[..] {
        [diff] => {
            let is_in_place = SPOILED.contains(&diff.first) && SPOILED.contains(&diff.last);
            is_in_place && observation.stops.is_empty()
        }
        _ => false,
    }))
}

/// A buffer of the last rank, which may receive a message and may then be partly overwritten.
fn canary(ranks: u32, has_message: bool, is_spoiled: bool) -> Schedule {
    let mut schedule = Schedule::new(ranks);
    let receiver = ranks - 1;
    let sent = schedule.rank(0).buf("a", Dtype::U8, 64);
    let received = schedule.rank(receiver).buf("x", Dtype::U8, 64);
    let send = Transfer::new(Direction::Send, sent, receiver);
    let recv = Transfer::new(Direction::Recv, received, 0);
    if has_message && ranks == 1 {
        schedule.rank(0).batch([send, recv]);
    } else if has_message {
        schedule.rank(0).transfer(send);
        schedule.rank(receiver).transfer(recv);
    }
    if is_spoiled {
        schedule.rank(receiver).write(Ref::range(received, SPOILED));
    }
    schedule
}
