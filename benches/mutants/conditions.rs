//! Compares what a finding says that it needs with what its fault does need.
//!
//! Conditions are compared by meaning. One is needed if the fault can't show without it, whether
//! the fault names it, another condition implies it, or the effect can't do without it.

use p2pfuzz::finding::Explanation;
use p2pfuzz::sim::fault::{Comparison, Condition, Conditions, Effect, Fault, Quantity};

use crate::model::{self, Query, Witness};
use crate::sentences;

#[derive(Clone, Default)]
pub struct Judgement {
    /// Those of the fault that don't follow from the stated ones.
    pub missing: Vec<Condition>,
    pub false_needs: Vec<FalseNeed>,
}

/// A stated condition, or a sentence of `needs`, without which the fault can fire.
#[derive(Clone)]
pub struct FalseNeed {
    pub claim: String,
    /// A schedule that fails without it. None if the sentence couldn't be read.
    pub proof: Option<String>,
}

impl Judgement {
    pub fn new(fault: &Fault, explanation: &Explanation) -> Result<Self, String> {
        let stated: Conditions = explanation.conditions.parse().map_err(|it| format!("{it}"))?;
        let mut judgement = Self::default();

        let as_stated = Fault::new(fault.effect, stated.0.iter().copied());
        for &condition in &fault.conditions.0 {
            if fires_without(&as_stated, condition)?.is_some() {
                judgement.missing.push(condition);
            }
        }
        for &condition in &stated.0 {
            judgement.test(fault, condition, condition.to_string())?;
        }
        for sentence in &explanation.needs {
            let claim = format!("\"{sentence}\"");
            let Some(conditions) = sentences::read(sentence) else {
                let claim = format!("{claim}, which benches/mutants/sentences.rs can't read");
                judgement.false_needs.push(FalseNeed { claim, proof: None });
                continue;
            };
            for condition in conditions.into_iter().filter(|it| !stated.0.contains(it)) {
                judgement.test(fault, condition, claim.clone())?;
            }
        }
        Ok(judgement)
    }

    pub fn is_exact(&self) -> bool {
        self.missing.is_empty() && self.false_needs.is_empty()
    }

    fn test(&mut self, fault: &Fault, condition: Condition, claim: String) -> Result<(), String> {
        if let Some(witness) = fires_without(fault, said_of_victim(fault.effect, condition))? {
            self.false_needs.push(FalseNeed { claim, proof: Some(witness.text) });
        }
        Ok(())
    }
}

fn fires_without(fault: &Fault, condition: Condition) -> Result<Option<Witness>, String> {
    match condition {
        Condition::Chance(_) => Ok(None),
        _ => model::smallest(&Query::without(fault, condition)),
    }
}

/// `swap` needs the message after its victim, so a least length of the channel may count that one.
fn said_of_victim(effect: Effect, condition: Condition) -> Condition {
    use Comparison::{AtLeast, Greater};
    match condition {
        Condition::Compare(Quantity::Nth, comparison @ (AtLeast | Greater), bound)
            if effect == Effect::Swap =>
        {
            Condition::Compare(Quantity::Nth, comparison, bound.saturating_sub(1))
        }
        _ => condition,
    }
}
