//! A decoded kernel: one list of instructions on registers.

use std::ops;

use super::arithmetic::Operation;
use super::built_in::BuiltIn;
use super::module::Field;

/// It holds one number for each lane, which is a work item's place in its sub-group. The bits above
/// the number's size are zero.
pub(super) type Register = usize;

/// A kernel, ready to run.
#[derive(Default)]
pub struct Program {
    /// A loop's instructions stand together, and only its last one jumps backwards.
    pub(super) instructions: Vec<Instruction>,
    pub(super) register_count: usize,
    pub(super) lane_count: usize,
    /// A work item's private memory, as it is at the start. It has room for every variable.
    pub(super) frame: Vec<u8>,
    /// Where the frame holds each argument.
    pub(super) arguments: Vec<ops::Range<usize>>,
    /// The built-in variables that are used, each with its offset in the frame.
    pub(super) built_ins: Vec<(usize, BuiltIn)>,
}

pub(super) struct Instruction {
    pub action: Action,
    pub results: Vec<Register>,
    pub operands: Vec<Register>,
}

/// Each is done for all lanes that have reached it, and leaves the other lanes' registers alone.
pub(super) enum Action {
    Constant(u64),
    /// The address of this offset in the lane's frame.
    Variable(usize),
    /// Copies each operand to its result.
    Move,
    /// Applies `operation` to operands of `from` bits, for a result of `to` bits.
    Compute {
        operation: Operation,
        from: u32,
        to: u32,
    },
    /// The first operand, but lane `to` gets lane `from` of the second.
    MoveLane {
        to: usize,
        from: usize,
    },
    /// Whether the operand is true in any lane.
    Any,
    /// The operand is an address.
    Load(Access),
    /// The operands are an address, and a number for each field.
    Store(Access),
    /// The operands are the destination, the source and the length.
    CopyMemory,
    /// Adds the second operand to the number of this size at the first. The result is the old number.
    AtomicAdd(usize),
    Fence,
    /// Arrives at the work group's barrier.
    Signal,
    /// Waits until all of the work group has arrived.
    Wait,
    /// Goes on at the instruction that is listed for the operand's value, or else at `otherwise`.
    Branch {
        cases: Vec<(u64, usize)>,
        otherwise: usize,
    },
    /// Goes back to the first instruction of a loop.
    Repeat(usize),
}

/// What a load or a store moves.
pub(super) struct Access {
    pub fields: Vec<Field>,
    /// A volatile load may be waiting for someone's store.
    pub is_volatile: bool,
    /// Lanes from this one on take no part.
    pub lane_limit: usize,
}

impl Access {
    pub fn of(fields: Vec<Field>) -> Self {
        Self { fields, is_volatile: false, lane_limit: usize::MAX }
    }

    /// How many bytes the fields span.
    pub fn extent(&self) -> usize {
        self.fields.last().map_or(0, |field| field.offset + field.size)
    }
}

impl Action {
    /// The instructions that it may jump to.
    pub fn targets(&mut self) -> Vec<&mut usize> {
        match self {
            Self::Branch { cases, otherwise } => {
                cases.iter_mut().map(|(_, target)| target).chain([otherwise]).collect()
            }
            Self::Repeat(start) => vec![start],
            _ => Vec::new(),
        }
    }
}

impl Program {
    pub fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    /// Lets values that are never needed together share a register, by a linear scan. A launch may
    /// have a thousand sub-groups under way, each with all registers.
    pub(super) fn reuse_registers(&mut self) {
        let lives = self.lives();
        let mut by_start: Vec<_> = (0..lives.len()).filter(|&old| !lives[old].is_empty()).collect();
        by_start.sort_by_key(|&old| lives[old].start);

        let mut renamed = vec![0; lives.len()];
        let mut free_from: Vec<usize> = Vec::new();
        for old in by_start {
            let free = free_from.iter().position(|&from| from <= lives[old].start);
            renamed[old] = free.unwrap_or_else(|| {
                free_from.push(0);
                free_from.len() - 1
            });
            free_from[renamed[old]] = lives[old].end;
        }

        self.register_count = free_from.len();
        for Instruction { results, operands, .. } in &mut self.instructions {
            results.iter_mut().chain(operands).for_each(|register| *register = renamed[*register]);
        }
    }

    /// For each register, the instructions during which it must keep its value.
    fn lives(&self) -> Vec<ops::Range<usize>> {
        let mut lives = vec![0..0; self.register_count];
        for (at, instruction) in self.instructions.iter().enumerate() {
            for &register in instruction.results.iter().chain(&instruction.operands) {
                let life = &mut lives[register];
                *life = if life.end == 0 { at } else { life.start }..at + 1;
            }
            // What a loop takes from outside, it needs again in the next iteration.
            if let Action::Repeat(start) = instruction.action {
                let entering =
                    lives.iter_mut().filter(|life| life.start < start && start < life.end);
                entering.for_each(|life| life.end = at + 1);
            }
        }
        lives
    }
}
