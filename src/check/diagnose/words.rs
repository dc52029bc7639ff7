//! How diagnostics name profiles and quote the user's text.

use p2pfuzz_sim::Profile;

pub(super) use crate::words::{and, count, ranks};

/// Characters of the user's text in one quotation.
const QUOTED: usize = 80;

/// "gloo, mpi"
pub(super) fn profiles(profiles: &[&Profile]) -> String {
    crate::words::commas(profiles.iter().map(|profile| profile.name))
}

/// The user's text in backticks, cut short if it is long.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(QUOTED) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
