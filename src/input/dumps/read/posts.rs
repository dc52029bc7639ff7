//! Gathers a dump's entries into posts.

use rustc_hash::FxHashMap;

use super::Unread;
use super::format::{Dump, Entry, Function};
use super::groups::{Groups, MemberLists};
use super::stacks::Stacks;
use super::stale;
use super::states::States;
use crate::input::dumps::history::{
    History, Op, Partner, Post, PostKind, RecordedCollective, State,
};
use crate::input::dumps::recorder::Recorder;

/// The entries of one post: its members, and then perhaps a `coalesced` entry.
pub(super) struct Run<'d, 'a> {
    pub members: Vec<(&'d Entry<'a>, Function)>,
    pub end: Option<&'d Entry<'a>>,
    pub group: u32,
    /// The next entry by number is in the dump too.
    pub is_followed: bool,
    /// How many sends and receives the rank had posted in the group before.
    pub earlier_ops: u64,
}

impl<'d, 'a> Run<'d, 'a> {
    pub fn first(&self) -> &'d Entry<'a> {
        self.members[0].0
    }

    /// The entry that has the post's state.
    pub fn last(&self) -> &'d Entry<'a> {
        self.end.unwrap_or(self.members[self.members.len() - 1].0)
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self.members[0].1, Function::Transfer { .. })
    }

    /// Its own number, and the group's other count at the time.
    pub fn counts(&self) -> (u64, u64) {
        let Entry { collective_seq_id, p2p_seq_id, .. } = *self.first();
        if self.is_transfer() {
            (p2p_seq_id, collective_seq_id)
        } else {
            (collective_seq_id, p2p_seq_id)
        }
    }

    fn takes(&self, entry: &Entry<'_>, function: Function, recorder: Recorder) -> bool {
        let last = self.last();
        let is_same_post = match function {
            Function::Coalesced => true,
            // Ops in a row that may be one batch are taken for one, which invents no deadlock.
            Function::Transfer { .. } if recorder.is_hook() => {
                self.is_transfer()
                    && may_be_in_hooks_batch(entry)
                    && last.record_id + 1 == entry.record_id
                    && last.batch_callers() == entry.batch_callers()
                    && last.is_completed() == entry.is_completed()
            }
            Function::Transfer { .. } => self.is_transfer() && entry.p2p_seq_id == self.counts().0,
            _ => !self.is_transfer() && entry.collective_seq_id == self.counts().0,
        };
        is_same_post && self.end.is_none()
    }

    /// The parts of a coalesced collective count as one call on all their elements.
    fn collective(&self) -> Option<RecordedCollective> {
        let calls = self.members.iter().filter_map(|&(_, function)| match function {
            Function::Collective(call) | Function::CollectivePart(call) => Some(call),
            _ => None,
        });
        calls.reduce(|sum, call| match (sum, call) {
            (RecordedCollective::Known(kind, data), RecordedCollective::Known(next_kind, next))
                if kind == next_kind =>
            {
                RecordedCollective::Known(kind, data.with_elements(data.elements + next.elements))
            }
            _ => RecordedCollective::Other,
        })
    }
}

/// Only its stack tells, if it has one. Gloo runs a batch's ops one by one.
pub(super) fn may_be_in_hooks_batch(entry: &Entry<'_>) -> bool {
    entry.library() != "gloo" && (entry.frames.is_empty() || entry.batch_callers().is_some())
}

pub(super) fn history(dump: &Dump<'_>, lists: &MemberLists) -> Result<History, Unread> {
    let entries = dump.entries.as_deref().unwrap_or_default();
    let mut history = History {
        library: entries.first().map_or("", Entry::library).into(),
        recorder: dump.recorder(),
        ..History::default()
    };
    let mut groups = Groups::new(dump, lists)?;
    let runs = runs(entries, &mut groups, &mut history)?;
    let states = States::new(dump, history.recorder, &runs, &groups.statuses);
    history.is_filtered = states.is_filtered;
    history.is_wrapped = !states.is_filtered && entries.first().is_some_and(|e| e.record_id > 0);
    history.loss = states.loss();

    let mut stacks = Stacks::default();
    for (index, run) in runs.iter().enumerate().skip(usize::from(states.is_first_cut())) {
        let (state, is_batch) = (states.state(index), states.is_batch(index));
        push_post(&mut history, run, state, is_batch, &mut stacks);
    }
    let before_gap = runs.iter().rev().skip(1).position(|run| !run.is_followed);
    if let Some(from_end) = before_gap.filter(|_| states.is_filtered) {
        history.posts.iter_mut().rev().skip(from_end + 1).for_each(|post| post.precedes_gap = true);
    }
    history.stacks = stacks.into_frames();
    history.groups = groups.finish(&runs, &history);
    history.active_ns = stale::active_ns(entries, &history);
    history.posts.shrink_to_fit();
    history.ops.shrink_to_fit();
    Ok(history)
}

