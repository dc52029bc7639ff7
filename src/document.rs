//! A schedule together with the text that it was read from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use p2pfuzz_schedule::{Invalid, Plan, Schedule, limits, text};

/// A valid schedule, its plan, and the text that their spans point into.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Document {
    /// What messages call it: usually its path.
    pub name: String,
    /// The decoded text.
    pub text: String,
    /// The schedule.
    pub schedule: Schedule,
    /// Its plan, with no reads predicted.
    pub plan: Plan,
}

/// Why a file didn't give a schedule.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
    /// Reads the file at `path`, or standard input for `-`.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        let name = path.display().to_string();
        match read_within_limit(path).map(text::decode) {
            Ok(Ok(text)) => Self::parse(name, text),
            Ok(Err(invalid)) => Err(LoadError::Invalid { name, text: String::new(), invalid }),
            Err(source) => Err(LoadError::Unreadable { name, source }),
        }
    }

    /// Parses `text`.
    pub fn parse(name: impl Into<String>, text: impl Into<String>) -> Result<Self, LoadError> {
        let (name, text) = (name.into(), text.into());
        match text::parse_and_lower(&text) {
            Ok((schedule, plan)) => Ok(Self { name, text, schedule, plan }),
            Err(invalid) => Err(LoadError::Invalid { name, text, invalid }),
        }
    }

    /// A schedule built in Rust, with its canonical text. Its plan's ids stay as they were.
    pub fn of(name: impl Into<String>, schedule: &Schedule) -> Result<Self, LoadError> {
        Self::parse(name, schedule.to_string())
    }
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
