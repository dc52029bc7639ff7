//! Experiments on a case in which shrinking has left a collective.

use p2pfuzz_schedule::{Dtype, GroupId, Reduction};
use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::experiments::{GROWTH, PROBE_TIME};
use super::{Statement, Statements};
use crate::fuzz::candidate::Case;
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::scenario::{Call, Line, Op, Script, Splits, Wait};
use crate::fuzz::shrink::bisect::least;
use crate::words::count;

/// Nothing if the case has no call.
pub(super) fn explain(oracle: &mut Oracle, case: &Case, script: &Script) -> Option<Statements> {
    // Shrinking has made the others as plain as it could.
    let call =
        script.lines.iter().filter_map(Line::call).max_by_key(|call| (call.bytes(), *call))?;
    let edited = |edit: &dyn Fn(&mut Call, &mut Wait, &mut u64)| {
        script.edited(|script| {
            for Line { op, count } in &mut script.lines {
                match op {
                    Op::Call(other, wait) if *other == call => edit(other, wait, count),
                    _ => {}
                }
            }
        })
    };
    let with = |edit: &dyn Fn(&mut Call)| edited(&|call, _, _| edit(call));
    let larger = oracle.admit(with(&|it| it.elements = it.elements.saturating_add(1)));
    let is_bound = call.elements > 1 && larger.and_then(|it| oracle.case_of(it)).is_some();

    let resized = |elements| with(&|it| it.elements = elements);
    let spared = (!oracle.is_flaky(case)).then(|| least_spared(oracle, call, resized)).flatten();

    let mut said = Statements::default();
    let mut test = |changed: Script, words: &str, condition: Option<Condition>, workaround| {
        changed != *script
            && said.test(oracle, case, changed, Statement::new(words, condition), workaround)
    };
    let kind = Condition::Collective(call.kind);
    // For a reduction, that is the data that the members exchange, and no sums.
    let batched = script.unroll().edited(|it| it.batch_calls(call.kind)).fold();
    let workaround = "the same data in a batch of sends and receives";
    if test(batched, &kind.to_string(), Some(kind), workaround) {
        return None;
    }
    let splits = if call.splits == Splits::Listed { "listed splits" } else { "uneven splits" };
    test(with(&|it| it.splits = Splits::Even), splits, None, "even splits, left unlisted");
    let reduction = format!("op {}", call.reduction);
    test(
        with(&|it| it.reduction = Reduction::Sum),
        &reduction,
        Some(Condition::Reduction(call.reduction)),
        "op sum",
    );
    test(with(&|it| it.out_of_place = false), "an output of its own", None, "in place");
    if call.dtype != Dtype::U8 {
        // Another dtype of its width may fail as well, as one float does where another has.
        let others = Dtype::BASIC.iter().filter(|&&it| it != call.dtype);
        let nearest = others.min_by_key(|it| {
            (it.is_float() != call.dtype.is_float(), it.size().abs_diff(call.dtype.size()))
        });
        let nearest = *nearest.expect("there are several dtypes");
        let (dtype, workaround) = (Condition::Dtype(call.dtype), "another dtype");
        if test(
            with(&|it| it.retype(nearest)),
            &format!("dtype {}", call.dtype),
            Some(dtype),
            workaround,
        ) {
            test(
                with(&|it| it.retype(Dtype::U8)),
                &format!("a dtype such as {}", call.dtype),
                None,
                "dtype u8",
            );
        }
    }
    if call.elements > 1 {
        let bytes = call.bytes() - call.dtype.size();
        let above = Condition::Compare(Quantity::Bytes, Comparison::Greater, bytes);
        let (words, condition) = match (call.splits <= Splits::Listed, is_bound) {
            // Where the parts are uneven, the one at fault may be any.
            (false, _) => ("parts this large".to_owned(), None),
            (true, true) => {
                (format!("more than {} for each member", count(bytes, "byte")), Some(above))
            }
            (true, false) => (
                format!("a size such as {} for each member", count(call.bytes(), "byte")),
                Some(above),
            ),
        };
        test(with(&|it| it.elements -= 1), &words, condition, "smaller parts");
    }
    if let Some(elements) = spared {
        let bytes = u64::from(elements) * call.dtype.size();
        let below = Condition::Compare(Quantity::Bytes, Comparison::Less, bytes);
        let words = format!("fewer than {} for each member", count(bytes, "byte"));
        test(with(&|it| it.elements = elements), &words, Some(below), "larger parts");
    }
    let calls: u64 =
        script.lines.iter().filter(|it| it.call() == Some(call)).map(|it| it.count).sum();
    if calls > 1 {
        let fewer = script.edited(|script| {
            let own = script.lines.iter_mut().find(|line| line.call() == Some(call));
            own.expect("it is one of the lines").count -= 1;
        });
        test(fewer, &format!("at least {}", count(calls, "such call")), None, "one call fewer");
        let waited = edited(&|_, wait, _| *wait = Wait::Now);
        test(waited, "calls in flight together", None, "each call waited for at once");
    }
    let only = |keeps: &dyn Fn(&Line) -> bool| script.edited(|it| it.lines.retain(keeps));
    test(only(&|line| line.delivery().is_none()), "sends beside it", None, "no sends beside it");
    let alone = only(&|line| line.call().is_none_or(|other| other == call));
    test(alone, "other collectives beside it", None, "no other collective");

    if call.group != GroupId::WORLD {
        said.untested.push(Statement::new("a subgroup", [Condition::Flag(Flag::Subgroup)]));
    }
    let members = script.world.size(call.group);
    said.untested.extend((members != 2).then(|| Statement::new(count(members, "member"), [])));
    Some(said)
}

/// The least number of elements from which on the call passes, if one is found. A library picks its
/// algorithm by size, and treats a tail apart. So the sizes that are tried all have the same tail.
fn least_spared(oracle: &mut Oracle, call: Call, resized: impl Fn(u32) -> Script) -> Option<u32> {
    const STEP: u64 = 3 * 64;
    let elements =
        |steps: u64| (u64::from(call.elements) + steps * STEP).min(u32::MAX.into()) as u32;
    let passes = |oracle: &mut Oracle, steps| {
        let candidate = oracle.admit(resized(elements(steps)));
        candidate.is_some_and(|it| matches!(oracle.ask(&it), Answer::Passes(_)))
    };
    let mut steps = GROWTH * GROWTH;
    while !passes(oracle, steps) {
        steps *= GROWTH;
        if steps * STEP > oracle.limits.bounds.bytes
            || oracle.failure_cost * GROWTH as u32 > PROBE_TIME
        {
            return None;
        }
    }
    let edge = least(steps, |steps| passes(oracle, steps));
    [edge + 1, 2 * edge].into_iter().all(|beyond| passes(oracle, beyond)).then(|| elements(edge))
}
