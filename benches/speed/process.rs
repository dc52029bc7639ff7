//! Timing whole processes.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Deserializer, Value};
use wait4::Wait4;

use crate::Result;
use crate::figure::{Amount, median};

pub const BINARY: &str = env!("CARGO_BIN_EXE_p2pfuzz");

/// A file of the checkout, or of what `just hw-setup` puts there.
pub fn in_checkout(path: &str) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if !path.exists() {
        return Err(format!("{} is missing: run `just hw-setup`", path.display()).into());
    }
    Ok(path)
}

pub fn python() -> Result<PathBuf> {
    in_checkout(".hw/torch/bin/python")
}

/// `p2pfuzz` with these space-separated arguments.
pub fn p2pfuzz(args: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(args.split(' '));
    command
}

/// What a successful process cost, and what it printed.
pub struct Usage {
    pub seconds: f64,
    pub peak_megabytes: f64,
    pub stdout: String,
}

impl Usage {
    pub fn time(&self) -> Amount {
        Amount(self.seconds * 1e3, "ms")
    }

    pub fn memory(&self) -> Amount {
        Amount(self.peak_megabytes, "MB")
    }

    /// A number in the JSON object that it printed, perhaps among a library's warnings.
    pub fn number(&self, key: &str) -> Result<f64> {
        let from_brace = &self.stdout[self.stdout.find('{').unwrap_or(0)..];
        let object = Value::deserialize(&mut Deserializer::from_str(from_brace))?;
        Ok(object[key].as_f64().ok_or_else(|| format!("no `{key}` in {object}"))?)
    }
}

/// A process that is being timed.
pub struct Running {
    pub child: Child,
    line: String,
    started: Instant,
    stdout: File,
    stderr: File,
}

pub fn start(command: &mut Command) -> Result<Running> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (line, started) = (format!("{command:?}"), Instant::now());
    let child = command.spawn().map_err(|cause| format!("cannot start {line}: {cause}"))?;
    Ok(Running { child, line, started, stdout, stderr })
}

impl Running {
    pub fn finish(self) -> Result<Usage> {
        let ended = self.child.wait4()?;
        let seconds = self.started.elapsed().as_secs_f64();
        let read = |mut file: File| file.rewind().and_then(|()| io::read_to_string(file));
        let (stdout, stderr) = (read(self.stdout)?, read(self.stderr)?);
        if !ended.status.success() {
            return Err(
                format!("{} ended with {}\n{stdout}{stderr}", self.line, ended.status).into()
            );
        }
        Ok(Usage { seconds, peak_megabytes: ended.rusage.maxrss as f64 / 1e6, stdout })
    }
}

pub fn measure(command: &mut Command) -> Result<Usage> {
    start(command)?.finish()
}

/// The median cost of each command. They take turns, so that a noisy moment hits all of them.
pub fn medians<const N: usize>(runs: usize, mut commands: [Command; N]) -> Result<[Usage; N]> {
    let mut usages = [(); N].map(|()| Vec::new());
    for _ in 0..runs {
        for (command, usages) in commands.iter_mut().zip(&mut usages) {
            usages.push(measure(command)?);
        }
    }
    Ok(usages.map(|mut usages| Usage {
        seconds: median(usages.iter().map(|usage| usage.seconds)),
        peak_megabytes: median(usages.iter().map(|usage| usage.peak_megabytes)),
        stdout: usages.swap_remove(0).stdout,
    }))
}
