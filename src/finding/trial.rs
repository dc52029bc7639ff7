//! Runs a finding's programs by themselves, to see how often they fail.

use serde::Serialize;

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
