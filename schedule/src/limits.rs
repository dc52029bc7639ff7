//! The largest input that is accepted. Anything larger is refused with a message.

/// Ranks in one schedule.
pub const RANKS: u32 = 131_072;
/// Groups in one schedule, besides `world`.
pub const GROUPS: usize = 1 << 20;
/// Statements in one schedule, counting each member of a batch, each operand of a collective and
/// each handle of a `wait`.
pub const STATEMENTS: usize = 64_000_000;
/// Bytes in a name, a label or the file of an `@ FILE:LINE`.
pub const NAME_BYTES: usize = 4096;
/// Bytes in a schedule's file.
pub const FILE_BYTES: u64 = 2 << 30;
/// Bytes in one buffer.
pub const BUFFER_BYTES: u64 = 1 << 50;
/// Dimensions of one view.
pub const VIEW_DIMENSIONS: usize = 64;
/// Separate stretches of memory in all of a schedule's views with gaps, taken together.
pub const VIEW_PIECES: u64 = 1 << 22;
/// Microseconds in one `sleep`.
pub const SLEEP_MICROS: u32 = 3_600_000_000;
/// Messages between the members of all of a schedule's collectives, if it is to be run. A larger
/// schedule can still be checked.
pub const COLLECTIVE_MESSAGES: usize = 1 << 18;
/// Streams that one rank names, besides `default` and `host`.
pub const STREAMS: usize = 256;
/// Names of events on one rank. Recording an event again takes no new name.
pub const EVENTS: usize = 1 << 22;
/// Callers of one origin.
pub const CALLERS: usize = 16;
