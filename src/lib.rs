//! Finds, shrinks and explains failures in point-to-point GPU communication.

pub use p2pfuzz_hw as hw;
pub use p2pfuzz_schedule as schedule;
pub use p2pfuzz_sim as sim;

pub mod compare;
pub mod diagnose;
mod document;
pub mod export;
pub mod finding;
pub mod import;
pub mod picture;
pub mod qualify;
pub mod record;
pub mod reduce;
pub mod report;
pub mod workload;

pub use document::{Document, Format, LoadError};
