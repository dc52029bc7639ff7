//! The process that cleans up after a session, even one whose tool was killed.

use std::io::{self, BufRead};
use std::path::Path;

use super::kill::{is_running, kill_marked};
use super::remove_litter;
use super::session::{DIR_PREFIX, SESSION_VAR};

/// Reads the ids of the session's processes, one a line, until the tool closes the pipe or dies.
/// Then it ends whatever has the session's mark, which is the path of its folder.
pub(crate) fn main(dir: &Path) -> io::Result<()> {
    if !dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DIR_PREFIX)) {
        return Err(io::Error::other(format!("{} is no session's folder", dir.display())));
    }
    let mut pids = Vec::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        pids.extend(line.parse::<u32>());
        tidy_after_the_dead(&mut pids);
    }
    pids.extend(kill_marked(SESSION_VAR, &dir.to_string_lossy()));
    // Ranks that end themselves have lost their mark a moment before they are gone.
    super::poll_for(std::time::Duration::from_millis(200), || {
        tidy_after_the_dead(&mut pids);
        pids.is_empty().then_some(())
    });
    std::fs::remove_dir_all(dir)
}

fn tidy_after_the_dead(pids: &mut Vec<u32>) {
    pids.extract_if(.., |pid| !is_running(*pid)).for_each(remove_litter);
}
