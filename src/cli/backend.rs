//! The options that choose a backend.
