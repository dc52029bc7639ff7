//! Is it the backend? Generates schedules, compares, shrinks and explains.

pub mod campaign;
pub mod compare;
mod explain;
pub mod finding;
pub mod generate;
pub mod runner;
mod scenario;
pub mod shrink;
mod soundness;
