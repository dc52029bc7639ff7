//! Element types.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, did_you_mean};

/// The type of a buffer's elements, ordered from the simplest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Dtype {
    U8,
    I8,
    F16,
    Bf16,
    F32,
    I32,
    F64,
    I64,
}

const TORCH_ALIASES: [(&str, Dtype); 5] = [
    ("half", Dtype::F16),
    ("float", Dtype::F32),
    ("int", Dtype::I32),
    ("double", Dtype::F64),
    ("long", Dtype::I64),
];

impl Dtype {
    /// Every dtype, in order.
    pub const ALL: &'static [Self] =
        &[Self::U8, Self::I8, Self::F16, Self::Bf16, Self::F32, Self::I32, Self::F64, Self::I64];

    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// For a float, how many bits its fraction has.
    pub const fn fraction_bits(self) -> Option<u32> {
        match self {
            Self::Bf16 => Some(7),
            Self::F16 => Some(10),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            Self::U8 | Self::I8 | Self::I32 | Self::I64 => None,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        self.fraction_bits().is_some()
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
