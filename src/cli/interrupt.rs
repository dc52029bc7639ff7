//! Signals. The first Ctrl-C asks the work to stop and keep what it has; the second ends the process.
//! A terminal that closes may send SIGHUP more than once, so that only ever asks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

/// Set once the user asks to stop. Signals keep their default meaning until this is first called.
pub fn flag() -> Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let (asked, asked_before) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, asked_before.clone())
                .and_then(|_| flag::register(signal, asked_before.clone()))
                .and_then(|_| flag::register(signal, asked.clone()))
                .expect("SIGINT and SIGTERM can always be handled");
        }
        if !is_under_nohup() {
            flag::register(SIGHUP, asked.clone()).expect("SIGHUP can always be handled");
        }
        asked
    });
    FLAG.clone()
}

/// Whether SIGHUP is ignored. A handler would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

/// Makes a write past `ulimit -f` fail as on a full disk, instead of killing the process.
pub fn survive_file_size_limit() {
    flag::register(SIGXFSZ, Arc::default()).expect("SIGXFSZ can always be handled");
}
