//! A finding told to people: in Markdown, as a page, and on the terminal.

pub(crate) mod caveats;
mod content;
pub(crate) mod escape;
mod experiments;
mod html;
mod markdown;
mod outline;
mod promise;
mod sentences;
mod terminal;
pub(crate) mod values;

use p2pfuzz_schedule::Invalid;

use crate::fuzz::finding::Finding;
use crate::output::finding::{Programs, Trial};
pub(crate) use sentences::{last_output, size, unconfirmed};
pub use terminal::summary;

/// One report, in two forms.
pub(crate) struct Reports {
    pub markdown: String,
    pub html: String,
}

impl Reports {
    pub fn new(
        finding: &Finding,
        programs: Option<&Programs>,
        trial: &Trial,
        picture: &str,
    ) -> Result<Self, Invalid> {
        let blocks = content::blocks(finding, programs, trial, picture)?;
        Ok(Self { markdown: markdown::render(&blocks), html: html::render(&blocks) })
    }
}
