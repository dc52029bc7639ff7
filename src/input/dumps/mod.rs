//! Reads the Flight Recorder dumps of a torch job, and works out which of their ops meet.
//!
//! Each rank's file gives a [`history::History`] of posts. [`meetings`] lines up the collectives
//! and [`messages`] the sends and receives; [`progress`] corrects what the ranks say of their own
//! state by what their peers posted; [`excerpt`] writes the part that matters as a schedule.

mod channel;
mod drain;
pub(crate) mod excerpt;
pub(crate) mod history;
mod job;
mod meetings;
mod messages;
mod progress;
mod read;
mod recorder;
mod stalls;

pub use job::Job;
pub(crate) use job::PostRef;
pub(crate) use meetings::Meeting;
pub(crate) use read::{HEAD_BYTES, Skipped, refusal};
pub(crate) use recorder::Recorder;
pub(crate) use stalls::{Doubt, Stall};
