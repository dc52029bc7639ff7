//! Runs that something outside the library may spoil.

use p2pfuzz_schedule::{BackendError, Schedule};

use crate::fuzz::compare::Failure;
use crate::{Error, Runner};

const TRIES: u32 = 4;

/// Whether a rank was killed or stopped from outside, so that the run shows nothing.
pub(super) fn is_outside_cause(error: &BackendError) -> bool {
    matches!(error, BackendError::Disturbed(_) | BackendError::OutOfMemory(_))
}

/// Runs `schedule` once. After an outside cause, it tries again on fresh ranks.
pub(super) fn run(runner: &mut Runner, schedule: &Schedule) -> Result<Option<Failure>, Error> {
    for _ in 1..TRIES {
        match runner.run(schedule) {
            Err(Error::Backend(cause)) if is_outside_cause(&cause) => runner.restart(),
            outcome => return outcome,
        }
    }
    runner.run(schedule)
}
