//! A launch that is under way, whose sub-groups take turns.

use std::sync::Arc;

use super::built_in::{Item, Range};
use super::memory::Memory;
use super::program::Program;
use super::sub_group::SubGroup;
use crate::driver::command::Progress;
use crate::driver::device::{Device, HARDWARE_THREADS};

pub struct Run {
    program: Arc<Program>,
    range: Range,
    /// The program's frame, with the arguments in it.
    frame: Vec<u8>,
    memory: Memory,
    next_group: u64,
    /// The work groups that have started and not ended.
    groups: Vec<Vec<SubGroup>>,
    /// Those of work groups that have ended, to be used again.
    spare: Vec<SubGroup>,
}

impl Run {
    pub fn new(
        program: Arc<Program>,
        device: &'static Device,
        range: Range,
        arguments: &[Vec<u8>],
    ) -> Self {
        let mut frame = program.frame.clone();
        for (place, argument) in program.arguments.iter().zip(arguments) {
            let len = place.len().min(argument.len());
            frame[place.start..][..len].copy_from_slice(&argument[..len]);
        }
        let memory = Memory::new(device);
        Self { program, range, frame, memory, next_group: 0, groups: Vec::new(), spare: Vec::new() }
    }

    /// Gives each work group a turn, and starts as many more as the GPU has threads for.
    pub fn advance(&mut self) -> Progress {
        let mut has_moved = false;
        for group in std::mem::take(&mut self.groups) {
            has_moved |= self.take_turn(group);
        }
        let threads = self.range.items_per_group().div_ceil(self.program.lane_count as u64);
        while self.next_group < self.range.group_count()
            && (self.groups.len() as u64 + 1) * threads <= HARDWARE_THREADS
        {
            let group = self.start_group(threads);
            has_moved |= self.take_turn(group);
        }
        match (self.groups.is_empty(), has_moved) {
            (true, _) => Progress::Ended,
            (false, true) => Progress::Moved,
            (false, false) => Progress::Waiting,
        }
    }

    fn start_group(&mut self, threads: u64) -> Vec<SubGroup> {
        let (range, group, lane_count) =
            (self.range, self.next_group, self.program.lane_count as u64);
        self.next_group += 1;
        let start = |thread| {
            let mut sub_group = self.spare.pop().unwrap_or_default();
            let first = Item { range, lane_count, group, index: thread * lane_count };
            sub_group.start(&self.program, &self.frame, first);
            sub_group
        };
        (0..threads).map(start).collect()
    }

    /// Says whether the group got any further. A sub-group that has ended holds up no barrier.
    fn take_turn(&mut self, mut group: Vec<SubGroup>) -> bool {
        let barriers = group.iter().map(|sub_group| sub_group.signals).min().unwrap_or(0);
        let mut has_moved = false;
        for sub_group in &mut group {
            has_moved |= sub_group.take_turn(&self.program, &mut self.memory, barriers);
        }
        self.spare.extend(group.extract_if(.., |sub_group| sub_group.has_ended()));
        if !group.is_empty() {
            self.groups.push(group);
        }
        has_moved
    }
}
