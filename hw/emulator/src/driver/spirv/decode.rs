//! Turning a kernel into a [`Program`]: its calls, blocks and branches.
//!
//! A kernel can't recurse, so every call is replaced by the function's body. A method that gives
//! `None` has met something that isn't implemented.

use std::collections::HashMap;
use std::mem;

use super::blocks::{self, Branch, Graph, Place};
use super::built_in::built_in;
use super::module::{Global, Module, Raw, number_of};
use super::opcode::*;
use super::program::{Action, Instruction, Program, Register};
use super::{Id, Unsupported};

/// For a kernel that asks for none.
const USUAL_SUB_GROUP_SIZE: u32 = 16;
const FRAME_ALIGNMENT: usize = 16;

/// A vector or a structure takes a register for each of its numbers.
#[derive(Clone)]
pub(super) struct Value {
    pub of: Id,
    pub registers: Vec<Register>,
}

pub(super) struct Decoder<'a> {
    pub module: &'a Module,
    pub program: Program,
    /// The instructions that run first, and give constants and globals their values.
    prologue: Vec<Instruction>,
    constants: HashMap<u64, Register>,
    globals: HashMap<Id, Value>,
    /// The results of the function that is being decoded.
    locals: HashMap<Id, Value>,
    /// The instruction that each label stands before. Jumps name labels until all are known.
    labels: Vec<usize>,
    /// The functions whose calls are being decoded.
    callers: Vec<Id>,
    refusal: Option<Unsupported>,
}

/// One call of a function.
struct Call<'a> {
    blocks: HashMap<Id, &'a [Raw<'a>]>,
    /// How each block ends, unless it returns.
    branches: HashMap<Id, Branch>,
    labels: HashMap<Place, usize>,
    /// Where a block's predecessors leave the value of each of its phis.
    incoming: HashMap<Id, Value>,
    result: Vec<Register>,
    end: usize,
}

impl Program {
    /// The kernel `name`, which `module` has.
    pub fn decode(module: &Module, name: &[u8]) -> Result<Self, Unsupported> {
        let entry = module.entry_points[name];
        let lane_count = match *module.sub_group_sizes.get(&entry).unwrap_or(&USUAL_SUB_GROUP_SIZE)
        {
            size @ (16 | 32) => size as usize,
            size => return Err(format!("sub-groups of {size}")),
        };
        let mut decoder = Decoder {
            module,
            program: Self { lane_count, ..Self::default() },
            prologue: Vec::new(),
            constants: HashMap::new(),
            globals: HashMap::new(),
            locals: HashMap::new(),
            labels: Vec::new(),
            callers: Vec::new(),
            refusal: None,
        };
        match decoder.kernel(entry) {
            Some(()) => Ok(decoder.finish()),
            None => Err(decoder.refusal.unwrap_or_else(|| "a parameter of an unknown type".into())),
        }
    }
}

