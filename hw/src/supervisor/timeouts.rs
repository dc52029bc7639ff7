//! How long the ranks may stand still before that is a hang.
//!
//! The clock runs from the last time that any rank reached another step or any queue moved, so a
//! long schedule needs no longer deadline than a short one.
//!
//! What one step may take follows the bytes to be moved, the communicators and streams to be
//! made, and the longest standstills of recent runs that finished.

use std::collections::HashSet;
use std::time::Duration;

use p2pfuzz_schedule::plan::PostKind;
use p2pfuzz_schedule::{GroupId, Patience, Plan, Rank};

/// The least deadline during a search, and the least with which a hang is confirmed.
const SHORTEST: Duration = Duration::from_millis(250);
const SHORTEST_LONG: Duration = Duration::from_secs(5);
/// How long each rank must have been free to run, in a long standstill.
const LONG_RUNNABLE: Duration = Duration::from_secs(1);
/// How many times a recent standstill a rank may take.
const MARGIN: u32 = 4;
/// The long deadline multiplies the two parts of the normal one: that for idling, and that for work.
const LONG_FACTOR: u32 = 8;
const LONG_WORK_FACTOR: u32 = 2;
/// Past this, the long deadline is only twice the normal one.
const LONGEST_LONG: Duration = Duration::from_secs(60);
/// A batch is one step however wide it is, so each of its ops counts as work.
const TIME_PER_OP: Duration = Duration::from_millis(2);
/// A rank makes a stream, and its scratch memory, before the first run that names it.
const TIME_PER_STREAM: Duration = Duration::from_millis(500);
/// A tenth of what a slow machine fills, moves and compares.
const BYTES_PER_SECOND: f64 = 100e6;
/// The share of a standstill that is remembered one run later.
const DECAY: f64 = 0.95;
/// A fresh launch has no runs to go by, so its start time divided by this counts as a standstill.
const LAUNCH_SHARE: u32 = 16;

/// A group's communicator, and the two ranks of a message on it.
type Path = (GroupId, bool, Option<(Rank, Rank)>);

/// What has been measured of one backend's speed.
#[derive(Debug, Default)]
pub(super) struct Timeouts {
    standstill: Duration,
    lazy_setup: Duration,
    /// The paths that this launch has used.
    warm: HashSet<Path>,
    /// How many streams each rank of this launch has made.
    streams: Vec<u16>,
}

/// What the steps of one plan may take on a machine that nothing else slows down.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work(Duration);

/// When a standstill is a hang.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timeout {
    /// How long it must last.
    pub standstill: Duration,
    /// For how much of that each rank must have been free to run. It is at most half, so that on
    /// an idle machine it never adds to the wait.
    pub runnable: Duration,
}

impl Timeouts {
    pub fn note_launch(&mut self, took: Duration, lazy_setup: Duration) {
        self.standstill = self.standstill.max(took / LAUNCH_SHARE);
        self.lazy_setup = lazy_setup;
        self.warm.clear();
        self.streams.clear();
    }

    /// The work of the plan that is about to run.
    pub fn work(&mut self, plan: &Plan) -> Work {
        let moving = Duration::from_secs_f64(bytes_touched(plan) / BYTES_PER_SECOND);
        let is_cold = !self.lazy_setup.is_zero() && self.warm_up(plan);
        let widest = plan.posts.iter().map(|post| post.ops.len()).max().unwrap_or(0);
        let posting = TIME_PER_OP * widest as u32;
        let making = TIME_PER_STREAM * u32::from(self.new_streams(plan));
        Work(moving + posting + making + if is_cold { self.lazy_setup } else { Duration::ZERO })
    }

    /// The most streams that one rank must make for the plan.
    fn new_streams(&mut self, plan: &Plan) -> u16 {
        self.streams.resize(self.streams.len().max(plan.ranks.len()), 1);
        let new = self.streams.iter_mut().zip(plan.ranks.iter()).map(|(made, rank)| {
            let new = rank.streams.saturating_sub(*made);
            *made += new;
            new
        });
        new.max().unwrap_or(0)
    }

    /// Whether the plan uses a path for the first time.
    fn warm_up(&mut self, plan: &Plan) -> bool {
        let known = self.warm.len();
        for post in &plan.posts {
            let ends = plan.ops[post.ops.indices()].iter().map(|op| Some((op.rank, op.peer)));
            let ends = ends.chain(post.ops.is_empty().then_some(None));
            self.warm.extend(ends.map(|ends| (post.group, post.kind == PostKind::Single, ends)));
        }
        self.warm.len() > known
    }

