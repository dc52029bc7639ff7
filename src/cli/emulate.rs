//! The `emulate` command, and the emulator's options, which `--device emulated` shares.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use p2pfuzz_hw::emulator::{Fault, Options};
use p2pfuzz_hw::oneccl::{Device, variables_for};

use super::backend::one_of;
use super::exit::{Error, Outcome};

const EXAMPLES: &str = "\
Examples:
  p2pfuzz emulate -- sycl-ls
  p2pfuzz emulate -- mpiexec -n 2 ./repro
  p2pfuzz emulate --gpus 2 --delay 0 --device-fault peer-read -- mpiexec -n 2 ./repro

It exits as the command does.";

const HEADING: &str = "Emulated GPUs";
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// Run a SYCL or oneCCL program on emulated Arc Pro B60s, with no GPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    emulator: EmulatorArgs,

    /// The seed of the delays
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = HEADING)]
    seed: u64,

    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct EmulatorArgs {
    /// How many GPUs to emulate [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Options::MAX_GPUS)), help_heading = HEADING)]
    gpus: Option<u32>,

    /// Each copy, fill and kernel waits a seeded random time up to this [default: 2ms]
    #[arg(long, value_name = "TIME", value_parser = delay, help_heading = HEADING)]
    delay: Option<Duration>,

    /// The GPUs say that they can't reach each other's memory
    #[arg(long, help_heading = HEADING)]
    no_peer_access: bool,

    /// Something wrong with every GPU; repeatable
    #[arg(long = "device-fault", value_name = "NAME", value_parser = one_of(Fault::ALL, Fault::name), help_heading = HEADING)]
    device_faults: Vec<Fault>,
}

impl EmulatorArgs {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.gpus = self.gpus.unwrap_or(options.gpus);
        options.delay = self.delay.unwrap_or(options.delay);
        options.peer_access = !self.no_peer_access;
        options.faults = self.device_faults.clone();
        options
    }

    /// These options, and those of `base` where these are silent.
    pub fn over(&self, base: &Self) -> Self {
        Self {
            gpus: self.gpus.or(base.gpus),
            delay: self.delay.or(base.delay),
            no_peer_access: self.no_peer_access || base.no_peer_access,
            device_faults: [&self.device_faults[..], &base.device_faults].concat(),
        }
    }

    /// The words that give these options again.
    pub fn words(&self) -> Vec<String> {
        self.options().words()
    }

    /// The first of these options that the user gave.
    pub fn given(&self) -> Option<&'static str> {
        let options = [
            ("--gpus", self.gpus.is_some()),
            ("--delay", self.delay.is_some()),
            ("--no-peer-access", self.no_peer_access),
            ("--device-fault", !self.device_faults.is_empty()),
        ];
        options.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if delay > LONGEST_DELAY {
        return Err(format!("at most {}", humantime::format_duration(LONGEST_DELAY)));
    }
    Ok(delay)
}

/// Becomes the command, so that its signals and its exit code are the caller's to see.
pub fn run(args: Args) -> Result<Outcome, Error> {
    let mut options = args.emulator.options();
    options.seed = args.seed;

    let program = &args.command[0];
    let mut command = Command::new(program);
    command.args(&args.command[1..]);
    let defaults = variables_for(Device::Emulated, true);
    command.envs(defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    command.envs(options.environment()?);
    let cause = command.exec();
    Err(Error::Usage(format!("cannot run {}: {cause}", program.display())))
}
