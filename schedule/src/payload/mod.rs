//! The bytes that buffers are filled with: a pure function of the write and the position.
//!
//! Word `i` of write `w` is, in wrapping 64-bit arithmetic,
//!
//! ```text
//! x = (w * WRITE_STRIDE + i) * MULTIPLIER
//! word = x ^ (x >> 32)
//! ```
//!
//! stored little-endian, with each zero byte then raised to 1. So untouched, zeroed, stale,
//! swapped and shifted data all differ, and [`identify`] can tell where stray bytes came from.
//! The operands and results of reductions follow a [`Formula`] instead.
//! [`TEST_VECTORS`] holds the Python and C++ versions to this one.

mod expected;
mod formula;

use serde::{Deserialize, Serialize};

pub use expected::{Expected, bytes_of};
pub use formula::{Formula, Formulas, Numbers, Reduced, Term};

use crate::Dtype;

/// How many words apart the streams of two consecutive writes begin.
pub const WRITE_STRIDE: u64 = (1 << 33) + 17;
/// 2^64 divided by the golden ratio, which spreads consecutive numbers evenly.
pub const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
/// What guard bytes hold.
pub const GUARD_BYTE: u8 = 0xA5;
/// The length of a guard: a whole page, so that it leaves a buffer's alignment alone.
pub const GUARD_BYTES: u64 = 4096;
/// JSON: some `formulas`, and `runs` of `{"write", "specials", "offset", "hex"}`, each the bytes of
/// a write at an offset.
pub const TEST_VECTORS: &str = include_str!("vectors.json");

const MULTIPLIER_INVERSE: u64 = 0xF1DE_83E1_9937_733D;
const _: () = assert!(MULTIPLIER.wrapping_mul(MULTIPLIER_INVERSE) == 1);

/// Small enough to stay in the first-level cache between being made and being used.
const CHUNK_BYTES: usize = 4096;

/// One filling of a buffer, by `buf` or `write`. Positions count from the buffer's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Write {
    /// From 1, and unique within a launch.
    pub id: u32,
    /// Where set, element `e` of this dtype, for odd `e`, is instead
    /// `special_values(dtype)[(e / 2 + id) % 8]`.
    pub specials: Option<Dtype>,
}

/// `len` bytes of `write`, from position `offset` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Whose bytes.
    pub write: Write,
    /// The position of the first.
    pub offset: u64,
    /// How many.
    pub len: u64,
}

/// The bit patterns that arithmetic or a conversion would change, or `None` for an integer type:
/// both infinities, a quiet, a signalling and an all-ones NaN, two subnormals, and -0.
pub fn special_values(dtype: Dtype) -> Option<[u64; 8]> {
    let fraction = (1 << dtype.fraction_bits()?) - 1;
    let sign = 1 << (dtype.size() * 8 - 1);
    let infinity = (sign - 1) & !fraction;
    let quiet = fraction / 2 + 1;
    Some([
        infinity,
        sign | infinity,
        infinity | quiet | 5,
        infinity | 1,
        sign | infinity | fraction,
        1,
        sign | fraction,
        sign,
    ])
}

impl Write {
    /// Stands for bytes that may hold anything, and so aren't compared.
    pub const UNKNOWN: Self = Self { id: 0, specials: None };

    /// Fills `out` with this write's random bytes from position `offset` on. In a plan with
    /// reductions it may have others: see [`Formulas::fill`].
    pub fn fill(self, offset: u64, out: &mut [u8]) {
        let to_word = (offset.wrapping_neg() % 8) as usize;
        let (head, rest) = out.split_at_mut(to_word.min(out.len()));
        let (body, tail) = rest.split_at_mut(rest.len() / 8 * 8);
        let body_offset = offset + head.len() as u64;
        self.fill_within_word(offset, head);
        self.fill_within_word(body_offset + body.len() as u64, tail);
        for (chunk, word) in
            body.chunks_mut(CHUNK_BYTES).zip((body_offset / 8..).step_by(CHUNK_BYTES / 8))
        {
            self.fill_words(word, chunk);
        }
    }

    fn fill_within_word(self, offset: u64, out: &mut [u8]) {
        if !out.is_empty() {
            let mut word = [0; 8];
            self.fill_words(offset / 8, &mut word);
            out.copy_from_slice(&word[offset as usize % 8..][..out.len()]);
        }
    }

