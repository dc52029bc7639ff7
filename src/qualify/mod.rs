//! What this machine has, and whether it keeps its promises.
