//! The text form, lowering and payloads, through the crate's public interface.

mod building;
mod collectives;
mod invalid;
mod limits;
mod lowering;
mod payload;
mod spelling;
mod views;

use p2pfuzz_schedule::{Invalid, Plan, Schedule, text};

/// A schedule of three ranks, with the group `pair`, whose rank 0 does `statements` on line 4.
fn on_rank_0(statements: &str) -> String {
    format!("ranks 3\ngroup pair = 0 2\nrank 0: buf a f32[64]\n{statements}\n")
}

#[track_caller]
fn lowered(text: &str) -> (Schedule, Plan) {
    text::parse_and_lower(text).unwrap_or_else(|invalid| panic!("{invalid} in:\n{text}"))
}

#[track_caller]
fn refused(text: &str) -> Invalid {
    text::parse_and_lower(text).err().unwrap_or_else(|| panic!("accepted:\n{text:.500}"))
}
