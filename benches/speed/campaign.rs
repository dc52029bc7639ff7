//! `fuzz`: its rate on the simulator, and its memory over a long run.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::Result;
use crate::figure::{self, Amount, Target, median};
use crate::process::{self, Usage, medians, p2pfuzz};

const SCHEDULES: u32 = 1_000_000;
const LONG_RUN_SECONDS: u64 = 600;

fn fuzz(args: &str, out: &Path) -> Command {
    let mut command = p2pfuzz(&format!("fuzz --seed 1 --json {args} --out"));
    command.arg(out);
    command
}

pub fn rate() -> Result {
    let out = tempfile::tempdir()?;
    let with_jobs =
        |jobs| fuzz(&format!("--backend sim --runs {SCHEDULES} --jobs {jobs}"), out.path());
    let [one, two] = medians(5, [1, 2].map(with_jobs))?;
    let rate =
        |usage: &Usage| usage.number("schedules").map(|n| Amount(n / usage.seconds, "schedules/s"));
    let size = Amount(one.number("messages")? / one.number("schedules")?, "messages");
    figure::alone("`fuzz --backend sim` on one core", rate(&one)?, Target::AtLeast(100_000.0));
    figure::alone("The mean size of its schedules", size, Target::None);
    figure::beside("`--jobs 2`, against one", rate(&two)?, rate(&one)?, Target::AtLeast(1.8));
    Ok(())
}

/// The two campaigns run side by side, since their speed doesn't matter here.
pub fn memory() -> Result {
    let out = tempfile::tempdir()?;
    let long = |backend| {
        fuzz(&format!("--backend {backend} --jobs 1 --time {LONG_RUN_SECONDS}s"), out.path())
    };
    let mut gloo = long("torch:gloo");
    // It is sure to find Gloo's hang on a second wait.
    gloo.arg("--python").arg(process::python()?).arg("--expect-failure");
    let campaigns =
        [("sim", process::start(&mut long("sim"))?), ("Gloo", process::start(&mut gloo)?)];

    let (started, mut samples) = (Instant::now(), Vec::new());
    while started.elapsed().as_secs() < LONG_RUN_SECONDS {
        let minute = started.elapsed().as_secs() / 60 + 1;
        let sizes = campaigns.each_ref().map(|(_, running)| family_megabytes(running.child.id()));
        samples.push((minute, sizes));
        thread::sleep(Duration::from_secs(1));
    }
    for (index, (name, running)) in campaigns.into_iter().enumerate() {
        running.finish()?;
        let minute = |number| {
            let within = samples.iter().filter(|(minute, _)| *minute == number);
            Amount(median(within.map(|(_, sizes)| sizes[index])), "MB")
        };
        if minute(10).0 == 0.0 {
            return Err(format!("the campaign on {name} ended early").into());
        }
        let what = format!("Memory of a campaign on {name} in minute 10, against minute 2");
        figure::beside(&what, minute(10), minute(2), Target::AtMost(1.1));
    }
    Ok(())
}

/// The memory of a process and its descendants, with pages that they share counted once.
fn family_megabytes(pid: u32) -> f64 {
    // A process may end at any moment, and then has no memory and no children.
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let process = Path::new("/proc").join(pid.to_string());
    let rollup = read(&process.join("smaps_rollup"));
    let kilobytes = (rollup.lines().find_map(|line| line.strip_prefix("Pss:")))
        .and_then(|amount| amount.trim_end_matches("kB").trim().parse().ok());
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let children: String = threads.map(|thread| read(&thread.path().join("children"))).collect();
    let of_children = children.split_whitespace().flat_map(str::parse).map(family_megabytes);
    kilobytes.unwrap_or(0.0) * 1024.0 / 1e6 + of_children.sum::<f64>()
}
