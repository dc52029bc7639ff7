//! `check` on Flight Recorder dumps.

#[path = "../common/mod.rs"]
mod common;

mod answers;
mod command;
mod files;
mod generated;
mod jobs;
mod pipeline;
mod releases;
