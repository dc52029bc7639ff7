//! Running a kernel's work items, one after another.

use std::array;
use std::collections::HashMap;

use super::decode::{Expression, Program, Step};
use super::value::Value;
use super::{Id, Unsupported};
use crate::driver::allocation::Span;
use crate::driver::device::Device;

const BUILT_IN_GROUP_COUNT: u32 = 24;
const BUILT_IN_GROUP_SIZE: u32 = 25;
const BUILT_IN_GROUP_ID: u32 = 26;
const BUILT_IN_LOCAL_ID: u32 = 27;
const BUILT_IN_GLOBAL_ID: u32 = 28;
const BUILT_IN_GLOBAL_SIZE: u32 = 31;
const BUILT_IN_GLOBAL_OFFSET: u32 = 33;

/// The work items of a launch, in three dimensions.
#[derive(Clone, Copy)]
pub struct Range {
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    pub offset: [u32; 3],
}

impl Range {
    fn size(&self, axis: usize) -> u64 {
        u64::from(self.groups[axis]) * u64::from(self.group_size[axis])
    }

    fn positions(&self) -> impl Iterator<Item = [u64; 3]> {
        let [width, height, depth] = array::from_fn(|axis| self.size(axis));
        let rows = (0..depth).flat_map(move |z| (0..height).map(move |y| (y, z)));
        rows.flat_map(move |(y, z)| (0..width).map(move |x| [x, y, z]))
    }

    /// One coordinate of a built-in variable, for the work item at `position` on that axis.
    fn built_in(&self, which: u32, axis: usize, position: u64) -> Option<u64> {
        let group_size = u64::from(self.group_size[axis]);
        let offset = u64::from(self.offset[axis]);
        Some(match which {
            BUILT_IN_GROUP_COUNT => self.groups[axis].into(),
            BUILT_IN_GROUP_SIZE => group_size,
            BUILT_IN_GROUP_ID => position / group_size,
            BUILT_IN_LOCAL_ID => position % group_size,
            BUILT_IN_GLOBAL_ID => offset + position,
            BUILT_IN_GLOBAL_SIZE => self.size(axis),
            BUILT_IN_GLOBAL_OFFSET => offset,
            _ => return None,
        })
    }
}

impl Program {
    pub fn run(
        &self,
        device: &Device,
        range: Range,
        arguments: &[Vec<u8>],
    ) -> Result<(), Unsupported> {
        let parameters = &self.functions[&self.entry].parameters;
        let values = self.constants.clone();
        let mut item = WorkItem { program: self, device, values, private: Vec::new() };
        for position in range.positions() {
            item.private.clear();
            item.locate(range, position);
            for (parameter, argument) in parameters.iter().zip(arguments) {
                let value = match parameter.by_value {
                    Some(size) => item.allocate(argument, size),
                    None => Value::new(argument, argument.len().min(Value::MAX_BYTES)),
                };
                item.values.insert(parameter.id, value);
            }
            item.run(self.entry)?;
        }
        Ok(())
    }
}

struct WorkItem<'a> {
    program: &'a Program,
    device: &'a Device,
    /// Ids are unique in a module and kernels can't recurse, so all functions share this.
    values: HashMap<Id, Value>,
    /// Its variables. They are ordinary memory of the host, which a device can reach too.
    private: Vec<Vec<u8>>,
}

