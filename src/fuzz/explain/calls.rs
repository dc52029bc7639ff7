//! Experiments on a case in which shrinking has left a collective. Each changes one thing about it.

use p2pfuzz_schedule::{CollectiveKind, Dtype, GroupId, Reduction};
use p2pfuzz_sim::fault::{Comparison, Condition, Flag, Quantity};

use super::experiments::{GROWTH, PROBE_TIME};
use super::{Statement, Statements};
use crate::fuzz::candidate::Case;
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::scenario::{Call, Line, Op, Scenario, Splits, Wait};
use crate::fuzz::shrink::bisect::least;
use crate::words::{count, or};

/// A library picks its algorithm by size, and treats a tail apart. So many elements leave no tail.
const ROUND: u64 = 3 * 64;

struct Experiments<'e, 'a, 'b> {
    oracle: &'e mut Oracle<'a, 'b>,
    case: &'e Case,
    scenario: &'e Scenario,
    /// The one that the claims are about.
    call: Call,
    said: Statements,
}

/// Nothing if the case has no call, or fails without it.
pub(super) fn explain(oracle: &mut Oracle, case: &Case, scenario: &Scenario) -> Option<Statements> {
    // Shrinking has made the others as plain as it could.
    let call = scenario.calls().max_by_key(|it| (it.bytes(), *it))?;
    let mut it = Experiments { oracle, case, scenario, call, said: Statements::default() };
    it.change_kind()?;
    it.change_arguments();
    it.change_size();
    it.change_company();
    Some(it.said)
}

