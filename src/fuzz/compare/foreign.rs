//! Recognizing stray bytes as the content of some write of the launch.

use p2pfuzz_schedule::Dtype;
use p2pfuzz_schedule::payload::{self, Write};

/// From so many bytes on, [`payload::identify`] has a whole word to go by.
pub(super) const RECOGNIZABLE_BYTES: usize = 15;
/// Fewer bytes are looked for in the latest writes only: so many that one in 16,000 triples of
/// bytes has a match by chance. Pairs and single bytes always would.
const LATEST_WRITES: u32 = 1024;
const FEWEST_BYTES: usize = 3;

/// The id of the write that `stray` begins with. It stands `at` bytes into its message.
pub(super) fn author(stray: &[u8], at: u64, last_write: u32) -> Option<u32> {
    let beginnings = [64, 24, RECOGNIZABLE_BYTES].map(|len| &stray[..len.min(stray.len())]);
    let run = beginnings.into_iter().find_map(|bytes| payload::identify(bytes, last_write));
    run.map(|run| run.write.id).or_else(|| latest_author(beginnings[2], at, last_write))
}

/// Assumes that the stray message was sent from the start of its buffer.
fn latest_author(stray: &[u8], at: u64, last_write: u32) -> Option<u32> {
    if stray.len() < FEWEST_BYTES {
        return None;
    }
    let mut bytes = stray.to_vec();
    (1..=last_write).rev().take(LATEST_WRITES as usize).find(|&id| {
        Write { id, specials: None }.fill(at, &mut bytes);
        bytes == stray
    })
}

/// Whether `stray` has two special values that `expected` hasn't, spaced and ordered as in a write.
pub(super) fn has_specials(stray: &[u8], expected: &[u8]) -> bool {
    let has_pair = |dtype: Dtype, start: usize| {
        let size = dtype.size() as usize;
        payload::special_values(dtype).is_some_and(|values| {
            let is_at = |element: usize, index: usize| {
                let bytes = start + element * size..start + (element + 1) * size;
                let value = Some(&values[index % values.len()].to_le_bytes()[..size]);
                stray.get(bytes.clone()) == value && expected.get(bytes) != value
            };
            (0..values.len()).any(|index| is_at(0, index) && is_at(2, index + 1))
        })
    };
    (0..16).any(|start| Dtype::BASIC.iter().any(|&dtype| has_pair(dtype, start)))
}
