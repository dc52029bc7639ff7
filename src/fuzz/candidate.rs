//! A schedule that is ready to be tried, and one that has failed.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use p2pfuzz_schedule::plan::Extent;
use p2pfuzz_schedule::{Invalid, Plan, Schedule};
use p2pfuzz_sim::fault::{Facts, Survey};
use p2pfuzz_sim::{Matching, Profile};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::fuzz::compare::{Failure, Symptom};
use crate::fuzz::property::{Described, describe};
use crate::fuzz::scenario::{Message, Scenario};
use crate::fuzz::soundness::Soundness;

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub schedule: Schedule,
    /// What was asked for. A user's schedule has none.
    pub scenario: Option<Scenario>,
    /// What the schedule was rendered from: that, with any barriers in front and any workarounds.
    pub rendered: Option<Scenario>,
    pub plan: Plan,
    /// Of each message, on a fresh launch.
    pub facts: Vec<Facts>,
    pub soundness: Soundness,
    /// The hash of its text.
    pub key: u64,
}

impl Candidate {
    pub fn of_schedule(schedule: Schedule, profile: &Profile) -> Result<Self, Invalid> {
        let plan = Plan::lower(&schedule)?;
        let matching = Matching::new(&plan, profile);
        Ok(Self {
            facts: Survey::default().messages(&plan, &matching).to_vec(),
            soundness: Soundness::of(&plan, profile, &matching),
            key: FxBuildHasher.hash_one(schedule.to_string()),
            schedule,
            scenario: None,
            rendered: None,
            plan,
        })
    }

    pub fn of_scenario(scenario: Scenario, profile: &Profile) -> Result<Self, Invalid> {
        let candidate = Self::of_schedule(scenario.to_schedule(), profile)?;
        Ok(Self { scenario: Some(scenario.clone()), rendered: Some(scenario), ..candidate })
    }

    /// Its own scenario, or else the nearest.
    pub fn to_scenario(&self, profile: &Profile) -> Scenario {
        self.rendered.clone().unwrap_or_else(|| Scenario::lift(&self.plan, profile))
    }

    /// Its messages with their properties; none without a scenario.
    pub fn described(&self) -> Vec<Described> {
        let (Some(asked), Some(rendered)) = (&self.scenario, &self.rendered) else { return vec![] };
        let barriers = rendered.ops() - asked.ops();
        let all = describe(rendered, &self.facts);
        all.map(|it| Described { place: it.place - barriers, ..it }).collect()
    }

    /// Whether `failure`, of this schedule, may be the doing of that message. Where a rank stops,
    /// it may be any.
    pub fn implicates(&self, failure: &Failure, message: &Facts) -> bool {
        let own = self.plan[message.recv].extent;
        let overlaps = |read: Extent| {
            read.slot == own.slot && read.offset < own.range().end && own.offset < read.range().end
        };
        let observation = &failure.observation;
        failure.symptom.is_stop()
            || failure.suspects.contains(&message.recv)
            || observation.guard_hits.iter().any(|hit| hit.slot == own.slot)
            || observation.diffs.iter().any(|diff| {
                let read = self.plan[diff.read].extent;
                let len = diff.last - diff.first + 1;
                overlaps(Extent { offset: read.offset + diff.first, len, ..read })
            })
    }
}

/// A candidate, and how it failed.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub candidate: Candidate,
    pub failure: Failure,
}

impl Case {
    /// Whether a rank is late in it, or a device busy.
    pub fn has_shifted_timing(&self) -> bool {
        self.candidate.rendered.iter().flat_map(Scenario::messages).any(Message::has_timing)
    }

    /// Whether it is a hang in which some rank both sends and receives, and so may wait for itself.
    pub fn is_cycle(&self) -> bool {
        let facts = &self.candidate.facts;
        let senders: FxHashSet<_> = facts.iter().map(|it| it.src).collect();
        self.failure.symptom == Symptom::Hang && facts.iter().any(|it| senders.contains(&it.dst))
    }

    /// The message that has most to do with the failure: the most unusual of those implicated, since
    /// shrinking has made the others plain.
    pub fn subject(&self) -> Option<Described> {
        self.candidate.described().into_iter().max_by_key(|it| {
            let is_implicated = self.candidate.implicates(&self.failure, &it.facts);
            (
                is_implicated,
                it.details(),
                it.facts.nth,
                it.properties().each().count(),
                Reverse(it.facts.src),
            )
        })
    }
}
