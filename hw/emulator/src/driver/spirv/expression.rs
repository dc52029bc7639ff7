//! Decoding the instructions within a block.

use std::ops;

use super::Id;
use super::arithmetic::{self, Operation, opencl_operation, operation};
use super::decode::{Decoder, Value};
use super::module::{Field, Raw, Shape};
use super::opcode::*;
use super::program::{Access, Action, Register};

const ACCESS_VOLATILE: u32 = 0b1;
const SCOPE_WORK_GROUP: u64 = 2;
const SCOPE_SUB_GROUP: u64 = 3;

impl Decoder<'_> {
    pub fn statement(&mut self, raw: Raw) -> Option<()> {
        match raw {
            // These are hints to a compiler.
            (LINE | NO_LINE | LOOP_MERGE | SELECTION_MERGE, _) => {}
            (LIFETIME_START | LIFETIME_STOP | ASSUME_TRUE_KHR, _) => {}
            (STORE, &[pointer, value, ..]) | (ATOMIC_STORE, &[pointer, _, _, value]) => {
                let (pointer, value) = (self.scalar(pointer)?, self.value(value)?);
                let action = Action::Store(Access::of(self.module.fields(value.of)?));
                self.emit(action, 0, [pointer].into_iter().chain(value.registers));
                if raw.0 == ATOMIC_STORE {
                    self.emit(Action::Fence, 0, []);
                }
            }
            (COPY_MEMORY_SIZED, &[to, from, size, ..]) => {
                let operands = [self.scalar(to)?, self.scalar(from)?, self.scalar(size)?];
                self.emit(Action::CopyMemory, 0, operands);
            }
            (MEMORY_BARRIER, _) => _ = self.emit(Action::Fence, 0, []),
            (CONTROL_BARRIER, &[scope, ..]) => {
                self.emit(Action::Fence, 0, []);
                match self.module.constant_number(scope)? {
                    SCOPE_SUB_GROUP => {}
                    SCOPE_WORK_GROUP => {
                        _ = [Action::Signal, Action::Wait].map(|half| self.emit(half, 0, []))
                    }
                    _ => return self.refuse("a barrier across work groups"),
                }
            }
            (_, &[_, id, ..]) if self.module.special_conversions.contains(&id) => return None,
            (opcode, &[of, id, ref operands @ ..]) => {
                let registers = self.expression(opcode, of, operands)?;
                self.define(id, Value { of, registers });
            }
            _ => return None,
        }
        Some(())
    }

    fn expression(&mut self, opcode: u32, of: Id, operands: &[u32]) -> Option<Vec<Register>> {
        let module = self.module;
        Some(match (opcode, operands) {
            (UNDEF, []) => vec![self.constant(0); module.fields(of)?.len()],
            (VARIABLE, &[_storage]) => self.variable(module.pointee(of)?.1, None),
            (VARIABLE, &[_storage, content]) => {
                let content = self.constant_in_memory(content)?;
                self.variable(module.pointee(of)?.1, Some(content))
            }
            (LOAD | ATOMIC_LOAD, &[pointer, ref access @ ..]) => {
                let is_volatile = access.first().is_some_and(|bits| bits & ACCESS_VOLATILE != 0);
                let pointer = self.scalar(pointer)?;
                self.load(pointer, of, is_volatile || opcode == ATOMIC_LOAD)?
            }
            (ATOMIC_I_ADD, &[pointer, _, _, value]) => {
                let size =
                    Some(module.types.get(&of)?.size).filter(|size| [4, 8].contains(size))?;
                let operands = [self.scalar(pointer)?, self.scalar(value)?];
                self.emit(Action::AtomicAdd(size), 1, operands)
            }
            (PTR_ACCESS_CHAIN | IN_BOUNDS_PTR_ACCESS_CHAIN, &[base, element, ref path @ ..]) => {
                vec![self.address(base, element, path)?]
            }
            (FUNCTION_CALL, &[function, ref arguments @ ..]) => match module.imports.get(&function)
            {
                Some(name) => self.call_import(name, arguments)?,
                None => self.call(function, of, arguments)?,
            },
            (ASM_CALL_INTEL, &[snippet, ref arguments @ ..]) => {
                self.assembly(module.assembly.get(&snippet)?, of, arguments)?
            }
            (GROUP_ANY, &[scope, holds]) if module.constant_number(scope)? == SCOPE_SUB_GROUP => {
                let holds = self.scalar(holds)?;
                self.emit(Action::Any, 1, [holds])
            }

            // A pointer is the same number in every address space.
            (PTR_CAST_TO_GENERIC | GENERIC_CAST_TO_PTR | CONVERT_U_TO_PTR, &[value]) => {
                self.value(value)?.registers
            }
            (CONVERT_PTR_TO_U, _) => self.compute(operation(U_CONVERT)?, of, operands)?,
            (BITCAST, &[value]) => self.regroup(value, of)?,
            (COMPOSITE_CONSTRUCT, members) => self.concatenate(members)?,
            (COMPOSITE_EXTRACT, &[composite, ref path @ ..]) => {
                let composite = self.value(composite)?;
                composite.registers.get(self.part(composite.of, path)?)?.into()
            }
            (COMPOSITE_INSERT, &[member, composite, ref path @ ..]) => {
                let mut registers = self.value(composite)?.registers;
                registers.splice(self.part(of, path)?, self.value(member)?.registers);
                registers
            }
            (VECTOR_SHUFFLE, &[first, second, ref choices @ ..]) => {
                let (both, undefined) = (self.concatenate(&[first, second])?, self.constant(0));
                choices
                    .iter()
                    .map(|&choice| *both.get(choice as usize).unwrap_or(&undefined))
                    .collect()
            }
            (EXT_INST, &[set, number, ref operands @ ..]) => {
                let set = module.imports.get(&set)?;
                let known = opencl_operation(number).filter(|_| set == "OpenCL.std");
                let known =
                    known.or_else(|| self.refuse(format!("instruction {number} of {set}")))?;
                self.compute(known, of, operands)?
            }
            _ => self.compute(operation(opcode)?, of, operands)?,
        })
    }

    pub fn load(&mut self, pointer: Register, of: Id, is_volatile: bool) -> Option<Vec<Register>> {
        let fields = self.module.fields(of)?;
        let count = fields.len();
        Some(self.emit(
            Action::Load(Access { is_volatile, ..Access::of(fields) }),
            count,
            [pointer],
        ))
    }

    /// Applies `operation` to each component. A scalar among vectors goes with every component.
    fn compute(&mut self, operation: Operation, of: Id, operands: &[Id]) -> Option<Vec<Register>> {
        let values: Vec<_> = operands.iter().map(|&id| self.value(id)).collect::<Option<_>>()?;
        let from = self.bits(values.last()?.of)?;
        let fields = self.module.fields(of)?.into_iter().enumerate();
        let components = fields.map(|(index, field)| {
            let component =
                |value: &Value| value.registers.get(index).or(value.registers.first()).copied();
            let operands: Vec<_> = values.iter().map(component).collect::<Option<_>>()?;
            Some(self.apply(operation, from, 8 * field.size as u32, &operands))
        });
        components.collect()
    }

    fn apply(
        &mut self,
        operation: Operation,
        from: u32,
        to: u32,
        operands: &[Register],
    ) -> Register {
        let three = operands.iter().copied().cycle().take(3);
        self.emit(Action::Compute { operation, from, to }, 1, three)[0]
    }

    /// The size of a scalar type, or of each component of a vector type.
    fn bits(&self, of: Id) -> Option<u32> {
        Some(8 * self.module.fields(of)?.first()?.size as u32)
    }

    /// The bits of `value`, cut into the components of another type.
    fn regroup(&mut self, value: Id, of: Id) -> Option<Vec<Register>> {
        let value = self.value(value)?;
        let (from, to) = (self.bits(value.of)?, self.bits(of)?);
        let mut results = Vec::new();
        if from > to {
            for wide in value.registers {
                for shift in (0..from).step_by(to as usize) {
                    let shift = self.constant(shift.into());
                    results.push(self.apply(
                        operation(SHIFT_RIGHT_LOGICAL)?,
                        from,
                        to,
                        &[wide, shift],
                    ));
                }
            }
        } else {
            for parts in value.registers.chunks((to / from) as usize) {
                let mut wide = parts[0];
                for (&narrow, index) in parts.iter().zip(0..).skip(1) {
                    let shift = self.constant(index * u64::from(from));
                    wide = self.apply(arithmetic::JOIN, from, to, &[wide, narrow, shift]);
                }
                results.push(wide);
            }
        }
        Some(results)
    }

    fn concatenate(&mut self, values: &[Id]) -> Option<Vec<Register>> {
        let values: Option<Vec<_>> =
            values.iter().map(|&id| Some(self.value(id)?.registers)).collect();
        Some(values?.concat())
    }

    /// Which registers of a composite hold the member that `path` leads to.
    fn part(&self, composite: Id, path: &[u32]) -> Option<ops::Range<usize>> {
        let (mut start, mut reached) = (0, composite);
        for &index in path {
            let (offset, member) = self.module.member(reached, index as usize)?;
            (start, reached) = (start + offset, member);
        }
        let first = self.module.fields(composite)?.partition_point(|field| field.offset < start);
        Some(first..first + self.module.fields(reached)?.len())
    }

    /// The address of `base[element]`, or of what `path` leads to within that.
    fn address(&mut self, base: Id, element: Id, path: &[Id]) -> Option<Register> {
        let (module, base) = (self.module, self.value(base)?);
        let (mut reached, size) = module.pointee(base.of)?;
        let (mut offset, mut indices) = (0u64, vec![(element, size)]);
        for &index in path {
            if let Shape::Sequence { of, .. } = module.types.get(&reached)?.shape {
                indices.push((index, module.types.get(&of)?.size));
                reached = of;
            } else {
                let member = module.member(reached, module.constant_number(index)? as usize)?;
                (offset, reached) = (offset + member.0 as u64, member.1);
            }
        }

        let mut address = *base.registers.first()?;
        for (id, stride) in
            indices.into_iter().filter(|&(id, _)| module.constant_number(id) != Some(0))
        {
            let index = self.value(id)?;
            let operands = [address, self.constant(stride as u64), *index.registers.first()?];
            address = self.apply(arithmetic::INDEX, self.bits(index.of)?, 64, &operands);
        }
        if offset != 0 {
            let offset = self.constant(offset);
            address = self.apply(operation(I_ADD)?, 64, 64, &[address, offset]);
        }
        Some(address)
    }

    /// The functions of SYCL's device library that a GPU has instructions for. They take a pointer.
    fn call_import(&mut self, name: &str, arguments: &[Id]) -> Option<Vec<Register>> {
        let (operation, from, to) = match name {
            "__devicelib_ConvertFToBF16INTEL" => (arithmetic::TO_BFLOAT16, 32, 16),
            "__devicelib_ConvertBF16ToFINTEL" => (arithmetic::FROM_BFLOAT16, 16, 32),
            _ => return self.refuse(format!("a call of {name}, from another module")),
        };
        let (pointer, fields) =
            (self.scalar(*arguments.first()?)?, vec![Field { offset: 0, size: from as usize / 8 }]);
        let number = self.emit(Action::Load(Access::of(fields)), 1, [pointer]);
        Some(vec![self.apply(operation, from, to, &number)])
    }
}
