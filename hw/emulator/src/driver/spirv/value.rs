//! Values, and the arithmetic on them.

use super::opcode::*;

/// A number, a pointer or a small composite, as the bytes that it has in memory.
#[derive(Clone, Copy, Default)]
pub struct Value {
    len: usize,
    bytes: [u8; Self::MAX_BYTES],
}

impl Value {
    /// Enough for a work item's position, which is a vector of three 64-bit numbers.
    pub const MAX_BYTES: usize = 32;

    /// `bytes`, cut off or padded with zeros to `len`.
    pub fn new(bytes: &[u8], len: usize) -> Self {
        let mut value = Self { len, ..Self::default() };
        let kept = len.min(bytes.len());
        value.bytes[..kept].copy_from_slice(&bytes[..kept]);
        value
    }

    pub fn number(number: u64, len: usize) -> Self {
        Self::new(&number.to_le_bytes(), len)
    }

    pub fn pointer(address: usize) -> Self {
        Self::number(address as u64, size_of::<u64>())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn unsigned(&self) -> u64 {
        u64::from_le_bytes(*self.bytes.first_chunk().expect("a value has room for 8 bytes"))
    }

    pub fn signed(&self) -> i64 {
        let unused_bits = 64 - 8 * self.len.min(8) as u32;
        self.unsigned().cast_signed().wrapping_shl(unused_bits).wrapping_shr(unused_bits)
    }

    pub fn address(&self) -> usize {
        self.unsigned() as usize
    }
}

/// An operation on two scalars. Its result is then cut to the size of its type.
pub type Arithmetic = fn(&Value, &Value) -> u64;

pub fn arithmetic(opcode: u32) -> Option<Arithmetic> {
    Some(match opcode {
        I_ADD => |a, b| a.unsigned().wrapping_add(b.unsigned()),
        I_SUB => |a, b| a.unsigned().wrapping_sub(b.unsigned()),
        I_MUL => |a, b| a.unsigned().wrapping_mul(b.unsigned()),
        U_DIV => |a, b| a.unsigned().checked_div(b.unsigned()).unwrap_or(0),
        U_MOD => |a, b| a.unsigned().checked_rem(b.unsigned()).unwrap_or(0),
        BITWISE_OR | LOGICAL_OR => |a, b| a.unsigned() | b.unsigned(),
        BITWISE_AND | LOGICAL_AND => |a, b| a.unsigned() & b.unsigned(),
        BITWISE_XOR => |a, b| a.unsigned() ^ b.unsigned(),
        SHIFT_LEFT_LOGICAL => |a, b| a.unsigned().wrapping_shl(b.unsigned() as u32),
        SHIFT_RIGHT_LOGICAL => |a, b| a.unsigned().wrapping_shr(b.unsigned() as u32),
        SHIFT_RIGHT_ARITHMETIC => |a, b| a.signed().wrapping_shr(b.unsigned() as u32) as u64,
        I_EQUAL => |a, b| (a.unsigned() == b.unsigned()).into(),
        I_NOT_EQUAL => |a, b| (a.unsigned() != b.unsigned()).into(),
        U_GREATER_THAN => |a, b| (a.unsigned() > b.unsigned()).into(),
        U_GREATER_THAN_EQUAL => |a, b| (a.unsigned() >= b.unsigned()).into(),
        U_LESS_THAN => |a, b| (a.unsigned() < b.unsigned()).into(),
        U_LESS_THAN_EQUAL => |a, b| (a.unsigned() <= b.unsigned()).into(),
        S_GREATER_THAN => |a, b| (a.signed() > b.signed()).into(),
        S_GREATER_THAN_EQUAL => |a, b| (a.signed() >= b.signed()).into(),
        S_LESS_THAN => |a, b| (a.signed() < b.signed()).into(),
        S_LESS_THAN_EQUAL => |a, b| (a.signed() <= b.signed()).into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_number_keeps_its_sign_and_wraps() {
        let (minus_two, three) = (Value::number(0xfffe, 2), Value::number(3, 2));
        let apply = |opcode| Value::number(arithmetic(opcode).unwrap()(&minus_two, &three), 2);
        assert_eq!(apply(I_ADD).unsigned(), 1);
        assert_eq!(apply(I_MUL).signed(), -6);
        assert_eq!(apply(SHIFT_RIGHT_ARITHMETIC).signed(), -1);
        assert_eq!(apply(SHIFT_RIGHT_LOGICAL).unsigned(), 0x1fff);
        assert_eq!((apply(S_LESS_THAN).unsigned(), apply(U_LESS_THAN).unsigned()), (1, 0));
    }
}
