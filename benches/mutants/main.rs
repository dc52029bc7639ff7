//! How many faults a campaign finds, and how many it shrinks to their true minimum.
//!
//! The faults are the catalogue's and random ones. The campaign gets a simulator that has one of
//! them, and learns nothing else about it.

mod baseline;
mod draw;
mod minimum;
mod score;
mod witness;

use std::num::NonZero;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::{Fault, catalogue};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use baseline::Baseline;
use minimum::Size;
use score::Score;

/// The simulator's default.
const PROFILE: &Profile = Profile::XCCL;
const MOST_RANKS: u32 = 4;

/// Measure how many faults are found, and shrunk to their true minimum
#[derive(Parser)]
#[command(bin_name = "just mutants")]
struct Options {
    /// Decides the random faults, and is the first campaign's seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many random faults to add to the catalogue's
    #[arg(long, value_name = "N", default_value_t = 200)]
    faults: usize,
    /// How many campaigns to run on each fault
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The most schedules in a campaign
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    runs: u64,
    /// Try only this fault, and show what it shrinks to; may be repeated
    #[arg(long)]
    fault: Vec<String>,
    /// Leave out the two baselines
    #[arg(long)]
    no_baselines: bool,
    /// Search only schedules that get no warning, though the minima range over all that are ok
    #[arg(long)]
    promised_only: bool,
    /// How many faults to work on at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// A fault that some `ok` schedule trips.
struct Mutant {
    /// As `--fault` takes it.
    name: String,
    fault: Fault,
    minimum: Size,
}

impl Mutant {
    fn new(name: String) -> Result<Option<Self>, String> {
        let fault: Fault = name.parse().map_err(|invalid| format!("{invalid}"))?;
        let minimum = witness::true_minimum(&fault).map_err(|error| format!("{name}: {error}"))?;
        Ok(minimum.map(|minimum| Self { name, fault, minimum }))
    }

    fn required(name: &str) -> Result<Self, String> {
        Self::new(name.to_owned())?
            .ok_or_else(|| format!("no ok schedule trips `{name}` on {PROFILE}"))
    }
}

fn mutants(options: &Options) -> Result<Vec<Mutant>, String> {
    if !options.fault.is_empty() {
        return options.fault.iter().map(|name| Mutant::required(name)).collect();
    }
    let mut random = ChaCha8Rng::seed_from_u64(options.seed);
    let drawn = std::iter::repeat_with(|| Mutant::new(draw::fault(&mut random).to_string()));
    let known = catalogue().iter().map(|defect| Mutant::required(defect.name));
    known.chain(drawn.filter_map(Result::transpose).take(options.faults)).collect()
}

fn run(options: &Options) -> Result<(), String> {
    let mutants = mutants(options)?;
    let baselines = if options.no_baselines { &[][..] } else { &Baseline::all() };
    let (queue, waiting) = crossbeam_channel::unbounded();
    mutants.iter().for_each(|mutant| queue.send(mutant).expect("the receiver is alive"));
    let (done, results) = crossbeam_channel::unbounded();
    let jobs = options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);

    let scores = thread::scope(|scope| {
        for done in vec![done; jobs] {
            let scores =
                waiting.try_iter().map(|mutant| Score::measure(mutant, baselines, options));
            scope.spawn(move || scores.map(|score| done.send(score)).all(|sent| sent.is_ok()));
        }
        let print = |score: &Score| {
            if !options.fault.is_empty() {
                score.print_catches();
            }
            score.print_shortfalls();
        };
        results.into_iter().map(|score| score.inspect(print)).collect::<Result<Vec<_>, _>>()
    })?;
    score::print_totals(&scores, baselines, options);
    if scores.iter().any(Score::is_refuted) {
        return Err(
            "a finding is smaller than its true minimum, so one of the two is wrong".to_owned()
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
