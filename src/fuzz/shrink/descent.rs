//! The descent from a failing scenario to one that no pass can make simpler.
//!
//! A pass proposes edits. One is kept if its scenario is simpler by the total order and still fails,
//! so the descent ends, and a pass needn't know whether its edit makes sense. Hypothesis shrinks
//! this way.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;

use p2pfuzz_schedule::{GroupId, Rank};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::bisect::least;
use super::edits::{self, Edit, Number};
use super::order::Complexity;
use crate::fuzz::scenario::{Line, Message, Op, Scenario, Splits, ops};

/// Passes that go over single lines, ranks or pairs of them take only this many.
const MOST_SINGLED_OUT: usize = 32;
/// How many bytes a stretch of ops may grow to, in exchange for being shorter.
const MOST_TRADED_BYTES: u64 = 4 << 20;

/// Whether a scenario fails. No answer ends the descent.
pub(super) type Test<'a> = &'a mut dyn FnMut(&Scenario) -> Option<bool>;

/// These take few runs however long the scenario is, and are repeated until none gets further.
const COARSE: [fn(&mut Descent); 6] = [
    |it| it.remove_lines(8),
    |it| it.remove_ranks(),
    |it| it.simplify_whole(),
    |it| it.lower_numbers_together(),
    |it| it.share_channels(),
    |it| it.trade_count_for_size(),
];

/// As soon as one of these gets further, the coarse ones have their turn again.
const FINE: [fn(&mut Descent); 7] = [
    |it| it.remove_lines(8 * MOST_SINGLED_OUT),
    |it| it.simplify_lines(),
    |it| it.simplify_some_copies(),
    |it| it.lower_each_number(),
    |it| it.rearrange_ranks(),
    |it| it.move_between_lines(),
    |it| it.replace_calls(),
];

/// `start` is known to fail. The last scenario for which `fails` said so is the simplest.
pub(super) fn descend(start: Scenario, fails: Test) {
    let mut descent = Descent {
        complexity: Complexity::of(&start),
        best: start,
        fails,
        edits: &edits::all(),
        tried: FxHashSet::default(),
        bisected: FxHashSet::default(),
        steps: 0,
        is_over: false,
    };
    loop {
        let before = descent.steps;
        COARSE.iter().for_each(|pass| pass(&mut descent));
        for pass in FINE {
            if descent.steps == before {
                pass(&mut descent);
            }
        }
        if descent.steps == before {
            return;
        }
    }
}

struct Descent<'a> {
    best: Scenario,
    complexity: Complexity,
    fails: Test<'a>,
    edits: &'a [Edit],
    /// The hashes of the scenarios that have been tested.
    tried: FxHashSet<u64>,
    /// Where bisections have ended.
    bisected: FxHashSet<(Number, u64)>,
    /// How many edits have been kept.
    steps: u32,
    is_over: bool,
}

