//! Numbers for keys, in the order in which they are first seen.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Keys whose code is below this are looked up without hashing.
const SMALL_CODES: usize = 4096;
const UNSEEN: u32 = u32::MAX;

pub(crate) trait Key: Copy + Eq + Hash {
    /// Its fields, each with how many bits it takes in a small world: 12 in all, at most.
    fn fields(self) -> [(u32, u32); 4];
}

/// Small keys index a table instead of being hashed, because a campaign numbers a few channels of a
/// few ranks millions of times.
#[derive(Clone, Debug)]
pub(crate) struct Numbering<K> {
    keys: Vec<K>,
    /// By code.
    small: Vec<u32>,
    large: FxHashMap<K, u32>,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), small: Vec::new(), large: FxHashMap::default() }
    }
}

impl<K: Key> Numbering<K> {
    /// The keys, by number.
    pub fn keys(&self) -> &[K] {
        &self.keys
    }

    pub fn clear(&mut self) {
        for code in self.keys.drain(..).filter_map(code) {
            self.small[code] = UNSEEN;
        }
        self.large.clear();
    }

    /// The number of `key`, and whether it is new.
    #[inline]
    pub fn number(&mut self, key: K) -> (u32, bool) {
        let number = match code(key) {
            Some(code) if code < self.small.len() => &mut self.small[code],
            code => Self::entry(&mut self.small, &mut self.large, key, code),
        };
        let is_new = *number == UNSEEN;
        if is_new {
            *number = self.keys.len() as u32;
            self.keys.push(key);
        }
        (*number, is_new)
    }

    fn entry<'a>(
        small: &'a mut Vec<u32>,
        large: &'a mut FxHashMap<K, u32>,
        key: K,
        code: Option<usize>,
    ) -> &'a mut u32 {
        match code {
            Some(code) => {
                small.resize(SMALL_CODES.min(2 * code + 1), UNSEEN);
                &mut small[code]
            }
            None => large.entry(key).or_insert(UNSEEN),
        }
    }
}

#[inline]
fn code(key: impl Key) -> Option<usize> {
    let pack =
        |(code, excess): (u32, u32), (field, bits)| (code << bits | field, excess | field >> bits);
    let (code, excess) = key.fields().into_iter().fold((0, 0), pack);
    (excess == 0).then_some(code as usize)
}
