//! Reasons to stop waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use p2pfuzz_schedule::BackendError;

/// Flags of which any one ends a wait: the user's, and that of some work in the background.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt(Vec<Arc<AtomicBool>>);

impl Interrupt {
    /// These flags and one more.
    pub fn or(&self, flag: &Arc<AtomicBool>) -> Self {
        Self(self.0.iter().chain([flag]).cloned().collect())
    }

    pub fn check(&self) -> Result<(), BackendError> {
        let is_set = self.0.iter().any(|flag| flag.load(Ordering::Relaxed));
        if is_set { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}
