//! Showing another process that the GPUs are at work.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::lock;
use crate::PROGRESS_VARIABLE;

/// The file is touched at most this often.
pub const INTERVAL: Duration = Duration::from_millis(20);

/// Touches the file that [`PROGRESS_VARIABLE`] names, if there is one.
pub fn show() {
    static PATH: LazyLock<Option<OsString>> = LazyLock::new(|| env::var_os(PROGRESS_VARIABLE));
    static LAST_SHOWN: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last_shown = lock(&LAST_SHOWN);
    if last_shown.is_none_or(|time| time.elapsed() >= INTERVAL) {
        *last_shown = Some(Instant::now());
        if let Some(file) = PATH.as_ref().and_then(|path| File::open(path).ok()) {
            // If this fails, nobody is watching.
            let _ = file.set_modified(SystemTime::now());
        }
    }
}
