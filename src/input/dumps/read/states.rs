//! Whether each post has finished. An entry's `state` is not enough: see [`Recorder`].

use rustc_hash::FxHashSet;

use super::format::{Dump, Entry, Function, GroupStatus};
use super::posts::{Run, may_be_in_hooks_batch};
use crate::input::dumps::history::{Loss, State};
use crate::input::dumps::recorder::Recorder;

pub(super) struct States<'r, 'd> {
    /// The dump was made without the entries that had completed.
    pub is_filtered: bool,
    has_gaps: bool,
    recorder: Recorder,
    dump: &'r Dump<'d>,
    entries: &'r [Entry<'d>],
    runs: &'r [Run<'d, 'd>],
    /// By group.
    statuses: &'r [Option<GroupStatus>],
    /// The groups in which something is surely a batch.
    batching_groups: FxHashSet<u32>,
    /// When the first op timed out, after which the rank's communicators were aborted.
    abort_ns: Option<u64>,
}

impl<'r, 'd> States<'r, 'd> {
    pub fn new(
        dump: &'r Dump<'d>,
        recorder: Recorder,
        runs: &'r [Run<'d, 'd>],
        statuses: &'r [Option<GroupStatus>],
    ) -> Self {
        let entries = dump.entries.as_deref().unwrap_or_default();
        let has_gaps = entries.windows(2).any(|pair| pair[0].record_id + 1 != pair[1].record_id);
        let has_completed = dump.pg_status.values().any(|s| s.last_completed_collective >= 0);
        let is_filtered = has_gaps || has_completed && entries.iter().all(|entry| !entry.retired);
        let mut states = Self {
            is_filtered,
            has_gaps,
            recorder,
            dump,
            entries,
            runs,
            statuses,
            batching_groups: FxHashSet::default(),
            abort_ns: abort_ns(entries),
        };
        let batches = runs.iter().filter(|run| states.is_surely_batch(run));
        states.batching_groups = batches.map(|run| run.group).collect();
        states
    }

    /// The group's last enqueued and last completed posts, or 0 for none.
    fn status(&self, run: &Run<'_, '_>) -> Option<(u64, u64)> {
        let status = self.statuses[run.group as usize]?;
        let count = |seq: i64| seq.try_into().unwrap_or(0);
        Some((count(status.last_enqueued_collective), count(status.last_completed_collective)))
    }

    fn is_surely_batch(&self, run: &Run<'_, '_>) -> bool {
        if self.recorder.is_hook() {
            return run.is_transfer() && may_be_in_hooks_batch(run.first());
        }
        let seq = run.counts().0;
        let has_parts =
            run.members.len() > 1 || matches!(run.members[0].1, Function::CollectivePart(_));
        let is_called_so = || run.first().batch_callers().is_some();
        // An unbatched op that had finished would have been left out. But the status may be that of
        // a collective with the same number.
        let is_finished_yet_kept = self.may_be_finished_batch(run) && run.counts().1 != seq;
        run.end.is_some()
            || has_parts
            || self.is_xccl_batch_without_end(run)
            || is_finished_yet_kept
            || self.is_filtered && is_called_so()
    }

    fn may_be_finished_batch(&self, run: &Run<'_, '_>) -> bool {
        let seq = run.counts().0;
        self.may_lack_end(run) && run.is_transfer() && self.status(run) == Some((seq, seq))
    }

    /// XCCL retires any other op when its call returns, and it reads `completed` until then.
    fn is_xccl_batch_without_end(&self, run: &Run<'_, '_>) -> bool {
        let is_untouched = !run.last().retired && !run.last().is_completed();
        self.recorder == Recorder::Xccl && run.is_transfer() && run.end.is_none() && is_untouched
    }

    /// Whether a `coalesced` entry may have been left out after it.
    fn may_lack_end(&self, run: &Run<'_, '_>) -> bool {
        self.is_filtered
            && !self.recorder.is_hook()
            && run.end.is_none()
            && !run.is_followed
            && !run.first().retired
    }

    pub fn is_batch(&self, index: usize) -> bool {
        let run = &self.runs[index];
        // Without frames, a finished batch of one op looks like an unfinished op.
        let is_likely_batch = self.may_lack_end(run)
            && run.is_transfer()
            && run.first().frames.is_empty()
            && self.batching_groups.contains(&run.group);
        is_likely_batch || self.is_surely_batch(run)
    }

