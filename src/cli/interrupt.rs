//! Ctrl-C: the first asks the work to stop and keep what it has; the second ends the process.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Set once the user asks to stop. Signals keep their default meaning until this is first called.
pub fn flag() -> Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let asked = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, asked.clone())
                .and_then(|_| flag::register(signal, asked.clone()))
                .expect("SIGINT and SIGTERM can always be handled");
        }
        asked
    });
    FLAG.clone()
}
