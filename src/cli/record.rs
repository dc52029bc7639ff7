//! The `record` command.

use super::exit::{Error, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<Outcome, Error> {
    Err(Error::Tester("this command is not built yet".into()))
}
