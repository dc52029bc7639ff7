//! Floating-point numbers of 16, 32 and 64 bits, and bfloat16.
//!
//! Arithmetic is done in `f64` and then rounded. That has over twice the digits of the narrower
//! types, so a sum, a product or a quotient comes out as if it had been rounded once.

const HALF_SIGN: u64 = 0x8000;
const HALF_INFINITY: u64 = 0x7c00;
const HALF_NAN: u64 = 0x7e00;

pub fn decode(number: u64, bits: u32) -> f64 {
    match bits {
        16 => from_half(number),
        32 => f32::from_bits(number as u32).into(),
        _ => f64::from_bits(number),
    }
}

/// Rounds to the nearest, and ties to even.
pub fn encode(value: f64, bits: u32) -> u64 {
    match bits {
        16 => to_half(value),
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Rounds the bits of an `f32` in the same way.
pub fn to_bfloat16(single: u64) -> u64 {
    const QUIET: u64 = 0x40;
    if decode(single, 32).is_nan() {
        return single >> 16 | QUIET;
    }
    (single + 0x7fff + (single >> 16 & 1)) >> 16
}

fn from_half(half: u64) -> f64 {
    let (exponent, fraction) = (half >> 10 & 0x1f, half & 0x3ff);
    let magnitude = match exponent {
        0 => fraction as f64 * power_of_two(-24),
        0x1f if fraction == 0 => f64::INFINITY,
        0x1f => f64::NAN,
        _ => (0x400 | fraction) as f64 * power_of_two(exponent as i64 - 25),
    };
    if half & HALF_SIGN == 0 { magnitude } else { -magnitude }
}

fn to_half(value: f64) -> u64 {
    let sign = if value.is_sign_negative() { HALF_SIGN } else { 0 };
    if value.is_nan() {
        return sign | HALF_NAN;
    }
    let exponent = ((value.abs().to_bits() >> 52) as i64 - 1023).clamp(-14, 16);
    let digits = (value.abs() * power_of_two(10 - exponent)).round_ties_even() as u64;
    // The leading digit, if there is one, adds the last one to the exponent's field.
    sign | (((exponent + 14) as u64) << 10).saturating_add(digits).min(HALF_INFINITY)
}

fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_and_a_tie_goes_to_the_even_one() {
        assert_eq!([0x3c00, 0xc500, 0x7bff].map(from_half), [1.0, -5.0, 65504.0]);
        for half in 0..HALF_INFINITY - 1 {
            assert_eq!(to_half(-from_half(half)), HALF_SIGN | half);
            assert_eq!(to_half(from_half(half).midpoint(from_half(half + 1))), half + half % 2);
        }
        assert_eq!([65519.0, 65520.0, 1e300].map(to_half), [0x7bff, 0x7c00, 0x7c00]);
    }

    #[test]
    fn bfloat16_rounds_to_even_and_keeps_a_nan() {
        let singles = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x7f80_0001];
        assert_eq!(singles.map(to_bfloat16), [0x3f80, 0x3f82, 0x3f81, 0x7fc0]);
    }
}