impl WorkItem<'_> {
    /// Sets the built-in variables. One that isn't known stays without a value.
    fn locate(&mut self, range: Range, position: [u64; 3]) {
        for (&id, &which) in &self.program.built_ins {
            let coordinates = array::from_fn(|axis| range.built_in(which, axis, position[axis]));
            if let [Some(x), Some(y), Some(z)] = coordinates {
                let bytes = [x, y, z].map(u64::to_le_bytes);
                let pointer = self.allocate(bytes.as_flattened(), Value::MAX_BYTES);
                self.values.insert(id, pointer);
            }
        }
    }

    /// Runs a function whose parameters have their values.
    fn run(&mut self, function: Id) -> Result<Value, Unsupported> {
        let function = &self.program.functions[&function];
        let (mut next, mut block) = (0, 0);
        loop {
            next += 1;
            match &function.steps[next - 1] {
                Step::Define { id, size, value } => {
                    let value = self.evaluate(value, *size)?;
                    self.values.insert(*id, value);
                }
                Step::Label { id, phis } => {
                    // All phis read before any is written, since one may be another's source.
                    let read = phis.iter().map(|(id, from)| Ok((*id, self.get(from[&block])?)));
                    let read: Result<Vec<_>, Unsupported> = read.collect();
                    self.values.extend(read?);
                    block = *id;
                }
                Step::Store { pointer, value } => {
                    self.write(self.get(*pointer)?, self.get(*value)?.bytes());
                }
                Step::CopyMemory { to, from, size } => {
                    let bytes = self.read(self.get(*from)?, self.get(*size)?.address());
                    self.write(self.get(*to)?, &bytes);
                }
                Step::Call { result, function, arguments } => {
                    let value = self.call(*function, arguments)?;
                    self.values.insert(*result, value);
                }
                Step::Branch { condition, then, otherwise } => {
                    let holds = condition.map_or(Ok(true), |condition| self.holds(condition))?;
                    next = function.blocks[if holds { then } else { otherwise }];
                }
                Step::Return(Some(value)) => return self.get(*value),
                Step::Return(None) => return Ok(Value::default()),
            }
        }
    }

    fn call(&mut self, function: Id, arguments: &[Id]) -> Result<Value, Unsupported> {
        let parameters = &self.program.functions[&function].parameters;
        for (parameter, &argument) in parameters.iter().zip(arguments) {
            let mut value = self.get(argument)?;
            if let Some(size) = parameter.by_value {
                value = self.allocate(&self.read(value, size), size);
            }
            self.values.insert(parameter.id, value);
        }
        self.run(function)
    }

    fn evaluate(&mut self, expression: &Expression, size: usize) -> Result<Value, Unsupported> {
        Ok(match *expression {
            Expression::Bytes(id, offset) => Value::new(&self.get(id)?.bytes()[offset..], size),
            Expression::SignExtend(id) => Value::number(self.get(id)?.signed() as u64, size),
            Expression::Arithmetic(apply, left, right) => {
                Value::number(apply(&self.get(left)?, &self.get(right)?), size)
            }
            Expression::Select { condition, then, otherwise } => {
                self.get(if self.holds(condition)? { then } else { otherwise })?
            }
            Expression::Load(pointer) => Value::new(&self.read(self.get(pointer)?, size), size),
            Expression::Variable(size) => self.allocate(&[], size),
            Expression::Address { base, offset, ref indices } => {
                let mut address = self.get(base)?.address().wrapping_add(offset);
                for &(index, stride) in indices {
                    let index = self.get(index)?.signed() as usize;
                    address = address.wrapping_add(index.wrapping_mul(stride));
                }
                Value::pointer(address)
            }
        })
    }

    fn get(&self, id: Id) -> Result<Value, Unsupported> {
        let unknown = || format!("a constant or a variable of an unknown kind, %{id}");
        self.values.get(&id).copied().ok_or_else(unknown)
    }

    fn holds(&self, condition: Id) -> Result<bool, Unsupported> {
        Ok(self.get(condition)?.unsigned() != 0)
    }

    /// A pointer to `size` new bytes that start with `content`.
    fn allocate(&mut self, content: &[u8], size: usize) -> Value {
        let mut bytes = content.to_vec();
        bytes.resize(size, 0);
        let pointer = Value::pointer(bytes.as_mut_ptr().expose_provenance());
        self.private.push(bytes);
        pointer
    }

    fn read(&self, pointer: Value, len: usize) -> Vec<u8> {
        let span = Span::resolve(self.device, pointer.address(), len);
        let mut bytes = vec![0; len];
        // SAFETY: the span is of this length. That the kernel's pointer is good is its own duty.
        unsafe { span.pointer().copy_to(bytes.as_mut_ptr(), len) };
        bytes
    }

    fn write(&self, pointer: Value, bytes: &[u8]) {
        let span = Span::resolve(self.device, pointer.address(), bytes.len());
        // SAFETY: as in `read`.
        unsafe { span.pointer().copy_from(bytes.as_ptr(), bytes.len()) };
    }
}
