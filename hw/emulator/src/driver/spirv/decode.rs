//! Turning a kernel and the functions that it calls into steps that are known to be runnable.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::module::{Module, Raw, Shape};
use super::opcode::*;
use super::value::{Arithmetic, Value, arithmetic};
use super::{Id, Unsupported};

const ACCESS_VOLATILE: u32 = 0b1;

/// A kernel, ready to run.
pub struct Program {
    pub(super) entry: Id,
    pub(super) functions: HashMap<Id, Function>,
    pub(super) constants: HashMap<Id, Value>,
    pub(super) built_ins: HashMap<Id, u32>,
}

#[derive(Default)]
pub(super) struct Function {
    pub parameters: Vec<Parameter>,
    pub steps: Vec<Step>,
    /// The index of each block's first step.
    pub blocks: HashMap<Id, usize>,
}

pub(super) struct Parameter {
    pub id: Id,
    /// If it points to a copy of its argument, the size of that.
    pub by_value: Option<usize>,
}

pub(super) enum Step {
    /// Gives the result `id`, of `size` bytes, a value.
    Define {
        id: Id,
        size: usize,
        value: Expression,
    },
    /// The start of a block. Each phi is a result, with its source for each previous block.
    Label {
        id: Id,
        phis: Vec<(Id, HashMap<Id, Id>)>,
    },
    Store {
        pointer: Id,
        value: Id,
    },
    CopyMemory {
        to: Id,
        from: Id,
        size: Id,
    },
    Call {
        result: Id,
        function: Id,
        arguments: Vec<Id>,
    },
    Branch {
        condition: Option<Id>,
        then: Id,
        otherwise: Id,
    },
    Return(Option<Id>),
}

pub(super) enum Expression {
    /// The bytes of a value from an offset on, padded with zeros.
    Bytes(Id, usize),
    SignExtend(Id),
    Arithmetic(Arithmetic, Id, Id),
    Select {
        condition: Id,
        then: Id,
        otherwise: Id,
    },
    Load(Id),
    /// A pointer to so many new bytes.
    Variable(usize),
    /// A pointer, plus an offset, plus some indices times their strides.
    Address {
        base: Id,
        offset: usize,
        indices: Vec<(Id, usize)>,
    },
}

impl Program {
    /// The kernel `name`, which `module` has.
    pub fn decode(module: &Module, name: &[u8]) -> Result<Self, Unsupported> {
        let entry = module.entry_points[name];
        let mut decoder = Decoder { module, types: module.variables.clone(), calls: vec![entry] };
        let mut functions = HashMap::new();
        while let Some(id) = decoder.calls.pop() {
            if let Entry::Vacant(slot) = functions.entry(id) {
                slot.insert(decoder.function(id)?);
            }
        }
        let (constants, built_ins) = (module.constants.clone(), module.built_ins.clone());
        Ok(Self { entry, functions, constants, built_ins })
    }

    pub fn argument_count(&self) -> usize {
        self.functions[&self.entry].parameters.len()
    }
}

struct Decoder<'a> {
    module: &'a Module,
    /// The type of each result so far.
    types: HashMap<Id, Id>,
    /// The functions that are called, and may not have been decoded.
    calls: Vec<Id>,
}

