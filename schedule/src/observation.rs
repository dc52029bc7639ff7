//! What a backend saw when it ran a plan.

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::payload::Expected;
use crate::plan::{ReadId, SlotId, StepId};

/// Everything that went wrong in one run. Ranks, reads and guards that aren't listed were fine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// The ranks that didn't finish, starting with the one that failed first.
    pub stops: Vec<Stop>,
    /// The reads that didn't hold what was expected.
    pub diffs: Vec<Diff>,
    /// The buffers whose guard bytes changed.
    pub guard_hits: Vec<GuardHit>,
}

impl Observation {
    /// Whether every rank finished and every byte was right.
    pub fn is_clean(&self) -> bool {
        self.stops.is_empty() && self.diffs.is_empty() && self.guard_hits.is_empty()
    }
}

/// A rank that didn't finish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// Which rank.
    pub rank: Rank,
    /// The step that its host had reached, where that is known.
    pub step: Option<StepId>,
    /// Why it didn't.
    pub kind: StopKind,
}

/// Why a rank didn't finish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StopKind {
    /// The library returned this error.
    Error(String),
    /// The process died; the text says how, with its last output.
    Crash(String),
    /// It was still running at the deadline.
    Stuck,
}

/// How a read differed from what was expected. Offsets count bytes from the start of the read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diff {
    /// Which read.
    pub read: ReadId,
    /// The first wrong byte.
    pub first: u64,
    /// The last wrong byte.
    pub last: u64,
    /// How many bytes are wrong.
    pub wrong_bytes: u64,
    /// What the read really held in [`Diff::sample_range`].
    pub sample: Vec<u8>,
    /// Whether the same memory held the expected bytes when it was read again after a pause.
    pub healed: bool,
}

impl Diff {
    /// The most bytes in a sample.
    pub const SAMPLE_BYTES: u64 = 256;

    /// What to sample of a read of `len` bytes. It starts on an element of any dtype.
    pub fn sample_range(first_wrong: u64, len: u64) -> std::ops::Range<u64> {
        let start = first_wrong - first_wrong % 8;
        start..len.min(start + Self::SAMPLE_BYTES)
    }

    /// Where the sample starts.
    pub fn sample_offset(&self) -> u64 {
        Self::sample_range(self.first, u64::MAX).start
    }

    /// Compares every byte of `actual` with `expected`, which must be as long.
    pub fn between<'a>(
        read: ReadId,
        expected: impl Into<Expected<'a>>,
        actual: &[u8],
    ) -> Option<Self> {
        let (mut first, mut last, mut wrong_bytes) = (None, 0, 0);
        expected.into().for_each_wrong_chunk(actual, |offset, wanted, found| {
            let differing = || wanted.iter().zip(found).map(|(wanted, found)| wanted != found);
            first = first.or_else(|| Some(offset + differing().position(|wrong| wrong)? as u64));
            last = offset + differing().rposition(|wrong| wrong).unwrap_or(0) as u64;
            wrong_bytes += u64::from(differing().map(u16::from).sum::<u16>());
        });
        let first = first?;
        let range = Self::sample_range(first, actual.len() as u64);
        let sample = actual[range.start as usize..range.end as usize].to_vec();
        Some(Self { read, first, last, wrong_bytes, sample, healed: false })
    }
}

/// Bytes next to a buffer that should have stayed [`GUARD_BYTE`](crate::payload::GUARD_BYTE).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardHit {
    /// Which buffer.
    pub slot: SlotId,
    /// The first changed byte, counted from the buffer's start: negative in front of it.
    pub offset: i64,
    /// How many guard bytes changed.
    pub wrong_bytes: u64,
}
