//! Whether a reduction gives the same bits however a library goes about it.
//!
//! That is so if every value on the way, in any order, is one that the dtype can hold. Bounds on
//! the operands give bounds on all those values.

use p2pfuzz_schedule::{Dtype, Reduction};

/// What is known of every element of an operand or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Values {
    Bounded(Bounds),
    /// Integers that may have overflowed, which they do alike in any order.
    Wrapped,
}

/// Multiples of `unit` from `least` to `most`. Only a minimum or a maximum is given negative ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub least: i128,
    pub most: i128,
    pub unit: i128,
}

/// Whether any operands make `op` exact on `dtype`.
pub(super) fn is_defined(op: Reduction, dtype: Dtype) -> bool {
    use Reduction::{Avg, Band, Bor, Bxor, Max, Min, PremulSum, Product, Sum};
    match op {
        Sum | Product | Min | Max | Avg => dtype.is_integer() || dtype.is_float(),
        Band | Bor | Bxor => dtype.is_integer(),
        PremulSum => false,
    }
}

impl Bounds {
    /// Whether `dtype` holds each of the values, and so do the 64 bits that they are worked out in.
    pub fn fit(self, dtype: Dtype) -> bool {
        let largest = self.most.max(-self.least);
        let bits = 8 * dtype.size() as u32;
        largest <= i64::MAX.into()
            && match dtype.fraction_bits() {
                Some(fraction) => {
                    let exponents = 1 << (bits - fraction - 2);
                    largest >> self.unit.trailing_zeros() <= 2 << fraction
                        && largest.max(1).ilog2() < exponents
                }
                None => largest < 1 << (bits - u32::from(dtype.is_signed())),
            }
    }

    /// Whether each value `k` comes out exactly when `k * members` is multiplied by a rounded
    /// `1 / members`: whether `k` times the relative error is under half a unit in its last place.
    fn survive_reciprocal(self, members: i128, fraction_bits: u32) -> bool {
        let members_bits = (members as u128).next_power_of_two().ilog2();
        let remainder = (1 << (fraction_bits + members_bits)) % members;
        // The relative error is this, divided by 2 ^ (fraction_bits + members_bits).
        let error = remainder.min(members - remainder);
        let power_of_two = 1 << self.most.max(1).ilog2();
        4 * error <= 1 << members_bits
            || (self.least > power_of_two && 2 * error * self.most < power_of_two << members_bits)
    }

    fn divided_by(self, divisor: i128) -> Self {
        let unit = if self.unit % divisor == 0 { self.unit / divisor } else { 1 };
        Self { least: self.least / divisor, most: self.most / divisor, unit }
    }
}

/// The values of the result, if it is exact. `are_equal` says that all members give the same.
pub(super) fn reduce(
    op: Reduction,
    dtype: Dtype,
    operands: &[Values],
    are_equal: bool,
) -> Option<Values> {
    let bounded = operands.iter().map(|values| match *values {
        Values::Bounded(bounds) => Some(bounds),
        Values::Wrapped => None,
    });
    let bounded: Option<Vec<_>> = bounded.collect();
    let result = bounded.and_then(|operands| bounds(op, dtype, &operands, are_equal));
    // An order or a quotient would depend on where the integers wrapped.
    let may_wrap =
        dtype.is_integer() && !matches!(op, Reduction::Min | Reduction::Max | Reduction::Avg);
    result.map(Values::Bounded).or(may_wrap.then_some(Values::Wrapped))
}

fn bounds(op: Reduction, dtype: Dtype, operands: &[Bounds], are_equal: bool) -> Option<Bounds> {
    let members = operands.len() as i128;
    let pair = |a: Bounds, b: Bounds| {
        let with = |combine: fn(i128, i128) -> i128, unit| Bounds {
            least: combine(a.least, b.least),
            most: combine(a.most, b.most),
            unit,
        };
        let common = gcd(a.unit, b.unit);
        let bounds = match op {
            Reduction::Sum | Reduction::Avg => with(|a, b| a + b, common),
            Reduction::Product => with(|a, b| a * b, a.unit.saturating_mul(b.unit)),
            Reduction::Min => with(i128::min, common),
            Reduction::Max => with(i128::max, common),
            _ => Bounds { least: 0, most: (2 << a.most.max(b.most).max(1).ilog2()) - 1, unit: 1 },
        };
        // A minimum or a maximum is always one of its operands.
        (matches!(op, Reduction::Min | Reduction::Max) || bounds.fit(dtype)).then_some(bounds)
    };
    let (&first, others) = operands.split_first()?;
    let mut total = others.iter().copied().try_fold(first, pair)?;
    if are_equal && matches!(op, Reduction::Sum | Reduction::Avg) {
        total.unit *= members;
    }
    if op != Reduction::Avg {
        return Some(total);
    }
    // Libraries divide floats, or multiply them by a reciprocal, before or after summing.
    let is_exact = dtype.fraction_bits().is_none_or(|fraction| {
        operands.iter().chain([&total]).all(|it| {
            it.unit % members == 0 && it.divided_by(members).survive_reciprocal(members, fraction)
        })
    });
    is_exact.then(|| total.divided_by(members))
}

pub(super) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
