//! Finding what a run of the tool leaves behind.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use crate::common::Program;

const MARK: &str = "LEFTOVERS_OF";

/// A temp folder of its own for one run, whose path also marks the run's processes.
pub struct Leftovers(TempDir);

impl Leftovers {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn track(&self, program: Program) -> Program {
        program.env("TMPDIR", self.0.path()).env(MARK, self.0.path())
    }

    /// The id and command line of each of the run's processes.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("{MARK}={}\0", self.0.path().display());
        let text =
            |path: PathBuf| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
        let process = |entry: fs::DirEntry| {
            text(entry.path().join("environ")).filter(|environment| environment.contains(&mark))?;
            let words = text(entry.path().join("cmdline"))?.replace('\0', " ");
            Some((entry.file_name().to_str()?.parse().ok()?, words.trim_end().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect()
    }

    /// Waits until `count` of the run's processes satisfy `wanted`, and gives their ids.
    pub fn wait_for(&self, count: usize, wanted: impl Fn(i32, &str) -> bool) -> Vec<i32> {
        let matching = || self.processes().into_iter().filter(|(pid, words)| wanted(*pid, words));
        let mut pids = Vec::new();
        let found = eventually(|| {
            pids = matching().map(|(pid, _)| pid).collect();
            pids.len() >= count
        });
        assert!(found, "only these run: {:?}", self.processes());
        pids
    }

    #[track_caller]
    pub fn assert_none_soon(&self) {
        let files = || self.0.path().read_dir().unwrap().collect::<Vec<_>>();
        let is_clean = eventually(|| self.processes().is_empty() && files().is_empty());
        assert!(is_clean, "left behind: {:?} and {:?}", self.processes(), files());
    }
}

pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}
