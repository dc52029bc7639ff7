//! A shard is a range of a campaign's schedules that one job runs by itself. What it does follows
//! from its number and its inputs alone, so any job may take it.

use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::state::{Cause, Owner};
use crate::fuzz::generate::Coverage;
use crate::fuzz::shrink::FirstFailure;

const SHARD_SCHEDULES: u64 = 1024;
/// Enough for a launch to move over 1 GiB.
const LOAD_SCHEDULES: u64 = 48;
/// How many schedules a launch with cold communicators runs.
pub(super) const SHORT_LAUNCH_SCHEDULES: u64 = 4;

/// What a shard's launches are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It goes on with the canary's ranks.
    First,
    Ordinary,
    /// One launch that puts most messages on one channel. It holds how many came before it.
    Focused(u64),
    /// Many launches, so that communicators are cold.
    Short,
    /// Many large messages, and many allocations, in flight.
    Load,
    /// One message of a gigabyte or more. It holds how many came before it.
    Huge(u64),
}

impl Kind {
    /// The kind of shard `number`, if there is time for a [heavy](Kind::is_heavy) one. Some of
    /// those are passed over, so `huge_shards` counts the huge ones that weren't.
    pub fn of(number: u64, huge_shards: u64, config: &Config) -> Self {
        match number % 8 {
            _ if config.base.is_some() => Self::Ordinary,
            _ if number == 0 => Self::First,
            2 | 6 => Self::Focused(number / 4),
            4 if number % 16 == 4 => Self::Load,
            4 => Self::Short,
            3 | 7 => Self::Huge(huge_shards),
            _ => Self::Ordinary,
        }
    }

    /// Whether its schedules take a thousand times as long as others, where bytes take time.
    pub fn is_heavy(self) -> bool {
        matches!(self, Self::Load | Self::Huge(_))
    }

    pub fn is_huge(self) -> bool {
        matches!(self, Self::Huge(_))
    }

    pub fn schedules(self, config: &Config) -> u64 {
        // Each shard has one choice of settings, so there have to be more of them.
        let usual = if config.varies_settings() { SHARD_SCHEDULES / 4 } else { SHARD_SCHEDULES };
        match self {
            Self::First => SHARD_SCHEDULES / 8,
            // Every 4th is twice as long, every 16th four times, and so on without end.
            Self::Focused(turn) => usual << ((turn + 1).trailing_zeros() / 2),
            Self::Short => 3 * SHORT_LAUNCH_SCHEDULES,
            Self::Ordinary => usual,
            Self::Load => LOAD_SCHEDULES,
            Self::Huge(_) => 1,
        }
    }
}

#[derive(Debug)]
pub(super) struct Shard {
    pub number: u64,
    pub kind: Kind,
    /// How many schedules come before it in the campaign.
    pub start: u64,
    pub schedules: u64,
    pub coverage: Coverage,
    pub causes: Arc<[Cause]>,
    pub max_memory: u64,
    /// Whether to wait for the long deadline before calling a run hung.
    pub is_patient: bool,
}

/// What came of a shard.
#[derive(Debug)]
pub(super) struct Report {
    pub number: u64,
    pub kind: Kind,
    pub schedules: u64,
    pub messages: u64,
    /// What its runs and launches cost.
    pub time: Duration,
    pub coverage: Coverage,
    /// One entry for each failure that a known cause accounts for.
    pub duplicates: Vec<Owner>,
    /// The failure that none does, which ended the shard.
    pub failure: Option<FirstFailure>,
    /// Why runs had to be tried again or given up.
    pub setbacks: Vec<String>,
    /// Less than the shard was given, if a rank was killed for its memory.
    pub max_memory: u64,
}
