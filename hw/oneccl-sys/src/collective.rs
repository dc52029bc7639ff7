//! Collective calls and their operands.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;

use crate::{Datatype, Memory};

/// A part of a buffer.
#[derive(Clone)]
pub struct Operand<'a> {
    pub(crate) memory: &'a Memory,
    pub(crate) bytes: Range<usize>,
}

/// The values of `ccl::reduction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[repr(C)]
pub enum Reduction {
    Sum = 0,
    Product = 1,
    Min = 2,
    Max = 3,
    Avg = 4,
}

/// One rank's part in a collective. `data` is both read and written, as is an `input` that is also
/// the `output`. A `root` is the communicator's number for that rank.
#[allow(missing_docs)]
pub enum Collective<'a> {
    AllToAll {
        input: Operand<'a>,
        output: Operand<'a>,
    },
    /// With a count of elements for each rank. The C API doesn't have it.
    AllToAllV {
        input: Operand<'a>,
        output: Operand<'a>,
        sending: Vec<usize>,
        receiving: Vec<usize>,
    },
    AllGather {
        input: Operand<'a>,
        output: Operand<'a>,
    },
    Broadcast {
        data: Operand<'a>,
        root: u32,
    },
    AllReduce {
        input: Operand<'a>,
        output: Operand<'a>,
        reduction: Reduction,
    },
    ReduceScatter {
        input: Operand<'a>,
        output: Operand<'a>,
        reduction: Reduction,
    },
    Reduce {
        input: Operand<'a>,
        output: Operand<'a>,
        reduction: Reduction,
        root: u32,
    },
}

/// The `Call` of shim.cpp.
#[repr(C)]
pub(crate) struct Call {
    pub kind: Kind,
    pub input: *mut u8,
    pub output: *mut u8,
    /// The elements that one rank sends to one other, or that it reduces.
    pub count: usize,
    pub datatype: Datatype,
    pub reduction: Reduction,
    pub root: c_int,
    sending: *const usize,
    receiving: *const usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) enum Kind {
    AllToAll,
    AllToAllV,
    AllGather,
    Broadcast,
    AllReduce,
    ReduceScatter,
    Reduce,
}

impl<'a> Operand<'a> {
    /// These bytes of `memory`.
    pub fn new(memory: &'a Memory, bytes: Range<usize>) -> Self {
        Self { memory, bytes }
    }
}

impl<'a> Collective<'a> {
    /// Its input and its output, which may be the same.
    pub(crate) fn operands(&self) -> [&Operand<'a>; 2] {
        match self {
            Self::AllToAll { input, output }
            | Self::AllToAllV { input, output, .. }
            | Self::AllGather { input, output }
            | Self::AllReduce { input, output, .. }
            | Self::ReduceScatter { input, output, .. }
            | Self::Reduce { input, output, .. } => [input, output],
            Self::Broadcast { data, .. } => [data, data],
        }
    }

    /// Checks that oneCCL would stay within the operands. The result points into `self`.
    pub(crate) fn call(&self, datatype: Datatype, ranks: usize) -> Call {
        let [input, output] = self.operands().map(|it| it.memory.address(&it.bytes));
        let [inputs, outputs] = self.operands().map(|it| it.bytes.len() / datatype.size());
        let plain = |kind, count| Call {
            kind,
            input,
            output,
            count,
            datatype,
            reduction: Reduction::Sum,
            root: 0,
            sending: ptr::null(),
            receiving: ptr::null(),
        };
        match *self {
            Self::AllToAll { .. } => {
                assert!(inputs == outputs && inputs % ranks == 0);
                plain(Kind::AllToAll, inputs / ranks)
            }
            Self::AllToAllV { ref sending, ref receiving, .. } => {
                let total = |counts: &[usize]| {
                    counts.iter().try_fold(0, |sum: usize, &count| sum.checked_add(count))
                };
                assert!(sending.len() == ranks && total(sending) == Some(inputs));
                assert!(receiving.len() == ranks && total(receiving) == Some(outputs));
                let (sending, receiving) = (sending.as_ptr(), receiving.as_ptr());
                Call { sending, receiving, ..plain(Kind::AllToAllV, 0) }
            }
            Self::AllGather { .. } => {
                assert_eq!(inputs * ranks, outputs);
                plain(Kind::AllGather, inputs)
            }
            Self::Broadcast { root, .. } => {
                Call { root: root as _, ..plain(Kind::Broadcast, inputs) }
            }
            Self::AllReduce { reduction, .. } => {
                assert_eq!(inputs, outputs);
                Call { reduction, ..plain(Kind::AllReduce, inputs) }
            }
            Self::ReduceScatter { reduction, .. } => {
                assert_eq!(inputs, outputs * ranks);
                Call { reduction, ..plain(Kind::ReduceScatter, outputs) }
            }
            Self::Reduce { reduction, root, .. } => {
                assert_eq!(inputs, outputs);
                Call { reduction, root: root as _, ..plain(Kind::Reduce, inputs) }
            }
        }
    }
}
