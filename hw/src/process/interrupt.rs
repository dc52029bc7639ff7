//! The user's wish to stop, which ends every wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use p2pfuzz_schedule::BackendError;

#[derive(Clone, Debug)]
pub(crate) struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub fn check(&self) -> Result<(), BackendError> {
        if self.0.load(Ordering::Relaxed) { Err(BackendError::Interrupted) } else { Ok(()) }
    }
}
