//! Runs the result of shrinking on fresh launches, which nothing before can have misled.

use p2pfuzz_schedule::Patience;

use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::oracle::Oracle;
use crate::fuzz::runner::Tally;

/// It has to fail on this many launches, or else be given `MOST_LAUNCHES`.
const FAILING_LAUNCHES: usize = 2;
const MOST_LAUNCHES: usize = 5;
/// If it fails on every launch, but never on the first run, so many may tell whether that is chance.
const MOST_LAUNCHES_IN_DOUBT: usize = 16;
/// A pattern that is less likely than this isn't put down to chance.
const UNLIKELY: f64 = 0.003;

pub(super) struct Confirmation {
    pub tally: Tally,
    /// If every launch began with more passes than chance explains: the most of them. The failure
    /// then needs what those runs left behind, and the case doesn't show that.
    pub earlier_runs: Option<u32>,
    /// Whether it has failed as the first schedule of a launch.
    pub has_failed_first: bool,
    /// Whether it has failed only at the start of each.
    pub fails_only_early: bool,
}

/// How often `case` fails again. Sets the rate that experiments on it go by.
pub(super) fn confirm(oracle: &mut Oracle, case: &Case) -> Confirmation {
    let usual_patience = oracle.runner.patience;
    let (mut total, mut early_passes) = (Tally::default(), Vec::new());
    let (mut chance, mut fails_only_early) = (1.0, true);
    (oracle.has_varied, oracle.proof_launches) = (false, 1);
    for launches in 1..=MOST_LAUNCHES_IN_DOUBT {
        // Only the long deadline tells a hang from a slow run, and lost data from late data.
        let has_died = matches!(case.failure.symptom, Symptom::Crash | Symptom::Error);
        oracle.runner.patience =
            if total.failures == 0 && !has_died { Patience::Long } else { usual_patience };
        oracle.runner.restart();
        let tally = oracle.sample(&case.candidate);
        match tally.failures {
            // One launch that passes then shows little.
            0 => oracle.proof_launches = 3,
            _ => early_passes.push(tally.early_passes),
        }
        let young = Tally { runs: tally.runs - tally.late_passes, ..tally.clone() };
        fails_only_early &=
            tally.early_passes == 0 && chance_of(tally.late_passes, &young) < UNLIKELY;
        total.merge(tally);
        // The chance that all launches begin with so many passes, going by the other runs.
        let passes = early_passes.iter().min().map_or(0, |least| least * early_passes.len() as u32);
        let others = Tally { runs: total.runs - passes, ..total.clone() };
        chance = chance_of(passes, &others);
        let can_tell = chance_of(MOST_LAUNCHES_IN_DOUBT as u32, &others) < UNLIKELY;
        let is_in_doubt = passes > 0 && chance >= UNLIKELY && (can_tell || chance < 0.25);
        let is_done = early_passes.len() >= FAILING_LAUNCHES || launches >= MOST_LAUNCHES;
        if is_done && !(is_in_doubt && early_passes.len() == launches) {
            break;
        }
    }
    oracle.runner.patience = usual_patience;

    // One more run is assumed to have passed, since a few runs can't show that all would fail.
    oracle.rate = f64::from(total.failures.max(1)) / f64::from(total.runs + 1);
    Confirmation {
        fails_only_early,
        has_failed_first: early_passes.contains(&0),
        earlier_runs: early_passes.into_iter().max().filter(|_| chance < UNLIKELY),
        tally: total,
    }
}

/// The chance of so many passes in a row after the runs of `tally`. Before those, one pass is
/// assumed, which errs toward chance.
fn chance_of(passes: u32, tally: &Tally) -> f64 {
    let (passed, runs) = (f64::from(tally.runs - tally.failures), f64::from(tally.runs));
    (1..=passes).map(f64::from).map(|more| (passed + more) / (runs + more)).product()
}
