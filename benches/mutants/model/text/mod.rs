//! Writes a scene out as a schedule. The victim is its only message with a label.

mod messages;

use std::fmt::Write;

use p2pfuzz::schedule::{Direction, Rank};
use p2pfuzz::sim::fault::{Effect, Flag};

use super::scene::{Scene, Sharer};
use super::{MOST_RANKS, RECV, SEND};
use messages::{Buffer, Message, Ops};

/// A group of all ranks, whose messages aren't on the victim's channel.
const ASIDE: &str = " in aside";

struct Writer<'a> {
    scene: &'a Scene,
    /// The first two are those of the victim's ends.
    buffers: Vec<Buffer>,
    /// By rank: all but its buffers.
    statements: Vec<String>,
    /// By rank: what it overwrites once its batch is done.
    overwrites: Vec<String>,
    /// Until its message has been written.
    sharer: Option<Sharer>,
}

pub fn schedule(scene: &Scene) -> String {
    let ranks = scene.size().ranks as usize;
    let buffer = |end: usize| Buffer {
        rank: scene.place.ends[end],
        dtype: scene.dtype,
        len: 0,
        flags: scene.chosen[end],
    };
    let mut writer = Writer {
        scene,
        buffers: vec![buffer(SEND), buffer(RECV)],
        statements: vec![String::new(); ranks],
        overwrites: vec![String::new(); ranks],
        sharer: scene.sharer(),
    };
    let groups = writer.groups();
    writer.earlier_posts();
    writer.victim_posts();
    writer.endings();
    let mut text = format!("ranks {ranks}\n{groups}");
    for (statements, rank) in writer.statements.iter().zip(0..) {
        text += &format!("rank {rank}:\n{}{statements}", writer.declarations(rank));
    }
    text
}

