//! Finds out, by experiment on a minimal case, what its failure needs and what makes it pass.
//!
//! Each experiment takes one thing away. That thing is called a need only if the experiment was
//! seen to pass while all other needs still held. If it failed some other way, or couldn't be
//! run, the thing is listed as untested.

mod calls;
mod content;
mod counts;
mod defaults;
mod fresh;
mod label;
mod properties;
mod ranks;
mod switches;

use p2pfuzz_schedule::{Direction, GroupId, Schedule};
use p2pfuzz_sim::fault::{Condition, Conditions};

pub(crate) use label::resembles;
pub(crate) use switches::curing_switches;

use crate::fuzz::candidate::{Candidate, Case};
use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::finding::{Explanation, Workaround};
use crate::fuzz::oracle::{Answer, Oracle};
use crate::fuzz::property::{Described, Properties, Role};
use crate::fuzz::scenario::{Partner, Scenario, Spec};

use crate::fuzz::steer::property_of;

/// A change that has nothing to do with a race may still make it this many times as rare.
const RARER_BY_CHANCE: f64 = 3.0;

/// The explanation of `case`, and the conditions that tell which messages are at risk, if any do.
/// Those include the untested ones, so that they claim no more messages than was shown.
pub(crate) fn explain(oracle: &mut Oracle, case: &Case) -> (Explanation, Option<Conditions>) {
    let (call, of_call) = calls::subject(case).unzip();
    let (Some(scenario), Some(subject)) =
        (&case.candidate.scenario, of_call.or_else(|| case.subject()))
    else {
        return (Explanation::default(), None);
    };
    let gated = gated(oracle, case);
    let mut experiments = Experiments {
        lone: gated.as_ref().unwrap_or(case),
        oracle,
        case,
        scenario,
        subject,
        needs: Vec::new(),
        needed_properties: Properties::default(),
        untested: Vec::new(),
        workarounds: Vec::new(),
    };
    let conditions_suffice = match call {
        Some(call) => {
            experiments.try_call(call);
            None
        }
        None => {
            // What shrinking couldn't remove comes first: those experiments pass, and cost no launch.
            experiments.try_properties();
            experiments.try_lower_counts();
            experiments.try_smaller();
            experiments.try_defaults();
            experiments.try_higher_counts();
            experiments.try_fresh_schedule()
        }
    };

    let Experiments { oracle, needs, untested, workarounds, .. } = experiments;
    let words = |claims: &[Claim]| claims.iter().map(|claim| claim.words.clone()).collect();
    let at_risk = conditions_of(needs.iter().chain(&untested));
    let explanation = Explanation {
        needs: words(&needs),
        untested: words(&untested),
        conditions: conditions_of(&needs).to_string(),
        passes_when: workarounds,
        conditions_suffice,
        is_cut_short: oracle.is_halted(),
    };
    // No conditions at all claim every message, which only a failure of the plainest one justifies.
    let is_pinned_down =
        !at_risk.0.is_empty() || (conditions_suffice == Some(true) && needs.is_empty());
    (explanation, is_pinned_down.then_some(at_risk))
}

/// In a hang between a message and its mirror image, each rank is both sender and receiver, so it
/// can't show which end needs what. The same hang at a gate can, for a few more launches.
fn gated(oracle: &mut Oracle, case: &Case) -> Option<Case> {
    let is_possible = oracle.limits.max_ranks > 2;
    let is_mirrored = |spec: &&Spec| {
        case.failure.symptom == Symptom::Hang
            && spec.is_crossed()
            && !matches!(spec.partner, Some(Partner::Gate(_)))
    };
    let mirrored = case.spec.as_ref().filter(|spec| is_possible && is_mirrored(spec))?;
    // A subgroup that the gate's rank joins needs one more rank, to stay a part of the world.
    let more = u32::from(mirrored.message.group != GroupId::WORLD);
    let ranks =
        (mirrored.world.ranks + more).min(oracle.limits.max_ranks).max(mirrored.world.ranks);
    let mirrored = mirrored.edited(|spec| spec.world.ranks = ranks);
    [Direction::Recv, Direction::Send].into_iter().find_map(|end| {
        let spec = mirrored.followed_by(Partner::Gate(end), end);
        let candidate = oracle.admit(spec.build())?;
        let failure = oracle.fails(&candidate)?;
        Some(Case { candidate, failure, spec: Some(spec) })
    })
}