fn runs<'d, 'a>(
    entries: &'d [Entry<'a>],
    groups: &mut Groups<'d>,
    history: &mut History,
) -> Result<Vec<Run<'d, 'a>>, Unread> {
    let mut runs: Vec<Run<'_, '_>> = Vec::new();
    // After `destroy_process_group`, a new group takes an old one's name, and counts from 1 again.
    let latest_ids: FxHashMap<&str, u64> =
        entries.iter().map(|entry| (&*entry.process_group.0, entry.pg_id)).collect();
    // Another thread's entries can come between those of one post.
    let mut latest_runs: FxHashMap<u32, usize> = FxHashMap::default();
    let recorder = history.recorder;
    let is_repeat = |[a, b]: [&Entry<'_>; 2]| {
        recorder == Recorder::Xccl
            && (a.pg_id, a.op_id, &a.profiling_name) == (b.pg_id, b.op_id, &b.profiling_name)
    };
    let is_xccl_2_9 = entries.array_windows().any(|[a, b]| is_repeat([a, b]))
        || recorder == Recorder::Xccl
            && entries.iter().any(|e| e.op_id < e.collective_seq_id + e.p2p_seq_id);
    let earlier_ops = |entry: &Entry<'_>| match recorder {
        _ if recorder.is_hook() => entry.p2p_seq_id.saturating_sub(1),
        _ if is_xccl_2_9 => entry.op_id.saturating_sub(1),
        _ => entry.op_id.saturating_sub(entry.collective_seq_id + 1),
    };
    for (index, entry) in entries.iter().enumerate() {
        let next_id = entries.get(index + 1).map(|next| next.record_id);
        if next_id.is_some_and(|next_id| next_id <= entry.record_id) {
            return Err(Unread::damaged("its entries are out of order"));
        }
        if !entry.has_plain_dtypes() {
            return Err(Unread::damaged(format!("entry {} has no valid dtype", entry.record_id)));
        }
        let is_followed = next_id.is_some_and(|next_id| next_id - 1 == entry.record_id);
        if latest_ids[&*entry.process_group.0] != entry.pg_id {
            continue;
        }
        let function = entry.function();
        let group = groups.note(entry, function)?;
        let latest = latest_runs.get(&group).map(|&run| &mut runs[run]);
        match (function, latest.filter(|run| run.takes(entry, function, recorder))) {
            (Function::TransferWithoutPeer, _) => history.has_unrecorded_messages = true,
            // Its members were overwritten.
            (Function::Coalesced, None) => {}
            (Function::Coalesced, Some(run)) => {
                (run.end, run.is_followed) = (Some(entry), is_followed)
            }
            (_, Some(run)) => {
                // Of an op's two entries, the one that was retired has its state.
                let twin = run.members.pop_if(|(last, _)| is_repeat([last, entry]));
                run.members
                    .push(twin.filter(|(twin, _)| twin.retired).unwrap_or((entry, function)));
                run.is_followed = is_followed;
            }
            (_, None) => {
                latest_runs.insert(group, runs.len());
                let (members, earlier_ops) = (vec![(entry, function)], earlier_ops(entry));
                runs.push(Run { members, end: None, group, is_followed, earlier_ops });
            }
        }
        // Gloo counts its sends and receives, but gives them no entry.
        history.has_unrecorded_messages |=
            recorder == Recorder::Gloo && entry.op_id != entry.collective_seq_id;
    }
    Ok(runs)
}

fn push_post<'d>(
    history: &mut History,
    run: &Run<'d, 'd>,
    state: State,
    is_batch: bool,
    stacks: &mut Stacks<'d>,
) {
    let first_op = history.ops.len() as u32;
    for &(entry, function) in &run.members {
        if let Function::Transfer { direction, peer, .. } = function {
            history.ops.push(Op {
                direction,
                peer,
                data: entry.message(),
                post: history.posts.len() as u32,
                stack: stacks.number(&entry.frames),
                partner: Partner::Unknown,
            });
        }
    }
    let transfers = if is_batch { PostKind::Batch } else { PostKind::Single };
    history.posts.push(Post {
        kind: run.collective().map_or(transfers, PostKind::Collective),
        group: run.group,
        seq: run.counts().0,
        earlier_ops: run.earlier_ops,
        ops: first_op..history.ops.len() as u32,
        stack: stacks.number(&run.last().frames),
        state,
        has_started: &*run.last().state == "started",
        precedes_gap: false,
        is_passed: false,
        is_running: false,
        meeting: None,
    });
}
