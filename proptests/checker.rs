//! The one-pass verdict agrees with an explorer of all interleavings.
