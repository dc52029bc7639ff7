//! What every read must hold.