/// Something that the failure needs, or may need.
#[derive(Clone, Debug)]
struct Claim {
    words: String,
    /// The same in the fault language, as far as that has words for it.
    conditions: Vec<Condition>,
}

impl Claim {
    fn new(words: impl Into<String>, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self { words: words.into(), conditions: conditions.into_iter().collect() }
    }

    /// A claim of a property, whose words name the ends that its conditions do.
    fn at_ends(words: &str, conditions: Vec<Condition>) -> Self {
        let place = match conditions[..] {
            [Condition::FlagAt(Direction::Send, _)] => " at the sender",
            [Condition::FlagAt(Direction::Recv, _)] => " at the receiver",
            [_, _] => " at both ends",
            _ => "",
        };
        Self::new(format!("{words}{place}"), conditions)
    }
}

fn conditions_of<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Conditions {
    claims.into_iter().flat_map(|claim| claim.conditions.iter().copied()).collect()
}

enum Outcome {
    Fails(Box<(Candidate, Failure)>),
    /// With the number of clean runs.
    Passes(Box<Schedule>, u32),
    Unclear,
    /// The change took a known need away as well, so it wasn't run.
    Confounded,
}

impl Outcome {
    fn passes(&self) -> bool {
        matches!(self, Self::Passes(..))
    }

    fn fails(&self) -> bool {
        matches!(self, Self::Fails(_))
    }
}

struct Experiments<'e, 'a, 'b> {
    oracle: &'e mut Oracle<'a, 'b>,
    case: &'e Case,
    scenario: &'e Scenario,
    /// The same failure with no second message like the subject, where that could be had.
    lone: &'e Case,
    /// The message that the claims are about.
    subject: Described,
    needs: Vec<Claim>,
    needed_properties: Properties,
    untested: Vec<Claim>,
    workarounds: Vec<Workaround>,
}

impl Experiments<'_, '_, '_> {
    /// Runs the minimal scenario with `edit` made to it.
    fn try_edit(&mut self, edit: impl FnOnce(&mut Scenario)) -> Outcome {
        self.try_scenario(self.scenario.edited(edit))
    }

    /// Runs a scenario in which some message still has every need that is known.
    fn try_scenario(&mut self, scenario: Scenario) -> Outcome {
        self.try_as_rare(scenario, 1.0)
    }

    /// The needs that an experiment has to keep. A sync ends the earlier work too, and is no less a
    /// workaround for that.
    fn lasting_needs(&self) -> Conditions {
        let mut needs = conditions_of(&self.needs);
        needs.0.retain(|need| property_of(need).is_none_or(|it| it.role != Role::Timing));
        needs
    }

    fn try_as_rare(&mut self, scenario: Scenario, rarer: f64) -> Outcome {
        let needs = self.lasting_needs();
        match self.oracle.admit(scenario) {
            Some(candidate) if candidate.facts.iter().any(|facts| needs.hold(facts)) => {
                self.run(candidate, rarer)
            }
            Some(_) => Outcome::Confounded,
            None => Outcome::Unclear,
        }
    }

    /// A pass has to hold even if the change has only made the failure `rarer` times as rare.
    fn run(&mut self, candidate: Candidate, rarer: f64) -> Outcome {
        let rarer = if self.is_flaky() { rarer.max(RARER_BY_CHANCE) } else { rarer };
        match self.oracle.prove(&candidate, self.oracle.rate / rarer) {
            Answer::Fails(failure) => Outcome::Fails(Box::new((candidate, failure))),
            Answer::Passes(runs) => Outcome::Passes(Box::new(candidate.schedule), runs),
            Answer::Unclear => Outcome::Unclear,
        }
    }

    /// Notes what the removal of `claim` has shown, and says whether it is a need.
    fn conclude(&mut self, claim: Claim, workaround: impl Into<String>, outcome: Outcome) -> bool {
        let is_need = outcome.passes();
        match outcome {
            Outcome::Passes(schedule, runs) => {
                self.needs.push(claim);
                self.workarounds.push(Workaround::new(workaround, *schedule, runs));
            }
            Outcome::Unclear => self.untested.push(claim),
            Outcome::Fails(_) | Outcome::Confounded => {}
        }
        is_need
    }
}
