//! The supervisor against workers that misbehave on request.

#[path = "../common/mod.rs"]
mod common;
mod fake;
mod hygiene;
#[path = "../common/leftovers.rs"]
mod leftovers;
mod options;
mod output;
mod outside;
mod runs;
mod starts;
