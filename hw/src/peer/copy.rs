//! Direct copies between two GPUs, with every byte checked.

use std::fmt;
use std::time::Duration;

use level_zero::{Context, Device, Error, HostMemory, Memory, Queue};
use p2pfuzz_schedule::Diff;
use p2pfuzz_schedule::payload::{Run, Write};
use p2pfuzz_schedule::plan::ReadId;
use serde::{Deserialize, Serialize};

/// One word, an odd length, a halo row, and more than a GPU's caches hold.
const SIZES: [usize; 4] = [4, 4099, 307_200, 20 << 20];
const TIMEOUT: Duration = Duration::from_secs(20);

/// What happened when one GPU copied from or to another's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerCopy {
    /// The GPU that ran the copy.
    pub device: usize,
    /// The GPU whose memory it reached for.
    pub peer: usize,
    /// Which way the data went.
    pub access: Access,
    /// What moved it.
    pub engine: Engine,
    /// How it went.
    pub outcome: Outcome,
}

/// What a GPU does to its peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Pulls from it, as oneCCL 2021.16's grouped receives do.
    Read,
    /// Pushes into it, as its ungrouped sends do.
    Write,
}

/// The part of a GPU that runs a copy. oneCCL uses both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// The one that runs kernels.
    Compute,
    /// One that only copies.
    Copy,
}

/// How a peer copy went, over all the sizes tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "result")]
pub enum Outcome {
    /// Every byte arrived.
    Passed,
    /// The driver denies this access, so it wasn't tried.
    NoAccess,
    /// The copy reported success and delivered something else.
    Corrupt {
        /// The length of the smallest copy that did.
        bytes: u64,
        /// How many bytes were wrong.
        wrong_bytes: u64,
        /// The first of them.
        first: u64,
        /// Whether the destination was left exactly as it had been.
        untouched: bool,
    },
    /// The copy, or the preparation for it, returned an error or never finished.
    Failed {
        /// What went wrong.
        reason: String,
    },
}

impl PeerCopy {
    /// Whether something is wrong with the driver or the hardware.
    pub fn is_failure(&self) -> bool {
        !matches!(self.outcome, Outcome::Passed | Outcome::NoAccess)
    }
}

impl fmt::Display for PeerCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.access {
            Access::Read => "reads from",
            Access::Write => "writes to",
        };
        let engine = match self.engine {
            Engine::Compute => "compute",
            Engine::Copy => "copy",
        };
        write!(
            f,
            "GPU {} {verb} GPU {} ({engine} engine): {}",
            self.device, self.peer, self.outcome
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("every byte arrived"),
            Self::NoAccess => f.write_str("no peer access"),
            Self::Corrupt { bytes, untouched: true, .. } => {
                write!(f, "none of {bytes} bytes arrived")
            }
            Self::Corrupt { bytes, wrong_bytes, first, .. } => {
                write!(f, "{wrong_bytes} of {bytes} bytes wrong, from offset {first}")
            }
            Self::Failed { reason } => f.write_str(reason),
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::Failed { reason: error.to_string() }
    }
}

/// Runs the copies. Each buffer gets content of its own, so stale memory can't pass for data.
pub(super) struct Tester<'a> {
    devices: &'a [Device],
    /// How long a copy may take.
    timeout: Duration,
    writes: u32,
}

impl<'a> Tester<'a> {
    pub fn new(devices: &'a [Device]) -> Self {
        Self { devices, timeout: TIMEOUT, writes: 0 }
    }

    pub fn test_pair(&mut self, device: usize, peer: usize, reachable: bool) -> Vec<PeerCopy> {
        let mut copies = Vec::new();
        for engine in [Engine::Compute, Engine::Copy] {
            if engine == Engine::Copy && find_engine(&self.devices[device], engine).is_err() {
                continue;
            }
            for access in [Access::Read, Access::Write] {
                let mut copy =
                    PeerCopy { device, peer, access, engine, outcome: Outcome::NoAccess };
                if reachable {
                    copy.outcome = self.attempt(&copy).err().unwrap_or(Outcome::Passed);
                }
                copies.push(copy);
            }
        }
        copies
    }

