//! Runs a finding's programs by themselves, to see how often they fail.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

use p2pfuzz_hw::{Finished, Launcher, Options, Session};
use serde::Serialize;

use super::{Finding, Programs};
use crate::fuzz::compare::Symptom;
use crate::output::export::{Device, Language, Reproducer, Setup};
use crate::output::report::escape;

const RUNS_MIN: u32 = 2;
const RUNS_MAX: u32 = 5;
/// No run beyond the least number starts after this much time.
const BUDGET: Duration = Duration::from_secs(6);
/// The timeout for a hang. The program with the way around gets the same, as a control.
const HANG_SECONDS: u64 = 3;
/// A GPU compiles its kernels and makes its communicators on the clock.
const HANG_SECONDS_ON_GPU: u64 = 15;
const BUILD_LIMIT: Duration = Duration::from_secs(180);
/// Longer than a program's own limits, so that it only ends one which ignores them.
const RUN_LIMIT: Duration = Duration::from_secs(120);

/// What came of running a finding's reproducer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
#[non_exhaustive]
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
        /// How often it failed with the way around applied.
        workaround: Option<Rate>,
    },
}

/// How often a program failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rate {
    /// How many of the `runs` failed.
    pub failures: u32,
    /// How often its ranks started.
    pub runs: u32,
}

/// Runs the programs of a finding on a real backend, with the commands at their top.
pub(super) fn run(finding: &Finding, programs: &Programs, options: &Options) -> Trial {
    attempt(finding, programs, options).unwrap_or_else(|reason| Trial::NotRun { reason })
}

fn attempt(finding: &Finding, programs: &Programs, options: &Options) -> Result<Trial, String> {
    let bench = Bench::new(finding, options)?;
    bench.build(&programs.repro)?;
    let (mut rate, mut output, began) = (Rate::default(), None, Instant::now());
    while rate.runs < RUNS_MIN || (rate.runs < RUNS_MAX && began.elapsed() < BUDGET) {
        match bench.run(&programs.repro).and_then(|failure| bench.if_like_the_finding(failure)) {
            Ok(failure) => {
                rate.runs += 1;
                rate.failures += u32::from(failure.is_some());
                output = output.or(failure);
            }
            Err(reason) if rate.runs == 0 => return Err(reason),
            Err(_) => break,
        }
    }
    let workaround = programs.workaround.as_ref().and_then(|program| {
        let failure = bench.build(program).and_then(|()| bench.run(program)).ok()?;
        Some(Rate { failures: failure.is_some().into(), runs: 1 })
    });
    Ok(Trial::Ran { rate, output, workaround })
}

/// A scratch folder on the machine of the finding. Its errors say why nothing could be learned.
struct Bench<'a> {
    finding: &'a Finding,
    setup: Setup,
    session: Session,
}

impl<'a> Bench<'a> {
    fn new(finding: &'a Finding, options: &Options) -> Result<Self, String> {
        let setup = Setup::of(&finding.target.name, &finding.environment);
        if finding.environment.facts.get("machines").is_some_and(|machines| machines != "1") {
            return Err("its ranks were on several machines".into());
        }
        if let Some(name) = setup.settings_by_rank.first() {
            return Err(format!("each rank had its own {name}, which has to be set by hand"));
        }
        let session = Session::new(options).map_err(|cause| cause.to_string())?;
        Ok(Self { finding, setup, session })
    }

    fn build(&self, program: &Reproducer) -> Result<(), String> {
        std::fs::write(self.session.dir().join(&program.file_name), &program.source)
            .map_err(|cause| format!("it could not be written to a scratch folder: {cause}"))?;
        let Some(build) = &program.commands.build else { return Ok(()) };
        match self.shell(program, build, BUILD_LIMIT)? {
            Finished { status: Some(status), .. } if status.success() => Ok(()),
            failed => Err(format!("it could not be built: the compiler {}", failed.story())),
        }
    }

    /// What the program printed, if it failed.
    fn run(&self, program: &Reproducer) -> Result<Option<String>, String> {
        let start = match program.language {
            Language::Python => self.python_ranks(program)?,
            Language::Cpp => program.commands.run.clone(),
        };
        let finished = self.shell(program, &start, RUN_LIMIT)?;
        let all_say = |word: &str| {
            (0..program.ranks).all(|rank| finished.stdout.contains(&format!("rank {rank}: {word}")))
        };
        // A flood of the library's warnings can bury the first lines.
        if !["started", "ok", "FAIL"].into_iter().any(all_say) {
            return Err(format!("its ranks could not be started: it {}", finished.story()));
        }
        let verdicts: Vec<_> =
            finished.stdout.lines().filter(|line| line.contains(": FAIL: ")).collect();
        let printed = if verdicts.is_empty() { finished.story() } else { verdicts.join("\n") };
        Ok((!all_say("ok")).then_some(printed))
    }

    /// A failure of another kind may be the program's own, so it isn't counted.
    fn if_like_the_finding(&self, failure: Option<String>) -> Result<Option<String>, String> {
        let signs: &[&str] = match self.finding.failure.symptom {
            // A call that keeps Python's lock silences all but the fault handler.
            Symptom::Hang => &["still waiting", "Timeout ("],
            Symptom::Crash | Symptom::Error => return Ok(failure),
            _ => &["FAIL: line"],
        };
        match failure {
            Some(printed) if !signs.iter().any(|sign| printed.contains(sign)) => {
                Err(format!("it ended in another way: {printed}"))
            }
            like => Ok(like),
        }
    }

    /// Starts the ranks with the finding's launcher, or else as torchrun would, which saves the
    /// seconds that torchrun takes to import torch.
    fn python_ranks(&self, program: &Reproducer) -> Result<String, String> {
        let fact = |name| self.finding.environment.facts.get(name);
        let python = fact("python-path").ok_or("its backend doesn't run on a known Python")?;
        let (ranks, script) = (program.ranks, escape::command([python, &program.file_name]));
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .map_err(|cause| format!("there is no free port on loopback: {cause}"))?
            .port();
        let launcher = fact("launcher").and_then(|text| text.parse::<Launcher>().ok());
        let start = match launcher.filter(Launcher::takes_ranks) {
            Some(launcher) => {
                let words = launcher.words(ranks);
                format!(
                    "{} {script}",
                    escape::command(words.iter().map(|word| word.to_string_lossy()))
                )
            }
            None => format!(
                "export WORLD_SIZE={ranks} LOCAL_WORLD_SIZE={ranks}
                for rank in $(seq 0 {}); do RANK=$rank LOCAL_RANK=$rank {script} & done; wait",
                ranks - 1,
            ),
        };
        Ok(format!("export MASTER_ADDR=127.0.0.1 MASTER_PORT={port}\n{start}"))
    }

    fn shell(&self, program: &Reproducer, last: &str, limit: Duration) -> Result<Finished, String> {
        let script = format!("{}\n{last}", program.commands.prepare.join("\n"));
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(self.session.dir());
        command.envs(self.setup.ccl_root.iter().map(|root| ("CCL_ROOT", root)));
        command.env_remove("REPRO_TIMEOUT").env_remove("REPRO_DEVICE");
        if self.finding.failure.symptom == Symptom::Hang {
            let on_cpu = matches!(self.setup.device, Some(Device::Cpu | Device::Host));
            let seconds = if on_cpu { HANG_SECONDS } else { HANG_SECONDS_ON_GPU };
            command.env("REPRO_TIMEOUT", (seconds + program.busy_seconds).to_string());
        }
        self.session.run(&mut command, limit).map_err(|cause| cause.to_string())
    }
}
