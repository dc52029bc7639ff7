//! Schedules from other tools' files.
