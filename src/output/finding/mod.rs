//! A finding's folder and its snapshot: writing them, trying the reproducer, and reading them back.

mod folder;
mod json;
mod known;
mod programs;
mod save;
mod scratch;
mod snapshot;
mod trial;

pub use folder::{SaveError, check_out};
pub use json::Entry;
pub use known::{KnownError, Loaded, as_known, is_finding, load, load_all, mark_fixed};
pub(crate) use programs::Programs;
pub use save::{Saved, save};
pub(crate) use snapshot::{is_pending, review_commands, write_pending};
pub use trial::{Rate, Trial};

use crate::fuzz::finding::{Finding, Workaround};
pub use crate::input::document::MINIMAL_FILE;

/// The file in a finding's folder that holds it as data.
pub const JSON_FILE: &str = "finding.json";
