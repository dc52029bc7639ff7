//! Experiments on a case in which shrinking has left a collective.

use p2pfuzz_schedule::{Dtype, GroupId};
use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::{Claim, Experiments, Outcome};
use crate::fuzz::candidate::Case;
use crate::fuzz::property::{Described, Properties};
use crate::fuzz::scenario::{Call, Splits};
use crate::words::count;

/// The call that has most to do with the failure, and its largest message that may be at fault.
pub(super) fn subject(case: &Case) -> Option<(Call, Described)> {
    let Case { candidate, failure, .. } = case;
    let of_calls = candidate.facts.iter().filter(|facts| facts.collective.is_some());
    let facts =
        *of_calls.max_by_key(|facts| (candidate.implicates(failure, facts), facts.bytes))?;
    let group = candidate.plan[candidate.plan[facts.send].post].group;
    let call = candidate.scenario.as_ref()?.calls().find(|call| {
        (Some(call.kind), call.dtype, call.group) == (facts.collective, facts.dtype, group)
    })?;
    Some((call, Described { message: 0, facts, ends: [Properties::default(); 2] }))
}

impl Experiments<'_, '_, '_> {
    pub(super) fn try_call(&mut self, call: Call) {
        let kind = Condition::Collective(call.kind);
        let outcome = self.try_edit(|scenario| scenario.batch_calls(call.kind));
        let workaround = "the same data in a batch of sends and receives";
        let claim = Claim::new(kind.to_string(), [kind]);
        let is_ruled_out = matches!(outcome, Outcome::Fails(_) | Outcome::Confounded);
        self.conclude(claim, workaround, outcome);
        if is_ruled_out {
            return;
        }
        if call.splits != Splits::Even {
            let outcome = self.try_call_with(call, |call| call.splits = Splits::Even);
            let words =
                if call.splits == Splits::Listed { "listed splits" } else { "uneven splits" };
            self.conclude(Claim::new(words, []), "even splits, left unlisted", outcome);
        }
        if call.dtype != Dtype::U8 {
            let outcome = self.try_call_with(call, |call| call.retype(Dtype::U8));
            let claim = Claim::new(call.dtype.name(), [Condition::Dtype(call.dtype)]);
            self.conclude(claim, "another dtype", outcome);
        }
        if call.elements > 1 {
            self.try_smaller_call(call);
        }
        if !self.scenario.messages.is_empty() {
            let outcome = self.try_edit(|scenario| scenario.retain_messages(|_| false));
            self.conclude(Claim::new("sends beside it", []), "no sends beside it", outcome);
        }
        self.list_untested(call);
    }

    fn try_call_with(&mut self, call: Call, edit: impl Fn(&mut Call)) -> Outcome {
        self.try_edit(|scenario| scenario.edit_calls(call, edit))
    }

    fn try_smaller_call(&mut self, call: Call) {
        let outcome = self.try_call_with(call, |call| call.elements -= 1);
        let bytes = call.bytes() - call.dtype.size();
        // Where the parts are uneven, the one at fault may be any.
        let is_even = call.splits <= Splits::Listed;
        let condition =
            is_even.then_some(Condition::Compare(Quantity::Bytes, Comparison::Greater, bytes));
        let words = if is_even {
            format!("more than {} for each member", count(bytes, "byte"))
        } else {
            "parts this large".to_owned()
        };
        self.conclude(Claim::new(words, condition), "smaller parts", outcome);
    }

    /// What shrinking couldn't remove, and no experiment here takes away alone.
    fn list_untested(&mut self, call: Call) {
        let members = self.scenario.world.size(call.group);
        if call.group != GroupId::WORLD {
            self.untested.push(Claim::new("a subgroup", [Condition::Flag(Flag::Subgroup)]));
        }
        if members > 2 {
            self.untested.push(Claim::new(count(members, "member"), []));
        }
        if self.scenario.calls().count() > members as usize {
            self.untested.push(Claim::new("other collectives beside it", []));
        }
    }
}