    fn fill_words(self, first_word: u64, out: &mut [u8]) {
        let (blocks, rest) = out.as_chunks_mut::<64>();
        let later_word = first_word + 8 * blocks.len() as u64;
        blocks.iter_mut().zip(self.blocks::<8, 64>(first_word)).for_each(|(to, it)| *to = it);
        let words = rest.as_chunks_mut().0.iter_mut();
        words.zip(self.blocks::<1, 8>(later_word)).for_each(|(to, it)| *to = it);
        if let Some(dtype) = self.specials {
            self.overlay_specials(dtype, first_word, out);
        }
    }

    /// Its plain words from `first_word` on. Whole blocks and no multiplication let even baseline
    /// x86-64 make them in one vectorized pass.
    fn blocks<const WORDS: usize, const BYTES: usize>(
        self,
        first_word: u64,
    ) -> impl Iterator<Item = [u8; BYTES]> {
        let step = |words: u64| MULTIPLIER.wrapping_mul(words);
        let counter = u64::from(self.id).wrapping_mul(WRITE_STRIDE).wrapping_add(first_word);
        let mut lanes: [u64; WORDS] =
            std::array::from_fn(|lane| step(counter.wrapping_add(lane as u64)));
        std::iter::repeat_with(move || {
            let words = lanes.map(|x| (x ^ (x >> 32)).to_le_bytes());
            lanes = lanes.map(|x| x.wrapping_add(step(WORDS as u64)));
            std::array::from_fn(|at| words.as_flattened()[at].max(1))
        })
    }

    /// Whether `found` is whole blocks of this write's plain words, from position `offset` on.
    /// Storing nothing lets the arithmetic run while the memory is fetched.
    fn is_plainly(self, offset: u64, found: &[u8]) -> bool {
        let (blocks, rest) = found.as_chunks::<64>();
        if self.specials.is_some() || !offset.is_multiple_of(8) || !rest.is_empty() {
            return false;
        }
        let mut wrong_bits = [0_u8; 64];
        for (found, wanted) in blocks.iter().zip(self.blocks::<8, 64>(offset / 8)) {
            for at in 0..64 {
                wrong_bits[at] |= found[at] ^ wanted[at];
            }
        }
        wrong_bits == [0; 64]
    }

    fn overlay_specials(self, dtype: Dtype, first_word: u64, out: &mut [u8]) {
        // Sixteen elements of the widest dtype, after which any dtype's pattern repeats.
        const PERIOD: usize = 128;
        let Some(values) = special_values(dtype) else { return };
        let size = dtype.size() as usize;
        let (mut kept, mut special) = ([0xFF; PERIOD], [0; PERIOD]);
        let indices = (0..out.len().min(PERIOD)).step_by(size).zip(first_word * 8 / dtype.size()..);
        for (at, index) in indices.filter(|(_, index)| index % 2 == 1) {
            let value = values[((index / 2 + u64::from(self.id)) % 8) as usize];
            kept[at..at + size].fill(0);
            special[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        for period in out.chunks_mut(PERIOD) {
            for ((byte, kept), special) in period.iter_mut().zip(&kept).zip(&special) {
                *byte = *byte & kept | special;
            }
        }
    }
}

/// Which write, with an id up to `last_write`, made all of `bytes`, and from which position.
///
/// It takes one whole word with no raised zero, so fewer than 15 bytes may go unrecognized, as
/// does a write with special values.
pub fn identify(bytes: &[u8], last_write: u32) -> Option<Run> {
    let len = bytes.len() as u64;
    bytes.windows(8).zip(0..).find_map(|(window, at)| {
        let word = u64::from_le_bytes(window.try_into().ok()?);
        let counter = (word ^ (word >> 32)).wrapping_mul(MULTIPLIER_INVERSE);
        let id = u32::try_from(counter / WRITE_STRIDE).ok()?;
        let offset = (counter % WRITE_STRIDE * 8).checked_sub(at)?;
        let run = Run { write: Write { id, specials: None }, offset, len };
        ((1..=last_write).contains(&id) && bytes_of(&[run], 0..len) == bytes).then_some(run)
    })
}
