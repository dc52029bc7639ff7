//! Signals. The first Ctrl-C asks the work to stop and keep what it has; the second ends the process.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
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

/// Makes a write past `ulimit -f` fail as on a full disk, instead of killing the process.
pub fn survive_file_size_limit() {
    flag::register(SIGXFSZ, Arc::default()).expect("SIGXFSZ can always be handled");
}
