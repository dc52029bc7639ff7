//! A schedule together with the text that it was read from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use p2pfuzz_schedule::{Invalid, Plan, Schedule, limits, text};

use crate::input::dumps::{self, Job};
use crate::input::import;

/// The file in a finding's folder that holds its minimal schedule.
pub const MINIMAL_FILE: &str = "minimal.p2p";

/// A valid schedule, its plan, and the text that their spans point into.
#[derive(Clone, Debug)]
pub struct Document {
    /// What messages call it: usually its path.
    pub name: String,
    /// The decoded text.
    pub text: String,
    /// The form of that text.
    pub format: Format,
    /// The schedule.
    pub schedule: Schedule,
    /// Its plan, with no reads predicted.
    pub plan: Plan,
}

/// A form that schedules are read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The `.p2p` text form.
    Schedule,
    /// The CSV of `torch.distributed.pipelining`.
    Pipeline,
}

/// Why a file didn't give a schedule.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file couldn't be read.
    #[error("cannot read {name}: {source}")]
    Unreadable {
        /// Its path.
        name: String,
        /// Why not.
        source: io::Error,
    },
    /// What it holds is not a schedule.
    #[error("{name}: {invalid}")]
    Invalid {
        /// Its path.
        name: String,
        /// The text that the error's span points into.
        text: String,
        /// What is wrong.
        invalid: Invalid,
    },
}

impl Document {
    /// Reads the file at `path`, or standard input for `-`. A finding's folder gives its minimal
    /// schedule. Any other is read as Flight Recorder dumps, and gives [theirs](Job::document).
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        if path.join(MINIMAL_FILE).is_file() {
            return Self::load(&path.join(MINIMAL_FILE));
        }
        if path.is_dir() {
            return Job::load(path, &[])?.document();
        }
        let name = path.display().to_string();
        let bytes = match read_within_limit(path) {
            Ok(bytes) => bytes,
            Err(source) => return Err(LoadError::Unreadable { name, source }),
        };
        let head = bytes[..bytes.len().min(dumps::HEAD_BYTES)].to_vec();
        let document = match text::decode(bytes) {
            Ok(text) => Self::parse(name, text),
            Err(invalid) => Err(LoadError::Invalid { name, text: String::new(), invalid }),
        };
        document.map_err(|mut error| {
            if let LoadError::Invalid { name, text, invalid } = &mut error
                && let Some(refusal) = dumps::refusal(name, &head, text)
            {
                *invalid = refusal;
            }
            error
        })
    }

    /// Parses `text`, in whichever format it has.
    pub fn parse(name: impl Into<String>, text: impl Into<String>) -> Result<Self, LoadError> {
        let (name, mut text) = (name.into(), text.into());
        let (front_matter, _) = split_front_matter(&text);
        if !front_matter.is_empty() {
            // Blank lines in its place keep the numbers of the rest.
            let (end, blank) = (front_matter.len(), "\n".repeat(front_matter.lines().count()));
            text.replace_range(..end, &blank);
        }
        let (format, parsed) = if import::is_pipeline(&name, &text) {
            (Format::Pipeline, import_and_lower(&text))
        } else {
            (Format::Schedule, text::parse_and_lower(&text))
        };
        match parsed {
            Ok((schedule, plan)) => Ok(Self { name, text, format, schedule, plan }),
            Err(invalid) => Err(LoadError::Invalid { name, text, invalid }),
        }
    }

    /// A schedule built in Rust, with its canonical text. Its plan's ids stay as they were.
    pub fn of(name: impl Into<String>, schedule: &Schedule) -> Result<Self, LoadError> {
        Self::parse(name, schedule.to_string())
    }
}

/// The YAML between two `---` lines that a snapshot begins with, if any, and the text after it.
pub(crate) fn split_front_matter(text: &str) -> (&str, &str) {
    let is_rule = |line: &str| line.trim() == "---";
    let mut end = 0;
    let mut lines = text.split_inclusive('\n').inspect(|line| end += line.len());
    let opens = lines.find(|line| !line.trim().is_empty()).is_some_and(is_rule);
    let closes = opens && lines.any(is_rule);
    text.split_at(if closes { end } else { 0 })
}

fn import_and_lower(text: &str) -> Result<(Schedule, Plan), Invalid> {
    let schedule = import::pipeline(text)?;
    let plan = Plan::lower(&schedule)?;
    Ok((schedule, plan))
}

fn read_within_limit(path: &Path) -> io::Result<Vec<u8>> {
    let too_long = || {
        let most = limits::FILE_BYTES >> 30;
        io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {most} GiB"))
    };
    let (source, size): (Box<dyn Read>, u64) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    if size > limits::FILE_BYTES {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    source.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_BYTES { Err(too_long()) } else { Ok(bytes) }
}
