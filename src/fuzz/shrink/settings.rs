//! Takes away the variables that a campaign has set and that the failure doesn't need.

use p2pfuzz_schedule::Switch;

use crate::fuzz::candidate::Candidate;
use crate::fuzz::oracle::{Answer, Oracle};

/// Leaves the oracle's runner with the variables that `failing` needs, and says whether any went.
pub(super) fn drop_unneeded(oracle: &mut Oracle, failing: &Candidate) -> bool {
    let mut needed = oracle.runner.switch().clone();
    let count_before = needed.0.len();
    let mut fails_with = |settings: &Switch| {
        oracle.runner.set_switch(settings);
        let answer = oracle.prove(failing, oracle.rate);
        oracle.forgive_error();
        matches!(answer, Answer::Fails(_))
    };
    if !needed.0.is_empty() && fails_with(&Switch::default()) {
        needed.0.clear();
    }
    for index in (0..needed.0.len()).rev() {
        let mut fewer = needed.clone();
        fewer.0.remove(index);
        if fails_with(&fewer) {
            needed = fewer;
        }
    }
    oracle.runner.set_switch(&needed);
    needed.0.len() < count_before
}
