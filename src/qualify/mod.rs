//! What this machine has, and whether it keeps its promises.

mod check;
mod gpus;
mod inventory;
pub mod litmus;

pub use check::{Check, Status};
pub use gpus::Gpus;
#[doc(hidden)]
pub use gpus::answer as answer_for_level_zero;
pub use inventory::{Component, Inventory};