impl Writer<'_> {
    /// Declares the groups, and creates their communicators so that no later post waits for that.
    fn groups(&mut self) -> String {
        let place = self.scene.place;
        let everyone: Vec<_> = (0..self.statements.len() as Rank).collect();
        everyone.iter().for_each(|&rank| self.say(rank, "barrier"));
        let mut groups = vec![("aside", everyone)];
        if let Some(members) = place.subgroup {
            groups.push(("g", (0..MOST_RANKS).filter(|rank| members >> rank & 1 == 1).collect()));
        }
        if let (Some(end), Some(third)) = (self.scene.holding_end(), place.third) {
            let other = place.ends[1 - end];
            groups.push(("gate", vec![third.min(other), third.max(other)]));
        }
        let mut lines = String::new();
        for (name, members) in groups {
            members.iter().for_each(|&rank| self.say(rank, &format!("barrier in {name}")));
            let members: Vec<_> = members.iter().map(Rank::to_string).collect();
            lines += &format!("group {name} = {}\n", members.join(" "));
        }
        lines
    }

    /// The history, of which the last messages stay in flight, and any fills that are pending.
    fn earlier_posts(&mut self) {
        let scene = self.scene;
        let forward = self.filler(scene.place.ends);
        let aside = Message { group: ASIDE, ..forward };
        let [history, mirror_history] = scene.history();
        let counts = [
            (aside, u64::from(self.sharer == Some(Sharer::Added))),
            (forward, history),
            (self.filler(scene.place.reversed().ends), mirror_history),
            (aside, scene.aside()),
        ];
        let messages: Vec<_> =
            counts.into_iter().flat_map(|(message, count)| vec![message; count as usize]).collect();
        let pending = (scene.pending_ops / scene.ops_per_message()) as usize;
        let (waited, unwaited) = messages.split_at(messages.len() - pending);

        for &message in waited {
            let ops = self.earlier(message);
            self.exchange(message.ends, ops, "");
        }
        for end in self.sides() {
            let (rank, flags) = (scene.place.ends[end], scene.chosen[end]);
            let bytes = if flags.has(Flag::Busy) { 32 << 20 } else { 1 };
            self.say(rank, "sync");
            if flags.has(Flag::Unsynced) {
                self.say(rank, &format!("buf work u8[{bytes}]; write work"));
            }
        }
        for (index, &message) in unwaited.iter().enumerate() {
            let ops = self.earlier(message);
            self.exchange(message.ends, ops, &format!("p{index} = "));
        }
        if scene.has_odd_op() {
            let ends = [forward.ends[SEND], Rank::from(forward.ends[SEND] == 0)];
            let ops = self.ops(Message { ends, ..aside });
            self.exchange(ends, ops, "odd = ");
        }
    }

    /// The posts of the victim's two ends, and those of the third rank.
    fn victim_posts(&mut self) {
        let scene = self.scene;
        let mut lists = [Vec::new(), Vec::new()];
        let mut thirds = [Vec::new(), Vec::new()];
        self.list_between_ends(&mut lists);
        for end in self.sides() {
            self.list_with_third(end, &mut lists[end], &mut thirds[end]);
        }

        let [src, dst] = scene.place.ends;
        match scene.effect {
            Effect::Late => self.say(src, "sleep 10ms"),
            Effect::EarlySend | Effect::Swap => self.say(dst, "sleep 10ms"),
            _ => {}
        }
        if let Some(third) = scene.place.third {
            let first = scene.holding_end().unwrap_or(SEND);
            self.post(third, "", &thirds[first]);
            if scene.holding_end().is_some() {
                self.say(third, "barrier in gate");
                self.say(scene.place.ends[1 - first], "barrier in gate");
            }
            self.post(third, "", &thirds[1 - first]);
        }
        for end in self.sides() {
            self.post(scene.place.ends[end], "h = ", &lists[end]);
        }
        if scene.has_twin_post() {
            let ops = self.ops(self.twin());
            self.exchange(scene.place.ends, ops, "twin = ");
        }
    }

    fn list_between_ends(&mut self, lists: &mut [Vec<String>; 2]) {
        let (scene, batch) = (self.scene, self.scene.batch);
        let forward = self.filler(scene.place.ends);
        let reverse = self.filler(scene.place.reversed().ends);
        let mut list = |ends: [usize; 2], ops: Ops| {
            ends.into_iter().zip(ops).for_each(|(end, op)| lists[scene.side(end)].push(op));
        };
        (0..batch.before).for_each(|_| list([SEND, RECV], self.earlier(forward)));
        (0..batch.reverse_before).for_each(|_| list([RECV, SEND], self.earlier(reverse)));

        let mut victim = self.ops(self.victim());
        victim[SEND] += " as victim";
        let after: Vec<_> = (0..batch.after).map(|index| self.ops(self.follower(index))).collect();
        let first = batch.first.map_or(SEND, |end| end as usize);
        if scene.place.is_self() {
            for end in [first, 1 - first] {
                lists[SEND].extend([&victim].into_iter().chain(&after).map(|ops| ops[end].clone()));
            }
            return;
        }
        let crossing = scene.is_crossed().then(|| self.ops(self.crossing()));
        let reverse_after: Vec<_> = (0..batch.reverse_after).map(|_| self.ops(reverse)).collect();
        for end in [SEND, RECV] {
            let mut pair = [Some(&victim[end]), crossing.as_ref().map(|ops| &ops[1 - end])];
            pair.rotate_left(usize::from(end != first));
            lists[end].extend(pair.into_iter().flatten().cloned());
            lists[end].extend(after.iter().map(|ops| ops[end].clone()));
            lists[end].extend(reverse_after.iter().map(|ops| ops[1 - end].clone()));
        }
    }

    fn list_with_third(&mut self, end: usize, own: &mut Vec<String>, thirds: &mut Vec<String>) {
        let (scene, rank) = (self.scene, self.scene.place.ends[end]);
        let Some(third) = scene.place.third else { return };
        let mut leading = Vec::new();
        for _ in 0..scene.batch.third_before[end] {
            let mut message = self.filler([rank, third]);
            if let Some(Sharer::Third(sharing)) = self.sharer
                && scene.side(sharing) == end
            {
                self.sharer = None;
                message = self.sharing(message, [Some(sharing), None]);
            }
            let [send, recv] = self.ops(message);
            leading.push(send);
            thirds.push(recv);
        }
        own.splice(..0, leading);
        if let Some(direction) = scene.batch.third_after[end] {
            let ends = if direction == Direction::Send { [rank, third] } else { [third, rank] };
            let ops = self.ops(self.filler(ends));
            own.push(ops[direction as usize].clone());
            thirds.push(ops[direction.opposite() as usize].clone());
        }
    }

    /// What becomes of the victim's handles and of its send buffer.
    fn endings(&mut self) {
        for end in self.sides() {
            let (rank, flags) = (self.scene.place.ends[end], self.scene.chosen[end]);
            self.say(rank, if flags.has(Flag::Dropped) { "drop h; sync" } else { "wait h" });
            if flags.has(Flag::SecondWait) {
                self.say(rank, "wait h");
            }
            let overwrites = std::mem::take(&mut self.overwrites[rank as usize]);
            self.say(rank, &overwrites);
        }
    }

    /// The ends that have a post of their own.
    fn sides(&self) -> std::ops::RangeInclusive<usize> {
        SEND..=self.scene.side(RECV)
    }

    /// Posts a message on its own.
    fn exchange(&mut self, [src, dst]: [Rank; 2], ops: Ops, handle: &str) {
        if src == dst {
            self.post(src, handle, &ops);
        } else {
            self.post(src, handle, &ops[..1]);
            self.post(dst, handle, &ops[1..]);
        }
    }

    /// Posts `ops`, if there are any, as a batch if the victim is in one.
    fn post(&mut self, rank: Rank, handle: &str, ops: &[String]) {
        match ops {
            [] => {}
            [op] if !self.scene.is_batched => self.say(rank, &format!("{handle}{op}")),
            _ => self.say(rank, &format!("{handle}batch {{ {} }}", ops.join("; "))),
        }
    }

    fn say(&mut self, rank: Rank, statements: &str) {
        writeln!(self.statements[rank as usize], "{statements}").expect("a string takes any text");
    }
}
