//! What every real backend can be told.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::Launcher;

/// How ranks are started and reached.
#[derive(Clone, Debug)]
pub struct Options {
    /// The `p2pfuzz` binary, or any program that passes the arguments after `worker` to
    /// [`worker::main`](crate::worker::main).
    pub worker: PathBuf,
    /// The command that starts the ranks. Without one they are started on this machine.
    pub launcher: Option<Launcher>,
    /// `HOST` or `HOST:PORT`: an address of this machine at which ranks on other machines can
    /// reach the supervisor. Without one it listens on a private local socket.
    pub listen: Option<String>,
    /// Once this is set, launches and runs end with `BackendError::Interrupted`.
    pub interrupt: Arc<AtomicBool>,
}

impl Options {
    /// Ranks on this machine, with no launcher.
    pub fn new(worker: impl Into<PathBuf>) -> Self {
        Self { worker: worker.into(), launcher: None, listen: None, interrupt: Arc::default() }
    }
}
