//! Work on a thread of its own, which can be called off.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::process::Interrupt;

/// Dropping it calls the work off, and waits until that has ended what it started.
pub(super) struct Background<T> {
    thread: Option<JoinHandle<T>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T: Send + 'static> Background<T> {
    /// `work` must end soon after the interrupt that it is given. `None` if there are no threads.
    pub fn start(
        interrupt: &Interrupt,
        work: impl FnOnce(Interrupt) -> T + Send + 'static,
    ) -> Option<Self> {
        let is_cancelled = Arc::default();
        let interrupt = interrupt.or(&is_cancelled);
        let thread = thread::Builder::new().name("background".into()).spawn(|| work(interrupt));
        Some(Self { thread: Some(thread.ok()?), is_cancelled })
    }
}

impl<T> Background<T> {
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Waits for the result.
    pub fn join(mut self) -> T {
        let thread = self.thread.take().expect("only this and `drop` take the thread");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.cancel();
            let _ = thread.join();
        }
    }
}
