//! The `check` command.

use std::path::PathBuf;

use p2pfuzz::Document;
use p2pfuzz::diagnose::{CheckResult, Diagnosis};
use p2pfuzz::sim::Profile;
use serde::Serialize;

use super::exit::{Error, Outcome};
use super::output;

const AFTER_HELP: &str = "\
Examples:
  p2pfuzz check step.p2p
  p2pfuzz check pipeline.csv --profile nccl --profile gloo
  p2pfuzz gen halo | p2pfuzz check - --json

Verdicts: unsupported, mismatch, race, deadlock, ok. Warnings don't change the exit code.";

/// Tell whether schedules are sound on each backend, and why not. Needs no hardware
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Schedules, or torch pipeline CSVs; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// gloo, mpi, nccl, nccl-eager, xccl or oneccl; may be repeated [default: all]
    #[arg(long = "profile", value_name = "P", value_delimiter = ',', value_parser = Profile::named)]
    #[arg(long_help = profile_help())]
    profiles: Vec<&'static Profile>,
    /// Print one JSON object instead of diagnostics
    #[arg(long)]
    json: bool,
    /// Exit with 0 if there is a problem, and with 1 if there is none
    #[arg(long)]
    expect_failure: bool,
}

#[derive(Serialize)]
struct Json {
    version: u32,
    results: Vec<CheckResult>,
}

/// A file that can't be loaded doesn't keep the others from being checked.
pub fn run(args: Args) -> Result<Outcome, Error> {
    let profiles = chosen(&args.profiles);
    let (mut results, mut found_problem, mut bad_input) = (Vec::new(), false, None);
    for path in &args.files {
        let document = match Document::load(path) {
            Ok(document) => document,
            Err(error) => {
                bad_input.replace(Error::from(error)).inspect(output::error);
                continue;
            }
        };
        let diagnosis = Diagnosis::new(&document, &profiles);
        found_problem |= !diagnosis.is_ok();
        diagnosis.release_note().filter(|_| !args.json).into_iter().for_each(output::log);
        if args.json {
            results.extend(diagnosis.results());
        } else {
            output::print(diagnosis)?;
        }
    }
    if args.json && !results.is_empty() {
        output::json(&Json { version: 1, results })?;
    }
    bad_input.map_or(Ok(Outcome::of(found_problem, args.expect_failure)), Err)
}

/// The profiles named, each once, or else all.
pub fn chosen(named: &[&'static Profile]) -> Vec<&'static Profile> {
    if named.is_empty() {
        return Profile::ALL.to_vec();
    }
    let firsts =
        named.iter().enumerate().filter(|&(index, profile)| !named[..index].contains(profile));
    firsts.map(|(_, &profile)| profile).collect()
}

fn profile_help() -> String {
    let lines = Profile::ALL.iter().map(|profile| format!("\n{profile}: {}", profile.releases));
    format!(
        "Whose rules to judge by; may be repeated [default: all]\n{}",
        lines.collect::<String>()
    )
}
