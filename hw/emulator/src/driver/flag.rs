//! The state behind an event or a fence: one bit that threads can sleep on.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use super::abi::{Error, Status, deadline};
use super::os::{self, Mapping};

const CLEAR: u32 = 0;
const SET: u32 = 1;
/// Clear, and whoever sets it must wake the sleepers.
const AWAITED: u32 = 2;

/// Clones share the bit.
#[derive(Clone)]
pub enum Flag {
    Private(Arc<AtomicU32>),
    /// One word of a mapping that other processes may have too.
    Shared(Arc<Mapping>, usize),
}

impl Flag {
    pub const BYTES: usize = size_of::<AtomicU32>();

    pub fn new(is_set: bool) -> Self {
        Self::Private(Arc::new(AtomicU32::new(if is_set { SET } else { CLEAR })))
    }

    fn word(&self) -> &AtomicU32 {
        match self {
            Self::Private(word) => word,
            Self::Shared(words, index) => {
                assert!(index * Self::BYTES < words.len);
                let address = words.start + index * Self::BYTES;
                // SAFETY: the word is aligned, lies in the mapping, and is only used atomically.
                unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }
            }
        }
    }

    pub fn set(&self) {
        if self.word().swap(SET, SeqCst) == AWAITED {
            os::futex_wake(self.word());
        }
    }

    pub fn clear(&self) {
        // An awaited flag is clear already, and must remember its sleepers.
        let _ = self.word().compare_exchange(SET, CLEAR, SeqCst, SeqCst);
    }

    /// Sleeps until it is set, or until `deadline`. Returns whether it is set.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let word = self.word();
        while word.load(SeqCst) != SET {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return false;
            }
            let _ = word.compare_exchange(CLEAR, AWAITED, SeqCst, SeqCst);
            os::futex_wait(word, AWAITED, left);
        }
        true
    }

    /// Waits as the `Synchronize` calls do.
    pub fn synchronize(&self, timeout_nanos: u64) -> Status {
        if self.wait(deadline(timeout_nanos)) {
            return Ok(());
        }
        // The caller is probably polling, on a core that an engine needs.
        thread::yield_now();
        Err(Error::NOT_READY)
    }
}
