//! The communication patterns of real programs.
