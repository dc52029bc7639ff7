//! Whether a process's threads got a CPU when they wanted one, by the kernel's accounts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use procfs::process::{Process, Schedstat};

/// A thread that gets a tenth of a CPU isn't starved: timeouts allow for that.
const SLOWDOWN: u64 = 10;
/// What a turn on a CPU is worth by itself. A thread that polls gives most of its turn away.
const TIME_SLICE_NANOS: u64 = 10_000_000;

/// A process's use of CPUs since the account was opened.
pub(crate) struct CpuAccount {
    opened: Instant,
    /// By thread, its counters at that time, and whether it has had its chance since.
    threads: HashMap<i32, (Schedstat, bool)>,
}

pub(crate) struct CpuUsage {
    /// How often any of the threads was given a CPU.
    pub time_slices: u64,
    /// Whether some thread has yet to have its chance.
    pub is_starved: bool,
}

impl CpuAccount {
    /// `None` if the kernel keeps no such accounts.
    pub fn open(process: &Process) -> Option<Self> {
        let threads = process.tasks().ok()?.flatten();
        let counters = threads.filter_map(|thread| Some((thread.tid, thread.schedstat().ok()?)));
        let threads: HashMap<_, _> = counters.map(|(tid, counts)| (tid, (counts, false))).collect();
        let is_kept = threads.values().any(|(counters, _)| counters.pcount > 0);
        is_kept.then(|| Self { opened: Instant::now(), threads })
    }

    /// A thread has had its chance once it has slept or run for what is worth `chance`.
    pub fn read(&mut self, process: &Process, chance: Duration) -> CpuUsage {
        let mut usage = CpuUsage { time_slices: 0, is_starved: false };
        for thread in process.tasks().into_iter().flatten().flatten() {
            let Some((before, has_had_chance)) = self.threads.get_mut(&thread.tid) else {
                continue;
            };
            let (Ok(stat), Ok(now)) = (thread.stat(), thread.schedstat()) else { continue };
            let time_slices = now.pcount.saturating_sub(before.pcount);
            let ran = now.sum_exec_runtime.saturating_sub(before.sum_exec_runtime);
            let waited = now.run_delay.saturating_sub(before.run_delay);
            // A wait is counted only when it ends, so the sum is right only for a sleeping thread.
            let slept = match stat.state {
                'R' | 'T' | 't' => 0,
                _ => (self.opened.elapsed().as_nanos() as u64).saturating_sub(ran + waited),
            };
            let worth = slept + ran * SLOWDOWN + time_slices * TIME_SLICE_NANOS;
            *has_had_chance |= Duration::from_nanos(worth) >= chance;
            usage.time_slices += time_slices;
            usage.is_starved |= !*has_had_chance;
        }
        usage
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::process::poll_for;

    #[test]
    fn a_thread_is_starved_until_it_has_slept_or_run() {
        const CHANCE: Duration = Duration::from_millis(500);
        let cpu = Process::myself().unwrap().stat().unwrap().processor.unwrap().to_string();
        let start = |words: &[&str]| Command::new("taskset").args(["-c", &cpu]).args(words).spawn();
        let spin = "while :; do :; done";
        let mut children = [
            start(&["chrt", "--idle", "0", "sh", "-c", spin]).unwrap(),
            start(&["sh", "-c", spin]).unwrap(),
            start(&["sleep", "100"]).unwrap(),
        ];
        let processes = children.each_ref().map(|child| Process::new(child.id() as i32).unwrap());
        let is_idle_class = || processes[0].stat().unwrap().policy.filter(|&policy| policy != 0);
        poll_for(Duration::from_secs(60), is_idle_class);
        let mut accounts = processes.each_ref().map(|process| CpuAccount::open(process).unwrap());
        let starved = poll_for(Duration::from_secs(60), || {
            let starved = [0, 1, 2].map(|at| accounts[at].read(&processes[at], CHANCE).is_starved);
            (!starved[1] && !starved[2]).then_some(starved)
        });
        for child in &mut children {
            child.kill().unwrap();
        }
        assert_eq!(starved, Some([true, false, false]));
    }
}
