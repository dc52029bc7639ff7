//! `doctor` and `hw-fuzz`.

#[path = "../common/mod.rs"]
mod common;
mod litmus;
