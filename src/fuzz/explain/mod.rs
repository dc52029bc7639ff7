//! Finds out, by experiment on a minimal schedule, what its failure needs and what makes it pass.
//!
//! Each experiment changes one thing. A change counts as a way around only if it runs clean so
//! often that the failure would have shown 999 times in 1,000.

mod bounds;
mod ranks;
mod resemble;
mod traits;

use std::cmp::Reverse;

use p2pfuzz_schedule::{Schedule, Switch};
use p2pfuzz_sim::fault::{Condition, Conditions, Facts};

pub(crate) use resemble::resembles;

use crate::fuzz::finding::{Explanation, Workaround};
use crate::fuzz::scenario::{MessageId, Scenario};
use crate::fuzz::shrink::Shrunk;
use crate::fuzz::shrink::lab::{Answer, Lab, facts_of, runs_to_see};
use crate::fuzz::shrink::sketch::Sketch;

/// The explanation, and its conditions if they tell which messages are at risk. Trying the backend's
/// switches is a step of its own, since each takes a launch.
pub(crate) fn explain(lab: &mut Lab, shrunk: &Shrunk) -> (Explanation, Option<Conditions>) {
    let facts = facts_of(&shrunk.minimal, lab.profile());
    let (Some(scenario), Some(culprit)) = (&shrunk.scenario, culprit(&facts, shrunk)) else {
        return (Explanation::default(), None);
    };
    let mut study = Study {
        lab,
        shrunk,
        scenario,
        facts: culprit,
        message: scenario.messages_by_op()[culprit.recv.index()],
        explanation: Explanation::default(),
        conditions: Conditions::default(),
    };
    study.study_traits();
    study.study_counts();
    study.study_size();
    study.study_dtype();
    study.study_ranks();
    let Study { lab, explanation, conditions, .. } = study;
    // An experiment that was never made would count as showing a need.
    if lab.is_halted() {
        return (Explanation::default(), None);
    }
    // No conditions at all would claim every failure, which only a lone plain message justifies.
    let is_pinned_down = !conditions.0.is_empty() || facts.len() == 1;
    (
        Explanation { conditions: conditions.to_string(), ..explanation },
        is_pinned_down.then_some(conditions),
    )
}

/// The backend's switches that make `minimal` pass.
pub(crate) fn curing_switches(lab: &mut Lab, minimal: &Schedule) -> Vec<Workaround> {
    let switches = lab.runner.capabilities().switches.clone();
    let cures = switches.into_iter().filter_map(|switch| {
        lab.runner.set_switch(&switch);
        lab.forget_answers();
        let answer = put_to_test(lab, minimal);
        // That the ranks won't start with some switch is no reason to lose the finding.
        lab.take_error();
        let Answer::Passes(runs) = answer else { return None };
        Some(Workaround {
            description: switch.to_string(),
            schedule: minimal.clone(),
            switch,
            runs,
        })
    });
    let cures = cures.collect();
    lab.runner.set_switch(&Switch::default());
    cures
}

fn put_to_test(lab: &mut Lab, schedule: &Schedule) -> Answer {
    let least = runs_to_see(lab.rate);
    if lab.rate < 1.0 && !lab.is_simulated() {
        return lab.ask_on_fresh_launches(schedule, least);
    }
    lab.ask(schedule, lab.repeats(schedule.messages()).max(least), least)
}

/// The message that has most to do with the failure: the one that was sketched, or else the one
/// with the most unusual facts, since shrinking has made the others plain.
fn culprit(facts: &[Facts], shrunk: &Shrunk) -> Option<Facts> {
    if let Some(Sketch { message, nth, .. }) = shrunk.sketch {
        return facts.iter().find(|facts| (facts.src, facts.nth) == (message.source, nth)).copied();
    }
    let oddness = |facts: &&Facts| {
        let place = shrunk.failure.suspects.iter().position(|&suspect| suspect == facts.recv);
        // Where a rank stops, every unfinished message is a suspect, and only the last was needed.
        let age = if shrunk.failure.symptom.is_stop() { facts.nth } else { 0 };
        let flags = facts.flags().bits().count_ones();
        (facts.bytes != 1, facts.dtype, flags, place.is_some(), age, Reverse(place))
    };
    facts.iter().max_by_key(oddness).copied()
}

struct Study<'s, 'a, 'b> {
    lab: &'s mut Lab<'a, 'b>,
    shrunk: &'s Shrunk,
    scenario: &'s Scenario,
    /// Those of the culprit. Every condition that is noted holds of them.
    facts: Facts,
    message: MessageId,
    explanation: Explanation,
    conditions: Conditions,
}

/// What became of a changed scenario.
enum Outcome {
    StillFails,
    Passes(Box<Schedule>, u32),
    Unclear,
}

impl Outcome {
    fn passes(&self) -> bool {
        matches!(self, Self::Passes(..))
    }

    fn still_fails(&self) -> bool {
        matches!(self, Self::StillFails)
    }
}

impl Study<'_, '_, '_> {
    fn try_edit(&mut self, edit: impl FnOnce(&mut Scenario)) -> Outcome {
        self.try_scenario(self.scenario.edited(edit))
    }

    fn try_scenario(&mut self, changed: Scenario) -> Outcome {
        let admitted = self.lab.admit(changed).filter(|(changed, _)| changed != self.scenario);
        let Some((_, schedule)) = admitted else { return Outcome::Unclear };
        match put_to_test(self.lab, &schedule) {
            Answer::Fails(_) => Outcome::StillFails,
            Answer::Passes(runs) => Outcome::Passes(Box::new(schedule), runs),
            Answer::Unclear => Outcome::Unclear,
        }
    }

    fn note_need(
        &mut self,
        words: impl Into<String>,
        conditions: impl IntoIterator<Item = Condition>,
    ) {
        self.explanation.needs.push(words.into());
        self.conditions.0.extend(conditions);
    }

    /// Notes a way around, if that is what `outcome` is.
    fn note_way_around(&mut self, words: impl Into<String>, outcome: Outcome) {
        if let Outcome::Passes(schedule, runs) = outcome {
            let (description, switch) = (words.into(), Switch::default());
            let way = Workaround { description, schedule: *schedule, switch, runs };
            self.explanation.passes_when.push(way);
        }
    }
}
