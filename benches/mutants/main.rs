//! How many faults a campaign finds, shrinks to their true minimum, and explains rightly.
//!
//! The faults are the catalogue's and random ones. The campaign gets a simulator that has one or
//! two of them, and learns nothing else about them. The right answers come from [`model`].

mod baseline;
mod conditions;
mod draw;
mod model;
mod mutant;
mod options;
mod report;
mod run;
mod score;
mod sentences;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match run::run(&options::Options::parse()) {
        Ok(figures) if figures.iter().all(|figure| figure.is_met) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
