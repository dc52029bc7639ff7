//! Captures the schedule of an unmodified torch program.
//!
//! [`Program::record`] runs a command with the Python recorder in `python/` on its path. Each rank
//! streams a trace of plain events, and all that they mean is worked out here, afterwards: each
//! trace is replayed into statements, and the ranks are merged into one [`Recording`].

mod buffers;
mod event;
mod list;
mod merge;
mod notes;
mod processes;
mod program;
mod proof;
mod recording;
mod replay;
mod review;
mod spool;

pub use notes::Note;
pub use program::{Ending, Program, RecordError};

pub use recording::{Cut, Recording};
pub use review::Review;
