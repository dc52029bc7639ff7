//! What the bytes of one wrong read say about their cause.
//!
//! A short message can't say much: one wrong byte in 32 is a bit away from the right one. So the
//! explanations are tried from the most specific to the least, and the rest are kept as
//! alternatives.

use std::ops::Range;

use p2pfuzz_schedule::plan::{OpId, ReadId};
use p2pfuzz_schedule::{Diff, Direction, payload};
use p2pfuzz_sim::predict::{Provenance, Source, Stage, Substitute};
use rustc_hash::FxHashMap;

use super::{Case, Symptom, foreign, result};

/// If this many wrong bytes agree with an explanation, that is no coincidence.
const CONVINCING_BYTES: usize = 4;
/// How far the right bytes before a sample are taken into account.
const LEAD_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Untouched,
    Truncated {
        arrived: u64,
    },
    Late,
    Zeros,
    Bitflip,
    Garbage,
    Spill,
    Neighbour {
        send: OpId,
        is_later: bool,
    },
    Rewritten,
    Foreign {
        earlier_run: bool,
    },
    /// Too few stray bytes to tell whose they are, and then the buffer's old ones.
    ShorterMessage,
    WrongResult,
}

impl Cause {
    pub fn symptom(self) -> Symptom {
        match self {
            Self::Untouched => Symptom::Untouched,
            Self::Truncated { .. } => Symptom::Truncated,
            Self::Late => Symptom::Late,
            Self::Zeros => Symptom::Zeros,
            Self::Bitflip => Symptom::Bitflip,
            Self::Garbage => Symptom::Garbage,
            Self::WrongResult => Symptom::WrongResult,
            Self::Spill => Symptom::Overrun,
            Self::Neighbour { .. }
            | Self::Rewritten
            | Self::Foreign { .. }
            | Self::ShorterMessage => Symptom::WrongMessage,
        }
    }
}

pub(super) struct Reading {
    pub cause: Cause,
    pub alternatives: Vec<Symptom>,
    /// The receive to blame, then the others that the bytes passed through.
    pub suspects: Vec<OpId>,
    /// How many bytes it was told from.
    pub evidence: usize,
}

/// The known bytes of a read around the first wrong one.
struct Sample {
    start: u64,
    /// The first wrong byte.
    focus: u64,
    found: Vec<u8>,
    expected: Vec<u8>,
}

/// Some of a sample's bytes.
#[derive(Clone, Copy)]
struct View<'a> {
    found: &'a [u8],
    expected: &'a [u8],
    focus: usize,
}

/// An explanation that the bytes agree with.
struct Fit {
    cause: Cause,
    recv: OpId,
    /// Whether it accounts for every byte in view.
    is_whole: bool,
}

pub(super) struct Reader<'a> {
    case: &'a Case<'a>,
    provenance: Option<&'a Provenance<'a>>,
    diffs: FxHashMap<ReadId, &'a Diff>,
}

impl<'a> Reader<'a> {
    pub fn new(case: &'a Case<'a>, provenance: Option<&'a Provenance<'a>>) -> Self {
        let diffs = case.observation.diffs.iter().map(|diff| (diff.read, diff)).collect();
        Self { case, provenance, diffs }
    }

    pub fn read(&self, diff: &Diff) -> Reading {
        let sample = Sample::new(self.case, diff);
        let trace = |known: &Provenance| known.stages(diff.read, sample.range(), sample.focus);
        let stages = self.provenance.map(trace).unwrap_or_default();
        let view =
            sample.view(&stages.first().map_or(sample.range(), |stage| stage.window.clone()));
        let mut suspects: Vec<_> = stages.iter().filter_map(|stage| stage.recv).collect();
        if suspects.is_empty() {
            suspects.extend(result::reduce_of(self.case, diff));
        }

        let mut fits: Vec<_> = stages.iter().flat_map(|stage| self.fits(stage, &sample)).collect();
        fits.sort_by_key(|fit| !fit.is_whole);
        let plain = self.plain_cause(view, stages.first(), suspects.len());
        let is_blank = view.found.iter().all(|&byte| byte == 0);
        let (mut cause, blamed) = match fits.first() {
            Some(fit) if !is_blank => (fit.cause, Some(fit.recv)),
            _ => (plain, None),
        };
        let mut alternatives: Vec<_> = fits.iter().map(|fit| fit.cause.symptom()).collect();
        alternatives.extend(self.doubts(cause, view, &stages));
        let is_reduction = |recv: &&OpId| self.case.plan.reduction_of(**recv).is_some();
        // Small numbers have zero bytes and differ in few bits, so their look says little.
        if blamed.is_none() && !is_blank && suspects.first().filter(is_reduction).is_some() {
            alternatives.push(cause.symptom());
            cause = Cause::WrongResult;
        }
        if let Some((&reduction, known)) = suspects.last().filter(is_reduction).zip(self.provenance)
        {
            suspects.extend(known.upstream(reduction));
        }
        if diff.healed {
            cause = self.after_second_look(diff, cause, &mut alternatives);
        }
        alternatives.retain(|&symptom| symptom != cause.symptom());
        alternatives.sort_unstable();
        alternatives.dedup();
        if let Some(blamed) = blamed {
            suspects.retain(|&recv| recv != blamed);
            suspects.insert(0, blamed);
        }
        Reading { cause, alternatives, suspects, evidence: view.found.len() }
    }

