//! The command line.

use std::num::NonZero;

use clap::Parser;

/// Measure how many faults are found, shrunk to their true minimum, and explained rightly
#[derive(Parser)]
#[command(bin_name = "just mutants")]
#[command(after_help = "For a quick try without a release build:
  cargo test --bench mutants -- --faults 20 --pairs 5 --seeds 1 --no-catalogue")]
pub struct Options {
    /// Decides the random faults, and is the first campaign's seed
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How many random faults to try alone
    #[arg(long, value_name = "N", default_value_t = 300)]
    pub faults: usize,
    /// How many random pairs of faults to try
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub pairs: usize,
    /// Leave out the catalogue's faults
    #[arg(long)]
    pub no_catalogue: bool,
    /// How many campaigns to run on each fault or pair
    #[arg(long, value_name = "N", default_value = "2")]
    pub seeds: NonZero<u64>,
    /// The most schedules in a campaign
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub runs: u64,
    /// Try only this fault, or 'FAULT; FAULT', and show each finding; may be repeated
    #[arg(long)]
    pub fault: Vec<String>,
    /// Also measure what two fixed test suites find
    #[arg(long)]
    pub baselines: bool,
    /// How many faults to work on at once [default: one for each core]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZero<usize>>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}
