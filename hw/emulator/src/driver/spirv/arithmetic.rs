//! The operations on numbers, each done for a whole sub-group at once.

use super::float::{self, decode, encode};
use super::opcode::*;

/// Fills the results from up to three operands for each lane. The results are then cut to size.
pub(super) type Operation = fn(&mut [u64], [&[u64]; 3], Bits);

/// The sizes of the last operand and of the result.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    pub from: u32,
    pub to: u32,
}

impl Bits {
    fn signed(self, number: u64) -> i64 {
        number.cast_signed() << (64 - self.from) >> (64 - self.from)
    }

    fn float(self, number: u64) -> f64 {
        decode(number, self.from)
    }
}

/// An [`Operation`] from what it does in one lane. The loop is compiled with it, for speed.
macro_rules! each {
    (|$a:pat_param, $b:pat_param, $c:pat_param, $bits:pat_param| $result:expr) => {
        |results, [a, b, c], $bits| {
            for (((result, &$a), &$b), &$c) in results.iter_mut().zip(a).zip(b).zip(c) {
                *result = $result as u64;
            }
        }
    };
}

macro_rules! unsigned {
    (|$a:ident, $b:pat_param| $result:expr) => {
        each!(|$a, $b, _, _| $result)
    };
}

macro_rules! signed {
    (|$a:ident, $b:ident| $result:expr) => {
        each!(|a, b, _, bits| {
            let ($a, $b) = (bits.signed(a), bits.signed(b));
            $result
        })
    };
}

macro_rules! compare_floats {
    ($operator:tt) => {
        each!(|a, b, _, bits| bits.float(a) $operator bits.float(b))
    };
}

macro_rules! floats {
    (|$a:ident, $b:pat_param| $result:expr) => {
        each!(|a, b, _, bits| {
            let ($a, $b) = (bits.float(a), bits.float(b));
            encode($result, bits.to)
        })
    };
}

/// A pointer, a stride and a signed index give a pointer.
pub(super) const INDEX: Operation =
    each!(|base, stride, index, bits| base
        .wrapping_add(stride.wrapping_mul(bits.signed(index) as u64)));

/// Adds a narrow number to a wide one, so many bits up.
pub(super) const JOIN: Operation = each!(|wide, narrow, shift, _| wide | narrow << (shift % 64));

pub(super) const TO_BFLOAT16: Operation = each!(|a, _, _, _| float::to_bfloat16(a));
pub(super) const FROM_BFLOAT16: Operation = each!(|a, _, _, _| a << 16);