    pub fn state(&self, index: usize) -> State {
        let (run, is_last) = (&self.runs[index], index + 1 == self.runs.len());
        let (entry, seq) = (run.last(), run.counts().0);
        let enqueued = self.status(run).map(|(enqueued, _)| enqueued);
        match self.recorder {
            Recorder::Gloo => return if entry.retired { State::Finished } else { State::Open },
            Recorder::Hook | Recorder::Nccl2 => return self.hooks_state(index),
            Recorder::Nccl | Recorder::Xccl => {}
        }
        if self.is_xccl_batch_without_end(run) {
            let is_inside_call = is_last && enqueued.is_some_and(|last| last != seq);
            return if is_inside_call { State::Open } else { State::Unsure };
        }
        if self.may_lack_end(run) && self.is_batch(index) {
            let may_be_inside_call = is_last && enqueued.is_some_and(|last| last + 1 == seq);
            return if may_be_inside_call { State::Unsure } else { State::Finished };
        }
        if self.may_be_finished_batch(run) && entry.frames.is_empty() {
            return State::Unsure;
        }
        let ended_after = |time: Option<u64>| {
            entry.completed_ns().zip(time).is_some_and(|(completed, time)| completed >= time)
        };
        match (entry.is_completed(), entry.retired) {
            (false, true) if self.recorder == Recorder::Xccl => State::Unsure,
            (false, _) => State::Open,
            (true, true) if ended_after(self.abort_ns) => State::Open,
            (true, true) => State::Finished,
            // A post is counted as enqueued when its call returns.
            (true, false) if is_last && enqueued.is_some_and(|last| last != seq) => State::Open,
            // Only the dump itself saw it complete, which may have been after an abort.
            (true, false) if ended_after(entry.deadline_ns()) => State::Unsure,
            (true, false) => State::Finished,
        }
    }

    fn hooks_state(&self, index: usize) -> State {
        let entry = self.runs[index].last();
        match (entry.is_completed(), entry.retired) {
            (true, _) if self.recorder == Recorder::Nccl2 && self.is_batch(index) => State::Unsure,
            (true, _) => State::Finished,
            // Its backend doesn't report completion.
            (false, true) => State::Unsure,
            (false, false) => State::Open,
        }
    }

    /// Whether the first post is a batch whose first members may have been overwritten.
    pub fn is_first_cut(&self) -> bool {
        self.runs.first().is_some_and(|run| {
            let first = run.first();
            // With one op for each earlier post, none is left over to belong to this one.
            let is_whole = run.is_transfer() && run.earlier_ops + 1 == first.p2p_seq_id;
            first.record_id > 0
                && first.record_id == self.entries[0].record_id
                && self.is_batch(0)
                && !is_whole
        })
    }

    /// Which unfinished posts the ring buffer may have dropped. A dump that holds only unfinished
    /// ones, with no gaps, may as well have wrapped as have been filtered.
    pub fn loss(&self) -> Loss {
        let has_unseen_open = || {
            let seen: FxHashSet<_> = self.entries.iter().map(|entry| entry.pg_id).collect();
            self.dump.pg_status.iter().any(|(id, status)| {
                let is_busy = status.last_enqueued_collective != status.last_completed_collective;
                is_busy && id.parse().is_ok_and(|id| !seen.contains(&id))
            })
        };
        let Some(first) = self.entries.first() else {
            let is_lost = self.dump.entries.is_none() && has_unseen_open();
            return if is_lost { Loss::Any } else { Loss::None };
        };
        let starts_at_end = first.function() == Function::Coalesced;
        let starts_open = if starts_at_end {
            !first.retired
        } else {
            !self.runs.is_empty() && self.state(0) == State::Open
        };
        if first.record_id == 0 {
            return Loss::None;
        }
        if !starts_open {
            // XCCL's status never has a completed op before torch 2.13.
            let is_lost = !self.is_filtered && self.recorder != Recorder::Xccl && has_unseen_open();
            return if is_lost { Loss::Any } else { Loss::None };
        }
        if !self.is_filtered || starts_at_end || self.is_first_cut() {
            return Loss::Any;
        }
        if self.has_gaps {
            return Loss::None;
        }
        let mut seen = FxHashSet::default();
        let firsts = self.runs.iter().filter(|run| seen.insert(run.group));
        let loss = firsts.map(|run| self.loss_before(run)).max().unwrap_or_default();
        if has_unseen_open() { Loss::Any } else { loss }
    }

    /// What its group's status leaves room for before `run`. The status doesn't say by which of
    /// the two counts the last completed post is numbered.
    fn loss_before(&self, run: &Run<'_, '_>) -> Loss {
        let Some((_, completed)) = self.status(run) else { return Loss::Any };
        let (own, other) = run.counts();
        let is_other_latest = completed == other && other > 0;
        let follows_it = if self.recorder == Recorder::Gloo || self.recorder.is_hook() {
            completed + 1 >= run.first().op_id
        } else if run.is_transfer() {
            completed + 1 >= own || is_other_latest
        } else {
            completed + 1 == own && other != own && !is_other_latest || is_other_latest && own == 1
        };
        match (follows_it, is_other_latest) {
            (true, _) => Loss::None,
            (false, true) => Loss::Collectives,
            (false, false) => Loss::Any,
        }
    }
}

/// The deadline of the first op that was retired only after it, unless the rank went on posting.
fn abort_ns(entries: &[Entry<'_>]) -> Option<u64> {
    let last_post_ns = entries.iter().rfind(|entry| entry.is_completed())?.time_created_ns;
    let missed_deadline = |entry: &Entry<'_>| {
        let (completed, deadline) = (entry.completed_ns()?, entry.deadline_ns()?);
        (entry.retired && completed >= deadline && completed >= last_post_ns).then_some(deadline)
    };
    entries.iter().filter_map(missed_deadline).min()
}
