//! Runs the result of shrinking on fresh launches, which nothing before can have misled.

use p2pfuzz_schedule::Patience;

use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::Tally;

/// It has to fail on this many launches, or else be given `MOST_LAUNCHES`.
const FAILING_LAUNCHES: usize = 2;
const MOST_LAUNCHES: u32 = 5;

pub(super) struct Confirmation {
    pub tally: Tally,
    /// If every launch began with more passes than chance explains: the most of them. The failure
    /// then needs what those runs left behind, and the case doesn't show that.
    pub earlier_runs: Option<u32>,
    /// Whether it has failed as the first schedule of a launch.
    pub has_failed_first: bool,
}

/// How often `case` fails again. Sets the rate that experiments on it go by.
pub(super) fn confirm(oracle: &mut Oracle, case: &Case) -> Confirmation {
    let usual_patience = oracle.runner.patience;
    let (mut total, mut early_passes) = (Tally::default(), Vec::new());
    let mut chance = 1.0;
    (oracle.has_varied, oracle.proof_launches) = (false, 1);
    for _ in 0..MOST_LAUNCHES {
        // A hang counts only once it has outlasted the long deadline.
        let is_unproven_hang = case.failure.symptom == Symptom::Hang && total.failures == 0;
        oracle.runner.patience = if is_unproven_hang { Patience::Long } else { usual_patience };
        oracle.runner.restart();
        let tally = oracle.sample(&case.candidate);
        match tally.failures {
            // One launch that passes then shows little.
            0 => oracle.proof_launches = 3,
            _ => early_passes.push(tally.early_passes),
        }
        total.merge(tally);
        // The chance that all launches begin with so many passes, at the rate of the other runs.
        let passes = early_passes.iter().min().map_or(0, |least| least * early_passes.len() as u32);
        let rate = f64::from(total.failures) / f64::from(total.runs - passes + 1);
        chance = (1.0 - rate).powf(passes.into());
        if early_passes.len() >= FAILING_LAUNCHES && chance > 0.25 {
            break;
        }
    }
    oracle.runner.patience = usual_patience;

    // One more run is assumed to have passed, since a few runs can't show that all would fail.
    oracle.rate = f64::from(total.failures.max(1)) / f64::from(total.runs + 1);
    Confirmation {
        has_failed_first: early_passes.contains(&0),
        earlier_runs: early_passes.into_iter().max().filter(|_| chance < 0.003),
        tally: total,
    }
}