impl Decoder<'_> {
    fn function(&mut self, id: Id) -> Result<Function, Unsupported> {
        let body = self.module.functions.get(&id).map_or(&[][..], Vec::as_slice);
        if body.iter().any(|raw| raw.opcode == ASM_CALL_INTEL) {
            return Err("GPU assembly".into());
        }
        let mut function = Function::default();
        for raw in body {
            let unsupported = || format!("a SPIR-V instruction with opcode {}", raw.opcode);
            self.add(raw, &mut function).ok_or_else(unsupported)?;
        }
        if function.steps.is_empty() {
            return Err("a call of a function from another module".into());
        }
        Ok(function)
    }

    fn add(&mut self, raw: &Raw, function: &mut Function) -> Option<()> {
        match (raw.opcode, &raw.operands[..]) {
            // These are hints to a compiler.
            (LINE | NO_LINE | LOOP_MERGE | SELECTION_MERGE, _) => {}
            (LIFETIME_START | LIFETIME_STOP | ASSUME_TRUE_KHR, _) => {}
            (FUNCTION_PARAMETER, &[of, id]) => {
                self.module.value_size(of)?;
                self.types.insert(id, of);
                let mut parameter = Parameter { id, by_value: None };
                if self.module.by_value.contains(&id) {
                    parameter.by_value = Some(self.module.pointee(of)?.1);
                }
                function.parameters.push(parameter);
            }
            (LABEL, &[id]) => {
                function.blocks.insert(id, function.steps.len());
                function.steps.push(Step::Label { id, phis: Vec::new() });
            }
            (PHI, &[of, id, ref pairs @ ..]) => {
                let Step::Label { phis, .. } = function.steps.last_mut()? else { return None };
                let sources = pairs.as_chunks().0.iter().map(|&[value, block]| (block, value));
                phis.push((id, sources.collect()));
                self.types.insert(id, of);
            }
            _ => function.steps.push(self.step(raw)?),
        }
        Some(())
    }

    fn step(&mut self, raw: &Raw) -> Option<Step> {
        Some(match (raw.opcode, &raw.operands[..]) {
            (STORE, &[pointer, value, ..]) => Step::Store { pointer, value },
            (COPY_MEMORY_SIZED, &[to, from, size, ..]) => Step::CopyMemory { to, from, size },
            (BRANCH, &[to]) => Step::Branch { condition: None, then: to, otherwise: to },
            (BRANCH_CONDITIONAL, &[condition, then, otherwise, ..]) => {
                Step::Branch { condition: Some(condition), then, otherwise }
            }
            (RETURN | RETURN_VALUE, value) => Step::Return(value.first().copied()),
            (FUNCTION_CALL, &[of, result, function, ref arguments @ ..]) => {
                self.types.insert(result, of);
                self.calls.push(function);
                Step::Call { result, function, arguments: arguments.into() }
            }
            (opcode, &[of, id, ref operands @ ..]) => {
                let value = self.expression(opcode, of, operands)?;
                self.types.insert(id, of);
                Step::Define { id, size: self.module.value_size(of)?, value }
            }
            _ => return None,
        })
    }

    fn expression(&self, opcode: u32, of: Id, operands: &[u32]) -> Option<Expression> {
        let shape = &self.module.types.get(&of)?.shape;
        let is_scalar = matches!(shape, Shape::Scalar | Shape::Pointer { .. });
        Some(match (opcode, operands) {
            // A volatile load may be waiting for another work item.
            (LOAD, &[_, access, ..]) if access & ACCESS_VOLATILE != 0 => return None,
            (LOAD, &[pointer, ..]) => Expression::Load(pointer),
            (VARIABLE, &[_storage]) => Expression::Variable(self.module.pointee(of)?.1),
            (PTR_ACCESS_CHAIN | IN_BOUNDS_PTR_ACCESS_CHAIN, &[base, element, ref path @ ..]) => {
                self.address(base, element, path)?
            }
            (COMPOSITE_EXTRACT, &[composite, index]) => {
                let (offset, _) = self.member(*self.types.get(&composite)?, index as usize)?;
                Expression::Bytes(composite, offset)
            }
            (BITCAST | PTR_CAST_TO_GENERIC | GENERIC_CAST_TO_PTR, &[value]) => {
                Expression::Bytes(value, 0)
            }
            _ if !is_scalar => return None,
            (U_CONVERT | CONVERT_PTR_TO_U | CONVERT_U_TO_PTR, &[value]) => {
                Expression::Bytes(value, 0)
            }
            (S_CONVERT, &[value]) => Expression::SignExtend(value),
            (SELECT, &[condition, then, otherwise]) => {
                Expression::Select { condition, then, otherwise }
            }
            (_, &[left, right]) => Expression::Arithmetic(arithmetic(opcode)?, left, right),
            _ => return None,
        })
    }

    /// The address of `base[element]`, or of what `path` leads to within that.
    fn address(&self, base: Id, element: Id, path: &[Id]) -> Option<Expression> {
        let (mut reached, size) = self.module.pointee(*self.types.get(&base)?)?;
        let mut offset = 0;
        let mut indices = vec![(element, size)];
        for &index in path {
            if let Shape::Sequence { of } = self.module.types.get(&reached)?.shape {
                indices.push((index, self.module.types.get(&of)?.size));
                reached = of;
            } else {
                let index = self.module.constants.get(&index)?.address();
                let (member_offset, member) = self.member(reached, index)?;
                offset += member_offset;
                reached = member;
            }
        }
        Some(Expression::Address { base, offset, indices })
    }

    /// The offset and the type of a composite's member.
    fn member(&self, composite: Id, index: usize) -> Option<(usize, Id)> {
        match &self.module.types.get(&composite)?.shape {
            Shape::Sequence { of } => Some((index * self.module.types.get(of)?.size, *of)),
            Shape::Struct(members) => members.get(index).copied(),
            Shape::Scalar | Shape::Pointer { .. } => None,
        }
    }
}
