//! A module's declarations: its types, constants, entry points and functions.

use std::collections::{HashMap, HashSet};

use super::Id;
use super::opcode::*;
use super::value::Value;

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const DECORATION_PACKED: u32 = 10;
const DECORATION_BUILT_IN: u32 = 11;
const DECORATION_PARAMETER: u32 = 38;
const PARAMETER_BY_VALUE: u32 = 2;
const STORAGE_WORKGROUP: u32 = 4;

/// An instruction as it stands in the binary.
pub(super) struct Raw {
    pub opcode: u32,
    pub operands: Vec<u32>,
}

pub(super) struct Type {
    pub size: usize,
    alignment: usize,
    pub shape: Shape,
}

pub(super) enum Shape {
    Scalar,
    Pointer {
        to: Id,
    },
    /// A vector or an array.
    Sequence {
        of: Id,
    },
    /// Each member's offset and type.
    Struct(Vec<(usize, Id)>),
}

/// A declaration that isn't understood is left out. A kernel that uses it is then refused.
#[derive(Default)]
pub struct Module {
    pub(super) entry_points: HashMap<Vec<u8>, Id>,
    pub(super) types: HashMap<Id, Type>,
    pub(super) constants: HashMap<Id, Value>,
    /// The variables that tell a work item where it is, each with the number of its built-in.
    pub(super) built_ins: HashMap<Id, u32>,
    /// The types of the variables outside functions.
    pub(super) variables: HashMap<Id, Id>,
    /// The parameters that point to a copy of their argument.
    pub(super) by_value: HashSet<Id>,
    pub(super) functions: HashMap<Id, Vec<Raw>>,
    packed: HashSet<Id>,
}

impl Module {
    /// `None` if `binary` isn't SPIR-V.
    pub fn parse(binary: &[u8]) -> Option<Self> {
        let words: Vec<_> = binary.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let mut rest = words.get(HEADER_WORDS..).filter(|_| words[0] == MAGIC)?;
        let mut module = Self::default();
        let mut function = None;
        while let Some(&first) = rest.first() {
            let (opcode, len) = (first & 0xffff, first as usize >> 16);
            let operands = rest.get(1..len)?;
            rest = &rest[len..];
            match (opcode, function) {
                (FUNCTION, _) => function = Some(*operands.get(1)?),
                (FUNCTION_END, _) => function = None,
                (_, Some(id)) => {
                    let instruction = Raw { opcode, operands: operands.into() };
                    module.functions.entry(id).or_default().push(instruction);
                }
                (_, None) => _ = module.declare(opcode, operands),
            }
        }
        Some(module)
    }

    pub fn has_kernel(&self, name: &[u8]) -> bool {
        self.entry_points.contains_key(name)
    }

    fn declare(&mut self, opcode: u32, operands: &[u32]) -> Option<()> {
        match (opcode, operands) {
            (ENTRY_POINT, &[_, function, ref name @ ..]) => {
                let name = bytes_of(name).take_while(|&byte| byte != 0).collect();
                self.entry_points.insert(name, function);
            }
            (DECORATE, &[id, DECORATION_PACKED]) => _ = self.packed.insert(id),
            (DECORATE, &[id, DECORATION_BUILT_IN, which]) => _ = self.built_ins.insert(id, which),
            (DECORATE, &[id, DECORATION_PARAMETER, PARAMETER_BY_VALUE]) => {
                self.by_value.insert(id);
            }
            (VARIABLE, &[of, id, ..]) => _ = self.variables.insert(id, of),
            (CONSTANT_TRUE, &[_, id]) => _ = self.constants.insert(id, Value::number(1, 1)),
            (CONSTANT | CONSTANT_FALSE | CONSTANT_NULL | UNDEF, &[of, id, ref words @ ..]) => {
                let bytes: Vec<_> = bytes_of(words).collect();
                self.constants.insert(id, Value::new(&bytes, self.value_size(of)?));
            }
            (_, &[id, ref rest @ ..]) => _ = self.types.insert(id, self.lay_out(opcode, id, rest)?),
            _ => {}
        }
        Some(())
    }

    /// Types are laid out as in OpenCL C.
    fn lay_out(&self, opcode: u32, id: Id, operands: &[u32]) -> Option<Type> {
        let aligned_to_size = |size, shape| Some(Type { size, alignment: size, shape });
        match (opcode, operands) {
            (TYPE_BOOL, _) => aligned_to_size(1, Shape::Scalar),
            (TYPE_INT | TYPE_FLOAT, &[bits @ (8 | 16 | 32 | 64), ..]) => {
                aligned_to_size(bits as usize / 8, Shape::Scalar)
            }
            // Work items share that memory in order to cooperate.
            (TYPE_POINTER, &[STORAGE_WORKGROUP, _]) => None,
            (TYPE_POINTER, &[_, to]) => aligned_to_size(8, Shape::Pointer { to }),
            (TYPE_VECTOR, &[of, count]) => {
                let size = self.types.get(&of)?.size * (count as usize).next_power_of_two();
                aligned_to_size(size, Shape::Sequence { of })
            }
            (TYPE_ARRAY, &[of, count]) => {
                let element = self.types.get(&of)?;
                let size = element.size.checked_mul(self.constants.get(&count)?.address())?;
                Some(Type { size, alignment: element.alignment, shape: Shape::Sequence { of } })
            }
            (TYPE_STRUCT, members) => self.lay_out_struct(members, self.packed.contains(&id)),
            _ => None,
        }
    }

    fn lay_out_struct(&self, members: &[Id], is_packed: bool) -> Option<Type> {
        let (mut end, mut alignment) = (0usize, 1);
        let mut offsets = Vec::new();
        for &id in members {
            let member = self.types.get(&id)?;
            let member_alignment = if is_packed { 1 } else { member.alignment };
            let offset = end.next_multiple_of(member_alignment);
            offsets.push((offset, id));
            end = offset + member.size;
            alignment = alignment.max(member_alignment);
        }
        let size = end.next_multiple_of(alignment);
        Some(Type { size, alignment, shape: Shape::Struct(offsets) })
    }

    /// The size of a type, if a [`Value`] can hold it.
    pub(super) fn value_size(&self, of: Id) -> Option<usize> {
        Some(self.types.get(&of)?.size).filter(|&size| size <= Value::MAX_BYTES)
    }

    /// The type that a pointer type points to, and its size.
    pub(super) fn pointee(&self, pointer: Id) -> Option<(Id, usize)> {
        let Shape::Pointer { to } = self.types.get(&pointer)?.shape else { return None };
        Some((to, self.types.get(&to)?.size))
    }
}

fn bytes_of(words: &[u32]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.to_le_bytes())
}
