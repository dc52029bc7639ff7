//! A module's declarations: its types, constants, variables, entry points and functions.

use std::collections::{HashMap, HashSet};
use std::{iter, ops};

use super::Id;
use super::opcode::*;

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const MODE_SUB_GROUP_SIZE: u32 = 35;
const DECORATION_PACKED: u32 = 10;
const DECORATION_BUILT_IN: u32 = 11;
const DECORATION_SATURATED: u32 = 28;
const DECORATION_PARAMETER: u32 = 38;
const DECORATION_ROUNDING: u32 = 39;
const DECORATION_LINKAGE: u32 = 41;
const PARAMETER_BY_VALUE: u32 = 2;
const LINKAGE_IMPORT: u32 = 1;
const STORAGE_CONSTANT: u32 = 0;
const STORAGE_WORK_GROUP: u32 = 4;

/// The largest type that a value or a constant may have. Each of its numbers takes a register.
const MAX_VALUE_BYTES: usize = 4096;

/// An instruction as it stands in the binary: its opcode and its operands.
pub(super) type Raw<'a> = (u32, &'a [u32]);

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
        count: usize,
    },
    /// Each member's offset and type.
    Struct(Vec<(usize, Id)>),
}

/// Where one number of a value lies in memory.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub offset: usize,
    pub size: usize,
}

/// What an id outside the functions stands for.
pub(super) enum Global {
    /// The bytes that it has in memory.
    Constant(Vec<u8>),
    /// A pointer to this constant.
    ConstantVariable(Id),
    /// A pointer to the built-in variable with this number.
    BuiltIn(u32),
}

/// A snippet of Intel's GPU assembly, with constraints as in LLVM's inline assembly.
pub(super) struct Assembly {
    pub text: String,
    pub constraints: String,
}

/// A declaration that isn't understood is left out. A kernel that uses it is then refused.
#[derive(Default)]
pub struct Module {
    pub(super) entry_points: HashMap<Vec<u8>, Id>,
    /// The size of sub-group that an entry point asks for.
    pub(super) sub_group_sizes: HashMap<Id, u32>,
    pub(super) types: HashMap<Id, Type>,
    /// Each with its type.
    pub(super) globals: HashMap<Id, (Id, Global)>,
    pub(super) assembly: HashMap<Id, Assembly>,
    /// The names of what other modules define, and of the sets of extended instructions.
    pub(super) imports: HashMap<Id, String>,
    /// The parameters that point to a copy of their argument.
    pub(super) by_value: HashSet<Id>,
    /// The conversions that saturate, or choose how they round.
    pub(super) special_conversions: HashSet<Id>,
    built_ins: HashMap<Id, u32>,
    packed: HashSet<Id>,
    words: Vec<u32>,
    /// Where each function's body lies in `words`.
    functions: HashMap<Id, ops::Range<usize>>,
}

impl Module {
    /// `None` if `binary` isn't SPIR-V.
    pub fn parse(binary: &[u8]) -> Option<Self> {
        let words: Vec<_> = binary.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let code = words.get(HEADER_WORDS..).filter(|_| words[0] == MAGIC)?;
        let mut module = Self::default();
        let (mut function, mut end) = (None, HEADER_WORDS);
        for (opcode, operands) in instructions(code) {
            end += 1 + operands.len();
            match (opcode, function) {
                (FUNCTION, _) => function = Some((*operands.get(1)?, end)),
                (FUNCTION_END, Some((id, start))) => {
                    module.functions.insert(id, start..end - 1);
                    function = None;
                }
                (_, Some(_)) => {}
                (_, None) => _ = module.declare(opcode, operands),
            }
        }
        Some(Self { words, ..module })
    }

    pub fn has_kernel(&self, name: &[u8]) -> bool {
        self.entry_points.contains_key(name)
    }

