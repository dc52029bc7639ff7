//! The process that cleans up after a session, even one whose tool was killed.

use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use super::kill::kill_marked;
use super::remove_files_of_dead;
use super::session::{DIR_PREFIX, SESSION_VAR};

/// How long ranks take to end themselves when the tool dies. One that has begun to has lost its
/// mark, so it can't be found and waited for.
const SELF_ENDING_TIME: Duration = Duration::from_millis(500);

/// Waits until the tool closes the pipe or dies. Then it ends whatever has the session's mark,
/// which is the path of its folder. A tool that closes the pipe itself writes to it first.
pub(crate) fn main(dir: &Path) -> io::Result<()> {
    if !dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DIR_PREFIX)) {
        return Err(io::Error::other(format!("{} is no session's folder", dir.display())));
    }
    let start = SystemTime::now();
    let was_killed = io::copy(&mut io::stdin(), &mut io::sink()).unwrap_or(0) == 0;
    kill_marked(SESSION_VAR, &dir.to_string_lossy());
    if was_killed {
        sleep(SELF_ENDING_TIME);
    }
    remove_files_of_dead(start);
    std::fs::remove_dir_all(dir)
}
