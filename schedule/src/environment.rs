//! What a backend ran on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a maintainer needs to know to set up the same run. It holds no secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    /// Single facts by name, such as `torch`, `driver`, `kernel`, `transport` and `launcher`.
    pub facts: BTreeMap<String, String>,
    /// One line for each device in use.
    pub devices: Vec<String>,
    /// The communication libraries and runtimes that the ranks really mapped.
    pub libraries: Vec<Library>,
    /// The ranks' environment variables that steer those libraries.
    pub settings: BTreeMap<String, String>,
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
