//! How a command ends.

use std::panic::{self, UnwindSafe};
use std::process::ExitCode;

use p2pfuzz_schedule::{BackendError, Invalid};

use super::{interrupt, output};
use crate::LoadError;

/// What a command found, when it could do its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Clean,
    Problem,
    /// It saw no problem, but didn't check everything.
    NotProven,
}

impl Outcome {
    /// `expect_failure` is the flag `--expect-failure`, which swaps the two.
    pub fn of(found_problem: bool, expect_failure: bool) -> Self {
        if found_problem == expect_failure { Self::Clean } else { Self::Problem }
    }

    /// The same, for a command that may have left something unchecked. A problem outranks that.
    pub fn of_partial(found_problem: bool, is_partial: bool, expect_failure: bool) -> Self {
        if is_partial && !found_problem {
            Self::NotProven
        } else {
            Self::of(found_problem, expect_failure)
        }
    }
}

/// Why a command couldn't do its job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad options, or a place to write that can't be used.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The tester itself failed.
    #[error("{0}")]
    Tester(String),
}

const BAD_INPUT: u8 = 2;
const TESTER_FAILED: u8 = 3;
const NOT_PROVEN: u8 = 3;

/// Runs a command and gives its exit code. A panic is the tester's failure, never a finding.
pub fn guarded(command: impl FnOnce() -> Result<Outcome, Error> + UnwindSafe) -> ExitCode {
    interrupt::survive_file_size_limit();
    let code = match panic::catch_unwind(command) {
        Ok(Ok(Outcome::Clean)) => 0,
        Ok(Ok(Outcome::Problem)) => 1,
        Ok(Ok(Outcome::NotProven)) => NOT_PROVEN,
        Ok(Err(error)) => {
            output::error(&error);
            match error {
                Error::Usage(_) | Error::Invalid(_) | Error::Load(_) => BAD_INPUT,
                Error::Backend(_) | Error::Tester(_) => TESTER_FAILED,
            }
        }
        Err(_) => {
            output::error(&Error::Tester("this is a bug in p2pfuzz, and not a finding".into()));
            TESTER_FAILED
        }
    };
    ExitCode::from(code)
}
