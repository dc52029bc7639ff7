//! The command line: one file for each command, and a few for what they share.

mod backend;
mod campaign;
mod check;
mod completions;
mod doctor;
mod emulate;
mod exit;
mod export;
mod faults;
mod fuzz;
mod generate;
mod hw_fuzz;
mod interrupt;
mod output;
mod progress;
mod record;
mod replay;
mod run;
mod shrink;
mod worker;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const AFTER_HELP: &str = "\
Examples:
  p2pfuzz fuzz --backend sim --fault b60-batch-corruption --expect-failure
  p2pfuzz hw-fuzz
  p2pfuzz record --out step.p2p -- torchrun --nproc-per-node 4 train.py
  p2pfuzz check step.p2p --profile nccl

Exit codes:
  0  nothing wrong
  1  a problem or a finding
  2  bad usage or input
  3  not tested: no backend, stopped early, unconfirmed or uncompared, or the tester failed";

/// Is it my schedule, or is it the backend? Finds the smallest case that tells.
#[derive(Parser)]
#[command(name = "p2pfuzz", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Run(run::Args),
    Fuzz(fuzz::Args),
    HwFuzz(hw_fuzz::Args),
    Replay(replay::Args),
    Emulate(emulate::Args),
    Shrink(shrink::Args),
    Gen(generate::Args),
    Export(export::Args),
    Record(record::Args),
    Doctor(doctor::Args),
    Faults(faults::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Worker(worker::Args),
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    exit::guarded(|| match Cli::parse().command {
        Command::Check(args) => check::run(args),
        Command::Run(args) => run::run(args),
        Command::Fuzz(args) => fuzz::run(args),
        Command::HwFuzz(args) => hw_fuzz::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Emulate(args) => emulate::run(args),
        Command::Shrink(args) => shrink::run(args),
        Command::Gen(args) => generate::run(args),
        Command::Export(args) => export::run(args),
        Command::Record(args) => record::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Faults(args) => faults::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Worker(args) => worker::run(args),
    })
}