    fn attempt(&mut self, copy: &PeerCopy) -> Result<(), Outcome> {
        let device = &self.devices[copy.device];
        // A context of its own, so that a copy that hangs doesn't take the later ones with it.
        let context = Context::new(device.driver())?;
        let queue = context.queue(device, find_engine(device, copy.engine)?, self.timeout)?;
        let [from, to] = match copy.access {
            Access::Read => [copy.peer, copy.device],
            Access::Write => [copy.device, copy.peer],
        };
        for len in SIZES {
            let mut source = self.buffer(&context, from, len)?;
            let mut destination = self.buffer(&context, to, len)?;
            queue.copy(&mut destination.memory, &source.memory)?;
            if let Some(Diff { wrong_bytes, first, .. }) = destination.compare(source.content)? {
                let untouched = destination.compare(destination.content)?.is_none();
                return Err(Outcome::Corrupt { bytes: len as u64, wrong_bytes, first, untouched });
            }
            source.require_intact("the copy changed its source")?;
        }
        Ok(())
    }

    fn buffer<'c>(
        &mut self,
        context: &'c Context,
        gpu: usize,
        len: usize,
    ) -> Result<Buffer<'c>, Outcome> {
        let device = &self.devices[gpu];
        self.writes += 1;
        let write = Write { id: self.writes, specials: None };
        let mut buffer = Buffer {
            memory: context.device_memory(device, len)?,
            staging: context.host_memory(len)?,
            queue: context.queue(device, find_engine(device, Engine::Compute)?, self.timeout)?,
            content: Run { write, offset: 0, len: len as u64 },
        };
        write.fill(0, buffer.staging.bytes()?);
        buffer.queue.upload(&mut buffer.memory, &buffer.staging)?;
        buffer.require_intact(&format!("GPU {gpu} spoils copies from or to the host"))?;
        Ok(buffer)
    }
}

/// Memory on one GPU, which that GPU alone fills and reads back.
struct Buffer<'a> {
    memory: Memory<'a>,
    staging: HostMemory<'a>,
    queue: Queue<'a>,
    content: Run,
}

impl Buffer<'_> {
    fn compare(&mut self, expected: Run) -> Result<Option<Diff>, Error> {
        // No payload byte is zero, so a download that does nothing shows.
        self.staging.bytes()?.fill(0);
        self.queue.download(&mut self.staging, &self.memory)?;
        Ok(Diff::between(ReadId(0), &[expected], self.staging.bytes()?))
    }

    fn require_intact(&mut self, otherwise: &str) -> Result<(), Outcome> {
        match self.compare(self.content)? {
            None => Ok(()),
            Some(_) => Err(Outcome::Failed { reason: otherwise.to_owned() }),
        }
    }
}

fn find_engine(device: &Device, kind: Engine) -> Result<level_zero::Engine, Outcome> {
    let wanted = |engine: &level_zero::Engine| engine.computes() == (kind == Engine::Compute);
    let found = device.engines()?.into_iter().find(wanted);
    found.ok_or_else(|| Outcome::Failed { reason: "the GPU lists no such engine".to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::emulator::{Fault, Options};
    use crate::peer::LevelZero;

    #[test]
    fn a_copy_that_never_ends_does_not_take_the_next_with_it() {
        let options = Options { faults: vec![Fault::StuckPeerRead], ..Options::default() };
        let devices = LevelZero::open_emulated(&options).unwrap().devices;
        let mut tester = Tester { timeout: Duration::from_secs(2), ..Tester::new(&devices) };
        let (engine, outcome) = (Engine::Copy, Outcome::Passed);
        let read = PeerCopy { device: 0, peer: 1, access: Access::Read, engine, outcome };
        let stuck = tester.attempt(&read).unwrap_err();
        assert_eq!(stuck.to_string(), "a copy had not finished after 2s");
        tester.timeout = TIMEOUT;
        assert_eq!(tester.attempt(&PeerCopy { access: Access::Write, ..read }), Ok(()));
    }
}
