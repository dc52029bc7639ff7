//! The content of reductions: whole numbers for the operands, and expressions for the results.
//!
//! Random bytes would round differently in each order of summation. So a write that reaches a
//! reduction is given [`Numbers`] instead, and a result is a write too, which is [`Reduced`] from
//! others. Both are worked out in wrapping 64-bit integers, and only then put in their dtype.

use serde::{Deserialize, Serialize};

use super::{CHUNK_BYTES, MULTIPLIER, WRITE_STRIDE, Write};
use crate::{Dtype, Reduction};

/// What a write holds in place of random bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Formula {
    Numbers(Numbers),
    Reduced(Reduced),
}

/// Element `e` is `first + step * k`, where
///
/// ```text
/// x = (seed * WRITE_STRIDE + e) * MULTIPLIER
/// start = (x >> 48) * choices >> 16
/// stride = 1 + ((x >> 32 & 0xFFFF) * (choices - 1) >> 16)
/// k = (start + member * stride) % choices
/// ```
///
/// The operands of a reduction differ only in `member`. As `choices` is prime, up to that many of
/// them differ at every element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Numbers {
    pub dtype: Dtype,
    /// The id of some write, so that it changes from run to run.
    pub seed: u32,
    pub member: u16,
    pub choices: u16,
    pub first: i64,
    pub step: i64,
}

/// The result of a reduction, element by element. An average is rounded down.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Reduced {
    pub dtype: Dtype,
    pub op: Reduction,
    /// One for each member, in the group's order.
    pub terms: Vec<Term>,
}

/// One member's operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Term {
    /// The id of a write.
    pub write: u32,
    /// Element `e` of the result takes element `e + shift` of that write.
    pub shift: i64,
}

/// The writes of a plan that have a formula, by ascending id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formulas(pub Vec<(u32, Formula)>);

impl Numbers {
    fn at(&self, element: u64) -> i64 {
        let counter = u64::from(self.seed).wrapping_mul(WRITE_STRIDE).wrapping_add(element);
        let high = (counter.wrapping_mul(MULTIPLIER) >> 32) as u32;
        let choices = u32::from(self.choices);
        let start = ((high >> 16) * choices) >> 16;
        let stride = 1 + (((high & 0xFFFF) * (choices - 1)) >> 16);
        self.first + self.step * i64::from((start + u32::from(self.member) * stride) % choices)
    }
}

impl Reduced {
    /// The reduction of operands that each start at some position of a write. The result has the
    /// positions of the first. None if their elements don't line up.
    pub fn of(dtype: Dtype, op: Reduction, operands: &[(u32, u64)]) -> Option<Self> {
        let (size, &(_, origin)) = (dtype.size().cast_signed(), operands.first()?);
        let term = |&(write, position): &(u32, u64)| {
            let bytes = position.wrapping_sub(origin).cast_signed();
            (bytes % size == 0).then_some(Term { write, shift: bytes / size })
        };
        Some(Self { dtype, op, terms: operands.iter().map(term).collect::<Option<_>>()? })
    }
}

impl Formula {
    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Numbers(numbers) => numbers.dtype,
            Self::Reduced(reduced) => reduced.dtype,
        }
    }
}

impl Formulas {
    /// Those of a plan with no reduction.
    pub const NONE: &'static Self = &Self(Vec::new());

    /// The formula of the write with this id.
    #[inline]
    pub fn get(&self, write: u32) -> Option<&Formula> {
        let index = self.0.binary_search_by_key(&write, |&(id, _)| id).ok()?;
        Some(&self.0[index].1)
    }

    /// Fills `out` with the bytes of `write` from position `offset` on, by its formula if it has one.
    pub fn fill(&self, write: Write, offset: u64, out: &mut [u8]) {
        let Some(dtype) = self.get(write.id).map(Formula::dtype) else {
            return write.fill(offset, out);
        };
        let size = dtype.size() as usize;
        let mut bytes = Vec::new();
        for (chunk, at) in out.chunks_mut(CHUNK_BYTES).zip((offset..).step_by(CHUNK_BYTES)) {
            let skipped = (at % dtype.size()) as usize;
            let count = (skipped + chunk.len()).div_ceil(size);
            let values = self.values(write.id, at / dtype.size(), count);
            // Each element is stored as a whole word, whose excess the next one overwrites.
            bytes.resize(count * size + 8, 0);
            for (value, at) in values.into_iter().zip((0..).step_by(size)) {
                bytes[at..at + 8].copy_from_slice(&dtype.encode(value).to_le_bytes());
            }
            chunk.copy_from_slice(&bytes[skipped..][..chunk.len()]);
        }
    }

    /// `count` elements of a write that has a formula, from element `first` on.
    pub fn values(&self, write: u32, first: u64, count: usize) -> Vec<i64> {
        match self.get(write).expect("the terms of a formula have formulas") {
            Formula::Numbers(numbers) => {
                (0..count as u64).map(|index| numbers.at(first.wrapping_add(index))).collect()
            }
            Formula::Reduced(Reduced { op, terms, .. }) => {
                let mut result = Vec::new();
                // Reducing a result again gives equal terms. Each further time would multiply the
                // work by the group's size, if they weren't worked out together.
                for equal in terms.chunk_by(Term::eq) {
                    let Term { write, shift } = equal[0];
                    let operand = self.values(write, first.wrapping_add_signed(shift), count);
                    equal.iter().for_each(|_| combine(*op, &mut result, &operand));
                }
                if *op == Reduction::Avg {
                    result.iter_mut().for_each(|sum| *sum /= terms.len() as i64);
                }
                result
            }
        }
    }

    /// Adds `shift` to the id of every write.
    pub(crate) fn renumber(&mut self, shift: u32) {
        let renumber = |id: &mut u32| *id = id.wrapping_add(shift);
        for (id, formula) in &mut self.0 {
            renumber(id);
            match formula {
                Formula::Numbers(numbers) => renumber(&mut numbers.seed),
                Formula::Reduced(it) => it.terms.iter_mut().for_each(|it| renumber(&mut it.write)),
            }
        }
    }
}

/// Takes `operand` into `result`, which starts empty.
fn combine(op: Reduction, result: &mut Vec<i64>, operand: &[i64]) {
    if result.is_empty() {
        return result.extend(operand);
    }
    let pairs = result.iter_mut().zip(operand);
    match op {
        Reduction::Sum | Reduction::Avg => pairs.for_each(|(a, &b)| *a = a.wrapping_add(b)),
        Reduction::Product => pairs.for_each(|(a, &b)| *a = a.wrapping_mul(b)),
        Reduction::Min => pairs.for_each(|(a, &b)| *a = b.min(*a)),
        Reduction::Max => pairs.for_each(|(a, &b)| *a = b.max(*a)),
        Reduction::Band => pairs.for_each(|(a, b)| *a &= b),
        Reduction::Bor => pairs.for_each(|(a, b)| *a |= b),
        Reduction::Bxor => pairs.for_each(|(a, b)| *a ^= b),
        Reduction::PremulSum => unreachable!("a schedule doesn't give its factor"),
    }
}
