//! A shard is a run of schedules that one job makes by itself. What it does follows from its number
//! and its inputs alone, so any job may take it. Each kind of shard gets a share of the time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::findings::Cause;
use crate::fuzz::generate::{Coverage, Growth, STEPS};
use crate::fuzz::runner::Error;
use crate::fuzz::shrink::FirstFailure;

/// Most defects show within so few schedules, which run on the canary's ranks.
pub(super) const FIRST_SCHEDULES: u64 = 128;
/// How often each kind of collective is tried alone at the start, with other sizes and dtypes.
pub(super) const CALL_ROUNDS: u64 = 3;
const USUAL_SCHEDULES: u64 = 1024;
/// Enough for a launch to move over 1 GiB.
const CROWDED_SCHEDULES: u64 = 48;
pub(super) const COLD_LAUNCH_SCHEDULES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It goes on with the canary's ranks, and begins with lone messages, whose failures are the
    /// quickest to shrink.
    First,
    /// Each kind of collective alone, in turn. It avoids no known defect, since one op's may hide
    /// another's.
    EachCall,
    Ordinary,
    /// A batch of each width in turn, since a defect may sit at exactly one.
    EachWidth,
    /// Mostly collectives, on groups of every size.
    Collectives,
    /// It puts most messages on one channel, whose counters then run high.
    Focused,
    /// Several short launches, whose communicators are cold.
    Cold,
    /// Many large messages, or many allocations, in flight.
    Crowded,
    /// It doesn't avoid known defects, since a workaround for one may hide another.
    Unsteered,
    /// A few schedules, each four times the last, that end at the campaign's bounds.
    Growing(Growth),
}

/// Each kind's share of the time, in the order of their first turns.
const SHARES: [(Kind, u32); 13] = [
    (Kind::First, 0),
    (Kind::EachCall, 4),
    (Kind::Collectives, 6),
    (Kind::Ordinary, 20),
    (Kind::Focused, 14),
    (Kind::EachWidth, 6),
    (Kind::Crowded, 4),
    (Kind::Cold, 6),
    (Kind::Unsteered, 4),
    (Kind::Growing(Growth::Batch), 2),
    (Kind::Growing(Growth::Bytes), 6),
    (Kind::Growing(Growth::Collectives), 1),
    (Kind::Growing(Growth::Singles), 1),
];

impl Kind {
    /// The length of a shard, given what its kind has had before it.
    pub fn schedules(self, earlier: Account, config: &Config) -> u64 {
        // Each shard has one choice of settings, so there have to be more of them.
        let usual = if config.varies_settings() { USUAL_SCHEDULES / 4 } else { USUAL_SCHEDULES };
        match self {
            Self::First | Self::EachWidth => FIRST_SCHEDULES,
            Self::EachCall => CALL_ROUNDS * config.call_kinds.len() as u64,
            Self::Ordinary | Self::Unsteered => usual,
            Self::Collectives => USUAL_SCHEDULES / 4,
            // Every 4th is twice as long, every 16th four times, and so on.
            Self::Focused => usual << ((earlier.shards + 1).trailing_zeros() / 2),
            Self::Cold => 3 * COLD_LAUNCH_SCHEDULES,
            Self::Crowded => CROWDED_SCHEDULES,
            Self::Growing(_) => STEPS,
        }
    }
}

/// What the shards of one kind have had.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Account {
    /// How many were handed out, and the schedules in those.
    pub shards: u64,
    pub schedules: u64,
    /// How many have been reported on, and what those cost.
    pub reports: u64,
    pub time: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Accounts([Account; SHARES.len()]);

impl Accounts {
    pub fn of(&mut self, kind: Kind) -> &mut Account {
        &mut self.0[SHARES.iter().position(|it| it.0 == kind).expect("every kind has a share")]
    }

    /// The useful kind that is furthest behind its share. A shard that is still out is taken to
    /// cost as much as the earlier ones of its kind.
    pub fn most_due(&self, is_useful: impl Fn(Kind) -> bool) -> Kind {
        let used = |&(&(_, share), account): &(&(Kind, u32), &Account)| match account {
            Account { shards: 0, .. } => 0,
            Account { shards, reports, time, .. } => (time.as_micros() * u128::from(*shards))
                .checked_div(u128::from(reports * u64::from(share)))
                .unwrap_or(u128::MAX),
        };
        let useful = SHARES.iter().zip(&self.0).filter(|(it, _)| is_useful(it.0));
        // Among kinds that have yet to report, take the one with the fewest shards out.
        useful.min_by_key(|it| (used(it), it.1.shards)).map_or(Kind::Ordinary, |(it, _)| it.0)
    }
}

#[derive(Debug)]
pub(super) struct Shard {
    pub number: u64,
    pub kind: Kind,
    /// What its kind has had before it.
    pub earlier: Account,
    pub schedules: u64,
    /// How many of them get only the short deadline.
    pub impatient_schedules: u64,
    pub coverage: Coverage,
    pub causes: Arc<[Cause]>,
    /// Lowered if a rank is killed for its memory.
    pub max_memory: u64,
}

/// What came of a shard.
#[derive(Debug)]
pub(super) struct Report {
    /// With the coverage and the memory as they were at its end.
    pub shard: Shard,
    /// How many of its schedules had their turn, and how many of those could be run.
    pub turns: u64,
    pub schedules: u64,
    pub messages: u64,
    /// What they ran without its bytes being checked.
    pub uncompared: BTreeSet<String>,
    /// What its runs and launches cost.
    pub time: Duration,
    /// For each failure that a known cause accounts for, the index of that cause.
    pub duplicates: Vec<usize>,
    /// The failure that none does, which ended the shard.
    pub failure: Option<FirstFailure>,
    /// Why runs had to be tried again or given up.
    pub setbacks: Vec<String>,
    pub error: Option<Error>,
}
