//! What this machine has, and whether it keeps its promises.

mod b60;
mod check;
mod files;
mod gpus;
mod inventory;
mod layer;
mod layer_run;
pub mod litmus;
mod qualification;
mod replay;
mod retry;
mod sequence;
mod stage;

pub use check::{Check, Status};
pub use files::{write_junit, write_snapshot};
pub use gpus::Gpus;
pub use inventory::{Component, Inventory};
pub use layer::{Layer, LayerError, Searched};
pub use qualification::Qualification;
pub use replay::Replay;
pub use sequence::Sequence;
pub use stage::{Stage, Verdict};
