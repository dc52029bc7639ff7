//! What is emulated, and the text form in which a process is told.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A machine with emulated GPUs. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// How many GPUs it has, at most [`Self::MAX_GPUS`].
    pub gpus: u32,
    /// The longest that a copy, a fill or a kernel is held back.
    pub delay: Duration,
    /// Whether the GPUs can reach each other's memory.
    pub peer_access: bool,
    /// What is wrong with every GPU.
    pub faults: Vec<Fault>,
    /// The seed of the delays.
    pub seed: u64,
}

/// Something wrong with a GPU or its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A copy from a peer's memory delivers zeros.
    PeerRead,
    /// A copy to a peer's memory has one bit of its last byte wrong.
    PeerWrite,
    /// A copy to a peer's memory writes nothing.
    LostPeerWrite,
    /// A copy from a peer's memory never ends.
    StuckPeerRead,
    /// A copy from the host has one bit of its last byte wrong.
    Upload,
    /// Queries of the driver's version, and of a GPU's memory, PCI address and peer access, succeed
    /// without an answer.
    SilentQueries,
}

impl Machine {
    /// The most GPUs that a machine can have.
    pub const MAX_GPUS: u32 = 32;
}

impl Fault {
    /// Every fault.
    pub const ALL: &[Self] = &[
        Self::PeerRead,
        Self::PeerWrite,
        Self::LostPeerWrite,
        Self::StuckPeerRead,
        Self::Upload,
        Self::SilentQueries,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::PeerRead => "peer-read",
            Self::PeerWrite => "peer-write",
            Self::LostPeerWrite => "lost-peer-write",
            Self::StuckPeerRead => "stuck-peer-read",
            Self::Upload => "upload",
            Self::SilentQueries => "silent-queries",
        }
    }

    /// The fault with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|fault| fault.name() == name)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gpus={},delay-ns={}", self.gpus, self.delay.as_nanos())?;
        write!(f, ",peer-access={},seed={}", self.peer_access, self.seed)?;
        self.faults.iter().try_for_each(|fault| write!(f, ",fault={}", fault.name()))
    }
}

impl FromStr for Machine {
    /// The setting that is wrong.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut machine = Self::default();
        for setting in text.split(',') {
            machine.apply(setting).ok_or(setting)?;
        }
        Ok(machine)
    }
}

impl Machine {
    fn apply(&mut self, setting: &str) -> Option<()> {
        let (name, value) = setting.split_once('=')?;
        match name {
            "gpus" => self.gpus = value.parse().ok().filter(|&gpus| gpus <= Self::MAX_GPUS)?,
            "delay-ns" => self.delay = Duration::from_nanos(value.parse().ok()?),
            "peer-access" => self.peer_access = value.parse().ok()?,
            "seed" => self.seed = value.parse().ok()?,
            "fault" => self.faults.push(Fault::named(value)?),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_survives_its_text_form() {
        let delay = Duration::from_micros(1500);
        let machine = Machine {
            gpus: 3,
            delay,
            peer_access: true,
            faults: Fault::ALL.into(),
            seed: u64::MAX,
        };
        assert_eq!(machine.to_string().parse(), Ok(machine));
    }

    #[test]
    fn a_bad_setting_is_named() {
        for bad in ["gpus=33", "fault=melt", "colour=blue", "seed"] {
            assert_eq!(format!("gpus=2,{bad}").parse::<Machine>(), Err(bad.to_owned()));
        }
    }
}
