//! What a backend ran on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Device, TorchRelease, Transport};

/// What reports have in place of a value that may be a credential.
pub const REDACTED: &str = "REDACTED";

/// What a maintainer needs to know to set up the same run. It holds no secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    /// How the ranks were started, and what they called.
    pub facts: Facts,
    /// One line for each device in use.
    pub devices: Vec<String>,
    /// The communication libraries and runtimes that the ranks really mapped.
    pub libraries: Vec<Library>,
    /// The ranks' environment variables that steer those libraries.
    pub settings: BTreeMap<String, SettingValue>,
}

/// Single facts about a launch. In JSON, and from a worker, they are one table of texts by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Facts {
    /// Where the buffers lived.
    pub device: Option<Device>,
    /// For an emulated device: the options of `p2pfuzz emulate` that give it again.
    pub emulator_options: Vec<String>,
    /// oneCCL's transport.
    pub transport: Option<Transport>,
    /// The prefix that oneCCL is installed in.
    pub ccl_root: Option<String>,
    /// The torch whose calls to oneCCL the ranks imitated.
    pub as_torch: Option<TorchRelease>,
    /// The interpreter that ran the ranks.
    pub python_path: Option<String>,
    /// The launcher's command, without its credentials.
    pub launcher: Option<String>,
    /// How many machines the ranks were on.
    pub machines: Option<usize>,
    /// The rest: releases by name, such as `torch` and `driver`, and facts that differ by rank.
    pub other: BTreeMap<String, String>,
}

/// What one variable held in the ranks. In JSON it is its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum SettingValue {
    /// The same on every rank.
    Shared(String),
    /// Each rank's own, as in `0 (rank 0), 1 (rank 1)`.
    ByRank(String),
    /// It may be a credential.
    Withheld,
}

/// A shared library in the memory of some ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    /// The file that was mapped.
    pub path: String,
    /// Its release, where that can be told.
    pub version: Option<String>,
    /// The ranks that mapped it.
    pub ranks: Vec<crate::Rank>,
}

impl Environment {
    /// Whether the ranks' GPUs were emulated.
    pub fn is_emulated(&self) -> bool {
        self.facts.device == Some(Device::Emulated)
    }

    /// The value that every rank had for a variable.
    pub fn setting(&self, name: &str) -> Option<&str> {
        match self.settings.get(name)? {
            SettingValue::Shared(value) => Some(value),
            SettingValue::ByRank(_) | SettingValue::Withheld => None,
        }
    }
}

impl Facts {
    /// Each fact's name and text, in the order of the names.
    pub fn texts(&self) -> BTreeMap<String, String> {
        self.clone().into()
    }
}

impl From<BTreeMap<String, String>> for Facts {
    fn from(texts: BTreeMap<String, String>) -> Self {
        let mut facts = Self::default();
        for (name, text) in texts {
            match name.as_str() {
                // Stored findings have `device: gpu` beside it, which comes first and gives way.
                "emulator" => {
                    facts.device = Some(Device::Emulated);
                    facts.emulator_options = text.split_whitespace().map(String::from).collect();
                }
                "device" if let Some(device) = Device::named(&text) => facts.device = Some(device),
                "transport" if let Some(it) = Transport::named(&text) => facts.transport = Some(it),
                "as-torch" if let Ok(release) = text.parse() => facts.as_torch = Some(release),
                "machines" if let Ok(count) = text.parse() => facts.machines = Some(count),
                "ccl-root" => facts.ccl_root = Some(text),
                "python-path" => facts.python_path = Some(text),
                "launcher" => facts.launcher = Some(text).filter(|text| text != "none"),
                _ => drop(facts.other.insert(name, text)),
            }
        }
        facts
    }
}

impl From<Facts> for BTreeMap<String, String> {
    fn from(facts: Facts) -> Self {
        let is_emulated = facts.device == Some(Device::Emulated);
        let typed = [
            ("device", facts.device.map(|device| device.name().into())),
            ("emulator", is_emulated.then(|| facts.emulator_options.join(" "))),
            ("transport", facts.transport.map(|transport| transport.name().into())),
            ("as-torch", facts.as_torch.map(|release| release.to_string())),
            ("machines", facts.machines.map(|count| count.to_string())),
            ("ccl-root", facts.ccl_root),
            ("python-path", facts.python_path),
            ("launcher", facts.launcher.or(facts.machines.map(|_| "none".into()))),
        ];
        let typed = typed.into_iter().filter_map(|(name, text)| Some((name.into(), text?)));
        facts.other.into_iter().chain(typed).collect()
    }
}

impl From<String> for SettingValue {
    fn from(text: String) -> Self {
        if text.contains(REDACTED) {
            Self::Withheld
        } else if text.contains(" (rank ") {
            Self::ByRank(text)
        } else {
            Self::Shared(text)
        }
    }
}

impl From<SettingValue> for String {
    fn from(value: SettingValue) -> Self {
        match value {
            SettingValue::Shared(text) | SettingValue::ByRank(text) => text,
            SettingValue::Withheld => REDACTED.into(),
        }
    }
}
