//! Standalone programs that run one schedule.
