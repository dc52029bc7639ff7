//! A sub-group: work items that run in step, as the lanes of one thread of a GPU.

use std::iter;
use std::sync::atomic::{Ordering, fence};

use super::arithmetic::Bits;
use super::built_in::Item;
use super::memory::Memory;
use super::program::{Access, Action, Instruction, Program, Register};

/// A bit for each lane.
type Lanes = u32;
const MAX_LANES: usize = Lanes::BITS as usize;

/// A turn ends after so many iterations, in case a loop waits in a way that isn't recognized.
const ITERATIONS_PER_TURN: u32 = 1 << 12;

#[derive(Default)]
pub(super) struct SubGroup {
    lane_count: usize,
    /// Each register's lanes stand together.
    registers: Vec<u64>,
    /// The lanes' frames, one after another.
    frames: Vec<u8>,
    /// The lanes that haven't ended, by the instruction that they are at. The earliest is last.
    paths: Vec<(usize, Lanes)>,
    /// How many of its work group's barriers it has arrived at.
    pub signals: u64,
    /// A digest of the volatile addresses that were read in this iteration of a loop.
    polled: Option<u64>,
    /// Whether this iteration has written memory that others can see.
    has_stored: bool,
    /// The loop and the addresses that the last turn ended on, if it was polling.
    last_poll: Option<(usize, u64)>,
}

impl SubGroup {
    /// Starts afresh as the sub-group that begins with `first`. Each lane gets a copy of `frame`.
    pub fn start(&mut self, program: &Program, frame: &[u8], first: Item) {
        let items = (first.range.items_per_group() - first.index).min(first.lane_count);
        self.lane_count = program.lane_count;
        self.registers.resize(program.register_count * program.lane_count, 0);
        self.frames.clear();
        for index in first.index..first.index + items {
            let start = self.frames.len();
            self.frames.extend_from_slice(frame);
            for &(offset, built_in) in &program.built_ins {
                let value = built_in(&Item { index, ..first }).map(u64::to_le_bytes);
                self.frames[start + offset..][..size_of_val(&value)]
                    .copy_from_slice(value.as_flattened());
            }
        }
        self.paths = vec![(0, Lanes::MAX >> (MAX_LANES - items as usize))];
        (self.signals, self.polled, self.has_stored, self.last_poll) = (0, None, false, None);
    }

    pub fn has_ended(&self) -> bool {
        self.paths.is_empty()
    }

    /// Runs until it ends or has to wait, and says whether it got any further. All of its work
    /// group has arrived at `barriers` barriers.
    pub fn take_turn(&mut self, program: &Program, memory: &mut Memory, barriers: u64) -> bool {
        let first = self.paths.last().copied();
        let mut iterations = 0;
        while let Some((mut at, lanes)) = self.paths.pop() {
            while let Some(instruction) = program.instructions.get(at) {
                match instruction.action {
                    Action::Branch { ref cases, otherwise } => {
                        let mut rest = lanes;
                        for &(number, target) in cases {
                            let taken = lanes & self.equal_to(instruction.operands[0], number);
                            self.go_to(target, taken);
                            rest &= !taken;
                        }
                        self.go_to(otherwise, rest);
                        break;
                    }
                    Action::Repeat(start) => {
                        self.go_to(start, lanes);
                        iterations += 1;
                        // An iteration that only read volatile memory is probably waiting. It is
                        // certainly no further if the last turn ended on the same reads.
                        let polled = self.polled.take().filter(|_| !self.has_stored);
                        self.has_stored = false;
                        if polled.is_some() || iterations == ITERATIONS_PER_TURN {
                            let poll = polled.map(|addresses| (at, addresses));
                            let is_repeat =
                                poll.is_some() && poll == self.last_poll && iterations == 1;
                            self.last_poll = poll;
                            return !is_repeat;
                        }
                        break;
                    }
                    Action::Wait if barriers < self.signals => {
                        self.go_to(at, lanes);
                        return iterations > 0 || first != Some((at, lanes));
                    }
                    _ => self.execute(instruction, lanes, program, memory),
                }
                at += 1;
            }
        }
        first.is_some()
    }

