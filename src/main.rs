//! The `p2pfuzz` command.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
