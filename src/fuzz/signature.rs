//! The one rule for "the same failure".
//!
//! Two failures are the same if they are of one kind, and a suspect of one meets the other's
//! conditions. All wrong data is one kind, because its look depends on what the memory held: one
//! race shows as zeros, as garbage or as an old message. A hang, a crash and an error are a kind each.
//! But no content of the memory turns a reduction's wrong result into an overrun, so those differ.

use p2pfuzz_schedule::Switch;
use p2pfuzz_sim::fault::{Conditions, Facts};

use crate::fuzz::compare::{Failure, Symptom};

/// How a defect looks, and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    /// The symptom that it showed, then those that it may have been.
    pub symptoms: Vec<Symptom>,
    /// What a message needs to suffer it. Empty while that isn't known.
    pub conditions: Conditions,
    /// The variables that it needs.
    pub settings: Switch,
}

impl Signature {
    pub fn new(symptom: Symptom) -> Self {
        Self {
            symptoms: vec![symptom],
            conditions: Conditions::default(),
            settings: Switch::default(),
        }
    }

    pub fn of(failure: &Failure) -> Self {
        let mut signature = Self::new(failure.symptom);
        signature.symptoms.extend(&failure.alternatives);
        signature
    }

    /// Whether `failure` is of its kind.
    pub fn looks_like(&self, failure: &Failure) -> bool {
        self.shares_kind(&Self::of(failure))
    }

    pub fn shares_kind(&self, other: &Self) -> bool {
        let kind = |symptom: &Symptom| symptom.is_stop().then_some(*symptom);
        let shown = [self.symptoms[0], other.symptoms[0]];
        !(shown.contains(&Symptom::WrongResult) && shown.contains(&Symptom::Overrun))
            && self
                .symptoms
                .iter()
                .any(|own| other.symptoms.iter().any(|its| kind(own) == kind(its)))
    }

    /// Whether the defect can act in a launch with these variables.
    pub fn applies_under(&self, settings: &Switch) -> bool {
        self.settings.0.iter().all(|setting| settings.0.contains(setting))
    }

    /// Whether it accounts for `failure`, given the facts of that schedule's messages.
    pub fn explains(&self, failure: &Failure, facts: &[Facts], settings: &Switch) -> bool {
        // Where a rank stops, the message at fault may be any, finished or not.
        let is_suspect =
            |facts: &&Facts| failure.symptom.is_stop() || failure.suspects.contains(&facts.recv);
        self.looks_like(failure)
            && self.applies_under(settings)
            && facts.iter().filter(is_suspect).any(|it| self.conditions.hold(it))
    }
}
