//! Tests the tester: a receive is spoiled on purpose, and the backend has to notice.

use p2pfuzz_schedule::{Direction, Dtype, Ref, Schedule, Transfer};

use crate::fuzz::runner::{Error, Runner};

/// One message, of which the receiver may then overwrite a byte.
fn canary(ranks: u32, is_spoiled: bool) -> Schedule {
    let mut schedule = Schedule::new(ranks);
    let receiver = ranks - 1;
    let sent = schedule.rank(0).buf("a", Dtype::U8, 64);
    let received = schedule.rank(receiver).buf("x", Dtype::U8, 64);
    let send = Transfer::new(Direction::Send, sent, receiver);
    let recv = Transfer::new(Direction::Recv, received, 0);
    if ranks == 1 {
        schedule.rank(0).batch([send, recv]);
    } else {
        schedule.rank(0).transfer(send);
        schedule.rank(receiver).transfer(recv);
    }
    if is_spoiled {
        schedule.rank(receiver).write(Ref::range(received, 40..44));
    }
    schedule
}

/// Runs the spoiled schedule against the expectations of the unspoiled one.
pub(super) fn sing(runner: &mut Runner, ranks: u32) -> Result<(), Error> {
    runner.prepare(&canary(ranks, false))?;
    let unspoiled = runner.plan.clone();
    let spoiled = canary(ranks, true);
    runner.prepare(&spoiled)?;
    runner.plan.runs = unspoiled.runs;
    for (read, honest) in runner.plan.reads.iter_mut().zip(unspoiled.reads) {
        read.expected = honest.expected;
    }
    // A backend that can't even move this message fails too, and the campaign will say how.
    match runner.run_prepared(&spoiled)? {
        Some(_) => Ok(()),
        None => Err(Error::Tester(
            "the canary, a receive that was spoiled on purpose, went unnoticed, \
             so a clean run on this backend would prove nothing"
                .into(),
        )),
    }
}
