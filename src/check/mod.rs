//! Is it my schedule? Diagnoses its problem, suggests a fix, and cuts it down.

pub mod diagnose;
pub mod dumps;
pub mod recorded;
pub mod reduce;
