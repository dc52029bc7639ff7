//! Runs a finding's programs by themselves, to see how often they fail.

use std::thread;
use std::time::{Duration, Instant};

use p2pfuzz_hw::emulator::REFUSAL_PREFIX;
use p2pfuzz_hw::{Options, redact_text};
use p2pfuzz_schedule::Device;
use serde::Serialize;

use super::scratch::Scratch;
use super::{Finding, Programs};
use crate::fuzz::compare::Symptom;
use crate::output::export::Reproducer;
use crate::output::report::last_output;

/// A program that fails this often in a row is not run again.
const RUNS_MIN: u32 = 2;
/// One that sometimes passes is run up to this often, to estimate its rate.
const RUNS_MAX: u32 = 5;
/// No run beyond the least number starts after this much time.
const EXTRA_RUNS_TIME: Duration = Duration::from_secs(6);
/// The timeout for a hang. The program with the workaround gets the same, as a control.
const HANG_SECONDS: u64 = 3;
/// A GPU compiles its kernels and makes its communicators within that time.
const HANG_SECONDS_ON_GPU: u64 = 15;

/// What came of running a finding's reproducer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Trial {
    /// It wasn't run, or couldn't be built or started. That says nothing about the backend.
    NotRun {
        /// Why not.
        reason: String,
    },
    /// Its ranks started.
    Ran {
        /// How often it failed.
        #[serde(flatten)]
        rate: Rate,
        /// What it printed when it first failed.
        output: Option<String>,
        /// How often it failed with the workaround applied.
        workaround: Option<Rate>,
    },
}

/// How often a program failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rate {
    /// How many of the `runs` failed.
    pub failures: u32,
    /// How often its ranks started.
    pub runs: u32,
}

/// How a run of a program failed.
struct Failed {
    kind: Kind,
    printed: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    WrongData,
    Hang,
    CrashOrError,
}

/// Runs the programs of a finding on a real backend with the commands at their top, within `limit`.
pub(super) fn run(
    finding: &Finding,
    programs: &Programs,
    options: &Options,
    limit: Duration,
) -> Trial {
    let trial = Scratch::new(finding, &programs.options.setup, options, limit)
        .and_then(|scratch| measure(finding, programs, &scratch));
    trial.unwrap_or_else(|reason| Trial::NotRun { reason })
}

fn measure(finding: &Finding, programs: &Programs, scratch: &Scratch) -> Result<Trial, String> {
    // Compiling takes longer than all the runs, so both programs are compiled at once.
    let workaround = thread::scope(|scope| {
        let workaround = programs.workaround.as_ref();
        let built = scope.spawn(move || workaround.filter(|each| scratch.build(each).is_ok()));
        scratch.build(&programs.repro).map(|()| built.join().unwrap_or(None))
    })?;
    let wanted = match finding.failure.symptom {
        Symptom::Hang => Kind::Hang,
        symptom if symptom.is_stop() => Kind::CrashOrError,
        _ => Kind::WrongData,
    };
    let hang_seconds = match programs.options.setup.device {
        Some(Device::Cpu | Device::Host | Device::Emulated) => HANG_SECONDS,
        _ => HANG_SECONDS_ON_GPU,
    };
    let run_once = |program: &Reproducer| {
        let timeout = (wanted == Kind::Hang).then_some(hang_seconds + program.busy_seconds);
        let output = scratch.run(program, timeout)?;
        failure(program.ranks, &redact_text(&output.verdicts), &redact_text(&output.everything))
    };

    let (mut rate, mut output) = (Rate::default(), None);
    let began = Instant::now();
    while wants_another_run(rate, began.elapsed()) {
        let failed = match run_once(&programs.repro) {
            // A failure of another kind may be the program's own, so it isn't counted.
            Ok(Some(other)) if other.kind != wanted => {
                Err(format!("it ended in another way: {}", other.printed))
            }
            result => result,
        };
        match failed {
            Ok(failed) => {
                rate.runs += 1;
                rate.failures += u32::from(failed.is_some());
                output = output.or(failed.map(|failed| failed.printed));
            }
            Err(reason) if rate.runs == 0 => return Err(reason),
            Err(_) => break,
        }
    }
    let workaround = workaround.and_then(|program| run_once(program).ok());
    let workaround = workaround.map(|failed| Rate { failures: failed.is_some().into(), runs: 1 });
    Ok(Trial::Ran { rate, output, workaround })
}

fn wants_another_run(Rate { failures, runs }: Rate, spent: Duration) -> bool {
    runs < RUNS_MIN || (failures < runs && runs < RUNS_MAX && spent < EXTRA_RUNS_TIME)
}

/// How a run failed, if it did, given its ranks' own lines and the end of all its output.
fn failure(ranks: u32, verdicts: &str, everything: &str) -> Result<Option<Failed>, String> {
    let all_say =
        |word: &str| (0..ranks).all(|rank| verdicts.contains(&format!("rank {rank}: {word}")));
    let last_lines = last_output(everything);
    if let Some(refusal) = everything.lines().find(|line| line.contains(REFUSAL_PREFIX)) {
        return Err(format!("the emulator can't run it: {refusal}"));
    }
    if !all_say("started") {
        return Err(format!("its ranks could not be started:\n{last_lines}"));
    }
    if all_say("ok") {
        return Ok(None);
    }
    // One rank's failure brings on the others', so the first counts.
    let failures: Vec<_> = verdicts.lines().filter(|line| line.contains(": FAIL: ")).collect();
    let kind = match failures.first() {
        Some(first) if first.contains("FAIL: line") => Kind::WrongData,
        Some(first) if first.contains("FAIL: expected to finish") => Kind::Hang,
        // A call that keeps Python's lock silences all but the fault handler.
        None if everything.contains("Timeout (") => Kind::Hang,
        _ => Kind::CrashOrError,
    };
    let printed = match kind == Kind::CrashOrError || failures.is_empty() {
        true => last_lines,
        false => last_output(&failures.join("\n")),
    };
    Ok(Some(Failed { kind, printed }))
}
