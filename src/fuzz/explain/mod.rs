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
use crate::fuzz::scenario::{Op, Script};
use evidence::Common;
use experiments::Experiments;

/// A change that has nothing to do with a race may still make it this many times as rare.
const RARER_BY_CHANCE: f64 = 3.0;

/// The explanation of `case`, and the conditions that tell which messages are at risk, if any do.
/// Those include the untested ones, so that they claim no more messages than was shown.
pub(crate) fn explain(oracle: &mut Oracle, case: &Case) -> (Explanation, Option<Conditions>) {
    let Some(script) = &case.candidate.script else {
        return (Explanation { is_cut_short: oracle.is_halted(), ..Explanation::default() }, None);
    };
    let said =
        calls::explain(oracle, case, script).or_else(|| explain_message(oracle, case, script));
    let mut said = said.unwrap_or_default();
    let is_barrier = |op: &Op| matches!(op, Op::Barrier(_) | Op::Collective(..));
    let without = script.edited(|script| script.lines.retain(|line| !is_barrier(&line.op)));
    if without != *script {
        said.test(oracle, case, without, Statement::new("a barrier", []), "no barrier");
    }

    let conditions = |statements: &[Statement]| -> Vec<_> {
        statements.iter().flat_map(|it| it.conditions.clone()).collect()
    };
    let words = |statements: &[Statement]| statements.iter().map(|it| it.words.clone()).collect();
    let at_risk = Conditions([conditions(&said.needs), conditions(&said.untested)].concat());
    // No conditions at all claim every message, which only a failure of the plainest one justifies.
    let is_pinned_down =
        !at_risk.0.is_empty() || (said.conditions_suffice == Some(true) && said.needs.is_empty());
    let explanation = Explanation {
        needs: words(&said.needs),
        untested: words(&said.untested),
        conditions: Conditions(conditions(&said.needs)).to_string(),
        passes_when: said.workarounds,
        conditions_suffice: said.conditions_suffice,
        is_cut_short: oracle.is_halted(),
    };
    (explanation, is_pinned_down.then_some(at_risk))
}

fn explain_message(oracle: &mut Oracle, case: &Case, script: &Script) -> Option<Statements> {
    let subject = case.subject()?;
    let mut common = Common::of(&subject);
    if oracle.is_flaky(case) {
        common.ignore_what_shifts_timing(subject.facts.src > 0 || subject.facts.dst > 1);
    }
    if case.is_cycle() || (case.failure.symptom == Symptom::WrongMessage && script.ops() > 1) {
        common.ignore_ends();
    }
    let (passes, sizes, has_unclear_dtype) = (Vec::new(), None, false);
    let mut experiments =
        Experiments { oracle, case, script, subject, common, passes, sizes, has_unclear_dtype };
    experiments.run_all();
    Some(experiments.conclude())
}

/// Something that the failure needs, or may need.
struct Statement {
    words: String,
    /// The same in the fault language, as far as that has words for it.
    conditions: Vec<Condition>,
}

impl Statement {
    fn new(words: impl Into<String>, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self { words: words.into(), conditions: conditions.into_iter().collect() }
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
    /// Runs `changed`, which differs from the case only in lacking `need`. Says whether it failed.
    fn test(
        &mut self,
        oracle: &mut Oracle,
        case: &Case,
        changed: Script,
        need: Statement,
        workaround: &str,
    ) -> bool {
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
