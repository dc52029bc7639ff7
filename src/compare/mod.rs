//! The one classifier: from what a backend saw to what went wrong.

mod failure;

pub use failure::{Failure, Symptom};