    /// Sends `lanes` to an instruction, where they join those that are there already.
    fn go_to(&mut self, target: usize, lanes: Lanes) {
        if lanes != 0 {
            match self.paths.binary_search_by(|&(at, _)| target.cmp(&at)) {
                Ok(index) => self.paths[index].1 |= lanes,
                Err(index) => self.paths.insert(index, (target, lanes)),
            }
        }
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        lanes: Lanes,
        program: &Program,
        memory: &mut Memory,
    ) {
        let Instruction { action, results, operands } = instruction;
        let mut row = [0; MAX_LANES];
        let row = &mut row[..self.lane_count];
        match *action {
            Action::Constant(number) => row.fill(number),
            Action::Variable(offset) => {
                let first = self.frames.as_ptr().addr() + offset;
                for (lane, address) in row.iter_mut().enumerate() {
                    *address = (first + lane * program.frame.len()) as u64;
                }
            }
            Action::Compute { operation, from, to } => {
                operation(row, [0, 1, 2].map(|index| self.row(operands[index])), Bits { from, to });
                if to < u64::BITS {
                    row.iter_mut().for_each(|number| *number &= (1 << to) - 1);
                }
            }
            Action::MoveLane { to, from } => {
                row.copy_from_slice(self.row(operands[0]));
                row[to] = self.row(operands[1])[from];
            }
            Action::Any => row.fill((lanes & !self.equal_to(operands[0], 0) != 0).into()),
            Action::AtomicAdd(size) => {
                for lane in each(lanes) {
                    let [address, number] = [0, 1].map(|index| self.row(operands[index])[lane]);
                    row[lane] = memory.find(&mut self.frames, address, size).add(number);
                }
                self.has_stored = true;
            }
            Action::Move => {
                for (&result, &operand) in results.iter().zip(operands) {
                    row.copy_from_slice(self.row(operand));
                    self.write(result, row, lanes);
                }
                return;
            }
            Action::Load(ref access) => {
                if access.is_volatile {
                    let addresses = each(lanes).map(|lane| self.row(operands[0])[lane]);
                    self.polled = Some(addresses.fold(self.polled.unwrap_or(0), u64::wrapping_add));
                }
                return self.load(instruction, access, lanes, memory);
            }
            Action::Store(ref access) => return self.store(operands, access, lanes, memory),
            Action::CopyMemory => return self.copy(operands, lanes, memory),
            Action::Fence => return fence(Ordering::SeqCst),
            Action::Signal => return self.signals += 1,
            Action::Wait | Action::Branch { .. } | Action::Repeat(_) => return,
        }
        self.write(results[0], row, lanes);
    }

    fn load(
        &mut self,
        instruction: &Instruction,
        access: &Access,
        lanes: Lanes,
        memory: &mut Memory,
    ) {
        let len = access.extent();
        for lane in
            (0..self.lane_count.min(access.lane_limit)).rev().filter(|lane| lanes >> lane & 1 != 0)
        {
            let address = self.row(instruction.operands[0])[lane];
            let bytes = memory.find(&mut self.frames, address, len);
            for (field, result) in access.fields.iter().zip(&instruction.results).rev() {
                self.registers[result * self.lane_count + lane] =
                    bytes.load(field.offset, field.size);
            }
        }
    }

    fn store(&mut self, operands: &[Register], access: &Access, lanes: Lanes, memory: &mut Memory) {
        let len = access.extent();
        for lane in each(lanes).take_while(|&lane| lane < access.lane_limit) {
            let address = self.row(operands[0])[lane];
            let bytes = memory.find(&mut self.frames, address, len);
            for (field, operand) in access.fields.iter().zip(&operands[1..]) {
                bytes.store(
                    field.offset,
                    field.size,
                    self.registers[operand * self.lane_count + lane],
                );
            }
            self.has_stored |= !bytes.is_private;
        }
    }

    fn copy(&mut self, operands: &[Register], lanes: Lanes, memory: &mut Memory) {
        for lane in each(lanes) {
            let [to, from, len] = [0, 1, 2].map(|index| self.row(operands[index])[lane]);
            if len != 0 {
                let [to, from] =
                    [to, from].map(|at| memory.find(&mut self.frames, at, len as usize));
                to.copy_from(from);
                self.has_stored |= !to.is_private;
            }
        }
    }

    fn row(&self, register: Register) -> &[u64] {
        &self.registers[register * self.lane_count..][..self.lane_count]
    }

    fn write(&mut self, register: Register, row: &[u64], lanes: Lanes) {
        let target = &mut self.registers[register * self.lane_count..][..self.lane_count];
        // Usually all lanes run, or all but the last few.
        if lanes & lanes.wrapping_add(1) == 0 {
            let count = lanes.trailing_ones() as usize;
            target[..count].copy_from_slice(&row[..count]);
        } else {
            each(lanes).for_each(|lane| target[lane] = row[lane]);
        }
    }

    /// The lanes in which `register` holds `number`.
    fn equal_to(&self, register: Register, number: u64) -> Lanes {
        self.row(register)
            .iter()
            .rev()
            .fold(0, |lanes, &held| lanes << 1 | Lanes::from(held == number))
    }
}

fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}