impl Descent<'_> {
    /// Whether the best scenario, with `edit` made to it, has become the best.
    fn attempt(&mut self, edit: impl FnOnce(&mut Scenario)) -> bool {
        !self.is_over && self.offer(self.best.edited(edit))
    }

    fn offer(&mut self, scenario: Scenario) -> bool {
        if self.is_over || scenario == self.best {
            return false;
        }
        let complexity = Complexity::of(&scenario);
        if complexity >= self.complexity || !self.tried.insert(FxBuildHasher.hash_one(&scenario)) {
            return false;
        }
        let fails = (self.fails)(&scenario);
        self.is_over = fails.is_none();
        if fails == Some(true) {
            (self.best, self.complexity) = (scenario, complexity);
            self.steps += 1;
        }
        fails == Some(true)
    }

    /// Finds the least number, up to `known`, with which `edit` leaves the scenario failing.
    fn bisect(&mut self, known: u64, edit: impl Fn(&mut Scenario, u64)) -> u64 {
        let start = self.best.clone();
        least(known, |value| self.offer(start.edited(|scenario| edit(scenario, value))))
    }

    /// Calls `pass` with the index of each line, or of the last ones if there are many.
    fn each_line(&mut self, mut pass: impl FnMut(&mut Self, usize)) {
        for index in 0..MOST_SINGLED_OUT {
            let skipped = self.best.lines.len().saturating_sub(MOST_SINGLED_OUT);
            if skipped + index < self.best.lines.len() {
                pass(self, skipped + index);
            }
        }
    }

    fn ops_of(&self, lines: Range<usize>) -> Range<u64> {
        ops(&self.best.lines[..lines.start])..ops(&self.best.lines[..lines.end])
    }

    /// Tries `edit` on each half of `len` things, on each quarter, and so on up to `most_parts`.
    fn each_stretch(
        &mut self,
        len: fn(&Scenario) -> usize,
        most_parts: usize,
        edit: impl Fn(&mut Scenario, Range<usize>),
    ) {
        let mut size = len(&self.best).div_ceil(2);
        while size > 0 && len(&self.best).div_ceil(size) <= most_parts {
            let mut end = len(&self.best);
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(|scenario| edit(scenario, start..end));
                end = start.min(len(&self.best));
            }
            size = if size == 1 { 0 } else { size.div_ceil(2) };
        }
    }

    fn remove_lines(&mut self, most_parts: usize) {
        self.each_stretch(|it| it.lines.len(), most_parts, |it, gone| drop(it.lines.drain(gone)));
    }

    fn remove_ranks(&mut self) {
        for peer in 0..=self.best.world.ranks.min(MOST_SINGLED_OUT as Rank) {
            self.attempt(|scenario| scenario.send_to_peer(peer, false));
            self.attempt(|scenario| scenario.send_to_peer(peer, true));
        }
        self.each_stretch(|it| it.world.ranks as usize, MOST_SINGLED_OUT, remove_ranks);
        for group in (0..self.best.world.groups.len()).rev() {
            self.attempt(|scenario| scenario.dissolve_group(group));
        }
    }

    fn simplify_whole(&mut self) {
        self.attempt(|scenario| scenario.lines.retain(|line| line.message().is_some()));
        self.attempt(|scenario| scenario.lines.retain(|line| line.bytes() > 0));
        self.attempt(|scenario| scenario.allocate_late = false);
        for edit in self.edits {
            self.attempt(|scenario| scenario.lines.iter_mut().for_each(edit));
        }
    }

    fn simplify_lines(&mut self) {
        for edit in edits::BROAD.map(edits::of_message) {
            let edit =
                |it: &mut Scenario, lines: Range<usize>| it.lines[lines].iter_mut().for_each(&edit);
            self.each_stretch(|it| it.lines.len(), MOST_SINGLED_OUT, edit);
        }
        for edit in self.edits {
            self.each_line(|this, index| _ = this.attempt(|it| edit(&mut it.lines[index])));
        }
    }

    /// Often only the last copies of a line, or the first, need what it has.
    fn simplify_some_copies(&mut self) {
        for (edit, keeps_last) in edits::BROAD.iter().flat_map(|it| [(it, true), (it, false)]) {
            self.each_line(|this, index| {
                let Range { start, end } = this.ops_of(index..index + 1);
                let keep = |scenario: &mut Scenario, kept: u64| {
                    let ops = if keeps_last { start..end - kept } else { start + kept..end };
                    scenario.edit_messages(ops, edit);
                };
                let whole = this.best.clone();
                if this.attempt(|scenario| keep(scenario, end - start - 1)) {
                    least(end - start - 1, |kept| this.offer(whole.edited(|it| keep(it, kept))));
                }
            });
        }
    }

    /// Lowers a number in the lines of `start` that `chosen` picks, which all have the same.
    fn lower(&mut self, start: &Scenario, number: Number, chosen: impl Fn(usize, &Line) -> bool) {
        let mut lines = start.lines.iter().enumerate().filter(|(index, it)| chosen(*index, it));
        let Some(known) = lines.next().map(|(_, line)| number.of(line)) else { return };
        let lowered = |value| {
            start.edited(|scenario| {
                let lines = scenario.lines.iter_mut().enumerate();
                let lines = lines.filter(|(index, line)| chosen(*index, line));
                lines.for_each(|(_, line)| number.lower(line, value));
            })
        };
        // A bound that has been found once is only checked.
        let is_old = self.bisected.contains(&(number, known));
        let nearby = [1, 2, 4, 8].into_iter().filter(|&step| step < known);
        if known > 1 && (!is_old || { nearby }.any(|step| self.offer(lowered(known - step)))) {
            let found = least(known, |value| self.offer(lowered(value)));
            self.bisected.insert((number, found));
        }
    }

    /// A failure may need equal numbers to stay equal, or sizes to keep their proportions.
    fn lower_numbers_together(&mut self) {
        for number in Number::ALL {
            let mut values: Vec<_> = self.best.lines.iter().map(|line| number.of(line)).collect();
            values.sort_unstable_by(|a, b| b.cmp(a));
            values.dedup();
            for value in values.into_iter().take(4) {
                self.lower(&self.best.clone(), number, |_, line| number.of(line) == value);
            }
        }
        let halve = |line: &mut Line| line.resize(line.bytes().div_ceil(2));
        while self.attempt(|scenario| scenario.lines.iter_mut().for_each(halve)) {}
    }

    fn lower_each_number(&mut self) {
        for number in Number::ALL {
            self.each_line(|this, index| {
                this.lower(&this.best.clone(), number, |it, _| it == index)
            });
        }
        // One copy may do with less than the others.
        self.each_line(|this, index| {
            let (mut start, first) = (this.best.clone(), this.ops_of(index..index + 1).start);
            start.lines_of(first..first + 1);
            this.lower(&start, Number::Elements, |it, _| it == index);
        });
    }

    /// Puts every message on one channel, or on that channel and its reverse.
    fn share_channels(&mut self) {
        let routes: BTreeSet<_> = self.best.messages().map(Message::route).collect();
        for (from, to, group) in routes.into_iter().take(MOST_SINGLED_OUT) {
            for keeps_replies in [false, true] {
                let reroute = |it: &mut Message| {
                    let is_reply = keeps_replies && (it.source == to || it.destination == from);
                    (it.source, it.destination) = if is_reply { (to, from) } else { (from, to) };
                    it.group = group;
                };
                self.attempt(|scenario| scenario.messages_mut().for_each(reroute));
            }
        }
    }

    /// Replaces a stretch of ops by fewer copies of one of them: as it is, large enough to keep the
    /// stretch's total size, or larger still.
    fn trade_count_for_size(&mut self) {
        let all = self.best.ops();
        let mut stretches = vec![0..all, 0..all.saturating_sub(1)];
        let mut start = 0;
        for lines in self.best.lines.chunk_by(Line::same_batch) {
            let end = start + ops(lines);
            stretches.extend((end - start > 1).then_some(start..end));
            start = end;
        }
        stretches.sort_by_key(|ops| std::cmp::Reverse(ops.end - ops.start));
        let before = self.steps;
        for ops in stretches.into_iter().take(4).filter(|ops| ops.end - ops.start > 1) {
            let mut start = self.best.clone();
            let (fewer, lines) = (ops.end - ops.start - 1, start.lines_of(ops));
            let stretch = &start.lines[lines.clone()];
            let total: u64 = stretch.iter().map(|line| line.bytes() * line.count).sum();
            let commonest = stretch.iter().max_by_key(|line| line.count);
            for &model in commonest.into_iter().chain(stretch.iter().max_by_key(|it| it.bytes())) {
                let larger = std::iter::successors(Some(64), |bytes| Some(bytes * 16))
                    .take_while(|bytes| bytes * fewer <= MOST_TRADED_BYTES)
                    .filter(|&bytes| bytes > model.bytes());
                for bytes in [Some(model.bytes()), None].into_iter().chain(larger.map(Some)) {
                    let traded = |count| {
                        let mut line = Line { count, ..model };
                        line.resize(bytes.unwrap_or(total.div_ceil(count)));
                        start.edited(|scenario| drop(scenario.lines.splice(lines.clone(), [line])))
                    };
                    if self.offer(traded(fewer)) {
                        least(fewer, |count| self.offer(traded(count)));
                    }
                    if self.steps > before {
                        return;
                    }
                }
            }
        }
    }

    /// What one line loses, another may have to gain.
    fn move_between_lines(&mut self) {
        let (lines, before) = (self.best.lines.clone(), self.steps);
        for (from, to) in pairs(lines.len()).flat_map(|(low, high)| [(low, high), (high, low)]) {
            let (giver, taker) = (lines[from], lines[to]);
            let add_bytes = |scenario: &mut Scenario, bytes: u64| {
                scenario.lines[to].resize(taker.bytes() + bytes.div_ceil(taker.count));
            };
            let _ = self.attempt(|scenario| {
                scenario.lines[from].count -= 1;
                add_bytes(scenario, giver.bytes());
            }) || self.attempt(|scenario| {
                scenario.lines[from].count = 0;
                scenario.lines[to].count += giver.count;
            }) || self.attempt(|scenario| scenario.lines.swap(from, to));
            if self.steps == before && from < to {
                self.bisect(giver.bytes(), |scenario, bytes| {
                    scenario.lines[from].resize(bytes);
                    add_bytes(
                        scenario,
                        (giver.bytes() - scenario.lines[from].bytes()) * giver.count,
                    );
                });
            }
            if self.steps > before {
                return;
            }
        }
    }

    fn rearrange_ranks(&mut self) {
        let world = self.best.world.clone();
        for (low, high) in
            pairs(world.ranks as usize).map(|(low, high)| (low as Rank, high as Rank))
        {
            let merged =
                |rank| Some(if rank == high { low } else { rank - Rank::from(rank > high) });
            let swapped =
                |rank| Some(if rank == low || rank == high { low + high - rank } else { rank });
            if self.attempt(|scenario| scenario.move_ranks(world.ranks - 1, merged))
                || self.attempt(|scenario| scenario.move_ranks(world.ranks, swapped))
            {
                return;
            }
        }
        for (index, members) in world.groups.iter().enumerate() {
            for &gone in members.iter().take(MOST_SINGLED_OUT) {
                self.attempt(|scenario| {
                    let is_cut_off = |message: &Message| {
                        message.group == GroupId::declared(index)
                            && (message.source == gone || message.destination == gone)
                    };
                    if scenario.world.groups[index].len() > 1 {
                        scenario.remove_messages(is_cut_off);
                        scenario.world.groups[index].retain(|&rank| rank != gone);
                    }
                });
            }
        }
    }

    fn replace_calls(&mut self) {
        for call in self.best.distinct_calls().into_iter().take(MOST_SINGLED_OUT) {
            self.attempt(|scenario| {
                scenario.batch_calls(call.kind);
                scenario.messages_mut().for_each(|it| it.elements = it.elements.max(1));
            });
        }
        // Among fewer ranks, the uneven part that a failure needs may come only from another seed.
        for seed in 0..8 {
            self.attempt(|scenario| {
                for line in &mut scenario.lines {
                    if let Op::Call(call, _) = &mut line.op
                        && call.splits > Splits::Listed
                    {
                        call.splits = Splits::Uneven(seed);
                    }
                }
                let ranks = scenario.world.ranks as usize;
                remove_ranks(scenario, (ranks - 1).max(2).min(ranks)..ranks);
            });
        }
    }
}

fn remove_ranks(scenario: &mut Scenario, gone: Range<usize>) {
    let (start, end) = (gone.start as Rank, gone.end as Rank);
    if end - start < scenario.world.ranks {
        scenario.move_ranks(scenario.world.ranks - (end - start), |rank| match rank {
            _ if rank < start => Some(rank),
            _ => (rank >= end).then(|| rank - (end - start)),
        });
    }
}

/// Some pairs of `len` things, the nearest first.
fn pairs(len: usize) -> impl Iterator<Item = (usize, usize)> {
    let all = (1..len).flat_map(move |gap| (gap..len).rev().map(move |high| (high - gap, high)));
    all.take(MOST_SINGLED_OUT)
}
