//! Finds out, by experiment on a minimal case, what its failure needs and what makes it pass.
//!
//! The claims are about one message, the *subject*. Each experiment that fails narrows what all
//! harmed messages have in common. Each that passes shows that one of its differences from those is
//! needed. So a need is stated where a pass differs in one thing alone. If a removal has changed
//! another fact too, or couldn't be run, the thing is listed as untested.

mod calls;
mod claim;
mod conclusion;
mod evidence;
mod experiments;
mod label;
mod switches;

use p2pfuzz_sim::fault::{Condition, Conditions};

pub(crate) use label::resembles;
pub(crate) use switches::curing_switches;

use crate::fuzz::candidate::Case;
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::{Explanation, Workaround};
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::scenario::{Op, Scenario};
use evidence::Common;
use experiments::Experiments;

/// A change that has nothing to do with a race may still make it this many times as rare.
const RARER_BY_CHANCE: f64 = 3.0;

/// The explanation of `case`, and which messages are at risk: those that meet any of the conditions.
/// These include the untested ones, so that they claim no more messages than was shown.
pub(crate) fn explain(oracle: &mut Oracle, case: &Case) -> (Explanation, Vec<Conditions>) {
    let Some(scenario) = &case.candidate.scenario else {
        return (Explanation { is_cut_short: oracle.is_halted(), ..Default::default() }, vec![]);
    };
    let said =
        calls::explain(oracle, case, scenario).or_else(|| explain_message(oracle, case, scenario));
    let mut said = said.unwrap_or_default();
    let is_barrier = |op: &Op| matches!(op, Op::Barrier(_) | Op::Collective(..));
    let without = scenario.edited(|scenario| scenario.lines.retain(|line| !is_barrier(&line.op)));
    said.test(oracle, case, without, Statement::new("a barrier", []), "no barrier");
    let uncrossed = scenario.edited(|scenario| {
        scenario.ends_mut().filter(|end| !end.batched).for_each(|end| end.priority = 0);
    });
    let crossed = Statement::new("ranks that post their messages in different orders", []);
    said.test(oracle, case, uncrossed, crossed, "the same order on all ranks");

    let mut at_risk = vec![Conditions::default()];
    for statement in said.needs.iter().chain(&said.untested) {
        let with = |own: &Vec<_>, old: &Conditions| Conditions([&old.0[..], own].concat());
        let each = statement.ways.iter().flat_map(|own| at_risk.iter().map(|old| with(own, old)));
        at_risk = each.collect();
    }
    // No conditions at all claim every message, which only a failure of the plainest one justifies.
    let is_plainest = said.conditions_suffice == Some(true) && said.needs.is_empty();
    at_risk.retain(|it| is_plainest || !it.0.is_empty());
    let words = |statements: &[Statement]| statements.iter().map(|it| it.words.clone()).collect();
    let conditions: Conditions = said.needs.iter().flat_map(|it| it.ways[0].clone()).collect();
    let explanation = Explanation {
        needs: words(&said.needs),
        untested: words(&said.untested),
        conditions: conditions.to_string(),
        passes_when: said.workarounds,
        conditions_suffice: said.conditions_suffice,
        is_cut_short: oracle.is_halted(),
    };
    (explanation, at_risk)
}

fn explain_message(oracle: &mut Oracle, case: &Case, scenario: &Scenario) -> Option<Statements> {
    let subject = case.subject()?;
    let mut common = Common::of(&subject);
    if oracle.is_flaky(case) {
        common.ignore_what_shifts_timing(subject.facts.src > 0 || subject.facts.dst > 1);
    }
    if case.is_cycle() || (case.failure.could_be(Symptom::WrongMessage) && scenario.ops() > 1) {
        common.ignore_ends();
    }
    let mut experiments = Experiments {
        cost: oracle.failure_cost,
        oracle,
        case,
        scenario,
        subject,
        common,
        passes: Vec::new(),
        sizes: None,
        has_unclear_dtype: false,
    };
    // If no pass could be repeated often enough to count, everything stays untested.
    if experiments.oracle.can_prove(experiments.oracle.rate / RARER_BY_CHANCE) {
        experiments.run_all();
    }
    Some(experiments.conclude())
}

/// Something that the failure needs, or may need.
struct Statement {
    words: String,
    /// The same in the fault language, as far as that has words for it: for the minimal case, and then
    /// for any others that do as well.
    ways: Vec<Vec<Condition>>,
}

impl Statement {
    fn new(words: impl Into<String>, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self { words: words.into(), ways: vec![conditions.into_iter().collect()] }
    }

    fn one_of(words: String, conditions: impl Iterator<Item = Condition>) -> Self {
        Self { words, ways: conditions.map(|it| vec![it]).collect() }
    }
}

#[derive(Default)]
struct Statements {
    needs: Vec<Statement>,
    untested: Vec<Statement>,
    workarounds: Vec<Workaround>,
    conditions_suffice: Option<bool>,
}

impl Statements {
    /// Runs `changed`, if it differs from the case, which is only in lacking `need`. Says whether it failed.
    fn test(
        &mut self,
        oracle: &mut Oracle,
        case: &Case,
        changed: Scenario,
        need: Statement,
        workaround: &str,
    ) -> bool {
        if case.candidate.scenario.as_ref() == Some(&changed) {
            return false;
        }
        let rate = oracle.rate / if oracle.is_flaky(case) { RARER_BY_CHANCE } else { 1.0 };
        let candidate = oracle.admit(changed);
        match candidate.map(|it| (oracle.prove(&it, rate, Some(case)), it.schedule)) {
            Some((Answer::Fails(_), _)) => return true,
            Some((Answer::Passes(runs), schedule)) => {
                self.needs.push(need);
                self.workarounds.push(Workaround::new(workaround, schedule, runs));
            }
            _ => self.untested.push(need),
        }
        false
    }
}
