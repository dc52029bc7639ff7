//! The hidden `worker` command: the processes that real backends start from this binary.

use std::ffi::OsString;

use super::exit::{Error, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[arg(allow_hyphen_values = true)]
    job: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    p2pfuzz_hw::worker::main(&args.job)?;
    Ok(Outcome::Clean)
}
