//! The `completions` command.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::exit::{Error, Outcome};
use super::{Cli, output};

const EXAMPLES: &str = "\
Examples:
  source <(p2pfuzz completions bash)
  p2pfuzz completions zsh > ~/.zfunc/_p2pfuzz
  p2pfuzz completions fish > ~/.config/fish/completions/p2pfuzz.fish";

/// Print a script that makes a shell complete commands and options
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<Outcome, Error> {
    // The generators would offer hidden commands too.
    let cli = Cli::command();
    let mut visible = Command::new("p2pfuzz")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, cli.get_name(), &mut script);
    output::print_verbatim(String::from_utf8_lossy(&script))?;
    Ok(Outcome::Clean)
}
