//! Reducing descriptions: the members' inputs, as the run has left them, give that of the result.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::payload::{Formula, Reduced, Write};
use p2pfuzz_schedule::plan::CollectiveCall;
use rustc_hash::FxHashMap;

use super::corrupt::FIRST_NOISE_WRITE;
use super::diff::Source;
use crate::memory::{self, Piece};

/// Names results as the plan does, so that equal descriptions are seen to be equal.
pub(super) struct Results<'a>(FxHashMap<&'a Reduced, u32>);

impl<'a> Results<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let results = plan.formulas.0.iter().filter_map(|(id, formula)| match formula {
            Formula::Reduced(result) => Some((result, *id)),
            Formula::Numbers(_) => None,
        });
        Self(results.collect())
    }

    /// What `call` makes of `inputs`, which are one member's after another's. A result that the
    /// plan has no name for is noise: its inputs were spoiled, or it isn't compared.
    pub fn reduce(&self, call: &CollectiveCall, inputs: &[Piece<Source>]) -> Vec<Piece<Source>> {
        let reduce = |parts: Vec<Piece<Source>>| {
            let id = self.id_of(call, &parts).unwrap_or(FIRST_NOISE_WRITE);
            Piece { source: Write { id, specials: None }.into(), ..parts[0] }
        };
        memory::side_by_side(inputs).map(reduce).collect()
    }

    fn id_of(&self, call: &CollectiveCall, parts: &[Piece<Source>]) -> Option<u32> {
        let operands = parts.iter().map(|part| match part.source {
            Source::Write(write) => Some((write.id, part.offset)),
            Source::Byte(_) => None,
        });
        let operands: Vec<_> = operands.collect::<Option<_>>()?;
        self.0.get(&Reduced::of(call.dtype, call.reduction?, &operands)?).copied()
    }
}