impl Experiments<'_, '_, '_> {
    fn edited(&self, edit: impl Fn(&mut Call, &mut Wait)) -> Scenario {
        self.scenario.edited(|scenario| {
            for line in &mut scenario.lines {
                match &mut line.op {
                    Op::Call(call, wait) if *call == self.call => edit(call, wait),
                    _ => {}
                }
            }
        })
    }

    fn with(&self, other: Call) -> Scenario {
        self.edited(|call, _| *call = other)
    }

    fn ask(&mut self, other: Call) -> Answer {
        self.oracle.admit(self.with(other)).map_or(Answer::Unclear, |it| self.oracle.ask(&it))
    }

    fn fails(&mut self, other: Call) -> bool {
        matches!(self.ask(other), Answer::Fails(_))
    }

    /// Whether `changed`, which lacks `need`, fails.
    fn test(&mut self, changed: Scenario, need: Statement, workaround: &str) -> bool {
        self.said.test(self.oracle, self.case, changed, need, workaround)
    }

    /// The call, and those of `others` that have its defect. Two defects may meet at one size, so
    /// they also have to agree with it at a round one.
    fn alike(&mut self, others: impl IntoIterator<Item = Call>) -> Vec<Call> {
        let (own, mut alike) = (self.call, vec![self.call]);
        let elements = (own.elements + ROUND) / ROUND * ROUND;
        for other in others.into_iter().filter(|&it| it != own) {
            if self.fails(other)
                && self.fails(Call { elements, ..other }) == self.fails(Call { elements, ..own })
            {
                alike.push(other);
            }
        }
        alike
    }

    fn change_kind(&mut self) -> Option<()> {
        let call = self.call;
        // For a reduction, that is the data that the members exchange, and no sums.
        let batched = self.scenario.edited(|it| it.batch_calls(call.kind));
        let is_of_messages = self.oracle.admit(batched.clone()).map(|it| self.oracle.ask(&it));
        if matches!(is_of_messages, Some(Answer::Fails(_))) {
            return None;
        }
        let kinds = Call::KINDS.into_iter().filter(|kind| {
            call.splits == Splits::Even && (kind.reduces() || call.reduction == Reduction::Sum)
        });
        let out_of_place =
            |kind: CollectiveKind| call.out_of_place && kind.reduces() && kind.is_in_place();
        let alike =
            self.alike(kinds.map(|kind| Call { kind, out_of_place: out_of_place(kind), ..call }));
        let need = Statement::one_of(
            or(alike.iter().map(|it| Condition::Collective(it.kind))),
            alike.iter().map(|it| Condition::Collective(it.kind)),
        );
        (!self.test(batched, need, "the same data in a batch of sends and receives")).then_some(())
    }

    fn change_arguments(&mut self) {
        let call = self.call;
        let splits = if call.splits == Splits::Listed { "listed splits" } else { "uneven splits" };
        let even = self.with(Call { splits: Splits::Even, ..call });
        self.test(even, Statement::new(splits, []), "even splits, left unlisted");
        if call.reduction != Reduction::Sum {
            let others = Reduction::ALL.iter().filter(|&&it| it != Reduction::Sum);
            let alike = self.alike(others.map(|&reduction| Call { reduction, ..call }));
            let need = Statement::one_of(
                format!("op {}", or(alike.iter().map(|it| it.reduction))),
                alike.iter().map(|it| Condition::Reduction(it.reduction)),
            );
            self.test(self.with(Call { reduction: Reduction::Sum, ..call }), need, "op sum");
        }
        let in_place = self.with(Call { out_of_place: false, ..call });
        self.test(in_place, Statement::new("an output of its own", []), "in place");

        let retyped =
            |dtype: Dtype| Call { dtype, elements: call.bytes().div_ceil(dtype.size()), ..call };
        let mut others = Dtype::BASIC.iter().rev().filter(|&&it| it != call.dtype);
        let need = match call.dtype {
            Dtype::U8 => return,
            own if others.any(|&it| self.fails(retyped(it))) => {
                Statement::new(format!("a dtype such as {own}"), [])
            }
            own => Statement::new(format!("dtype {own}"), [Condition::Dtype(own)]),
        };
        self.test(self.with(retyped(Dtype::U8)), need, "dtype u8");
    }

    fn change_size(&mut self) {
        let call = self.call;
        let each = |bytes| format!("{} for each member", count(bytes, "byte"));
        if call.elements > 1 {
            let bytes = call.bytes() - call.dtype.size();
            let above = [Condition::Compare(Quantity::Bytes, Comparison::Greater, bytes)];
            let need = if call.splits > Splits::Listed {
                // Where the parts are uneven, the one at fault may be any.
                Statement::new("parts this large", [])
            } else if self.fails(Call { elements: call.elements + 1, ..call }) {
                Statement::new(format!("more than {}", each(bytes)), above)
            } else {
                Statement::new(format!("a size such as {}", each(call.bytes())), above)
            };
            let smaller = self.with(Call { elements: call.elements - 1, ..call });
            self.test(smaller, need, "smaller parts");
        }
        if let Some(spared) = self.least_spared() {
            let below = Condition::Compare(Quantity::Bytes, Comparison::Less, spared.bytes());
            let need = Statement::new(format!("fewer than {}", each(spared.bytes())), [below]);
            self.test(self.with(spared), need, "larger parts");
        }
    }

    /// The smallest call with the same tail from which on all pass, if one is found.
    fn least_spared(&mut self) -> Option<Call> {
        let call = self.call;
        let longer = |steps: u64| Call { elements: call.elements + steps * ROUND, ..call };
        let passes = |this: &mut Self, steps| matches!(this.ask(longer(steps)), Answer::Passes(_));
        let mut steps = (!self.oracle.is_flaky(self.case)).then_some(GROWTH * GROWTH)?;
        while !passes(self, steps) {
            steps *= GROWTH;
            if longer(steps).bytes() > self.oracle.limits.bounds.bytes
                || self.oracle.failure_cost * GROWTH as u32 > PROBE_TIME
            {
                return None;
            }
        }
        let edge = least(steps, |steps| passes(self, steps));
        [edge + 1, 2 * edge].into_iter().all(|beyond| passes(self, beyond)).then(|| longer(edge))
    }

    fn change_company(&mut self) {
        let Self { scenario, call, .. } = *self;
        let is_own = |line: &Line| line.call() == Some(call);
        let calls: u64 = scenario.lines.iter().filter(|it| is_own(it)).map(|it| it.count).sum();
        let mut changes = Vec::new();
        if calls > 1 {
            let fewer = scenario.edited(|scenario| {
                scenario
                    .lines
                    .iter_mut()
                    .filter(|it| is_own(it))
                    .take(1)
                    .for_each(|it| it.count -= 1);
            });
            let words = format!("at least {}", count(calls, "such call"));
            self.test(fewer, Statement::new(words, []), "one call fewer");
            let waited = self.edited(|_, wait| *wait = Wait::Now);
            changes.push((waited, "calls in flight together", "each call waited for at once"));
        }
        let only = |keeps: &dyn Fn(&Line) -> bool| scenario.edited(|it| it.lines.retain(keeps));
        changes.push((only(&|it| it.message().is_none()), "sends beside it", "no sends beside it"));
        let alone = only(&|line| line.call().is_none() || is_own(line));
        changes.push((alone, "other collectives beside it", "no other collective"));
        for (changed, need, workaround) in changes {
            self.test(changed, Statement::new(need, []), workaround);
        }

        let subgroup = Statement::new("a subgroup", [Condition::Flag(Flag::Subgroup)]);
        self.said.untested.extend((call.group != GroupId::WORLD).then_some(subgroup));
        let members = scenario.world.size(call.group);
        let size = (members != 2).then(|| Statement::new(count(members, "member"), []));
        self.said.untested.extend(size);
    }
}
