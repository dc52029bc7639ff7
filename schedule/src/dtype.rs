//! Element types.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, did_you_mean};

/// The type of a buffer's elements, ordered from the simplest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Dtype {
    U8,
    I8,
    F16,
    Bf16,
    F32,
    I32,
    F64,
    I64,
    Bool,
    I16,
    U16,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
    F8E4M3Fnuz,
    F8E5M2Fnuz,
    F8E8M0,
    C32,
    C64,
    C128,
}

const TORCH_ALIASES: [(&str, Dtype); 9] = [
    ("half", Dtype::F16),
    ("float", Dtype::F32),
    ("int", Dtype::I32),
    ("double", Dtype::F64),
    ("long", Dtype::I64),
    ("short", Dtype::I16),
    ("chalf", Dtype::C32),
    ("cfloat", Dtype::C64),
    ("cdouble", Dtype::C128),
];

impl Dtype {
    /// Every dtype, in order.
    pub const ALL: &'static [Self] = &[
        Self::U8,
        Self::I8,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::I32,
        Self::F64,
        Self::I64,
        Self::Bool,
        Self::I16,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F8E4M3,
        Self::F8E5M2,
        Self::F8E4M3Fnuz,
        Self::F8E5M2Fnuz,
        Self::F8E8M0,
        Self::C32,
        Self::C64,
        Self::C128,
    ];

    /// The dtypes that every backend takes. Each of the others is a [`Feature`](crate::Feature).
    pub const BASIC: &'static [Self] = Self::ALL.split_at(Self::Bool as usize).0;

    /// Whether it is one of [`Dtype::BASIC`].
    pub const fn is_basic(self) -> bool {
        (self as usize) < Self::BASIC.len()
    }

    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz | Self::F8E8M0 => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 | Self::C32 => 4,
            Self::F64 | Self::I64 | Self::U64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// For a real float of 16 bits or more, how many bits its fraction has.
    pub const fn fraction_bits(self) -> Option<u32> {
        match self {
            Self::Bf16 => Some(7),
            Self::F16 => Some(10),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            _ => None,
        }
    }

    /// Whether this is a real floating-point type of 16 bits or more.
    pub const fn is_float(self) -> bool {
        self.fraction_bits().is_some()
    }

    /// Whether this is an integer type, which `bool` isn't.
    pub const fn is_integer(self) -> bool {
        use Dtype::{I8, I16, I32, I64, U8, U16, U32, U64};
        matches!(self, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64)
    }

    /// Whether this is a [float](Self::is_float) or a signed integer.
    pub const fn is_signed(self) -> bool {
        self.is_float() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The bits of `value` in an integer, which wraps, or in a float that can hold it. They are
    /// the lowest of the result.
    #[inline]
    pub fn encode(self, value: i64) -> u64 {
        let Some(fraction) = self.fraction_bits().filter(|_| value != 0) else {
            return value.cast_unsigned();
        };
        let sign_bit = 8 * self.size() as u32 - 1;
        let double = (value.unsigned_abs() as f64).to_bits() >> (52 - fraction);
        let excess_bias = 1024 - (1 << (sign_bit - fraction - 1));
        u64::from(value < 0) << sign_bit | (double - (excess_bias << fraction))
    }

    /// The short name, as in `f32`.
    pub const fn name(self) -> &'static str {
        self.names().0
    }

    /// The name of the attribute of `torch`, as in `float32`.
    pub const fn torch_name(self) -> &'static str {
        self.names().1
    }

    const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::U8 => ("u8", "uint8"),
            Self::I8 => ("i8", "int8"),
            Self::F16 => ("f16", "float16"),
            Self::Bf16 => ("bf16", "bfloat16"),
            Self::F32 => ("f32", "float32"),
            Self::I32 => ("i32", "int32"),
            Self::F64 => ("f64", "float64"),
            Self::I64 => ("i64", "int64"),
            Self::Bool => ("bool", "bool"),
            Self::I16 => ("i16", "int16"),
            Self::U16 => ("u16", "uint16"),
            Self::U32 => ("u32", "uint32"),
            Self::U64 => ("u64", "uint64"),
            Self::F8E4M3 => ("f8e4m3", "float8_e4m3fn"),
            Self::F8E5M2 => ("f8e5m2", "float8_e5m2"),
            Self::F8E4M3Fnuz => ("f8e4m3fnuz", "float8_e4m3fnuz"),
            Self::F8E5M2Fnuz => ("f8e5m2fnuz", "float8_e5m2fnuz"),
            Self::F8E8M0 => ("f8e8m0", "float8_e8m0fnu"),
            Self::C32 => ("c32", "complex32"),
            Self::C64 => ("c64", "complex64"),
            Self::C128 => ("c128", "complex128"),
        }
    }

    fn spellings() -> impl Iterator<Item = (&'static str, Self)> {
        let short = Self::ALL.iter().map(|&dtype| (dtype.name(), dtype));
        let long = Self::ALL.iter().map(|&dtype| (dtype.torch_name(), dtype));
        short.chain(long).chain(TORCH_ALIASES)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Dtype {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bare = match text.split_once('.') {
            Some((module, bare)) if module.eq_ignore_ascii_case("torch") => bare,
            _ => text,
        };
        let known = Self::spellings().find(|(name, _)| name.eq_ignore_ascii_case(bare));
        known.map(|(_, dtype)| dtype).ok_or_else(|| {
            let help = match did_you_mean(bare, Self::spellings().map(|(name, _)| name)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => {
                    let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
                    format!("the dtypes are {}", names.join(" "))
                }
            };
            Invalid::new(format!("unknown dtype `{text}`")).help(help)
        })
    }
}
