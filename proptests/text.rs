//! Printing and parsing undo each other.