    /// Learns from a run that finished.
    pub fn note_run(&mut self, Work(work): Work, longest_standstill: Duration) {
        let unexplained = longest_standstill.saturating_sub(work);
        self.standstill = self.standstill.mul_f64(DECAY).max(unexplained);
    }

    pub fn timeout(&self, Work(work): Work, patience: Patience) -> Timeout {
        let idle = SHORTEST + self.slack();
        match patience {
            Patience::Normal => {
                Timeout { standstill: idle + work, runnable: (SHORTEST + work) / 2 }
            }
            Patience::Long => {
                let idle = (idle * LONG_FACTOR).clamp(SHORTEST_LONG, LONGEST_LONG.max(idle * 2));
                Timeout {
                    standstill: idle + work * LONG_WORK_FACTOR,
                    runnable: LONG_RUNNABLE + work,
                }
            }
        }
    }

    /// What to add to a pause, on a machine as slow as this one has been.
    pub fn slack(&self) -> Duration {
        self.standstill * MARGIN
    }
}

fn bytes_touched(plan: &Plan) -> f64 {
    let slots = plan.slots.iter().map(|slot| slot.bytes);
    let fills = plan.fills.iter().map(|fill| fill.extent.len);
    let reads = plan.reads.iter().map(|read| read.extent.len);
    let ops = plan.ops.iter().map(|op| op.extent.len);
    let operands = plan.operands.iter().map(|operand| operand.extent.len);
    slots.chain(fills).chain(reads).chain(ops).chain(operands).map(|bytes| bytes as f64).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(elements: u64) -> Plan {
        let text = format!(
            "ranks 2; rank 0: buf a u8[{elements}]; send a to 1
             rank 1: buf a u8[{elements}]; recv a from 0"
        );
        Plan::lower(&text.parse().unwrap()).unwrap()
    }

    fn normal(timeouts: &mut Timeouts, plan: &Plan) -> Duration {
        let work = timeouts.work(plan);
        timeouts.timeout(work, Patience::Normal).standstill
    }

    #[test]
    fn large_messages_get_longer() {
        let mut timeouts = Timeouts::default();
        assert!(normal(&mut timeouts, &message(4)) < Duration::from_millis(300));
        assert!(normal(&mut timeouts, &message(1 << 30)) > Duration::from_secs(30));
    }

    #[test]
    fn a_slow_run_is_remembered_and_then_forgotten() {
        let (mut timeouts, plan) = (Timeouts::default(), message(4));
        let work = timeouts.work(&plan);
        timeouts.note_run(work, Duration::from_secs(1));
        assert!(normal(&mut timeouts, &plan) > Duration::from_secs(4));
        (0..200).for_each(|_| timeouts.note_run(work, Duration::from_millis(1)));
        assert!(normal(&mut timeouts, &plan) < Duration::from_millis(300));
    }

    #[test]
    fn one_long_standstill_does_not_make_a_hang_take_minutes() {
        let (mut timeouts, plan) = (Timeouts::default(), message(4));
        let work = timeouts.work(&plan);
        timeouts.note_run(work, Duration::from_secs(6));
        assert_eq!(timeouts.timeout(work, Patience::Long).standstill.as_secs(), 60);
    }

    #[test]
    fn streams_get_their_time_once_a_launch() {
        let text = "ranks 2; rank 1: stream side { buf a u8[1] }";
        let plan = Plan::lower(&text.parse().unwrap()).unwrap();
        let mut timeouts = Timeouts::default();
        for _ in 0..2 {
            timeouts.note_launch(Duration::ZERO, Duration::ZERO);
            assert!(normal(&mut timeouts, &plan) > SHORTEST + TIME_PER_STREAM);
            assert!(normal(&mut timeouts, &plan) < SHORTEST + TIME_PER_STREAM);
        }
    }

    #[test]
    fn lazy_communicators_get_their_time_once_a_launch() {
        let (mut timeouts, plan) = (Timeouts::default(), message(4));
        for _ in 0..2 {
            timeouts.note_launch(Duration::ZERO, Duration::from_secs(9));
            assert!(normal(&mut timeouts, &plan) > Duration::from_secs(9));
            assert!(normal(&mut timeouts, &plan) < Duration::from_secs(1));
        }
    }
}
