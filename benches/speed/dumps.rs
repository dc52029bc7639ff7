//! `check` on Flight Recorder dumps, beside torch's own analyzer.

use std::process::Command;

use tempfile::TempDir;

use crate::Result;
use crate::figure::{self, Amount, Target};
use crate::process::{Usage, in_checkout, measure, medians, p2pfuzz, python};

const RANKS: u32 = 1024;
const ENTRIES: u32 = 2000;

/// The analyzer, less the time that it takes to import torch. It logs to standard error.
const ANALYZER: &str = "
import json, sys, time
sys.stderr = sys.stdout
from torch.distributed.flight_recorder import fr_trace
start = time.perf_counter()
fr_trace.main(sys.argv[2:])
json.dump(time.perf_counter() - start, open(sys.argv[1], 'w'))
";

fn job(ranks: u32, entries: u32) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let mut write = Command::new(python()?);
    write.arg(in_checkout("benches/speed/dumps.py")?).arg(folder.path());
    measure(write.args([ranks, entries].map(|number| number.to_string())))?;
    Ok(folder)
}

fn check(job: &TempDir) -> Command {
    let mut command = p2pfuzz("check --expect-failure");
    command.arg(job.path());
    command
}

/// A time counts only for the right answer.
fn require(usage: &Usage, answer: &str) -> Result {
    if usage.stdout.contains(answer) {
        return Ok(());
    }
    Err(format!("expected `{answer}` in:\n{}", usage.stdout).into())
}

fn analyzer_seconds(job: &TempDir) -> Result<f64> {
    let seconds = tempfile::NamedTempFile::new()?;
    let mut analyzer = Command::new(python()?);
    let usage = measure(analyzer.args(["-c", ANALYZER]).args([seconds.path(), job.path()]))?;
    require(&usage, "missing ranks: {5}")?;
    Ok(serde_json::from_reader(seconds)?)
}

/// `DUMPS_RANKS` sets another number of ranks: a multiple of 8.
pub fn against_analyzer() -> Result {
    let ranks = std::env::var("DUMPS_RANKS").map_or(Ok(RANKS), |ranks| ranks.parse())?;
    let (base_job, longer_job) = (job(ranks, ENTRIES)?, job(ranks, 10 * ENTRIES)?);
    let [base] = medians(3, [check(&base_job)])?;
    let longer = measure(&mut check(&longer_job))?;
    for usage in [&base, &longer] {
        require(usage, "cause stopped-rank, at rank 5\n")?;
    }
    let target = Target::AtMost(12.0);
    figure::beside("Time with ten times the entries", longer.time(), base.time(), target);
    figure::beside("Memory with ten times the entries", longer.memory(), base.memory(), target);

    let rate = |seconds| Amount(f64::from(ranks * ENTRIES) / seconds, "entries/s");
    let what = format!("`check` on {ranks} dumps of {ENTRIES} entries, against torch's analyzer");
    let theirs = rate(analyzer_seconds(&base_job)?);
    figure::beside(&what, rate(base.seconds), theirs, Target::AtLeast(10.0));
    Ok(())
}
