//! Keeps schedules away from known defects, so that the search can go on past them.

use p2pfuzz_sim::fault::{Condition, Conditions, Facts};
use rustc_hash::FxHashSet;

use crate::fuzz::property::{Property, Role, Scope, describe};
use crate::fuzz::scenario::{Line, Scenario};

/// Messages to keep out of schedules.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Avoided {
    conditions: Conditions,
    /// The first property in the table that they need and that one message can lose. Its removal
    /// was seen to pass, or it wouldn't be a condition.
    workaround: Option<Property>,
    /// Whether it holds for the messages of collectives too.
    includes_collectives: bool,
}

impl Avoided {
    /// The messages that a defect with these conditions can harm.
    pub fn defect(conditions: &Conditions) -> Self {
        let is_default = |condition: &Condition| {
            property_of(condition).is_some_and(|it| it.role == Role::Default)
        };
        let has_local_default = (conditions.0.iter())
            .any(|it| is_default(it) && property_of(it).is_some_and(|it| it.has_local_removal()));
        // A race that needs queued work shows, if more rarely, with any work and at either end.
        let widen = |condition: &Condition| match property_of(condition) {
            Some(property) if property.role == Role::Timing && has_local_default => None,
            Some(property) if is_default(condition) => property.flag().map(Condition::Flag),
            _ => Some(*condition),
        };
        let conditions: Conditions = conditions.0.iter().filter_map(widen).collect();
        let workarounds = conditions.0.iter().filter_map(property_of);
        let workaround = workarounds.filter(|it| it.has_local_removal()).min();
        Self { conditions, workaround, includes_collectives: false }
    }

    /// Messages that the backend must never get.
    pub fn exclusion(conditions: &Conditions) -> Self {
        Self { includes_collectives: true, ..Self::defect(conditions) }
    }

    pub fn has_workaround(&self) -> bool {
        self.workaround.is_some()
    }

    pub fn holds(&self, facts: &Facts) -> bool {
        match self.includes_collectives {
            true => self.conditions.0.iter().all(|condition| condition.holds(facts)),
            false => self.conditions.hold(facts),
        }
    }
}

pub(crate) fn property_of(condition: &Condition) -> Option<Property> {
    match *condition {
        Condition::Flag(flag) | Condition::FlagAt(_, flag) => Some(Property::of(flag)),
        _ => None,
    }
}

pub(crate) fn trips(avoided: &[Avoided], facts: &[Facts]) -> bool {
    avoided.iter().any(|avoided| facts.iter().any(|facts| avoided.holds(facts)))
}

/// Applies each workaround to the lines that need it, and says whether there was any. `facts` are
/// the scenario's, and are out of date afterwards.
pub(crate) fn work_around(avoided: &[Avoided], scenario: &mut Scenario, facts: &[Facts]) -> bool {
    let mut edits = FxHashSet::default();
    for message in describe(scenario, facts) {
        let tripped = avoided.iter().filter(|it| it.holds(&message.facts));
        edits.extend(tripped.filter_map(|it| Some((it.workaround?, message.line))));
    }
    let mut start = 0;
    for batch in scenario.lines.chunk_by_mut(Line::same_batch) {
        let lines = start..start + batch.len();
        for property in avoided.iter().filter_map(|it| it.workaround) {
            let needs_it = |line| edits.contains(&(property, line));
            // What belongs to a post has to go from all of it.
            let is_for_all = !matches!(property.scope, Scope::End | Scope::Message)
                && lines.clone().any(needs_it);
            let chosen = batch.iter_mut().zip(start..).filter(|it| is_for_all || needs_it(it.1));
            chosen
                .filter_map(|it| it.0.message_mut())
                .for_each(|it| property.remove_from_message(it));
        }
        start = lines.end;
    }
    !edits.is_empty()
}

/// Removes the messages that trip any of `avoided`, and every collective with the kind and dtype of
/// one that does. `facts` are the scenario's.
pub(crate) fn remove_tripping(avoided: &[Avoided], scenario: &mut Scenario, facts: &[Facts]) {
    let is_tripping = |facts: &Facts| avoided.iter().any(|avoided| avoided.holds(facts));
    let tripping = describe(scenario, facts).filter(|it| is_tripping(&it.facts)).map(|it| it.line);
    for line in Vec::from_iter(tripping) {
        scenario.lines[line].count -= 1;
    }
    let parts = facts.iter().filter(|it| it.collective.is_some() && is_tripping(it));
    let calls: FxHashSet<_> = parts.map(|it| (it.collective, it.dtype)).collect();
    let stays =
        |line: &Line| line.call().is_none_or(|it| !calls.contains(&(Some(it.kind), it.dtype)));
    scenario.lines.retain(stays);
    scenario.normalize();
}