    /// The right bytes were there in the end. Either they were late, or they were out of order and
    /// a later receive into the same place brought them.
    fn after_second_look(
        &self,
        diff: &Diff,
        cause: Cause,
        alternatives: &mut Vec<Symptom>,
    ) -> Cause {
        let plan = self.case.plan;
        let read = &plan[diff.read];
        let received_again = plan.ops.iter().any(|op| {
            (op.direction, op.extent.slot) == (Direction::Recv, read.extent.slot)
                && plan[op.post].step > read.step
                && op.extent.range().contains(&(read.extent.offset + diff.first))
        });
        alternatives.retain(|&symptom| received_again || symptom == Symptom::WrongMessage);
        alternatives.push(Symptom::Late);
        match cause {
            Cause::Neighbour { is_later, .. } if is_later || received_again => cause,
            _ => Cause::Late,
        }
    }

    fn fits(&self, stage: &Stage, sample: &Sample) -> Vec<Fit> {
        let view = sample.view(&stage.window);
        let fit = |Substitute { source, bytes }: &Substitute| {
            let is_whole = bytes == view.found;
            let is_tail = bytes[view.focus..] == view.found[view.focus..];
            let is_enough = is_whole || view.convinces(bytes);
            let (cause, recv) = match (*source, stage.recv) {
                (Source::Old, Some(recv)) if is_enough || is_tail => {
                    (self.cause_of_old(recv, stage, view, bytes), recv)
                }
                _ if !is_enough => return None,
                (Source::Neighbour(send), Some(recv)) => {
                    let is_later = Some(send) > self.case.matching.partner(recv);
                    (Cause::Neighbour { send, is_later }, recv)
                }
                (Source::Rewritten(_), Some(recv)) => (Cause::Rewritten, recv),
                (Source::Spill(recv), _) => (Cause::Spill, recv),
                (Source::LateReceive(recv), _) => (Cause::Late, recv),
                _ => return None,
            };
            Some(Fit { cause, recv, is_whole })
        };
        stage.substitutes.iter().filter_map(fit).collect()
    }

    /// Why `recv` still has the `old` bytes of its buffer, from the first wrong one on.
    fn cause_of_old(&self, recv: OpId, stage: &Stage, view: View, old: &[u8]) -> Cause {
        let plan = self.case.plan;
        let byte = stage.place.offset + view.focus as u64;
        let saw_it = |read: ReadId| {
            let at = byte - plan[read].extent.offset;
            self.diffs.get(&read).is_none_or(|diff| at < diff.first || diff.last < at)
        };
        if self.provenance.is_some_and(|known| known.witnesses(recv, byte).any(saw_it)) {
            Cause::Late
        } else if old[..view.focus] == view.found[..view.focus] {
            Cause::Untouched
        } else {
            Cause::Truncated { arrived: byte - plan[recv].extent.offset }
        }
    }

    /// The cause, judging by the bytes alone: for when no nearby message or write explains them.
    fn plain_cause(&self, view: View, stage: Option<&Stage>, hops: usize) -> Cause {
        let flipped: u32 = view.wrong().map(|(found, right)| (found ^ right).count_ones()).sum();
        // Each receive on the way may have flipped a bit.
        let most_flips = if view.found.len() >= 8 { hops.max(1) } else { 1 };
        if view.found.iter().all(|&byte| byte == 0) {
            Cause::Zeros
        } else if flipped > 0 && flipped as usize <= most_flips {
            Cause::Bitflip
        } else if flipped > 0 && view.wrong().all(|(found, _)| found == 0) {
            Cause::Zeros
        } else {
            self.foreign_cause(view, stage).unwrap_or(Cause::Garbage)
        }
    }

