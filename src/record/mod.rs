//! Captures the schedule of an unmodified torch program.
