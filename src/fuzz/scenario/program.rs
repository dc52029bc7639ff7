//! Each rank's share of a scenario, in the order in which it posts.

use std::cmp::Reverse;

use p2pfuzz_schedule::{Direction, GroupId};

use super::{DIRECTIONS, End, Line, Message, Op, Scenario, Wait};

/// One rank's part in one copy of a line. Of a collective's `end`, only the wait counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    pub line: u32,
    /// The place of the copy among the scenario's ops.
    place: u32,
    is_first_copy: bool,
    /// What is posted together has one turn.
    turn: u32,
    group: GroupId,
    pub direction: Direction,
    pub end: End,
}

impl Item {
    pub fn same_post(&self, next: &Self) -> bool {
        (self.turn, self.group) == (next.turn, next.group)
            && self.end.batched
            && next.end.batched
            && !self.end.closes_batch
    }
}

impl Scenario {
    /// Replaces `programs`, which are by rank.
    pub(super) fn write_programs(&self, programs: &mut Vec<Vec<Item>>) {
        programs.resize_with(self.world.ranks as usize, Vec::new);
        programs.iter_mut().for_each(Vec::clear);
        let (mut place, mut turn, mut is_reordered) = (0, 0, false);
        for (index, own @ Line { op, count }) in self.lines.iter().enumerate() {
            for copy in 0..*count {
                let previous = if copy > 0 { own } else { &self.lines[index.saturating_sub(1)] };
                turn += u32::from(!previous.same_batch(own));
                let (line, is_first_copy) = (index as u32, copy == 0);
                let item = |group, direction, end| Item {
                    line,
                    place,
                    is_first_copy,
                    turn,
                    group,
                    direction,
                    end,
                };
                let mut meet = |group, wait| {
                    let item = item(group, Direction::Send, End { wait, ..End::default() });
                    self.world.members(group).for_each(|rank| programs[rank as usize].push(item));
                };
                match op {
                    Op::Barrier(group) => meet(*group, Wait::Never),
                    Op::Collective(group, wait) => meet(*group, *wait),
                    Op::Call(call, wait) => meet(call.group, *wait),
                    Op::Message(message) => DIRECTIONS.into_iter().for_each(|direction| {
                        let mut end = message[direction];
                        (end.late, end.busy) = (end.late & is_first_copy, end.busy & is_first_copy);
                        is_reordered |= end.priority > 0;
                        let program = &mut programs[message.rank(direction) as usize];
                        program.push(item(message.group, direction, end));
                    }),
                }
                place += 1;
            }
        }
        for program in programs.iter_mut().filter(|_| is_reordered) {
            program.sort_by_key(|item| (item.turn, Reverse(item.end.priority)));
        }
    }

    /// Each copy of each message, in the order of the plan's sends, with its line and its place
    /// among the ops.
    pub fn sends(&self) -> impl Iterator<Item = (Message, usize, u64)> {
        let mut programs = Vec::new();
        self.write_programs(&mut programs);
        let sends = programs.into_iter().flatten().filter(|it| it.direction == Direction::Send);
        sends.filter_map(|Item { line, place, is_first_copy, .. }| {
            let own = *self.lines[line as usize].message()?;
            Some((if is_first_copy { own } else { own.without_timing() }, line as _, place.into()))
        })
    }
}
