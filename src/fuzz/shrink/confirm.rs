//! Runs the result of shrinking on fresh launches, which nothing before can have misled.

use p2pfuzz_schedule::Patience;

use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::{Oracle, SPARE_RUNS};
use crate::fuzz::runner::Tally;

/// It has to fail on this many launches, or else be given `MOST_LAUNCHES`.
const FAILING_LAUNCHES: u32 = 2;
const MOST_LAUNCHES: u32 = 5;
/// If some launches didn't show the failure, a pass has to be seen on this many.
const UNEVEN_PROOF_LAUNCHES: u32 = 3;

pub(super) struct Confirmation {
    pub tally: Tally,
    /// Whether each launch first failed at the same, late repeat. It is then the repeats' messages
    /// that it needs, and the case doesn't show them.
    pub needs_repeats: bool,
}

/// How often `case` fails again. Sets the rate that experiments on it go by.
pub(super) fn confirm(oracle: &mut Oracle, case: &Case) -> Confirmation {
    let mut early_passes = Vec::new();
    let usual_patience = oracle.runner.patience;
    let mut total = Tally::default();
    let mut failing_launches = 0;
    oracle.has_varied = false;
    for launch in 0..MOST_LAUNCHES {
        // A hang counts only once it has outlasted the long deadline.
        let is_unproven_hang = case.failure.symptom == Symptom::Hang && failing_launches == 0;
        oracle.runner.patience = if is_unproven_hang { Patience::Long } else { usual_patience };
        oracle.runner.restart();
        let tally = oracle.sample(&case.candidate);
        failing_launches += u32::from(tally.failures > 0);
        early_passes.push(tally.early_passes);
        total.merge(tally);
        if failing_launches <= launch {
            oracle.proof_launches = UNEVEN_PROOF_LAUNCHES;
        }
        if failing_launches >= FAILING_LAUNCHES {
            break;
        }
    }
    oracle.runner.patience = usual_patience;

    // One more run is assumed to have passed, since a few runs can't show that all would fail.
    let rate = f64::from(total.failures) / f64::from(total.runs + 1);
    oracle.rate = oracle.rate.min(rate);
    let is_alike = early_passes.iter().all(|&passes| passes == early_passes[0]);
    Confirmation { needs_repeats: is_alike && early_passes[0] >= SPARE_RUNS, tally: total }
}
