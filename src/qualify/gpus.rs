//! Intel GPUs, examined in a process of their own: a faulty driver may hang it or kill it.

use std::process::Command;
use std::time::{Duration, Instant};

use p2pfuzz_hw::peer::{LevelZero, Outcome, PeerCopy};
use p2pfuzz_hw::{Options, Session};
use p2pfuzz_schedule::BackendError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Check, Status};

/// With these words, the worker program passes its next argument to [`answer`].
const COMMAND: [&str; 2] = ["doctor", "--ask-level-zero"];
const INVENTORY: &str = "inventory";
const COPIES: &str = "copies";
/// Tells the answer from whatever a driver prints.
const MARK: &str = "p2pfuzz answers: ";

const INVENTORY_TIME: Duration = Duration::from_secs(60);
const TIME_PER_PAIR: Duration = Duration::from_secs(10);

/// What Level Zero finds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpus {
    /// The loader that found them.
    pub loader: String,
    /// A line on each GPU: its name, PCI address, memory and driver.
    pub devices: Vec<String>,
    /// How many of them torch and oneCCL use: an integrated GPU counts only if it is alone.
    pub usable: usize,
    /// `[i][j]`: whether GPU `i` can reach GPU `j`'s memory, if the driver says.
    pub peer_access: Vec<Vec<Option<bool>>>,
}

impl Gpus {
    /// Fails with [`BackendError::Missing`] where there is no loader or no GPU.
    pub fn find(options: &Options) -> Result<Self, BackendError> {
        ask(options, INVENTORY, INVENTORY_TIME)
    }

    /// Has each GPU read and write each other's memory: a check for each ordered pair.
    pub fn test_peer_copies(&self, options: &Options) -> Vec<Check> {
        let pairs = (self.devices.len() * self.devices.len().saturating_sub(1)) as u32;
        if pairs == 0 {
            return Vec::new();
        }
        let start = Instant::now();
        ask(options, COPIES, INVENTORY_TIME + TIME_PER_PAIR * pairs).unwrap_or_else(|error| {
            vec![Check::new("peer copies", Status::Unfinished, error).took(start.elapsed())]
        })
    }

    /// The devices and the peer-access matrix, for a person.
    pub fn describe(&self) -> String {
        let mut lines = vec![format!("{} found through {}", self.devices.len(), self.loader)];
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

#[derive(Serialize, Deserialize)]
enum Answer<T> {
    Found(T),
    Missing(String),
    Failed(String),
}

fn ask<T: DeserializeOwned>(
    options: &Options,
    question: &str,
    limit: Duration,
) -> Result<T, BackendError> {
    let mut command = Command::new(&options.worker);
    let finished = Session::new(options)?.run(command.args(COMMAND).arg(question), limit)?;
    let line = finished.stdout.lines().find_map(|line| line.strip_prefix(MARK));
    match line.and_then(|line| serde_json::from_str(line).ok()) {
        Some(Answer::Found(found)) => Ok(found),
        Some(Answer::Missing(why)) => Err(BackendError::Missing(why)),
        Some(Answer::Failed(why)) => Err(BackendError::Failed(why)),
        None => Err(BackendError::Failed(format!("Level Zero's process {}", finished.story()))),
    }
}

/// The other process's half: what it prints.
pub fn answer(question: &str) -> String {
    let answer = match LevelZero::open() {
        Ok(level_zero) if question == COPIES => {
            let copies = level_zero.test_peer_copies();
            let pairs = copies.chunk_by(|a, b| (a.device, a.peer) == (b.device, b.peer));
            Answer::Found(serde_json::json!(pairs.map(check_pair).collect::<Vec<_>>()))
        }
        Ok(level_zero) => Answer::Found(serde_json::json!(list(&level_zero))),
        Err(BackendError::Missing(why)) => Answer::Missing(why),
        Err(error) => Answer::Failed(error.to_string()),
    };
    format!("\n{MARK}{}\n", serde_json::json!(answer))
}

fn list(level_zero: &LevelZero) -> Gpus {
    let inventory = level_zero.inventory();
    let discrete = inventory.devices.iter().filter(|gpu| !gpu.integrated).count();
    Gpus {
        loader: inventory.loader.display().to_string(),
        devices: inventory.devices.iter().map(ToString::to_string).collect(),
        usable: if discrete > 0 { discrete } else { inventory.devices.len() },
        peer_access: inventory.peer_access.clone(),
    }
}

fn check_pair(copies: &[PeerCopy]) -> Check {
    let name = format!("GPU {} with GPU {}'s memory", copies[0].device, copies[0].peer);
    let failures: Vec<_> =
        copies.iter().filter(|copy| copy.is_failure()).map(ToString::to_string).collect();
    match copies[0].outcome {
        _ if !failures.is_empty() => Check::new(name, Status::Failed, failures.join("\n")),
        Outcome::NoAccess => Check::new(name, Status::Skipped, "no peer access"),
        _ => Check::new(name, Status::Passed, "direct reads and writes delivered every byte"),
    }
}