    /// A function's parameters and blocks.
    pub(super) fn body(&self, function: Id) -> Option<Vec<Raw<'_>>> {
        Some(instructions(&self.words[self.functions.get(&function)?.clone()]).collect())
    }

    fn declare(&mut self, opcode: u32, operands: &[u32]) -> Option<()> {
        match (opcode, operands) {
            (ENTRY_POINT, &[_, function, ref name @ ..]) => {
                self.entry_points.insert(text_of(name).into(), function);
            }
            (EXECUTION_MODE, &[function, MODE_SUB_GROUP_SIZE, size]) => {
                self.sub_group_sizes.insert(function, size);
            }
            (DECORATE, &[id, DECORATION_PACKED]) => _ = self.packed.insert(id),
            (DECORATE, &[id, DECORATION_BUILT_IN, which]) => _ = self.built_ins.insert(id, which),
            (DECORATE, &[id, DECORATION_PARAMETER, PARAMETER_BY_VALUE]) => {
                self.by_value.insert(id);
            }
            (DECORATE, &[id, DECORATION_SATURATED | DECORATION_ROUNDING, ..]) => {
                self.special_conversions.insert(id);
            }
            (DECORATE, &[id, DECORATION_LINKAGE, ref name @ .., LINKAGE_IMPORT])
            | (EXT_INST_IMPORT, &[id, ref name @ ..]) => _ = self.imports.insert(id, text_of(name)),
            (ASM_INTEL, &[_, id, _, _, ref strings @ ..]) => {
                let text = text_of(strings);
                let constraints = text_of(strings.get(text.len() / 4 + 1..)?);
                self.assembly.insert(id, Assembly { text, constraints });
            }
            (VARIABLE, &[of, id, STORAGE_CONSTANT, content]) => {
                self.globals.insert(id, (of, Global::ConstantVariable(content)));
            }
            (VARIABLE, &[of, id, ..]) => {
                self.globals.insert(id, (of, Global::BuiltIn(*self.built_ins.get(&id)?)));
            }
            (CONSTANT_TRUE..=CONSTANT_NULL | UNDEF, &[of, id, ref rest @ ..]) => {
                self.globals.insert(id, (of, Global::Constant(self.evaluate(opcode, of, rest)?)));
            }
            (_, &[id, ref rest @ ..]) => _ = self.types.insert(id, self.lay_out(opcode, id, rest)?),
            _ => {}
        }
        Some(())
    }

    /// The bytes of a constant. One that is undefined has zeros.
    fn evaluate(&self, opcode: u32, of: Id, operands: &[u32]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match opcode {
            CONSTANT_TRUE => bytes.push(1),
            CONSTANT => bytes.extend(bytes_of(operands)),
            CONSTANT_COMPOSITE => {
                for (index, &member) in operands.iter().enumerate() {
                    bytes.resize(self.member(of, index)?.0, 0);
                    bytes.extend(self.constant(member)?);
                }
            }
            CONSTANT_FALSE | CONSTANT_NULL | UNDEF => {}
            _ => return None,
        }
        bytes.resize(self.value_size(of)?, 0);
        Some(bytes)
    }

    pub(super) fn constant(&self, id: Id) -> Option<&[u8]> {
        let (_, Global::Constant(bytes)) = self.globals.get(&id)? else { return None };
        Some(bytes)
    }

    pub(super) fn constant_number(&self, id: Id) -> Option<u64> {
        self.constant(id).map(number_of)
    }

    /// Types are laid out as in OpenCL C.
    fn lay_out(&self, opcode: u32, id: Id, operands: &[u32]) -> Option<Type> {
        let aligned_to_size = |size, shape| Some(Type { size, alignment: size, shape });
        match (opcode, operands) {
            (TYPE_VOID, _) => self.lay_out_struct(&[], false),
            (TYPE_BOOL, _) => aligned_to_size(1, Shape::Scalar),
            (TYPE_INT, &[bits @ (8 | 16 | 32 | 64), _])
            | (TYPE_FLOAT, &[bits @ (16 | 32 | 64)]) => {
                aligned_to_size(bits as usize / 8, Shape::Scalar)
            }
            (TYPE_POINTER, &[STORAGE_WORK_GROUP, _]) => None,
            (TYPE_POINTER, &[_, to]) => aligned_to_size(8, Shape::Pointer { to }),
            (TYPE_VECTOR, &[of, count]) => {
                let count = count as usize;
                let size = self.types.get(&of)?.size * count.next_power_of_two();
                aligned_to_size(size, Shape::Sequence { of, count })
            }
            (TYPE_ARRAY, &[of, count]) => {
                let (element, count) =
                    (self.types.get(&of)?, self.constant_number(count)? as usize);
                let (size, alignment) = (element.size.checked_mul(count)?, element.alignment);
                Some(Type { size, alignment, shape: Shape::Sequence { of, count } })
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

    fn value_size(&self, of: Id) -> Option<usize> {
        Some(self.types.get(&of)?.size).filter(|&size| size <= MAX_VALUE_BYTES)
    }

    /// The numbers that a value of this type consists of.
    pub(super) fn fields(&self, of: Id) -> Option<Vec<Field>> {
        let size = self.value_size(of)?;
        if let Shape::Scalar | Shape::Pointer { .. } = self.types[&of].shape {
            return Some(vec![Field { offset: 0, size }]);
        }
        let mut fields = Vec::new();
        for (offset, member) in (0..).map_while(|index| self.member(of, index)) {
            let inner = self.fields(member)?.into_iter();
            fields.extend(inner.map(|field| Field { offset: offset + field.offset, ..field }));
        }
        Some(fields)
    }

    /// The offset and the type of a composite's member.
    pub(super) fn member(&self, composite: Id, index: usize) -> Option<(usize, Id)> {
        match self.types.get(&composite)?.shape {
            Shape::Sequence { of, count } => {
                (index < count).then(|| (index * self.types[&of].size, of))
            }
            Shape::Struct(ref members) => members.get(index).copied(),
            Shape::Scalar | Shape::Pointer { .. } => None,
        }
    }

    /// The type that a pointer type points to, and its size.
    pub(super) fn pointee(&self, pointer: Id) -> Option<(Id, usize)> {
        let Shape::Pointer { to } = self.types.get(&pointer)?.shape else { return None };
        Some((to, self.types.get(&to)?.size))
    }
}

fn instructions(mut words: &[u32]) -> impl Iterator<Item = Raw<'_>> {
    iter::from_fn(move || {
        let (opcode, len) = (words.first()? & 0xffff, words[0] as usize >> 16);
        let operands = words.get(1..len)?;
        words = &words[len..];
        Some((opcode, operands))
    })
}

fn bytes_of(words: &[u32]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.to_le_bytes())
}

fn text_of(words: &[u32]) -> String {
    let bytes: Vec<_> = bytes_of(words).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}

/// The number whose little-endian bytes these are.
pub(super) fn number_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
