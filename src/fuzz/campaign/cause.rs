//! Tells a new defect from another sight of a known one.

use p2pfuzz_sim::fault::{Conditions, Facts};

use crate::fuzz::compare::{Failure, Symptom};

/// Whose cause it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// An index into the campaign's findings.
    Finding(usize),
    /// An index into the earlier findings that it was given.
    Known(usize),
}

/// What a defect needs of a message, and how it then looks. One defect may have several.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cause {
    pub owner: Owner,
    pub symptom: Symptom,
    pub conditions: Conditions,
}

impl Cause {
    /// Whether it accounts for `failure`, given the facts of that schedule's messages.
    pub fn explains(&self, failure: &Failure, facts: &[Facts]) -> bool {
        // Where a rank stops, the message at fault may be any that it has or hasn't finished.
        let is_suspect =
            |facts: &&Facts| failure.symptom.is_stop() || failure.suspects.contains(&facts.recv);
        self.can_look_like(failure)
            && facts.iter().filter(is_suspect).any(|it| self.conditions.hold(it))
    }

    pub fn can_look_like(&self, failure: &Failure) -> bool {
        use Symptom::{Garbage, Late, Truncated, Untouched, WrongMessage};
        failure.could_be(self.symptom)
            || match (self.symptom, failure.symptom) {
                // Wrong data that is passed on, or harmed twice, can't be told any more.
                (known, Garbage) => !known.is_stop(),
                // Late data can't be seen to arrive once its buffer has been used again.
                (Late, Untouched | Truncated | WrongMessage) => true,
                _ => false,
            }
    }
}