impl Decoder<'_> {
    /// Gives up. The first reason is the most exact, so it is the one that is kept.
    pub fn refuse<T>(&mut self, why: impl Into<Unsupported>) -> Option<T> {
        self.refusal.get_or_insert(why.into());
        None
    }

    fn kernel(&mut self, entry: Id) -> Option<()> {
        let mut arguments = Vec::new();
        for (of, id) in parameters(&self.module.body(entry)?) {
            let is_copy = self.module.by_value.contains(&id);
            let size =
                if is_copy { self.module.pointee(of)?.1 } else { self.module.types.get(&of)?.size };
            let offset = self.reserve(&vec![0; size]);
            self.program.arguments.push(offset..offset + size);
            let place = self.emit(Action::Variable(offset), 1, []);
            let registers = if is_copy { place } else { self.load(place[0], of, false)? };
            arguments.push(Value { of, registers });
        }
        self.inline(entry, arguments, Vec::new())
    }

    fn finish(self) -> Program {
        let Self { mut program, mut prologue, labels, .. } = self;
        for instruction in &mut program.instructions {
            for target in instruction.action.targets() {
                *target = prologue.len() + labels[*target];
            }
        }
        prologue.append(&mut program.instructions);
        program.instructions = prologue;
        program.frame.resize(program.frame.len().next_multiple_of(FRAME_ALIGNMENT), 0);
        program.reuse_registers();
        program
    }

    /// Decodes a call of a function of this module, and gives its result.
    pub fn call(&mut self, function: Id, of: Id, arguments: &[Id]) -> Option<Vec<Register>> {
        let mut values = Vec::new();
        for ((_, parameter), &id) in parameters(&self.module.body(function)?).zip(arguments) {
            let mut value = self.value(id)?;
            if self.module.by_value.contains(&parameter) {
                let size = self.module.pointee(value.of)?.1;
                value.registers = self.variable(size, Some(*value.registers.first()?));
            }
            values.push(value);
        }
        let result = self.new_value(of)?.registers;
        self.inline(function, values, result.clone())?;
        Some(result)
    }

    fn inline(&mut self, function: Id, arguments: Vec<Value>, result: Vec<Register>) -> Option<()> {
        if self.callers.contains(&function) {
            return self.refuse("recursion");
        }
        let body = self.module.body(function)?;
        let locals = parameters(&body).map(|(_, id)| id).zip(arguments).collect();
        let callers_locals = mem::replace(&mut self.locals, locals);
        self.callers.push(function);
        self.blocks(&body[body.iter().position(|&(opcode, _)| opcode == LABEL)?..], result)?;
        self.callers.pop();
        self.locals = callers_locals;
        Some(())
    }

    fn blocks(&mut self, body: &[Raw], result: Vec<Register>) -> Option<()> {
        let (mut blocks, mut branches, mut graph) = (HashMap::new(), HashMap::new(), Graph::new());
        for block in body.chunk_by(|_, &(opcode, _)| opcode != LABEL) {
            let id = *block[0].1.first()?;
            let branch = Branch::of(*block.last()?, |id| self.size_of(id, body));
            graph.insert(id, branch.iter().flat_map(Branch::targets).collect());
            branches.extend(branch.map(|branch| (id, branch)));
            blocks.insert(id, &block[1..]);
        }
        let Some(order) = blocks::order(&graph, body[0].1[0]) else {
            return self.refuse("a loop with two ways in");
        };

        let labels = order.iter().map(|&place| (place, self.new_label())).collect();
        let phis = blocks.values().flat_map(|block| phis(block));
        let incoming =
            phis.map(|(of, id, _)| Some((id, self.new_value(of)?))).collect::<Option<_>>()?;
        let call = Call { blocks, branches, labels, incoming, result, end: self.new_label() };
        for place in order {
            self.labels[call.labels[&place]] = self.program.instructions.len();
            match place {
                Place::Block(id) => self.block(&call, id)?,
                Place::LoopEnd(id) => {
                    _ = self.emit(Action::Repeat(call.labels[&Place::Block(id)]), 0, [])
                }
            }
        }
        self.labels[call.end] = self.program.instructions.len();
        Some(())
    }

    fn block(&mut self, call: &Call, id: Id) -> Option<()> {
        for &raw in call.blocks[&id] {
            let decoded = match raw {
                (BRANCH | BRANCH_CONDITIONAL | SWITCH, _) => self.jump(call, id),
                (PHI, &[of, id, ..]) => {
                    let incoming = &call.incoming[&id].registers;
                    let registers = self.emit(Action::Move, incoming.len(), incoming.clone());
                    self.define(id, Value { of, registers });
                    Some(())
                }
                (RETURN | RETURN_VALUE | UNREACHABLE, value) => {
                    value.iter().try_for_each(|&value| self.assign(&call.result, value))?;
                    self.emit(Action::Branch { cases: Vec::new(), otherwise: call.end }, 0, []);
                    Some(())
                }
                _ => self.statement(raw),
            };
            decoded
                .or_else(|| self.refuse(format!("a SPIR-V instruction with opcode {}", raw.0)))?;
        }
        Some(())
    }

    /// The size of a value that `body` may define, and that hasn't been decoded yet.
    fn size_of(&self, id: Id, body: &[Raw]) -> Option<usize> {
        let known = self.locals.get(&id).map(|value| value.of);
        let known = known.or_else(|| self.module.globals.get(&id).map(|&(of, _)| of));
        let types = body.iter().filter_map(|(_, operands)| match **operands {
            [of, result, ..] if result == id => Some(of),
            _ => None,
        });
        known.into_iter().chain(types).find_map(|of| Some(self.module.types.get(&of)?.size))
    }

    /// Ends the block `from`.
    fn jump(&mut self, call: &Call, from: Id) -> Option<()> {
        let branch = call.branches.get(&from)?;
        let mut targets: Vec<_> = branch.targets().collect();
        targets.sort_unstable();
        targets.dedup();
        for (_, phi, sources) in targets.iter().flat_map(|target| phis(call.blocks[target])) {
            let &[value, _] = sources.as_chunks().0.iter().find(|&&[_, block]| block == from)?;
            self.assign(&call.incoming[&phi].registers, value)?;
        }

        // Labels are numbered in the order of their places.
        let label = |to| match call.labels[&Place::Block(to)] {
            label if label > call.labels[&Place::Block(from)] => label,
            _ => call.labels[&Place::LoopEnd(to)],
        };
        let cases = branch.cases.iter().map(|&(number, to)| (number, label(to))).collect();
        let selector = branch.selector.map_or(Some(None), |id| self.scalar(id).map(Some))?;
        self.emit(Action::Branch { cases, otherwise: label(branch.otherwise) }, 0, selector);
        Some(())
    }

    fn assign(&mut self, results: &[Register], value: Id) -> Option<()> {
        let operands = self.value(value)?.registers;
        self.program.instructions.push(Instruction {
            action: Action::Move,
            results: results.into(),
            operands,
        });
        Some(())
    }

    /// Adds an instruction, and gives its results.
    pub fn emit(
        &mut self,
        action: Action,
        result_count: usize,
        operands: impl IntoIterator<Item = Register>,
    ) -> Vec<Register> {
        let (results, operands) = (self.new_registers(result_count), Vec::from_iter(operands));
        self.program.instructions.push(Instruction { action, results: results.clone(), operands });
        results
    }

    fn emit_first(&mut self, action: Action) -> Register {
        let results = self.new_registers(1);
        self.prologue.push(Instruction { action, results: results.clone(), operands: Vec::new() });
        results[0]
    }

    fn new_registers(&mut self, count: usize) -> Vec<Register> {
        self.program.register_count += count;
        (self.program.register_count - count..self.program.register_count).collect()
    }

    fn new_value(&mut self, of: Id) -> Option<Value> {
        Some(Value { of, registers: self.new_registers(self.module.fields(of)?.len()) })
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    /// Adds `content` to the frame, and gives its offset.
    fn reserve(&mut self, content: &[u8]) -> usize {
        let frame = &mut self.program.frame;
        frame.resize(frame.len().next_multiple_of(FRAME_ALIGNMENT), 0);
        frame.extend(content);
        frame.len() - content.len()
    }

    /// A pointer to `size` new bytes, which start as a copy of those at `source`.
    pub fn variable(&mut self, size: usize, source: Option<Register>) -> Vec<Register> {
        let offset = self.reserve(&vec![0; size]);
        let pointer = self.emit(Action::Variable(offset), 1, []);
        if let Some(source) = source {
            let size = self.constant(size as u64);
            self.emit(Action::CopyMemory, 0, [pointer[0], source, size]);
        }
        pointer
    }

    /// A pointer to the bytes of a constant.
    pub fn constant_in_memory(&mut self, id: Id) -> Option<Register> {
        let offset = self.reserve(self.module.constant(id)?);
        Some(self.emit_first(Action::Variable(offset)))
    }

    pub fn constant(&mut self, number: u64) -> Register {
        if !self.constants.contains_key(&number) {
            let register = self.emit_first(Action::Constant(number));
            self.constants.insert(number, register);
        }
        self.constants[&number]
    }

    pub fn define(&mut self, id: Id, value: Value) {
        self.locals.insert(id, value);
    }

    pub fn value(&mut self, id: Id) -> Option<Value> {
        if let Some(value) = self.locals.get(&id).or_else(|| self.globals.get(&id)) {
            return Some(value.clone());
        }
        let unknown = || format!("a constant or a variable of an unknown kind, %{id}");
        let value = self.global(id).or_else(|| self.refuse(unknown()))?;
        self.globals.insert(id, value.clone());
        Some(value)
    }

    pub fn scalar(&mut self, id: Id) -> Option<Register> {
        self.value(id)?.registers.first().copied()
    }

    fn global(&mut self, id: Id) -> Option<Value> {
        let &(of, ref global) = self.module.globals.get(&id)?;
        let registers = match *global {
            Global::Constant(ref bytes) => {
                let fields = self.module.fields(of)?.into_iter();
                fields
                    .map(|field| self.constant(number_of(&bytes[field.offset..][..field.size])))
                    .collect()
            }
            Global::ConstantVariable(content) => vec![self.constant_in_memory(content)?],
            Global::BuiltIn(number) => {
                let known = built_in(number)
                    .or_else(|| self.refuse(format!("the built-in variable {number}")))?;
                let offset = self.reserve(&[0; size_of::<[u64; 4]>()]);
                self.program.built_ins.push((offset, known));
                vec![self.emit_first(Action::Variable(offset))]
            }
        };
        Some(Value { of, registers })
    }
}

/// The type and the id of each.
fn parameters(body: &[Raw]) -> impl Iterator<Item = (Id, Id)> {
    body.iter().filter_map(|raw| match *raw {
        (FUNCTION_PARAMETER, &[of, id]) => Some((of, id)),
        _ => None,
    })
}

/// The type and the id of each, and its pairs of a value and the block that it comes from.
fn phis<'a>(block: &'a [Raw]) -> impl Iterator<Item = (Id, Id, &'a [u32])> {
    block.iter().filter_map(|raw| match *raw {
        (PHI, &[of, id, ref sources @ ..]) => Some((of, id, sources)),
        _ => None,
    })
}
