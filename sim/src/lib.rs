//! What a schedule means on each backend. No I/O, clock or threads.
//!
//! A [`Profile`] says what one backend promises. Under it, [`order`] says which steps come before
//! which, [`check`] gives a verdict, [`predict`] works out what every read must hold,
//! and [`machine`] executes a plan, with any [`fault`]s.

pub mod check;
pub mod fault;
pub mod machine;
mod matching;
mod memory;
mod numbering;
pub mod order;
pub mod predict;
pub mod profile;

pub use matching::{Channel, CommId, Matching};
pub use profile::Profile;

/// Makes `table` `len` copies of `entry`, keeping its allocation.
fn refill<T: Clone>(table: &mut Vec<T>, len: usize, entry: T) {
    table.clear();
    table.resize(len, entry);
}
