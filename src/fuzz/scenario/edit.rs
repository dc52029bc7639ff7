//! The edits that shrinking, experiments, mutating and steering are made of.

use std::collections::BTreeSet;
use std::ops::Range;

use p2pfuzz_schedule::{GroupId, Rank};

use super::{Line, Message, Op, SLEEP_MILLIS, Scenario, Storage, ops};

impl Scenario {
    /// A normalized copy with `edit` made to it.
    pub fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy);
        copy.normalize();
        copy
    }

    /// Numbers the batches in order, and makes one line of equal neighbours.
    pub fn normalize(&mut self) {
        self.lines.retain(|line| line.count > 0);
        for (lines, number) in self.lines.chunk_by_mut(Line::same_batch).zip(0..) {
            let mut ends = lines.iter().filter_map(Line::message).flat_map(|it| it.ends);
            let is_batch = ends.any(|end| end.batched || end.priority > 0) && ops(lines) > 1;
            for message in lines.iter_mut().filter_map(Line::message_mut) {
                message.batch = message.batch.and(is_batch.then_some(number));
            }
        }
        let lines = self.lines.len();
        self.lines.dedup_by(|next, line| {
            let is_copy = next.op == line.later_op();
            line.count += if is_copy { next.count } else { 0 };
            is_copy
        });
        if self.lines.len() < lines {
            self.normalize();
        }
        if !self.messages().any(Message::has_timing) {
            self.sleep_millis = SLEEP_MILLIS;
        }
    }

    /// Adds the lines of `next`. The ranks of its first message `sync` before it, as they do between
    /// two schedules.
    pub fn append(&mut self, next: &Self) {
        let start = self.lines.len();
        let last_batch = self.lines.last().and_then(|line| line.message()?.batch);
        self.lines.extend_from_slice(&next.lines);
        let added = self.lines[start..].iter_mut().filter_map(Line::message_mut);
        for (index, message) in added.enumerate() {
            message.batch = message.batch.map(|own| own + last_batch.map_or(0, |it| it + 1));
            *message = message.with_ends(|end| end.synced |= index == 0 && start > 0);
        }
    }

    /// As if it were run so many times in a row.
    pub fn repeated(&self, runs: u32) -> Self {
        self.edited(|all| {
            all.lines.clear();
            (0..runs).for_each(|_| all.append(self));
        })
    }

    /// The same with each message in a buffer that takes the place of a freed one, as the buffers of
    /// one schedule do with those of the last.
    pub fn reusing_memory(&self) -> Self {
        self.edited(|scenario| {
            let fresh = scenario.ends_mut().filter(|end| end.storage == Storage::Fresh);
            fresh.for_each(|end| end.storage = Storage::Reused);
        })
    }

    /// Cuts lines in two where needed, and gives those that are exactly these ops.
    pub fn lines_of(&mut self, ops: Range<u64>) -> Range<usize> {
        self.cut(ops.start)..self.cut(ops.end)
    }

    fn cut(&mut self, mut place: u64) -> usize {
        for (index, line) in self.lines.iter_mut().enumerate() {
            if place == 0 {
                return index;
            }
            if place < line.count {
                let rest = Line { op: line.later_op(), count: line.count - place };
                line.count = place;
                self.lines.insert(index + 1, rest);
                return index + 1;
            }
            place -= line.count;
        }
        self.lines.len()
    }

    /// Edits the messages among these ops.
    pub fn edit_messages(&mut self, ops: Range<u64>, edit: impl FnMut(&mut Message)) {
        let lines = self.lines_of(ops);
        self.lines[lines].iter_mut().filter_map(Line::message_mut).for_each(edit);
    }

    pub fn remove_messages(&mut self, goes: impl Fn(&Message) -> bool) {
        self.lines.retain(|line| !line.message().is_some_and(&goes));
    }

    /// Gives each rank's work to `place(rank)` in a world of `ranks`. A message goes if one of its
    /// ranks has no place, or if both get the same one.
    pub fn move_ranks(&mut self, ranks: u32, place: impl Fn(Rank) -> Option<Rank>) {
        self.world.ranks = ranks;
        for members in &mut self.world.groups {
            let moved: BTreeSet<_> = members.iter().filter_map(|&rank| place(rank)).collect();
            *members = Vec::from_iter(moved);
        }
        self.lines.retain_mut(|line| {
            let Some(message) = line.message_mut() else { return true };
            let was_self = message.is_self();
            let Some(route) = place(message.source).zip(place(message.destination)) else {
                return false;
            };
            (message.source, message.destination) = route;
            message.is_self() == was_self
        });
        while let Some(empty) = self.world.groups.iter().position(Vec::is_empty) {
            self.lines.retain_mut(|line| *line.group_mut() != GroupId::declared(empty));
            self.dissolve_group(empty);
        }
    }

    /// Moves the lines of a declared group to `world`, and removes the group.
    pub fn dissolve_group(&mut self, index: usize) {
        let gone = GroupId::declared(index);
        self.world.groups.remove(index);
        for group in self.lines.iter_mut().map(Line::group_mut) {
            group.0 = if *group == gone { 0 } else { group.0 - u32::from(*group > gone) };
        }
    }

    /// Turns each send to self into a send to `peer`, which joins the world and the group if need be.
    /// With `replies` a message also comes back, so that the rank lists the same ops as before.
    pub fn send_to_peer(&mut self, peer: Rank, replies: bool) {
        for (line, number) in std::mem::take(&mut self.lines).into_iter().zip(0..) {
            let is_turned = |it: &Message| it.is_self() && it.source != peer;
            let Some(mut message) = line.message().copied().filter(is_turned) else {
                self.lines.push(line);
                continue;
            };
            message.destination = peer;
            self.world.ranks = self.world.ranks.max(peer + 1);
            if let Some(index) = message.group.declared_index()
                && let Err(place) = self.world.groups[index].binary_search(&peer)
            {
                self.world.groups[index].insert(place, peer);
            }
            if replies && line.count == 1 {
                message.batch = message.batch.or(Some(u32::MAX - number));
                message.ends[0].priority = u16::from(message.ends[1].priority == 0);
            }
            self.lines.push(message.times(line.count));
            self.lines.extend(replies.then(|| message.reversed().times(line.count)));
        }
    }

    /// Starts with a barrier in each group that has a batch, which creates a lazy communicator
    /// although some members have nothing to post.
    pub fn create_communicators_first(&mut self) {
        let batched = self.messages().filter(|it| it.ends.iter().any(|end| end.batched));
        let groups: BTreeSet<_> = batched.map(|message| message.group).collect();
        self.lines.splice(..0, groups.into_iter().map(|group| Op::Barrier(group).once()));
    }
}
