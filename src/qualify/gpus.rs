//! Intel GPUs, examined in a process of their own: a faulty driver may hang it or kill it.

use std::process::Command;
use std::time::{Duration, Instant};

use p2pfuzz_hw::peer::{Inventory, Outcome, PeerCopy};
use p2pfuzz_hw::{Options, Session, emulator};
use p2pfuzz_schedule::BackendError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Check, Status};

const INVENTORY_TIME: Duration = Duration::from_secs(60);
const TIME_PER_PAIR: Duration = Duration::from_secs(10);

/// What Level Zero finds.
#[derive(Clone, Debug, Serialize)]
pub struct Gpus {
    /// The loader that found them.
    pub loader: String,
    /// A line on each GPU: its name, PCI address, memory and driver.
    pub devices: Vec<String>,
    /// How many of them torch and oneCCL use: an integrated GPU counts only if it is alone.
    pub usable: usize,
    /// `[i][j]`: whether GPU `i` can reach GPU `j`'s memory, if the driver says.
    pub peer_access: Vec<Vec<Option<bool>>>,
    /// Whether they are the emulator's.
    pub emulated: bool,
    #[serde(skip)]
    emulator: Option<emulator::Options>,
}

impl Gpus {
    /// Fails with [`BackendError::Missing`] where there is no loader or no GPU.
    /// With `emulator` it finds the emulated GPUs, and not this machine's.
    pub fn find(
        emulator: Option<&emulator::Options>,
        options: &Options,
    ) -> Result<Self, BackendError> {
        let Inventory { loader, devices, peer_access, .. } =
            ask("gpus", emulator, options, INVENTORY_TIME)?;
        let discrete = devices.iter().filter(|gpu| !gpu.integrated).count();
        Ok(Self {
            loader: loader.display().to_string(),
            devices: devices.iter().map(ToString::to_string).collect(),
            usable: if discrete > 0 { discrete } else { devices.len() },
            peer_access,
            emulated: emulator.is_some(),
            emulator: emulator.cloned(),
        })
    }

    /// Has each GPU read and write each other's memory: a check for each ordered pair.
    pub fn test_peer_copies(&self, options: &Options) -> Vec<Check> {
        let pairs = (self.devices.len() * self.devices.len().saturating_sub(1)) as u32;
        if pairs == 0 {
            return Vec::new();
        }
        let start = Instant::now();
        let limit = INVENTORY_TIME + TIME_PER_PAIR * pairs;
        match ask::<Vec<PeerCopy>>("peer-copies", self.emulator.as_ref(), options, limit) {
            Ok(copies) => {
                let pairs = copies.chunk_by(|a, b| (a.device, a.peer) == (b.device, b.peer));
                let has_answer = |it: &PeerCopy| self.peer_access[it.device][it.peer].is_some();
                pairs.map(|copies| check_pair(copies, has_answer(&copies[0]))).collect()
            }
            Err(error) => {
                vec![Check::new("peer copies", Status::Unfinished, error).took(start.elapsed())]
            }
        }
    }

    /// The devices and the peer-access matrix, for a person.
    pub fn describe(&self) -> String {
        let count = self.devices.len();
        let mut lines = vec![match self.emulated {
            true => format!("{count} emulated"),
            false => format!("{count} found through {}", self.loader),
        }];
        lines.extend(
            self.devices.iter().enumerate().map(|(gpu, line)| format!("GPU {gpu}: {line}")),
        );
        for (gpu, row) in self.peer_access.iter().enumerate().filter(|(_, row)| row.len() > 1) {
            let cells = row.iter().enumerate().map(|(peer, access)| match access {
                _ if peer == gpu => "-",
                Some(true) => "yes",
                Some(false) => "no",
                None => "?",
            });
            let cells: String = cells.map(|cell| format!("{cell:>4}")).collect();
            lines.push(format!("peer access from GPU {gpu}:{cells}"));
        }
        lines.join("\n")
    }
}

/// Has the worker program do `job`, one of those of [`p2pfuzz_hw::worker::main`].
fn ask<T: DeserializeOwned>(
    job: &str,
    emulator: Option<&emulator::Options>,
    options: &Options,
    limit: Duration,
) -> Result<T, BackendError> {
    let mut command = Command::new(&options.worker);
    command.args(["worker", job]);
    if let Some(emulator) = emulator {
        command.envs(emulator.environment()?);
    }
    Session::new(options)?.ask("Level Zero's process", &mut command, limit)
}

/// `has_answer` is whether the driver said if this pair has peer access.
fn check_pair(copies: &[PeerCopy], has_answer: bool) -> Check {
    let name = format!("GPU {} with GPU {}'s memory", copies[0].device, copies[0].peer);
    let failures: Vec<_> =
        copies.iter().filter(|copy| copy.is_failure()).map(ToString::to_string).collect();
    match copies[0].outcome {
        _ if !failures.is_empty() && !has_answer => {
            let doubt =
                "the driver doesn't say whether they have peer access, and the copies failed";
            Check::new(name, Status::Unfinished, format!("{doubt}\n{}", failures.join("\n")))
        }
        _ if !failures.is_empty() => Check::new(name, Status::Failed, failures.join("\n")),
        Outcome::NoAccess => Check::new(name, Status::Skipped, "no peer access"),
        _ => Check::new(name, Status::Passed, "direct reads and writes delivered every byte"),
    }
}
