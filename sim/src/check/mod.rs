//! The verdict on a plan, in one pass.
