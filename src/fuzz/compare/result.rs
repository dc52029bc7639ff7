//! Wrong data that comes of a reduction.

use p2pfuzz_schedule::payload::{Formula, Reduced, Term};
use p2pfuzz_schedule::plan::{OpId, PostId};
use p2pfuzz_schedule::{Diff, Plan};

use super::Case;
use crate::words;

const MOST_OPERANDS_SHOWN: usize = 8;

/// The root's receive of the latest `reduce` that was given the buffer of `diff` elsewhere. Only the
/// root has a message, but the call can spoil the other members' operands too.
pub(super) fn reduce_of(case: &Case, diff: &Diff) -> Option<OpId> {
    let (plan, read) = (case.plan, &case.plan[diff.read]);
    let is_earlier = |post: PostId| plan[post].step < read.step;
    let operand = plan
        .operands
        .iter()
        .rfind(|it| it.extent.slot == read.extent.slot && is_earlier(it.post))?;
    plan.collective(operand.post)
        .filter(|call| call.kind.reduces() && plan[call.post].ops.is_empty())?;
    let mut meetings = case.matching.collectives(plan[operand.post].group).iter();
    let members = meetings.find(|posts| posts.contains(&operand.post))?;
    members.iter().find_map(|&post| plan[post].ops.iter().next_back())
}

/// As in "element 3 is 15.0, not 30.0, the avg of 20 and 40", if the first wrong element of `diff`
/// is a result.
pub(super) fn in_numbers(plan: &Plan, diff: &Diff) -> Option<String> {
    let (_, run) = plan.expected(diff.read).within(diff.first..diff.first + 1).next()?;
    let Formula::Reduced(Reduced { dtype, op, terms }) = plan.formulas.get(run.write.id)? else {
        return None;
    };
    let (size, element) = (dtype.size() as usize, run.offset / dtype.size());
    let value =
        |write, shift| plan.formulas.values(write, element.wrapping_add_signed(shift), 1)[0];
    let decimal = |value| words::decimal(*dtype, &dtype.encode(value).to_le_bytes()[..size]);

    let start = (diff.first - diff.sample_offset()).checked_sub(run.offset % dtype.size())?;
    let found = words::decimal(*dtype, diff.sample.get(start as usize..)?.get(..size)?);
    let operands = match terms.len() {
        ..=MOST_OPERANDS_SHOWN => {
            words::and(terms.iter().map(|&Term { write, shift }| decimal(value(write, shift))))
        }
        members => words::count(members, "operand"),
    };
    let index = (plan[diff.read].extent.offset + diff.first) / dtype.size();
    let expected = decimal(value(run.write.id, 0));
    Some(format!("element {index} is {found}, not {expected}, the {op} of {operands}"))
}