    fn foreign_cause(&self, view: View, stage: Option<&Stage>) -> Option<Cause> {
        let plan = self.case.plan;
        let old = stage.and_then(|stage| stage.substitutes.first());
        let old = old.filter(|substitute| substitute.source == Source::Old);
        let common_tail = |other: &[u8]| {
            let pairs = view.found[view.focus..].iter().rev().zip(other.iter().rev());
            pairs.take_while(|(found, other)| found == other).count()
        };
        let old_tail = old.map_or(0, |old| common_tail(&old.bytes));
        let stray =
            &view.found[view.focus..view.found.len() - old_tail.max(common_tail(view.expected))];

        let message_start = stage.and_then(|stage| Some(plan[stage.recv?].extent.offset));
        let at = stage
            .map_or(0, |stage| stage.place.offset + view.focus as u64 - message_start.unwrap_or(0));
        if let Some(write) = foreign::author(stray, at, plan.writes.end.saturating_sub(1)) {
            return Some(Cause::Foreign { earlier_run: write < plan.writes.start });
        }
        if foreign::has_specials(stray, &view.expected[view.focus..]) {
            return Some(Cause::Foreign { earlier_run: false });
        }
        (at == 0 && old_tail >= CONVINCING_BYTES && stray.len() < foreign::RECOGNIZABLE_BYTES)
            .then_some(Cause::ShorterMessage)
    }

    /// The other symptoms that would have left the same bytes as `cause`.
    fn doubts(&self, cause: Cause, view: View, stages: &[Stage]) -> Vec<Symptom> {
        let plan = self.case.plan;
        let has_history = plan.writes.start > 1;
        let sees_start = |stage: &Stage| {
            stage.recv.is_none_or(|recv| stage.place.offset == plan[recv].extent.offset)
        };
        match cause {
            Cause::Untouched if !stages.iter().all(sees_start) => {
                vec![Symptom::Late, Symptom::Truncated]
            }
            Cause::Untouched => vec![Symptom::Late],
            Cause::ShorterMessage => vec![Symptom::Garbage],
            Cause::Garbage if has_history && view.wrong().count() < foreign::RECOGNIZABLE_BYTES => {
                vec![Symptom::WrongMessage]
            }
            Cause::Bitflip if has_history && view.found.len() <= 2 => vec![Symptom::WrongMessage],
            _ => Vec::new(),
        }
    }
}

impl Sample {
    fn new(case: &Case, diff: &Diff) -> Self {
        let runs = case.plan.expected(diff.read);
        let start = diff.sample_offset().saturating_sub(LEAD_BYTES);
        let mut found = payload::bytes_of(runs, start..diff.sample_offset());
        found.extend(&diff.sample);
        found.truncate(case.plan[diff.read].extent.len.saturating_sub(start) as usize);
        let mut expected = found.clone();
        runs.correct(start, &mut expected);
        let focus = diff.first.min(start + found.len().saturating_sub(1) as u64);
        Self { start, focus, found, expected }
    }

    fn range(&self) -> Range<u64> {
        self.start..self.start + self.found.len() as u64
    }

    fn view(&self, window: &Range<u64>) -> View<'_> {
        let indices = (window.start - self.start) as usize..(window.end - self.start) as usize;
        let focus = (self.focus - window.start) as usize;
        View { found: &self.found[indices.clone()], expected: &self.expected[indices], focus }
    }
}

impl View<'_> {
    /// Each wrong byte, with the right one.
    fn wrong(&self) -> impl Iterator<Item = (u8, u8)> {
        let pairs = self.found.iter().copied().zip(self.expected.iter().copied());
        pairs.filter(|(found, expected)| found != expected)
    }

    /// Whether `substitute` goes on from the first wrong byte as the sample does, beyond chance.
    fn convinces(&self, substitute: &[u8]) -> bool {
        let agreeing =
            (self.focus..substitute.len()).take_while(|&at| substitute[at] == self.found[at]);
        agreeing.filter(|&at| self.found[at] != self.expected[at]).count() >= CONVINCING_BYTES
    }
}