/// What SPIR-V leaves undefined, such as a division by zero, gives some number and doesn't trap.
pub(super) fn operation(opcode: u32) -> Option<Operation> {
    Some(match opcode {
        U_CONVERT => unsigned!(|a, _| a),
        S_CONVERT => each!(|a, _, _, bits| bits.signed(a)),
        F_CONVERT => floats!(|a, _| a),
        CONVERT_F_TO_U => each!(|a, _, _, bits| bits.float(a)),
        CONVERT_F_TO_S => each!(|a, _, _, bits| bits.float(a) as i64),
        CONVERT_U_TO_F => each!(|a, _, _, bits| whole_to_float(a.into(), bits.to)),
        CONVERT_S_TO_F => each!(|a, _, _, bits| whole_to_float(bits.signed(a).into(), bits.to)),
        SELECT => each!(|holds, then, otherwise, _| if holds != 0 { then } else { otherwise }),

        S_NEGATE => unsigned!(|a, _| a.wrapping_neg()),
        I_ADD => unsigned!(|a, b| a.wrapping_add(b)),
        I_SUB => unsigned!(|a, b| a.wrapping_sub(b)),
        I_MUL => unsigned!(|a, b| a.wrapping_mul(b)),
        U_DIV => unsigned!(|a, b| a.checked_div(b).unwrap_or(0)),
        U_MOD => unsigned!(|a, b| a.checked_rem(b).unwrap_or(0)),
        S_DIV => signed!(|a, b| a.checked_div(b).unwrap_or(0)),
        S_REM => signed!(|a, b| a.checked_rem(b).unwrap_or(0)),

        NOT => unsigned!(|a, _| !a),
        LOGICAL_NOT => unsigned!(|a, _| a == 0),
        BITWISE_OR | LOGICAL_OR => unsigned!(|a, b| a | b),
        BITWISE_AND | LOGICAL_AND => unsigned!(|a, b| a & b),
        BITWISE_XOR => unsigned!(|a, b| a ^ b),
        SHIFT_LEFT_LOGICAL => unsigned!(|a, b| a.wrapping_shl(b as u32)),
        SHIFT_RIGHT_LOGICAL => unsigned!(|a, b| a.wrapping_shr(b as u32)),
        SHIFT_RIGHT_ARITHMETIC => {
            each!(|a, b, _, bits| Bits { from: bits.to, ..bits }.signed(a).wrapping_shr(b as u32))
        }

        I_EQUAL | LOGICAL_EQUAL => unsigned!(|a, b| a == b),
        I_NOT_EQUAL | LOGICAL_NOT_EQUAL => unsigned!(|a, b| a != b),
        U_GREATER_THAN => unsigned!(|a, b| a > b),
        U_GREATER_THAN_EQUAL => unsigned!(|a, b| a >= b),
        U_LESS_THAN => unsigned!(|a, b| a < b),
        U_LESS_THAN_EQUAL => unsigned!(|a, b| a <= b),
        S_GREATER_THAN => signed!(|a, b| a > b),
        S_GREATER_THAN_EQUAL => signed!(|a, b| a >= b),
        S_LESS_THAN => signed!(|a, b| a < b),
        S_LESS_THAN_EQUAL => signed!(|a, b| a <= b),

        F_NEGATE => floats!(|a, _| -a),
        F_ADD => floats!(|a, b| a + b),
        F_SUB => floats!(|a, b| a - b),
        F_MUL => floats!(|a, b| a * b),
        F_DIV => floats!(|a, b| a / b),
        IS_NAN => each!(|a, _, _, bits| bits.float(a).is_nan()),
        F_ORD_EQUAL => compare_floats!(==),
        F_UNORD_NOT_EQUAL => compare_floats!(!=),
        F_ORD_LESS_THAN => compare_floats!(<),
        F_ORD_LESS_THAN_EQUAL => compare_floats!(<=),
        F_ORD_GREATER_THAN => compare_floats!(>),
        F_ORD_GREATER_THAN_EQUAL => compare_floats!(>=),
        _ => return None,
    })
}

/// The instruction with this number in the extended set `OpenCL.std`.
pub(super) fn opencl_operation(number: u32) -> Option<Operation> {
    const F_MAX: u32 = 27;
    const F_MIN: u32 = 28;
    const S_MAX: u32 = 156;
    const U_MAX: u32 = 157;
    const S_MIN: u32 = 158;
    const U_MIN: u32 = 159;

    Some(match number {
        F_MAX => floats!(|a, b| a.max(b)),
        F_MIN => floats!(|a, b| a.min(b)),
        S_MAX => signed!(|a, b| a.max(b)),
        S_MIN => signed!(|a, b| a.min(b)),
        U_MAX => unsigned!(|a, b| a.max(b)),
        U_MIN => unsigned!(|a, b| a.min(b)),
        _ => return None,
    })
}

/// By way of `f64`, a large number would be rounded twice.
fn whole_to_float(number: i128, bits: u32) -> u64 {
    encode(if bits == 32 { f64::from(number as f32) } else { number as f64 }, bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply_to_16_bits(opcode: u32, a: u16, b: u16) -> u16 {
        let mut result = [0];
        let operands: [&[u64]; 3] = [&[a.into()], &[b.into()], &[0]];
        operation(opcode).unwrap()(&mut result, operands, Bits { from: 16, to: 16 });
        result[0] as u16
    }

    #[test]
    fn a_narrow_number_keeps_its_sign_and_wraps() {
        let apply = |opcode| apply_to_16_bits(opcode, 0xfff9, 3).cast_signed();
        assert_eq!([I_ADD, I_MUL, S_DIV, S_REM].map(apply), [-4, -21, -2, -1]);
        assert_eq!([SHIFT_RIGHT_ARITHMETIC, SHIFT_RIGHT_LOGICAL].map(apply), [-1, 0x1fff]);
        assert_eq!([S_LESS_THAN, U_LESS_THAN].map(apply), [1, 0]);
    }

    #[test]
    fn halves_are_rounded_as_halves() {
        let (one, three) = (0x3c00, 0x4200);
        let apply = |opcode| apply_to_16_bits(opcode, one, three);
        assert_eq!([F_ADD, F_SUB, F_DIV, F_ORD_LESS_THAN].map(apply), [0x4400, 0xc000, 0x3555, 1]);
    }
}
