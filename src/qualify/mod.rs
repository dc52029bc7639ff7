//! What this machine has, and whether it keeps its promises.

mod b60;
mod check;
mod files;
mod gpus;
mod inventory;
pub mod litmus;
mod replay;
mod stage;

pub use b60::run_b60_tests;
pub use check::{Check, Status};
pub use files::{write_junit, write_snapshot};
pub use gpus::Gpus;
#[doc(hidden)]
pub use gpus::answer as answer_for_level_zero;
pub use inventory::{Component, Inventory};
pub use replay::Replay;
pub use stage::{Stage, Verdict};
