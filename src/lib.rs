//! Finds, shrinks and explains failures in point-to-point GPU communication.
