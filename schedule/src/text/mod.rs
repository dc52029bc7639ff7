//! The `.p2p` text form.

mod class;
mod collective;
mod decode;
mod keyword;
mod operands;
mod parse;
mod print;
mod repeats;
mod scanner;
mod unmodelled;

pub use decode::decode;
pub use parse::parse;
pub use print::{Printer, format_micros};

use crate::{Invalid, Plan, Schedule};

/// Parses `text` and checks its names and bounds.
pub fn parse_and_lower(text: &str) -> Result<(Schedule, Plan), Invalid> {
    let schedule = parse(text)?;
    let plan = Plan::lower(&schedule).map_err(|invalid| invalid.within(text))?;
    Ok((schedule, plan))
}

impl std::str::FromStr for Schedule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_and_lower(text).map(|(schedule, _)| schedule)
    }
}
