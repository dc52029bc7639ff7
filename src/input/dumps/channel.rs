//! The sends of one rank to another and their receives, and the ways to line the two up.

use std::ops::RangeInclusive;

use p2pfuzz_schedule::Rank;

use super::history::{History, Loss, Op, Partner, Post, State};

/// A send of up to this many bytes may finish before its receive has begun. It is NCCL's buffer.
const BUFFERED_BYTES: u64 = 4 << 20;

/// A rank's sends and receives in one group.
#[derive(Default)]
pub(super) struct Traffic {
    /// The latest posts of which none is left out, as indices.
    pub posts: Vec<u32>,
    /// They are all that the rank has ever posted there.
    pub is_whole: bool,
    /// The peers that each of them has, if the rank seems always to have posted that many ops.
    pub round_peers: Vec<Rank>,
}

/// One rank's ops on a channel.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub rank: Rank,
    pub history: &'a History,
    pub traffic: &'a Traffic,
    pub ops: &'a [u32],
}

pub(super) struct Channel<'a> {
    pub sender: End<'a>,
    pub receiver: End<'a>,
}

/// The send at index `i` meets the receive at `i + shift`.
pub(super) type Shift = i64;

impl<'a> End<'a> {
    fn op(self, index: usize) -> &'a Op {
        &self.history.ops[self.ops[index] as usize]
    }

    /// How many of its first ops have finished.
    pub fn finished(self) -> usize {
        let is_finished = |&op: &u32| self.history.post_of(op).state == State::Finished;
        self.ops.iter().rposition(is_finished).map_or(0, |last| last + 1)
    }

    fn first_unfinished(self) -> Option<&'a Post> {
        Some(self.history.post_of(*self.ops.get(self.finished())?))
    }

    /// How many of its unfinished ops may be done, with their batch waiting for something else.
    fn maybe_done(self) -> usize {
        let unfinished = &self.ops[self.finished()..];
        match self.first_unfinished() {
            Some(post) if post.ops.len() > 1 => {
                unfinished.partition_point(|op| post.ops.contains(op))
            }
            _ => 0,
        }
    }

    pub fn ops_before(self, post: u32) -> Shift {
        self.ops.partition_point(|&op| self.history.ops[op as usize].post < post) as Shift
    }

    /// The other end of `op`, which is at `index` among the ops of `other`.
    pub fn partner(self, op: u32, other: Self, index: Shift) -> Partner {
        let Ok(index) = usize::try_from(index) else {
            return if other.history.loss == Loss::Any { Partner::Unknown } else { Partner::Gone };
        };
        let Some(&partner) = other.ops.get(index) else { return Partner::Lacking };
        // A filtered dump has only some of the finished ops, so they can't be counted off.
        let is_uncounted = |end: Self, op| {
            let post = end.history.ops[op as usize].post;
            end.history.is_filtered
                && end.history.post_of(op).state == State::Finished
                && end.traffic.posts.first().is_none_or(|&first| post < first)
        };
        if is_uncounted(self, op) || is_uncounted(other, partner) {
            Partner::Gone
        } else {
            Partner::Op(partner)
        }
    }
}

impl Channel<'_> {
    /// The shifts that fit which ops have finished.
    pub fn by_progress(&self) -> RangeInclusive<Shift> {
        let Self { sender, receiver } = *self;
        let level = receiver.finished() as Shift - sender.finished() as Shift;
        // A receive that is running would have taken a buffered message.
        let is_queued = receiver.first_unfinished().is_some_and(|post| !post.is_running);
        let queued = (receiver.finished()..receiver.ops.len()).filter(|_| is_queued);
        let buffered =
            queued.take_while(|&i| receiver.op(i).data.bytes() <= BUFFERED_BYTES).count();
        level - sender.maybe_done() as Shift..=level + receiver.maybe_done().max(buffered) as Shift
    }

    /// Small sends may also have finished with no receive posted at all.
    pub fn allows(&self, shift: Shift, by_progress: &RangeInclusive<Shift>) -> bool {
        let Self { sender, receiver } = *self;
        let finished = sender.finished();
        let fills_all = finished as Shift + by_progress.end() >= receiver.ops.len() as Shift;
        let is_small = finished > 0 && sender.op(finished - 1).data.bytes() <= BUFFERED_BYTES;
        by_progress.contains(&shift) || shift > *by_progress.end() && fills_all && is_small
    }

    /// A batch whose only peer has nothing unfinished lacks that peer.
    pub fn with_idle_peer(&self) -> Option<Shift> {
        let Self { sender, receiver } = *self;
        let waits_only_for = |end: End<'_>, peer: End<'_>| {
            let ops = end.first_unfinished().map_or(&[][..], |post| end.history.ops_of(post));
            ops.iter().all(|op| op.peer == peer.rank) && peer.history.is_idle()
        };
        let is_settled = waits_only_for(sender, receiver) || waits_only_for(receiver, sender);
        is_settled.then(|| receiver.finished() as Shift - sender.finished() as Shift)
    }

    /// By the first round that both dumps have, if the ranks deal with each other in every post.
    pub fn by_rounds(&self) -> Option<Shift> {
        let Self { sender, receiver } = *self;
        let first_round = |end: End<'_>, peer: End<'_>| {
            end.traffic.round_peers.binary_search(&peer.rank).ok()?;
            Some(end.history.posts[end.traffic.posts[0] as usize].seq)
        };
        let firsts = [first_round(sender, receiver)?, first_round(receiver, sender)?];
        let ops_before = |end: End<'_>, first: u64| {
            let skipped = usize::try_from(firsts[0].max(firsts[1]) - first).ok()?;
            let later = end.traffic.posts.get(skipped..)?;
            Some(end.ops_before(later.first().copied().unwrap_or(u32::MAX)))
        };
        Some(ops_before(receiver, firsts[1])? - ops_before(sender, firsts[0])?)
    }

    /// Finished ops that differ in size didn't meet, so the shift that pairs them is wrong.
    pub fn finished_ends_agree(&self, shift: Shift) -> bool {
        let Self { sender, receiver } = *self;
        let finished_receives = receiver.finished();
        (0..sender.finished()).all(|index| {
            let Ok(other) = usize::try_from(index as Shift + shift) else { return true };
            let partner = sender.partner(sender.ops[index], receiver, other as Shift);
            other >= finished_receives
                || partner == Partner::Gone
                || sender.op(index).data == receiver.op(other).data
        })
    }
}
