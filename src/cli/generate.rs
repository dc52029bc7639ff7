//! The `gen` command.

use std::hash::{BuildHasher, RandomState};

use p2pfuzz_schedule::{Backend, Dtype, Invalid, Schedule, did_you_mean, limits};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::parse_bytes;
use p2pfuzz_sim::machine::Simulator;

use super::exit::{Error, Outcome};
use super::output;
use crate::fuzz::generate::Space;
use crate::input::workload::{Options, Pattern};

const RANDOM: &str = "random";
const DEFAULT_ROUNDS: u32 = 4;
/// So that a random schedule can also be run on a real backend.
const RANDOM_MEMORY: u64 = 1 << 30;

const EXAMPLES: &str = "\
Examples:
  p2pfuzz gen halo --ranks 8 --rounds 100 --size 64KiB > halo.p2p
  p2pfuzz gen interleaved-1f1b --dtype f32 --unbatched
  p2pfuzz gen random --seed 7 --profile gloo";

/// Print a real program's schedule, or a random one
#[derive(clap::Args)]
#[command(after_help = after_help())]
pub struct Args {
    /// One of the patterns below
    #[arg(value_parser = parse_pattern)]
    pattern: Choice,
    /// How many ranks
    #[arg(long, value_name = "N", default_value_t = 4)]
    ranks: u32,
    /// How often the pattern repeats; in a pipeline, the microbatches [default: 4]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Bytes in the largest message, as in 4096 or 64KiB [default: typical of the pattern]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    size: Option<u64>,
    /// The type of its elements [default: typical of the pattern]
    #[arg(long, value_name = "T")]
    dtype: Option<Dtype>,
    /// Post op by op instead of in batches: halo, ring and the pipelines
    #[arg(long)]
    unbatched: bool,
    /// random: gives the same schedule again in this release [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// random: the profile on which the schedule is ok [default: xccl]
    #[arg(long, value_name = "P", value_parser = Profile::named)]
    profile: Option<&'static Profile>,
}

#[derive(Clone, Copy)]
enum Choice {
    Workload(Pattern),
    Random,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    let schedule = match args.pattern {
        Choice::Workload(pattern) => args.workload(pattern)?,
        Choice::Random => args.random()?,
    };
    output::print_verbatim(schedule)?;
    Ok(Outcome::Clean)
}

impl Args {
    fn workload(&self, pattern: Pattern) -> Result<Schedule, Invalid> {
        if self.seed.is_some() || self.profile.is_some() {
            return Err(Invalid::new("only `random` takes --seed and --profile"));
        }
        let mut options = Options::new(self.ranks, self.rounds.unwrap_or(DEFAULT_ROUNDS));
        (options.size, options.dtype, options.batched) = (self.size, self.dtype, !self.unbatched);
        pattern.build(&options)
    }

    fn random(&self) -> Result<Schedule, Invalid> {
        if self.rounds.is_some() || self.size.is_some() || self.dtype.is_some() || self.unbatched {
            return Err(Invalid::new("`random` chooses its own length, sizes, dtypes and batches")
                .help("it takes --seed, --profile and --ranks"));
        }
        let (ranks, most) = (self.ranks, limits::RANKS);
        if !(1..=most).contains(&ranks) {
            return Err(Invalid::new(format!("`random` takes 1 to {most} ranks, not {ranks}")));
        }
        let simulator = Simulator::new(self.profile.unwrap_or(Profile::XCCL), Vec::new());
        let mut space = Space::of(&simulator.capabilities())?;
        (space.min_ranks, space.max_ranks) = (ranks, ranks);
        space.max_memory = RANDOM_MEMORY;
        if let Some(obstacle) = space.obstacle() {
            return Err(Invalid::new(obstacle));
        }
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
        if self.seed.is_none() {
            output::log(format_args!("drawn with --seed {seed}"));
        }
        Ok(space.schedule(seed))
    }
}

/// Each choice's name and summary.
fn choices() -> impl Iterator<Item = (&'static str, &'static str, Choice)> + Clone {
    let workloads = Pattern::ALL.iter().map(|&it| (it.name(), it.summary(), Choice::Workload(it)));
    workloads.chain([(RANDOM, "a schedule such as `fuzz` draws", Choice::Random)])
}

fn parse_pattern(word: &str) -> Result<Choice, String> {
    let names = choices().map(|(name, ..)| name);
    let known = choices().find(|(name, ..)| name.eq_ignore_ascii_case(word));
    known.map(|(.., choice)| choice).ok_or_else(|| match did_you_mean(word, names.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the patterns are {}", names.collect::<Vec<_>>().join(", ")),
    })
}

fn after_help() -> String {
    let rows = choices().map(|(name, summary, _)| format!("  {name:18}{summary}\n"));
    format!("Patterns:\n{}\n{EXAMPLES}", rows.collect::<String>())
}
