//! A finding's folder: writing it, trying its reproducer, and reading it back.

mod folder;
mod json;
mod known;
mod programs;
mod save;
mod scratch;
mod trial;

pub use folder::{SaveError, check_out};
pub use json::Entry;
pub use known::{KnownError, load, load_all};
pub(crate) use programs::Programs;
pub use save::{Saved, save};
pub use trial::{Rate, Trial};

use crate::fuzz::finding::{Finding, Workaround};

/// The file in a finding's folder that holds its minimal schedule.
pub const MINIMAL_FILE: &str = "minimal.p2p";
/// The file that holds the rest of it as data.
pub const JSON_FILE: &str = "finding.json";
