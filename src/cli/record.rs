//! The `record` command.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use p2pfuzz::Document;
use p2pfuzz::record::{Program, RecordError, Review};
use p2pfuzz::sim::Profile;

use super::backend::BackendArgs;
use super::exit::{Error, Outcome};
use super::output;

const EXAMPLES: &str = "\
Examples:
  p2pfuzz record --out step.p2p -- torchrun --nproc-per-node 4 train.py
  p2pfuzz record --out step.p2p --profile nccl --profile xccl -- python spawn_ranks.py
  p2pfuzz record --out hang.p2p --timeout 30s -- mpirun -n 2 python hangs.py

The exit code is 1 if the schedule has a problem, or if the command failed or was stopped.";

/// Capture the schedule of an unmodified torch program, and check it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The schedule to write
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// A backend whose rules to check it against; may be repeated [default: all]
    #[arg(long = "profile", value_name = "P", value_parser = Profile::named)]
    profiles: Vec<&'static Profile>,
    /// Kill the command after this long, and keep its trace; as in 90s or 5m
    #[arg(long, value_name = "T", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Print one JSON object; the command's own output goes to standard error
    #[arg(long)]
    json: bool,
    /// The command that starts the ranks
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    check_writable(&args.out).map_err(|cause| Error::Usage(cannot_write(&args.out, &cause)))?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    if args.json {
        command.stdout(io::stderr());
    }
    let options = BackendArgs::default().options()?;
    let (recording, ending) = Program { command, timeout: args.timeout }.record(&options)?;

    let text = recording.to_string();
    let unwritten = fs::write(&args.out, &text).err();
    let kept_at = if unwritten.is_some() { rescue(&text) } else { Some(args.out.clone()) };
    let name = kept_at.as_ref().unwrap_or(&args.out).display().to_string();
    let document = Document::parse(&name, text)?;
    let profiles = if args.profiles.is_empty() { Profile::ALL } else { &args.profiles };
    let review = Review::new(&recording, ending, &document, profiles);
    if args.json {
        output::json(&review)?
    } else {
        output::print(&review)?
    }

    match unwritten {
        None => Ok(Outcome::of(!review.is_ok(), false)),
        Some(cause) => {
            let place = kept_at.map_or("printed above".into(), |_| format!("in {name}"));
            let message = cannot_write(&args.out, &cause);
            Err(Error::Usage(format!("{message}; the schedule is {place} instead")))
        }
    }
}

/// A bare number is seconds.
fn timeout(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|time| !time.is_zero()).ok_or("give a time above zero, as in 90s or 5m".into())
}

/// Finds out before the command runs, and leaves whatever is there as it is.
fn check_writable(out: &Path) -> io::Result<()> {
    if !out.exists() {
        let folder = out.parent().filter(|parent| *parent != Path::new(""));
        return tempfile::tempfile_in(folder.unwrap_or(Path::new("."))).map(drop);
    }
    // Opening a pipe would wait for its reader, and closing it would send that one away.
    if out.is_file() || out.is_dir() {
        OpenOptions::new().append(true).open(out)?;
    }
    Ok(())
}

fn cannot_write(out: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", out.display())
}

/// Keeps the text in a new file somewhere else, or failing that, logs it.
fn rescue(text: &str) -> Option<PathBuf> {
    let keep_in = |folder: PathBuf| {
        let file = tempfile::Builder::new().prefix("recorded-").suffix(".p2p").tempfile_in(folder);
        let mut file = file.ok()?;
        file.write_all(text.as_bytes()).ok()?;
        file.into_temp_path().keep().ok()
    };
    let kept = [std::env::temp_dir(), ".".into()].into_iter().find_map(keep_in);
    if kept.is_none() {
        output::log(text);
    }
    kept
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::CannotStart { .. } | RecordError::Nothing { .. } => {
                Self::Usage(error.to_string())
            }
            _ => Self::Tester(error.to_string()),
        }
    }
}
