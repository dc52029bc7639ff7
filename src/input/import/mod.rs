//! Reads the CSV that `torch.distributed.pipelining` dumps: a row of actions for each rank.
//!
//! ```
//! let schedule = p2pfuzz::import::pipeline("0F0,0SEND_F0\n1RECV_F0,1F0\n")?;
//! assert_eq!(schedule.messages(), 1);
//! # Ok::<(), p2pfuzz::schedule::Invalid>(())
//! ```

mod action;
mod cells;
mod stages;
mod translate;

use std::path::Path;

use p2pfuzz_schedule::{Invalid, Schedule};

pub use cells::Cell;

/// The messages of the pipeline in `text`. Each statement's span is the cell that it came from.
pub fn pipeline(text: &str) -> Result<Schedule, Invalid> {
    let read = || translate::translate(&action::read_rows(text)?);
    read().map_err(|invalid| match invalid.span().and_then(|span| Cell::at(text, span)) {
        Some(cell) => {
            let placed = Invalid::new(format!("{}: {}", cell.position(), invalid.message()));
            invalid.advice().into_iter().fold(placed, Invalid::help).at(cell.span)
        }
        None => invalid,
    })
}

/// Whether a file is a pipeline's CSV. Its content decides, and its name only where that can't.
pub(crate) fn is_pipeline(name: &str, text: &str) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    let first_line = cells::lines(text).next().map_or("", |(_, line)| line);
    let start = first_line.trim_start_matches(cells::is_padding_or_separator);
    let is_schedule = start.get(..6).is_some_and(|word| word.eq_ignore_ascii_case("ranks "));
    start.starts_with(|first: char| first.is_ascii_digit() || first == '(')
        || !is_schedule && ["csv", "tsv"].iter().any(|csv| extension.eq_ignore_ascii_case(csv))
}
