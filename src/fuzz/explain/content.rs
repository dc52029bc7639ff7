//! Experiments on a message's size and dtype.

use p2pfuzz_schedule::Dtype;
use p2pfuzz_sim::fault::{Comparison, Condition, Quantity};

use super::{Claim, Experiments, Outcome};
use crate::fuzz::scenario::{Message, Scenario};
use crate::fuzz::shrink::bisect::least;
use crate::words::count;

fn bytes_claim(words: String, comparison: Comparison, bytes: u64) -> Claim {
    Claim::new(words, [Condition::Compare(Quantity::Bytes, comparison, bytes)])
}

/// Resizes the messages that are as large as `like`, since a defect may need them equal.
pub(super) fn resize(scenario: &mut Scenario, like: Message, elements: u64) {
    let is_alike =
        |it: &&mut Message| (it.dtype.size(), it.elements) == (like.dtype.size(), like.elements);
    scenario.messages.iter_mut().filter(is_alike).for_each(|message| message.elements = elements);
}

pub(super) fn retype(scenario: &mut Scenario, dtype: Dtype) {
    scenario.messages.iter_mut().for_each(|message| message.retype(dtype));
}

/// A dtype of another width.
pub(super) fn unlike(dtype: Dtype) -> Dtype {
    if dtype.size() == 1 { Dtype::F32 } else { Dtype::U8 }
}

impl Experiments<'_, '_, '_> {
    pub(super) fn message(&self) -> Message {
        *self.scenario.message(self.subject.message)
    }

    fn try_size(&mut self, elements: u64) -> Outcome {
        let message = self.message();
        self.try_edit(|scenario| resize(scenario, message, elements))
    }

    /// Shrinking has found the least size that fails.
    pub(super) fn try_smaller(&mut self) {
        /// Some sizes can't have a property that is needed: a prime is no matrix.
        const NEAREST: usize = 4;
        let Message { elements, dtype, .. } = self.message();
        if elements == 0 {
            let outcome = self.try_size(1);
            let claim = bytes_claim("an empty message".into(), Comparison::Equal, 0);
            self.conclude(claim, "no empty message", outcome);
        }
        for smaller in (1..elements).rev().take(NEAREST) {
            let outcome = self.try_size(smaller);
            if !matches!(outcome, Outcome::Confounded) {
                let bytes = smaller * dtype.size();
                let words = count(bytes, "byte");
                let claim = bytes_claim(format!("more than {words}"), Comparison::Greater, bytes);
                self.conclude(claim, format!("at most {words}"), outcome);
                return;
            }
        }
    }

    /// The elements of the largest message that an experiment uses.
    pub(super) fn large_elements(&self) -> u64 {
        self.oracle.limits.bounds.bytes.min(1 << 20) / self.message().dtype.size()
    }

    pub(super) fn try_larger(&mut self) {
        let Message { elements, dtype, .. } = self.message();
        let passing = self.large_elements();
        if passing <= elements || !self.try_size(passing).passes() {
            return;
        }
        // A size that can't have the other needs is judged by the next one that can.
        let mut passes = |size: u64| {
            let mut outcomes = (size..=passing).map(|size| self.try_size(size));
            outcomes.find(|it| !matches!(it, Outcome::Confounded)).is_some_and(|it| it.passes())
        };
        let most = (least(passing, |size| size > elements && passes(size)) - 1) * dtype.size();
        let claim =
            bytes_claim(format!("at most {}", count(most, "byte")), Comparison::AtMost, most);
        let outcome = self.try_size(passing);
        self.conclude(claim, count(passing * dtype.size(), "byte"), outcome);
    }

    /// The dtype is a need if all others that can be tried pass: one as wide, and one that isn't.
    pub(super) fn try_other_dtypes(&mut self) {
        let own = self.message().dtype;
        let others = Dtype::BASIC.iter().copied().filter(|&dtype| dtype != own);
        let (as_wide, rest): (Vec<_>, Vec<_>) = others.partition(|it| it.size() == own.size());
        let of_another_width = [unlike(own)].into_iter().chain(rest).collect();
        let mut passed = None;
        for dtypes in [as_wide, of_another_width] {
            let outcomes = dtypes
                .into_iter()
                .map(|dtype| (dtype, self.try_edit(|scenario| retype(scenario, dtype))));
            match { outcomes }.find(|(_, outcome)| !matches!(outcome, Outcome::Confounded)) {
                Some((dtype, outcome)) if outcome.passes() => passed = Some((dtype, outcome)),
                Some((_, Outcome::Fails(_))) => return,
                Some(unclear) => {
                    passed = Some(unclear);
                    break;
                }
                None => {}
            }
        }
        if let Some((other, outcome)) = passed {
            let claim = Claim::new(format!("dtype {own}"), [Condition::Dtype(own)]);
            self.conclude(claim, format!("dtype {other}"), outcome);
        }
    }
}
